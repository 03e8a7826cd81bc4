//! The few entries of an index that are kept in memory.
//!
//! These are the entries whose names are typical of key files, and those that have been asked for.
//! One pass over the index collects them all, so a change to a large index costs one pass.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::libc::{S_IFDIR, S_IFMT};
use secrets::keyfile;

use super::format::index::{Entry, Status};
use super::format::object::find_in_tree;
use super::git_directory::GitDirectory;
use super::objects::Objects;
use crate::tree::{Handle, Stamp, Tree};

/// For the entries that nobody has asked for yet, and again for the paths that were asked for.
const MAX_BYTES: usize = 2 << 20;
/// What a path costs in a hash table besides its own bytes, roughly.
const OVERHEAD_BYTES: usize = 200;

#[derive(Default)]
pub(super) struct Excerpt {
    /// The version of the index that was read. `None` if it must be read again.
    stamp: Option<Stamp>,
    is_damaged: bool,
    /// By path from the top of the checkout. The path of a sparse directory ends in `/`.
    entries: HashMap<Box<[u8]>, Entry>,
    /// What the entries cost that were kept unasked. Past [`MAX_BYTES`], some were left out.
    unasked_bytes: usize,
    /// The paths that were asked for, and the directories above them. These outlive a change.
    asked: HashSet<Box<[u8]>>,
    asked_bytes: usize,
}

impl Excerpt {
    /// The entry that `index` has for `path`, which starts at the top of the checkout.
    pub fn entry(
        &mut self,
        tree: &Tree,
        directory: &GitDirectory,
        index: &Handle,
        path: &[u8],
    ) -> io::Result<Option<Entry>> {
        let stamp = index.stamp();
        let is_covered = self.is_damaged
            || self.asked.contains(path)
            || self.entries.contains_key(path)
            || self.unasked_bytes <= MAX_BYTES && is_typical(path);
        if stamp.is_none() || stamp != self.stamp || !is_covered {
            self.ask_for(path);
            self.stamp = None;
            self.is_damaged = match self.read(tree, directory, index) {
                Ok(()) => false,
                // A system call may succeed the next time, so its failure is not remembered.
                Err(error) if error.raw_os_error().is_some() => return Err(error),
                Err(_) => true,
            };
            self.stamp = stamp;
        }
        if self.is_damaged {
            return Err(ErrorKind::InvalidData.into());
        }
        if let Some(entry) = self.entries.get(path) {
            return Ok(Some(*entry));
        }
        let sparse = directories_above(path)
            .find_map(|above| Some((*self.entries.get(above)?, &path[above.len()..])));
        sparse.map_or(Ok(None), |(top, rest)| find_under(tree, directory, top, rest))
    }

    /// Roughly how much memory this takes.
    pub fn bytes(&self) -> usize {
        OVERHEAD_BYTES + self.unasked_bytes.min(MAX_BYTES) + 2 * self.asked_bytes
    }

    fn ask_for(&mut self, path: &[u8]) {
        if self.asked_bytes > MAX_BYTES {
            (self.asked, self.asked_bytes) = Default::default();
        }
        for path in directories_above(path).chain([path]) {
            if self.asked.insert(path.into()) {
                self.asked_bytes += path.len() + OVERHEAD_BYTES;
            }
        }
    }

    fn read(&mut self, tree: &Tree, directory: &GitDirectory, index: &Handle) -> io::Result<()> {
        (self.entries, self.unasked_bytes) = Default::default();
        directory.read_index(tree, index, |path, entry| {
            if !self.asked.contains(path) {
                if self.unasked_bytes > MAX_BYTES || !(path.ends_with(b"/") || is_typical(path)) {
                    return;
                }
                self.unasked_bytes += path.len() + OVERHEAD_BYTES;
            }
            self.entries.entry(path.into()).or_insert(*entry).is_conflict |= entry.is_conflict;
        })
    }
}

/// Whether most files of this name hold keys.
fn is_typical(path: &[u8]) -> bool {
    let name = path.rsplit(|&byte| byte == b'/').next().unwrap_or(path);
    keyfile::is_candidate_name(OsStr::from_bytes(name))
        && keyfile::kind_of(Path::new(OsStr::from_bytes(path)))
            .is_some_and(|kind| !kind.is_common_name())
}

/// For `a/b/c`, these are `a/` and `a/b/`.
fn directories_above(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    (0..path.len()).filter(|&at| path[at] == b'/').map(|at| &path[..=at])
}

/// Makes the entry that git would give to `path` if it expanded the sparse directory `top`.
fn find_under(
    tree: &Tree,
    directory: &GitDirectory,
    top: Entry,
    path: &[u8],
) -> io::Result<Option<Entry>> {
    let (mut objects, mut entry) = (Objects::new(tree, directory)?, top);
    for name in path.split(|&byte| byte == b'/') {
        if entry.mode & S_IFMT != S_IFDIR {
            return Ok(None);
        }
        let listing = objects.read("tree", &entry.id)?;
        let Some((mode, id)) = find_in_tree(&listing, name, entry.id.algorithm)? else {
            return Ok(None);
        };
        entry = Entry { id, mode, status: Status::default(), ..top };
    }
    Ok(Some(entry))
}
