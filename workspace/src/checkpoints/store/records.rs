//! The records of what has changed a workspace: runs, and each undo, redo and apply.

use std::path::PathBuf;

use common::any_path;
use jiff::Timestamp;
use rusqlite::OptionalExtension;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::database::Store;
use crate::checkpoints::entry::{Change, Checkpoint, LeftOut};
use crate::checkpoints::error::Result;

/// One run, undo, redo or apply. It is stored as JSON.
#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    pub id: String,
    pub kind: Kind,
    /// When it began.
    pub time: Timestamp,
    /// When it ended. `None` while it is under way, and after it was killed.
    pub end: Option<Timestamp>,
    /// The private copy that it has changed in place of the workspace.
    pub copy: Option<String>,
    /// The real path of a linked worktree's repository, if it covers that too.
    #[serde(with = "any_path::optional")]
    pub repository: Option<PathBuf>,
    /// Whether all of it has been undone since.
    pub is_undone: bool,
    /// For an undo: which part of the other record it was asked to undo.
    pub part: Part,
    /// A run's first checkpoint, until the run has ended.
    pub base: Option<Checkpoint>,
    /// The policy's `exclude`, as the run had it.
    pub exclude: Vec<String>,
    /// The first of the paths that the run's first checkpoint left out.
    pub left_out: Vec<(String, LeftOut)>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// With the command line.
    Run(String),
    /// With the ID of the record that it undoes.
    Undo(String),
    /// With the ID of the undo that it takes back.
    Redo(String),
    /// With the name of the copy.
    Apply(String),
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Part {
    pub step: Option<usize>,
    /// Whether only some paths were selected.
    pub has_paths: bool,
    /// Whether conflicts have left some of it.
    pub has_conflicts: bool,
}

/// Some changes that were found together. A record has any number of these, in order.
#[derive(Serialize, Deserialize)]
pub struct Segment {
    /// Counts a run's spells of writing. Those that changed nothing get no number as a step.
    pub spell: u64,
    /// When that spell began, in nanoseconds since 1970.
    pub time: i64,
    /// The command lines that have written since the previous segment.
    pub commands: Vec<String>,
    pub changes: Vec<Change>,
}

/// What the store knows of a private copy.
#[derive(Clone, Serialize, Deserialize)]
pub struct CopyInfo {
    /// When the copy was made, in nanoseconds since 1970.
    pub time: i64,
    /// The copy as it was made.
    pub base: Checkpoint,
    /// The applies, in order.
    pub applied: Vec<Applied>,
    /// The real path of the repository, if the workspace is a linked worktree.
    #[serde(with = "any_path::optional")]
    pub repository: Option<PathBuf>,
    /// The policy's `exclude` when the copy was made.
    pub exclude: Vec<String>,
}

/// An apply of a private copy.
#[derive(Clone, Serialize, Deserialize)]
pub struct Applied {
    pub id: String,
    /// The copy as it was then.
    pub checkpoint: Checkpoint,
    /// What conflicts have kept from being brought over, with all under it.
    pub left: Vec<AnyPath>,
    pub is_undone: bool,
    /// The ID of the latest undo that took it back.
    pub undo: Option<String>,
}

/// A path that need not be UTF-8.
#[derive(Clone, Serialize, Deserialize)]
pub struct AnyPath(#[serde(with = "any_path")] pub PathBuf);

impl Record {
    pub fn new(id: String, kind: Kind, copy: Option<String>) -> Self {
        let (end, repository, is_undone, part, base, exclude, left_out) = Default::default();
        Self {
            id,
            kind,
            time: Timestamp::now(),
            end,
            copy,
            repository,
            is_undone,
            part,
            base,
            exclude,
            left_out,
        }
    }
}

impl Store {
    /// All records, oldest first.
    pub fn records(&self) -> Result<Vec<Record>> {
        self.all("SELECT json FROM records ORDER BY rowid")
    }

    /// The records that have not ended.
    pub fn open_records(&self) -> Result<Vec<Record>> {
        self.all("SELECT json FROM records WHERE is_open ORDER BY rowid")
    }

    pub fn record(&self, id: &str) -> Result<Option<Record>> {
        self.one("SELECT json FROM records WHERE id = ?", id)
    }

    /// Adds or replaces a record, and adds a segment to it in the same transaction.
    pub fn save_record(&self, record: &Record, segment: Option<&Segment>) -> Result<()> {
        let (json, segment) = (
            serde_json::to_string(record)?,
            segment.map(|segment| self.encode(segment)).transpose()?,
        );
        self.write(|transaction| {
            let upsert = "INSERT INTO records VALUES (?1, ?2, ?3) ON CONFLICT (id) DO UPDATE SET is_open = ?2, json = ?3";
            transaction.execute(upsert, (&record.id, record.end.is_none(), &json))?;
            if let Some(bytes) = segment {
                transaction.execute("INSERT INTO segments VALUES (?, ?)", (&record.id, bytes))?;
            }
            Ok(())
        })
    }

    pub fn add_segment(&self, id: &str, segment: &Segment) -> Result<()> {
        let bytes = self.encode(segment)?;
        self.write(|transaction| {
            Ok(transaction
                .prepare_cached("INSERT INTO segments VALUES (?, ?)")?
                .execute((id, bytes))
                .map(drop)?)
        })
    }

    pub fn segments(&self, id: &str) -> Result<Vec<Segment>> {
        let connection = self.connection();
        let mut select = connection
            .prepare_cached("SELECT bytes FROM segments WHERE record = ? ORDER BY rowid")?;
        let rows = select.query_map([id], |row| row.get::<_, Vec<u8>>(0))?;
        rows.map(|bytes| Ok(postcard::from_bytes(&self.cipher.open(bytes?)?)?)).collect()
    }

    pub fn remove_records(&self, ids: &[&str]) -> Result<()> {
        self.write(|transaction| {
            for id in ids {
                transaction.execute("DELETE FROM records WHERE id = ?", [id])?;
                transaction.execute("DELETE FROM segments WHERE record = ?", [id])?;
            }
            Ok(())
        })
    }

    /// The latest checkpoint of the workspace or of a copy. It serves the next one as a cache.
    pub fn head(&self, copy: Option<&str>) -> Result<Option<Checkpoint>> {
        self.one("SELECT json FROM heads WHERE name = ?", copy.unwrap_or_default())
    }

    /// A later checkpoint takes the head's contents for granted, so the large ones are synced first.
    pub fn set_head(&self, copy: Option<&str>, head: &Checkpoint) -> Result<()> {
        if self.has_unsynced() {
            self.sync()?;
        }
        self.set("INSERT OR REPLACE INTO heads VALUES (?, ?)", copy.unwrap_or_default(), head)
    }

    pub fn has_unsynced(&self) -> bool {
        !common::lock(&self.unsynced).is_empty()
    }

    pub fn copy_info(&self, name: &str) -> Result<Option<CopyInfo>> {
        self.one("SELECT json FROM copies WHERE name = ?", name)
    }

    pub fn set_copy_info(&self, name: &str, info: &CopyInfo) -> Result<()> {
        self.set("INSERT OR REPLACE INTO copies VALUES (?, ?)", name, info)
    }

    /// Removes what is known of a copy, with the records of the runs in it.
    pub fn forget_copy(&self, name: &str) -> Result<()> {
        let records = self.records()?;
        let in_copy = records.iter().filter(|record| record.copy.as_deref() == Some(name));
        self.remove_records(&Vec::from_iter(in_copy.map(|record| &*record.id)))?;
        self.write(|transaction| {
            transaction.execute("DELETE FROM copies WHERE name = ?", [name])?;
            Ok(transaction.execute("DELETE FROM heads WHERE name = ?", [name]).map(drop)?)
        })
    }

    /// A path can hold a key too, so a segment is encrypted.
    fn encode(&self, segment: &Segment) -> Result<Vec<u8>> {
        let bytes = postcard::to_stdvec(segment)?;
        self.cipher.seal(blake3::hash(&bytes).as_bytes(), bytes)
    }

    pub(super) fn all<T: DeserializeOwned>(&self, query: &str) -> Result<Vec<T>> {
        let connection = self.connection();
        let mut select = connection.prepare(query)?;
        let rows = select.query_map([], |row| row.get::<_, String>(0))?;
        rows.map(|json| Ok(serde_json::from_str(&json?)?)).collect()
    }

    fn one<T: DeserializeOwned>(&self, query: &str, key: &str) -> Result<Option<T>> {
        let json: Option<String> =
            self.connection().query_row(query, [key], |row| row.get(0)).optional()?;
        Ok(json.map(|json| serde_json::from_str(&json)).transpose()?)
    }

    fn set(&self, statement: &str, key: &str, value: &impl Serialize) -> Result<()> {
        let json = serde_json::to_string(value)?;
        self.write(|transaction| Ok(transaction.execute(statement, [key, &json]).map(drop)?))
    }
}
