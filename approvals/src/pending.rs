//! A question that is in the queue, together with the callers that wait for its decision.

use common::Interval;
use jiff::Timestamp;
use lens::Network;
use secrets::Moment;
use tokio::sync::oneshot;

use crate::decision::Decision;
use crate::question::{Question, Subject};
use crate::queue::QuestionFile;

/// How many callers may wait for one question.
pub(crate) const MAX_WAITERS: usize = 100;

/// A question that has no decision yet.
pub(crate) struct PendingQuestion {
    pub subject: Subject,
    pub file: QuestionFile,
    pub timeout: Interval,
    pub asked_at: Moment,
    pub expires: Timestamp,
    pub waiters: Vec<Waiter>,
    /// The first network calls that asked, each with the index of its line in the file. A call stays
    /// here after its client has given up, so that "Allow once" can allow the client's retry.
    pub calls: Vec<(usize, Network)>,
}

/// One caller that waits for a decision.
pub(crate) struct Waiter {
    pub sender: oneshot::Sender<Decision>,
    /// The question as this caller asked it. Callers share the subject, but each has its own call.
    pub question: Question,
    /// The index of this caller's line in the question's file.
    line: usize,
}

impl PendingQuestion {
    /// Adds a caller, and records its call in the question's file.
    pub fn add_waiter(&mut self, sender: oneshot::Sender<Decision>, question: Question) {
        let line = self.file.add_caller(question.call.as_deref());
        if let Some(call) = &question.held_call
            && self.calls.len() < MAX_WAITERS
        {
            self.calls.push((line, call.clone()));
        }
        self.waiters.push(Waiter { sender, question, line });
    }

    /// Forgets the callers that have stopped waiting.
    pub fn remove_departed_waiters(&mut self) {
        self.waiters.retain(|waiter| !waiter.sender.is_closed());
    }

    /// Whether every caller has stopped waiting.
    pub fn is_abandoned(&self) -> bool {
        self.waiters.iter().all(|waiter| waiter.sender.is_closed())
    }

    /// Whether the time for an answer is up. Setting the clock back does not extend it.
    pub fn has_expired(&self) -> bool {
        self.asked_at.time_at(Moment::now()) >= self.expires
    }

    /// Whether any waiter holds a network call. The `request_host` tool waits without one.
    pub fn holds_a_call(&self) -> bool {
        self.waiters.iter().any(Waiter::holds_a_call)
    }

    /// Takes out the waiters whose network calls are not among the first `seen` lines.
    pub fn take_unseen_waiters(&mut self, seen: usize) -> Vec<Waiter> {
        self.waiters.extract_if(.., |waiter| waiter.line >= seen && waiter.holds_a_call()).collect()
    }

    /// Takes out the network calls that are among the first `seen` lines.
    pub fn take_seen_calls(&mut self, seen: usize) -> Vec<Network> {
        self.calls.drain(..).filter(|(line, _)| *line < seen).map(|(_, call)| call).collect()
    }
}

impl Waiter {
    /// Hands the decision to the caller, if the caller still waits.
    pub fn wake(self, decision: Decision) {
        let _ = self.sender.send(decision);
    }

    fn holds_a_call(&self) -> bool {
        self.question.held_call.is_some()
    }
}
