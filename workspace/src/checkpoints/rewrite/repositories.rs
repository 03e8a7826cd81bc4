//! Keeps an undo from harming a repository in which the user has worked since.
//!
//! A repository's branches and index are undone together or not at all. An object is removed only if
//! nothing has happened in the repository that could refer to it.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;

use super::plan::{Conflict, OnConflict};
use super::planner::Planner;
use crate::checkpoints::disk::{self, Directory, file_type};
use crate::checkpoints::entry::Status;
use crate::checkpoints::error::Result;
use crate::checkpoints::git_paths::{is_incidental, is_object, repository_above};

const MAX_DEPTH: usize = 64;

/// What has happened after the changes that are being undone.
pub struct LaterWork {
    /// The repositories with recorded changes that stay.
    pub repositories: BTreeSet<PathBuf>,
    /// A file with a later change time is not in the record. `None` if the record is still growing.
    pub since: Option<i64>,
}

impl Planner<'_> {
    pub fn protect_repositories(&mut self, later: &LaterWork) -> Result<()> {
        let paths = self.actions.keys().chain(self.conflicts.keys());
        for repository in BTreeSet::from_iter(paths.filter_map(|path| repository_above(path))) {
            let is_in = |path: &Path| repository_above(path).as_ref() == Some(&repository);
            let has_conflict =
                self.conflicts.keys().any(|path| is_in(path) && !is_incidental(path));
            self.conflicts.retain(|path, _| !is_in(path));
            let removals = Vec::from_iter(
                self.actions.iter().filter(|(path, action)| is_in(path) && action.to.is_none()),
            );
            let removes_repository =
                removals.iter().any(|(path, _)| **path == repository.join("HEAD"));
            let removes_objects = removals.iter().any(|(path, _)| is_object(path));
            let is_used = !has_conflict
                && (removes_repository || removes_objects)
                && self.is_used(&repository, later)?;

            if has_conflict
                || is_used && removes_repository && self.on_conflict != OnConflict::Overwrite
            {
                // An object that comes back can do no harm.
                self.actions
                    .retain(|path, action| !is_in(path) || is_object(path) && action.now.is_none());
                let shown = if repository.is_absolute() { ".git".into() } else { repository };
                self.conflicts.insert(shown, Conflict::RepositoryUsed);
            } else if is_used {
                self.actions.retain(|path, action| {
                    !(is_in(path) && is_object(path) && action.to.is_none())
                });
            }
        }
        Ok(())
    }

    fn is_used(&self, repository: &Path, later: &LaterWork) -> Result<bool> {
        let Some(since) = later.since.filter(|_| !later.repositories.contains(repository)) else {
            return Ok(true);
        };
        let outside = self.destination.repository.as_ref().filter(|_| repository.is_absolute());
        let path = outside.map_or(repository, |(path, _)| path);
        let (root, inner) = self.destination.locate(path)?;
        let directory = root.directory(inner, disk::READ);
        Ok(directory
            .and_then(|directory| self.has_later_file(&directory, path, since, MAX_DEPTH))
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
