//! Keeps the command's changes to a private copy for the project's later runs.
//!
//! Each copy with changes has one JSON file. It holds only what the command could read.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use common::state;
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

use super::nodes::Node;
use crate::tree::Handle;

const VERSION: u32 = 1;
const LOCK_TRIES: usize = 200;

/// The file in which one copy's changes are kept.
pub(crate) struct Record(PathBuf);

/// How a copy differs from what the host had when the changes were saved.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Saved {
    v: u32,
    pub changes: BTreeMap<PathBuf, Change>,
    /// For a file, the host's text that the changes were made to.
    #[serde(with = "hex")]
    pub base_text: Vec<u8>,
}

/// One entry that the command has added, changed or removed.
#[derive(PartialEq, Serialize, Deserialize)]
pub(super) struct Change {
    /// The digest of the host's entry, if the host had one.
    pub base: Option<String>,
    /// The command's entry, if it has left one.
    pub node: Option<Node>,
}

impl Record {
    /// The record for the entry `name` of `parent`. It follows a directory that is renamed, and is not
    /// taken for that of a new directory at the same path.
    pub fn new(records: &Path, parent: &Handle, name: &OsStr) -> Self {
        let born = parent.metadata.created().unwrap_or(SystemTime::UNIX_EPOCH);
        let born = born.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos();
        let key = [
            &parent.metadata.ino().to_le_bytes()[..],
            &born.to_le_bytes(),
            name.as_encoded_bytes(),
        ];
        let key = hex::encode(&digest(&SHA256, &key.concat()).as_ref()[..16]);
        Self(records.join("changes").join(key + ".json"))
    }

    /// Keeps the project's other runs from saving, until the result is dropped. A suspended run could
    /// hold the lock for ever, so after a short wait this goes on without it.
    pub(super) fn lock(&self) -> io::Result<File> {
        let directory = self.0.parent().unwrap_or(&self.0);
        state::create_private(directory).map_err(io::Error::other)?;
        let directory = File::open(directory)?;
        for _ in 0..LOCK_TRIES {
            if directory.try_lock().is_ok() {
                break;
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(directory)
    }

    /// A record that is missing or damaged holds no changes.
    pub(super) fn load(&self) -> Saved {
        let saved = fs::read(&self.0).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        saved.filter(|saved: &Saved| saved.v == VERSION).unwrap_or_default()
    }

    pub(super) fn save(
        &self,
        changes: BTreeMap<PathBuf, Change>,
        base_text: Vec<u8>,
    ) -> io::Result<()> {
        if changes.is_empty() {
            return self.delete();
        }
        write_record(&self.0, &serde_json::to_vec(&Saved { v: VERSION, changes, base_text })?)
    }

    pub fn delete(&self) -> io::Result<()> {
        match fs::remove_file(&self.0) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            result => result,
        }
    }
}

/// Replaces a file in the state directory in one step. The command waits for this, so the file is not
/// flushed to disk.
pub(crate) fn write_record(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let directory = path.parent().unwrap_or(path);
    state::create_private(directory).map_err(io::Error::other)?;
    let file = tempfile::NamedTempFile::new_in(directory)?;
    fs::write(&file, bytes)?;
    file.persist(path).map(drop).map_err(|error| error.error)
}
