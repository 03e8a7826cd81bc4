//! How long a run's log is kept.
//!
//! A log's name says how long its own policy keeps it, so that one project's policy removes nothing
//! of another's, and no log need be opened.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;

const DAY: u64 = 24 * 3600;
pub const USUAL: Duration = Duration::from_secs(30 * DAY);

#[derive(Clone, Copy, PartialEq)]
pub enum Retention {
    For(Duration),
    Forever,
}

impl Default for Retention {
    fn default() -> Self {
        Self::For(USUAL)
    }
}

impl Retention {
    /// What follows the time in a log's name.
    pub fn suffix(self) -> String {
        match self {
            Self::For(USUAL) => String::new(),
            Self::For(time) => format!("+{}", time.as_secs()),
            Self::Forever => "+forever".into(),
        }
    }

    pub(crate) fn of(name: &str) -> Option<Self> {
        let (start, _) = name.strip_suffix(".jsonl")?.rsplit_once('-')?;
        let Some((_, seconds)) = start.split_once('+') else { return Some(Self::default()) };
        Some(seconds.parse().map_or(Self::Forever, |count| Self::For(Duration::from_secs(count))))
    }
}

impl fmt::Display for Retention {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::For(time) if time.as_secs() % DAY == 0 && time.as_secs() > 0 => {
                write!(f, "{}d", time.as_secs() / DAY)
            }
            Self::For(time) => common::Interval(*time).fmt(f),
            Self::Forever => f.write_str("forever"),
        }
    }
}

/// Whether a log of this name, whose run ended then, cannot have been pruned yet.
pub fn is_still_due(log: &Path, end: Timestamp) -> bool {
    let age = Timestamp::now().duration_since(end).unsigned_abs();
    let keep = log.file_name().and_then(|name| Retention::of(name.to_str()?));
    !matches!(keep, Some(Retention::For(term)) if age + Duration::from_secs(1) > term)
}
