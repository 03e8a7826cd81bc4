//! The [`Permit`] that dialling needs. Only a decision that is in the log yields one.

use std::fmt::Display;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::Instant;

use common::lock;
use lens::{Actor, Body, Journal, Network, Outcome};
use netpolicy::{Grant, Target};

use crate::error::{Failure, Refusal};

/// Proof that a call is allowed and that its Allowed event is in the log. It collects how the call
/// goes, and logs that as a Result event when it is dropped.
pub(crate) struct Permit {
    journal: Arc<Journal>,
    grant: Grant,
    /// The Allowed event, and its position in the log.
    event: Network,
    seq: u64,
    started: Instant,
    outcome: Mutex<Outcome>,
    is_revoked: AtomicBool,
    stopped_by: OnceLock<Refusal>,
}

/// The fields that every event about a call to `target` has.
pub(crate) fn network_event(protocol: &str, target: &Target, caller: &Actor) -> Network {
    Network {
        protocol: protocol.to_owned(),
        host: Some(target.host.to_string()),
        port: Some(target.port),
        actor: caller.clone(),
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
        let (outcome, is_revoked, stopped_by) = Default::default();
        Ok(Self { journal, grant, event, seq, started, outcome, is_revoked, stopped_by })
    }

    pub fn grant(&self) -> &Grant {
        &self.grant
    }

    pub fn target(&self) -> &Target {
        self.grant.target()
    }

    /// The Result event so far.
    pub fn outcome(&self) -> MutexGuard<'_, Outcome> {
        lock(&self.outcome)
    }

    /// Notes an error for the Result event. Only the first is kept: later ones are its effects.
    pub fn fail(&self, error: impl Display) {
        self.outcome().error.get_or_insert_with(|| error.to_string());
    }

    /// Notes an upstream error. A refusal needs no note, as it has an event of its own.
    pub fn note_failure(&self, failure: &Failure) {
        if let Failure::Upstream(error) = failure {
            self.fail(error);
        }
    }

    /// Notes an error in a response that has begun. The client cannot be told the cause any more,
    /// so the run's summary has it.
    pub fn fail_response(&self, cause: impl Display) {
        if self.outcome().error.is_none() && self.stopped_by.get().is_none() {
            self.journal.count_failure(self.target(), &cause);
        }
        self.fail(cause);
    }

    /// Notes that the client has left in the middle of its request's body.
    pub fn fail_upload(&self, cause: impl Display) {
        let (status, sent) = {
            let outcome = self.outcome();
            (outcome.status, outcome.bytes_sent)
        };
        if status.is_none() {
            let summary =
                format!("the command broke off its request after {sent} bytes of the body");
            self.journal.count_failure(self.target(), &summary);
        }
        self.fail(cause);
    }

    /// Notes for the run's summary that the host did not get all that the command wrote.
    pub fn count_undelivered(&self) {
        self.journal.count_undelivered(self.target());
    }

    /// Sets how many secret values have been scrubbed from the response so far.
    pub fn set_scrub_count(&self, count: u64) {
        self.outcome().scrubbed = Some(count).filter(|&count| count > 0);
    }

    /// Takes the names of all the secrets swapped so far, and notes those that the Allowed event
    /// does not have.
    pub fn note_swapped(&self, mut names: Vec<String>) {
        names.retain(|name| !self.event.secrets.contains(name));
        self.outcome().secrets = names;
    }

    /// Logs that the rest of a call under way is blocked, and returns the error that ends the call.
    pub fn stop(&self, refusal: &Refusal) -> io::Error {
        self.stop_with_unswapped(self.event.unswapped.clone(), refusal)
    }

    /// Like [`Permit::stop`], when the body has shown which secrets' placeholders the call carries.
    pub fn stop_with_unswapped(&self, unswapped: Vec<String>, refusal: &Refusal) -> io::Error {
        let event = Network { unswapped, ..self.event.clone() };
        self.journal.block(event, self.stopped_by.get_or_init(|| refusal.clone()));
        io::Error::other(refusal.clone())
    }

    /// The refusal that has stopped the call, if one has.
    pub fn stopped_by(&self) -> Option<Refusal> {
        self.stopped_by.get().cloned()
    }

    /// Logs that a later check has blocked the call before it reached its host. The call then gets
    /// no Result event.
    pub fn revoke(&self, refusal: impl Into<Refusal>) -> Failure {
        let refusal = refusal.into();
        self.is_revoked.store(true, Ordering::Relaxed);
        if self.grant.is_learned() {
            self.journal.uncount_learned();
        }
        self.journal.block(Network { of: Some(self.seq), ..self.event.clone() }, &refusal);
        Failure::Blocked(refusal)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if *self.is_revoked.get_mut() {
            return;
        }
        let duration_ms = self.started.elapsed().as_millis() as u64;
        let mut outcome = Outcome { of: self.seq, duration_ms, ..self.outcome().clone() };
        if let Some(refusal) = self.stopped_by.get() {
            outcome.error = Some(refusal.to_string());
        }
        if outcome.scrubbed.is_some() {
            self.journal.count_scrubbed(&self.event);
        }
        let _ = self.journal.record(Body::Result(outcome));
    }
}
