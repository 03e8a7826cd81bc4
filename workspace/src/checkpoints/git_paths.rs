//! What a path in a repository's own directory means to git.

use std::path::{Path, PathBuf};

use super::entry::{Entry, is_same};
use super::error::Result;
use super::store::Store;
use crate::git::index;

/// git writes these in passing, and nothing depends on them.
const INCIDENTAL_NAMES: [&str; 7] =
    ["AUTO_MERGE", "COMMIT_EDITMSG", "FETCH_HEAD", "ORIG_HEAD", "gc.log", "gc.pid", "refs"];

/// The outermost `.git` above `path`. An absolute path lies in a linked worktree's repository, for which
/// this returns `/`.
pub(super) fn repository_above(path: &Path) -> Option<PathBuf> {
    if path.is_absolute() {
        return Some("/".into());
    }
    let depth = path.parent()?.iter().position(|name| name == ".git")?;
    Some(path.iter().take(depth + 1).collect())
}

/// Whether a path in a repository is in its store of objects, or in that of git-lfs.
pub(super) fn is_object(path: &Path) -> bool {
    part_of_repository(path) == Some("objects")
}

/// Whether a path in a repository is one that git can do without, such as a reflog.
pub(super) fn is_incidental(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default();
    match part_of_repository(path) {
        Some("logs") => !path.ends_with("refs/stash"),
        Some("refs") => false,
        Some(_) => true,
        None => INCIDENTAL_NAMES.iter().any(|known| name == *known),
    }
}

/// The name of a reference, such as `refs/heads/main`, if `path` in a repository is under `refs`.
pub(super) fn reference_name(path: &Path) -> Option<PathBuf> {
    let names = inside(path).skip_while(|name| *name != "refs");
    (part_of_repository(path) == Some("refs")).then(|| names.collect())
}

pub(super) fn is_index(path: &Path) -> bool {
    path.ends_with("index")
        && repository_above(path).is_some()
        && part_of_repository(path).is_none()
}

/// As [`is_same`], except that an index of git's in which only the cached file times differ counts as
/// the same. Every `git status`, and so every editor and shell prompt, can rewrite those.
pub(super) fn is_equivalent(
    store: &Store,
    path: &Path,
    a: Option<&Entry>,
    b: Option<&Entry>,
) -> Result<bool> {
    let is_index = is_index(path);

    match (a.and_then(Entry::content), b.and_then(Entry::content)) {
        (Some(a), Some(b)) if is_index && a != b => {
            let a = index::digest_of_entries(store.open_content(a)?);
            Ok(a.is_some() && a == index::digest_of_entries(store.open_content(b)?))
        }
        (Some(_), Some(_)) if is_index => Ok(true),
        _ => Ok(is_same(a, b)),
    }
}

/// The first of these names in a path. After it come names that the user has chosen.
fn part_of_repository(path: &Path) -> Option<&'static str> {
    inside(path).find_map(|name| ["objects", "refs", "logs"].into_iter().find(|part| name == *part))
}

/// The names of a path that follow its repository's. A repository outside the workspace may have any
/// name, so all of its path's names are returned if none ends in `.git`.
fn inside(path: &Path) -> impl Iterator<Item = &std::ffi::OsStr> {
    let is_repository = |name: &std::ffi::OsStr| match path.is_absolute() {
        true => name.as_encoded_bytes().ends_with(b".git"),
        false => name == ".git",
    };
    path.iter().skip(path.iter().position(is_repository).map_or(0, |depth| depth + 1))
}
