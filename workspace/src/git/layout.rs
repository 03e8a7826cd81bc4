//! Recognises a repository's directories and the files that link them.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use common::paths;
use common::text::shown;
use nix::unistd::Uid;

/// It asks for less than git does, so that a repository that one run has spoilt is still protected
/// in the next.
pub fn is_git_directory(path: &Path) -> bool {
    let has = |name| paths::exists(&path.join(name));
    let is_named_so = path.as_os_str().as_bytes().ends_with(b".git");
    has("config") && (is_named_so || has("objects") && has("HEAD"))
}

pub fn path_in(file: &Path, prefix: &str) -> Option<PathBuf> {
    let bytes = paths::read(file, 1).ok()?;
    Some(OsStr::from_bytes(bytes.strip_prefix(prefix.as_bytes())?.trim_ascii()).into())
}

/// Links are not followed.
pub fn subdirectories(directory: &Path) -> Result<Vec<PathBuf>> {
    check_readable(directory)?;
    let entries = (!directory.is_symlink()).then(|| fs::read_dir(directory).ok()).flatten();
    let entries = entries.into_iter().flatten().flatten();
    let directories = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    directories.map(|entry| check_readable(&entry.path()).map(|()| entry.path())).collect()
}

/// One run could take the permissions away, for the next to give them back inside.
pub fn check_readable(directory: &Path) -> Result<()> {
    let is_closed = |own: fs::Metadata| {
        own.is_dir() && own.uid() == Uid::effective().as_raw() && own.mode() & 0o500 != 0o500
    };
    ensure!(
        !directory.symlink_metadata().is_ok_and(is_closed),
        "cannot look for git's config and hooks in {}: make it readable and searchable",
        shown(directory)
    );
    Ok(())
}
