//! The way into the log. Only a logged decision yields the [`Permit`] that dialling needs.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::Instant;

use lens::{Action, Actor, Body, Fill, Log, Network, Outcome, Phase, Run, Seal};
use netpolicy::{Grant, Refusal, Rule, Target};
use secrets::Vault;

use crate::lock;

const MOST_KINDS_TALLIED: usize = 1000;

pub struct Journal {
    log: Log,
    vault: Arc<Vault>,
    withheld: OnceLock<Arc<Vault>>,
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

/// An Allowed call that is in the log. Dropping it logs how the call ended.
pub(crate) struct Permit {
    journal: Arc<Journal>,
    grant: Grant,
    event: Network,
    seq: u64,
    started: Instant,
    outcome: Mutex<Outcome>,
    revoked: Mutex<bool>,
    stopped: OnceLock<Refusal>,
}

/// A request that is being read or decided on. Dropping it logs that its client has left.
pub(crate) struct Undecided<'a> {
    journal: &'a Journal,
    event: Option<Network>,
    /// What a person is asked to allow for it.
    question: Option<Rule>,
}

impl Journal {
    pub fn new(log: Log, vault: Arc<Vault>) -> Arc<Self> {
        Arc::new(Self { log, vault, withheld: OnceLock::new(), tally: Mutex::default() })
    }

    /// Adds the secrets that the sandbox has not even a placeholder for. Only the first counts.
    pub fn redact_too(&self, withheld: Arc<Vault>) {
        let _ = self.withheld.set(withheld);
    }

    /// Takes the run's values, keys of known shapes and the policy's patterns out of `text`.
    pub fn redact(&self, text: &mut String) {
        self.withheld.get().inspect(|vault| vault.redact(text));
        self.vault.redact_all(text);
    }

    pub fn record(&self, mut body: Body) -> io::Result<u64> {
        body.redact(|text| self.redact(text));
        if let Body::Tool(call) = &body
            && call.action == Action::Blocked
        {
            let brief = |text| lens::table::shortened(text, 200);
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

    pub fn fill(&self) -> Fill {
        self.log.fill()
    }

    /// Writes the run's last event, and returns the end of the chain.
    pub fn close(&self, end: Run) -> Seal {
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

    pub(crate) fn count_failure(&self, target: &Target, cause: &str) {
        let mut texts = [target.to_string(), cause.to_owned()];
        texts.iter_mut().for_each(|text| self.redact(text));
        let ([place, cause], mut tally) = (texts, lock(&self.tally));
        if tally.failures.len() < MOST_KINDS_TALLIED {
            tally.failures.entry(place).or_insert(cause);
        }
    }

    pub(crate) fn count_undelivered(&self, target: &Target) {
        let mut place = target.to_string();
        self.redact(&mut place);
        let places = &mut lock(&self.tally).undelivered;
        places.extend((places.len() < MOST_KINDS_TALLIED).then_some(place));
    }

    fn count_scrubbed(&self, call: &Network) {
        let [method, path] =
            [&call.method, &call.path].map(|text| text.as_deref().unwrap_or_default());
        let mut request = format!("{method} {}{path}", call.place());
        self.redact(&mut request);
        let (request, requests) =
            (lens::table::shortened(request, 200), &mut lock(&self.tally).scrubbed);
        if requests.len() < MOST_KINDS_TALLIED || requests.contains_key(&request) {
            *requests.entry(request).or_default() += 1;
        }
    }

    /// No log, no call.
    pub(crate) fn allow(self: &Arc<Self>, call: Network, grant: Grant) -> Result<Permit, Refusal> {
        let (event, seq) =
            self.record_allowed(Network { suggestion: grant.suggestion(), ..call }, grant.rule())?;
        if grant.is_learned() {
            lock(&self.tally).learned += 1;
        }
        let (journal, started) = (self.clone(), Instant::now());
        let (outcome, revoked, stopped) = Default::default();
        Ok(Permit { journal, grant, event, seq, started, outcome, revoked, stopped })
    }

    /// Logs a call that goes nowhere, and so gets no permit. What it returns logs the status.
    pub(crate) fn rehearse(&self, call: Network) -> Result<impl FnOnce(u16), Refusal> {
        let (_, of) = self.record_allowed(call, "rehearsal")?;
        Ok(move |status| {
            let _ = self.record(Body::Result(Outcome {
                of,
                status: Some(status),
                ..Outcome::default()
            }));
        })
    }

    pub(crate) fn undecided(&self, event: Network, question: Option<Rule>) -> Undecided<'_> {
        Undecided { journal: self, event: Some(event), question }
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

    fn record_allowed(&self, call: Network, rule: &str) -> Result<(Network, u64), Refusal> {
        let event = Network { action: Action::Allowed, rule: Some(rule.to_owned()), ..call };
        if self.fill() > Fill::Roomy {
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

impl Undecided<'_> {
    pub fn into_event(mut self) -> Network {
        self.event.take().unwrap_or_default()
    }
}

impl Drop for Undecided<'_> {
    fn drop(&mut self) {
        if let Some(event) = self.event.take() {
            let reason = match self.question {
                Some(_) => "the client left before an answer came",
                None => "the client left before the request could be sent",
            };
            let suggestion = self.question.as_ref().map(Rule::to_string);
            self.journal.block(event, &Refusal { suggestion, ..Refusal::new(reason) });
        }
    }
}

/// The start of an event about `target`.
pub(crate) fn call(protocol: &str, target: &Target, actor: &Actor) -> Network {
    let (host, port) = (Some(target.host.to_string()), Some(target.port));
    Network {
        protocol: protocol.to_owned(),
        host,
        port,
        actor: actor.clone(),
        ..Network::default()
    }
}

impl Permit {
    pub fn grant(&self) -> &Grant {
        &self.grant
    }

    pub fn outcome(&self) -> MutexGuard<'_, Outcome> {
        lock(&self.outcome)
    }

    /// The first error is the cause, and later ones its effects.
    pub fn fail(&self, error: impl ToString) {
        self.outcome().error.get_or_insert_with(|| error.to_string());
    }

    /// The same for a response that has begun. Its client learns no cause, so the summary has it.
    pub fn break_off(&self, cause: String) {
        if self.outcome().error.is_none() && self.stopped.get().is_none() {
            self.journal.count_failure(self.grant.target(), &cause);
        }
        self.fail(cause);
    }

    /// The same for a request whose client has left in the middle of its body.
    pub fn lose_upload(&self, cause: &str) {
        let (status, sent) = {
            let outcome = self.outcome();
            (outcome.status, outcome.bytes_sent)
        };
        if status.is_none() {
            let cause = format!("the command broke off its request after {sent} bytes of the body");
            self.journal.count_failure(self.grant.target(), &cause);
        }
        self.fail(cause);
    }

    pub fn count_scrubs(&self, count: u64) {
        self.outcome().scrubbed = Some(count).filter(|&count| count > 0);
    }

    /// Notes the secrets that were first swapped after the call was logged.
    pub fn add_secrets(&self, mut all: Vec<String>) {
        all.retain(|name| !self.event.secrets.contains(name));
        self.outcome().secrets = all;
    }

    /// Logs that the rest of a call under way is blocked, and returns the error that ends it.
    pub fn stop(&self, refusal: &Refusal) -> io::Error {
        self.stop_carrying(self.event.unswapped.clone(), refusal)
    }

    /// The same, when its body has shown which secrets' placeholders it carries.
    pub fn stop_carrying(&self, unswapped: Vec<String>, refusal: &Refusal) -> io::Error {
        let event = Network { unswapped, ..self.event.clone() };
        self.journal.block(event, self.stopped.get_or_init(|| refusal.clone()));
        io::Error::other(refusal.reason.clone())
    }

    pub fn stopped(&self) -> Option<Refusal> {
        self.stopped.get().cloned()
    }

    /// Logs that a later check has stopped the call before it reached its host.
    pub fn revoke(&self, refusal: &Refusal) {
        *lock(&self.revoked) = true;
        if self.grant.is_learned() {
            lock(&self.journal.tally).learned -= 1;
        }
        self.journal.block(Network { of: Some(self.seq), ..self.event.clone() }, refusal);
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if !*lock(&self.revoked) {
            let duration_ms = self.started.elapsed().as_millis() as u64;
            let mut outcome = Outcome { of: self.seq, duration_ms, ..self.outcome().clone() };
            outcome.error = self.stopped.take().map(|refusal| refusal.reason).or(outcome.error);
            if outcome.scrubbed.is_some() {
                self.journal.count_scrubbed(&self.event);
            }
            let _ = self.journal.record(Body::Result(outcome));
        }
    }
}
