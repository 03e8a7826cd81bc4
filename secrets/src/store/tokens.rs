//! The files beside the database through which runs share issued tokens.

use std::fs::{File, OpenOptions};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use super::database::Store;
use super::error::Error;

/// A file with no content, whose length grows with each change of a token.
const CHANGES_FILE: &str = "token-changes";

/// A number that differs after any token in the store at `directory` has changed. It costs one `stat`,
/// so that each request can check it.
pub(crate) fn token_version(directory: &Path) -> u64 {
    directory.join(CHANGES_FILE).metadata().map_or(0, |file| file.len())
}

impl Store {
    /// Makes running sandboxes read their tokens again. Call it after the change is committed.
    pub fn note_token_change(&self) -> Result<(), Error> {
        let file = self.private_file(CHANGES_FILE)?;
        file.lock()?;
        Ok(file.set_len(file.metadata()?.len() + 1)?)
    }

    pub(crate) fn private_file(&self, name: &str) -> Result<File, Error> {
        let mut options = OpenOptions::new();
        Ok(options
            .write(true)
            .create(true)
            .truncate(false)
            .mode(0o600)
            .open(self.directory.join(name))?)
    }
}
