//! Interprets a collector's response, as the OTLP/HTTP specification says.

use std::io;
use std::time::Duration;

use http::header::RETRY_AFTER;
use http::{Response, StatusCode};
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use nix::errno::Errno;
use serde_json::Value;

const RETRYABLE_STATUSES: [u16; 4] = [429, 502, 503, 504];

/// What has become of one request to the collector.
pub enum Outcome {
    /// The request must not be sent again. If the collector did not accept all its events,
    /// `problem` says why.
    Final { accepted: u64, problem: Option<SendError> },
    /// The request should be sent again. `after` is the delay that the collector has asked for.
    Retry { problem: SendError, after: Option<Duration> },
}

/// Why some events did not reach the collector.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum SendError {
    #[error("it answered {0}")]
    Status(StatusCode),
    #[error("its answer cannot be read")]
    UnreadableAnswer,
    #[error("it rejected {rejected} of {count} events{}", in_parentheses(.message.as_deref()))]
    Rejected { rejected: u64, count: u64, message: Option<String> },
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Errno(#[from] Errno),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
}

impl Outcome {
    /// Interprets the response to a request with `count` events. Its body is `None` if it could not
    /// be read.
    pub fn from_response(
        result: io::Result<Response<Option<impl AsRef<[u8]>>>>,
        count: u64,
    ) -> Self {
        let response = match result {
            Ok(response) => response,
            Err(error) => return Self::Retry { problem: error.into(), after: None },
        };
        let (status, problem) = (response.status(), SendError::Status(response.status()));
        if RETRYABLE_STATUSES.contains(&status.as_u16()) {
            let after = response
                .headers()
                .get(RETRY_AFTER)
                .and_then(|text| parse_retry_after(text.to_str().ok()?));
            return Self::Retry { problem, after };
        } else if !status.is_success() {
            return Self::Final { accepted: 0, problem: Some(problem) };
        }
        let Some(body) = response.body() else {
            return Self::Final { accepted: 0, problem: Some(SendError::UnreadableAnswer) };
        };
        let body: Value = serde_json::from_slice(body.as_ref()).unwrap_or_default();
        let partial = &body["partialSuccess"];
        // Protobuf's JSON mapping writes a 64-bit number as a string, but allows a number too.
        let rejected = &partial["rejectedLogRecords"];
        let rejected =
            rejected.as_u64().or_else(|| rejected.as_str()?.parse().ok()).unwrap_or(0).min(count);
        let message =
            partial["errorMessage"].as_str().filter(|text| !text.is_empty()).map(String::from);
        let problem = (rejected > 0).then_some(SendError::Rejected { rejected, count, message });
        Self::Final { accepted: count - rejected, problem }
    }
}

/// Quotes the start of the collector's own message, if it gave one.
fn in_parentheses(message: Option<&str>) -> String {
    message.map(|text| format!(" ({:.300})", common::text::escape(text))).unwrap_or_default()
}

/// Parses `Retry-After`, which holds a number of seconds or a date.
fn parse_retry_after(text: &str) -> Option<Duration> {
    let until_date = || {
        let date = DateTimeParser::new().parse_timestamp(text).ok()?;
        Some(date.duration_since(Timestamp::now()).try_into().unwrap_or_default())
    };
    text.parse::<u32>().ok().map(|seconds| Duration::from_secs(seconds.into())).or_else(until_date)
}
