//! Only a logged decision yields the [`Permit`] that dialling needs.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::Instant;

use common::lock;
use lens::{Actor, Body, Journal, Network, Outcome};
use netpolicy::{Grant, Refusal, Rule, Target};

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

/// Logs a call that goes nowhere, and so gets no permit. What it returns logs the status.
pub(crate) fn rehearse(journal: &Journal, call: Network) -> Result<impl FnOnce(u16), Refusal> {
    let (_, of) = journal.record_allowed(call, "rehearsal")?;
    Ok(move |status| {
        let outcome = Outcome { of, status: Some(status), ..Outcome::default() };
        let _ = journal.record(Body::Result(outcome));
    })
}

impl<'a> Undecided<'a> {
    pub fn new(journal: &'a Journal, event: Network, question: Option<Rule>) -> Self {
        Self { journal, event: Some(event), question }
    }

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
    /// Logs the call as Allowed. This is the only way to get a permit.
    pub fn issue(journal: &Arc<Journal>, call: Network, grant: Grant) -> Result<Self, Refusal> {
        let call = Network { suggestion: grant.suggestion(), ..call };
        let (event, seq) = journal.record_allowed(call, grant.rule())?;
        if grant.is_learned() {
            journal.count_learned();
        }
        let (journal, started) = (journal.clone(), Instant::now());
        let (outcome, revoked, stopped) = Default::default();
        Ok(Self { journal, grant, event, seq, started, outcome, revoked, stopped })
    }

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
            self.journal.uncount_learned();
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
