//! The last known state of each path: a run's first checkpoint, and what has changed since.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;

use rustix::fs::FileType;

use crate::checkpoints::compare::{Lookup, differences};
use crate::checkpoints::disk::{self, file_type, if_present, is_out_of_reach};
use crate::checkpoints::entry::{
    Author, Change, Checkpoint, Entry, LeftOut, Status, is_directory, is_same,
};
use crate::checkpoints::error::{Result, unreadable};
use crate::checkpoints::git_paths::is_equivalent;
use crate::checkpoints::moves;
use crate::checkpoints::paths::{parent_of, parents_of};
use crate::checkpoints::scan::{Overlay, Saving};
use crate::checkpoints::snapshot::Source;
use crate::checkpoints::store::Store;

pub(super) struct Baseline {
    first: Lookup,
    overlay: Overlay,
}

/// Reads parts of the disk, brings a [`Baseline`] up to date, and collects the changes. Their author
/// is `Outside` or `Nobody`.
pub(super) struct Refresh<'a> {
    baseline: &'a mut Baseline,
    source: Source<'a>,
    saving: Saving,
    room: &'a AtomicU64,
    pub changes: Vec<Change>,
    /// The path that was last read with all under it.
    last_tree: Option<PathBuf>,
    /// The `packed-refs` files that `changes` has an entry for.
    packed_noted: HashSet<PathBuf>,
}

impl Baseline {
    pub fn new(first: Checkpoint) -> Self {
        Self { first: Lookup::new(first), overlay: Overlay::new() }
    }

    /// Takes note of a change that was recorded earlier.
    pub fn replay(&mut self, change: Change) {
        self.overlay.insert(change.path, change.new);
    }

    pub fn known(&mut self, store: &Store, path: &Path) -> Result<Option<Entry>> {
        match self.overlay.get(path) {
            Some(entry) => Ok(entry.clone()),
            None => self.first.find(store, path),
        }
    }

    /// The topmost directory above `path` that is not known as a covered directory, with its entry.
    pub fn first_gap_above<'p>(
        &mut self,
        store: &Store,
        path: &'p Path,
    ) -> Result<Option<(&'p Path, Option<Entry>)>> {
        let mut gap = None;
        // If a directory is known, so are all those above it.
        for above in parents_of(path) {
            match self.known(store, above)? {
                Some(entry) if entry.is_directory() => break,
                other => gap = Some((above, other)),
            }
        }
        Ok(gap)
    }

    /// Has a file of at most `max_bytes` read again next time, whatever its status then is.
    pub fn distrust(&mut self, store: &Store, path: &Path, max_bytes: u64) -> Result<()> {
        let file = self
            .known(store, path)?
            .filter(|entry| entry.is_file() && entry.file_len() <= max_bytes);
        if let Some(mut file) = file {
            file.status.is_settled = false;
            self.overlay.insert(path.into(), Some(file));
        }
        Ok(())
    }

    /// Has the files that there was no room for read again next time.
    pub fn distrust_unsaved(&mut self) {
        let unsaved = self.overlay.values_mut().flatten().filter(|entry| entry.is_unsaved());
        unsaved.for_each(|file| file.status.is_settled = false);
    }

    /// Whether the disk certainly has at `path` what is known. What is in a directory does not count.
    pub fn is_current(&mut self, source: Source<'_>, path: &Path) -> Result<bool> {
        Ok(match (self.known(source.store, path)?, source.root.stat(path)) {
            (None, Ok(None)) => true,
            (Some(known), Ok(Some(_))) if known.left_out_as().is_some() => true,
            (Some(known), Ok(Some(stat))) if known.is_directory() => {
                file_type(&stat) == FileType::Directory && known.mode == stat.st_mode & 0o7777
            }
            (Some(known), Ok(Some(stat))) => known.status.still_holds(&Status::of(&stat)),
            _ => false,
        })
    }
}

impl<'a> Refresh<'a> {
    pub fn new(
        baseline: &'a mut Baseline,
        source: Source<'a>,
        saving: Saving,
        room: &'a AtomicU64,
    ) -> Self {
        let (changes, last_tree, packed_noted) = Default::default();
        Self { baseline, source, saving, room, changes, last_tree, packed_noted }
    }

    /// Reads one path. If it is a directory that is known already, only `is_deep` reads what is in it.
    pub fn path(&mut self, path: &Path, is_deep: bool) -> Result<()> {
        let Source { store, root, .. } = self.source;
        if self.last_tree.as_ref().is_some_and(|tree| path.starts_with(tree)) {
            return Ok(());
        }
        match self.baseline.first_gap_above(store, path)? {
            Some((_, Some(entry))) if entry.left_out_as().is_some() => return Ok(()),
            Some((above, _)) => return self.tree(above),
            None => {}
        }
        let known =
            self.baseline.known(store, path)?.filter(|known| known.is_directory() && !is_deep);
        match known.and_then(|known| Some((known, root.stat(path).ok()??))) {
            Some((known, stat))
                if file_type(&stat) == FileType::Directory && stat.st_ino == known.status.inode =>
            {
                let new = Entry { mode: stat.st_mode & 0o7777, ..known.clone() };
                self.note(path.into(), Some(known), Some(new), false)
            }
            _ => self.tree(path),
        }
    }

    /// Reads the whole tree, and returns it as a checkpoint.
    pub fn everything(&mut self) -> Result<Checkpoint> {
        let first = self.baseline.first.checkpoint.clone();
        let scanner = self.source.scanner(&self.baseline.overlay, self.saving, self.room);
        let now = scanner.root(self.source.root, Some(&first))?;
        now.tops()
            .try_for_each(|(path, top)| self.reconcile(path, first.top_of(path), Some(top)))?;
        self.last_tree = Some(PathBuf::new());
        Ok(now)
    }

    fn tree(&mut self, path: &Path) -> Result<()> {
        let Some(above) = parent_of(path) else { return self.everything().map(drop) };
        let parent = match if_present(self.source.root.directory(above, disk::READ)) {
            Ok(Some(parent)) => parent,
            Err(errno) if !is_out_of_reach(errno) => return Err(unreadable(above)(errno)),
            _ => return self.tree(above),
        };
        let first = self.baseline.first.find(self.source.store, path)?;
        let scanner = self.source.scanner(&self.baseline.overlay, self.saving, self.room);
        let now = scanner.entry(&parent, path, first.as_ref())?;
        self.reconcile(path, first.as_ref(), now.as_ref())
    }

    /// Notes how the tree at `top` differs from what was known. `first` is its entry in the first checkpoint.
    fn reconcile(&mut self, top: &Path, first: Option<&Entry>, now: Option<&Entry>) -> Result<()> {
        let store = self.source.store;
        let since_first = differences(store, top, first, now)?;
        let mut paths = BTreeMap::from_iter(
            since_first.into_iter().map(|(path, first, now)| (path, (first, now))),
        );
        // A path that has changed earlier in the run may be as it was at first again.
        let Baseline { first, overlay } = &mut *self.baseline;
        for (path, _) in
            overlay.range(top.to_owned()..).take_while(|(path, _)| path.starts_with(top))
        {
            if path.is_relative() == top.is_relative() && !paths.contains_key(path) {
                let entry = first.find(store, path)?;
                paths.insert(path.clone(), (entry.clone(), entry));
            }
        }
        // Within a directory that is left out on one side, nothing was made or removed for all we know.
        let mut uncovered: Option<PathBuf> = None;
        for (path, (first, now)) in paths {
            let known = self.baseline.overlay.get(&path).cloned().unwrap_or(first);
            uncovered = uncovered.filter(|directory| path.starts_with(directory));
            let is_within_uncovered = uncovered.is_some();
            let was_left_out =
                known.as_ref().and_then(Entry::left_out_as).is_some() && is_directory(now.as_ref());
            let is_left_out =
                now.as_ref().and_then(Entry::left_out_as) == Some(LeftOut::Rebuildable);
            if uncovered.is_none() && (was_left_out || is_left_out) {
                uncovered = Some(path.clone());
            }
            self.note(path, known, now, is_within_uncovered)?;
        }
        self.last_tree = Some(top.into());
        Ok(())
    }

    fn note(
        &mut self,
        path: PathBuf,
        old: Option<Entry>,
        new: Option<Entry>,
        is_uncovered: bool,
    ) -> Result<()> {
        let is_same = is_same(old.as_ref(), new.as_ref());
        if let Some(packed) = moves::packed_beside(&path).filter(|_| !is_same)
            && self.packed_noted.insert(packed.clone())
            && self.baseline.known(self.source.store, &packed.with_file_name("HEAD"))?.is_some()
        {
            let file = self.baseline.known(self.source.store, &packed)?;
            self.changes.push(moves::unchanged(packed, file));
        }
        // A file that there is room for now has changed only for the store.
        let is_newly_saved =
            old.as_ref().and_then(Entry::content) != new.as_ref().and_then(Entry::content);
        // So has a file that was replaced by one like it. An undo must know the old inode, which may have moved.
        let inode = |entry: &Option<Entry>| {
            entry.as_ref().filter(|entry| entry.is_file()).map(|file| file.status.inode)
        };
        if !is_same || is_newly_saved || inode(&old) != inode(&new) {
            let means_nothing = is_same
                || is_uncovered
                || is_equivalent(self.source.store, &path, old.as_ref(), new.as_ref())?;
            let author = if means_nothing { Author::Nobody } else { Author::Outside };
            self.changes.push(Change {
                path: path.clone(),
                old: old.clone(),
                new: new.clone(),
                author,
            });
        }
        if old != new {
            self.baseline.overlay.insert(path, new);
        }
        Ok(())
    }
}
