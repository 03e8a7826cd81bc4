//! What the observer's events add to the summary at the end of a run.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::PathBuf;

use lens::{Need, Review};

/// The blocked paths and the files to review.
#[derive(Default)]
pub struct Findings {
    /// The files that the run added or changed, and that a program on the host may execute.
    pub review: Vec<Review>,
    /// Whether there were too many files to keep track of, so that `review` may lack some.
    pub review_is_partial: bool,
    /// The first blocked attempt on each path.
    pub blocked: BTreeMap<String, BlockedPath>,
    /// The directories that a program has run from, and of which only `bin` and `lib` are shown.
    pub partly_shown: BTreeSet<PathBuf>,
    /// How many system calls had arguments that the observer could not read.
    pub unreadable: u64,
}

/// A blocked attempt on a path.
pub struct BlockedPath {
    /// What the command tried to do.
    pub verb: Verb,
    /// Why it was blocked.
    pub reason: String,
    /// The grant that would allow it, if any would.
    pub needs: Option<Need>,
}

/// What a command tried to do with a path. It is displayed as in "an attempt to *remove* it".
#[derive(Clone, Copy, PartialEq)]
pub enum Verb {
    /// Open it for reading.
    Read,
    /// Open it for writing.
    Write,
    /// Make a file, a directory or a link there.
    Create,
    /// Rename something to it.
    Replace,
    /// Delete it.
    Remove,
    /// Execute it.
    Run,
}

impl fmt::Display for Verb {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Create => "create",
            Self::Replace => "replace",
            Self::Remove => "remove",
            Self::Run => "run",
        })
    }
}
