//! Reads a run's events in batches, for the lens page.

use std::io;
use std::path::PathBuf;

use common::paths;
use common::text::escape_path;
use lens::runs::{KnownRun, LogError};
use lens::{Body, Reader};
use nix::fcntl::OFlag;

/// The page holds all its events in memory. Past either limit it gets only the `run` events, so that
/// a flood of other events cannot hide how the run ended or what it left to review.
const MAX_EVENTS: u64 = 200_000;
const MAX_BYTES: usize = 100_000_000;

/// A cursor in a run's log.
pub(super) struct Feed {
    pub run: String,
    /// How many events have been read.
    pub offset: u64,
    reader: Reader,
    /// The size of the events that were put in batches.
    bytes: usize,
    /// How many events were left out because of the limits.
    omitted: u64,
}

impl Feed {
    pub fn open(run: &KnownRun) -> io::Result<Self> {
        let reader = Reader::new(paths::open(&run.log, OFlag::O_RDONLY)?);
        Ok(Self { run: run.id.clone(), offset: 0, reader, bytes: 0, omitted: 0 })
    }

    /// Reads events up to the offset `end`, and returns the JSON of a `Batch` in `web/page/source.js`.
    /// `editable` is passed through, and tells the page whether to offer the Allow button.
    pub fn batch(&mut self, end: u64, editable: bool) -> io::Result<String> {
        // Check this before reading. Otherwise the run could write its last events after our last read,
        // and the page would stop asking without them.
        let live = self.reader.is_live()?;
        let mut events = Vec::new();
        while self.offset < end
            && let Some(line) = self.reader.next_line()?
        {
            self.offset += 1;
            let is_full = self.offset > MAX_EVENTS || self.bytes > MAX_BYTES;
            if is_full && !matches!(line.event.body, Body::Run(_)) {
                self.omitted += 1;
            } else {
                let json = line.json();
                self.bytes += json.len();
                events.push(json);
            }
        }
        let (Self { offset, omitted, .. }, events) = (&*self, events.join(",\n"));
        let more = *offset == end;
        Ok(format!(
            r#"{{"offset":{offset},"more":{more},"live":{live},"omitted":{omitted},"editable":{editable},"events":[{events}]}}"#
        ))
    }
}

/// A run's log that cannot be read.
#[derive(Debug, thiserror::Error)]
#[error("cannot read {}: {cause}", escape_path(.log))]
pub struct UnreadableLog {
    log: PathBuf,
    cause: LogError,
}

impl UnreadableLog {
    pub(super) fn new(run: &KnownRun, cause: impl Into<LogError>) -> Self {
        Self { log: run.log.clone(), cause: cause.into() }
    }
}
