//! Removes the logs of runs that ended long ago.
//!
//! A log's name says how long its own policy keeps it, so that one project's policy removes nothing
//! of another's, and no log need be opened.

use std::fmt;
use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::time::{Duration, SystemTime};

use jiff::Timestamp;

use crate::paths;
use crate::state::State;

const DAY: u64 = 24 * 3600;
pub const USUAL: Duration = Duration::from_secs(30 * DAY);

#[derive(Clone, Copy, PartialEq)]
pub enum Keep {
    For(Duration),
    Forever,
}

impl Default for Keep {
    fn default() -> Self {
        Self::For(USUAL)
    }
}

impl Keep {
    /// What follows the time in a log's name.
    pub fn suffix(self) -> String {
        match self {
            Self::For(USUAL) => String::new(),
            Self::For(time) => format!("+{}", time.as_secs()),
            Self::Forever => "+forever".into(),
        }
    }

    fn of(name: &str) -> Option<Self> {
        let (start, _) = name.strip_suffix(".jsonl")?.rsplit_once('-')?;
        let Some((_, seconds)) = start.split_once('+') else { return Some(Self::default()) };
        Some(seconds.parse().map_or(Self::Forever, |count| Self::For(Duration::from_secs(count))))
    }
}

impl fmt::Display for Keep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::For(time) if time.as_secs() % DAY == 0 && time.as_secs() > 0 => {
                write!(f, "{}d", time.as_secs() / DAY)
            }
            Self::For(time) => secrets::Interval(*time).fmt(f),
            Self::Forever => f.write_str("forever"),
        }
    }
}

/// Of a `--log` file, only the link to it is removed. What cannot be removed is left for next time.
pub fn prune(state: &State) {
    let directory = state.run_logs();
    let entries = fs::read_dir(&directory).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.filter_map(|own| own.file_name().into_string().ok()).collect();
    names.sort_unstable();
    let mut unexpired = Vec::new();
    names.retain(|name| {
        let Some(Keep::For(term)) = Keep::of(name).filter(|own| !unexpired.contains(own)) else {
            return true;
        };
        let entry = &directory.join(name);
        let Ok(file) = entry.symlink_metadata() else { return true };
        let is_past = |time: io::Result<SystemTime>| {
            time.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > term))
        };
        if is_past(file.modified()) {
            return is_live(entry) || fs::remove_file(entry).is_err();
        }
        // Names sort by the start, so the later logs with this term need no look.
        unexpired.extend((!is_past(file.created())).then_some(Keep::For(term)));
        true
    });
    crate::trail::prune(state, names.first().map(String::as_str));
}

/// Whether a log of this name, whose run ended then, cannot have been pruned yet.
pub fn is_still_due(log: &Path, end: Timestamp) -> bool {
    let age = Timestamp::now().duration_since(end).unsigned_abs();
    let keep = log.file_name().and_then(|name| Keep::of(name.to_str()?));
    !matches!(keep, Some(Keep::For(term)) if age + Duration::from_secs(1) > term)
}

fn is_live(entry: &Path) -> bool {
    let log = fs::read_link(entry).unwrap_or(entry.into());
    let is_locked = |file: File| lens::Reader::new(file).is_live().unwrap_or(true);
    paths::open(&log, nix::fcntl::OFlag::O_RDONLY).is_ok_and(is_locked)
}
