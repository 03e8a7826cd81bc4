//! The latest requests that asked for each stored secret.

use jiff::Timestamp;
use rusqlite::params;
use serde::{Deserialize, Serialize};

use super::database::Store;
use super::error::Error;
use super::records::StoredSecret;

/// How many attempts are kept for each secret.
const MAX_ATTEMPTS: u32 = 100;

/// One request that asked for a stored secret. This is the JSON in the `attempt` column.
#[derive(Serialize, Deserialize)]
pub struct Attempt {
    /// When the request was made.
    pub time: Timestamp,
    /// The ID of the run.
    pub run: String,
    /// The method, host and path, redacted.
    pub request: String,
    /// Why the request was blocked, if it was.
    pub reason: Option<String>,
}

impl Store {
    /// Returns a secret's latest attempts, oldest first.
    pub fn attempts(&self, secret: &StoredSecret) -> Result<Vec<Attempt>, Error> {
        let query = "SELECT attempt FROM history WHERE secret = ? ORDER BY id";
        let texts: Vec<String> = self.column(query, [secret.id])?;
        let attempts = texts.iter().map(|text| serde_json::from_str(text));
        attempts.collect::<Result<_, _>>().map_err(|_| Error::DamagedSecret(secret.name.clone()))
    }

    /// Adds an attempt to a secret's history, and drops the oldest if there are too many.
    pub(crate) fn add_attempt(
        &self,
        secret: &StoredSecret,
        attempt: &Attempt,
    ) -> Result<(), Error> {
        let row = params![secret.id, serde_json::to_string(attempt)?];
        self.execute("INSERT INTO history VALUES (NULL, ?, ?)", row)?;
        let trim = "DELETE FROM history WHERE secret = ?1 AND id <=
            (SELECT id FROM history WHERE secret = ?1 ORDER BY id DESC LIMIT 1 OFFSET ?2)";
        self.execute(trim, params![secret.id, MAX_ATTEMPTS])
    }
}
