//! For how long, how often and how fast a secret may be used.

use std::collections::VecDeque;
use std::fmt;
use std::str::FromStr;

use common::Interval;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use crate::Moment;

/// The highest count in a rate. It is bounded because the time of each use in the window is kept,
/// which makes the rate exact.
const MAX_USES_PER_WINDOW: u32 = 10_000;
/// The spellings of each unit of a rate, and its length in seconds. The first spelling is printed.
const WINDOWS: [(&[&str], u32); 4] = [
    (&["s", "sec", "second"], 1),
    (&["min", "m", "minute"], 60),
    (&["h", "hour"], 3600),
    (&["day", "d"], 86_400),
];

/// A secret's limits as they are written. [`UsageLimits`] counts against them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    /// When the secret stops working.
    pub expires: Option<Expiry>,
    /// How many uses there may be in all.
    pub max_uses: Option<u64>,
    /// How fast the uses may come.
    pub rate: Option<Rate>,
}

/// A time limit.
#[derive(Clone, Copy, Debug)]
pub enum Expiry {
    /// This long after the limit starts to count.
    After(Interval),
    /// At this time.
    At(Timestamp),
}

/// At most `count` uses in any window of `seconds`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rate {
    count: u32,
    seconds: u32,
}

/// Limits, together with the uses that have been counted against them.
///
/// The store keeps this as JSON, so the fields' names are fixed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct UsageLimits {
    /// When the secret stops working.
    pub expires: Option<Timestamp>,
    /// How many uses there may be in all.
    pub max_uses: Option<u64>,
    /// The number of uses since `max_uses` was set.
    pub uses: u64,
    /// How fast the uses may come.
    pub rate: Option<Rate>,
    /// The times of the uses within the rate's window, in milliseconds since 1970.
    recent: VecDeque<i64>,
    /// Time is counted from this moment, so that setting the clock back extends no limit.
    since: Option<Moment>,
}

/// Why a secret cannot be used now. The message is meant to follow the secret's name.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum LimitReached {
    #[error("was revoked at {0:.0}")]
    Revoked(Timestamp),
    #[error("expired at {0:.0}")]
    Expired(Timestamp),
    #[error("is spent (max_uses is {max_uses})")]
    Spent { max_uses: u64 },
    #[error("is over its rate of {rate}: try again in {}", rounded_up(*.wait_seconds))]
    OverRate { rate: Rate, wait_seconds: i64 },
}

/// Why a text is not an [`Expiry`] or a [`Rate`].
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum LimitSyntaxError {
    #[error("expected a length of time such as 30m, 8h or 7d, or a date such as 2030-01-31")]
    Expiry,
    #[error("expected a count from 1 to 10000 for each s, min, h or day, such as 30/min")]
    Rate,
}

impl UsageLimits {
    /// Starts to count against `limits` at `now`.
    pub(crate) fn new(limits: Limits, now: Moment) -> Self {
        let Limits { expires, max_uses, rate } = limits;
        let mut usage = Self { max_uses, rate, ..Self::default() };
        usage.set_expiry(expires, now);
        usage
    }

    /// Replaces the time limit. A length of time counts from `now`.
    pub fn set_expiry(&mut self, expiry: Option<Expiry>, now: Moment) {
        self.expires = expiry.map(|expiry| expiry.deadline(now.wall));
        self.since = Some(now);
    }

    /// True if the time limit has passed.
    pub fn is_expired(&self, now: Moment) -> bool {
        self.expires.is_some_and(|end| self.time(now) >= end)
    }

    /// True if `max_uses` has been reached.
    pub fn is_spent(&self) -> bool {
        self.max_uses.is_some_and(|max_uses| self.uses >= max_uses)
    }

    /// Checks that a new use may begin now.
    pub(crate) fn check(&self, now: Moment) -> Result<(), LimitReached> {
        self.check_expiry(now)?;
        match self.max_uses {
            Some(max_uses) if self.is_spent() => Err(LimitReached::Spent { max_uses }),
            _ => self.check_rate(self.time(now)),
        }
    }

    pub(crate) fn check_expiry(&self, now: Moment) -> Result<(), LimitReached> {
        match self.expires {
            Some(end) if self.is_expired(now) => Err(LimitReached::Expired(end)),
            _ => Ok(()),
        }
    }

    fn check_rate(&self, now: Timestamp) -> Result<(), LimitReached> {
        let Some(rate) = self.rate else { return Ok(()) };
        let count = rate.count as usize;
        if self.uses_in_window(now).count() < count {
            return Ok(());
        }
        // There is room again once this use has left the window.
        let oldest = self.uses_in_window(now).nth_back(count.saturating_sub(1)).unwrap_or_default();
        let wait_seconds = i64::from(rate.seconds) - (now.as_millisecond() - oldest) / 1000;
        Err(LimitReached::OverRate { rate, wait_seconds })
    }

    /// Counts one use.
    pub(crate) fn spend(&mut self, now: Moment) {
        self.count_from(now);
        let now = self.time(now);
        self.uses += 1;
        self.recent = self.uses_in_window(now).collect();
        if self.rate.is_some() {
            self.recent.push_back(now.as_millisecond());
        }
    }

    /// Starts to count time from `now`, unless the count began earlier in this boot.
    pub(crate) fn count_from(&mut self, now: Moment) {
        self.since = self.since.filter(|since| since.same_boot(now)).or(Some(now));
    }

    /// The time at `now`, corrected for a wall clock that was set back.
    fn time(&self, now: Moment) -> Timestamp {
        self.since.map_or(now.wall, |since| since.time_at(now))
    }

    fn uses_in_window(&self, now: Timestamp) -> impl DoubleEndedIterator<Item = i64> {
        let window_ms = self.rate.map_or(0, |rate| i64::from(rate.seconds) * 1000);
        self.recent.iter().copied().filter(move |time| now.as_millisecond() - time < window_ms)
    }
}

/// Formats a wait coarsely, so that refusals have equal texts and a run's summary can count them
/// together.
fn rounded_up(seconds: i64) -> String {
    match seconds {
        ..=1 => "1 s".into(),
        2..=60 => format!("{} s", (seconds + 9) / 10 * 10),
        _ => format!("{} min", (seconds + 59) / 60),
    }
}

impl Expiry {
    /// Returns the time at which this limit ends, if it starts to count at `start`.
    pub fn deadline(self, start: Timestamp) -> Timestamp {
        match self {
            Self::After(Interval(length)) => start.checked_add(length).unwrap_or(Timestamp::MAX),
            Self::At(time) => time,
        }
    }
}

impl FromStr for Expiry {
    type Err = LimitSyntaxError;

    fn from_str(text: &str) -> Result<Self, LimitSyntaxError> {
        if let Ok(interval) = text.parse() {
            return Ok(Self::After(interval));
        }
        let in_local_zone = || TimeZone::system().to_timestamp(text.parse()?);
        text.parse().or_else(|_| in_local_zone()).map(Self::At).or(Err(LimitSyntaxError::Expiry))
    }
}

impl FromStr for Rate {
    type Err = LimitSyntaxError;

    fn from_str(text: &str) -> Result<Self, LimitSyntaxError> {
        let rate = text.split_once('/').and_then(|(count, unit)| {
            let (_, seconds) = WINDOWS.iter().find(|(names, _)| names.contains(&unit.trim()))?;
            Some(Self { count: count.trim().parse().ok()?, seconds: *seconds })
        });
        rate.filter(|rate| (1..=MAX_USES_PER_WINDOW).contains(&rate.count))
            .ok_or(LimitSyntaxError::Rate)
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match WINDOWS.iter().find(|(_, seconds)| *seconds == self.seconds) {
            Some((names, _)) => write!(f, "{}/{}", self.count, names[0]),
            None => write!(f, "{}/{}s", self.count, self.seconds),
        }
    }
}

impl fmt::Display for Expiry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::After(interval) => write!(f, "{interval} after the start"),
            Self::At(time) => write!(f, "{time:.0}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Which of these attempts, given in milliseconds, are let through.
    fn granted(limits: Limits, times: &[i64]) -> Vec<i64> {
        let mut usage = UsageLimits::new(limits, Moment::at(0, 1, 0));
        let mut attempt = |time| {
            let now = Moment::at(time, 1, time as u64);
            usage.check(now).map(|()| usage.spend(now)).is_ok()
        };
        times.iter().copied().filter(|&time| attempt(time)).collect()
    }

    #[test]
    fn a_rate_holds_in_every_window_and_a_refusal_does_not_count() {
        let limits = Limits { rate: "2/s".parse().ok(), ..Limits::default() };
        assert_eq!(granted(limits, &[0, 900, 999, 1000, 1899, 1900]), [0, 900, 1000, 1900]);
    }

    #[test]
    fn uses_and_time_run_out() {
        assert_eq!(granted(Limits { max_uses: Some(2), ..Limits::default() }, &[0, 1, 2]), [0, 1]);
        for text in ["1m", "60s", "1970-01-01T00:01:00Z"] {
            let limits = Limits { expires: text.parse().ok(), ..Limits::default() };
            assert_eq!(granted(limits, &[59_999, 60_000]), [59_999], "{text}");
        }
    }

    #[test]
    fn setting_the_clock_back_extends_no_limit_and_shortens_none() {
        const HOUR: i64 = 3_600_000;
        let limits =
            Limits { expires: "1m".parse().ok(), rate: "1/s".parse().ok(), max_uses: None };
        let mut usage = UsageLimits::new(limits, Moment::at(HOUR, 1, 0));
        usage.spend(Moment::at(HOUR, 1, 0));
        let after = |ms: u64| usage.check(Moment::at(ms as i64, 1, ms)).is_ok();
        assert_eq!([999, 1000, 59_999, 60_000].map(after), [false, true, true, false]);

        // After a restart, the first use starts the count again.
        usage.spend(Moment::at(HOUR + 30_000, 2, 900_000));
        let after = |ms: u64| usage.is_expired(Moment::at(0, 2, 900_000 + ms));
        assert_eq!([29_999, 30_000].map(after), [false, true]);
    }

    #[test]
    fn a_limit_that_means_nothing_is_refused() {
        assert!(
            ["", "8", "0s", "-1h", "3mo", "soon"]
                .iter()
                .all(|text| text.parse::<Expiry>().is_err())
        );
        assert!(
            ["30", "0/s", "1/week", "10001/h"].iter().all(|text| text.parse::<Rate>().is_err())
        );
    }
}
