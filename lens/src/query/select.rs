//! Reads a log through a filter, and connects each call with what is logged about it later.
//!
//! A call's *follow-up* is the later event that names the call in `of`: either its `result`, or a Blocked
//! event that overrules it. A result has no host or process of its own, so a filter can find it only
//! through its call.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use super::filter::Filter;
use super::logs::{ReadError, open, unreadable};
use crate::event::{Action, Event};
use crate::reader::{EventHeader, Reader};

const FOLLOW_INTERVAL: Duration = Duration::from_millis(100);
/// How many calls may wait for their follow-up. Past that, the oldest is forgotten.
const MAX_OPEN_CALLS: usize = 8192;

/// How far [`select`] reads.
#[derive(Clone, Copy, PartialEq)]
pub enum Until {
    /// To the present end of the file.
    EndOfFile,
    /// Until the run ends, waiting for more events while it lasts.
    EndOfRun,
}

/// An event that may be of interest. Its fields say whether it is.
pub struct Candidate<'a> {
    /// The event's most often needed fields.
    pub header: EventHeader,
    /// Whether the event passes the filter.
    pub is_match: bool,
    /// Whether the event ends or overrules a call that has passed the filter.
    pub is_follow_up: bool,
    /// The call that this event ends, if that call passes the filter only now.
    pub late_call: Option<Box<LateCall>>,
    reader: &'a Reader,
    path: &'a Path,
}

/// A call that passes a filter for a secret only once its result is known, because the secret was
/// first swapped in while the body was streamed.
pub struct LateCall {
    /// The call's event.
    pub event: Event,
    /// The call's line, safe to print.
    pub json: String,
}

/// Reads the candidates of one log, in order.
pub(super) struct Selector<'a> {
    reader: Reader,
    path: &'a Path,
    filter: &'a Filter,
    /// A line that holds this JSON string is a candidate even if it cannot match.
    also: Option<String>,
    /// The calls that await their follow-up, by `seq`.
    open_calls: BTreeMap<u64, OpenCall>,
}

enum OpenCall {
    Matched,
    /// The call passes all of the filter but the test for a secret.
    LacksSecret(Box<LateCall>),
}

/// Calls `visit` with each candidate of a log, and with `None` each time that it reaches the end of
/// the file. An error from `visit` ends the reading, and is returned unchanged.
pub fn select<E: From<ReadError>>(
    path: &Path,
    filter: &Filter,
    until: Until,
    mut visit: impl FnMut(Option<Candidate<'_>>) -> Result<(), E>,
) -> Result<(), E> {
    let mut selector = Selector::open(path, filter)?;
    loop {
        // Ask before reading. Otherwise the run could write more and end after our last read.
        let expects_more =
            until == Until::EndOfRun && selector.reader.is_live().map_err(unreadable(path))?;
        while let Some(candidate) = selector.next_candidate()? {
            visit(Some(candidate))?;
        }
        visit(None)?;
        if !expects_more {
            return Ok(());
        }
        std::thread::sleep(FOLLOW_INTERVAL);
    }
}

/// Whether any event of a log passes the filter. A log counts only as far as it can be read.
pub fn has_match(log: &Path, filter: &Filter) -> bool {
    if filter.is_empty() {
        return true;
    }
    if filter.starts_after(log) {
        return false;
    }
    let Ok(mut selector) = Selector::open(log, filter) else { return false };
    while let Ok(Some(candidate)) = selector.next_candidate() {
        if candidate.is_match || candidate.late_call.is_some() {
            return true;
        }
    }
    false
}

impl Candidate<'_> {
    /// Parses the whole event.
    pub fn event(&self) -> Result<Event, ReadError> {
        self.reader.event(&self.header).map_err(unreadable(self.path))
    }

    /// The event's line, safe to print.
    pub fn json(&self) -> String {
        self.reader.json()
    }
}

impl<'a> Selector<'a> {
    pub fn open(path: &'a Path, filter: &'a Filter) -> Result<Self, ReadError> {
        Ok(Self { reader: open(path)?, path, filter, also: None, open_calls: BTreeMap::new() })
    }

    /// Also makes a candidate of every event that has `word` as a key or a value.
    pub fn including(self, word: &str) -> Self {
        Self { also: Some(format!("\"{word}\"")), ..self }
    }

    /// Returns `None` at the present end of the file.
    pub fn next_candidate(&mut self) -> Result<Option<Candidate<'_>>, ReadError> {
        let Some(header) = self.next_header()? else { return Ok(None) };
        let filter = self.filter;
        let is_result = header.kind == "result";
        let passes_fields = filter.passes_fields(&header);
        let has_secret = filter.passes_secret(&header);
        // Under `--kind network,result`, a tool's result is not wanted. Only its call can tell.
        let depends_on_call = is_result && filter.names_a_call_kind();
        let is_match =
            passes_fields && has_secret && filter.passes_kind(&header.kind) && !depends_on_call;
        let (reader, path) = (&self.reader, self.path);
        let mut candidate =
            Candidate { header, is_match, is_follow_up: false, late_call: None, reader, path };

        let header = &candidate.header;
        let is_tracked_call = passes_fields
            && header.action == Some(Action::Allowed)
            && filter.tracks_calls_of(&header.kind);
        match header.of.and_then(|call| self.open_calls.remove(&call)) {
            Some(OpenCall::Matched) => candidate.is_follow_up = true,
            Some(OpenCall::LacksSecret(call)) if has_secret => {
                candidate.is_follow_up = true;
                candidate.late_call = filter.passes_kind("network").then_some(call);
            }
            None if is_tracked_call => {
                let call = if has_secret {
                    OpenCall::Matched
                } else {
                    let call = LateCall { event: candidate.event()?, json: candidate.json() };
                    OpenCall::LacksSecret(Box::new(call))
                };
                self.open_calls.insert(header.seq, call);
                if self.open_calls.len() > MAX_OPEN_CALLS {
                    self.open_calls.pop_first();
                }
            }
            Some(OpenCall::LacksSecret(_)) | None => {}
        }
        candidate.is_match |= candidate.is_follow_up && is_result && filter.names_kind("result");
        Ok(Some(candidate))
    }

    /// Skips, without parsing them, the lines that can be neither a match nor a follow-up.
    fn next_header(&mut self) -> Result<Option<EventHeader>, ReadError> {
        let wants_follow_ups = !self.open_calls.is_empty() || self.filter.names_kind("result");
        let may_matter = |line: &str| {
            self.filter.may_match(line)
                || wants_follow_ups && line.contains("\"of\"")
                || self.also.as_deref().is_some_and(|word| line.contains(word))
        };
        self.reader.next_header_where(may_matter).map_err(unreadable(self.path))
    }
}

#[cfg(test)]
mod tests {
    use tempfile::NamedTempFile;

    use super::*;
    use crate::event::{Body, Network, Outcome};
    use crate::query::Criteria;
    use crate::writer::Log;

    /// A call to `a.example` whose body carried the secret `KEY`, and that call's result.
    fn log_of_one_call() -> NamedTempFile {
        let file = NamedTempFile::new().unwrap();
        let log = Log::new(file.reopen().unwrap(), "run".into()).unwrap();
        let host = Some("a.example".into());
        let call = Network { action: Action::Allowed, host, ..Network::default() };
        let of = log.append(Body::Network(call)).unwrap();
        let result = Outcome { of, secrets: vec!["KEY".into()], ..Outcome::default() };
        log.append(Body::Result(result)).unwrap();
        file
    }

    #[test]
    fn a_call_is_found_by_a_secret_that_only_its_result_names() {
        let log = log_of_one_call();
        let has_call_with = |secret: &str| {
            let (kind, secret) = (vec!["network".into()], vec![secret.into()]);
            let filter = Filter::new(&Criteria { kind, secret, ..Criteria::default() }).unwrap();
            has_match(log.path(), &filter)
        };
        assert!(has_call_with("KEY"));
        assert!(!has_call_with("OTHER"));
    }

    #[test]
    fn the_visitors_error_ends_the_reading_and_keeps_its_type() {
        let (log, mut visits) = (log_of_one_call(), 0);
        let outcome: Result<(), Box<dyn std::error::Error>> =
            select(log.path(), &Filter::default(), Until::EndOfFile, |_| {
                visits += 1;
                Err(std::io::Error::from(std::io::ErrorKind::BrokenPipe).into())
            });
        let error = outcome.unwrap_err().downcast::<std::io::Error>().unwrap();
        assert_eq!((error.kind(), visits), (std::io::ErrorKind::BrokenPipe, 1));
    }
}
