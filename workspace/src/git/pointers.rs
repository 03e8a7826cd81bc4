//! Checks the files that tell git where a repository is: a `.git` that is no directory, and `commondir`.
//!
//! The command must be able to write them, for worktrees and submodules. But one that leads to a
//! config which has not been private would let the command choose what git on the host runs.

use std::path::{Path, PathBuf};

use common::paths;
use nix::errno::Errno;
use nix::unistd::{AccessFlags, access};

use super::layout::path_in;
use crate::view::View;

/// Whether the pointer at the real `path` leads to a place that the command could write, and that is
/// none of the protected `repositories`.
pub(crate) fn is_unsafe(path: &Path, view: &View, repositories: &[PathBuf]) -> bool {
    let Some(directory) = path.parent() else { return false };
    // The command could take a permission away, so that the pointer works once the user gives it back.
    let is_locked = |path: &Path| access(path, AccessFlags::R_OK) == Err(Errno::EACCES);
    let Ok(entry) = path.symlink_metadata() else { return is_locked(path) };
    let is_marker = path.ends_with(".git");
    // A file called `commondir` means something only beside a `HEAD`.
    if entry.is_dir() || !is_marker && !paths::exists(&directory.join("HEAD")) {
        return false;
    }
    let (file, outcome) = paths::resolve_partly(path);
    let named = match file.real.is_dir() {
        true => Some(file.real),
        false => path_in(&file.real, if is_marker { "gitdir:" } else { "" })
            .map(|named| directory.join(named)),
    };
    let Some(named) = named else { return outcome.is_err() || is_locked(path) };
    let target = paths::resolve_partly(&named).0.real;
    let worktrees = target.parent().filter(|parent| is_marker && parent.ends_with("worktrees"));
    let repository =
        worktrees.and_then(Path::parent).filter(|_| paths::exists(&target.join("commondir")));
    let could_be_written = view.is_writable(&target) || target.starts_with(&view.private_home);
    // A repository that is made there later gets protected then. `commondir` can name less than one.
    could_be_written
        && (!is_marker || paths::exists(&target) || is_locked(&target))
        && !repositories.iter().any(|known| known == repository.unwrap_or(&target))
}
