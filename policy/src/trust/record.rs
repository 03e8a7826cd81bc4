//! `trust/KEY.json` in the state directory: the text of a policy and of each file that it names.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use common::state::{self, State};
use common::{any_path, paths};
use serde::{Deserialize, Serialize};

use super::error::TrustError;
use crate::model::Files;

const VERSION: u32 = 1;

/// The trusted copy of a policy. It has no files if nothing is trusted.
#[derive(Default)]
pub struct Record {
    pub files: Files,
    /// The worktree in which the user has trusted these bytes, if that is not the policy's own.
    pub carried_from: Option<PathBuf>,
}

/// Paths are as [`any_path`] writes them.
#[derive(Serialize, Deserialize)]
struct Stored {
    #[serde(rename = "v")]
    version: u32,
    files: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    carried_from: Option<String>,
}

impl Record {
    /// A record of files that the user has trusted where they are.
    pub fn of(files: &Files) -> Self {
        Self { files: files.clone(), carried_from: None }
    }

    /// Reads the record of the policy at `policy`.
    pub fn read(state: &State, policy: &Path) -> Result<Self, TrustError> {
        let record = state.trust_record(policy);
        let read = || -> io::Result<Stored> { Ok(serde_json::from_slice(&fs::read(&record)?)?) };
        let stored = match read() {
            Ok(stored) => stored,
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(Self::default()),
            Err(cause) => return Err(TrustError::UnreadableRecord { record, cause }),
        };
        if stored.version > VERSION {
            return Err(TrustError::NewerRecord(record));
        }
        let files = stored.files.into_iter();
        Ok(Self {
            files: files.map(|(path, text)| (any_path::decode(&path), text.into_bytes())).collect(),
            carried_from: stored.carried_from.as_deref().map(any_path::decode),
        })
    }

    /// Makes this the record of the policy at `policy`. With no files, the record is removed.
    pub fn write(&self, state: &State, policy: &Path) -> Result<(), TrustError> {
        let record = state.trust_record(policy);
        let written = if self.files.is_empty() {
            // Two runs that start together may both find that the policy has gone.
            fs::remove_file(&record).or_else(|cause| match cause.kind() {
                io::ErrorKind::NotFound => Ok(()),
                _ => Err(cause),
            })
        } else {
            state::create_private(record.parent().unwrap_or(&record))?;
            self.encode().and_then(|json| paths::replace(&record, &json, 0o600))
        };
        written.map_err(|cause| TrustError::UnwritableRecord { record, cause })
    }

    fn encode(&self) -> io::Result<Vec<u8>> {
        let carried_from = self.carried_from.as_deref().map(any_path::encode);
        let mut stored = Stored { version: VERSION, files: BTreeMap::new(), carried_from };
        for (path, bytes) in &self.files {
            let text = str::from_utf8(bytes).map_err(io::Error::other)?;
            stored.files.insert(any_path::encode(path), text.into());
        }
        Ok(serde_json::to_vec(&stored)?)
    }
}
