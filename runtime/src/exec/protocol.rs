//! The messages between `sandbox exec` and the supervisor. Each connection has one request and one answer.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// The answer is an [`Answer`] of [`Conditions`]. A terminal's master and slave come with it, if one is
    /// wanted.
    Prepare { wants_terminal: bool },
    /// The three standard streams come with this. After an [`Answer`] of `()`, the other end is pid 1.
    Start {
        words: Vec<OsString>,
        /// Where the caller is.
        directory: OsString,
        /// The variables that describe the caller's terminal.
        variables: Vec<(OsString, OsString)>,
    },
}

/// An error is a message for the user.
pub type Answer<T> = Result<T, String>;

/// What the run's policy asks of the caller.
#[derive(Serialize, Deserialize)]
pub struct Conditions {
    /// The patterns and their replacement, if output is redacted.
    pub redaction: Option<(Vec<String>, String)>,
}
