//! The reader of a log, which may still be growing.

use std::fs::{File, TryLockError};
use std::io::{self, BufRead, BufReader, Read};

use crate::text::json_for_terminals;
use crate::{Event, VERSION};

/// Far above any event that we write, and small enough to refuse a wrong file quickly.
const LONGEST_LINE: u64 = 16 << 20;

/// Reads a log line by line, in constant memory.
pub struct Reader {
    file: BufReader<File>,
    pending: Vec<u8>,
    lines_read: u64,
}

/// An event, and the JSON that it was read from.
pub struct Line {
    pub event: Event,
    text: String,
}

impl Reader {
    pub fn new(file: File) -> Self {
        Self { file: BufReader::new(file), pending: Vec::new(), lines_read: 0 }
    }

    /// The next event, or `None` at the present end of the file. A line that is still being
    /// written, or that a crash cut off, is held back.
    pub fn next_line(&mut self) -> io::Result<Option<Line>> {
        loop {
            let room = LONGEST_LINE - self.pending.len() as u64;
            (&mut self.file).take(room).read_until(b'\n', &mut self.pending)?;
            let text = String::from_utf8_lossy(&self.pending);
            let text = text.trim_start_matches('\u{feff}').trim();
            let parsed = serde_json::from_str::<Event>(text);
            let unfinished = parsed.as_ref().is_err_and(serde_json::Error::is_eof);
            if !self.pending.ends_with(b"\n") && unfinished && room > 0 {
                return Ok(None);
            }
            let text = text.to_owned();
            self.pending.clear();
            self.lines_read += 1;
            let problem = match parsed {
                Ok(event) if event.v <= VERSION => return Ok(Some(Line { event, text })),
                Ok(_) => "was written by a newer version of sandbox",
                Err(_) if text.is_empty() => continue,
                // The parser's own message could quote a file that is not a log at all.
                Err(error) if error.is_data() => {
                    "is not a sandbox event: a field is missing or has the wrong type"
                }
                Err(_) => "is not a sandbox event: a log has one JSON object a line",
            };
            let message = format!("line {} {problem}", self.lines_read);
            return Err(io::Error::new(io::ErrorKind::InvalidData, message));
        }
    }

    /// Whether a supervisor is still writing the file.
    pub fn is_live(&self) -> io::Result<bool> {
        match self.file.get_ref().try_lock_shared() {
            Ok(()) => self.file.get_ref().unlock().map(|()| false),
            Err(TryLockError::WouldBlock) => Ok(true),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }
}

impl Line {
    /// The event with all its fields, known to this version or not, safe to print.
    pub fn json(&self) -> String {
        // In valid JSON these two stand only between tokens, where a space does as well.
        json_for_terminals(&self.text.replace(['\r', '\t'], " "))
    }
}
