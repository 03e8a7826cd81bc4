//! What a checkpoint records about one path, and how a change to a path is written down.
//!
//! These types are a stored format, encoded with postcard. Add variants only at the end.

use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use common::any_path;
use rustix::fs::Stat;
use serde::{Deserialize, Serialize};

use super::paths::LINKED_REPOSITORY;

use crate::tree::CLOCK_TICK;

/// Some file systems keep times in whole seconds, and FAT in steps of two.
const COARSE_CLOCK_TICK: Duration = Duration::from_secs(2);

/// The BLAKE3 hash of a file's content or of a [`Listing`], under which the store keeps it.
pub(super) type Hash = [u8; 32];

/// One file, directory or link.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Entry {
    pub node: Node,
    /// The permission bits.
    pub mode: u32,
    /// The user and the group.
    pub owner: (u32, u32),
    pub status: Status,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Node {
    /// A regular file. It has no content if the store had no room for it.
    File {
        len: u64,
        content: Option<Hash>,
    },
    /// A symbolic link, with its text.
    Link(Vec<u8>),
    /// A directory, with the hash of its [`Listing`].
    Directory(Hash),
    Pipe,
    /// A socket. It can be removed, but only a server can make it again.
    Socket,
    /// Something exists here, and the checkpoint does not cover it.
    LeftOut(LeftOut),
}

/// Why a checkpoint does not cover a path.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LeftOut {
    /// It is a cache, or holds installed packages.
    Rebuildable,
    /// The policy's `exclude` matches it.
    Excluded,
    /// It belongs to another user, and cannot be read.
    Unreadable,
    /// It is a device.
    Device,
    /// Its path is too long.
    TooDeep,
    /// It holds sandbox's own state.
    State,
}

/// The part of `stat` that changes whenever an entry does. No program can set a change time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Status {
    pub inode: u64,
    pub links: u64,
    pub len: u64,
    /// In nanoseconds since 1970.
    pub modified: i64,
    pub changed: i64,
    /// False if a further change could have left the rest as it is. Such a file is read again.
    pub is_settled: bool,
}

/// A directory's entries, sorted by name.
pub(super) type Listing = Vec<(Vec<u8>, Entry)>;

/// How one path has changed. `None` means that nothing is at the path.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Change {
    /// Relative to the workspace. Only a path in a linked worktree's repository is absolute.
    #[serde(with = "any_path")]
    pub path: PathBuf,
    pub old: Option<Entry>,
    pub new: Option<Entry>,
    pub author: Author,
}

/// Who has made a change.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Author {
    /// A call of the command's has named the path.
    Command,
    /// No such call has, so it was the user or another program.
    Outside,
    /// The change means nothing, as when git refreshes its index. It is kept for the store's sake.
    Nobody,
}

impl Entry {
    pub fn new(node: Node, stat: &Stat) -> Self {
        let (mode, owner) = (stat.st_mode & 0o7777, (stat.st_uid, stat.st_gid));
        Self { node, mode, owner, status: Status::of(stat) }
    }

    /// It has no status, so that work inside it changes no listing.
    pub fn left_out(reason: LeftOut) -> Self {
        Self { node: Node::LeftOut(reason), mode: 0, owner: (0, 0), status: Status::default() }
    }

    /// An entry that is yet to be made.
    pub fn planned(node: Node, mode: u32) -> Self {
        Self { node, mode, owner: (u32::MAX, u32::MAX), status: Status::default() }
    }

    pub fn is_directory(&self) -> bool {
        matches!(self.node, Node::Directory(_))
    }

    pub fn is_file(&self) -> bool {
        matches!(self.node, Node::File { .. })
    }

    pub fn left_out_as(&self) -> Option<LeftOut> {
        match self.node {
            Node::LeftOut(reason) => Some(reason),
            _ => None,
        }
    }

    /// Whether it is a file whose content the store had no room for.
    pub fn is_unsaved(&self) -> bool {
        matches!(self.node, Node::File { content: None, .. })
    }

    pub fn content(&self) -> Option<&Hash> {
        match &self.node {
            Node::File { content, .. } => content.as_ref(),
            _ => None,
        }
    }

    pub fn listing(&self) -> Option<&Hash> {
        match &self.node {
            Node::Directory(listing) => Some(listing),
            _ => None,
        }
    }

    /// The length of a file, and 0 for anything else.
    pub fn file_len(&self) -> u64 {
        match self.node {
            Node::File { len, .. } => len,
            _ => 0,
        }
    }
}

/// Whether two entries have the same type, content and mode. What is in a directory does not count.
pub(super) fn is_same(a: Option<&Entry>, b: Option<&Entry>) -> bool {
    let (Some(a), Some(b)) = (a, b) else { return a.is_none() && b.is_none() };
    a.mode == b.mode
        && match (&a.node, &b.node) {
            (Node::Directory(_), Node::Directory(_)) => true,
            _ if a.is_unsaved() || b.is_unsaved() => a.status.is_of_same_version(&b.status),
            (a, b) => a == b,
        }
}

pub(super) fn is_directory(entry: Option<&Entry>) -> bool {
    entry.is_some_and(Entry::is_directory)
}

/// Finds a name in a listing.
pub(super) fn find<'a>(listing: &'a Listing, name: &OsStr) -> Option<&'a Entry> {
    let index = listing.binary_search_by(|(other, _)| other[..].cmp(name.as_bytes())).ok()?;
    Some(&listing[index].1)
}

impl Status {
    #[allow(clippy::unnecessary_cast, reason = "the fields' types differ between architectures")]
    pub fn of(stat: &Stat) -> Self {
        let time =
            |seconds: i64, fraction| seconds.wrapping_mul(1_000_000_000).wrapping_add(fraction);
        let changed = time(stat.st_ctime, stat.st_ctime_nsec as i64);
        let tick = if stat.st_ctime_nsec == 0 { COARSE_CLOCK_TICK } else { CLOCK_TICK };
        Self {
            inode: stat.st_ino,
            links: stat.st_nlink as u64,
            len: stat.st_size as u64,
            modified: time(stat.st_mtime, stat.st_mtime_nsec as i64),
            changed,
            is_settled: changed.abs_diff(now()) > tick.as_nanos() as u64,
        }
    }

    /// Whether both were taken of the same entry, with no visible change between.
    pub fn is_of_same_version(&self, other: &Self) -> bool {
        Self { is_settled: other.is_settled, ..*self } == *other
    }

    /// The same, but this holds too if the file has gained or lost a name, which changes its change time.
    pub fn is_of_same_file(&self, other: &Self) -> bool {
        (self.inode, self.len, self.modified) == (other.inode, other.len, other.modified)
    }

    /// Whether the entry, which has the status `now`, cannot have changed since this was taken.
    pub fn still_holds(&self, now: &Self) -> bool {
        self.is_settled && self.is_of_same_version(now)
    }
}

/// The time in the unit of [`Status`].
pub(super) fn now() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as i64
}

impl fmt::Display for LeftOut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Rebuildable => "it can be rebuilt",
            Self::Excluded => "the policy excludes it",
            Self::Unreadable => "you cannot read it",
            Self::Device => "it is a device",
            Self::TooDeep => "its path is too long",
            Self::State => "it is sandbox's own state",
        })
    }
}

/// The whole of a workspace or of a private copy, at one moment.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Checkpoint {
    pub files: Entry,
    /// A linked worktree's repository.
    pub repository: Option<Entry>,
}

impl Checkpoint {
    /// Its top directories, each with its path.
    pub fn tops(&self) -> impl Iterator<Item = (&'static Path, &Entry)> {
        let repository = self.repository.iter().map(|top| (Path::new(LINKED_REPOSITORY), top));
        [(Path::new(""), &self.files)].into_iter().chain(repository)
    }

    /// The top directory that `path` lies in.
    pub fn top_of(&self, path: &Path) -> Option<&Entry> {
        if path.is_relative() { Some(&self.files) } else { self.repository.as_ref() }
    }
}
