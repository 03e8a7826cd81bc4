//! The choice of what to observe.

use serde::{Deserialize, Serialize};

/// What is observed. The default is nothing, and then no system call is held up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ObserveOptions {
    /// Whether to report each program that is executed, and the process behind each connection.
    pub processes: bool,
    /// Which operations on files to report.
    pub files: FileEvents,
}

/// Which operations on files are observed.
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

impl ObserveOptions {
    /// Whether anything is observed.
    pub fn is_on(self) -> bool {
        self != Self::default()
    }
}
