//! Lists the waiting questions for the lens page, and takes the user's answers.

use approvals::{Answer, AnswerError, Subject, queue};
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

/// Formats the waiting questions as a JSON list of the `Question` in `web/page/approvals.js`.
pub(super) fn to_json(entries: Vec<queue::Entry>) -> serde_json::Result<String> {
    let entry_to_json = |mut entry: queue::Entry| {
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
    let questions: Vec<_> =
        entries.into_iter().map(entry_to_json).collect::<serde_json::Result<_>>()?;
    Ok(json!(questions).to_string())
}

/// Answers a question. Returns the messages for the user.
pub(super) fn answer(
    state: &State,
    Reply { id, answer, seen }: Reply,
) -> Result<Vec<String>, AnswerError> {
    approvals::answer(state, &id, answer, seen)
}
