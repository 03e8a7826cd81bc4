//! Reads a log, which may still be growing.

use std::fs::{File, TryLockError};
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::FileExt;

use common::text::json_for_terminals;
use jiff::Timestamp;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use crate::event::{Action, Body, Event, Phase, Run, VERSION};

/// Far above the size of any event that we write, and small enough to refuse a wrong file quickly.
const MAX_LINE_BYTES: u64 = 16 << 20;

/// How much of a file's end is searched for the run's last event.
const END_EVENT_SEARCH_BYTES: u64 = 16 << 10;

/// Why a line cannot be read as an event. Each variant holds the line's number.
#[derive(Debug, thiserror::Error)]
enum LineError {
    #[error("line {0} is not a sandbox event: a log has one JSON object a line")]
    NotJson(u64),
    #[error("line {0} is not a sandbox event: a field is missing or has the wrong type")]
    WrongFields(u64),
    #[error("line {0} was written by a newer version of sandbox")]
    NewerVersion(u64),
}

/// Reads a log line by line, in constant memory. A line that is no event gives an error of the kind
/// [`InvalidData`](io::ErrorKind::InvalidData).
pub struct Reader {
    file: BufReader<File>,
    /// The start of a line whose end has not been read yet.
    pending: Vec<u8>,
    /// The current line.
    text: String,
    lines_read: u64,
}

/// An event, and the JSON that it was read from.
pub struct Line {
    /// The parsed event.
    pub event: Event,
    text: String,
}

/// The fields that a filter looks at, which parse much faster than a whole [`Event`]. Each is the
/// event's field of the same name, and is empty for a kind that lacks it.
#[derive(Clone, Deserialize)]
pub struct EventHeader {
    /// The version of the format.
    pub v: u32,
    /// The event's number within its run.
    pub seq: u64,
    /// When the event was written.
    pub time: Timestamp,
    /// The run's ID.
    pub run: String,
    /// The kind of event, such as `network`. It may be one that this version does not know.
    pub kind: String,
    /// Whether it was allowed.
    pub action: Option<Action>,
    /// A network call's host.
    pub host: Option<String>,
    /// A network call's port.
    pub port: Option<u16>,
    /// The secrets that were used.
    #[serde(default)]
    pub secrets: Vec<String>,
    /// The secrets whose placeholder was sent unchanged.
    #[serde(default)]
    pub unswapped: Vec<String>,
    /// The secrets whose placeholder a Blocked call carried.
    #[serde(default)]
    pub refused: Vec<String>,
    /// The process's ID in the sandbox.
    pub pid: Option<u32>,
    /// The name of the process's program.
    pub process: Option<String>,
    /// The `seq` of the event that started that program.
    pub by: Option<u64>,
    /// The `seq` of the call that this event ends or overrules.
    pub of: Option<u64>,
    /// How many calls the event stands for.
    pub count: Option<u64>,
}

impl Reader {
    /// Starts reading at the current position of `file`.
    pub fn new(file: File) -> Self {
        let file = BufReader::with_capacity(64 << 10, file);
        Self { file, pending: Vec::new(), text: String::new(), lines_read: 0 }
    }

    /// The next event, or `None` at the present end of the file. A line that is still being
    /// written, or that a crash cut off, is held back.
    pub fn next_line(&mut self) -> io::Result<Option<Line>> {
        let Some(header) = self.next_header()? else { return Ok(None) };
        Ok(Some(Line { event: self.event(&header)?, text: self.text.clone() }))
    }

    /// As [`Reader::next_line`], but parses only the header. [`event`](Self::event),
    /// [`text`](Self::text) and [`json`](Self::json) then give more of the same line.
    pub fn next_header(&mut self) -> io::Result<Option<EventHeader>> {
        self.next_header_where(|_| true)
    }

    /// As [`Reader::next_header`], but skips without parsing the lines whose text is of no
    /// interest. It never skips the first line, which tells a log from any other file, or a line
    /// that is plainly damaged.
    pub(crate) fn next_header_where(
        &mut self,
        is_of_interest: impl Fn(&str) -> bool,
    ) -> io::Result<Option<EventHeader>> {
        loop {
            if !self.advance()? {
                return Ok(None);
            }
            let is_ordinary =
                self.lines_read > 1 && self.text.starts_with('{') && self.text.ends_with('}');
            if !is_ordinary || is_of_interest(&self.text) {
                break;
            }
        }
        match self.parse::<EventHeader>()? {
            header if header.v <= VERSION => Ok(Some(header)),
            _ => Err(invalid(LineError::NewerVersion(self.lines_read))),
        }
    }

    /// Parses all of the current line, whose header is `header`.
    pub fn event(&self, header: &EventHeader) -> io::Result<Event> {
        let body = match &*header.kind {
            "run" => Body::Run(self.parse()?),
            "network" => Body::Network(self.parse()?),
            "result" => Body::Result(self.parse()?),
            "process" => Body::Process(self.parse()?),
            "file" => Body::File(self.parse()?),
            "tool" => Body::Tool(self.parse()?),
            _ => Body::Other,
        };
        let EventHeader { v, seq, time, .. } = *header;
        Ok(Event { v, seq, time, run: header.run.clone(), body })
    }

    /// The current line as it stands in the file. It is not safe to print.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The current line, safe to print.
    pub fn json(&self) -> String {
        printable(&self.text)
    }

    pub(crate) fn line_number(&self) -> u64 {
        self.lines_read
    }

    /// Returns the run's last event if the file ends in it, without reading the events before.
    pub fn end_event(&self) -> Option<Run> {
        let file = self.file.get_ref();
        let length = file.metadata().ok()?.len();
        let mut tail = vec![0; length.min(END_EVENT_SEARCH_BYTES) as usize];
        let start = length - tail.len() as u64;
        file.read_exact_at(&mut tail, start).ok()?;
        let line = tail.trim_ascii_end().rsplit(|&byte| byte == b'\n').next()?;
        match serde_json::from_slice::<Event>(line).ok()?.body {
            Body::Run(run) if run.phase == Phase::End => Some(run),
            _ => None,
        }
    }

    /// Whether the file ends in the middle of a line. Ask this after the last event has been read.
    pub(crate) fn is_cut_off(&self) -> bool {
        !self.pending.trim_ascii().is_empty()
    }

    /// Whether a supervisor is still writing the file.
    pub fn is_live(&self) -> io::Result<bool> {
        match self.file.get_ref().try_lock_shared() {
            Ok(()) => self.file.get_ref().unlock().map(|()| false),
            Err(TryLockError::WouldBlock) => Ok(true),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    /// Moves to the next line that is complete and not blank. Returns false if there is none yet.
    fn advance(&mut self) -> io::Result<bool> {
        loop {
            let room = MAX_LINE_BYTES - self.pending.len() as u64;
            (&mut self.file).take(room).read_until(b'\n', &mut self.pending)?;
            let text = str::from_utf8(&self.pending)
                .map_or_else(|_| String::from_utf8_lossy(&self.pending), Into::into);
            let text = text.trim_start_matches('\u{feff}').trim();
            // After a power cut, a file can end in zeroes.
            let written = if self.lines_read > 0 { text.trim_end_matches('\0') } else { text };
            let is_unfinished =
                || serde_json::from_str::<IgnoredAny>(written).is_err_and(|error| error.is_eof());
            if !self.pending.ends_with(b"\n") && room > 0 && is_unfinished() {
                return Ok(false);
            }
            written.clone_into(&mut self.text);
            self.pending.clear();
            self.lines_read += 1;
            if !self.text.is_empty() {
                return Ok(true);
            }
        }
    }

    /// Parses the current line. The parser's own message is dropped, because it could quote a
    /// secret from a file that is no log at all.
    fn parse<T: DeserializeOwned>(&self) -> io::Result<T> {
        serde_json::from_str(&self.text).map_err(|error| {
            let line = self.lines_read;
            invalid(if error.is_data() {
                LineError::WrongFields(line)
            } else {
                LineError::NotJson(line)
            })
        })
    }
}

impl Line {
    /// The event with all its fields, known to this version or not, safe to print.
    pub fn json(&self) -> String {
        printable(&self.text)
    }
}

/// Returns a line's time without parsing the rest. It is `None` unless the field is where our
/// writer puts it.
pub(crate) fn time_of(line: &str) -> Option<Timestamp> {
    let is_digit = |c: char| c.is_ascii_digit();
    let rest = line.strip_prefix(r#"{"v":"#)?.trim_start_matches(is_digit);
    let rest = rest.strip_prefix(r#","seq":"#)?.trim_start_matches(is_digit);
    rest.strip_prefix(r#","time":""#)?.split_once('"')?.0.parse().ok()
}

fn invalid(error: LineError) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, error)
}

fn printable(json: &str) -> String {
    match memchr::memchr2(b'\r', b'\t', json.as_bytes()) {
        // In valid JSON, these two occur only between tokens. An escape there would break the JSON,
        // and a space means the same.
        Some(_) => json_for_terminals(&json.replace(['\r', '\t'], " ")),
        None => json_for_terminals(json),
    }
}
