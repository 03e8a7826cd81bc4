//! The reader of a log, which may still be growing.

use std::fs::{File, TryLockError};
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::FileExt;

use common::text::json_for_terminals;
use jiff::Timestamp;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use crate::{Action, Body, Event, Phase, Run, VERSION};

/// Far above any event that we write, and small enough to refuse a wrong file quickly.
const LONGEST_LINE: u64 = 16 << 20;

/// Reads a log line by line, in constant memory.
pub struct Reader {
    file: BufReader<File>,
    pending: Vec<u8>,
    text: String,
    lines_read: u64,
}

/// An event, and the JSON that it was read from.
pub struct Line {
    pub event: Event,
    text: String,
}

/// The fields that a filter looks at, which are read much faster than a whole [`Event`].
#[derive(Clone, Deserialize)]
pub struct EventHeader {
    pub v: u32,
    pub seq: u64,
    pub time: Timestamp,
    pub run: String,
    pub kind: String,
    pub action: Option<Action>,
    pub host: Option<String>,
    pub port: Option<u16>,
    #[serde(default)]
    pub secrets: Vec<String>,
    #[serde(default)]
    pub unswapped: Vec<String>,
    #[serde(default)]
    pub refused: Vec<String>,
    pub pid: Option<u32>,
    pub process: Option<String>,
    pub by: Option<u64>,
    pub of: Option<u64>,
    pub count: Option<u64>,
}

impl Reader {
    pub fn new(file: File) -> Self {
        let file = BufReader::with_capacity(64 << 10, file);
        Self { file, pending: Vec::new(), text: String::new(), lines_read: 0 }
    }

    /// The next event, or `None` at the present end of the file. A line that is still being
    /// written, or that a crash cut off, is held back.
    pub fn next_line(&mut self) -> io::Result<Option<Line>> {
        let Some(glance) = self.next_glance()? else { return Ok(None) };
        Ok(Some(Line { event: self.event(&glance)?, text: self.text.clone() }))
    }

    /// As [`Reader::next_line`]. The methods below give more of the same line.
    pub fn next_glance(&mut self) -> io::Result<Option<EventHeader>> {
        self.next_glance_among(|_| true)
    }

    /// Passes over the lines whose text is of no interest, but for the first, which tells a log
    /// from other files, and those that are plainly damaged.
    pub fn next_glance_among(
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
            glance if glance.v <= VERSION => Ok(Some(glance)),
            _ => Err(self.error("was written by a newer version of sandbox")),
        }
    }

    pub fn event(&self, glance: &EventHeader) -> io::Result<Event> {
        let body = match &*glance.kind {
            "run" => Body::Run(self.parse()?),
            "network" => Body::Network(self.parse()?),
            "result" => Body::Result(self.parse()?),
            "process" => Body::Process(self.parse()?),
            "file" => Body::File(self.parse()?),
            "tool" => Body::Tool(self.parse()?),
            _ => Body::Other,
        };
        let EventHeader { v, seq, time, .. } = *glance;
        Ok(Event { v, seq, time, run: glance.run.clone(), body })
    }

    /// The line as it stands in the file.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// As [`Line::json`].
    pub fn json(&self) -> String {
        printable(&self.text)
    }

    pub fn line_number(&self) -> u64 {
        self.lines_read
    }

    /// The last event of a run that has ended, without reading those before.
    pub fn ending(&self) -> Option<Run> {
        let file = self.file.get_ref();
        let length = file.metadata().ok()?.len();
        let mut tail = vec![0; length.min(16 << 10) as usize];
        let start = length - tail.len() as u64;
        file.read_exact_at(&mut tail, start).ok()?;
        let line = tail.trim_ascii_end().rsplit(|&byte| byte == b'\n').next()?;
        match serde_json::from_slice::<Event>(line).ok()?.body {
            Body::Run(run) if run.phase == Phase::End => Some(run),
            _ => None,
        }
    }

    /// Whether the file has ended within a line.
    pub fn is_cut_off(&self) -> bool {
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

    /// Goes to the next line that is whole and not blank.
    fn advance(&mut self) -> io::Result<bool> {
        loop {
            let room = LONGEST_LINE - self.pending.len() as u64;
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

    /// The parser's own message could quote a file that is not a log at all.
    fn parse<T: DeserializeOwned>(&self) -> io::Result<T> {
        serde_json::from_str(&self.text).map_err(|error| match error.is_data() {
            true => self.error("is not a sandbox event: a field is missing or has the wrong type"),
            false => self.error("is not a sandbox event: a log has one JSON object a line"),
        })
    }

    fn error(&self, problem: &str) -> io::Error {
        io::Error::new(io::ErrorKind::InvalidData, format!("line {} {problem}", self.lines_read))
    }
}

impl Line {
    /// The event with all its fields, known to this version or not, safe to print.
    pub fn json(&self) -> String {
        printable(&self.text)
    }
}

/// A line's time, without a parse of the rest. `None` unless it stands where the writer puts it.
pub fn time_of(line: &str) -> Option<Timestamp> {
    let is_digit = |c: char| c.is_ascii_digit();
    let rest = line.strip_prefix(r#"{"v":"#)?.trim_start_matches(is_digit);
    let rest = rest.strip_prefix(r#","seq":"#)?.trim_start_matches(is_digit);
    rest.strip_prefix(r#","time":""#)?.split_once('"')?.0.parse().ok()
}

fn printable(json: &str) -> String {
    match memchr::memchr2(b'\r', b'\t', json.as_bytes()) {
        // In valid JSON these two stand only between tokens, where a space does as well.
        Some(_) => json_for_terminals(&json.replace(['\r', '\t'], " ")),
        None => json_for_terminals(json),
    }
}
