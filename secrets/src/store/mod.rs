//! The store: one directory with an SQLite database, and the key that its values are sealed with.

mod cipher;
mod entry;
mod fingerprint;

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use rusqlite::types::FromSql;
use rusqlite::{Connection, ErrorCode, OpenFlags, OptionalExtension, Transaction};
use rusqlite::{TransactionBehavior, params};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

pub use entry::{Entry, Projects};
pub use fingerprint::Fingerprint;

use crate::{Name, Value};
use cipher::{Cipher, random};

const DATABASE: &str = "store.db";
const KEY: &str = "key";
/// The database's `user_version`.
const VERSION: u32 = 1;
/// `proof` holds nothing, sealed: it tells a wrong key from a damaged value.
const SCHEMA: &str = "
    CREATE TABLE proof (sealed BLOB NOT NULL) STRICT;
    CREATE TABLE secrets (name TEXT PRIMARY KEY, sealed BLOB NOT NULL, entry TEXT NOT NULL) STRICT;
    CREATE TABLE attempts (id INTEGER PRIMARY KEY, name TEXT NOT NULL, attempt TEXT NOT NULL) STRICT;
    CREATE INDEX attempts_by_name ON attempts (name, id);";
const ATTEMPTS_KEPT: u32 = 100;
const LOCK_PATIENCE: Duration = Duration::from_secs(10);

pub struct Store {
    directory: PathBuf,
    connection: Connection,
    /// The device and inode of the database that is open.
    identity: (u64, u64),
}

/// One request that asked for a stored secret.
#[derive(Serialize, Deserialize)]
pub struct Attempt {
    pub time: Timestamp,
    pub run: String,
    pub request: String,
    /// Why it was blocked, if it was.
    pub reason: Option<String>,
}

/// The caller names the store's directory.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "it is damaged ({0}), and has been left as it is\n\
         restore the directory from a backup, or move it aside to start an empty store"
    )]
    Damaged(String),
    #[error(
        "the record of {0} is damaged; remove it with `sandbox secret rm {0}`, and set it again"
    )]
    DamagedSecret(Name),
    #[error(
        "its schema has version {0}, and this sandbox knows only up to {VERSION}: upgrade sandbox"
    )]
    Newer(u32),
    #[error("another process has kept it locked for 10 seconds; try again")]
    Busy,
    #[error("it was moved or replaced during the run; start again")]
    Replaced,
    #[error("{0}")]
    Other(String),
}

impl Store {
    /// `None` if nothing was ever stored.
    pub fn open(directory: &Path) -> Result<Option<Self>, Error> {
        if !directory.try_exists()? {
            return Ok(None);
        }
        let identity = identity(directory).map_err(|error| unreadable(DATABASE, &error))?;
        let connection = connect(directory)?;
        match connection.pragma_query_value(None, "user_version", |row| row.get(0))? {
            VERSION => Ok(Some(Self { directory: directory.into(), connection, identity })),
            0 => Err(Error::Damaged(format!("{DATABASE} has no schema version"))),
            newer => Err(Error::Newer(newer)),
        }
    }

    /// A new store is built aside and renamed into place, so that none is ever seen half made.
    pub fn open_or_create(directory: &Path) -> Result<Self, Error> {
        if !directory.try_exists()? {
            let draft = directory.with_extension(hex::encode(*random::<8>()?));
            DirBuilder::new().mode(0o700).create(&draft)?;
            let made = initialise(&draft).and_then(|()| Ok(fs::rename(&draft, directory)?));
            if made.is_err() {
                let _ = fs::remove_dir_all(&draft);
            }
            // Another process may have been quicker.
            made.or_else(|error| directory.exists().then_some(()).ok_or(error))?;
            File::open(directory.parent().unwrap_or(directory))?.sync_all()?;
        }
        Self::open(directory)?.ok_or(Error::Replaced)
    }

    pub fn names(&self) -> Result<Vec<Name>, Error> {
        let names: Vec<String> = self.column("SELECT name FROM secrets ORDER BY name", [])?;
        let name = |text: &String| text.parse().or(Err(Error::Damaged("a name is garbled".into())));
        names.iter().map(name).collect()
    }

    pub fn entry(&self, name: &Name) -> Result<Option<Entry>, Error> {
        let text: Option<String> = self.cell("SELECT entry FROM secrets WHERE name = ?", name)?;
        let entry = text.map(|text| serde_json::from_str(&text));
        entry.transpose().map_err(|_| Error::DamagedSecret(name.clone()))
    }

    /// The value of a secret that has an entry.
    pub fn value(&self, name: &Name) -> Result<Value, Error> {
        let sealed: Option<Vec<u8>> =
            self.cell("SELECT sealed FROM secrets WHERE name = ?", name)?;
        let plain = self.cipher()?.open(name.as_str(), &sealed.unwrap_or_default());
        plain.and_then(|plain| Value::new(&plain).ok()).ok_or(Error::DamagedSecret(name.clone()))
    }

    /// The value need not be stored.
    pub fn fingerprint(&self, name: &Name, value: &Value) -> Result<Fingerprint, Error> {
        self.check_key()?;
        let key = Zeroizing::new(fs::read(self.directory.join(KEY))?);
        Fingerprint::new(&key, name, value).ok_or(Error::Other("cannot derive a key".into()))
    }

    /// Oldest first.
    pub fn attempts(&self, name: &Name) -> Result<Vec<Attempt>, Error> {
        let query = "SELECT attempt FROM attempts WHERE name = ? ORDER BY id";
        let texts: Vec<String> = self.column(query, [name.as_str()])?;
        let attempts = texts.iter().map(|text| serde_json::from_str(text));
        attempts.collect::<Result<_, _>>().map_err(|_| Error::DamagedSecret(name.clone()))
    }

    /// Makes all of `change` or none, while no other process changes anything. When it returns, the
    /// change outlasts a crash, and a `durable` one a loss of power too.
    pub fn change<T, E: From<Error>>(
        &self,
        durable: bool,
        change: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        let begin = || {
            self.check_identity()?;
            let level = if durable { "FULL" } else { "NORMAL" };
            self.connection.pragma_update(None, "synchronous", level)?;
            Ok::<_, Error>(Transaction::new_unchecked(
                &self.connection,
                TransactionBehavior::Immediate,
            )?)
        };
        let (transaction, result) = (begin()?, change()?);
        transaction.commit().map_err(Error::from)?;
        Ok(result)
    }

    pub fn set(&self, name: &Name, entry: &Entry, value: &Value) -> Result<(), Error> {
        let sealed = self.cipher()?.seal(name.as_str(), value.expose().as_bytes())?;
        let row = params![name.as_str(), sealed, json(entry)?];
        self.execute("INSERT OR REPLACE INTO secrets VALUES (?, ?, ?)", row).map(drop)
    }

    pub fn edit(&self, name: &Name, entry: &Entry) -> Result<(), Error> {
        let row = [&json(entry)?, name.as_str()];
        self.execute("UPDATE secrets SET entry = ? WHERE name = ?", row).map(drop)
    }

    /// Tells whether it was there.
    pub fn remove(&self, name: &Name) -> Result<bool, Error> {
        self.execute("DELETE FROM attempts WHERE name = ?", [name.as_str()])?;
        Ok(self.execute("DELETE FROM secrets WHERE name = ?", [name.as_str()])? > 0)
    }

    /// Empties the write-ahead log, which holds values that were removed or replaced.
    pub fn purge(&self) -> Result<(), Error> {
        Ok(self.connection.pragma_update(None, "wal_checkpoint", "TRUNCATE")?)
    }

    pub(crate) fn record(&self, name: &Name, attempt: &Attempt) -> Result<(), Error> {
        let insert =
            "INSERT INTO attempts (name, attempt) SELECT name, ?2 FROM secrets WHERE name = ?1";
        self.execute(insert, [name.as_str(), &json(attempt)?])?;
        let trim = "DELETE FROM attempts WHERE name = ?1 AND id <=
            (SELECT id FROM attempts WHERE name = ?1 ORDER BY id DESC LIMIT 1 OFFSET ?2)";
        self.execute(trim, params![name.as_str(), ATTEMPTS_KEPT]).map(drop)
    }

    /// A revocation in a store that has taken this one's place would never be seen here.
    pub(crate) fn check_identity(&self) -> Result<(), Error> {
        (identity(&self.directory).ok() == Some(self.identity)).then_some(()).ok_or(Error::Replaced)
    }

    /// Whether the key file is there, and is this database's.
    pub fn check_key(&self) -> Result<(), Error> {
        self.cipher().map(drop)
    }

    fn cipher(&self) -> Result<Cipher, Error> {
        let cipher = Cipher::read(&self.directory.join(KEY));
        let cipher = cipher.map_err(|error| unreadable("the key file", &error))?;
        let proofs: Vec<Vec<u8>> = self.column("SELECT sealed FROM proof", [])?;
        match proofs.first().and_then(|proof| cipher.open("", proof)) {
            Some(_) => Ok(cipher),
            None => Err(Error::Damaged("the key file is not this database's".into())),
        }
    }

    fn cell<T: FromSql>(&self, query: &str, name: &Name) -> Result<Option<T>, Error> {
        let mut statement = self.connection.prepare_cached(query)?;
        Ok(statement.query_row([name.as_str()], |row| row.get(0)).optional()?)
    }

    fn column<T: FromSql>(
        &self,
        query: &str,
        given: impl rusqlite::Params,
    ) -> Result<Vec<T>, Error> {
        let mut statement = self.connection.prepare_cached(query)?;
        Ok(statement.query_map(given, |row| row.get(0))?.collect::<Result<_, _>>()?)
    }

    fn execute(&self, statement: &str, given: impl rusqlite::Params) -> Result<usize, Error> {
        Ok(self.connection.prepare_cached(statement)?.execute(given)?)
    }
}

fn initialise(directory: &Path) -> Result<(), Error> {
    let create = |name| {
        OpenOptions::new().write(true).create_new(true).mode(0o600).open(directory.join(name))
    };
    let mut key = create(KEY)?;
    key.write_all(&*random::<32>()?).and_then(|()| key.sync_all())?;
    create(DATABASE)?;
    let connection = connect(directory)?;
    connection.execute_batch(&format!("BEGIN; {SCHEMA} PRAGMA user_version = {VERSION};"))?;
    let proof = Cipher::read(&directory.join(KEY))?.seal("", &[])?;
    connection.execute("INSERT INTO proof VALUES (?)", [proof])?;
    connection.execute_batch("COMMIT; PRAGMA journal_mode = WAL;")?;
    connection.close().map_err(|(_, error)| error)?;
    Ok(File::open(directory)?.sync_all()?)
}

fn connect(directory: &Path) -> Result<Connection, Error> {
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let connection = Connection::open_with_flags(directory.join(DATABASE), flags)?;
    connection.busy_timeout(LOCK_PATIENCE)?;
    connection.pragma_update(None, "secure_delete", true)?;
    Ok(connection)
}

fn identity(directory: &Path) -> io::Result<(u64, u64)> {
    directory.join(DATABASE).metadata().map(|file| (file.dev(), file.ino()))
}

fn json(value: &impl Serialize) -> Result<String, Error> {
    serde_json::to_string(value).map_err(|error| Error::Other(error.to_string()))
}

fn unreadable(file: &str, error: &io::Error) -> Error {
    match error.kind() {
        ErrorKind::NotFound => Error::Damaged(format!("{file} is missing")),
        ErrorKind::Other => Error::Damaged(format!("{file}: {error}")),
        _ => Error::Other(format!("cannot read {file}: {error}")),
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Other(error.to_string())
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseBusy) => Self::Busy,
            // Our statements fail in no other way on the schema that they were written for.
            None
            | Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase | ErrorCode::Unknown) => {
                Self::Damaged(error.to_string())
            }
            _ => Self::Other(error.to_string()),
        }
    }
}
