//! What a path in a repository's own directory means to git.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::entry::{Entry, is_same};
use super::error::Result;
use super::store::Store;
use crate::git::index;

/// git writes these in passing, and nothing depends on them.
const INCIDENTAL_NAMES: [&str; 6] =
    ["AUTO_MERGE", "COMMIT_EDITMSG", "FETCH_HEAD", "ORIG_HEAD", "gc.log", "gc.pid"];

/// The outermost `.git` above `path`.
pub(super) fn repository_above(path: &Path) -> Option<PathBuf> {
    let depth = path.parent()?.iter().position(|name| name == ".git")?;
    Some(path.iter().take(depth + 1).collect())
}

/// The directory that would be a repository's own, if `path` is one of its objects, references or logs.
pub(super) fn repository_by_shape(path: &Path) -> Option<&Path> {
    path.ancestors().nth(path.iter().count() - find_part(path)?.0)
}

/// Whether a path in a repository is an object or a pack, of git's or of git-lfs, or a directory of them.
pub(super) fn is_object(path: &Path) -> bool {
    part_of_repository(path) == Some("objects")
}

/// Whether a path in a directory of objects has the name of a loose object, or of a pack's file.
pub(super) fn is_object_file(path: &Path) -> bool {
    let is_hex = |text: &str| text.len() >= 38 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    let (stem, ending) =
        (path.file_stem().and_then(OsStr::to_str).unwrap_or_default(), path.extension());
    match ending.and_then(OsStr::to_str) {
        Some("pack" | "idx" | "rev" | "promisor" | "mtimes") => {
            stem.rsplit_once('-').is_some_and(|(_, id)| is_hex(id))
        }
        _ => ending.is_none() && is_hex(stem),
    }
}

/// Whether a path in a repository is one that git can do without, such as a reflog.
pub(super) fn is_incidental(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default();
    match part_of_repository(path) {
        Some("logs") => !path.ends_with("refs/stash"),
        Some("refs") => false,
        Some("info") => name == "refs",
        Some(_) => true,
        None => INCIDENTAL_NAMES.iter().any(|known| name == *known),
    }
}

/// For a path under a repository's `refs`: the repository's own directory, and a name such as `refs/heads/main`.
pub(super) fn split_reference(path: &Path) -> Option<(&Path, &Path)> {
    let repository =
        repository_by_shape(path).filter(|_| part_of_repository(path) == Some("refs"))?;
    Some((repository, path.strip_prefix(repository).ok()?))
}

/// The repository of the checkout whose `HEAD` and index are in `directory`.
pub(super) fn repository_of_checkout(directory: &Path) -> &Path {
    let worktrees = directory.parent().filter(|above| above.ends_with("worktrees"));
    worktrees.and_then(Path::parent).unwrap_or(directory)
}

pub(super) fn is_index(path: &Path) -> bool {
    path.ends_with("index")
        && path.iter().any(is_named_like_repository)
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

fn is_named_like_repository(name: &OsStr) -> bool {
    name.as_encoded_bytes().ends_with(b".git") || name == ".bare"
}

fn part_of_repository(path: &Path) -> Option<&'static str> {
    find_part(path).map(|(_, part)| part)
}

/// The first of git's own directories on a path in a repository, with how many names come before it. The
/// names after it are the user's choice, and so are those of submodules and worktrees.
fn find_part(path: &Path) -> Option<(usize, &'static str)> {
    let (names, start) = (
        Vec::from_iter(path),
        path.iter().position(is_named_like_repository).map_or(1, |depth| depth + 1),
    );
    let is_users_name =
        |depth: &usize| ["modules", "worktrees"].iter().any(|above| names[depth - 1] == *above);
    let part_at = |depth: usize| {
        ["objects", "refs", "logs", "info"].into_iter().find(|part| names[depth] == *part)
    };
    (start..names.len())
        .filter(|depth| !is_users_name(depth))
        .find_map(|depth| Some((depth, part_at(depth)?)))
}
