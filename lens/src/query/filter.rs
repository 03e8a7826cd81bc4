//! Decides which events the user has asked for.

use std::path::Path;

use common::Interval;
use globset::{GlobBuilder, GlobMatcher};
use jiff::civil::{DateTime, Time};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use crate::event::Action;
use crate::reader::{EventHeader, time_of};

/// The kinds of event that a `result` ends.
const CALL_KINDS: [&str; 2] = ["network", "tool"];

const TIME_FORMS: &str = "a time ago such as 10m or 2d, or 14:30, 2026-01-05 or 2026-01-05T14:30Z";

/// The filters of `sandbox lens`, as the user typed them. An empty list accepts every event.
#[derive(Default)]
pub struct Criteria {
    /// Kinds of event, such as `network` or `file`.
    pub kind: Vec<String>,
    /// Only Allowed events, or only Blocked ones.
    pub action: Option<Action>,
    /// Hosts, with an optional port and `*` wildcards.
    pub host: Vec<String>,
    /// Names of secrets.
    pub secret: Vec<String>,
    /// Names of programs, or process IDs.
    pub process: Vec<String>,
    /// The earliest time: a time ago, a time of day or a date.
    pub since: Option<String>,
    /// The latest time, in the same forms.
    pub until: Option<String>,
}

/// Why a filter cannot be understood.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum FilterError {
    #[error("--host takes HOST, HOST:PORT or a pattern such as '*.example.com', not {0:?}")]
    Host(String),
    #[error("--since: expected {TIME_FORMS}, not {0:?}")]
    Since(String),
    #[error("--until: expected {TIME_FORMS}, not {0:?}")]
    Until(String),
}

/// Parsed [`Criteria`]. An event must pass every criterion that is given, and passes a list by
/// matching any of its values. The default filter accepts every event.
#[derive(Default)]
pub struct Filter {
    kinds: Vec<String>,
    action: Option<Action>,
    hosts: Vec<GlobMatcher>,
    secrets: Vec<String>,
    /// Each value as a name, and as a process ID if it is a number.
    processes: Vec<(String, Option<u32>)>,
    since: Option<Timestamp>,
    until: Option<Timestamp>,
    /// For [`Filter::may_match`]: a line that matches holds a word from each list.
    keywords: Vec<Vec<String>>,
}

impl Filter {
    /// Parses what the user has typed. A time such as `10m` is taken to count back from now.
    pub fn new(criteria: &Criteria) -> Result<Self, FilterError> {
        let host = |text: &String| host_glob(text).ok_or_else(|| FilterError::Host(text.clone()));
        let since =
            |text: &String| parse_time(text).ok_or_else(|| FilterError::Since(text.clone()));
        let until =
            |text: &String| parse_time(text).ok_or_else(|| FilterError::Until(text.clone()));
        let process =
            |text: &String| (text.rsplit('/').next().unwrap_or(text).into(), text.parse().ok());
        Ok(Self {
            kinds: criteria.kind.clone(),
            action: criteria.action,
            hosts: criteria.host.iter().map(host).collect::<Result<_, _>>()?,
            secrets: criteria.secret.clone(),
            processes: criteria.process.iter().map(process).collect(),
            since: criteria.since.as_ref().map(since).transpose()?,
            until: criteria.until.as_ref().map(until).transpose()?,
            keywords: keywords(criteria),
        })
    }

    /// Whether the filter accepts every event.
    pub fn is_empty(&self) -> bool {
        self.action.is_none() && self.tests_only_action()
    }

    /// Whether the filter asks for Blocked events, and has no other criterion.
    pub fn is_only_blocked(&self) -> bool {
        self.action == Some(Action::Blocked) && self.tests_only_action()
    }

    pub(super) fn passes_kind(&self, kind: &str) -> bool {
        is_empty_or_any(&self.kinds, |wanted| wanted == kind)
    }

    /// Whether the user has listed this kind. Unlike a test of an event, this is false if no kind
    /// is listed.
    pub fn names_kind(&self, kind: &str) -> bool {
        self.kinds.iter().any(|named| named == kind)
    }

    /// Whether events of this kind are calls whose follow-up events are needed.
    pub(super) fn tracks_calls_of(&self, kind: &str) -> bool {
        CALL_KINDS.contains(&kind) && (self.names_kind(kind) || !self.names_a_call_kind())
    }

    /// Whether the user has listed a kind of call. If so, only the results of that kind are wanted.
    pub(super) fn names_a_call_kind(&self) -> bool {
        CALL_KINDS.iter().any(|kind| self.names_kind(kind))
    }

    /// Whether the filter's time range starts after the log was last written, so that the log need
    /// not be read.
    pub(super) fn starts_after(&self, log: &Path) -> bool {
        let written = || Timestamp::try_from(log.metadata().ok()?.modified().ok()?).ok();
        // A file's modification time can lag behind the clock, so allow a second.
        let latest = || written()?.checked_add(SignedDuration::from_secs(1)).ok();
        self.since.is_some_and(|since| latest().is_some_and(|latest| latest < since))
    }

    /// A quick test of an unparsed line, several times faster than parsing. It is false only if the
    /// line cannot match. A `\u` escape could disguise a keyword, so a line with one always passes.
    pub(super) fn may_match(&self, line: &str) -> bool {
        let holds_any = |words: &Vec<String>| words.iter().any(|word| line.contains(word.as_str()));
        let is_timed = self.since.or(self.until).is_some();
        (!is_timed || time_of(line).is_none_or(|time| self.spans(time)))
            && (self.keywords.iter().all(holds_any) || line.contains("\\u"))
    }

    /// Tests the action, the time, the process and the host: all but the kind and the secret.
    pub(super) fn passes_fields(&self, event: &EventHeader) -> bool {
        let is_host = |glob: &GlobMatcher| {
            event.host.as_ref().is_some_and(|host| {
                let with_port = || event.port.filter(|_| glob.glob().glob().contains(':'));
                glob.is_match(host)
                    || with_port().is_some_and(|port| glob.is_match(format!("{host}:{port}")))
            })
        };
        let is_process = |(name, pid): &(String, Option<u32>)| {
            event.process.as_ref() == Some(name) || pid.is_some() && event.pid == *pid
        };
        self.action.is_none_or(|action| event.action == Some(action))
            && self.spans(event.time)
            && is_empty_or_any(&self.processes, is_process)
            && is_empty_or_any(&self.hosts, is_host)
    }

    pub(super) fn passes_secret(&self, event: &EventHeader) -> bool {
        let lists = [&event.secrets, &event.unswapped, &event.refused];
        is_empty_or_any(&self.secrets, |name| lists.iter().any(|names| names.contains(name)))
    }

    fn spans(&self, time: Timestamp) -> bool {
        self.since.is_none_or(|since| time >= since) && self.until.is_none_or(|until| time <= until)
    }

    fn tests_only_action(&self) -> bool {
        self.kinds.is_empty()
            && self.hosts.is_empty()
            && self.secrets.is_empty()
            && self.processes.is_empty()
            && self.since.or(self.until).is_none()
    }
}

/// Returns lists of words, such that a matching line holds at least one word of each list.
fn keywords(criteria: &Criteria) -> Vec<Vec<String>> {
    let quoted = |word: &str| format!("\"{word}\"");
    let mut lists = Vec::new();
    if !criteria.kind.is_empty() {
        // A result is found through its call.
        let kinds = criteria.kind.iter().flat_map(|kind| match kind.as_str() {
            "result" => CALL_KINDS.to_vec(),
            kind => vec![kind],
        });
        lists.push(kinds.map(quoted).collect());
    }
    if criteria.action == Some(Action::Blocked) {
        lists.push(vec![quoted("Blocked")]);
    }
    if !criteria.host.is_empty() {
        // Hosts are logged in lower case, except in a malformed DNS question.
        let hosts = criteria.host.iter().map(|host| longest_literal(host).to_lowercase());
        lists.push(hosts.chain([quoted("dns")]).collect());
    }
    if !criteria.secret.is_empty() {
        // Any network call may turn out, in its result, to have carried the secret in its body.
        let secrets = criteria.secret.iter().map(|name| longest_literal(name));
        lists.push(secrets.chain([quoted("network")]).collect());
    }
    if !criteria.process.is_empty() {
        lists.push(criteria.process.iter().map(|name| longest_literal(name)).collect());
    }
    lists
}

/// Returns the longest part of a pattern that a matching line must hold as it is. A pattern with
/// unusual characters gives the empty word, which is in every line.
fn longest_literal(pattern: &str) -> String {
    if !pattern.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_*:".contains(&byte)) {
        return String::new();
    }
    let parts = pattern.split(['*', ':']).map(|part| part.trim_matches('.'));
    parts.max_by_key(|part| part.len()).unwrap_or_default().to_owned()
}

fn is_empty_or_any<T>(values: &[T], test: impl FnMut(&T) -> bool) -> bool {
    values.is_empty() || values.iter().any(test)
}

fn host_glob(text: &str) -> Option<GlobMatcher> {
    if text.contains('/') {
        return None;
    }
    // Brackets enclose an IPv6 address here, and are no character class.
    let pattern = text.replace("**", "*").replace(['[', ']'], "");
    let glob = GlobBuilder::new(pattern.trim_end_matches('.')).case_insensitive(true).build();
    Some(glob.ok()?.compile_matcher())
}

/// Parses a timestamp with a zone, a local date or time, a time of today, or a time ago.
fn parse_time(text: &str) -> Option<Timestamp> {
    let (now, zone) = (Timestamp::now(), TimeZone::system());
    let today = || {
        let time = text.parse::<Time>().ok().filter(|_| text.contains(':'))?;
        Some(zone.to_datetime(now).date().to_datetime(time))
    };
    let local = || zone.to_timestamp(text.parse::<DateTime>().ok().or_else(today)?).ok();
    let ago = || now.checked_sub(text.parse::<Interval>().ok()?.0).ok();
    text.parse().ok().or_else(local).or_else(ago)
}
