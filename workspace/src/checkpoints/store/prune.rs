//! Keeps stores within their limits: removes the oldest records, and the contents that nothing needs.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use common::paths;
use common::state::State;
use jiff::Timestamp;
use policy::CheckpointSettings;

use super::database::{self, Store, WORKSPACE_FILE};
use super::records::{CopyInfo, Kind, Record};
use crate::checkpoints::entry::{Author, Checkpoint, Entry, Hash};
use crate::checkpoints::error::Result;

/// What the database spends on each content, besides its bytes.
const ROW_BYTES: u64 = 100;
/// Pruning walks all that is kept, so expired records gather for up to this long.
const MAX_EXPIRY_DELAY: Duration = Duration::from_secs(3600);
/// Stands for a store that is kept for ever.
const A_CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// How much a store may hold, and for how long.
#[derive(Clone, Copy)]
pub struct Limits {
    pub max_bytes: u64,
    /// `None` keeps records until the size limit needs their room.
    pub keep: Option<Duration>,
}

/// The contents that stay.
#[derive(Default)]
struct Kept {
    hashes: HashSet<Hash>,
    bytes: u64,
}

impl Store {
    /// Notes that the store is in use, so that all of it expires only `keep` from now.
    pub fn renew(&self, keep: Option<Duration>) -> Result<()> {
        Ok(database::set_expiry(
            &self.directory,
            SystemTime::now() + keep.unwrap_or(A_CENTURY).min(A_CENTURY),
        )?)
    }

    /// Prunes the store if it is past a limit, unless somebody is using it. The caller must hold no lock on it.
    pub fn enforce(&self, limits: Limits) -> Result<()> {
        self.renew(limits.keep)?;
        let keep = limits.keep.unwrap_or(A_CENTURY).min(A_CENTURY);
        let overdue = keep + MAX_EXPIRY_DELAY.min(keep / 10);
        let oldest: Vec<Record> = self.all("SELECT json FROM records ORDER BY rowid LIMIT 1")?;
        if self.size()? > limits.max_bytes || oldest.iter().any(|record| age(record) > overdue) {
            // With some room to spare, the next run need not prune again.
            self.prune(Limits { max_bytes: limits.max_bytes / 10 * 8, ..limits })?;
        }
        Ok(())
    }

    /// Keeps the latest checkpoints, the runs that have not ended, and as many of the newest records as the
    /// limits allow. The latest run with changes may pass the size limit. Returns false if somebody is using
    /// the store.
    pub fn prune(&self, limits: Limits) -> Result<bool> {
        let Some(_alone) = database::try_own(&self.directory)? else { return Ok(false) };
        let mut kept = Kept::default();
        let copies: Vec<CopyInfo> = self.all("SELECT json FROM copies")?;
        let applied = copies.iter().flat_map(|copy| &copy.applied).map(|apply| &apply.checkpoint);
        let heads: Vec<Checkpoint> = self.all("SELECT json FROM heads")?;
        let checkpoints = copies.iter().map(|copy| &copy.base).chain(applied).chain(&heads);
        for (_, top) in checkpoints.flat_map(Checkpoint::tops) {
            self.walk(top, None, &mut kept)?;
        }
        // A killed run's first checkpoint may be the only copy of what the command has deleted.
        let is_pinned = |record: &Record| record.base.is_some();
        let (pinned, others): (Vec<_>, Vec<_>) = self.records()?.into_iter().partition(is_pinned);
        pinned.iter().try_for_each(|record| self.keep_record(record, &mut kept))?;

        let (mut newest_first, mut has_changes) = (others.iter().rev().peekable(), false);
        while let Some(record) =
            newest_first.peek().filter(|record| limits.keep.is_none_or(|keep| age(record) <= keep))
        {
            let mut more = Kept::default();
            let is_commands = self.keep_more(record, &kept, &mut more)?;
            if has_changes && kept.bytes + more.bytes > limits.max_bytes {
                break;
            }
            has_changes |= is_commands && matches!(record.kind, Kind::Run(_));
            kept.bytes += more.bytes;
            kept.hashes.extend(more.hashes);
            newest_first.next();
        }
        let removed = Vec::from_iter(newest_first.map(|record| &*record.id));
        self.remove_records(&removed)?;
        removed.iter().for_each(|id| drop(fs::remove_file(self.journal_path(id))));
        self.sweep(&kept.hashes).map(|()| true)
    }

    /// Removes all that no unfinished run and no copy needs. Returns false if somebody is using the store.
    pub fn clear(&self) -> Result<bool> {
        self.write(|transaction| Ok(transaction.execute("DELETE FROM heads", []).map(drop)?))?;
        self.prune(Limits { max_bytes: 0, keep: Some(Duration::ZERO) })
    }

    /// Whether a record is of a run that is under way. Such a run keeps its journal locked.
    pub fn is_live(&self, record: &Record) -> bool {
        matches!(record.kind, Kind::Run(_))
            && record.end.is_none()
            && is_locked(&self.journal_path(&record.id))
    }

    /// Deletes the store in `directory` if no run is using it, and says whether it has.
    pub fn delete(directory: &Path) -> Result<bool> {
        let Some(_alone) = database::try_own(directory)? else { return Ok(false) };
        if paths::entries(directory.join("journals")).any(|journal| is_locked(&journal)) {
            return Ok(false);
        }
        // The lock stays, because a run that is starting may be waiting for it.
        for path in paths::entries(directory).filter(|path| !path.ends_with("lock")) {
            if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }?;
        }
        Ok(true)
    }

    fn size(&self) -> Result<u64> {
        let pages = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size";
        let database: i64 = self.connection().query_row(pages, [], |row| row.get(0))?;
        let objects =
            paths::entries(self.directory.join("objects")).filter_map(|path| path.metadata().ok());
        Ok(database as u64 + objects.map(|file| file.len()).sum::<u64>())
    }

    fn keep_record(&self, record: &Record, kept: &mut Kept) -> Result<()> {
        let mut more = Kept::default();
        self.keep_more(record, kept, &mut more)?;
        kept.bytes += more.bytes;
        kept.hashes.extend(more.hashes);
        Ok(())
    }

    /// Adds to `more` what a record needs besides `kept`. Returns whether it has a change of the command's.
    fn keep_more(&self, record: &Record, kept: &Kept, more: &mut Kept) -> Result<bool> {
        let mut is_commands = false;
        let mut tops = record.base.iter().flat_map(Checkpoint::tops);
        tops.try_for_each(|(_, top)| self.walk(top, Some(kept), more))?;
        for change in self.segments(&record.id)?.iter().flat_map(|segment| &segment.changes) {
            more.bytes += 2 * ROW_BYTES;
            is_commands |= change.author == Author::Command;
            let files =
                [&change.old, &change.new].into_iter().flatten().filter(|entry| entry.is_file());
            files.into_iter().try_for_each(|file| self.walk(file, Some(kept), more))?;
        }
        Ok(is_commands)
    }

    /// Adds an entry's content, and all under a directory, to `more`.
    fn walk(&self, entry: &Entry, kept: Option<&Kept>, more: &mut Kept) -> Result<()> {
        // A file could hold the bytes of a listing, so a listing is marked under a changed hash too.
        let marks = [entry.content().copied(), entry.listing().map(|hash| hash.map(|byte| !byte))];
        let Some(mark) = marks.into_iter().flatten().next() else { return Ok(()) };
        if kept.is_some_and(|kept| kept.hashes.contains(&mark)) || !more.hashes.insert(mark) {
            return Ok(());
        }
        more.hashes.extend(entry.listing());
        let listing = self.listing(Some(entry))?;
        more.bytes += entry.file_len() + ROW_BYTES * (1 + listing.len() as u64);
        listing.iter().try_for_each(|(_, child)| self.walk(child, kept, more))
    }

    fn sweep(&self, kept: &HashSet<Hash>) -> Result<()> {
        // This also removes what a killed run has left half written.
        for path in paths::entries(self.directory.join("objects")) {
            let name = path.file_name().unwrap_or_default().as_encoded_bytes();
            if !<Hash as hex::FromHex>::from_hex(name).is_ok_and(|hash| kept.contains(&hash)) {
                fs::remove_file(path)?;
            }
        }
        self.write(|transaction| {
            let mut select = transaction.prepare("SELECT hash FROM contents")?;
            let hashes = select.query_map([], |row| row.get::<_, Hash>(0))?;
            let unused = hashes.filter(|hash| !hash.as_ref().is_ok_and(|hash| kept.contains(hash)));
            let mut delete = transaction.prepare("DELETE FROM contents WHERE hash = ?")?;
            let unused = unused.collect::<rusqlite::Result<Vec<_>>>()?;
            Ok(unused.iter().try_for_each(|hash| delete.execute([hash]).map(drop))?)
        })?;
        let connection = self.connection();
        // The statement frees one page for each row that is fetched.
        connection.pragma_query(None, "incremental_vacuum", |_| Ok(()))?;
        Ok(connection.execute_batch("PRAGMA wal_checkpoint(PASSIVE)")?)
    }
}

/// Deletes the stores of the projects that have had no run for longer than their records are kept.
pub fn remove_expired_stores(state: &State) {
    for directory in paths::entries(state.all_checkpoints()) {
        let expiry = directory.join(WORKSPACE_FILE).metadata().and_then(|file| file.modified());
        let copies = state.all_copies().join(directory.file_name().unwrap_or_default());
        // A run that is killed does not renew the store.
        let is_recent = |journal: PathBuf| {
            journal
                .metadata()
                .and_then(|file| file.modified())
                .is_ok_and(|time| time + CheckpointSettings::DEFAULT_KEEP > SystemTime::now())
        };
        if !paths::entries(directory.join("journals")).any(is_recent)
            && expiry.is_ok_and(|time| time < SystemTime::now())
            && !paths::entries(copies).any(|path| path.is_dir())
        {
            let _ = Store::delete(&directory);
        }
    }
}

fn age(record: &Record) -> Duration {
    Timestamp::now()
        .duration_since(record.end.unwrap_or(record.time))
        .try_into()
        .unwrap_or_default()
}

fn is_locked(journal: &Path) -> bool {
    fs::File::open(journal).is_ok_and(|file| file.try_lock_shared().is_err())
}
