//! Recognises a repository's directories and the files that link them.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

pub use common::git::{is_git_directory, path_in};
use nix::unistd::Uid;

use super::error::GitError;
use crate::tree::Handle;

/// git takes a directory for a repository only if it has all of these.
pub const REPOSITORY_MARKERS: [&str; 3] = ["HEAD", "objects", "refs"];

/// Whether git would take `directory` for a repository's own.
pub fn is_repository(directory: &Handle) -> bool {
    REPOSITORY_MARKERS.iter().all(|name| directory.has(name))
}

/// The directories in `directory`. Symbolic links are not followed.
pub fn subdirectories(directory: &Path) -> Result<Vec<PathBuf>, GitError> {
    check_readable(directory)?;
    let entries = (!directory.is_symlink()).then(|| fs::read_dir(directory).ok()).flatten();
    let entries = entries.into_iter().flatten().flatten();
    let directories = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    directories.map(|entry| check_readable(&entry.path()).map(|()| entry.path())).collect()
}

/// Fails if a directory of the user's cannot be listed. One run could take the permissions away so
/// that the next finds nothing to protect, and that run could give them back inside.
pub fn check_readable(directory: &Path) -> Result<(), GitError> {
    let is_closed = |file: fs::Metadata| {
        file.is_dir() && file.uid() == Uid::effective().as_raw() && file.mode() & 0o500 != 0o500
    };
    match directory.symlink_metadata().is_ok_and(is_closed) {
        true => Err(GitError::Unreadable(directory.into())),
        false => Ok(()),
    }
}
