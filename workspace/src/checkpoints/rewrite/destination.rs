//! The directories that an undo, a redo or an apply may write in.

use std::path::{Path, PathBuf};

use crate::checkpoints::disk::Root;
use crate::checkpoints::error::{CheckpointError, Result, unreadable};

/// A workspace or a private copy. A relative path lies in it.
pub struct Destination {
    /// The real path of the directory.
    pub path: PathBuf,
    pub root: Root,
    /// A linked worktree's repository, in which an absolute path lies. Only commits of a copy go there.
    pub repository: Option<(PathBuf, Root)>,
}

impl Destination {
    pub fn open(path: &Path, repository: Option<&Path>) -> Result<Self> {
        let open = |path: &Path| Root::open(path).map_err(unreadable(path));
        let repository =
            repository.map(|path| open(path).map(|root| (path.to_owned(), root))).transpose()?;
        Ok(Self { path: path.into(), root: open(path)?, repository })
    }

    /// The root that `path` lies in, and the path from there.
    pub fn locate<'a>(&self, path: &'a Path) -> Result<(&Root, &'a Path)> {
        let in_repository = || {
            let (top, root) = self.repository.as_ref()?;
            Some((root, path.strip_prefix(top).ok()?))
        };
        let found = if path.is_relative() { Some((&self.root, path)) } else { in_repository() };
        found.ok_or_else(|| CheckpointError::OutsideWorkspace(path.into()))
    }

    /// The directories between a path's root and the path, from the top down.
    pub fn parents<'a>(&self, path: &'a Path) -> Result<Vec<&'a Path>> {
        let depth = self.locate(path)?.1.iter().count();
        let mut parents = Vec::from_iter(path.ancestors().take(depth).skip(1));
        parents.reverse();
        Ok(parents)
    }
}
