//! Creates and opens the store, and runs transactions on it.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use common::random_bytes;
use rusqlite::types::FromSql;
use rusqlite::{Connection, OpenFlags, Params, Transaction, TransactionBehavior};
use zeroize::Zeroizing;

use super::cipher::{Cipher, KEY_LEN};
use super::error::{Damage, Error, StoreFile};
use super::schema;

const LOCK_TIMEOUT: Duration = Duration::from_secs(10);

/// An open store. Other processes may use the same store at the same time.
///
/// Make every change inside [`Store::transaction`].
pub struct Store {
    pub(super) directory: PathBuf,
    pub(super) connection: Connection,
    /// The device and inode of the database that is open.
    identity: (u64, u64),
}

/// What a committed transaction must survive.
#[derive(Clone, Copy)]
pub enum Durability {
    /// A crash of the process. The commit does not wait for the disk.
    Crash,
    /// A loss of power too.
    PowerLoss,
}

impl Store {
    /// Opens the store in `directory`, and migrates an old schema. Returns `None` if nothing was
    /// ever stored.
    pub fn open(directory: &Path) -> Result<Option<Self>, Error> {
        if !directory.try_exists()? {
            return Ok(None);
        }
        let identity =
            identity(directory).map_err(|cause| StoreFile::Database.unreadable(cause))?;
        let connection = connect(directory)?;
        schema::upgrade(&connection)?;
        Ok(Some(Self { directory: directory.into(), connection, identity }))
    }

    /// Opens the store in `directory`, after creating an empty one if there is none.
    pub fn open_or_create(directory: &Path) -> Result<Self, Error> {
        if !directory.try_exists()? {
            create(directory)?;
        }
        Self::open(directory)?.ok_or(Error::Replaced)
    }

    /// Runs `change` while no other process can change the store. Its changes are committed only if
    /// it returns `Ok`.
    pub fn transaction<T, E: From<Error>>(
        &self,
        durability: Durability,
        change: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        let transaction = self.begin(durability)?;
        let result = change()?;
        transaction.commit().map_err(Error::from)?;
        Ok(result)
    }

    fn begin(&self, durability: Durability) -> Result<Transaction<'_>, Error> {
        self.check_identity()?;
        let level = match durability {
            Durability::Crash => "NORMAL",
            Durability::PowerLoss => "FULL",
        };
        self.connection.pragma_update(None, "synchronous", level)?;
        Ok(Transaction::new_unchecked(&self.connection, TransactionBehavior::Immediate)?)
    }

    /// Empties the write-ahead log, which still holds values that were removed or replaced.
    pub fn purge(&self) -> Result<(), Error> {
        Ok(self.connection.pragma_update(None, "wal_checkpoint", "TRUNCATE")?)
    }

    /// Checks that the key file exists and belongs to this database.
    pub fn check_key(&self) -> Result<(), Error> {
        self.cipher().map(drop)
    }

    /// Checks that the directory still holds the database that is open. If another store has
    /// replaced it, this connection would never see a revocation made there.
    pub(crate) fn check_identity(&self) -> Result<(), Error> {
        match identity(&self.directory) {
            Ok(identity) if identity == self.identity => Ok(()),
            _ => Err(Error::Replaced),
        }
    }

    /// Reads the key file, and checks it against the database's proof.
    pub(super) fn cipher(&self) -> Result<Cipher, Error> {
        let cipher = Cipher::load(&self.directory)?;
        let proofs: Vec<Vec<u8>> = self.column("SELECT sealed FROM proof", [])?;
        match proofs.first().and_then(|proof| cipher.open("", proof)) {
            Some(_) => Ok(cipher),
            None => Err(Error::Damaged(Damage::WrongKey)),
        }
    }

    /// Runs a query, and returns the first column of each row.
    pub(super) fn column<T: FromSql>(
        &self,
        query: &str,
        params: impl Params,
    ) -> Result<Vec<T>, Error> {
        let mut statement = self.connection.prepare_cached(query)?;
        Ok(statement.query_map(params, |row| row.get(0))?.collect::<Result<_, _>>()?)
    }

    pub(super) fn execute(&self, statement: &str, params: impl Params) -> Result<(), Error> {
        self.connection.prepare_cached(statement)?.execute(params)?;
        Ok(())
    }
}

/// Builds a store beside `directory` and renames it, so that no process sees a half-made store.
fn create(directory: &Path) -> Result<(), Error> {
    let draft = directory.with_extension(hex::encode(random_bytes::<8>()?));
    DirBuilder::new().mode(0o700).create(&draft)?;
    let created = initialise(&draft).and_then(|()| Ok(fs::rename(&draft, directory)?));
    if let Err(error) = created {
        let _ = fs::remove_dir_all(&draft);
        // If another process was quicker to create the store, its store will do.
        if !directory.exists() {
            return Err(error);
        }
    }
    Ok(File::open(directory.parent().unwrap_or(directory))?.sync_all()?)
}

/// Writes a new key and an empty database into `directory`.
fn initialise(directory: &Path) -> Result<(), Error> {
    let create_private = |file: StoreFile| {
        let path = directory.join(file.file_name());
        OpenOptions::new().write(true).create_new(true).mode(0o600).open(path)
    };
    let mut key_file = create_private(StoreFile::Key)?;
    let mut key = Zeroizing::new([0; KEY_LEN]);
    common::fill_random(&mut *key)?;
    key_file.write_all(&*key)?;
    key_file.sync_all()?;
    create_private(StoreFile::Database)?;
    let connection = connect(directory)?;
    let proof = Cipher::load(directory)?.seal("", &[])?;
    schema::create(&connection, &proof)?;
    connection.close().map_err(|(_, error)| error)?;
    Ok(File::open(directory)?.sync_all()?)
}

fn connect(directory: &Path) -> Result<Connection, Error> {
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let connection =
        Connection::open_with_flags(directory.join(StoreFile::Database.file_name()), flags)?;
    connection.busy_timeout(LOCK_TIMEOUT)?;
    connection.pragma_update(None, "secure_delete", true)?;
    Ok(connection)
}

fn identity(directory: &Path) -> io::Result<(u64, u64)> {
    directory.join(StoreFile::Database.file_name()).metadata().map(|file| (file.dev(), file.ino()))
}
