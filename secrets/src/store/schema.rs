//! The database's tables, and the migration from schema 1.

use std::path::PathBuf;

use rusqlite::{Connection, Transaction, TransactionBehavior, params};
use serde::Deserialize;

use super::entry::Entry;
use super::error::{Damage, Error};
use super::projects::{Projects, project_key};
use crate::Moment;

/// The database's `user_version`.
const VERSION: u32 = 2;

/// Holds an empty text, sealed. Only the right key opens it, which tells a wrong key from a damaged
/// value.
const PROOF: &str = "CREATE TABLE proof (sealed BLOB NOT NULL) STRICT;";
/// `entries` has a row for each secret, and `history` has the latest attempts to use them. `owners`
/// says which secret a name means in a project. Its primary key allows at most one such secret.
///
/// A secret's ID is never reused, so a reader with a stale ID cannot get another project's value.
///
/// No table has the name that it had in schema 1. A run of an older release that still has the
/// store open then fails on its next use, instead of picking any project's secret.
const TABLES: &str = "
    CREATE TABLE entries (id INTEGER PRIMARY KEY AUTOINCREMENT, sealed BLOB NOT NULL,
        entry TEXT NOT NULL) STRICT;
    CREATE TABLE owners (name TEXT NOT NULL, project BLOB NOT NULL, secret INTEGER NOT NULL,
        PRIMARY KEY (name, project)) STRICT, WITHOUT ROWID;
    CREATE TABLE history (id INTEGER PRIMARY KEY, secret INTEGER NOT NULL, attempt TEXT NOT NULL) STRICT;
    CREATE INDEX history_by_secret ON history (secret, id);";

/// Schema 1 kept a secret's projects inside its entry, in this form.
#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum ProjectsInSchema1 {
    All,
    Only(Vec<PathBuf>),
}

/// Creates the tables in an empty database. `proof` is the sealed empty text.
pub(super) fn create(connection: &Connection, proof: &[u8]) -> Result<(), Error> {
    connection
        .execute_batch(&format!("BEGIN; {PROOF} {TABLES} PRAGMA user_version = {VERSION};"))?;
    connection.execute("INSERT INTO proof VALUES (?)", [proof])?;
    Ok(connection.execute_batch("COMMIT; PRAGMA journal_mode = WAL;")?)
}

/// Brings a database to [`VERSION`], in one transaction.
pub(super) fn upgrade(connection: &Connection) -> Result<(), Error> {
    if version(connection)? == 1 {
        connection.pragma_update(None, "synchronous", "FULL")?;
        let transaction = Transaction::new_unchecked(connection, TransactionBehavior::Immediate)?;
        // Another process may have migrated the store while this one waited for the lock.
        if version(connection)? == 1 {
            migrate_from_1(connection)?;
        }
        transaction.commit()?;
    }
    match version(connection)? {
        VERSION => Ok(()),
        0 => Err(Error::Damaged(Damage::NoSchemaVersion)),
        found => Err(Error::Newer { found, known: VERSION }),
    }
}

fn version(connection: &Connection) -> Result<u32, Error> {
    Ok(connection.pragma_query_value(None, "user_version", |row| row.get(0))?)
}

/// Values are copied without being decrypted, so the migration needs no key.
fn migrate_from_1(connection: &Connection) -> Result<(), Error> {
    connection.execute_batch(TABLES)?;
    let rows: Vec<(String, Vec<u8>, String)> = connection
        .prepare("SELECT name, sealed, entry FROM secrets")?
        .query_map([], |row| row.try_into())?
        .collect::<Result<_, _>>()?;
    for (name, sealed, text) in rows {
        let (projects, entry) = match split_entry(&text) {
            Some((projects, entry)) => (projects, serde_json::to_string(&entry)?),
            // One damaged entry must not stop the migration of the others. The prefix keeps it
            // from parsing, so it stays unusable.
            None => (Projects::All, format!("damaged in schema 1: {text}")),
        };
        connection.execute("INSERT INTO entries VALUES (NULL, ?, ?)", params![sealed, entry])?;
        let id = connection.last_insert_rowid();
        for workspace in projects.each() {
            let row = params![name, project_key(workspace), id];
            connection.execute("INSERT INTO owners VALUES (?, ?, ?)", row)?;
        }
        let copy = "INSERT INTO history SELECT id, ?, attempt FROM attempts WHERE name = ?";
        connection.execute(copy, params![id, name])?;
    }
    Ok(connection
        .execute_batch("DROP TABLE secrets; DROP TABLE attempts; PRAGMA user_version = 2;")?)
}

/// Splits an entry of schema 1 into its projects and the rest. Returns `None` if it is damaged.
fn split_entry(text: &str) -> Option<(Projects, Entry)> {
    let mut fields: serde_json::Map<_, _> = serde_json::from_str(text).ok()?;
    let projects = match serde_json::from_value(fields.remove("projects")?).ok()? {
        ProjectsInSchema1::All => Projects::All,
        ProjectsInSchema1::Only(paths) if paths.is_empty() => return None,
        ProjectsInSchema1::Only(paths) => Projects::only(paths),
    };
    let mut entry: Entry = serde_json::from_value(fields.into()).ok()?;
    entry.limits.count_from(Moment::now());
    Some((projects, entry))
}
