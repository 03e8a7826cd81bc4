//! The events about programs and files, which come from observing the command's system calls.

use serde::{Deserialize, Serialize};

use super::actor::{Action, Actor};

/// An attempt to execute a program. [`Actor::process`] is the new program's name, and
/// [`Actor::by`] points to the program that executed it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Process {
    /// Whether it was allowed.
    pub action: Action,
    /// The program's file, with links followed.
    pub path: String,
    /// The arguments, from `argv[0]` on.
    pub command: Vec<String>,
    /// Whether `command` was cut short.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub truncated: bool,
    /// The working directory.
    pub cwd: String,
    /// The parent's process ID, which is 1 for the command itself and for an orphan.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<u32>,
    /// Why it was blocked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The kind of grant that would have allowed it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub needs: Option<Need>,
    /// How many Blocked repeats the event stands for, if more than one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<u64>,
    /// The process that has acted.
    #[serde(flatten)]
    pub actor: Actor,
}

/// An attempt to read or change a path, or a mask that sandbox has added during the run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct FileEvent {
    /// Whether it was allowed.
    pub action: Action,
    /// `create`, `write`, `mkdir`, `link`, `symlink`, `rename`, `remove` or `read`. For a mask, it
    /// is `hide` or `freeze`.
    pub op: String,
    /// The path in the sandbox, with links followed.
    pub path: String,
    /// The old name of what was renamed, or the target of a link.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    /// The grant that allows it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    /// Why it was blocked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The kind of grant that would have allowed it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub needs: Option<Need>,
    /// How many Blocked repeats the event stands for, if more than one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<u64>,
    /// The process that has acted.
    #[serde(flatten)]
    pub actor: Actor,
}

/// A key of the policy's `[filesystem]` table, which would grant what was blocked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Need {
    /// The path must be listed in `read`.
    Read,
    /// The path must be listed in `write`.
    Write,
    /// The path must be listed in `unhide`.
    Unhide,
}
