//! Lists a run's steps, and the files that the run or one step has changed.

use std::borrow::Cow;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;

use common::text::truncate_chars;
use serde::Deserialize;
use serde_json::{Value, json};
use workspace::checkpoints::{Changes, FileChange, GitChange, Selection, Step, Uncovered};

use super::recorded::{ChangesError, RecordedRun, file_id};

const MAX_COMMAND_CHARS: usize = 500;

/// The query of `/api/changes`.
#[derive(Deserialize)]
pub struct ChangesQuery {
    pub run: String,
    /// The step whose files are wanted besides those of the whole run.
    step: Option<usize>,
    /// The `version` of the answer that the page has already.
    known: Option<String>,
}

/// Returns the page's `Recording`, or `null` if the page has that already.
pub fn list(recorded: &RecordedRun, query: &ChangesQuery) -> Result<Value, ChangesError> {
    let RecordedRun { history, run } = recorded;
    let steps = history.steps(run)?;
    let selected = steps.iter().find(|step| Some(step.number) == query.step);
    let left_out = run.left_out().iter().map(|(path, reason)| (path, reason.to_string()));
    let mut answer = json!({
        "command": truncate_chars(run.title(), MAX_COMMAND_CHARS),
        "live": run.is_live,
        "undone": run.is_undone(),
        "copy": run.copy(),
        "steps": Vec::from_iter(steps.iter().map(step_to_json)),
        "outside": lossy_paths(&run.changed_outside(&Selection::default())),
        "leftOut": Vec::from_iter(left_out),
    });
    answer["whole"] = changes_to_json(None, &recorded.changes(None)?);
    answer["selected"] = selected.map(|step| changes_to_json(query.step, &step.changes)).into();
    let mut hasher = DefaultHasher::new();
    answer.hash(&mut hasher);
    let version = format!("{:x}", hasher.finish());
    if query.known.as_ref() == Some(&version) {
        return Ok(Value::Null);
    }
    answer["version"] = version.into();
    Ok(answer)
}

fn step_to_json(Step { number, time, commands, is_undone, changes }: &Step) -> Value {
    let commands = commands.iter().map(|line| truncate_chars(line.clone(), MAX_COMMAND_CHARS));
    json!({
        "number": number,
        "time": time,
        "commands": Vec::from_iter(commands),
        "counts": changes.counts(),
        "undone": is_undone,
        "hasGit": !changes.git.is_empty(),
    })
}

fn changes_to_json(step: Option<usize>, changes: &Changes) -> Value {
    let mut listing = json!({
        "step": step,
        "counts": changes.counts(),
        "git": git_to_json(changes),
        "uncovered": uncovered_to_json(changes),
    });
    listing["files"] = changes.files.iter().map(file_to_json).collect();
    listing
}

pub(super) fn file_to_json(file: &FileChange) -> Value {
    json!({
        "id": file_id(file),
        "path": file.path.to_string_lossy(),
        "status": file.status,
        "kind": file.kind,
        "from": file.renamed_from.as_ref().map(|(from, _)| from.to_string_lossy()),
    })
}

pub(super) fn git_to_json(changes: &Changes) -> Value {
    let to_json =
        |GitChange { path, parts }: &GitChange| json!([path.to_string_lossy(), parts.join(", ")]);
    changes.git.iter().map(to_json).collect()
}

pub(super) fn uncovered_to_json(changes: &Changes) -> Value {
    let to_json = |Uncovered { path, reason, was_removed }: &Uncovered| {
        let (path, reason) = (path.to_string_lossy(), reason.to_string());
        json!({ "path": path, "reason": reason, "removed": was_removed })
    };
    changes.uncovered.iter().map(to_json).collect()
}

pub(super) fn lossy_paths(paths: &[PathBuf]) -> Vec<Cow<'_, str>> {
    paths.iter().map(|path| path.to_string_lossy()).collect()
}
