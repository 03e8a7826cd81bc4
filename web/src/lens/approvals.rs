//! The queue of questions, as the page shows it and answers it.

use anyhow::Result;
use approvals::{Answer, Subject, queue};
use common::state::State;
use serde::Deserialize;
use serde_json::json;

#[derive(Deserialize)]
pub struct Reply {
    id: String,
    answer: Answer,
    /// The question's count, as the page has shown it.
    seen: Option<usize>,
}

pub fn waiting(state: &State) -> Result<String> {
    let shown = |mut entry: queue::Entry| {
        // A browser would round the long numbers, if it did the layout.
        let mut outline = None;
        if let Subject::Tool { arguments, .. } = &mut entry.question.subject {
            outline = approvals::outlined(arguments)?;
            *arguments = approvals::laid_out(arguments)?;
        }
        let mut shown = serde_json::to_value(&entry)?;
        shown["outline"] = outline.into();
        shown["left"] = entry.seconds_left().into();
        Ok(shown)
    };
    Ok(json!(queue::waiting(state)?.into_iter().map(shown).collect::<Result<Vec<_>>>()?)
        .to_string())
}

pub fn answer(state: &State, Reply { id, answer, seen }: Reply) -> Result<Vec<String>> {
    approvals::answer(state, &id, answer, seen)
}
