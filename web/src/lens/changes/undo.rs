//! Undo and Redo on the page. The page first gets a plan to show, and then confirms it by its digest.
//!
//! No plan is kept between those requests. It is made again, and carried out only if it is the same.

use std::collections::HashSet;
use std::path::PathBuf;

use common::text::{escape, escape_path, plural};
use serde::Deserialize;
use serde_json::{Value, json};
use workspace::checkpoints::{Conflict, FileChange, OnConflict, Plan, Selection};

use super::listing::{file_to_json, git_to_json, lossy_paths, uncovered_to_json};
use super::recorded::{ChangesError, RecordedRun};

const MAX_FILES_SHOWN: usize = 500;

/// What the user wants to take back.
#[derive(Deserialize)]
pub struct PlanRequest {
    pub run: String,
    direction: Direction,
    /// For an undo: only this step.
    step: Option<usize>,
    /// For an undo: only the file with this `id`.
    file: Option<String>,
    /// As `--all`: overwrite conflicting edits, and undo what was changed from outside too.
    #[serde(default)]
    all: bool,
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Direction {
    Undo,
    Redo,
}

/// The user's consent to the plan that the page has shown.
#[derive(Deserialize)]
pub struct Confirmation {
    pub request: PlanRequest,
    digest: String,
}

/// Returns the page's `Plan`. Nothing in the workspace is changed.
pub fn show_plan(recorded: &RecordedRun, request: &PlanRequest) -> Result<Value, ChangesError> {
    let (plan, _) = plan(recorded, request)?;
    let [merged, overwritten] = [&plan.merged, &plan.overwritten].map(HashSet::from_iter);
    let mut files = Vec::from_iter(
        plan.changes.files.iter().map(|file| (file, remark(file, &merged, &overwritten))),
    );
    files.sort_by_key(|(_, remark)| remark.is_none());
    let file_to_json = |(file, remark): &(&FileChange, Option<&str>)| {
        let mut json = file_to_json(file);
        json["remark"] = (*remark).into();
        json
    };
    let conflict_to_json =
        |(path, why): &(PathBuf, Conflict)| json!([path.to_string_lossy(), why.to_string()]);
    let RecordedRun { history, run } = recorded;
    Ok(json!({
        "digest": plan.digest(),
        "empty": plan.is_empty(),
        "counts": plan.changes.counts(),
        "files": Vec::from_iter(files.iter().take(MAX_FILES_SHOWN).map(file_to_json)),
        "git": git_to_json(&plan.changes),
        "overwritten": plan.overwritten.len(),
        "conflicts": Vec::from_iter(plan.conflicts.iter().map(conflict_to_json)),
        "canOverwrite": plan.conflicts.iter().any(|(_, conflict)| conflict.can_be_overwritten()),
        "uncovered": uncovered_to_json(&plan.changes),
        "withheld": lossy_paths(&plan.withheld),
        "outside": lossy_paths(&plan.outside),
        "live": run.is_live,
        "copy": run.copy(),
        "leavesRepository": history.leaves_repository(run),
    }))
}

/// Carries out the plan that was confirmed. Returns the messages for the user.
pub fn carry_out(
    recorded: &RecordedRun,
    Confirmation { request, digest }: &Confirmation,
) -> Result<Vec<String>, ChangesError> {
    let (plan, subject) = plan(recorded, request)?;
    if plan.digest() != *digest {
        return Err(ChangesError::StalePlan);
    }
    let mut effects = vec![format!("{} changed", plural(plan.changes.counts().total(), "file"))];
    effects.extend((!plan.changes.git.is_empty()).then(|| "git's data too".into()));
    let conflicts = plural(plan.conflicts.len() as u64, "conflict");
    effects.extend((!plan.conflicts.is_empty()).then(|| format!("{conflicts} left")));
    let effects = effects.join(", ");
    Ok(vec![match (recorded.history.carry_out(plan)?, request.direction) {
        (None, _) => "no file had to be changed".into(),
        (Some(_), Direction::Undo) => {
            format!("undid {subject}: {effects}\nto take that back: sandbox redo")
        }
        (Some(id), Direction::Redo) => format!(
            "took back the undo of {subject}: {effects}\nto take that back: sandbox undo {id}"
        ),
    }])
}

/// Also returns words for what is undone, which are safe for a terminal.
fn plan(recorded: &RecordedRun, request: &PlanRequest) -> Result<(Plan, String), ChangesError> {
    let (RecordedRun { history, run }, PlanRequest { step, all, .. }) = (recorded, request);
    let place = run.copy().map_or_else(
        || escape_path(history.workspace()),
        |name| format!("the copy {}", escape(name)),
    );
    let mut subject = format!("run {} in {place}", escape(run.id()));
    if request.direction == Direction::Redo {
        let on_conflict = if *all { OnConflict::Overwrite } else { OnConflict::Leave };
        let (undo, plan) = history.plan_redo(on_conflict)?;
        let is_of_run = undo.is_undo_of(run);
        return if is_of_run { Ok((plan, subject)) } else { Err(ChangesError::OtherUndo) };
    }
    if let Some(step) = step {
        subject = format!("step {step} of {subject}");
    }
    let mut paths = Vec::new();
    if let Some(id) = &request.file {
        let file = recorded.file(*step, id)?;
        subject = format!("the change to {} by {subject}", escape_path(&file.path));
        paths.extend(names(&file).cloned());
    }
    Ok((history.plan_undo(run, &Selection { step: *step, paths, all: *all })?, subject))
}

fn remark(
    file: &FileChange,
    merged: &HashSet<&PathBuf>,
    overwritten: &HashSet<&PathBuf>,
) -> Option<&'static str> {
    if names(file).any(|path| overwritten.contains(path)) {
        Some("overwrites your edits")
    } else if merged.contains(&file.path) {
        Some("merged, so the other edits in it stay")
    } else {
        file.unsaved()[0].then_some("too large to keep, so this cannot be taken back")
    }
}

/// A file's path, and its old one if it was renamed.
fn names(file: &FileChange) -> impl Iterator<Item = &PathBuf> {
    [&file.path].into_iter().chain(file.renamed_from.as_ref().map(|(from, _)| from))
}
