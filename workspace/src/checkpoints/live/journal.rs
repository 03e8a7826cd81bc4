//! A run's journal: a file that says which paths the command is changing, before it changes them.
//!
//! If the supervisor is killed, the journal tells the command's last changes from the user's. The run
//! keeps the file locked, which shows that it is alive.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use common::any_path;
use serde::{Deserialize, Serialize};

use super::intent::Reach;
use crate::checkpoints::error::Result;

/// One entry of a journal. Times are in nanoseconds since 1970.
#[derive(Serialize, Deserialize)]
pub(super) enum Note {
    /// A new spell of writing has begun.
    Spell { number: u64, time: i64 },
    /// This command line writes.
    Command(String),
    /// The command is changing a path.
    Touch {
        #[serde(with = "any_path")]
        path: PathBuf,
        reach: Reach,
        time: i64,
    },
    /// The command is changing this file, which has several names.
    LinkedInode(u64),
    /// The command may be changing any path.
    Blind { time: i64 },
}

pub(super) struct Journal {
    path: PathBuf,
    file: File,
}

impl Journal {
    /// Opens and locks a journal, or returns `None` if its run is alive.
    pub fn take(path: PathBuf) -> Result<Option<Self>> {
        let file = File::options().read(true).append(true).create(true).mode(0o600).open(&path)?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => Ok(None),
            locked => Ok(locked.map(|()| Some(Self { path, file })).map_err(io::Error::from)?),
        }
    }

    pub fn add(&self, note: &Note) -> Result<()> {
        Ok((&self.file).write_all(&postcard::to_stdvec(note)?)?)
    }

    /// Call this when the store has all that the notes are about.
    pub fn clear(&self) -> Result<()> {
        Ok(self.file.set_len(0)?)
    }

    pub fn len(&self) -> u64 {
        self.file.metadata().map_or(0, |file| file.len())
    }

    /// The notes, up to one that was cut short.
    pub fn notes(&self) -> Result<Vec<Note>> {
        let (mut bytes, mut notes) = (Vec::new(), Vec::new());
        (&self.file).read_to_end(&mut bytes)?;
        let mut rest = &bytes[..];
        while let Ok((note, after)) = postcard::take_from_bytes(rest) {
            notes.push(note);
            rest = after;
        }
        Ok(notes)
    }

    pub fn remove(&self) {
        let _ = fs::remove_file(&self.path);
    }
}
