//! The journal: the one way into a run's log. It redacts each event, and counts what went wrong
//! for the summary at the end of the run.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::io;
use std::sync::{Arc, Mutex};

use common::lock;
use common::text::truncate_chars;
use netpolicy::Target;

use crate::chain::ChainHead;
use crate::event::{Action, Body, Network, Phase, Run};
use crate::writer::{FillLevel, Log};

/// The most entries in each collection of a [`Tally`]. The command controls what is counted, so
/// there must be a cap.
const MAX_TALLY_ENTRIES: usize = 1000;
/// A tool's name, its reason or a request is shortened to this length in a [`Tally`].
const MAX_TALLY_TEXT_LEN: usize = 200;

/// Removes secrets from text before the text is logged or shown.
pub trait Redact: Send + Sync {
    /// Replaces each secret in `text`.
    fn redact_for_log(&self, text: &mut String);
}

/// Why a network call is blocked. Its `Display` is the `reason` of the Blocked event.
pub trait BlockReason: Display {
    /// The deny rule that matched, if one did.
    fn rule(&self) -> Option<&str> {
        None
    }

    /// An allow rule that would let the call through, if there is one.
    fn suggestion(&self) -> Option<&str> {
        None
    }

    /// What else the user can do. It is printed as it is, so it must hold nothing that the command chose.
    fn hint(&self) -> Option<String> {
        None
    }

    /// True if the call went to the sandbox's own localhost or files, and is logged only because the host has a
    /// server there. A machine without that server would have refused it too.
    fn stayed_inside(&self) -> bool {
        false
    }
}

impl BlockReason for netpolicy::Refusal {
    fn rule(&self) -> Option<&str> {
        self.rule()
    }

    fn suggestion(&self) -> Option<&str> {
        self.suggestion()
    }
}

/// Why an allowed call could not be logged. Such a call is blocked.
#[derive(Clone, Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum LogRefusal {
    #[error("the log is full: raise max_size under [lens], and start a new run")]
    Full,
    #[error("the log cannot be written: {cause}")]
    Unwritable { cause: Arc<io::Error> },
}

impl BlockReason for LogRefusal {}

/// Writes a run's events to its log. Every part of the supervisor shares one journal.
pub struct Journal {
    log: Log,
    redactor: Arc<dyn Redact>,
    tally: Mutex<Tally>,
}

/// What went wrong, for the summary at the end of a run.
#[derive(Clone, Default)]
pub struct Tally {
    /// How many calls were blocked, including those that `calls` had no room for.
    pub total: u64,
    /// How many of those [stayed inside](BlockReason::stayed_inside).
    pub stayed_inside: u64,
    /// How many calls only `--learn` has let through.
    pub learned: u64,
    /// How often each kind of call was blocked.
    pub calls: BTreeMap<BlockedCall, u64>,
    /// For each `host:port` to which an allowed call failed or was broken off, the first cause.
    pub failures: BTreeMap<String, String>,
    /// For each request, as in `GET example.org:443/a`, how many responses had a secret scrubbed.
    pub scrubbed: BTreeMap<String, u64>,
    /// For each name under which issued tokens were stored, the hosts that may get them.
    pub issued: BTreeMap<String, Vec<String>>,
    /// The logins that their issuers have refused to refresh.
    pub ended_logins: BTreeSet<String>,
    /// Each `host:port` whose connection was reset before it had taken all that the command wrote.
    pub undelivered: BTreeSet<String>,
    /// The paths that appeared during the run, and were hidden.
    pub hidden: BTreeSet<String>,
    /// The read-only paths that were replaced during the run, and were made read-only again.
    pub refrozen: BTreeSet<String>,
    /// How many events the log did not take, and why it did not take the first.
    pub unlogged: Option<(u64, String)>,
}

/// A kind of blocked call. The summary has one line for each.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct BlockedCall {
    /// The host and port, or the name of the tool.
    pub destination: String,
    /// The event's `protocol`, or `tool`.
    pub protocol: String,
    /// Why the call was blocked.
    pub reason: String,
    /// An allow rule that would let the call through.
    pub suggestion: Option<String>,
    /// What else the user can do, such as make a masked key in the call work.
    pub hint: Option<String>,
}

impl Journal {
    /// Makes a journal that passes every event through `redactor` before `log` gets it.
    pub fn new(log: Log, redactor: Arc<dyn Redact>) -> Arc<Self> {
        Arc::new(Self { log, redactor, tally: Mutex::default() })
    }

    /// Removes from `text` the run's secrets, keys of known shapes and the policy's patterns.
    pub fn redact(&self, text: &mut String) {
        self.redactor.redact_for_log(text);
    }

    /// Redacts and logs one event, and returns its `seq`.
    pub fn record(&self, mut body: Body) -> io::Result<u64> {
        body.redact(|text| self.redact(text));
        self.count_event(&body);
        self.log.append(body).inspect_err(|error| self.count_unlogged(error, 1))
    }

    /// Logs several events with one write. A failure is only counted, so this is for events that no
    /// call waits on.
    pub fn record_all(&self, mut bodies: Vec<Body>) {
        for body in &mut bodies {
            body.redact(|text| self.redact(text));
        }
        let count = bodies.len() as u64;
        if count > 0
            && let Err(error) = self.log.append_all(bodies)
        {
            self.count_unlogged(&error, count);
        }
    }

    /// Logs a call as Allowed by `rule`, and returns the event and its `seq`. If the log cannot
    /// take the event, the call is counted as blocked and must not go on.
    pub fn record_allowed(&self, call: Network, rule: &str) -> Result<(Network, u64), LogRefusal> {
        let event = Network { action: Action::Allowed, rule: Some(rule.to_owned()), ..call };
        let refusal = if self.fill() > FillLevel::Normal {
            LogRefusal::Full
        } else {
            match self.record(Body::Network(event.clone())) {
                Ok(seq) => return Ok((event, seq)),
                Err(cause) => LogRefusal::Unwritable { cause: cause.into() },
            }
        };
        self.block(event, &refusal);
        Err(refusal)
    }

    /// Logs a call as Blocked. The call is blocked whether or not the log takes the event.
    pub fn block(&self, call: Network, refusal: &dyn BlockReason) {
        let reason = refusal.to_string();
        let call = Network { hint: call.hint.or_else(|| refusal.hint()), ..call };
        // A rule that has had a key redacted from it would allow nothing, so it is not suggested.
        let suggestion = refusal.suggestion().filter(|&rule| self.redacted(rule.into()) == rule);
        let kind = BlockedCall {
            destination: self.redacted(call.place()),
            protocol: call.protocol.clone(),
            reason: self.redacted(reason.clone()),
            suggestion: suggestion.map(Into::into),
            hint: call.hint.clone().map(|hint| self.redacted(hint)),
        };
        let count = call.count.unwrap_or(1);
        self.count_blocked(kind, count);
        if refusal.stayed_inside() {
            lock(&self.tally).stayed_inside += count;
        }
        let refused = BTreeSet::from_iter(call.secrets.into_iter().chain(call.unswapped));
        let _ = self.record(Body::Network(Network {
            action: Action::Blocked,
            reason: Some(reason),
            rule: refusal.rule().map(Into::into),
            suggestion: suggestion.map(Into::into),
            secrets: Vec::new(),
            unswapped: Vec::new(),
            refused: refused.into_iter().collect(),
            ..call
        }));
    }

    /// The log folds repeats of a Blocked event into one event with a count. This writes the folded
    /// events that have waited long enough, and should be called regularly.
    pub fn write_due_repeats(&self) {
        for error in self.log.flush_due_repeats() {
            self.count_unlogged(&error, 1);
        }
    }

    /// Writes the run's last event, and returns the end of the log's hash chain.
    pub fn close(&self, end: Run) -> ChainHead {
        for error in self.log.flush_all_repeats() {
            self.count_unlogged(&error, 1);
        }
        let unlogged = lock(&self.tally).unlogged.as_ref().map(|(count, _)| *count);
        let lost = [end.lost, unlogged].into_iter().flatten().reduce(u64::saturating_add);
        let calls = Some(self.log.calls());
        let _ = self.record(Body::Run(Run { phase: Phase::End, calls, lost, ..end }));
        self.log.chain_head()
    }

    /// How close the log is to its size limit.
    pub fn fill(&self) -> FillLevel {
        self.log.fill()
    }

    /// The most recent Blocked events.
    pub fn latest_blocked(&self) -> Vec<Body> {
        self.log.latest_blocked()
    }

    /// A copy of the counts so far.
    pub fn tally(&self) -> Tally {
        lock(&self.tally).clone()
    }

    /// Notes that an allowed request to `target`, a host or an MCP server, failed. Only the first cause is kept.
    pub fn count_failure(&self, target: &dyn Display, cause: &dyn Display) {
        let (target, cause) = (self.redacted(target.to_string()), self.redacted(cause.to_string()));
        let failures = &mut lock(&self.tally).failures;
        if failures.len() < MAX_TALLY_ENTRIES {
            failures.entry(target).or_insert(cause);
        }
    }

    /// Notes that `target` did not get all that the command wrote to it.
    pub fn count_undelivered(&self, target: &Target) {
        let target = self.redacted(target.to_string());
        insert_if_room(&mut lock(&self.tally).undelivered, target);
    }

    /// Counts a response to `call` from which a secret's value was scrubbed.
    pub fn count_scrubbed(&self, call: &Network) {
        let method = call.method.as_deref().unwrap_or_default();
        let path = call.path.as_deref().unwrap_or_default();
        let request = self.redacted(format!("{method} {}{path}", call.place()));
        add_if_room(
            &mut lock(&self.tally).scrubbed,
            truncate_chars(request, MAX_TALLY_TEXT_LEN),
            1,
        );
    }

    /// Notes that a response has issued tokens, which are stored under `name` and work at `hosts`.
    pub fn count_issued(&self, name: &str, hosts: &[String]) {
        let mut tally = lock(&self.tally);
        tally.ended_logins.remove(name);
        if tally.issued.len() < MAX_TALLY_ENTRIES {
            tally.issued.insert(name.into(), hosts.into());
        }
    }

    /// Notes that a login could not be refreshed, and must be made again.
    pub fn count_ended_login(&self, name: &str) {
        insert_if_room(&mut lock(&self.tally).ended_logins, name.into());
    }

    /// Counts a call that only `--learn` let through.
    pub fn count_learned(&self) {
        lock(&self.tally).learned += 1;
    }

    /// Takes back [`Journal::count_learned`], for a call that a later check blocked.
    pub fn uncount_learned(&self) {
        lock(&self.tally).learned -= 1;
    }

    /// Counts the tool and file events that the summary mentions.
    fn count_event(&self, body: &Body) {
        match body {
            Body::Tool(call) if call.action == Action::Blocked => {
                let kind = BlockedCall {
                    destination: truncate_chars(call.name(), MAX_TALLY_TEXT_LEN),
                    protocol: "tool".into(),
                    reason: truncate_chars(
                        call.reason.clone().unwrap_or_default(),
                        MAX_TALLY_TEXT_LEN,
                    ),
                    suggestion: None,
                    hint: None,
                };
                self.count_blocked(kind, 1);
            }
            Body::File(file) if file.op == "hide" => {
                insert_if_room(&mut lock(&self.tally).hidden, file.path.clone());
            }
            Body::File(file) if file.op == "freeze" => {
                insert_if_room(&mut lock(&self.tally).refrozen, file.path.clone());
            }
            _ => {}
        }
    }

    fn count_blocked(&self, kind: BlockedCall, count: u64) {
        let mut tally = lock(&self.tally);
        tally.total += count;
        add_if_room(&mut tally.calls, kind, count);
    }

    fn count_unlogged(&self, error: &io::Error, count: u64) {
        lock(&self.tally).unlogged.get_or_insert_with(|| (0, error.to_string())).0 += count;
    }

    fn redacted(&self, mut text: String) -> String {
        self.redact(&mut text);
        text
    }
}

fn insert_if_room(set: &mut BTreeSet<String>, entry: String) {
    if set.len() < MAX_TALLY_ENTRIES {
        set.insert(entry);
    }
}

fn add_if_room<K: Ord>(counts: &mut BTreeMap<K, u64>, key: K, count: u64) {
    if counts.len() < MAX_TALLY_ENTRIES || counts.contains_key(&key) {
        *counts.entry(key).or_default() += count;
    }
}
