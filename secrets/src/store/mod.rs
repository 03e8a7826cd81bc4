//! The store: one directory with an SQLite database, and the key that its values are sealed with.
//!
//! A name means at most one secret in each project, and at most one for all projects. A project's
//! own secret wins over the one for all.

mod cipher;
mod entry;
mod fingerprint;
mod projects;
mod schema;

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use rusqlite::types::FromSql;
use rusqlite::{
    Connection, ErrorCode, OpenFlags, OptionalExtension, Transaction, TransactionBehavior, params,
};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::{Name, Value};
use cipher::{Cipher, random};
use schema::VERSION;

pub use entry::Entry;
pub use fingerprint::Fingerprint;
pub use projects::Projects;

const DATABASE: &str = "store.db";
const KEY: &str = "key";
const ATTEMPTS_KEPT: u32 = 100;
const LOCK_PATIENCE: Duration = Duration::from_secs(10);

pub struct Store {
    directory: PathBuf,
    connection: Connection,
    /// The device and inode of the database that is open.
    identity: (u64, u64),
}

/// A secret that was found in the store, without its value.
#[derive(Clone)]
pub struct Stored {
    id: i64,
    pub name: Name,
    pub entry: Entry,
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
        "the record of {0} is damaged; remove it with `sandbox secret rm {0}` and set it again"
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
        schema::upgrade(&connection)?;
        Ok(Some(Self { directory: directory.into(), connection, identity }))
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

    /// Every name that some project has a secret under, sorted.
    pub fn names(&self) -> Result<Vec<Name>, Error> {
        let names: Vec<String> =
            self.column("SELECT DISTINCT name FROM owners ORDER BY name", [])?;
        let name = |text: &String| text.parse().or(Err(Error::Damaged("a name is garbled".into())));
        names.iter().map(name).collect()
    }

    /// The projects of each secret that has this name.
    pub fn owners(&self, name: &Name) -> Result<Vec<Projects>, Error> {
        let query =
            "SELECT secret FROM owners WHERE name = ? GROUP BY secret ORDER BY min(project)";
        let projects = |id: i64| {
            let query = "SELECT project FROM owners WHERE name = ? AND secret = ?";
            self.column(query, params![name.as_str(), id]).map(Projects::from_keys)
        };
        self.column(query, [name.as_str()])?.into_iter().map(projects).collect()
    }

    /// The secret that a run in `workspace` gets: the project's own, else the one for all projects.
    pub fn find(&self, name: &Name, workspace: Option<&Path>) -> Result<Option<Stored>, Error> {
        let query = "SELECT id, entry FROM owners JOIN entries ON id = secret
            WHERE name = ? AND project IN (?, x'') ORDER BY project DESC LIMIT 1";
        let given = params![name.as_str(), projects::key(workspace)];
        let mut statement = self.connection.prepare_cached(query)?;
        let row = statement.query_row(given, |row| <(i64, String)>::try_from(row)).optional()?;
        let Some((id, text)) = row else { return Ok(None) };
        let entry = serde_json::from_str(&text).or(Err(Error::DamagedSecret(name.clone())))?;
        Ok(Some(Stored { id, name: name.clone(), entry }))
    }

    pub fn value(&self, Stored { id, name, .. }: &Stored) -> Result<Value, Error> {
        let sealed: Vec<Vec<u8>> = self.column("SELECT sealed FROM entries WHERE id = ?", [id])?;
        let cipher = self.cipher()?;
        let plain = sealed.first().and_then(|sealed| cipher.open(name.as_str(), sealed));
        plain.and_then(|plain| Value::new(&plain).ok()).ok_or(Error::DamagedSecret(name.clone()))
    }

    /// The value need not be stored.
    pub fn fingerprint(&self, name: &Name, value: &Value) -> Result<Fingerprint, Error> {
        self.check_key()?;
        let key = Zeroizing::new(fs::read(self.directory.join(KEY))?);
        Fingerprint::new(&key, name, value).ok_or(Error::Other("cannot derive a key".into()))
    }

    /// Oldest first.
    pub fn attempts(&self, Stored { id, name, .. }: &Stored) -> Result<Vec<Attempt>, Error> {
        let query = "SELECT attempt FROM history WHERE secret = ? ORDER BY id";
        let texts: Vec<String> = self.column(query, [id])?;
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

    /// Stores a value for exactly these projects. Any project that shared their secret keeps it.
    pub fn set(
        &self,
        name: &Name,
        projects: &Projects,
        entry: &Entry,
        value: &Value,
    ) -> Result<(), Error> {
        let sealed = self.cipher()?.seal(name.as_str(), value.expose().as_bytes())?;
        let row = params![sealed, json(entry)?];
        if self.owners(name)?.contains(projects)
            && let Some(Stored { id, .. }) = self.find(name, projects.each()[0])?
        {
            let update = "UPDATE entries SET sealed = ?, entry = ? WHERE id = ?";
            return self.execute(update, &*[row, params![id]].concat()).map(drop);
        }
        self.execute("INSERT INTO entries VALUES (NULL, ?, ?)", row)?;
        self.give(name, projects, self.connection.last_insert_rowid())
    }

    /// Saves a changed entry, for all the projects that use the secret.
    pub fn edit(&self, Stored { id, entry, .. }: &Stored) -> Result<(), Error> {
        let row = params![json(entry)?, id];
        self.execute("UPDATE entries SET entry = ? WHERE id = ?", row).map(drop)
    }

    /// Makes a secret the one of exactly these projects.
    pub fn assign(
        &self,
        Stored { id, name, .. }: &Stored,
        projects: &Projects,
    ) -> Result<(), Error> {
        self.execute("DELETE FROM owners WHERE secret = ?", [id])?;
        self.give(name, projects, *id)
    }

    /// The secret that a run in `workspace` gets, to be changed for that project alone. If other
    /// projects use it too, the project gets a copy of its own.
    pub fn separate(&self, name: &Name, workspace: Option<&Path>) -> Result<Option<Stored>, Error> {
        let (found, project) = (self.find(name, workspace)?, Projects::of(workspace));
        match found {
            Some(shared) if !self.owners(name)?.contains(&project) => {
                let copy =
                    "INSERT INTO entries SELECT NULL, sealed, entry FROM entries WHERE id = ?";
                self.execute(copy, [shared.id])?;
                let id = self.connection.last_insert_rowid();
                let copy = "INSERT INTO history
                    SELECT NULL, ?, attempt FROM history WHERE secret = ? ORDER BY id";
                self.execute(copy, [id, shared.id])?;
                self.give(name, &project, id).map(|()| Some(Stored { id, ..shared }))
            }
            found => Ok(found),
        }
    }

    /// Takes a name away from these projects. A secret goes when no project has it any more.
    pub fn remove(&self, name: &Name, projects: &Projects) -> Result<(), Error> {
        for workspace in projects.each() {
            let row = params![name.as_str(), projects::key(workspace)];
            self.execute("DELETE FROM owners WHERE name = ? AND project = ?", row)?;
        }
        self.remove_unowned()
    }

    /// Empties the write-ahead log, which holds values that were removed or replaced.
    pub fn purge(&self) -> Result<(), Error> {
        Ok(self.connection.pragma_update(None, "wal_checkpoint", "TRUNCATE")?)
    }

    pub(crate) fn record(
        &self,
        Stored { id, .. }: &Stored,
        attempt: &Attempt,
    ) -> Result<(), Error> {
        self.execute("INSERT INTO history VALUES (NULL, ?, ?)", params![id, json(attempt)?])?;
        let trim = "DELETE FROM history WHERE secret = ?1 AND id <=
            (SELECT id FROM history WHERE secret = ?1 ORDER BY id DESC LIMIT 1 OFFSET ?2)";
        self.execute(trim, params![id, ATTEMPTS_KEPT]).map(drop)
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

    /// Makes `name` mean the secret `id` in these projects.
    fn give(&self, name: &Name, projects: &Projects, id: i64) -> Result<(), Error> {
        for workspace in projects.each() {
            let row = params![name.as_str(), projects::key(workspace), id];
            self.execute("INSERT OR REPLACE INTO owners VALUES (?, ?, ?)", row)?;
        }
        self.remove_unowned()
    }

    fn remove_unowned(&self) -> Result<(), Error> {
        Ok(self.connection.execute_batch(
            "DELETE FROM entries WHERE id NOT IN (SELECT secret FROM owners);
             DELETE FROM history WHERE secret NOT IN (SELECT secret FROM owners);",
        )?)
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
    schema::create(&connection, &Cipher::read(&directory.join(KEY))?.seal("", &[])?)?;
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
