//! Finishes the record of a run whose supervisor was killed.

use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use common::state::State;
use jiff::Timestamp;

use super::baseline::{Baseline, Refresh};
use super::journal::{Journal, Note};
use super::touches::Touches;
use crate::checkpoints::disk::Root;
use crate::checkpoints::entry::{self, Author, Change};
use crate::checkpoints::error::Result;
use crate::checkpoints::exclusions::Exclusions;
use crate::checkpoints::paths::Places;
use crate::checkpoints::progress::Progress;
use crate::checkpoints::scan::Saving;
use crate::checkpoints::snapshot::Source;
use crate::checkpoints::store::{Record, Segment, Store};

/// A live run renews a path's note more often than this, for as long as the command may be writing it.
const MAX_NOTE_AGE: Duration = Duration::from_secs(2);
/// How much of the command's last work is saved.
const MAX_SAVED_BYTES: u64 = 1 << 30;

/// Finishes each killed run for which `places_of` says where its files are.
pub fn recover_killed_runs(
    store: &Store,
    (state, workspace): (&State, &Path),
    places_of: impl Fn(&Record) -> Option<Places>,
    progress: &Progress,
) -> Result<()> {
    let is_open = |record: &Record| record.base.is_some();
    for record in store.open_records()?.into_iter().filter(is_open) {
        let Some(Ok(root)) = places_of(&record).map(Root::open_all) else { continue };
        let Some(journal) = Journal::take(store.journal_path(&record.id))? else { continue };
        // The run may have ended in order since the records were read.
        if let Some(record) = store.record(&record.id)?.filter(is_open) {
            let exclusions = Exclusions::new(&record.exclude, state, workspace)?;
            let source = Source { store, root: &root, exclusions: &exclusions, progress };
            recover(source, record, &journal)?;
        }
        journal.remove();
    }
    Ok(())
}

fn recover(source: Source<'_>, mut record: Record, journal: &Journal) -> Result<()> {
    let Some(first) = record.base.take() else { return Ok(()) };
    let mut baseline = Baseline::new(first);
    let mut last =
        Segment { spell: 0, time: entry::now(), commands: Vec::new(), changes: Vec::new() };
    let mut last_sign_of_life = record.time.as_nanosecond() as i64;
    for Segment { spell, time, changes, .. } in source.store.segments(&record.id)? {
        (last.spell, last.time, last_sign_of_life) = (spell, time, time);
        changes.into_iter().for_each(|change| baseline.replay(change));
    }
    let mut touches = Touches::new();
    for note in journal.notes()? {
        match note {
            Note::Spell { number, time } => {
                (last.spell, last.time, last.commands) = (number, time, Vec::new())
            }
            Note::Command(line) => last.commands.push(line),
            Note::LinkedInode(inode) => drop(touches.linked_inodes.insert(inode)),
            Note::Blind { time } => (touches.is_blind, last_sign_of_life) = (true, time),
            Note::Touch { path, reach, time } => {
                baseline.distrust(source.store, &path, u64::MAX)?;
                let known = touches.paths.entry(path).or_insert((reach, time));
                (*known, last_sign_of_life) = ((known.0.max(reach), time), time);
            }
        }
    }

    let room = AtomicU64::new(MAX_SAVED_BYTES);
    let mut refresh = Refresh::new(&mut baseline, source, Saving::IfRoom, &room);
    refresh.everything()?;
    // A directory's time says only when its entries last changed.
    let was_before = |change: &Change, time: i64| {
        let file = change.new.as_ref().filter(|new| !new.is_directory());
        file.is_none_or(|file| file.status.changed <= time + MAX_NOTE_AGE.as_nanos() as i64)
    };
    last.changes = refresh.changes;
    touches.attribute(&mut last.changes, |change, time| {
        was_before(change, *time.unwrap_or(&last_sign_of_life))
    });
    // What the user has done since is no part of the run. If the command had changed the same file,
    // the run has a part in it that cannot be told any more.
    last.changes.retain(|change| {
        change.author != Author::Outside
            || touches.covers(&change.path)
            || change.new.as_ref().is_some_and(|new| new.status.changed <= last_sign_of_life)
    });
    record.end = Timestamp::from_nanosecond(last_sign_of_life.into()).ok().or(Some(record.time));
    source.store.save_record(&record, Some(&last))
}
