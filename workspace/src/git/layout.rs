//! Recognises a repository's directories and the files that link them.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use common::paths;
use nix::unistd::Uid;

use super::error::GitError;
use crate::tree::Handle;

/// git takes a directory for a repository only if it has all of these.
pub const REPOSITORY_MARKERS: [&str; 3] = ["HEAD", "objects", "refs"];

/// Whether git would take `directory` for a repository's own.
pub fn is_repository(directory: &Handle) -> bool {
    REPOSITORY_MARKERS.iter().all(|name| directory.has(name))
}

/// Whether `path` is a repository's own directory, such as a `.git`. This asks for less than git
/// does, so that a repository which one run has damaged is still protected in the next.
pub fn is_git_directory(path: &Path) -> bool {
    let has = |name| paths::exists(&path.join(name));
    let is_named_so = path.as_os_str().as_bytes().ends_with(b".git");
    has("config") && (is_named_so || has("objects") && has("HEAD"))
}

/// Reads a file that holds one path after `prefix`, as a `.git` file does after `gitdir:`.
pub fn path_in(file: &Path, prefix: &str) -> Option<PathBuf> {
    let bytes = paths::read(file, 1).ok()?;
    Some(OsStr::from_bytes(bytes.strip_prefix(prefix.as_bytes())?.trim_ascii()).into())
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
