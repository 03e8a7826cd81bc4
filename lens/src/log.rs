//! The writer of a run's log.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::{Mutex, PoisonError};

use jiff::Timestamp;

use crate::{Body, Event, VERSION};

/// Appends events to one file. Nothing is buffered: when [`Log::append`] returns, the kernel has
/// the whole line, and killing the process cannot lose it.
pub struct Log {
    run: String,
    file: File,
    tail: Mutex<Tail>,
}

#[derive(Default)]
struct Tail {
    seq: u64,
    length: u64,
}

impl Log {
    /// Takes an empty file. The lock held on it tells readers that the run is still going.
    pub fn new(file: File, run: String) -> io::Result<Self> {
        file.lock()?;
        Ok(Self { run, file, tail: Mutex::default() })
    }

    /// Writes one event and returns its `seq`. After an error the file is as it was before.
    pub fn append(&self, body: Body) -> io::Result<u64> {
        let mut tail = self.tail.lock().unwrap_or_else(PoisonError::into_inner);
        let seq = tail.seq + 1;
        let event = Event { v: VERSION, seq, time: Timestamp::now(), run: self.run.clone(), body };
        let mut line =
            crate::text::json_for_terminals(&serde_json::to_string(&event)?).into_bytes();
        line.push(b'\n');
        if let Err(error) = self.file.write_all_at(&line, tail.length) {
            // Should this fail too, the next event overwrites the fragment.
            let _ = self.file.set_len(tail.length);
            return Err(error);
        }
        *tail = Tail { seq, length: tail.length + line.len() as u64 };
        Ok(seq)
    }
}
