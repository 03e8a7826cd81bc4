//! A run's events in batches, as the page takes them.

use anyhow::Result;
use common::paths;
use common::text::shown;
use lens::runs::KnownRun;
use lens::{Body, Reader};
use nix::fcntl::OFlag;

/// A page holds its events in memory. Past either limit it gets only those of the run itself, so
/// that a flood cannot hide how the run ended or what it left to review.
const MOST_EVENTS: u64 = 200_000;
const MOST_BYTES: usize = 100_000_000;

/// A place in a log.
pub struct Feed {
    pub run: String,
    /// The number of events before it.
    pub offset: u64,
    reader: Reader,
    bytes: usize,
    omitted: u64,
}

impl Feed {
    pub fn open(run: &KnownRun) -> Result<Self> {
        let reader = Reader::new(paths::open(&run.log, OFlag::O_RDONLY)?);
        Ok(Self { run: run.id.clone(), offset: 0, reader, bytes: 0, omitted: 0 })
    }

    /// Reads on up to the offset `end`, and returns the JSON of a `Batch` in `web/page/source.js`.
    pub fn batch(&mut self, end: u64, editable: bool) -> Result<String> {
        // Asked first, so that no event is written between the last read and the answer.
        let live = self.reader.is_live()?;
        let mut events = Vec::new();
        while self.offset < end
            && let Some(line) = self.reader.next_line()?
        {
            self.offset += 1;
            let is_full = self.offset > MOST_EVENTS || self.bytes > MOST_BYTES;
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

pub fn unreadable(run: &KnownRun) -> String {
    format!("cannot read {}", shown(&run.log))
}
