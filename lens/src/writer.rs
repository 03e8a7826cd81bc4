//! Writes a run's log: numbers each event, chains its hash, and keeps the file within its size.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use common::lock;
use common::text::{is_printable_ascii, json_for_terminals};
use jiff::Timestamp;

use crate::chain::ChainHead;
use crate::event::{Body, Counts, Event, Phase, Run, VERSION};
use crate::recent::RecentlyBlocked;
use crate::repeats::Repeats;

/// The default limit on a log's size.
pub const DEFAULT_MAX_BYTES: u64 = 1 << 30;
const TYPICAL_LINE_BYTES: usize = 512;

/// Appends events to one file. It redacts nothing: a run writes through a [`Journal`](crate::Journal).
///
/// Only a flood of the same Blocked event is held back. For any other event, the kernel has the whole
/// line when [`Log::append`] returns, so killing the process cannot lose the event.
pub struct Log {
    run: String,
    file: File,
    max_bytes: u64,
    /// The file's size. It changes only under the lock, and can be read without.
    len: AtomicU64,
    state: Mutex<WriterState>,
}

#[derive(Default)]
struct WriterState {
    chain: ChainHead,
    repeats: Repeats,
    calls: Counts,
    blocked: RecentlyBlocked,
}

/// How full a log is. The last eighth is kept for the events of what is already under way.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum FillLevel {
    /// More than an eighth is free.
    Normal,
    /// At most an eighth is free. No new call may start.
    Full,
    /// At most a sixteenth is free. The run must end.
    Critical,
}

impl Log {
    /// Starts the log of the run with the ID `run`, in an empty file. It locks the file, which tells
    /// readers that the run is still going.
    pub fn new(file: File, run: String) -> io::Result<Self> {
        file.lock()?;
        Ok(Self { run, file, max_bytes: DEFAULT_MAX_BYTES, len: 0.into(), state: Mutex::default() })
    }

    /// Sets the limit on the file's size. Only the run's last event is written past the limit.
    pub fn with_max_bytes(self, max_bytes: u64) -> Self {
        Self { max_bytes, ..self }
    }

    /// Writes one event, and returns the `seq` of the last event in the file. After an error, the
    /// file is as it was before.
    pub fn append(&self, body: Body) -> io::Result<u64> {
        self.append_all([body])
    }

    /// As [`Log::append`], for several events with one system call. All are written, or none.
    pub fn append_all(&self, bodies: impl IntoIterator<Item = Body>) -> io::Result<u64> {
        let (state, now) = (&mut *lock(&self.state), Instant::now());
        let to_write = bodies.into_iter().filter_map(|mut body| {
            body.truncate();
            state.blocked.note(&body);
            match &body {
                Body::Network(call) => state.calls.add(call.action, call.count, call.of),
                Body::Tool(call) => state.calls.add(call.action, call.count, call.of),
                _ => {}
            }
            state.repeats.pass_or_hold(body, now)
        });
        self.write(&mut state.chain, to_write)
    }

    /// Writes the repeated events that have been held back for long enough. Returns an error for
    /// each event that could not be written.
    pub fn flush_due_repeats(&self) -> Vec<io::Error> {
        let state = &mut *lock(&self.state);
        self.write_each(&mut state.chain, state.repeats.take_due(Instant::now()))
    }

    /// As [`Log::flush_due_repeats`], for every event that is held back. Call it before the last event.
    pub fn flush_all_repeats(&self) -> Vec<io::Error> {
        let state = &mut *lock(&self.state);
        self.write_each(&mut state.chain, state.repeats.take_all())
    }

    /// How full the log is. This takes no lock.
    pub fn fill(&self) -> FillLevel {
        match self.max_bytes.saturating_sub(self.len.load(Ordering::Relaxed)) {
            free if free > self.max_bytes / 8 => FillLevel::Normal,
            free if free > self.max_bytes / 16 => FillLevel::Full,
            _ => FillLevel::Critical,
        }
    }

    /// How many network and tool calls have been appended.
    pub fn calls(&self) -> Counts {
        lock(&self.state).calls
    }

    /// The latest Blocked events: calls, and then files and programs, each with the newest first.
    pub fn latest_blocked(&self) -> Vec<Body> {
        lock(&self.state).blocked.all()
    }

    /// The end of the hash chain so far.
    pub fn chain_head(&self) -> ChainHead {
        lock(&self.state).chain.clone()
    }

    fn write_each(&self, chain: &mut ChainHead, bodies: Vec<Body>) -> Vec<io::Error> {
        bodies.into_iter().filter_map(|body| self.write(chain, [body]).err()).collect()
    }

    /// Writes the events, and only then advances `chain`.
    fn write(
        &self,
        chain: &mut ChainHead,
        bodies: impl IntoIterator<Item = Body>,
    ) -> io::Result<u64> {
        let (mut new_head, mut lines, mut ends_run) = (None, String::new(), false);
        let time = Timestamp::now();
        for body in bodies {
            ends_run = matches!(body, Body::Run(Run { phase: Phase::End, .. }));
            let head: &ChainHead = new_head.as_ref().unwrap_or(chain);
            let event =
                Event { v: VERSION, seq: head.events + 1, time, run: self.run.clone(), body };
            let mut line = printable_json(&event)?;
            new_head = Some(head.append_hash(&mut line));
            line.push('\n');
            if lines.is_empty() { lines = line } else { lines += &line }
        }
        let start = self.len.load(Ordering::Relaxed);
        let end = start + lines.len() as u64;
        if end > self.max_bytes && !ends_run {
            return Err(io::Error::other("it has reached max_size under [lens]"));
        }
        if let Err(error) = self.file.write_all_at(lines.as_bytes(), start) {
            // Remove any partial line. Should this fail too, the next event overwrites it.
            let _ = self.file.set_len(start);
            return Err(error);
        }
        self.len.store(end, Ordering::Relaxed);
        if let Some(new_head) = new_head {
            *chain = new_head;
        }
        Ok(chain.events)
    }
}

fn printable_json(event: &Event) -> io::Result<String> {
    let mut bytes = Vec::with_capacity(TYPICAL_LINE_BYTES);
    serde_json::to_writer(&mut bytes, event)?;
    let json = String::from_utf8(bytes).map_err(io::Error::other)?;
    Ok(if is_printable_ascii(&json) { json } else { json_for_terminals(&json) })
}
