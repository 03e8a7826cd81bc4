//! The fields that most events share: who has acted, and whether that was allowed.

use serde::{Deserialize, Serialize};

/// Whether the sandbox let something happen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    /// The policy permits it. It may still have failed for another reason.
    Allowed,
    /// The sandbox has refused it.
    #[default]
    Blocked,
}

/// The process that an event is about, as far as it is known. In the JSON, these fields stand
/// beside the event's own.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Actor {
    /// The process's ID in the sandbox's PID namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pid: Option<u32>,
    /// The name that the process's program was started by.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub process: Option<String>,
    /// The `seq` of the `process` event that started that program.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<u64>,
}
