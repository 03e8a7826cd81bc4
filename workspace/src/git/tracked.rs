//! STUB: finds what git's index has for a file, and reads that object.

use std::io;
use std::path::Path;

use crate::tree::{Handle, Tree};

/// Looks files up in the indexes of their repositories, and caches what it has read.
#[derive(Default)]
pub(crate) struct Tracked {}

/// What the index of the nearest repository above a file has for that file.
pub(crate) enum Tracking {
    /// Nothing, or there is no repository.
    Untracked,
    /// It cannot be said now: the index cannot be read, or the file has a merge conflict.
    Unsettled,
    /// A regular file.
    Blob(Blob),
}

/// A file's entry in an index.
pub(crate) struct Blob {}

impl Tracked {
    pub fn lookup(&mut self, _tree: &Tree, _path: &Path) -> Tracking {
        Tracking::Untracked
    }
}

impl Blob {
    /// The object's ID.
    pub fn id(&self) -> &[u8] {
        &[]
    }

    /// Whether `file` holds this object, perhaps with CRLF line ends. `bytes` is the file's content,
    /// if the caller has read it.
    pub fn is_content_of(&self, _file: &Handle, _bytes: Option<&[u8]>) -> bool {
        false
    }

    /// Whether the index records the status that `file` has, so that git takes it for unchanged.
    pub fn has_status_of(&self, _file: &Handle) -> bool {
        false
    }

    /// Reads the object as git would check it out. `like` is the content of the checked-out file.
    pub fn read(&self, _tree: &Tree, _max_bytes: u64, _like: Option<&[u8]>) -> io::Result<Vec<u8>> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
