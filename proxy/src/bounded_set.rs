//! A shared set of hints that cannot grow without limit.

use std::collections::HashSet;
use std::hash::Hash;
use std::sync::Mutex;

use common::lock;

const MAX_ENTRIES: usize = 1024;

/// A set that forgets everything when it is full. The sandbox chooses the entries, so use it only
/// for facts that can safely be learned again.
pub(crate) struct BoundedSet<T>(Mutex<HashSet<T>>);

impl<T: Eq + Hash> BoundedSet<T> {
    pub fn insert(&self, entry: T) {
        let mut entries = lock(&self.0);
        if entries.len() >= MAX_ENTRIES {
            entries.clear();
        }
        entries.insert(entry);
    }

    pub fn entries(&self) -> Vec<T>
    where
        T: Clone,
    {
        lock(&self.0).iter().cloned().collect()
    }

    pub fn contains(&self, entry: &T) -> bool {
        lock(&self.0).contains(entry)
    }
}

impl<T> Default for BoundedSet<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}
