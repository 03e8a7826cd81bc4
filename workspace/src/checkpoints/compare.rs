//! Looks paths up in a checkpoint, and compares two checkpoints.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::entry::{self, Checkpoint, Entry, Hash, Listing};
use super::error::Result;
use super::paths::LINKED_REPOSITORY;
use super::store::Store;

/// The cache is emptied when its listings have more entries than this.
const MAX_CACHED_ENTRIES: usize = 4096;

/// A checkpoint, with a cache of the listings that were last needed.
pub(super) struct Lookup {
    pub checkpoint: Checkpoint,
    listings: HashMap<Hash, Listing>,
    cached_entries: usize,
}

/// A path with its entries in two checkpoints.
pub(super) type Difference = (PathBuf, Option<Entry>, Option<Entry>);

impl Lookup {
    pub fn new(checkpoint: Checkpoint) -> Self {
        Self { checkpoint, listings: HashMap::new(), cached_entries: 0 }
    }

    pub fn find(&mut self, store: &Store, path: &Path) -> Result<Option<Entry>> {
        let (mut found, mut needed) = (self.checkpoint.top_of(path).cloned(), Vec::new());
        for name in path.strip_prefix(LINKED_REPOSITORY).unwrap_or(path) {
            let Some(&hash) = found.as_ref().and_then(Entry::listing) else { return Ok(None) };
            needed.push(hash);
            if !self.listings.contains_key(&hash) {
                if self.cached_entries > MAX_CACHED_ENTRIES {
                    self.listings.retain(|hash, _| needed.contains(hash));
                    self.cached_entries = 0;
                }
                let listing = store.listing(found.as_ref())?;
                self.cached_entries += 1 + listing.len();
                self.listings.insert(hash, listing);
            }
            found = entry::find(&self.listings[&hash], name).cloned();
        }
        Ok(found)
    }
}

/// Lists each path at or under `path` whose entries differ at all. A parent comes before its entries.
pub(super) fn differences(
    store: &Store,
    path: &Path,
    old: Option<&Entry>,
    new: Option<&Entry>,
) -> Result<Vec<Difference>> {
    let mut found = Vec::new();
    add_differences(store, path, old, new, &mut found).map(|()| found)
}

fn add_differences(
    store: &Store,
    path: &Path,
    old: Option<&Entry>,
    new: Option<&Entry>,
    found: &mut Vec<Difference>,
) -> Result<()> {
    if old == new {
        return Ok(());
    }
    found.push((path.to_owned(), old.cloned(), new.cloned()));
    if old.and_then(Entry::listing) == new.and_then(Entry::listing) {
        return Ok(());
    }
    let (old, new) = (store.listing(old)?, store.listing(new)?);
    let mut names = Vec::from_iter(old.iter().chain(&new).map(|(name, _)| OsStr::from_bytes(name)));
    names.sort();
    names.dedup();
    names.into_iter().try_for_each(|name| {
        match (entry::find(&old, name), entry::find(&new, name)) {
            (old, new) if old == new => Ok(()),
            (old, new) => add_differences(store, &path.join(name), old, new, found),
        }
    })
}
