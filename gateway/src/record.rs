//! Writes a call's events to the log.
//!
//! A call's future can be dropped at any `await`, when its client cancels or disconnects. So both
//! types here log in `Drop`, and no call goes without its last event.

use std::fmt::Display;
use std::mem::take;
use std::time::Instant;

use common::mcp::Answer;
use lens::{Action, Body, FillLevel, Journal, Outcome, ToolCall};
use serde_json::Value;

use crate::door::DoorRecord;
use crate::refusal::BlockReason;
use crate::upstream::UpstreamError;

/// A call that has no event in the log yet. Dropping it logs the call as Blocked.
pub(crate) struct PendingCall<'a> {
    journal: &'a Journal,
    /// `None` once the call has been logged.
    event: Option<ToolCall>,
}

/// A call whose Allowed event is in the log. Dropping it logs how the call has ended.
pub(crate) struct AllowedCall<'a> {
    journal: &'a Journal,
    started: Instant,
    outcome: Outcome,
    /// Is logged in place of `outcome` if it has been given a `reason`.
    blocked_event: ToolCall,
}

impl<'a> PendingCall<'a> {
    pub fn new(journal: &'a Journal, event: ToolCall) -> Self {
        Self { journal, event: Some(event) }
    }

    /// Logs the call as Blocked. A failure to log is ignored, since the call is blocked either way.
    pub fn block(&mut self, reason: &dyn Display) {
        if let Some(event) = self.event.take() {
            let reason = Some(reason.to_string());
            let event = ToolCall { action: Action::Blocked, reason, ..event };
            let _ = self.journal.record(Body::Tool(event));
        }
    }

    /// Logs the call as Allowed by `rule`. If this fails, the caller must block the call, because
    /// nothing may reach a server unlogged.
    pub fn allow(
        &mut self,
        rule: String,
        secrets: &[String],
    ) -> Result<AllowedCall<'a>, BlockReason> {
        if self.journal.fill() > FillLevel::Normal {
            return Err(BlockReason::LogFull);
        }
        let event = ToolCall {
            action: Action::Allowed,
            rule: Some(rule),
            secrets: secrets.into(),
            ..self.event.clone().unwrap_or_default()
        };
        let logged = self.journal.record(Body::Tool(event));
        let seq = logged.map_err(|cause| BlockReason::LogUnwritable { cause })?;

        let event = self.event.take().unwrap_or_default();
        // This outcome stands unless the call is finished.
        let outcome = Outcome {
            of: seq,
            bytes_sent: event.arguments.as_ref().map_or(0, |text| text.len() as u64),
            error: Some("the client cancelled it, or left".into()),
            ..Outcome::default()
        };
        let blocked_event = ToolCall { action: Action::Blocked, of: Some(seq), ..event };
        Ok(AllowedCall { journal: self.journal, started: Instant::now(), outcome, blocked_event })
    }
}

impl Drop for PendingCall<'_> {
    fn drop(&mut self) {
        self.block(&BlockReason::ClientGaveUp);
    }
}

impl AllowedCall<'_> {
    /// Logs the server's answer, or why there is none. `scrubbed` counts the values taken out of
    /// it.
    pub fn finish(mut self, answer: &Result<Answer, UpstreamError>, scrubbed: u64) {
        let outcome = &mut self.outcome;
        match answer {
            Ok(Ok(result)) => {
                let is_error = result.get("isError") == Some(&Value::Bool(true));
                outcome.result = serde_json::to_string(result).ok();
                outcome.error = is_error.then(|| "the tool reports an error".into());
            }
            Ok(Err(error)) => {
                outcome.result = Some(error.to_string());
                outcome.error = Some(format!("the server gives error {}", error["code"]));
            }
            Err(cause) => outcome.error = Some(cause.to_string()),
        }
        outcome.bytes_received = outcome.result.as_ref().map_or(0, |text| text.len() as u64);
        outcome.scrubbed = (scrubbed > 0).then_some(scrubbed);
    }

    /// Logs the data door's record in place of its answer, so that no rows end up in the log.
    pub fn finish_with_door_record(mut self, record: DoorRecord, scrubbed: u64) {
        match record {
            DoorRecord::Finished(outcome) => {
                let scrubbed = (scrubbed > 0).then_some(scrubbed);
                self.outcome = Outcome { of: self.outcome.of, scrubbed, ..outcome };
            }
            DoorRecord::Blocked { reason } => self.blocked_event.reason = Some(reason),
        }
    }
}

impl Drop for AllowedCall<'_> {
    fn drop(&mut self) {
        let body = if self.blocked_event.reason.is_some() {
            Body::Tool(take(&mut self.blocked_event))
        } else {
            let duration_ms = self.started.elapsed().as_millis() as u64;
            Body::Result(Outcome { duration_ms, ..take(&mut self.outcome) })
        };
        let _ = self.journal.record(body);
    }
}
