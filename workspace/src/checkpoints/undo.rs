//! Plans an undo or a redo, and carries a plan out.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::Path;

use super::checkouts::Checkouts;
use super::copies::copy_names;
use super::disk::Root;
use super::entry::{Author, Change, Hash, is_directory};
use super::error::{CheckpointError, Result, unreadable};
use super::git_paths::{is_equivalent, is_index};
use super::history::{History, Run, Selection};
use super::merge::{Merged, merge};
use super::paths::{LINKED_REPOSITORY, is_linked};
use super::progress::Task;
use super::review::{self, Net, NetChanges};
use super::rewrite::{
    self, Afterwards, Conflict, LaterWork, OnConflict, Plan, Planner, Provenance,
};
use super::store::{Applied, Kind, Part, Record};
use crate::tree::CLOCK_TICK;

impl History {
    /// Plans to take back the selected changes. With [`Selection::all`], conflicting edits are overwritten.
    pub fn plan_undo(&self, run: &Run, selection: &Selection) -> Result<Plan> {
        self.plan_reversal(run, selection, Kind::Undo(run.id().into()), OnConflict::Leave)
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
        let plan = self.plan_reversal(
            &undo,
            &Selection::default(),
            Kind::Redo(undo.id().into()),
            on_conflict,
        )?;
        Ok((undo, plan))
    }

    /// Carries a plan out. Returns the ID under which that is recorded, if it has changed anything.
    pub fn carry_out(&self, plan: Plan) -> Result<Option<String>> {
        let _waiting = self.progress.wait_for(Task::Restoring);
        rewrite::carry_out(&self.store, &self.progress, plan)
    }

    pub(super) fn planner(&self, record: &Record, on_conflict: OnConflict) -> Result<Planner<'_>> {
        let places = self.places_of(record);
        let root = Root::open_all(places.clone()).map_err(unreadable(&places.files))?;
        let interrupted = rewrite::interrupted_paths(&self.store, &root, record.copy.as_deref())?;
        self.progress.restart(None);
        Ok(Planner::new(&self.store, &self.progress, root, on_conflict, interrupted))
    }

    fn plan_reversal(
        &self,
        run: &Run,
        selection: &Selection,
        kind: Kind,
        on_conflict: OnConflict,
    ) -> Result<Plan> {
        let _waiting = self.progress.wait_for(Task::Saving);
        let record = Record {
            repository: run.record.repository.clone(),
            ..Record::new(common::new_id()?, kind, run.record.copy.clone())
        };
        let (mut planner, spell) =
            (self.planner(&record, on_conflict)?, run.spell_of(selection.step)?);
        planner.is_exact = selection.all;
        let all = self.net(run, selection)?;
        let selection = &self.with_renames(selection, &all)?;
        let mut changes = all.clone();
        if spell.is_none() {
            self.take_earlier_undos_off(run, &planner, &mut changes)?;
        }
        select(&mut changes, selection);
        if !planner.root.has_repository() && changes.keys().any(|path| is_linked(path)) {
            changes.retain(|path, _| !is_linked(path));
            planner.conflicts.insert(LINKED_REPOSITORY.into(), Conflict::RepositoryGone);
        }
        let mut checkouts = self.checkouts(&run.record);
        for (path, Net { old, new, is_partial }) in &changes {
            let concerns_others = checkouts.concerns_others(path);
            match concerns_others {
                true => planner.wish_gently(path, new.as_ref(), old.as_ref())?,
                false => planner.wish(path, new.as_ref(), old.as_ref())?,
            }
            if *is_partial && (concerns_others || !selection.all) {
                planner.conflicts.entry(path.clone()).or_insert(Conflict::EditedDuringRun);
            }
        }
        self.settle_branches(run, selection, &mut planner, &mut checkouts, &changes)?;
        let later_steps = run.commands_changes_in(|other| spell.is_some_and(|spell| other > spell));
        for (path, last) in
            BTreeMap::from_iter(later_steps.map(|change| (&change.path, change.new.as_ref())))
        {
            if planner.conflicts.get(path).is_some_and(|conflict| conflict.can_be_overwritten())
                && is_equivalent(&self.store, path, planner.observe(path, last)?.as_ref(), last)?
            {
                planner.conflicts.insert(path.clone(), Conflict::LaterStep);
            }
        }
        keep_files_from_uncovered_places(run, &mut planner);
        self.settle_repositories(run, selection, &mut planner, &mut checkouts, &all)?;

        let mut plan =
            planner.finish(record, Afterwards::default(), selection.names_git_files())?;
        let (has_paths, has_conflicts) = (!selection.paths.is_empty(), !plan.conflicts.is_empty());
        plan.record.part = Part { step: selection.step, has_paths, has_conflicts };
        plan.afterwards = self.afterwards(run, &plan)?;
        changes.retain(|_, net| {
            [&net.old, &net.new].into_iter().flatten().any(|entry| entry.left_out_as().is_some())
        });
        plan.changes.uncovered = review::describe(&self.store, &changes, false)?.uncovered;
        plan.outside = if selection.all { Vec::new() } else { run.changed_outside(selection) };
        plan.outside.retain(|path| !checkouts.is_shared(&path.join("HEAD")));
        Ok(plan)
    }

    /// After the undo of a step, a file is no longer as the run left it, although nobody has edited it.
    fn take_earlier_undos_off(
        &self,
        run: &Run,
        planner: &Planner<'_>,
        changes: &mut NetChanges,
    ) -> Result<()> {
        let last_versions = BTreeMap::from_iter(
            run.commands_changes_in(|_| true).map(|change| (&change.path, &change.new)),
        );
        for undo in
            self.standing_undos(&run.record)?.into_iter().filter(|undo| undo.part.step.is_some())
        {
            let changed =
                self.store.segments(&undo.id)?.into_iter().flat_map(|segment| segment.changes);
            for Change { path, old, new, .. } in
                changed.filter(|change| change.author == Author::Command)
            {
                let Some(&last) = last_versions.get(&path) else { continue };
                let now = planner.observe(&path, None)?;
                let net = changes
                    .entry(path.clone())
                    .or_insert_with(|| Net::new(last.clone(), last.clone()));
                match merge(&self.store, &path, [&old, &new, &net.new].map(Option::as_ref))? {
                    _ if is_equivalent(&self.store, &path, now.as_ref(), net.new.as_ref())? => {}
                    Merged::Direct => net.new = new,
                    Merged::Combined(entry) => net.new = Some(entry),
                    _ => {}
                }
            }
        }
        Ok(())
    }

    /// `all` are the changes at every path, whether selected or not.
    fn settle_repositories(
        &self,
        run: &Run,
        selection: &Selection,
        planner: &mut Planner<'_>,
        checkouts: &mut Checkouts,
        all: &NetChanges,
    ) -> Result<()> {
        let (spell, mut seen) = (run.spell_of(selection.step)?, BTreeSet::new());
        let in_step = run.changes_in(|other| spell.is_none_or(|spell| other == spell));
        for change in in_step.filter(|change| is_index(&change.path) && selection.has(&change.path))
        {
            if seen.insert(&change.path)
                && !planner.actions.is_empty()
                && let Some(first) = &change.old
            {
                planner.prefer_index(&change.path, first)?;
            }
        }
        let later = later_work(run, selection, spell, checkouts);
        planner.protect_repositories(&later, checkouts)?;
        let earlier =
            all.iter().filter(|(_, net)| net.old.is_some()).map(|(path, _)| &**path).collect();
        let commands_contents = LazyCell::new(|| self.contents_written_by_commands());
        let is_users = |content: &Hash| {
            commands_contents.as_ref().is_ok_and(|written| !written.contains(content))
        };
        planner.withhold_what_git_runs(
            &self.project,
            &Provenance {
                earlier,
                is_users: Some(&is_users),
                protected_until: Some(later.since.unwrap_or(i64::MAX)),
            },
        )
    }

    /// All that the recorded runs and applies have put into any file.
    fn contents_written_by_commands(&self) -> Result<HashSet<Hash>> {
        let mut contents = HashSet::new();
        for record in self
            .store
            .records()?
            .iter()
            .filter(|record| matches!(record.kind, Kind::Run(_) | Kind::Apply(_)))
        {
            let changes =
                self.store.segments(&record.id)?.into_iter().flat_map(|segment| segment.changes);
            contents.extend(changes.filter_map(|change| change.new?.content().copied()));
        }
        Ok(contents)
    }

    fn afterwards(&self, run: &Run, plan: &Plan) -> Result<Afterwards> {
        let mut afterwards = Afterwards::default();
        // What is left of a redo stays within reach of the next `redo`.
        let is_left = |(_, conflict): &(_, Conflict)| {
            conflict.can_be_overwritten() || !matches!(run.record.kind, Kind::Undo(_))
        };
        if plan.record.part.step.is_none()
            && !plan.record.part.has_paths
            && !plan.conflicts.iter().any(is_left)
            && (plan.withheld.is_empty() || matches!(run.record.kind, Kind::Undo(_)))
        {
            afterwards.undone.push((run.id().into(), true));
            if let Kind::Undo(id) | Kind::Redo(id) = &run.record.kind {
                afterwards.undone.push((id.clone(), false));
            }
        }
        for name in copy_names(&self.project.state, &self.workspace) {
            if let Some(mut info) = self.store.copy_info(&name)?
                && follow_applies(&mut info.applied, &run.record, plan)
            {
                afterwards.copy = Some((name, info));
            }
        }
        Ok(afterwards)
    }
}

/// Notes which applies of a copy stand once `plan` has taken `record` back. Returns whether that is news.
fn follow_applies(applies: &mut [Applied], record: &Record, plan: &Plan) -> bool {
    let (mut is_from_here, mut has_changed) = (false, false);
    for apply in applies {
        is_from_here |= apply.id == record.id;
        let was_undone_by = |id: &String| apply.undo.as_ref() == Some(id);
        let is_undone = match &record.kind {
            // The next apply must bring all of this one again, and all that came after it.
            Kind::Apply(_) if is_from_here && !apply.is_undone => {
                apply.undo = Some(plan.record.id.clone());
                true
            }
            Kind::Undo(_) if was_undone_by(&record.id) && plan.conflicts.is_empty() => false,
            Kind::Redo(undo) if was_undone_by(undo) => true,
            _ => continue,
        };
        (apply.is_undone, has_changed) = (is_undone, true);
    }
    has_changed
}

/// A file that is older than the run, and that no checkpoint had under another name, would be lost with
/// its new name.
fn keep_files_from_uncovered_places(run: &Run, planner: &mut Planner<'_>) {
    let start = (run.record.time - CLOCK_TICK).as_nanosecond() as i64;
    // A file is known if some path had it before the command first changed that path, or from outside.
    let (mut known, mut changed) = (HashSet::new(), HashSet::new());
    for change in run.changes_in(|_| true) {
        let is_first = changed.insert(&change.path);
        let files = [
            change.old.as_ref().filter(|_| is_first),
            change.new.as_ref().filter(|_| change.author == Author::Outside),
        ];
        known.extend(files.into_iter().flatten().map(|file| file.status.inode));
    }
    let is_run = matches!(run.record.kind, Kind::Run(_));
    for (path, change) in BTreeMap::from_iter(
        run.commands_changes_in(|_| is_run).map(|change| (&change.path, change)),
    ) {
        let now = planner.actions.get(path).and_then(|action| action.now.as_ref());
        let Some(file) = now.filter(|now| {
            now.is_file()
                && now.status.links == 1
                && !known.contains(&now.status.inode)
                && (now.is_unsaved() || !planner.is_exact)
        }) else {
            continue;
        };
        let born =
            planner.root.birth_time(path).or(file.is_unsaved().then_some(file.status.modified));
        if born.is_some_and(|born| born < start)
            && change.new.as_ref().is_some_and(|new| new.status.inode == file.status.inode)
        {
            planner.actions.remove(path);
            planner.conflicts.insert(path.clone(), Conflict::MovedIn);
        }
    }
}

/// Keeps the selected changes, and those that bring back a directory above them.
fn select(changes: &mut NetChanges, selection: &Selection) {
    let is_needed = |path: &Path, Net { old, new, .. }: &Net| {
        is_directory(old.as_ref())
            && !is_directory(new.as_ref())
            && selection.paths.iter().any(|below| below.starts_with(path))
    };
    let has_any = changes.keys().any(|path| selection.has(path));
    changes.retain(|path, net| selection.has(path) || has_any && is_needed(path, net));
}

fn later_work(
    run: &Run,
    selection: &Selection,
    spell: Option<u64>,
    checkouts: &mut Checkouts,
) -> LaterWork {
    let outside_stays = !selection.all || spell.is_some();
    let outside = run.changes_in(|_| true).filter(|change| {
        change.author == Author::Outside && (outside_stays || checkouts.is_shared(&change.path))
    });
    let later_steps = run.commands_changes_in(|other| spell.is_some_and(|spell| other > spell));
    let unselected =
        run.commands_changes_in(|_| true).filter(|change| !selection.has(&change.path));
    LaterWork {
        paths: outside
            .chain(later_steps)
            .chain(unselected)
            .map(|change| change.path.clone())
            .collect(),
        since: run.record.end.map(|end| end.as_nanosecond() as i64),
    }
}
