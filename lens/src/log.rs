//! The writer of a run's log.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use jiff::Timestamp;

use crate::latest::Latest;
use crate::repeats::Repeats;
use crate::{Body, ChainHead, Counts, Event, Phase, Run, VERSION};

/// The default for a log's size, in bytes.
pub const DEFAULT_MAX_BYTES: u64 = 1 << 30;
const USUAL_LINE: usize = 512;

/// Appends events to one file. Only repeats of a Blocked event are held back: for all others the
/// kernel has the whole line when [`Log::append`] returns, and killing the process cannot lose it.
pub struct Log {
    run: String,
    file: File,
    cap: u64,
    length: AtomicU64,
    tail: Mutex<Tail>,
}

#[derive(Default)]
struct Tail {
    chain: ChainHead,
    repeats: Repeats,
    calls: Counts,
    blocked: Latest,
}

/// The last eighth of a log is kept for what is under way when it fills up.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum FillLevel {
    Normal,
    /// No new call may start.
    Full,
    /// The run must end.
    Critical,
}

impl Log {
    /// Takes an empty file. The lock held on it tells readers that the run is still going.
    pub fn new(file: File, run: String) -> io::Result<Self> {
        file.lock()?;
        Ok(Self { run, file, cap: DEFAULT_MAX_BYTES, length: 0.into(), tail: Mutex::default() })
    }

    /// Only the run's last event is written past this size.
    pub fn with_cap(self, cap: u64) -> Self {
        Self { cap, ..self }
    }

    /// Writes one event and returns the last `seq`. After an error the file is as it was before.
    pub fn append(&self, body: Body) -> io::Result<u64> {
        self.append_all([body])
    }

    /// The same for several, with one system call: all are written, or none.
    pub fn append_all(&self, bodies: impl IntoIterator<Item = Body>) -> io::Result<u64> {
        let (tail, now) = (&mut *self.tail(), Instant::now());
        let due = bodies.into_iter().filter_map(|mut body| {
            body.shorten();
            tail.blocked.note(&body);
            match &body {
                Body::Network(call) => tail.calls.add(call.action, call.count, call.of),
                Body::Tool(call) => tail.calls.add(call.action, call.count, call.of),
                _ => {}
            }
            tail.repeats.pass(body, now)
        });
        self.write(&mut tail.chain, due)
    }

    /// Writes the folded repeats that are due, or all. Returns an error for each that it could not.
    pub fn settle(&self, all: bool) -> Vec<io::Error> {
        let tail = &mut *self.tail();
        let due = tail.repeats.due((!all).then(Instant::now));
        due.into_iter().filter_map(|body| self.write(&mut tail.chain, [body]).err()).collect()
    }

    pub fn fill(&self) -> FillLevel {
        match self.cap.saturating_sub(self.length.load(Ordering::Relaxed)) {
            left if left > self.cap / 8 => FillLevel::Normal,
            left if left > self.cap / 16 => FillLevel::Full,
            _ => FillLevel::Critical,
        }
    }

    pub fn calls(&self) -> Counts {
        self.tail().calls
    }

    pub fn latest_blocked(&self) -> Vec<Body> {
        self.tail().blocked.all()
    }

    pub fn seal(&self) -> ChainHead {
        self.tail().chain.clone()
    }

    fn write(
        &self,
        chain: &mut ChainHead,
        bodies: impl IntoIterator<Item = Body>,
    ) -> io::Result<u64> {
        let (mut next, mut lines, mut is_last) = (None, String::new(), false);
        let time = Timestamp::now();
        for body in bodies {
            is_last = matches!(body, Body::Run(Run { phase: Phase::End, .. }));
            let last: &ChainHead = next.as_ref().unwrap_or(chain);
            let event =
                Event { v: VERSION, seq: last.events + 1, time, run: self.run.clone(), body };
            let mut json = Vec::with_capacity(USUAL_LINE);
            serde_json::to_writer(&mut json, &event)?;
            let mut line = String::from_utf8(json).map_err(io::Error::other)?;
            if !common::text::is_plain(&line) {
                line = common::text::json_for_terminals(&line);
            }
            next = Some(last.sign(&mut line));
            line.push('\n');
            if lines.is_empty() { lines = line } else { lines += &line }
        }
        let start = self.length.load(Ordering::Relaxed);
        let end = start + lines.len() as u64;
        if end > self.cap && !is_last {
            return Err(io::Error::other("it has reached max_size under [lens]"));
        } else if let Err(error) = self.file.write_all_at(lines.as_bytes(), start) {
            // Should this fail too, the next event overwrites the fragment.
            let _ = self.file.set_len(start);
            return Err(error);
        }
        self.length.store(end, Ordering::Relaxed);
        next.into_iter().for_each(|next| *chain = next);
        Ok(chain.events)
    }

    fn tail(&self) -> MutexGuard<'_, Tail> {
        self.tail.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
