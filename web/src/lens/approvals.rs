//! Lists the waiting questions for the lens page, and takes the user's answers.

use anyhow::Result;
use approvals::{Answer, Subject, queue};
use common::state::State;
use serde::Deserialize;
use serde_json::json;

/// The user's answer, as the page sends it.
#[derive(Deserialize)]
pub(super) struct Reply {
    id: String,
    answer: Answer,
    /// The question's `count` when the page showed it.
    seen: Option<usize>,
}

/// The waiting questions, as a JSON list of the `Question` in `web/page/approvals.js`.
pub(super) fn waiting(state: &State) -> Result<String> {
    let to_json = |mut entry: queue::Entry| {
        // The arguments are formatted here, because JavaScript would round large numbers in them.
        let mut outline = None;
        if let Subject::Tool { arguments, .. } = &mut entry.question.subject {
            outline = approvals::outline_arguments(arguments)?;
            *arguments = approvals::pretty_arguments(arguments)?;
        }
        let mut json = serde_json::to_value(&entry)?;
        json["outline"] = outline.into();
        json["left"] = entry.seconds_left().into();
        Ok(json)
    };
    Ok(json!(queue::waiting(state)?.into_iter().map(to_json).collect::<Result<Vec<_>>>()?)
        .to_string())
}

/// Answers a question. Returns the messages for the user.
pub(super) fn answer(state: &State, Reply { id, answer, seen }: Reply) -> Result<Vec<String>> {
    approvals::answer(state, &id, answer, seen)
}
