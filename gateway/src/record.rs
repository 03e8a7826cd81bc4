//! A call's events in the log.

use std::time::Instant;

use common::mcp::Answer;
use lens::{Action, Body, FillLevel, Journal, Outcome, ToolCall};
use serde_json::Value;

/// A call that is not decided yet. Dropping it logs it as Blocked.
pub(crate) struct Undecided<'a> {
    journal: &'a Journal,
    event: Option<ToolCall>,
}

/// An Allowed call that is in the log. Dropping it logs how it ended.
pub(crate) struct Allowed<'a> {
    journal: &'a Journal,
    started: Instant,
    outcome: Outcome,
    /// As a Blocked event, which it needs only a reason to become.
    event: ToolCall,
}

impl<'a> Undecided<'a> {
    pub fn new(journal: &'a Journal, event: ToolCall) -> Self {
        Self { journal, event: Some(event) }
    }

    /// It is blocked whether or not the log takes the event.
    pub fn block(&mut self, reason: &str) {
        if let Some(event) = self.event.take() {
            let event = ToolCall { action: Action::Blocked, reason: Some(reason.into()), ..event };
            let _ = self.journal.record(Body::Tool(event));
        }
    }

    /// Takes a rule or a reason. No log, no call.
    pub fn decide(
        mut self,
        decision: Result<String, String>,
        secrets: &[String],
    ) -> Result<Allowed<'a>, String> {
        let logged = decision.and_then(|rule| {
            if self.journal.fill() > FillLevel::Normal {
                return Err(
                    "the log is full: raise max_size under [lens], and start a new run".into()
                );
            }
            let event = self.event.clone().unwrap_or_default();
            let (action, rule, secrets) = (Action::Allowed, Some(rule), secrets.into());
            let logged =
                self.journal.record(Body::Tool(ToolCall { action, rule, secrets, ..event }));
            logged.map_err(|error| format!("the log cannot be written: {error}"))
        });
        let of = logged.inspect_err(|reason| self.block(reason))?;
        let event = ToolCall { of: Some(of), ..self.event.take().unwrap_or_default() };
        let outcome = Outcome {
            of,
            bytes_sent: event.arguments.as_ref().map_or(0, |text| text.len() as u64),
            error: Some("the client cancelled it, or left".into()),
            ..Outcome::default()
        };
        Ok(Allowed { journal: self.journal, started: Instant::now(), outcome, event })
    }
}

impl Drop for Undecided<'_> {
    fn drop(&mut self) {
        self.block("the client gave up before an answer came");
    }
}

impl Allowed<'_> {
    /// Takes what the server has answered, or why it has not.
    pub fn end(mut self, answer: &Result<Answer, String>, scrubbed: u64) {
        let outcome = &mut self.outcome;
        (outcome.result, outcome.error) = match answer {
            Ok(Ok(result)) => {
                let is_error = result.get("isError") == Some(&Value::Bool(true));
                let error = is_error.then(|| "the tool reports an error".into());
                (serde_json::to_string(result).ok(), error)
            }
            Ok(Err(error)) => {
                (Some(error.to_string()), Some(format!("the server gives error {}", error["code"])))
            }
            Err(cause) => (None, Some(cause.clone())),
        };
        outcome.bytes_received = outcome.result.as_ref().map_or(0, |text| text.len() as u64);
        outcome.scrubbed = Some(scrubbed).filter(|&count| count > 0);
    }

    /// Takes the data door's own account, which has no rows in it.
    pub fn end_as(mut self, outcome: Outcome, scrubbed: u64) {
        let scrubbed = Some(scrubbed).filter(|&count| count > 0);
        self.outcome = Outcome { of: self.outcome.of, scrubbed, ..outcome };
    }

    /// Logs it as Blocked after all.
    pub fn overrule(mut self, reason: String) {
        self.event.reason = Some(reason);
    }
}

impl Drop for Allowed<'_> {
    fn drop(&mut self) {
        if self.event.reason.is_some() {
            return drop(self.journal.record(Body::Tool(std::mem::take(&mut self.event))));
        }
        let duration_ms = self.started.elapsed().as_millis() as u64;
        let outcome = Outcome { duration_ms, ..std::mem::take(&mut self.outcome) };
        let _ = self.journal.record(Body::Result(outcome));
    }
}
