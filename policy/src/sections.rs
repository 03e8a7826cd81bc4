//! The settings of `[approvals]`, `[redact]`, `[lens]` and `[checkpoints]`, with their defaults.

use std::time::Duration;

use common::Interval;
use launcher::observe::{FileEvents, ObserveOptions};
use lens::otlp::Endpoint;
use lens::retention::Retention;
use secrets::redact::Rules;

use crate::origin::Origin;

const DEFAULT_APPROVAL_TIMEOUT: Interval = Interval(Duration::from_secs(120));

/// How the user is asked about held calls.
#[derive(Clone)]
pub struct Approvals {
    /// How long a call waits for an answer.
    pub timeout: Interval,
    /// Whether a tool marked "ask" may be called when nobody is there to ask.
    pub allows_unattended_tools: bool,
    /// Whether the agent gets `why_blocked`, `request_host` and `collect_secret`.
    pub builtin_tools: bool,
}

/// What is removed from the log, and from the command's output.
#[derive(Default)]
pub struct Redaction {
    /// The user's patterns, and the text that replaces a match.
    pub rules: Rules,
    /// Where each pattern was written. Show this and not the pattern, which may be a secret itself.
    pub pattern_origins: Vec<Origin>,
    /// How the command's output is redacted, if it is.
    pub output: Option<OutputFormat>,
}

/// How the command's output is read, in order to redact it.
#[derive(Clone, Copy, PartialEq)]
pub enum OutputFormat {
    /// As plain text.
    Text,
    /// As messages of the Agent Client Protocol.
    Acp,
}

/// What is logged, and what happens to the log.
#[derive(Default)]
pub struct LogSettings {
    pub(crate) files: Option<FileEvents>,
    pub(crate) processes: Option<bool>,
    pub(crate) max_size: Option<u64>,
    /// How long the log is kept.
    pub keep: Retention,
    /// The collector that gets each event.
    pub otlp: Option<Endpoint>,
}

impl Default for Approvals {
    fn default() -> Self {
        let timeout = DEFAULT_APPROVAL_TIMEOUT;
        Self { timeout, allows_unattended_tools: false, builtin_tools: true }
    }
}

/// What is kept so that a run can be undone.
#[derive(Clone)]
pub struct CheckpointSettings {
    /// Whether runs get checkpoints.
    pub enabled: bool,
    /// What they leave out, as lines of a `.gitignore`.
    pub exclude: Vec<String>,
    /// How much a project's checkpoints may take.
    pub max_bytes: u64,
    /// How long a run can be undone. `None` is for ever.
    pub keep: Option<Duration>,
}

impl CheckpointSettings {
    /// The default of `keep`.
    pub const DEFAULT_KEEP: Duration = Duration::from_secs(14 * 24 * 3600);
}

impl Default for CheckpointSettings {
    fn default() -> Self {
        Self {
            enabled: true,
            exclude: Vec::new(),
            max_bytes: 10 << 30,
            keep: Some(Self::DEFAULT_KEEP),
        }
    }
}

impl LogSettings {
    /// What the observer is to report.
    pub fn observe_options(&self) -> ObserveOptions {
        ObserveOptions {
            processes: self.processes.unwrap_or(true),
            files: self.files.unwrap_or(FileEvents::Writes),
        }
    }

    /// Whether the policy explicitly asks for events that only the observer gives. If it does not,
    /// a run may go on where the observer cannot start.
    pub fn requires_observer(&self) -> bool {
        self.processes == Some(true) || self.files.is_some_and(|files| files != FileEvents::Off)
    }

    /// The largest size of the log, in bytes.
    pub fn max_size(&self) -> u64 {
        self.max_size.unwrap_or(lens::DEFAULT_MAX_BYTES)
    }
}
