//! Keeps an undo from harming a repository in which the user has worked since.
//!
//! A repository's branches and index are undone together or not at all. An object is removed only if
//! nothing has happened in the repository that could refer to it.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;

use super::plan::Conflict;
use super::planner::Planner;
use crate::checkpoints::checkouts::{Checkout, Checkouts};
use crate::checkpoints::disk::{self, Directory, file_type};
use crate::checkpoints::entry::Status;
use crate::checkpoints::error::Result;
use crate::checkpoints::git_paths::{
    is_incidental, is_object, repository_above, repository_by_shape,
};
use crate::git::layout::REPOSITORY_MARKERS;

const MAX_DEPTH: usize = 64;

/// What has happened after the changes that are being undone.
pub struct LaterWork {
    /// The paths with recorded changes that stay.
    pub paths: Vec<PathBuf>,
    /// A file with a later change time is not in the record. `None` if the record is still growing.
    pub since: Option<i64>,
}

impl Planner<'_> {
    pub fn protect_repositories(
        &mut self,
        later: &LaterWork,
        checkouts: &mut Checkouts,
    ) -> Result<()> {
        let paths = || self.actions.keys().chain(self.conflicts.keys());
        let mut repositories =
            BTreeSet::from_iter(paths().filter_map(|path| repository_above(path)));
        // A bare repository may have any name.
        let others = paths()
            .filter(|path| repository_above(path).is_none())
            .filter_map(|path| repository_by_shape(path));
        let is_repository = |directory: &&Path| {
            REPOSITORY_MARKERS.iter().all(|name| self.exists(&directory.join(name)))
        };
        repositories.extend(
            BTreeSet::from_iter(others).into_iter().filter(is_repository).map(Path::to_owned),
        );
        for repository in repositories {
            let is_in = |path: &Path| path.starts_with(&repository) && path != repository;
            let may_have_pruned = || self.is_used(&repository, later).unwrap_or(true);
            let mut conflict = self.conflict_in(&is_in, &may_have_pruned)?;
            let of_name = self.conflicts.iter().find(|(path, conflict)| {
                is_in(path) && matches!(conflict, Conflict::CheckedOut | Conflict::NameTaken)
            });
            let of_name = of_name.map(|(path, conflict)| (path.clone(), *conflict));
            self.conflicts.retain(|path, _| !is_in(path));
            let removals = Vec::from_iter(
                self.actions.iter().filter(|(path, action)| is_in(path) && action.to.is_none()),
            );
            let removes_repository =
                removals.iter().any(|(path, _)| **path == repository.join("HEAD"));
            let removes_objects = removals.iter().any(|(path, _)| is_object(path));
            let is_used = conflict.is_none()
                && (removes_repository || removes_objects)
                && self.is_used(&repository, later)?;
            conflict = conflict.or((is_used && removes_repository && !self.is_exact)
                .then_some(Conflict::RepositoryUsed));
            let stays = |checkout: &Checkout| self.will_exist(&checkout.directory.join("HEAD"));
            if removes_repository && checkouts.of(&repository).iter().any(stays) {
                conflict = Some(Conflict::HasWorktree);
            }

            if let Some(conflict) = conflict {
                // An object that comes back can do no harm.
                self.actions
                    .retain(|path, action| !is_in(path) || is_object(path) && action.now.is_none());
                let (path, conflict) = of_name.unwrap_or((repository, conflict));
                self.conflicts.insert(path, conflict);
            } else if is_used {
                self.actions.retain(|path, action| {
                    !(is_in(path) && is_object(path) && action.to.is_none())
                });
            }
        }
        Ok(())
    }

    /// Why the repository with the paths for which `is_in` holds must stay as it is.
    fn conflict_in(
        &self,
        is_in: &dyn Fn(&Path) -> bool,
        may_have_pruned: &dyn Fn() -> bool,
    ) -> Result<Option<Conflict>> {
        let conflicts = Vec::from_iter(
            self.conflicts.iter().filter(|(path, _)| is_in(path) && !is_incidental(path)),
        );
        for path in self.actions.keys().filter(|path| is_in(path) && !is_object(path)) {
            let lock = path.with_added_extension("lock");
            if self.exists(&lock) && !self.actions.contains_key(&lock) {
                return Ok(Some(Conflict::Locked));
            }
        }
        if self.needs_missing_object(is_in)? && may_have_pruned() {
            return Ok(Some(Conflict::Pruned));
        }
        let special = conflicts
            .iter()
            .map(|(_, conflict)| **conflict)
            .find(|conflict| *conflict == Conflict::LaterStep);
        Ok(special.or(conflicts.first().map(|_| Conflict::RepositoryUsed)))
    }

    fn is_used(&self, repository: &Path, later: &LaterWork) -> Result<bool> {
        let Some(since) =
            later.since.filter(|_| !later.paths.iter().any(|path| path.starts_with(repository)))
        else {
            return Ok(true);
        };
        let directory = self.root.directory(repository, disk::READ);
        Ok(directory
            .and_then(|directory| self.has_later_file(&directory, repository, since, MAX_DEPTH))
            .unwrap_or(true))
    }

    fn has_later_file(
        &self,
        directory: &Directory,
        path: &Path,
        since: i64,
        depth: usize,
    ) -> rustix::io::Result<bool> {
        for name in directory.names()? {
            let name = OsStr::from_bytes(&name);
            let Some(stat) = directory.stat_of(name)? else { continue };
            let is_later = match file_type(&stat) {
                FileType::Directory if depth == 0 => true,
                FileType::Directory => self.has_later_file(
                    &directory.child(name, disk::READ)?,
                    &path.join(name),
                    since,
                    depth - 1,
                )?,
                _ => Status::of(&stat).changed > since && !self.settled.contains(&path.join(name)),
            };
            if is_later {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
