//! Reads from a record how git's references have moved.
//!
//! A reference is a file of its own, or else a line in `packed-refs`. So wherever a record has a change
//! to such a file, it also has what `packed-refs` was at that time, even if that has not changed.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use super::entry::{Author, Change, Entry};
use super::error::Result;
use super::git_paths::split_reference;
use super::references::{self, PACKED, References};
use super::store::{Segment, Store};

/// How some changes have moved a reference. A value of `None` means that it did not exist.
pub(super) struct Move {
    pub before: Option<String>,
    pub after: Option<String>,
    /// Whether somebody else has moved it between two of them.
    pub is_shared: bool,
}

/// The references of a repository at one point of a record, as far as the record has them.
struct State<'a> {
    store: &'a Store,
    packed_path: PathBuf,
    repository: &'a Path,
    loose: HashMap<&'a Path, Option<String>>,
    packed: References,
}

/// The path of the `packed-refs` that a record needs beside a change to `path`, if it needs one.
pub(super) fn packed_beside(path: &Path) -> Option<PathBuf> {
    let (repository, name) = split_reference(path)?;
    references::is_valid_name(name).then(|| repository.join(PACKED))
}

/// Says in a record that `packed-refs` is `file`.
pub(super) fn unchanged(path: PathBuf, file: Option<Entry>) -> Change {
    Change { path, old: file.clone(), new: file, author: Author::Nobody }
}

/// The moves that those changes have made for which `counts` holds. Some may end where they began.
pub(super) fn moves(
    store: &Store,
    repository: &Path,
    segments: &[Segment],
    counts: &dyn Fn(&Segment, &Change) -> bool,
) -> Result<BTreeMap<PathBuf, Move>> {
    let (packed_path, (loose, packed)) = (repository.join(PACKED), Default::default());
    let mut state = State { store, packed_path, repository, loose, packed };
    // Each file starts as its first change has found it.
    let all = segments.iter().flat_map(|segment| &segment.changes);
    for (path, first) in BTreeMap::from_iter(all.rev().map(|change| (&change.path, &change.old))) {
        state.set(path, first.as_ref())?;
    }
    let mut moves = BTreeMap::<PathBuf, Move>::new();
    for segment in segments {
        let (counted, others): (Vec<_>, Vec<_>) = segment
            .changes
            .iter()
            .filter(|change| change.old != change.new && state.has(&change.path))
            .partition(|change| counts(segment, change));
        for (name, before) in state.apply(&counted)? {
            let after = state.value(&name);
            if after != before {
                add(&mut moves, name, Move { before, after, is_shared: false });
            }
        }
        state.apply(&others)?;
    }
    Ok(moves)
}

/// Adds a move that came after those in `moves`.
pub(super) fn add(moves: &mut BTreeMap<PathBuf, Move>, name: PathBuf, next: Move) {
    let joined = match moves.remove(&name) {
        Some(Move { before, after, is_shared }) => {
            Move { before, is_shared: is_shared || next.is_shared || after != next.before, ..next }
        }
        None => next,
    };
    moves.insert(name, joined);
}

impl<'a> State<'a> {
    fn name_of(&self, path: &'a Path) -> Option<&'a Path> {
        let (repository, name) = split_reference(path)?;
        (repository == self.repository && references::is_valid_name(name)).then_some(name)
    }

    fn has(&self, path: &'a Path) -> bool {
        path == self.packed_path || self.name_of(path).is_some()
    }

    fn value(&self, name: &Path) -> Option<String> {
        self.loose.get(name).cloned().flatten().or_else(|| self.packed.get(name).cloned())
    }

    fn set(&mut self, path: &'a Path, file: Option<&Entry>) -> Result<()> {
        match self.name_of(path) {
            Some(name) => _ = self.loose.insert(name, references::loose(self.store, file)?),
            None if path == self.packed_path => self.packed = references::packed(self.store, file)?,
            None => {}
        }
        Ok(())
    }

    /// Returns each reference that the changes may have moved, with its value before them.
    fn apply(&mut self, changes: &[&'a Change]) -> Result<Vec<(PathBuf, Option<String>)>> {
        let mut names = BTreeSet::new();
        for Change { path, new, .. } in changes {
            match self.name_of(path) {
                Some(name) => _ = names.insert(name.to_owned()),
                None => names.extend(references::differing(
                    &self.packed,
                    &references::packed(self.store, new.as_ref())?,
                )),
            }
        }
        let before = names.into_iter().map(|name| (name.clone(), self.value(&name))).collect();
        changes.iter().try_for_each(|change| self.set(&change.path, change.new.as_ref()))?;
        Ok(before)
    }
}
