//! The clock behind a run's time limit.
//!
//! Pid 1 keeps this clock, and not the supervisor, because the command can get the supervisor
//! suspended.

use std::time::{Duration, Instant};

/// How long a command has between SIGTERM and SIGKILL.
pub const STOP_GRACE_PERIOD: Duration = Duration::from_secs(5);

/// Says when the command must be signalled. The caller passes the time in, and sends the signals.
pub(crate) struct TimeLimit {
    deadline: Option<Instant>,
    has_expired: bool,
}

/// What to do with a command that has run out of time.
#[derive(Debug, PartialEq)]
pub(crate) enum Escalation {
    /// The limit is reached: ask the command to end.
    Terminate,
    /// The grace period is over too: kill every process.
    Kill,
}

impl TimeLimit {
    /// Starts the clock. A limit too long for the clock to represent counts as no limit.
    pub fn start(limit: Option<Duration>, now: Instant) -> Self {
        Self { deadline: limit.and_then(|limit| now.checked_add(limit)), has_expired: false }
    }

    /// Returns what is due at `now`, if anything, and then sets the next deadline.
    pub fn take_due(&mut self, now: Instant) -> Option<Escalation> {
        if now < self.deadline? {
            return None;
        }
        let due = if self.has_expired { Escalation::Kill } else { Escalation::Terminate };
        self.has_expired = true;
        self.deadline = Some(now + STOP_GRACE_PERIOD);
        Some(due)
    }

    /// How long to sleep until the next deadline. It adds a millisecond, because `poll` counts
    /// whole milliseconds and would otherwise wake just too early.
    pub fn time_left(&self, now: Instant) -> Option<Duration> {
        self.deadline.map(|deadline| deadline - now + Duration::from_millis(1))
    }

    pub fn has_expired(&self) -> bool {
        self.has_expired
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    #[test]
    fn the_command_is_terminated_at_the_limit_and_killed_after_the_grace_period() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let mut limit = TimeLimit::start(Some(MINUTE), start);

        assert_eq!(limit.take_due(at(59)), None);
        assert_eq!(limit.time_left(at(59)), Some(Duration::from_millis(1001)));
        assert!(!limit.has_expired());
        assert_eq!(limit.take_due(at(60)), Some(Escalation::Terminate));
        assert!(limit.has_expired());
        assert_eq!(limit.take_due(at(64)), None);
        assert_eq!(limit.take_due(at(65)), Some(Escalation::Kill));
    }

    #[test]
    fn a_late_wake_up_does_not_shorten_the_grace_period() {
        let start = Instant::now();
        let late = start + 10 * MINUTE;
        let mut limit = TimeLimit::start(Some(MINUTE), start);
        assert_eq!(limit.take_due(late), Some(Escalation::Terminate));
        assert_eq!(limit.time_left(late), Some(Duration::from_millis(5001)));
    }

    #[test]
    fn without_a_reachable_limit_nothing_is_ever_due() {
        let start = Instant::now();
        for time in [None, Some(Duration::MAX)] {
            let mut limit = TimeLimit::start(time, start);
            assert_eq!(limit.take_due(start + 1000 * MINUTE), None);
            assert_eq!(limit.time_left(start), None);
        }
    }
}
