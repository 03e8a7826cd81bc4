//! Which events the user has asked for.

use std::path::Path;

use anyhow::{Context, Result};
use common::Interval;
use globset::{GlobBuilder, GlobMatcher};
use jiff::civil::{DateTime, Time};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use crate::{Action, EventHeader};

/// The kinds of event that a `result` ends.
const CALLS: [&str; 2] = ["network", "tool"];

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

/// An event must pass each kind of test, by any of its values.
#[derive(Default)]
pub struct Filter {
    kinds: Vec<String>,
    action: Option<Action>,
    hosts: Vec<GlobMatcher>,
    secrets: Vec<String>,
    /// As a name, and as a pid.
    processes: Vec<(String, Option<u32>)>,
    since: Option<Timestamp>,
    until: Option<Timestamp>,
    /// A line that matches holds a word of each list.
    clues: Vec<Vec<String>>,
}

impl Filter {
    pub fn new(criteria: &Criteria) -> Result<Self> {
        let host = |text: &String| {
            let glob = text.replace("**", "*").replace(['[', ']'], "");
            let glob = GlobBuilder::new(glob.trim_end_matches('.')).case_insensitive(true).build();
            let glob = glob.ok().filter(|_| !text.contains('/')).map(|glob| glob.compile_matcher());
            glob.with_context(|| format!("--host takes HOST, HOST:PORT or a pattern such as '*.example.com', not {text:?}"))
        };
        Ok(Self {
            clues: clues(criteria),
            kinds: criteria.kind.clone(),
            action: criteria.action,
            hosts: criteria.host.iter().map(host).collect::<Result<_>>()?,
            secrets: criteria.secret.clone(),
            processes: criteria
                .process
                .iter()
                .map(|text| (text.rsplit('/').next().unwrap_or(text).into(), text.parse().ok()))
                .collect(),
            since: criteria.since.as_deref().map(moment).transpose().context("--since")?,
            until: criteria.until.as_deref().map(moment).transpose().context("--until")?,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.action.is_none() && self.is_only_action()
    }

    /// Whether all that it asks for is what was blocked.
    pub fn is_only_blocked(&self) -> bool {
        self.action == Some(Action::Blocked) && self.is_only_action()
    }

    pub fn wants_kind(&self, kind: &str) -> bool {
        any(&self.kinds, |own| own == kind)
    }

    pub fn names_kind(&self, kind: &str) -> bool {
        self.kinds.iter().any(|own| own == kind)
    }

    /// Whether events of this kind are calls whose results are of interest.
    pub fn follows(&self, kind: &str) -> bool {
        CALLS.contains(&kind) && (self.names_kind(kind) || !self.names_a_call())
    }

    /// Then a result is wanted only with a call of that kind.
    pub fn names_a_call(&self) -> bool {
        CALLS.iter().any(|kind| self.names_kind(kind))
    }

    /// Whether a log was last written before the time that is asked for.
    pub fn is_after(&self, log: &Path) -> bool {
        let written = || Timestamp::try_from(log.metadata().ok()?.modified().ok()?).ok();
        // A file's time lags the clock by a tick.
        let latest = || written()?.checked_add(SignedDuration::from_secs(1)).ok();
        self.since.is_some_and(|since| latest().is_some_and(|latest| latest < since))
    }

    /// A search is several times faster than parsing. Only an escape can disguise a word.
    pub fn may_match(&self, line: &str) -> bool {
        let holds_any = |words: &Vec<String>| words.iter().any(|word| line.contains(word.as_str()));
        let is_timed = self.since.or(self.until).is_some();
        (!is_timed || crate::reader::time_of(line).is_none_or(|time| self.spans(time)))
            && (self.clues.iter().all(holds_any) || line.contains("\\u"))
    }

    /// All the tests but those of kind and secret.
    pub fn admits(&self, event: &EventHeader) -> bool {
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
            && any(&self.processes, is_process)
            && any(&self.hosts, is_host)
    }

    pub fn has_secret(&self, event: &EventHeader) -> bool {
        let lists = [&event.secrets, &event.unswapped, &event.refused];
        any(&self.secrets, |name| lists.iter().any(|names| names.contains(name)))
    }

    fn spans(&self, time: Timestamp) -> bool {
        self.since.is_none_or(|since| time >= since) && self.until.is_none_or(|until| time <= until)
    }

    fn is_only_action(&self) -> bool {
        let counts = [self.kinds.len(), self.hosts.len(), self.secrets.len(), self.processes.len()];
        counts == [0; 4] && self.since.or(self.until).is_none()
    }
}

fn clues(criteria: &Criteria) -> Vec<Vec<String>> {
    let only_blocked = criteria.action == Some(Action::Blocked);
    // A value with other characters is no clue, and the empty word is in every line.
    let longest_part = |text: &String| {
        let is_plain =
            text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_*:".contains(&byte));
        let parts = text.split(['*', ':']).map(|part| part.trim_matches('.')).filter(|_| is_plain);
        parts.max_by_key(|part| part.len()).unwrap_or_default().to_owned()
    };
    let with = |words: Vec<String>, more: &str| {
        [words.clone(), words.first().map(|_| more.into()).into_iter().collect()].concat()
    };
    // A result is found through its call, and so is a secret in a body.
    let kinds = criteria.kind.iter().flat_map(|kind| match kind.as_str() {
        "result" => CALLS.to_vec(),
        kind => vec![kind],
    });
    let lists = [
        kinds.map(|kind| format!("\"{kind}\"")).collect(),
        only_blocked.then(|| "\"Blocked\"".into()).into_iter().collect(),
        // Only a malformed DNS question keeps its case.
        with(
            criteria.host.iter().map(|host| longest_part(host).to_lowercase()).collect(),
            "\"dns\"",
        ),
        with(criteria.secret.iter().map(longest_part).collect(), "\"network\""),
        criteria.process.iter().map(longest_part).collect(),
    ];
    lists.into_iter().filter(|words| !words.is_empty()).collect()
}

fn any<T>(values: &[T], test: impl FnMut(&T) -> bool) -> bool {
    values.is_empty() || values.iter().any(test)
}

fn moment(text: &str) -> Result<Timestamp> {
    let (now, zone) = (Timestamp::now(), TimeZone::system());
    let today = || {
        text.parse::<Time>()
            .ok()
            .filter(|_| text.contains(':'))
            .map(|time| zone.to_datetime(now).date().to_datetime(time))
    };
    let local = || zone.to_timestamp(text.parse::<DateTime>().ok().or_else(today)?).ok();
    let ago = || now.checked_sub(text.parse::<Interval>().ok()?.0).ok();
    let moment = text.parse().ok().or_else(local).or_else(ago);
    moment.with_context(|| format!("expected a time ago such as 10m or 2d, or 14:30, 2026-01-05 or 2026-01-05T14:30Z, not {text:?}"))
}
