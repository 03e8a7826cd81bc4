//! Plans an undo or a redo, and carries a plan out.

use std::collections::BTreeSet;
use std::path::Path;

use super::entry::{Author, is_directory};
use super::error::{CheckpointError, Result};
use super::git_paths::{is_index, repository_above};
use super::history::{History, Run, Selection};
use super::progress::Task;
use super::review::{self, Net};
use super::rewrite::{
    self, Afterwards, Conflict, Destination, LaterWork, OnConflict, Plan, Planner,
};
use super::store::{Kind, Record};

impl History {
    /// Plans to take back the selected changes. With [`Selection::all`], conflicting edits are overwritten.
    pub fn plan_undo(&self, run: &Run, selection: &Selection) -> Result<Plan> {
        self.plan_reversal(run, selection, Kind::Undo(run.id().into()))
    }

    /// Plans to take back the latest undo that still stands, which it also returns.
    pub fn plan_redo(&self, on_conflict: OnConflict) -> Result<(Run, Plan)> {
        let stands = |record: &Record| matches!(record.kind, Kind::Undo(_)) && !record.is_undone;
        let undo = self.load(
            self.store
                .records()?
                .into_iter()
                .rfind(stands)
                .ok_or(CheckpointError::NothingToRedo)?,
        )?;
        let selection =
            Selection { all: on_conflict == OnConflict::Overwrite, ..Selection::default() };
        let plan = self.plan_reversal(&undo, &selection, Kind::Redo(undo.id().into()))?;
        Ok((undo, plan))
    }

    /// Carries a plan out. Returns the ID under which that is recorded, if it has changed anything.
    pub fn carry_out(&self, plan: Plan) -> Result<Option<String>> {
        let _waiting = self.progress.wait_for(Task::Restoring);
        rewrite::carry_out(&self.store, &self.progress, plan)
    }

    pub(super) fn planner(&self, record: &Record, on_conflict: OnConflict) -> Result<Planner<'_>> {
        let copy = record.copy.as_deref();
        let destination =
            Destination::open(&self.directory_of(copy), record.repository.as_deref())?;
        let interrupted = rewrite::interrupted_paths(&self.store, &destination, copy)?;
        self.progress.restart(None);
        Ok(Planner::new(&self.store, &self.progress, destination, on_conflict, interrupted))
    }

    fn plan_reversal(&self, run: &Run, selection: &Selection, kind: Kind) -> Result<Plan> {
        let _waiting = self.progress.wait_for(Task::Saving);
        let record = Record {
            repository: run.record.repository.clone(),
            ..Record::new(common::new_id()?, kind, run.record.copy.clone())
        };
        let mut planner = self.planner(
            &record,
            if selection.all { OnConflict::Overwrite } else { OnConflict::Leave },
        )?;
        let mut changes = self.net(run, selection)?;
        // A selected file needs the directories above it.
        let is_needed = |path: &Path, Net { old, new, .. }: &Net| {
            is_directory(old.as_ref())
                && !is_directory(new.as_ref())
                && selection.paths.iter().any(|below| below.starts_with(path))
        };
        let has_any = changes.keys().any(|path| selection.has(path));
        changes.retain(|path, net| selection.has(path) || has_any && is_needed(path, net));
        for (path, Net { old, new, is_partial }) in &changes {
            planner.wish(path, new.as_ref(), old.as_ref())?;
            if *is_partial {
                planner.conflicts.entry(path.clone()).or_insert(Conflict::EditedDuringRun);
            }
        }
        let spell = run.spell_of(selection.step)?;
        let in_selection = run.changes_in(|other| spell.is_none_or(|spell| other == spell));
        let mut seen = BTreeSet::new();
        for change in
            in_selection.filter(|change| is_index(&change.path) && selection.has(&change.path))
        {
            if seen.insert(&change.path)
                && !planner.actions.is_empty()
                && let Some(first) = &change.old
            {
                planner.prefer_index(&change.path, first)?;
            }
        }
        let earlier = run.commands_changes_in(|other| spell.is_some_and(|spell| other < spell));
        let written_earlier = BTreeSet::from_iter(earlier.map(|change| &*change.path));
        planner.withhold_what_git_runs(&self.project, |path| written_earlier.contains(path))?;
        planner.protect_repositories(&later_work(run, selection, spell))?;

        let mut afterwards = Afterwards::default();
        if spell.is_none() && selection.paths.is_empty() {
            afterwards.undone.push((run.id().into(), true));
            if let Kind::Undo(id) | Kind::Redo(id) = &run.record.kind {
                afterwards.undone.push((id.clone(), false));
            }
        }
        let mut plan = planner.finish(record, afterwards, selection.names_git_files())?;
        // What is left of a redo stays within reach of the next `redo`. A copy's changes count as not applied.
        let is_left = |(_, conflict): &(_, Conflict)| {
            conflict.can_be_overwritten() || matches!(run.record.kind, Kind::Run(_))
        };
        if plan.conflicts.iter().any(is_left) && !run.is_apply() {
            plan.afterwards.undone.clear();
        }
        changes.retain(|_, net| {
            [&net.old, &net.new].into_iter().flatten().any(|entry| entry.left_out_as().is_some())
        });
        plan.changes.uncovered = review::describe(&self.store, &changes, false)?.uncovered;
        plan.outside = if selection.all { Vec::new() } else { run.changed_outside(selection) };
        Ok(plan)
    }
}

fn later_work(run: &Run, selection: &Selection, spell: Option<u64>) -> LaterWork {
    let outside_stays = !selection.all || spell.is_some();
    let outside =
        run.changes_in(|_| outside_stays).filter(|change| change.author == Author::Outside);
    let later_steps = run.commands_changes_in(|other| spell.is_some_and(|spell| other > spell));
    let unselected =
        run.commands_changes_in(|_| true).filter(|change| !selection.has(&change.path));
    LaterWork {
        repositories: outside
            .chain(later_steps)
            .chain(unselected)
            .filter_map(|change| repository_above(&change.path))
            .collect(),
        since: run.record.end.map(|end| end.as_nanosecond() as i64),
    }
}
