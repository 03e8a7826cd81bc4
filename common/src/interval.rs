//! Lengths of time as users write them, such as `30m` or `7d`.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use jiff::{Span, SpanRelativeTo};

/// A positive length of time. A day counts as 24 hours.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Interval(pub Duration);

/// The text is not a positive length of time.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("expected a length of time such as 45s, 30m, 8h or 7d")]
pub struct ParseIntervalError;

impl FromStr for Interval {
    type Err = ParseIntervalError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let span = text.parse::<Span>();
        let duration = span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
        let duration = duration.ok().filter(|duration| duration.is_positive());
        duration.map(|duration| Self(duration.unsigned_abs())).ok_or(ParseIntervalError)
    }
}

impl fmt::Display for Interval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#}", jiff::SignedDuration::try_from(self.0).or(Err(fmt::Error))?)
    }
}
