//! Lists changes as the user sees them: by file, with renames, and with git's own data summed up.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::Bound::{Excluded, Unbounded};
use std::path::{Path, PathBuf};

use common::text::plural;
use secrets::keyfile::Kind;
use serde::Serialize;

use super::net::{Net, NetChanges, changed_outside, net};
use super::renames;
use crate::checkpoints::entry::{Entry, LeftOut, Node, is_directory, is_same};
use crate::checkpoints::error::Result;
use crate::checkpoints::git_paths::{is_object, repository_above, split_reference};
use crate::checkpoints::paths::shown;
use crate::checkpoints::references::{self, PACKED};
use crate::checkpoints::store::Store;

const MAX_GIT_PARTS: usize = 12;

/// What has changed, or what is about to. All paths are relative to the workspace.
#[derive(Default)]
pub struct Changes {
    /// Sorted by path.
    pub files: Vec<FileChange>,
    /// One for each repository whose own directory has changed.
    pub git: Vec<GitChange>,
    /// What was made or removed where checkpoints cover nothing.
    pub uncovered: Vec<Uncovered>,
}

/// A change to a file or a link. A directory is listed only if nothing in it is.
#[derive(Clone)]
pub struct FileChange {
    /// For a rename, the new path.
    pub path: PathBuf,
    /// What has happened to it.
    pub status: FileStatus,
    /// What it is.
    pub kind: FileKind,
    /// For a rename: the old path, and how many percent of the content are the same.
    pub renamed_from: Option<(PathBuf, u8)>,
    pub(in crate::checkpoints) old: Option<Entry>,
    pub(in crate::checkpoints) new: Option<Entry>,
    /// The kinds of key file that its names suggest. `KeyNames` fills this in.
    pub(super) key_kinds: Vec<Kind>,
}

/// What has happened to a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
#[expect(missing_docs, reason = "the names say it")]
pub enum FileStatus {
    Deleted,
    Added,
    Modified,
    Renamed,
}

/// The types of entry.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
#[expect(missing_docs, reason = "the names say it")]
pub enum FileKind {
    File,
    Link,
    Directory,
    Pipe,
    Socket,
}

/// The changes in one repository's own directory.
#[derive(Clone)]
pub struct GitChange {
    /// The path of the `.git`.
    pub path: PathBuf,
    /// What has changed, in words such as `branch main`, `index` and `3 objects`.
    pub parts: Vec<String>,
}

/// A path that checkpoints leave out, and that was made or removed.
#[derive(Clone)]
pub struct Uncovered {
    /// The path.
    pub path: PathBuf,
    /// Why it is left out.
    pub reason: LeftOut,
    /// Whether it was removed, and not made.
    pub was_removed: bool,
}

/// How many files have each [`FileStatus`]. It is displayed as in `2 added, 1 deleted`.
#[derive(Clone, Copy, Default, Serialize)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Counts {
    pub added: u64,
    pub modified: u64,
    pub deleted: u64,
    pub renamed: u64,
}

/// What a run has changed, for the lines that close it.
#[derive(Default)]
pub struct Summary {
    /// The command's changes to files.
    pub counts: Counts,
    /// Whether the command has changed a repository's own directory.
    pub has_changed_git: bool,
    /// What the command has removed that no undo brings back, because it is not covered.
    pub removed_uncovered: Vec<(PathBuf, LeftOut)>,
    /// The paths that the policy excludes, and in which the command has changed something.
    pub changed_excluded: Vec<PathBuf>,
    /// The command's new files and versions that the store had no room for.
    pub unsaved: Vec<PathBuf>,
    /// What has changed during the run without a call of the command's naming it.
    pub outside: Vec<PathBuf>,
}

impl Changes {
    /// Counts the files.
    pub fn counts(&self) -> Counts {
        let count = |status| self.files.iter().filter(|file| file.status == status).count() as u64;
        let [added, modified, deleted, renamed] =
            [FileStatus::Added, FileStatus::Modified, FileStatus::Deleted, FileStatus::Renamed]
                .map(count);
        Counts { added, modified, deleted, renamed }
    }

    /// Whether nothing that checkpoints cover has changed.
    pub fn is_empty(&self) -> bool {
        self.files.is_empty() && self.git.is_empty()
    }
}

impl FileChange {
    /// The permission bits before and after.
    pub fn modes(&self) -> [Option<u32>; 2] {
        [&self.old, &self.new].map(|entry| entry.as_ref().map(|entry| entry.mode))
    }

    /// A file's length before and after.
    pub fn lens(&self) -> [Option<u64>; 2] {
        [&self.old, &self.new]
            .map(|entry| entry.as_ref().filter(|entry| entry.is_file()).map(Entry::file_len))
    }

    /// Whether the store lacks the version before, and the version after.
    pub fn unsaved(&self) -> [bool; 2] {
        [&self.old, &self.new].map(|entry| entry.as_ref().is_some_and(Entry::is_unsaved))
    }

    fn new(path: &Path, old: Option<&Entry>, new: Option<&Entry>) -> Option<Self> {
        let status = match (old, new) {
            (None, _) => FileStatus::Added,
            (_, None) => FileStatus::Deleted,
            _ => FileStatus::Modified,
        };
        let (kind, old, new) = (kind_of(new.or(old))?, old.cloned(), new.cloned());
        Some(Self {
            path: shown(path).into(),
            status,
            kind,
            renamed_from: None,
            old,
            new,
            key_kinds: Vec::new(),
        })
    }
}

impl Counts {
    /// All of them together.
    pub fn total(&self) -> u64 {
        self.added + self.modified + self.deleted + self.renamed
    }
}

impl Summary {
    /// Whether the command has changed anything that can be undone.
    pub fn has_changes(&self) -> bool {
        self.counts.total() > 0 || self.has_changed_git
    }
}

/// Sums up the run `id`.
pub fn summarise(store: &Store, id: &str) -> Result<Summary> {
    let segments = store.segments(id)?;
    let all = || segments.iter().flat_map(|segment| &segment.changes);
    let changes = describe(store, &net(store, all(), |_| false)?, false)?;
    let removed = changes.uncovered.iter().filter(|uncovered| uncovered.was_removed);
    Ok(Summary {
        counts: changes.counts(),
        has_changed_git: !changes.git.is_empty(),
        removed_uncovered: removed
            .map(|uncovered| (uncovered.path.clone(), uncovered.reason))
            .collect(),
        unsaved: changes
            .files
            .iter()
            .filter(|file| file.unsaved()[1])
            .map(|file| file.path.clone())
            .collect(),
        outside: changed_outside(all()),
        ..Summary::default()
    })
}

/// With `lists_git_files`, the files in a repository's own directory are listed like any others.
pub fn describe(store: &Store, all: &NetChanges, lists_git_files: bool) -> Result<Changes> {
    let (mut changes, mut in_git) = (Changes::default(), BTreeMap::<_, Vec<&Path>>::new());
    for (path, Net { old, new, .. }) in all {
        let (old, new) = (old.as_ref(), new.as_ref());
        if let Some(repository) = repository_above(path).filter(|_| !lists_git_files) {
            let is_file = [old, new].into_iter().flatten().any(|entry| !entry.is_directory());
            in_git.entry(repository).or_default().extend(is_file.then_some(&**path));
            continue;
        }
        let [was_left_out, is_left_out] =
            [old, new].map(|entry| entry.and_then(Entry::left_out_as));
        if let Some(reason) = was_left_out.or(is_left_out) {
            let is_worth_a_word =
                !path.ends_with("__pycache__") && !is_directory(old) && !is_directory(new);
            let uncovered =
                Uncovered { path: shown(path).into(), reason, was_removed: was_left_out.is_some() };
            changes.uncovered.extend(is_worth_a_word.then_some(uncovered));
        }
        let next = all.range::<Path, _>((Excluded(&**path), Unbounded)).next();
        let is_implied = next.is_some_and(|(next, _)| next.starts_with(path))
            || was_left_out.or(is_left_out).is_some();
        let is_listed = |entry: &&Entry| !(entry.is_directory() && is_implied);
        if kind_of(old) != kind_of(new) {
            changes.files.extend(FileChange::new(path, old.filter(is_listed), None));
            changes.files.extend(FileChange::new(path, None, new.filter(is_listed)));
        } else if !is_same(old, new) {
            changes.files.extend(FileChange::new(path, old, new));
        }
    }
    changes.git = in_git
        .into_iter()
        .map(|(path, files)| git_change(store, all, path, &files))
        .collect::<Result<_>>()?;
    pair_renames(store, &mut changes.files).map(|()| changes)
}

fn kind_of(entry: Option<&Entry>) -> Option<FileKind> {
    match entry?.node {
        Node::File { .. } => Some(FileKind::File),
        Node::Link(_) => Some(FileKind::Link),
        Node::Directory(_) => Some(FileKind::Directory),
        Node::Pipe => Some(FileKind::Pipe),
        Node::Socket => Some(FileKind::Socket),
        Node::LeftOut(_) => None,
    }
}

fn pair_renames(store: &Store, files: &mut Vec<FileChange>) -> Result<()> {
    let with_status = |status| {
        Vec::from_iter((0..files.len()).filter(|at| {
            files[*at].status == status
                && files[*at].kind == FileKind::File
                && repository_above(&files[*at].path).is_none()
        }))
    };
    let (deleted, added) = (with_status(FileStatus::Deleted), with_status(FileStatus::Added));
    let entry = |at: &usize| {
        Some((&*files[*at].path, files[*at].old.as_ref().or(files[*at].new.as_ref())?))
    };
    let [old, new] = [&deleted, &added].map(|side| Vec::from_iter(side.iter().filter_map(entry)));
    for (from, to, similarity) in renames::find(store, &old, &new)? {
        let (path, old) = (files[deleted[from]].path.clone(), files[deleted[from]].old.take());
        let file = &mut files[added[to]];
        (file.status, file.renamed_from, file.old) =
            (FileStatus::Renamed, Some((path, similarity)), old);
    }
    files.retain(|file| file.old.is_some() || file.new.is_some());
    Ok(())
}

/// The references that the changes to `files` move. git changes those files even if it only packs them.
fn moved_references(store: &Store, all: &NetChanges, files: &[&Path]) -> Result<BTreeSet<PathBuf>> {
    let (mut packed, mut names) = (BTreeMap::new(), BTreeSet::new());
    for file in files {
        match split_reference(file) {
            Some((repository, name)) => _ = names.insert((repository, name.to_owned())),
            None if file.ends_with(PACKED) => {
                let (Net { old, new, .. }, repository) =
                    (&all[*file], file.parent().unwrap_or(file));
                let sides = [
                    references::packed(store, old.as_ref())?,
                    references::packed(store, new.as_ref())?,
                ];
                names.extend(
                    references::differing(&sides[0], &sides[1])
                        .into_iter()
                        .map(|name| (repository, name)),
                );
                packed.insert(repository, sides);
            }
            None => {}
        }
    }
    let mut moved = BTreeSet::new();
    for (repository, name) in names {
        let loose = all.get(&repository.join(&name));
        let files = loose.map_or([None; 2], |net| [net.old.as_ref(), net.new.as_ref()]);
        let value = |side: usize| {
            let line = || packed.get(repository)?[side].get(&name).cloned();
            references::loose(store, files[side]).map(|value| value.or_else(line))
        };
        if value(0)? != value(1)? {
            moved.insert(name);
        }
    }
    Ok(moved)
}

fn git_change(
    store: &Store,
    all: &NetChanges,
    path: PathBuf,
    files: &[&Path],
) -> Result<GitChange> {
    let moved = moved_references(store, all, files)?;
    let (mut named, mut objects, mut others) =
        (BTreeSet::from_iter(moved.iter().map(|name| reference_in_words(name))), 0, 0);
    for file in files {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        match split_reference(file) {
            Some((_, reference)) => others += u64::from(!moved.contains(reference)),
            None if is_object(file) => objects += 1,
            None if ["HEAD", "config", "index", "packed-refs"].contains(&&*name)
                && !file.ends_with("logs/HEAD") =>
            {
                named.insert(name.into());
            }
            None => others += 1,
        }
    }
    others += named.len().saturating_sub(MAX_GIT_PARTS) as u64;
    let counted =
        [(objects, "object"), (others, "other file")].into_iter().filter(|(count, _)| *count > 0);
    let parts = named
        .into_iter()
        .take(MAX_GIT_PARTS)
        .chain(counted.map(|(count, noun)| plural(count, noun)));
    let (path, parts) = (shown(&path).to_owned(), Vec::from_iter(parts));
    Ok(GitChange { path, parts: if parts.is_empty() { vec!["directories".into()] } else { parts } })
}

/// As in `branch main` or `tag v1`.
pub fn reference_in_words(reference: &Path) -> String {
    let kinds =
        [("refs/heads", "branch "), ("refs/tags", "tag "), ("refs/remotes", ""), ("refs", "")];
    let found =
        kinds.iter().find_map(|(prefix, word)| Some((word, reference.strip_prefix(prefix).ok()?)));
    found.map_or_else(String::new, |(word, name)| format!("{word}{}", name.display()))
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let all = [
            (self.added, "added"),
            (self.modified, "modified"),
            (self.deleted, "deleted"),
            (self.renamed, "renamed"),
        ];
        let parts = all
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, word)| format!("{count} {word}"));
        f.write_str(&Vec::from_iter(parts).join(", "))
    }
}
