//! Removes the logs of runs that ended long ago.
//!
//! A log's name says how long its own policy keeps it, so that one project's policy removes nothing
//! of another's, and no log need be opened.

use std::fmt;
use std::fs::{self, File};
use std::path::Path;
use std::time::Duration;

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

    fn of(entry: &Path) -> Option<Self> {
        let (start, _) = entry.file_name()?.to_str()?.strip_suffix(".jsonl")?.rsplit_once('-')?;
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
    let mut entries: Vec<_> = paths::entries(state.run_logs()).collect();
    entries.sort();
    // After the first log that is too young, the others with the same term need no look.
    let mut unexpired = Vec::new();
    entries.retain(|entry| {
        let Some(Keep::For(term)) = Keep::of(entry).filter(|own| !unexpired.contains(own)) else {
            return true;
        };
        let written = entry.metadata().or(entry.symlink_metadata()).and_then(|own| own.modified());
        if written.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > term)) {
            return is_live(entry) || fs::remove_file(entry).is_err();
        }
        // A sandbox can write a --log file, and so keep it young.
        unexpired.extend((!entry.is_symlink()).then_some(Keep::For(term)));
        true
    });
    crate::trail::prune(state, entries.first().and_then(|entry| entry.file_name()?.to_str()));
}

fn is_live(entry: &Path) -> bool {
    let log = fs::read_link(entry).unwrap_or(entry.into());
    let is_locked = |file: File| lens::Reader::new(file).is_live().unwrap_or(true);
    paths::open(&log, nix::fcntl::OFlag::O_RDONLY).is_ok_and(is_locked)
}
