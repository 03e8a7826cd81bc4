//! The paths that the command is changing now. A change to one of them counts as the command's.
//!
//! A path stays here only until its change is in the store, so that the user's later edit of the same
//! file counts as the user's.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use super::intent::Reach;
use crate::checkpoints::entry::{Author, Change, Entry, Node};

/// `T` is what the caller keeps for each path.
pub(super) struct Touches<T> {
    pub paths: BTreeMap<PathBuf, (Reach, T)>,
    /// The files with several names that the command has changed in place.
    pub linked_inodes: HashSet<u64>,
    /// Whether the command may have changed any path, because a call of its could not be read.
    pub is_blind: bool,
}

impl<T> Touches<T> {
    pub fn new() -> Self {
        Self { paths: BTreeMap::new(), linked_inodes: HashSet::new(), is_blind: false }
    }

    /// Gives the command its changes. It keeps only those for which `is_recent` holds of the touch, if
    /// there is one.
    pub fn attribute(
        &self,
        changes: &mut [Change],
        is_recent: impl Fn(&Change, Option<&T>) -> bool,
    ) {
        for change in changes.iter_mut().filter(|change| change.author == Author::Outside) {
            let is_linked =
                |entry: &Entry| entry.is_file() && self.linked_inodes.contains(&entry.status.inode);
            let touch = self.touch_behind(change);
            let is_commands =
                touch.is_some() || self.is_blind || change.new.as_ref().is_some_and(is_linked);
            if is_commands && is_recent(change, touch) {
                change.author = Author::Command;
            }
        }
    }

    /// Whether the command is changing `path`, or has just moved a directory above it.
    pub fn covers(&self, path: &Path) -> bool {
        self.paths.contains_key(path) || self.above(path, Reach::Tree).is_some()
    }

    fn touch_behind(&self, Change { path, old, new, .. }: &Change) -> Option<&T> {
        let touch = |path: &Path| {
            let found = self
                .paths
                .get(path)
                .filter(|(reach, _)| *reach > Reach::Reference || new.is_none());
            found.map(|(_, touch)| touch)
        };
        // No held call names a socket, or the directory of hooks that the mediator makes.
        let is_made_unseen =
            |new: &Entry| new.node == Node::Socket || new.is_directory() && path.ends_with("hooks");
        let by_parent = || {
            touch(path.parent()?)
                .filter(|_| old.is_none() && new.as_ref().is_some_and(is_made_unseen))
        };
        let reach = if new.is_none() { Reach::Removal } else { Reach::Tree };
        touch(path).or_else(|| self.above(path, reach)).or_else(by_parent)
    }

    fn above(&self, path: &Path, at_least: Reach) -> Option<&T> {
        let mut touches = path.ancestors().skip(1).filter_map(|above| self.paths.get(above));
        touches.find(|(reach, _)| *reach >= at_least).map(|(_, touch)| touch)
    }
}
