//! Goes through the directories of a tree, a few entries at a time, so that its caller can stop.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::fs::FileType;
use std::path::PathBuf;

use super::scope;
use crate::tree::{Handle, Tree};

/// Key files mostly lie near the top, so the walk is breadth-first. With more than this many
/// directories waiting it goes depth-first, which needs little memory.
const MAX_BREADTH: usize = 10_000;

/// A walk that is under way. It follows no symbolic link, and skips installed dependencies.
#[derive(Default)]
pub(crate) struct Walk {
    /// The directories that wait, each with the number of levels that are still to be searched.
    waiting: VecDeque<(PathBuf, usize)>,
    /// The directories that are being listed. The last one is read next.
    open: Vec<Listing>,
}

/// What a walk has come to.
pub(crate) enum Step {
    /// A directory, before any of its entries.
    Directory(PathBuf, Handle),
    /// An entry of a directory. [`Walk::path_of`] gives its path.
    Entry(OsString, FileType),
}

struct Listing {
    path: PathBuf,
    levels: usize,
    entries: Box<dyn Iterator<Item = (OsString, FileType)> + Send>,
}

impl Walk {
    /// Adds a directory, and all that is under it.
    pub fn add(&mut self, directory: PathBuf) {
        self.add_levels(directory, usize::MAX);
    }

    /// Adds a directory. With `levels` of 1, only its own entries are gone through.
    pub fn add_levels(&mut self, directory: PathBuf, levels: usize) {
        self.waiting.push_back((directory, levels));
    }

    fn is_crowded(&self) -> bool {
        self.waiting.len() >= MAX_BREADTH
    }

    /// The path of an entry that [`Walk::next`] has just returned.
    pub fn path_of(&self, name: &OsString) -> PathBuf {
        self.open.last().map_or_else(PathBuf::new, |listing| listing.path.join(name))
    }

    pub fn next(&mut self, tree: &Tree) -> Option<Step> {
        loop {
            let Some(listing) = self.open.last_mut() else {
                let (path, levels) = self.waiting.pop_front()?;
                match self.enter(tree, path, levels) {
                    Some(step) => return Some(step),
                    None => continue,
                }
            };
            let Some((name, kind)) = listing.entries.next() else {
                self.open.pop();
                continue;
            };
            let (levels, path) =
                (listing.levels - 1, kind.is_dir().then(|| listing.path.join(&name)));
            match path.filter(|path| levels > 0 && !scope::is_skipped(tree, path)) {
                Some(path) if self.is_crowded() => match self.enter(tree, path, levels) {
                    Some(step) => return Some(step),
                    None => continue,
                },
                Some(path) => self.waiting.push_back((path, levels)),
                None => {}
            }
            return Some(Step::Entry(name, kind));
        }
    }

    /// A directory that has gone or cannot be listed is left out. If the command reaches a key file
    /// there after all, the mediator masks it then.
    fn enter(&mut self, tree: &Tree, path: PathBuf, levels: usize) -> Option<Step> {
        let directory = tree.find(&path).ok().filter(|found| found.metadata.is_dir())?;
        let entries = Box::new(directory.entries().ok()?);
        self.open.push(Listing { path: path.clone(), levels, entries });
        Some(Step::Directory(path, directory))
    }
}
