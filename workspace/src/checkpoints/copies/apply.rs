//! Compares a private copy with the state that it was made from, and plans to bring its changes over.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;

use super::base::Base;
use super::commits;
use super::manage::own;
use super::trees::Trees;
use crate::checkpoints::compare::differences;
use crate::checkpoints::disk::Root;
use crate::checkpoints::entry::{Checkpoint, is_directory};
use crate::checkpoints::error::{CheckpointError, Result, unreadable};
use crate::checkpoints::exclusions::Exclusions;
use crate::checkpoints::git_paths::is_equivalent;
use crate::checkpoints::history::{History, Selection};
use crate::checkpoints::paths::{LINKED_REPOSITORY, Places};
use crate::checkpoints::progress::Task;
use crate::checkpoints::review::{self, Changes, Net, NetChanges};
use crate::checkpoints::rewrite::{Afterwards, LaterWork, OnConflict, Plan, Provenance};
use crate::checkpoints::scan::{Overlay, Saving};
use crate::checkpoints::snapshot::Source;
use crate::checkpoints::store::{AnyPath, Applied, CopyInfo, Kind, Record};

/// How much is saved of what the runs in a copy have not saved themselves.
const MAX_SAVED_BYTES: u64 = 4 << 30;

/// What a copy has that the workspace has not been given yet.
struct Comparison {
    info: CopyInfo,
    base: Base,
    now: Checkpoint,
    changes: NetChanges,
}

impl History {
    /// What has changed in a copy, and has not been applied yet.
    pub fn changes_in_copy(&self, name: &str, selection: &Selection) -> Result<Changes> {
        let (changes, mut key_names) = (self.compare(name)?.changes, self.key_names_in(Some(name)));
        key_names.follow(&self.store, &changes)?;
        Ok(key_names.mark(review::describe(
            &self.store,
            &self.with_renames(selection, &changes)?.narrow(changes),
            selection.names_git_files(),
        )?))
    }

    /// Plans to merge a copy's changes into the workspace, and to bring its commits along.
    pub fn plan_apply(&self, name: &str, on_conflict: OnConflict) -> Result<Plan> {
        self.check_copy(name)?;
        let _alone = own(&self.project.state.copy(&self.workspace, name))?;
        let Comparison { mut info, base, now, changes } = self.compare(name)?;
        let record = Record::new(common::new_id()?, Kind::Apply(name.into()), None);
        let record = Record { repository: info.repository.clone(), ..record };
        let (mut planner, _waiting) =
            (self.planner(&record, on_conflict)?, self.progress.wait_for(Task::Saving));
        // The changes that no earlier apply has left behind.
        let fresh = Vec::from_iter(changes.keys().filter(|path| base.layer_of(path) == 0).cloned());
        let mut trees = Trees::new(&self.store, base, &now);
        if info.repository.is_some() && !planner.root.has_repository() {
            return Err(unreadable(LINKED_REPOSITORY.as_ref())(ErrorKind::NotFound));
        }

        // A repository that the user has too is merged by its references. All else is merged file by file.
        let mut in_repositories = Vec::new();
        for (path, net) in &changes {
            match trees.shared_repository_above(path)? {
                Some(repository) => in_repositories.push((repository, &**path, net)),
                None => planner.wish(path, net.old.as_ref(), net.new.as_ref())?,
            }
        }
        let (later, mut checkouts) =
            (LaterWork { paths: Vec::new(), since: Some(info.time) }, self.checkouts(&record));
        planner.protect_repositories(&later, &mut checkouts)?;
        let carried =
            commits::carry(&mut planner, &mut trees, &mut checkouts, name, &in_repositories)?;
        planner.withhold_what_git_runs(&self.project, &Provenance::default())?;

        let masked_files = Some([Some(name), None].map(|copy| self.private_files_of(copy)));
        let mut plan =
            planner.finish(record, Afterwards { masked_files, ..Afterwards::default() }, false)?;
        // An apply that writes nothing cannot be undone, and what the workspace has of those changes may go again.
        // So it only notes conflicts, and those that the user has settled.
        let unapplied = if plan.is_empty() { fresh } else { Vec::new() };
        if changes.len() > unapplied.len() || !plan.conflicts.is_empty() {
            let mut left = Vec::from_iter(plan.conflicts.iter().map(|(path, _)| path.clone()));
            left.extend(left.iter().any(|path| path == ".git").then(|| LINKED_REPOSITORY.into()));
            // The user's branch follows only when no conflict is left.
            left.extend(carried.left.into_iter().filter(|_| !plan.conflicts.is_empty()));
            left.extend(unapplied);
            info.applied.retain(|apply| !apply.is_undone || plan.is_empty());
            info.applied.push(Applied {
                id: plan.record.id.clone(),
                checkpoint: now,
                left: left.into_iter().map(AnyPath).collect(),
                is_undone: false,
                undo: None,
            });
            plan.afterwards.copy = Some((name.into(), info));
        }
        (plan.side_branches, plan.is_uncommitted) = (carried.side_branches, carried.is_uncommitted);
        plan.changes.uncovered = review::describe(&self.store, &changes, false)?.uncovered;
        Ok(plan)
    }

    fn compare(&self, name: &str) -> Result<Comparison> {
        self.check_copy(name)?;
        let (directory, _waiting) =
            (self.project.state.copy(&self.workspace, name), self.progress.wait_for(Task::Saving));
        let info = self
            .store
            .copy_info(name)?
            .ok_or_else(|| CheckpointError::CopyWithoutBase(directory.clone()))?;
        let exclusions = Exclusions::new(&info.exclude, &self.project.state, &self.workspace)?;
        let root = Root::open_all(Places::of_copy(&directory)).map_err(unreadable(&directory))?;
        let source = Source {
            store: &self.store,
            root: &root,
            exclusions: &exclusions,
            progress: &self.progress,
        };
        let (overlay, room) = (Overlay::new(), AtomicU64::new(MAX_SAVED_BYTES));
        let head = self.store.head(Some(name))?.unwrap_or(info.base.clone());
        let now = source.scanner(&overlay, Saving::IfRoom, &room).root(&root, Some(&head))?;

        let (base, mut changes) = (Base::of(&info), NetChanges::new());
        for (index, layer) in base.layers.iter().enumerate() {
            let since = self.changes_between(&layer.checkpoint, &now)?;
            changes.extend(since.into_iter().filter(|(path, _)| base.layer_of(path) == index));
        }
        Ok(Comparison { info, base, now, changes })
    }

    fn changes_between(&self, old: &Checkpoint, new: &Checkpoint) -> Result<NetChanges> {
        let mut changes = NetChanges::new();
        for (top, new) in new.tops() {
            // Within a directory that is left out on one side, nothing was made or removed for all we know.
            let mut uncovered = None::<PathBuf>;
            for (path, old, new) in differences(&self.store, top, old.top_of(top), Some(new))? {
                if uncovered.as_ref().is_some_and(|directory| path.starts_with(directory)) {
                    continue;
                }
                let sides = [old.as_ref(), new.as_ref()];
                let is_uncovered =
                    sides.iter().flatten().any(|entry| entry.left_out_as().is_some())
                        && sides.into_iter().any(is_directory);
                uncovered = is_uncovered.then(|| path.clone());
                if path != Path::new(LINKED_REPOSITORY)
                    && !is_equivalent(&self.store, &path, sides[0], sides[1])?
                {
                    changes.insert(path, Net::new(old, new));
                }
            }
        }
        Ok(changes)
    }
}
