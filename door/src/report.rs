//! What a worker process tells the door: one line of JSON on its standard output for each report.

use std::io::{self, BufWriter, Write};

use serde::{Deserialize, Serialize};

use crate::fault::Result;

/// Reads are reported as they happen, so that the log has them even if the worker is killed.
#[derive(Serialize, Deserialize)]
pub enum Report {
    /// The worker is about to read from this `ROOT/PATH` for the first time.
    ObjectOpened(String),
    BytesRead(u64),
    /// The last report.
    Done(Result<Answer>),
}

/// The result of a call that has succeeded.
#[derive(Default, Serialize, Deserialize)]
pub struct Answer {
    /// The JSON text that the agent gets.
    pub json: String,
    /// How many rows a query has returned, for the log.
    pub rows: Option<u64>,
}

impl Report {
    /// Errors are ignored: they mean that the door has ended, and the kernel then kills the worker.
    pub fn send(&self) {
        let mut stdout = BufWriter::new(io::stdout().lock());
        let _ = serde_json::to_writer(&mut stdout, self);
        let _ = stdout.write_all(b"\n").and_then(|()| stdout.flush());
    }
}

impl From<serde_json::Value> for Answer {
    fn from(value: serde_json::Value) -> Self {
        Self { json: value.to_string(), rows: None }
    }
}
