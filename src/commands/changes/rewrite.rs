//! `sandbox undo`, `redo`, `apply` and `discard`. The first three show a plan, and carry it out.

use std::collections::HashSet;
use std::io::{Write, stdout};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use common::text::{escape, escape_path};
use workspace::checkpoints::{
    Conflict, FileChange, FileStatus, GitChange, History, OnConflict, Plan, Selection, Uncovered,
};

use super::find;
use super::patch::display_name;
use super::steps::print_some;
use crate::cli::checkpoints::{ApplyOptions, RedoOptions, UndoOptions};
use crate::output::{say, some_paths};
use crate::trust::{can_ask, confirm};

const MAX_FILES_SHOWN: usize = 40;
const MAX_CONFLICTS_SHOWN: usize = 200;
const MAX_UNCOVERED_SHOWN: usize = 8;

/// The status after a conflict, or when the user has declined.
const INCOMPLETE: u8 = 1;

/// Which way a plan goes. That decides the words for it.
#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Back,
    Forward,
}

pub fn undo(options: &UndoOptions) -> Result<u8> {
    let history = find::history(options.run.as_deref())?;
    let run = find::run(&history, options.run.as_deref())?;
    let selection = find::selection(&history, options.step, &options.paths, options.all)?;
    let (plan, name) = (history.plan_undo(&run, &selection)?, find::name(&run, options.step));
    let (status, is_empty) =
        (if plan.withheld.is_empty() { status_of(&plan) } else { INCOMPLETE }, plan.is_empty());
    if is_empty && status == 0 {
        let there = if options.paths.is_empty() { "" } else { " at those paths" };
        let why = match history.changes(&run, &selection)?.is_empty() {
            true => format!("has changed nothing{there}{}", find::covered(&plan.changes)),
            false => "is undone already".into(),
        };
        let hint = if options.run.is_none() {
            find::earlier_hint(&history, &run, "undo")?
        } else {
            String::new()
        };
        say(format!("nothing to undo: {name} {why}{hint}"));
    }
    show(&plan, &format!("Undoing {} will:", escape(&name)), Direction::Back)?;
    if !options.all
        && plan
            .conflicts
            .iter()
            .any(|(_, conflict)| conflict.can_be_overwritten() && *conflict != Conflict::LaterStep)
    {
        say("to overwrite your edits there, add --all; `sandbox redo` can bring them back");
    }
    if !plan.outside.is_empty() {
        say(format!(
            "what you or another program changed during the run stays: {}; --all undoes that too",
            some_paths(&plan.outside)
        ));
    }
    if run.is_live && !is_empty {
        say("the run is still going, and its command is not told of the undo");
    }
    if !is_empty && history.leaves_repository(&run) {
        say(
            "the repository lies outside the workspace, so its commits and its index stay as they are",
        );
    }
    if !is_empty && !options.yes && !ask("Undo? [y/N] ")? {
        return Ok(INCOMPLETE);
    }
    if history.carry_out(plan)?.is_some() {
        say(format!(
            "{}undone; to take that back: sandbox redo",
            if status == 0 { "" } else { "partly " }
        ));
    }
    Ok(status)
}

pub fn redo(options: &RedoOptions) -> Result<u8> {
    let history = find::history(None)?;
    let (undo, plan) =
        history.plan_redo(if options.all { OnConflict::Overwrite } else { OnConflict::Leave })?;
    let status = status_of(&plan);
    show(&plan, &format!("Taking back `{}`:", escape(&undo.title())), Direction::Forward)?;
    if plan.conflicts.iter().any(|(_, conflict)| conflict.can_be_overwritten()) {
        say("to overwrite your edits there: sandbox redo --all");
    }
    if !plan.overwritten.is_empty() && !options.yes && !ask("Redo? [y/N] ")? {
        return Ok(INCOMPLETE);
    }
    finish(
        &history,
        plan,
        "redone",
        (status == 0).then_some("the files are as they were before that undo"),
    )?;
    Ok(status)
}

pub fn apply(ApplyOptions { name, markers, overwrite }: &ApplyOptions) -> Result<u8> {
    let on_conflict = match (markers, overwrite) {
        (true, _) => OnConflict::Mark,
        (_, true) => OnConflict::Overwrite,
        _ => OnConflict::Leave,
    };
    let history = find::history(None)?;
    let plan = history.plan_apply(name, on_conflict)?;
    let (status, has_conflicts, marked) =
        (status_of(&plan), !plan.conflicts.is_empty(), plan.marked.clone());
    show(&plan, &format!("Applying the copy {name}:"), Direction::Forward)?;
    for (branch, side) in &plan.side_branches {
        say(format!("your {branch} stays where it is, and the copy's commits on it go to {side}"));
    }
    if plan.is_uncommitted && !plan.is_empty() {
        say("the copy's changes arrive in your files uncommitted");
    }
    if has_conflicts {
        say(format!(
            "to get both versions between conflict markers: sandbox apply {name} --markers\nto take the copy's version: sandbox apply {name} --overwrite"
        ));
    }
    finish(&history, plan, "applied", (!has_conflicts).then_some("there is nothing to apply"))?;
    if !marked.is_empty() {
        say(format!("now resolve the conflict markers in {}", some_paths(&marked)));
    } else if !has_conflicts {
        say(format!("to delete the copy: sandbox discard {name}"));
    }
    Ok(status)
}

pub fn discard(names: &[String]) -> Result<u8> {
    let history = find::history(None)?;
    for name in names {
        let unapplied =
            can_ask().then(|| history.changes_in_copy(name, &Selection::default()).ok()).flatten();
        if unapplied.is_some_and(|changes| !changes.is_empty())
            && !ask(&format!(
                "The copy {name} has changes that you have not applied. Delete it for good? [y/N] "
            ))?
        {
            return Ok(INCOMPLETE);
        }
        history.discard(name)?;
        say(format!("deleted the copy {name}"));
    }
    Ok(0)
}

fn finish(history: &History, plan: Plan, done: &str, if_empty: Option<&str>) -> Result<()> {
    let partly = if plan.conflicts.is_empty() { "" } else { "partly " };
    match history.carry_out(plan)? {
        Some(id) => say(format!("{partly}{done}; to take that back: sandbox undo {id}")),
        None => if_empty.into_iter().for_each(say),
    }
    Ok(())
}

fn status_of(plan: &Plan) -> u8 {
    if plan.conflicts.is_empty() && plan.marked.is_empty() { 0 } else { INCOMPLETE }
}

fn ask(question: &str) -> Result<bool> {
    ensure!(can_ask(), "nothing was changed, as there is no terminal to ask at: add --yes");
    let is_confirmed = confirm(question)?;
    if !is_confirmed {
        say("nothing was changed");
    }
    Ok(is_confirmed)
}

fn show(plan: &Plan, heading: &str, direction: Direction) -> Result<()> {
    let out = &mut stdout().lock();
    let [merged, marked, overwritten] =
        [&plan.merged, &plan.marked, &plan.overwritten].map(HashSet::<&PathBuf>::from_iter);
    let remark = |file: &FileChange| match file
        .renamed_from
        .as_ref()
        .map_or([&file.path; 2], |(from, _)| [&file.path, from])
    {
        paths if paths.iter().any(|path| overwritten.contains(path)) => " (overwrites your edits)",
        [path, _] if marked.contains(path) => " (with conflict markers)",
        [path, _] if merged.contains(path) => " (merged, so the other edits in it stay)",
        _ if file.unsaved()[0] => " (too large to keep, so this cannot be taken back)",
        _ => "",
    };
    if !plan.is_empty() {
        writeln!(out, "{heading}")?;
        // A file with a remark is always listed.
        let (remarked, plain): (Vec<_>, Vec<_>) =
            plan.changes.files.iter().partition(|file| !remark(file).is_empty());
        let line = |file: &FileChange| {
            format!("{:7} {}{}", verb(file.status, direction), display_name(file), remark(file))
        };
        print_some(remarked.into_iter().map(line), usize::MAX, out)?;
        print_some(plain.into_iter().map(line), MAX_FILES_SHOWN, out)?;
        for GitChange { path, parts } in &plan.changes.git {
            writeln!(
                out,
                "  {:7} {}: {}",
                verb(FileStatus::Modified, direction),
                escape_path(path),
                escape(&parts.join(", "))
            )?;
        }
        if plan.changes.files.len() > MAX_FILES_SHOWN {
            writeln!(out, "  {} files in all", plan.changes.files.len())?;
        }
    }
    if !plan.conflicts.is_empty() {
        writeln!(out, "Conflicts, which are left as they are:")?;
        let line =
            |(path, conflict): &(PathBuf, Conflict)| format!("{} ({conflict})", escape_path(path));
        print_some(plan.conflicts.iter().map(line), MAX_CONFLICTS_SHOWN, out)?;
    }
    for Uncovered { path, reason, was_removed } in
        plan.changes.uncovered.iter().take(MAX_UNCOVERED_SHOWN)
    {
        let what = match (direction, was_removed) {
            (Direction::Back, true) => "cannot be brought back",
            (Direction::Forward, false) => "is not brought over",
            _ => "stays",
        };
        say(format!("{} {what}: checkpoints leave it out ({reason})", escape_path(path)));
    }
    if !plan.withheld.is_empty() {
        say(format!(
            "left out, as the command may have written what git on the host would run there: {}",
            some_paths(&plan.withheld)
        ));
    }
    Ok(())
}

fn verb(status: FileStatus, direction: Direction) -> &'static str {
    match (status, direction) {
        (FileStatus::Added, Direction::Back) => "restore",
        (FileStatus::Added, Direction::Forward) => "add",
        (FileStatus::Modified, Direction::Back) => "revert",
        (FileStatus::Modified, Direction::Forward) => "change",
        (FileStatus::Deleted, _) => "delete",
        (FileStatus::Renamed, _) => "rename",
    }
}
