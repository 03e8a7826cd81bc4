//! The choice of what to report for the log.

use serde::{Deserialize, Serialize};

/// What is reported for the log. Calls on paths are held whatever this says, so that the supervisor
/// can answer them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ObserveOptions {
    /// Whether to report each program that is executed, and the process behind each connection.
    pub processes: bool,
    /// Which operations on files to report.
    pub files: FileEvents,
}

/// Which operations on files are reported.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum FileEvents {
    /// None.
    #[default]
    Off,
    /// Creating, opening for writing, linking, renaming and removing.
    Writes,
    /// Those, and opening for reading.
    All,
}
