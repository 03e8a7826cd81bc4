//! Reads the files by which git links a checkout and its repository. A sandbox may have written them.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::paths;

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

/// The checkout that a directory in a repository's `worktrees` belongs to.
pub fn checkout_of(metadata: &Path) -> Option<PathBuf> {
    let marker = metadata.join(path_in(&metadata.join("gitdir"), "")?);
    Some(paths::resolve(marker.parent()?).ok()?.real)
}

/// The directory that a checkout's `.git` names, if that is a file.
pub fn named_by(checkout: &Path) -> Option<PathBuf> {
    Some(checkout.join(path_in(&checkout.join(".git"), "gitdir:")?))
}
