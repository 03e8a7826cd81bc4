//! For how long, how often and how fast a secret may be used.

use std::collections::VecDeque;
use std::fmt;
use std::str::FromStr;

use common::Interval;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use crate::Moment;

/// The time of each use in the window is kept, so that a rate is exact.
const MOST_PER_WINDOW: u32 = 10_000;
const WINDOWS: [(&[&str], u32); 4] = [
    (&["s", "sec", "second"], 1),
    (&["min", "m", "minute"], 60),
    (&["h", "hour"], 3600),
    (&["day", "d"], 86_400),
];

#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    pub expires: Option<Expiry>,
    pub max_uses: Option<u64>,
    pub rate: Option<Rate>,
}

#[derive(Clone, Copy, Debug)]
pub enum Expiry {
    After(Interval),
    At(Timestamp),
}

/// At most `count` uses in any `seconds`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Rate {
    count: u32,
    seconds: u32,
}

/// Limits that have begun to count.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct UsageLimits {
    pub expires: Option<Timestamp>,
    pub max_uses: Option<u64>,
    /// Since `max_uses` was set.
    pub uses: u64,
    pub rate: Option<Rate>,
    /// The uses within the rate's window, in milliseconds since 1970.
    recent: VecDeque<i64>,
    /// Time is counted from here, so that setting the clock back extends no limit.
    since: Option<Moment>,
}

impl UsageLimits {
    pub fn new(limits: Limits, now: Moment) -> Self {
        let Limits { expires, max_uses, rate } = limits;
        let mut allowance = Self { max_uses, rate, ..Self::default() };
        allowance.set_expiry(expires, now);
        allowance
    }

    /// Replaces the time limit. A length of time counts from `now`.
    pub fn set_expiry(&mut self, expiry: Option<Expiry>, now: Moment) {
        (self.expires, self.since) = (expiry.map(|expiry| expiry.from(now.wall)), Some(now));
    }

    /// Whether the time limit has passed.
    pub fn is_expired(&self, now: Moment) -> bool {
        self.expires.is_some_and(|end| self.time(now) >= end)
    }

    /// Whether `max_uses` has been reached.
    pub fn is_spent(&self) -> bool {
        self.max_uses.is_some_and(|most| self.uses >= most)
    }

    /// Says why there can be no use now, in words that follow the secret's name.
    pub fn check(&self, now: Moment) -> Result<(), String> {
        self.check_expiry(now)?;
        let now = self.time(now);
        match (self.max_uses, self.rate) {
            (Some(most), _) if self.is_spent() => Err(format!("is spent (max_uses is {most})")),
            (_, Some(rate)) if self.within_window(now).count() >= rate.count as usize => {
                let oldest = self
                    .within_window(now)
                    .nth_back((rate.count as usize).saturating_sub(1))
                    .unwrap_or_default();
                let wait = i64::from(rate.seconds) - (now.as_millisecond() - oldest) / 1000;
                Err(format!("is over its rate of {rate}: try again in {}", rounded_up(wait)))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn check_expiry(&self, now: Moment) -> Result<(), String> {
        match self.expires {
            Some(end) if self.is_expired(now) => Err(format!("expired at {end:.0}")),
            _ => Ok(()),
        }
    }

    pub(crate) fn spend(&mut self, now: Moment) {
        self.count_from(now);
        let now = self.time(now);
        self.uses += 1;
        self.recent = self.within_window(now).collect();
        self.recent.extend(self.rate.map(|_| now.as_millisecond()));
    }

    /// Starts to count time from `now`, unless the count began earlier in this boot.
    pub(crate) fn count_from(&mut self, now: Moment) {
        self.since = self.since.filter(|since| since.same_boot(now)).or(Some(now));
    }

    fn time(&self, now: Moment) -> Timestamp {
        self.since.map_or(now.wall, |since| since.time_at(now))
    }

    fn within_window(&self, now: Timestamp) -> impl DoubleEndedIterator<Item = i64> {
        let window = self.rate.map_or(0, |rate| i64::from(rate.seconds) * 1000);
        self.recent.iter().copied().filter(move |time| now.as_millisecond() - time < window)
    }
}

/// Coarse, so that a run's summary can count such refusals together.
fn rounded_up(seconds: i64) -> String {
    match seconds {
        ..=1 => "1 s".into(),
        2..=60 => format!("{} s", (seconds + 9) / 10 * 10),
        _ => format!("{} min", (seconds + 59) / 60),
    }
}

impl Expiry {
    pub fn from(self, now: Timestamp) -> Timestamp {
        match self {
            Self::After(Interval(duration)) => now.checked_add(duration).unwrap_or(Timestamp::MAX),
            Self::At(time) => time,
        }
    }
}

impl FromStr for Expiry {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let local = || TimeZone::system().to_timestamp(text.parse()?);
        let time = || text.parse().or_else(|_| local());
        text.parse().map(Self::After).or_else(|_| time().map(Self::At)).or(Err(
            "expected a length of time such as 30m, 8h or 7d, or a date such as 2030-01-31",
        ))
    }
}

impl FromStr for Rate {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let rate = text.split_once('/').and_then(|(count, unit)| {
            let (_, seconds) = WINDOWS.iter().find(|(names, _)| names.contains(&unit.trim()))?;
            Some(Self { count: count.trim().parse().ok()?, seconds: *seconds })
        });
        rate.filter(|rate| (1..=MOST_PER_WINDOW).contains(&rate.count))
            .ok_or("expected a count from 1 to 10000 for each s, min, h or day, such as 30/min")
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
        let mut allowance = UsageLimits::new(limits, Moment::at(0, 1, 0));
        let mut attempt = |time| {
            let now = Moment::at(time, 1, time as u64);
            allowance.check(now).map(|()| allowance.spend(now)).is_ok()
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
        let mut allowance = UsageLimits::new(limits, Moment::at(HOUR, 1, 0));
        allowance.spend(Moment::at(HOUR, 1, 0));
        let after = |ms: u64| allowance.check(Moment::at(ms as i64, 1, ms)).is_ok();
        assert_eq!([999, 1000, 59_999, 60_000].map(after), [false, true, true, false]);

        // After a restart, the first use starts the count again.
        allowance.spend(Moment::at(HOUR + 30_000, 2, 900_000));
        let after = |ms: u64| allowance.is_expired(Moment::at(0, 2, 900_000 + ms));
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
