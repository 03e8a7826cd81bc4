//! The events about a run itself: its start, its end, and each reload of its policy.

use serde::{Deserialize, Serialize};

use super::actor::Action;

/// The start or the end of a run, or a reload of its network rules.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Run {
    /// Which of those it is.
    pub phase: Phase,
    /// At the start, and for `sandbox exec`: the command and its arguments.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub command: Vec<String>,
    /// At the start: the path of the workspace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workspace: Option<String>,
    /// At the start: the path of the policy file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy: Option<String>,
    /// At the start: the path of the personal policy, if one applies.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub personal_policy: Option<String>,
    /// At the start: whether `--policy-sha256` pinned the policy's files.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub pinned: bool,
    /// At the start: whether the run has checkpoints.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub checkpoints: bool,
    /// At the start, for the run of `sandbox login`: the MCP server's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub login: Option<String>,
    /// At the start, for the sandbox of an MCP server: the server's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server: Option<String>,
    /// At the start: the layers of confinement that are in force.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub layers: Vec<String>,
    /// At the end: the exit status.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit: Option<u8>,
    /// At the end: why sandbox itself has failed. At a reload: why the old rules stay.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// At the end: the totals of network and tool calls, so that a list of runs need not read every
    /// event.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub calls: Option<Counts>,
    /// At the end: the files that the run has left for the host to execute.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub review: Vec<Review>,
    /// At the end, if the run had checkpoints: how many files it has changed. A repository's own
    /// directory counts as one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changed: Option<u64>,
    /// At the end: how many events could not be written, or system calls could not be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lost: Option<u64>,
}

/// The moment in a run that a [`Run`] event marks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    /// The first event.
    #[default]
    Start,
    /// The network rules were read again, or could not be.
    Reload,
    /// The user has started one more command inside.
    Exec,
    /// The last event.
    End,
}

/// How many calls were allowed, and how many blocked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    /// The calls that were allowed and not overruled later.
    pub allowed: u64,
    /// The calls that were blocked.
    pub blocked: u64,
}

/// A file that the run has added or changed, and that the user's editor, shell or git would execute
/// without asking.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Review {
    /// The file's path.
    pub path: String,
    /// What would execute it.
    pub reason: String,
}

impl Counts {
    /// Counts one event, from its `action`, `count` and `of` fields. An event that overrules an
    /// Allowed one also takes that one out of the total.
    pub fn add(&mut self, action: Action, count: Option<u64>, overrules: Option<u64>) {
        let total = if action == Action::Allowed { &mut self.allowed } else { &mut self.blocked };
        *total = total.saturating_add(count.unwrap_or(1));
        self.allowed = self.allowed.saturating_sub(overrules.is_some().into());
    }
}
