//! How long a run's log is kept.
//!
//! The log's file name records the retention of the policy that the run had. So one project's policy
//! never removes another project's logs, and pruning need not open any log.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;

const DAY_SECONDS: u64 = 24 * 3600;
pub(crate) const DEFAULT_PERIOD: Duration = Duration::from_secs(30 * DAY_SECONDS);

/// How long a log is kept. The default is 30 days.
#[derive(Clone, Copy, PartialEq)]
pub enum Retention {
    /// For this long after the log was last written.
    For(Duration),
    /// Until the user removes it.
    Forever,
}

impl Default for Retention {
    fn default() -> Self {
        Self::For(DEFAULT_PERIOD)
    }
}

impl Retention {
    /// The text that follows the start time in a log's name, which is `TIME[+SECONDS]-ID.jsonl`.
    pub(crate) fn name_suffix(self) -> String {
        match self {
            Self::For(DEFAULT_PERIOD) => String::new(),
            Self::For(period) => format!("+{}", period.as_secs()),
            Self::Forever => "+forever".into(),
        }
    }

    /// Reads the retention from a log's name. A suffix that is no number means forever.
    pub(crate) fn from_log_name(name: &str) -> Option<Self> {
        let (start, _) = name.strip_suffix(".jsonl")?.rsplit_once('-')?;
        let Some((_, seconds)) = start.split_once('+') else { return Some(Self::default()) };
        Some(seconds.parse().map_or(Self::Forever, |count| Self::For(Duration::from_secs(count))))
    }
}

impl fmt::Display for Retention {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::For(period) if period.as_secs() % DAY_SECONDS == 0 && period.as_secs() > 0 => {
                write!(f, "{}d", period.as_secs() / DAY_SECONDS)
            }
            Self::For(period) => common::Interval(*period).fmt(f),
            Self::Forever => f.write_str("forever"),
        }
    }
}

/// Whether pruning may have removed this log by now, given when its run ended.
pub(crate) fn may_be_pruned(log: &Path, end: Timestamp) -> bool {
    let age = Timestamp::now().duration_since(end).unsigned_abs();
    let retention = log.file_name().and_then(|name| Retention::from_log_name(name.to_str()?));
    matches!(retention, Some(Retention::For(period)) if age + Duration::from_secs(1) > period)
}
