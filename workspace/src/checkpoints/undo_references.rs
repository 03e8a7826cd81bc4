//! Works out which moves of git's references an undo takes back, and hands them to the planner.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use super::checkouts::Checkouts;
use super::entry::{Author, Change};
use super::error::Result;
use super::history::{History, Run, Selection};
use super::moves::{self, Move, moves};
use super::references::PACKED;
use super::review::NetChanges;
use super::rewrite::{Planner, Reversal};
use super::stash;
use super::store::Segment;

type Counts<'a> = &'a dyn Fn(&Segment, &Change) -> bool;

impl History {
    /// `changes` are those that the planner has been given.
    pub(super) fn settle_branches(
        &self,
        run: &Run,
        selection: &Selection,
        planner: &mut Planner<'_>,
        checkouts: &mut Checkouts,
        changes: &NetChanges,
    ) -> Result<()> {
        let (spell, start) =
            (run.spell_of(selection.step)?, run.record.time.as_nanosecond() as i64);
        // The undo of a whole run also takes back what earlier undos of its parts have done.
        let undos = if spell.is_none() { self.standing_undos(&run.record)? } else { Vec::new() };
        let undos: Vec<_> =
            undos.iter().map(|undo| self.store.segments(&undo.id)).collect::<Result<_>>()?;
        let records = Vec::from_iter([&run.segments].into_iter().chain(&undos).map(|all| &all[..]));
        let undone = undos.iter().flatten().flat_map(|segment| &segment.changes);
        let undone = undone.map(|change| &change.path).filter(|path| selection.has(path));

        for (repository, files) in planner.files_of_references(changes, undone) {
            let counts_outside =
                selection.all && spell.is_none() && !checkouts.is_shared(&repository.join(PACKED));
            let counts = |segment: &Segment, change: &Change| {
                spell.is_none_or(|spell| spell == segment.spell)
                    && (change.author == Author::Command
                        || change.author == Author::Outside && counts_outside)
            };
            let is_selected = |segment: &Segment, change: &Change| {
                counts(segment, change) && selection.has(&change.path)
            };
            let mut moves = self.moves_in(repository, &records, &counts, selection.all)?;
            if !selection.paths.is_empty() {
                // One file alone can be half of a repacking, which moves nothing.
                let in_files = self.moves_in(repository, &records, &is_selected, selection.all)?;
                moves.retain(|name, _| {
                    in_files.contains_key(name) || selection.has(&repository.join(name))
                });
            }
            let log = repository.join(stash::LOG);
            let of_stashes = records.iter().copied().flatten().flat_map(|segment| {
                let changes = segment.changes.iter();
                changes.filter(|change| change.path == log && is_selected(segment, change))
            });
            let reversal = Reversal {
                moves,
                stashes: of_stashes.collect(),
                checkouts: checkouts.of(repository),
                repository,
                changes,
                start,
            };
            planner.settle_branches(&reversal, &files)?;
        }
        planner.check_heads(checkouts, changes, start)
    }

    /// The references that the records, one after the other, have left with another value. With `is_exact`,
    /// all that the first has moved must go back, even if an undo has taken them back once.
    fn moves_in(
        &self,
        repository: &Path,
        records: &[&[Segment]],
        counts: Counts<'_>,
        is_exact: bool,
    ) -> Result<BTreeMap<PathBuf, Move>> {
        let (mut all, mut kept) = (BTreeMap::new(), HashSet::new());
        for (index, segments) in records.iter().enumerate() {
            for (name, next) in moves(&self.store, repository, segments, counts)? {
                if is_exact && index == 0 && next.after != next.before {
                    kept.insert(name.clone());
                }
                moves::add(&mut all, name, next);
            }
        }
        all.retain(|name, change| change.after != change.before || kept.contains(name));
        Ok(all)
    }
}
