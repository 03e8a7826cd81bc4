//! Compares a private copy with the state that it was made from, and plans to bring its changes over.

use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;

use super::commits;
use super::manage::own;
use super::trees::Trees;
use crate::checkpoints::compare::differences;
use crate::checkpoints::disk::Root;
use crate::checkpoints::entry::{Entry, is_directory};
use crate::checkpoints::error::{CheckpointError, Result, unreadable};
use crate::checkpoints::exclusions::Exclusions;
use crate::checkpoints::git_paths::{is_equivalent, repository_above};
use crate::checkpoints::history::{History, Selection};
use crate::checkpoints::progress::Task;
use crate::checkpoints::review::{self, Changes, Net, NetChanges};
use crate::checkpoints::rewrite::{Afterwards, LaterWork, OnConflict, Plan, Provenance};
use crate::checkpoints::scan::{Overlay, Saving};
use crate::checkpoints::snapshot::Source;
use crate::checkpoints::store::{CopyInfo, Kind, Record};

/// How much is saved of what the runs in a copy have not saved themselves.
const MAX_SAVED_BYTES: u64 = 4 << 30;

/// A copy as it was when it was made or last applied, and as it is now.
struct Comparison {
    info: CopyInfo,
    base: Vec<Entry>,
    now: Vec<Entry>,
    changes: NetChanges,
}

impl History {
    /// What has changed in a copy since it was made, or since it was last applied.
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
        let mut trees = Trees::new(&self.store, &base, &now, info.repository.clone());

        // A repository that the user has too is merged by its references. All else is merged file by file.
        let mut in_repositories = Vec::new();
        for (path, net) in &changes {
            match trees.shared_repository_above(path)? {
                Some(repository) => in_repositories.push((repository, &**path, net)),
                None => planner.wish(path, net.old.as_ref(), net.new.as_ref())?,
            }
        }
        planner.protect_repositories(&LaterWork { paths: Vec::new(), since: Some(info.time) })?;
        let side_branches = commits::carry(&mut planner, &mut trees, name, &in_repositories)?;
        planner.withhold_what_git_runs(&self.project, &Provenance::default())?;

        let masked_files = Some([Some(name), None].map(|copy| self.private_files_of(copy)));
        let mut plan =
            planner.finish(record, Afterwards { masked_files, ..Afterwards::default() }, false)?;
        if plan.conflicts.is_empty() && !plan.is_empty() {
            info.applied.push((plan.record.id.clone(), now));
            plan.afterwards.copy = Some((name.into(), info));
        }
        plan.side_branches = side_branches;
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
        let base = info.applied.last().map_or(&info.base, |(_, applied)| applied).clone();
        let of_files = Exclusions::new(&info.exclude, &self.project.state, &self.workspace)?;
        let parts = [
            ("files", Some(PathBuf::new()), of_files, self.store.head(Some(name))?),
            ("repository", info.repository.clone(), Exclusions::none(), None),
        ];
        let (mut now, mut changes, room) =
            (Vec::new(), NetChanges::new(), AtomicU64::new(MAX_SAVED_BYTES));
        for ((part, top, exclusions, head), base) in parts.into_iter().zip(&base) {
            let (root, overlay) = (
                Root::open(&directory.join(part)).map_err(unreadable(&directory))?,
                Overlay::new(),
            );
            let source = Source {
                store: &self.store,
                root: &root,
                exclusions: &exclusions,
                progress: &self.progress,
            };
            let scanned = source
                .scanner(&overlay, Saving::IfRoom, &room)
                .root(&root, head.as_ref().or(Some(base)))?;
            self.add_changes(&top.unwrap_or_default(), [base, &scanned], &mut changes)?;
            now.push(scanned);
        }
        Ok(Comparison { info, base, now, changes })
    }

    fn add_changes(
        &self,
        top: &Path,
        [old, new]: [&Entry; 2],
        changes: &mut NetChanges,
    ) -> Result<()> {
        // Within a directory that is left out on one side, nothing was made or removed for all we know.
        let mut uncovered = None::<PathBuf>;
        for (path, old, new) in differences(&self.store, top, Some(old), Some(new))? {
            if uncovered.as_ref().is_some_and(|directory| path.starts_with(directory)) {
                continue;
            }
            let sides = [old.as_ref(), new.as_ref()];
            let is_uncovered = sides.iter().flatten().any(|entry| entry.left_out_as().is_some())
                && sides.into_iter().any(is_directory);
            uncovered = is_uncovered.then(|| path.clone());
            let is_top = path == top && repository_above(top).is_some();
            if !is_top && !is_equivalent(&self.store, &path, sides[0], sides[1])? {
                changes.insert(path, Net::new(old, new));
            }
        }
        Ok(())
    }
}
