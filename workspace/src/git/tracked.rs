//! Finds what git's index has for a file.

use std::collections::HashMap;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::libc::{S_IFMT, S_IFREG};

use super::blob::Blob;
use super::excerpt::Excerpt;
use super::git_directory::GitDirectory;
use crate::tree::{Identity, Tree};

/// For the excerpts of all repositories together. The command chooses how many there are.
const MAX_CACHE_BYTES: usize = 8 << 20;

/// Looks files up in the indexes of their repositories, and caches what it has read.
#[derive(Default)]
pub(crate) struct Tracked {
    /// By the directory that holds the index.
    excerpts: HashMap<Identity, Excerpt>,
    cached_bytes: usize,
}

/// What the index of the nearest repository above a file has for that file.
pub(crate) enum Tracking {
    /// Nothing, or there is no repository.
    Untracked,
    /// It cannot be said now: the index cannot be read, or the file has a merge conflict.
    Unsettled,
    /// A regular file.
    Blob(Blob),
}

/// True if it is certain that git does not track the file at the real path `path`.
pub fn is_untracked(path: &Path) -> bool {
    Tree::of_host()
        .is_ok_and(|tree| matches!(Tracked::default().lookup(&tree, path), Tracking::Untracked))
}

impl Tracked {
    /// `path` is a real path.
    pub fn lookup(&mut self, tree: &Tree, path: &Path) -> Tracking {
        for checkout in path.ancestors().skip(1) {
            let Some(directory) = GitDirectory::of(tree, checkout).transpose() else { continue };
            let from_top = path.strip_prefix(checkout).unwrap_or(path).as_os_str().as_bytes();
            let found = directory.and_then(|directory| self.lookup_in(tree, directory, from_top));
            return found.unwrap_or(Tracking::Unsettled);
        }
        Tracking::Untracked
    }

    fn lookup_in(
        &mut self,
        tree: &Tree,
        directory: GitDirectory,
        path: &[u8],
    ) -> io::Result<Tracking> {
        let Some(index) = directory.index()? else { return Ok(Tracking::Untracked) };
        let key = directory.handle.identity();
        let known = self.excerpts.remove(&key);
        self.cached_bytes -= known.as_ref().map_or(0, Excerpt::bytes);
        if self.cached_bytes > MAX_CACHE_BYTES {
            *self = Self::default();
        }
        let mut excerpt = known.unwrap_or_default();
        let entry = excerpt.entry(tree, &directory, &index, path);
        self.cached_bytes += excerpt.bytes();
        self.excerpts.insert(key, excerpt);
        Ok(match entry? {
            Some(entry) if entry.is_conflict => Tracking::Unsettled,
            Some(entry) if entry.mode & S_IFMT == S_IFREG && !entry.is_intent_to_add => {
                Tracking::Blob(Blob { entry, git_directory: directory.path })
            }
            _ => Tracking::Untracked,
        })
    }
}
