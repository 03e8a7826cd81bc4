//! Why the store cannot be used.

use std::{fmt, io};

use rusqlite::ErrorCode;

use crate::Name;

/// Why the store cannot be used. The caller names the store, which the message calls "it".
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum Error {
    #[error(
        "it is damaged ({0}), and has been left as it is\n\
         restore the directory from a backup, or move it aside to start an empty store"
    )]
    Damaged(Damage),
    #[error(
        "the record of {0} is damaged; remove it with `sandbox secret rm {0}` and set it again"
    )]
    DamagedSecret(Name),
    #[error(
        "its schema has version {found}, and this sandbox knows only up to {known}: upgrade sandbox"
    )]
    Newer { found: u32, known: u32 },
    #[error("another process has kept it locked for 10 seconds; try again")]
    Busy,
    #[error("it was moved or replaced during the run; start again")]
    Replaced,
    #[error("cannot read {file}: {cause}")]
    Unreadable { file: StoreFile, cause: io::Error },
    #[error("cannot derive a key")]
    KeyDerivation,
    #[error("the value is too long to encrypt")]
    TooLongToEncrypt,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error("{0}")]
    Sqlite(rusqlite::Error),
}

/// What is wrong with a damaged store.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum Damage {
    #[error("{0} is missing")]
    Missing(StoreFile),
    #[error("the key file: it is not 32 bytes long")]
    KeyLength,
    #[error("the key file is not this database's")]
    WrongKey,
    #[error("{} has no schema version", StoreFile::Database)]
    NoSchemaVersion,
    #[error("a name is garbled")]
    GarbledName,
    #[error(transparent)]
    Sqlite(rusqlite::Error),
}

/// A file in the store's directory. `Display` gives its name in a message.
#[derive(Clone, Copy, Debug)]
pub enum StoreFile {
    /// The SQLite database.
    Database,
    /// The 32 bytes that encrypt the values.
    Key,
}

impl StoreFile {
    pub(super) fn file_name(self) -> &'static str {
        match self {
            Self::Database => "store.db",
            Self::Key => "key",
        }
    }

    /// The error for a failure to read this file. A store that lacks a file is damaged.
    pub(super) fn unreadable(self, cause: io::Error) -> Error {
        match cause.kind() {
            io::ErrorKind::NotFound => Error::Damaged(Damage::Missing(self)),
            _ => Error::Unreadable { file: self, cause },
        }
    }
}

impl fmt::Display for StoreFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Database => self.file_name(),
            Self::Key => "the key file",
        })
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseBusy) => Self::Busy,
            // With an intact schema, our statements meet no missing table and no column of the
            // wrong type. So such errors mean damage too.
            None
            | Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase | ErrorCode::Unknown) => {
                Self::Damaged(Damage::Sqlite(error))
            }
            _ => Self::Sqlite(error),
        }
    }
}
