//! Opens a store, locks it, and writes it to disk.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant, SystemTime};

use common::lock;
use common::state::{self, State};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, Transaction, TransactionBehavior};

use super::cipher::Cipher;
use crate::checkpoints::entry::Hash;
use crate::checkpoints::error::{CheckpointError, Result};

const VERSION: u32 = 1;
/// How long another run may keep the database locked. Each write takes milliseconds.
const BUSY_TIMEOUT: Duration = Duration::from_secs(120);
/// The store leaves this much of the disk free, or a twentieth of a small disk.
const DISK_RESERVE_BYTES: u64 = 128 << 20;
/// A write-ahead log of this size is moved into the database, which waits for the disk twice.
const MAX_LOG_BYTES: u64 = 16 << 20;
/// The same while a command is waiting.
const MAX_HURRIED_LOG_BYTES: u64 = 2 << 30;
pub(super) const WORKSPACE_FILE: &str = "workspace";

const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS contents (hash BLOB NOT NULL UNIQUE, bytes BLOB NOT NULL);
    CREATE TABLE IF NOT EXISTS records (id TEXT NOT NULL UNIQUE, is_open INTEGER NOT NULL, json TEXT NOT NULL);
    CREATE INDEX IF NOT EXISTS open_records ON records (is_open) WHERE is_open;
    CREATE TABLE IF NOT EXISTS segments (record TEXT NOT NULL, bytes BLOB NOT NULL);
    CREATE INDEX IF NOT EXISTS segments_by_record ON segments (record);
    CREATE TABLE IF NOT EXISTS heads (name TEXT PRIMARY KEY, json TEXT NOT NULL);
    CREATE TABLE IF NOT EXISTS copies (name TEXT PRIMARY KEY, json TEXT NOT NULL);
    PRAGMA user_version = 1;";

/// Held during each transaction that writes.
static WRITING: Mutex<()> = Mutex::new(());

/// Waits for this process's transaction, and lets no other begin while the result is kept. A process that
/// stopped itself in the middle of one would hold up every run of the project.
pub fn hold_writes() -> MutexGuard<'static, ()> {
    lock(&WRITING)
}

pub struct Store {
    pub directory: PathBuf,
    /// While this is set, writes put off what [`Store::tidy`] does.
    pub is_hurried: Arc<AtomicBool>,
    connection: Mutex<Connection>,
    /// Held during [`Store::tidy`].
    tidying: Mutex<()>,
    pub(super) cipher: Cipher,
    /// The small contents that the next transaction writes. They are encrypted already.
    pub(super) pending: Mutex<Pending>,
    /// The large contents that may not be on the disk yet.
    pub(super) unsynced: Mutex<Vec<Hash>>,
    /// The lengths of the large contents, once they have been asked for.
    pub(super) large_lens: Mutex<Option<HashSet<u64>>>,
}

#[derive(Default)]
pub(super) struct Pending {
    pub contents: HashMap<Hash, Vec<u8>>,
    pub bytes: usize,
}

/// A lock on a store. It ends when this is dropped.
#[must_use]
pub struct StoreLock(#[expect(dead_code, reason = "closing it unlocks it")] File);

impl Store {
    /// Opens the store of a workspace, and creates it if need be. Keep the lock while using the store.
    pub fn open(state: &State, workspace: &Path) -> Result<(Self, StoreLock)> {
        let directory = state.checkpoints(workspace);
        state::create_private(&directory)?;
        let shared = share(&directory)?;
        ["objects", "journals"]
            .iter()
            .try_for_each(|name| state::create_private(&directory.join(name)))?;
        if !directory.join(WORKSPACE_FILE).exists() {
            fs::write(directory.join(WORKSPACE_FILE), workspace.as_os_str().as_bytes())?;
            set_expiry(&directory, SystemTime::now() + policy::CheckpointSettings::DEFAULT_KEEP)?;
        }
        let cipher = Cipher::load(&directory)?;
        // With no room, SQLite's own error would be one of I/O.
        let connection =
            connect(&directory).or_else(|error| check_room(&directory, 0).and(Err(error)))?;
        let (is_hurried, tidying, pending, unsynced, large_lens) = Default::default();
        Ok((
            Self {
                cipher,
                directory,
                is_hurried,
                connection: connection.into(),
                tidying,
                pending,
                unsynced,
                large_lens,
            },
            shared,
        ))
    }

    /// Keeps anything from being removed from the store. New contents need this until a record names them.
    pub fn share(&self) -> Result<StoreLock> {
        share(&self.directory)
    }

    /// Fails unless the disk has room for this many more bytes.
    pub fn check_room(&self, bytes: u64) -> Result<()> {
        check_room(&self.directory, bytes)
    }

    /// Waits until all that has been stored would survive a loss of power.
    pub fn sync(&self) -> Result<()> {
        self.flush()?;
        for hash in std::mem::take(&mut *lock(&self.unsynced)) {
            // Pruning may have removed it.
            File::open(self.object_path(&hash)).map_or(Ok(()), |file| file.sync_all())?;
        }
        // SQLite holds no lock on this file, so closing it here releases none.
        let log = File::open(self.log_path());
        Ok(log.map_or(Ok(()), |log| log.sync_data())?)
    }

    /// Makes closing the database quick. The next run that writes then tidies it up.
    pub fn skip_tidying(&self) {
        let _ = self.connection().set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true);
    }

    pub fn drop_pending(&self) {
        *lock(&self.pending) = Pending::default();
    }

    /// Writes the pending contents.
    pub fn flush(&self) -> Result<()> {
        let is_empty = lock(&self.pending).contents.is_empty();
        if is_empty { Ok(()) } else { self.write(|_| Ok(())) }
    }

    /// Writes the pending contents, and what `work` writes, in one transaction.
    pub(super) fn write(&self, work: impl FnOnce(&Transaction<'_>) -> Result<()>) -> Result<()> {
        let (_writing, mut connection) = (hold_writes(), self.connection());
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let Pending { contents, .. } = std::mem::take(&mut *lock(&self.pending));
        let mut insert =
            transaction.prepare_cached("INSERT OR IGNORE INTO contents VALUES (?, ?)")?;
        let written = contents.iter().try_for_each(|content| insert.execute(content).map(drop));
        drop(insert);
        let written = written.map_err(Into::into).and_then(|()| work(&transaction));
        // A run goes on after some errors, and still counts on these contents.
        written
            .and_then(|()| Ok(transaction.commit()?))
            .inspect_err(|_| lock(&self.pending).contents.extend(contents))?;
        let is_hurried = self.is_hurried.load(Ordering::Relaxed);
        if self.log_exceeds(if is_hurried { MAX_HURRIED_LOG_BYTES } else { MAX_LOG_BYTES }) {
            // If this fails, the data stays in the log.
            let _ = connection.execute_batch("PRAGMA wal_checkpoint(PASSIVE)");
        }
        Ok(())
    }

    /// Moves a large write-ahead log into the database and empties it, without holding up the store's
    /// other users. If another thread is doing that, this waits for it.
    pub fn tidy(&self) {
        let _tidying = lock(&self.tidying);
        if self.is_untidy()
            && let Ok(connection) = connect(&self.directory)
        {
            // TRUNCATE keeps writers out, so PASSIVE does the long part. If either fails, the data stays in the log.
            let _ = connection.execute_batch(
                "PRAGMA wal_checkpoint(PASSIVE); PRAGMA busy_timeout = 1000; PRAGMA wal_checkpoint(TRUNCATE);",
            );
        }
    }

    /// Whether the write-ahead log is large. Whoever opens the store next has to read all of it.
    pub fn is_untidy(&self) -> bool {
        self.log_exceeds(MAX_LOG_BYTES)
    }

    fn log_exceeds(&self, bytes: u64) -> bool {
        self.log_path().metadata().is_ok_and(|log| log.len() > bytes)
    }

    fn log_path(&self) -> PathBuf {
        self.directory.join("store.db-wal")
    }

    pub(super) fn connection(&self) -> MutexGuard<'_, Connection> {
        lock(&self.connection)
    }

    pub(super) fn object_path(&self, hash: &Hash) -> PathBuf {
        self.directory.join("objects").join(hex::encode(hash))
    }

    pub fn journal_path(&self, run: &str) -> PathBuf {
        self.directory.join("journals").join(run)
    }

    /// Waits until no other undo, redo or apply is under way in the project.
    pub fn lock_for_rewriting(&self) -> Result<StoreLock> {
        let file = lock_file(&self.directory.join("rewrite.lock"))?;
        Ok(file.lock().map(|()| StoreLock(file))?)
    }
}

/// Locks the store in `directory` against all others, or returns `None` if somebody is using it.
pub(super) fn try_own(directory: &Path) -> Result<Option<StoreLock>> {
    let file = lock_file(&directory.join("lock"))?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => Ok(None),
        locked => Ok(locked.map(|()| Some(StoreLock(file))).map_err(io::Error::from)?),
    }
}

/// Notes that all in the store has expired at this time.
pub(super) fn set_expiry(directory: &Path, time: SystemTime) -> io::Result<()> {
    File::open(directory.join(WORKSPACE_FILE))?.set_modified(time)
}

fn share(directory: &Path) -> Result<StoreLock> {
    let file = lock_file(&directory.join("lock"))?;
    Ok(file.lock_shared().map(|()| StoreLock(file))?)
}

fn lock_file(path: &Path) -> io::Result<File> {
    File::options().create(true).append(true).mode(0o600).open(path)
}

fn connect(directory: &Path) -> Result<Connection> {
    let path = directory.join("store.db");
    // SQLite would let everybody read a file that it creates.
    drop(File::options().create_new(true).write(true).mode(0o600).open(&path));
    let connection = Connection::open(path)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    let version: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    if version > VERSION {
        return Err(CheckpointError::NewerVersion);
    } else if version == 0 {
        create_schema(&connection)?;
    }
    // A loss of power can take the last transactions, and cannot damage the database.
    connection.execute_batch(
        "PRAGMA synchronous = NORMAL; PRAGMA cache_size = -1024; PRAGMA temp_store = MEMORY;
         PRAGMA wal_autocheckpoint = 0; PRAGMA journal_size_limit = 0;",
    )?;
    Ok(connection)
}

/// SQLite does not wait for the lock that changing the journal mode takes, so this tries again.
fn create_schema(connection: &Connection) -> Result<()> {
    let statements = format!(
        "PRAGMA synchronous = OFF; PRAGMA page_size = 8192; PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL;
         BEGIN IMMEDIATE; {SCHEMA} COMMIT;"
    );
    let start = Instant::now();
    loop {
        match connection.execute_batch(&statements) {
            Err(error)
                if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy)
                    && start.elapsed() < BUSY_TIMEOUT =>
            {
                std::thread::sleep(Duration::from_millis(5));
            }
            created => return Ok(created?),
        }
    }
}

fn check_room(directory: &Path, bytes: u64) -> Result<()> {
    let disk = rustix::fs::statvfs(directory).map_err(io::Error::from)?;
    let (total, free) = (disk.f_blocks * disk.f_frsize, disk.f_bavail * disk.f_frsize);
    // Some file systems report no size.
    match total > 0 && free < bytes.saturating_add(DISK_RESERVE_BYTES.min(total / 20)) {
        true => Err(CheckpointError::DiskFull),
        false => Ok(()),
    }
}
