//! The journal: the one way into a run's log. It redacts each event, and counts what was blocked.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::{Arc, Mutex};

use common::lock;
use netpolicy::{Refusal, Target};

use crate::chain::ChainHead;
use crate::event::{Action, Body, Network, Phase, Run};
use crate::log::{FillLevel, Log};

/// Removes secrets from text before the text is logged or shown.
pub trait Redact: Send + Sync {
    /// Replaces each secret in `text`.
    fn redact_for_log(&self, text: &mut String);
}

const MOST_KINDS_TALLIED: usize = 1000;

pub struct Journal {
    log: Log,
    redactor: Arc<dyn Redact>,
    tally: Mutex<Tally>,
}

/// What went wrong, for the summary at the end of a run.
#[derive(Clone, Default)]
pub struct Tally {
    pub total: u64,
    /// The calls that only learning has let through.
    pub learned: u64,
    pub calls: BTreeMap<BlockedCall, u64>,
    /// Allowed requests that got a 502 or were broken off: the first cause for each host and port.
    pub failures: BTreeMap<String, String>,
    /// How many responses to each request have lost a secret's value, as in `GET example.org:443/a`.
    pub scrubbed: BTreeMap<String, u64>,
    /// The hosts whose connection was reset before they had taken all that the command wrote.
    pub undelivered: BTreeSet<String>,
    /// Paths that appeared during the run, and were hidden.
    pub hidden: BTreeSet<String>,
    /// Read-only paths that were replaced during the run.
    pub refrozen: BTreeSet<String>,
    /// How many events the log did not take, and why it did not take the first.
    pub unlogged: Option<(u64, String)>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct BlockedCall {
    pub place: String,
    pub protocol: String,
    pub reason: String,
    pub suggestion: Option<String>,
}

impl Journal {
    pub fn new(log: Log, redactor: Arc<dyn Redact>) -> Arc<Self> {
        Arc::new(Self { log, redactor, tally: Mutex::default() })
    }

    /// Takes the run's values, keys of known shapes and the policy's patterns out of `text`.
    pub fn redact(&self, text: &mut String) {
        self.redactor.redact_for_log(text);
    }

    pub fn record(&self, mut body: Body) -> io::Result<u64> {
        body.redact(|text| self.redact(text));
        if let Body::Tool(call) = &body
            && call.action == Action::Blocked
        {
            let brief = |text| common::text::shortened(text, 200);
            let (place, reason) =
                (brief(call.name()), brief(call.reason.clone().unwrap_or_default()));
            self.count(BlockedCall { place, protocol: "tool".into(), reason, suggestion: None }, 1);
        }
        if let Body::File(file) = &body
            && matches!(&*file.op, "hide" | "freeze")
        {
            let tally = &mut *lock(&self.tally);
            let paths = if file.op == "hide" { &mut tally.hidden } else { &mut tally.refrozen };
            paths.extend((paths.len() < MOST_KINDS_TALLIED).then(|| file.path.clone()));
        }
        self.log.append(body).inspect_err(|error| self.count_unlogged(error))
    }

    /// For events that no call waits on.
    pub fn record_all(&self, mut bodies: Vec<Body>) {
        bodies.iter_mut().for_each(|body| body.redact(|text| self.redact(text)));
        let count = bodies.len();
        if count > 0
            && let Err(error) = self.log.append_all(bodies)
        {
            (0..count).for_each(|_| self.count_unlogged(&error));
        }
    }

    /// Writes the folded repeats that are due.
    pub fn settle(&self) {
        self.log.settle(false).iter().for_each(|error| self.count_unlogged(error));
    }

    pub fn fill(&self) -> FillLevel {
        self.log.fill()
    }

    /// Writes the run's last event, and returns the end of the chain.
    pub fn close(&self, end: Run) -> ChainHead {
        self.log.settle(true).iter().for_each(|error| self.count_unlogged(error));
        let unlogged = lock(&self.tally).unlogged.as_ref().map(|(count, _)| *count);
        let lost = [end.lost, unlogged].into_iter().flatten().reduce(u64::saturating_add);
        let _ = self.record(Body::Run(Run {
            phase: Phase::End,
            calls: Some(self.log.calls()),
            lost,
            ..end
        }));
        self.log.seal()
    }

    /// Logs a Blocked call. It is blocked whether or not the log takes the event.
    pub fn block(&self, call: Network, refusal: &Refusal) {
        let Refusal { reason, rule, mut suggestion } = refusal.clone();
        // A rule with a key taken out of it would allow nothing.
        suggestion.take_if(|rule| {
            let whole = rule.clone();
            self.redact(rule);
            *rule != whole
        });
        let mut kind = BlockedCall {
            place: call.place(),
            protocol: call.protocol.clone(),
            reason: reason.clone(),
            suggestion: suggestion.clone(),
        };
        [&mut kind.place, &mut kind.reason].into_iter().for_each(|text| self.redact(text));
        self.count(kind, call.count.unwrap_or(1));
        let refused = BTreeSet::from_iter(call.secrets.into_iter().chain(call.unswapped));
        let _ = self.record(Body::Network(Network {
            action: Action::Blocked,
            reason: Some(reason),
            rule,
            suggestion,
            secrets: Vec::new(),
            unswapped: Vec::new(),
            refused: refused.into_iter().collect(),
            ..call
        }));
    }

    pub fn latest_blocked(&self) -> Vec<Body> {
        self.log.latest_blocked()
    }

    pub fn tally(&self) -> Tally {
        lock(&self.tally).clone()
    }

    pub fn count_failure(&self, target: &Target, cause: &str) {
        let mut texts = [target.to_string(), cause.to_owned()];
        texts.iter_mut().for_each(|text| self.redact(text));
        let ([place, cause], mut tally) = (texts, lock(&self.tally));
        if tally.failures.len() < MOST_KINDS_TALLIED {
            tally.failures.entry(place).or_insert(cause);
        }
    }

    pub fn count_undelivered(&self, target: &Target) {
        let mut place = target.to_string();
        self.redact(&mut place);
        let places = &mut lock(&self.tally).undelivered;
        places.extend((places.len() < MOST_KINDS_TALLIED).then_some(place));
    }

    pub fn count_scrubbed(&self, call: &Network) {
        let [method, path] =
            [&call.method, &call.path].map(|text| text.as_deref().unwrap_or_default());
        let mut request = format!("{method} {}{path}", call.place());
        self.redact(&mut request);
        let (request, requests) =
            (common::text::shortened(request, 200), &mut lock(&self.tally).scrubbed);
        if requests.len() < MOST_KINDS_TALLIED || requests.contains_key(&request) {
            *requests.entry(request).or_default() += 1;
        }
    }

    fn count(&self, kind: BlockedCall, count: u64) {
        let mut tally = lock(&self.tally);
        tally.total += count;
        if tally.calls.len() < MOST_KINDS_TALLIED || tally.calls.contains_key(&kind) {
            *tally.calls.entry(kind).or_default() += count;
        }
    }

    fn count_unlogged(&self, error: &io::Error) {
        lock(&self.tally).unlogged.get_or_insert((0, error.to_string())).0 += 1;
    }

    /// Counts a call that only `--learn` let through.
    pub fn count_learned(&self) {
        lock(&self.tally).learned += 1;
    }

    /// Takes back [`Journal::count_learned`], for a call that a later check blocked.
    pub fn uncount_learned(&self) {
        lock(&self.tally).learned -= 1;
    }

    /// Logs an Allowed call, and returns the event and its `seq`. If the log cannot take the event,
    /// the call is refused: nothing may leave unlogged.
    pub fn record_allowed(&self, call: Network, rule: &str) -> Result<(Network, u64), Refusal> {
        let event = Network { action: Action::Allowed, rule: Some(rule.to_owned()), ..call };
        if self.fill() > FillLevel::Normal {
            let refusal =
                Refusal::new("the log is full: raise max_size under [lens], and start a new run");
            self.block(event, &refusal);
            return Err(refusal);
        }
        match self.record(Body::Network(event.clone())) {
            Ok(seq) => Ok((event, seq)),
            Err(error) => {
                let refusal = Refusal::new(format!("the log cannot be written: {error}"));
                self.block(event, &refusal);
                Err(refusal)
            }
        }
    }
}
