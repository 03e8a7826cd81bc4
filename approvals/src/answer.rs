//! The user's side of the queue: answers a question for `sandbox approve` or the lens page.

use std::io;
use std::path::PathBuf;

use common::control::LiveRun;
use common::paths;
use common::state::State;
use common::text::escape_path;
use lens::trail;
use policy::edit::{self, EditError};
use policy::{Project, ProjectError};
use toml_edit::{DocumentMut, Item, Table};

use crate::question::{Answer, Subject};
use crate::queue::{self, Entry, QueueError, Reply};

/// Why an answer was not given.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum AnswerError {
    #[error("a key is given on its own page: open {link}")]
    NeedsForm { link: String },
    #[error(transparent)]
    Queue(#[from] QueueError),
}

/// Why an "always" holds only for the run that asked.
#[derive(Debug, thiserror::Error)]
enum NotKept {
    #[error("it has no policy file that may be changed")]
    NoPolicyFile,
    #[error("{} has moved since the run began", escape_path(.0))]
    Moved(PathBuf),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Project(#[from] ProjectError),
    #[error(transparent)]
    Edit(#[from] EditError),
}

/// Answers the waiting question whose ID starts with `id`. Returns the messages to show to the user.
///
/// `seen` is the question's [`count`](Entry::count) when the user looked at it. [`Answer::Once`] does
/// not cover network calls that came later. `None` means all the calls that are listed now.
pub fn answer(
    state: &State,
    id: &str,
    answer: Answer,
    seen: Option<usize>,
) -> Result<Vec<String>, AnswerError> {
    let entry = queue::find(state, id)?;
    let (subject, run) = (&entry.question.subject, &entry.run);
    if let (Subject::Secret { link, .. }, Answer::Once | Answer::Always) = (subject, answer) {
        return Err(AnswerError::NeedsForm { link: link.clone() });
    }
    let seen = seen.unwrap_or(entry.count);
    queue::write_reply(state, &entry, Reply { answer, seen })?;
    // Connecting wakes the supervisor. If that fails, it finds the answer at its next tick.
    let _ = LiveRun::reach(state, run);
    Ok(match answer {
        Answer::Deny => vec![format!("denied: run {run} may not {subject}")],
        Answer::Once => {
            let mut messages = vec![format!("run {run} may {subject}, this once")];
            let unseen = entry.count.saturating_sub(seen);
            if unseen > 0 && matches!(subject, Subject::Host { .. }) {
                messages.push(format!(
                    "{unseen} of the {} calls came after you looked, and are not allowed; those that still wait get a new question",
                    entry.count
                ));
            }
            messages
        }
        Answer::Always => add_to_policy(state, &entry).unwrap_or_else(|error| {
            vec![format!(
                "run {run} may {subject} until it ends; this was not saved for later runs: {error}"
            )]
        }),
    })
}

/// Writes an "always" into the run's policy file, for later runs. Returns the messages for the user.
fn add_to_policy(state: &State, entry: &Entry) -> Result<Vec<String>, NotKept> {
    let file = entry.policy.as_ref().ok_or(NotKept::NoPolicyFile)?;
    // The agent may have put a symbolic link on one of these paths, to redirect the edit.
    for path in file.named().iter().chain(&entry.workspace) {
        let is_same = paths::resolve(path)?.real == *path && path.exists();
        if !is_same {
            return Err(NotKept::Moved(path.clone()));
        }
    }
    let project = Project::with_workspace(state.clone(), entry.workspace.clone())?;
    match &entry.question.subject {
        Subject::Host { rule } => {
            Ok(edit::add_rules(&project, file.named(), std::slice::from_ref(rule))?)
        }
        Subject::Tool { server, tool, .. } => {
            let path = edit::change(&project, file.named(), |_, _, document| {
                allow_tool(document, server, tool);
                Ok::<_, EditError>(())
            })?;
            let (what, location) =
                (format!("{tool} of {server}"), format!("in {}", escape_path(&path)));
            trail::note(state, "allow", &what, &location);
            Ok(vec![format!("allowed {what} {location}")])
        }
        Subject::Secret { .. } => Ok(Vec::new()),
    }
}

/// Sets `mcp.SERVER.tools.TOOL = "allow"`, and keeps any comment beside the old value.
fn allow_tool(document: &mut DocumentMut, server: &str, tool: &str) {
    // An implicit table gets no `[mcp]` header of its own.
    let mut implicit = Table::new();
    implicit.set_implicit(true);
    let servers = document.entry("mcp").or_insert(Item::Table(implicit));
    let connection = servers[server].or_insert(Item::Table(Table::new()));
    let setting = &mut connection["tools"][tool];
    let mut allow = toml_edit::Value::from("allow");
    if let Some(old) = setting.as_value() {
        *allow.decor_mut() = old.decor().clone();
    }
    *setting = Item::Value(allow);
}
