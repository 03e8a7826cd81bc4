//! Lengths of time as users write them, such as `30m` or `7d`.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use jiff::{Span, SpanRelativeTo};

/// A length of time that is more than none.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Interval(pub Duration);

impl FromStr for Interval {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let span = text.parse::<Span>();
        let duration = span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
        let duration = duration.ok().filter(|duration| duration.is_positive());
        duration
            .map(|duration| Self(duration.unsigned_abs()))
            .ok_or("expected a length of time such as 45s, 30m, 8h or 7d")
    }
}

impl fmt::Display for Interval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#}", jiff::SignedDuration::try_from(self.0).or(Err(fmt::Error))?)
    }
}
