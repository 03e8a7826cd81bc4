//! What a store says about its objects, and a page of a folder's listing.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::rules::{AllowedPath, Rules};

/// A local file, or an object in a bucket.
#[derive(Clone, Debug)]
pub struct Object {
    pub path: AllowedPath,
    pub metadata: Metadata,
}

#[derive(Clone, Debug)]
pub struct Metadata {
    pub size: u64,
    pub modified: Option<Timestamp>,
    /// Changes when the object is replaced: an ETag, or a file's inode and change time.
    pub(super) version: String,
}

pub enum Entry {
    File(Object),
    Folder(AllowedPath),
}

/// The first allowed entries of a folder, from a cursor on.
pub struct Page {
    /// By name, in the order of the names' bytes. A folder's name ends in a slash.
    pub entries: BTreeMap<String, Entry>,
    /// Whether the folder has entries that are not shown, such as denied files or links.
    pub has_omissions: bool,
    pub(super) folder: AllowedPath,
    /// Only the names that sort after this one belong on the page.
    pub(super) cursor: String,
    max_len: usize,
}

impl Entry {
    pub fn path(&self) -> &AllowedPath {
        match self {
            Self::File(object) => &object.path,
            Self::Folder(path) => path,
        }
    }
}

impl Page {
    pub(super) fn new(folder: AllowedPath, cursor: String, max_len: usize) -> Self {
        Self { entries: BTreeMap::new(), has_omissions: false, folder, cursor, max_len }
    }

    /// Adds a name that a store has listed, if the rules allow it and it belongs on this page. A
    /// folder has no `metadata`. The names may come in any order.
    pub(super) fn add_if_allowed(&mut self, rules: &Rules, name: &str, metadata: Option<Metadata>) {
        let key = if metadata.is_some() { name.to_owned() } else { format!("{name}/") };
        if key <= self.cursor {
            return;
        }
        let Ok(path) = rules.admit(&format!("{}/{name}", self.folder)) else {
            self.has_omissions = true;
            return;
        };
        let entry = match metadata {
            Some(metadata) => Entry::File(Object { path, metadata }),
            None => Entry::Folder(path),
        };
        self.entries.insert(key, entry);
        if self.entries.len() > self.max_len {
            self.entries.pop_last();
        }
    }

    pub(super) fn is_full(&self) -> bool {
        self.entries.len() == self.max_len
    }
}
