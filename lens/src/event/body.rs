//! An event: the fields that every line has, and a body for each kind of event.

use jiff::Timestamp;
use serde::{Deserialize, Serialize, Serializer};

use super::actor::{Action, Actor};
use super::call::{Network, Outcome, ToolCall};
use super::run::Run;
use super::system::{FileEvent, Process};

/// The `v` of every event that this version writes.
pub const VERSION: u32 = 1;

/// One line of a log, without its hash.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Event {
    /// The version of the format.
    pub v: u32,
    /// The event's number within its run, from 1.
    pub seq: u64,
    /// When the event was written. The log has it to the millisecond.
    #[serde(serialize_with = "with_milliseconds")]
    pub time: Timestamp,
    /// The run's ID.
    pub run: String,
    /// What has happened. Its fields stand beside the others in the JSON.
    #[serde(flatten)]
    pub body: Body,
}

/// What an event says. The variant is the `kind` field of the JSON.
///
/// A new variant also needs its name in [`Reader::event`](crate::Reader::event).
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Body {
    /// The run has started or ended, or has read its policy again.
    Run(Run),
    /// The command has used the network.
    Network(Network),
    /// An Allowed network or tool call has ended.
    Result(Outcome),
    /// The command has executed a program.
    Process(Process),
    /// The command has used a file.
    File(FileEvent),
    /// The command has called an MCP tool.
    Tool(ToolCall),
    /// A kind that this version does not know.
    #[serde(other)]
    Other,
}

impl Body {
    /// Whether this is a call that a `result` event will end.
    pub fn awaits_result(&self) -> bool {
        matches!(self, Self::Network(_) | Self::Tool(_)) && self.action() == Some(Action::Allowed)
    }

    /// The fields that change when repeats are folded, for the kinds that have them.
    pub(crate) fn count_and_actor_mut(&mut self) -> Option<(&mut Option<u64>, &mut Actor)> {
        match self {
            Self::Network(Network { count, actor, .. })
            | Self::Process(Process { count, actor, .. })
            | Self::Tool(ToolCall { count, actor, .. })
            | Self::File(FileEvent { count, actor, .. }) => Some((count, actor)),
            Self::Run(_) | Self::Result(_) | Self::Other => None,
        }
    }

    /// The process that has acted. Only the kinds that have an [`action`](Self::action) have an
    /// actor.
    pub fn actor(&self) -> Option<&Actor> {
        match self {
            Self::Network(Network { actor, .. })
            | Self::Process(Process { actor, .. })
            | Self::Tool(ToolCall { actor, .. })
            | Self::File(FileEvent { actor, .. }) => Some(actor),
            Self::Run(_) | Self::Result(_) | Self::Other => None,
        }
    }

    /// The verdict, for a network, process, file or tool event.
    pub fn action(&self) -> Option<Action> {
        match self {
            Self::Network(Network { action, .. })
            | Self::Process(Process { action, .. })
            | Self::Tool(ToolCall { action, .. })
            | Self::File(FileEvent { action, .. }) => Some(*action),
            Self::Run(_) | Self::Result(_) | Self::Other => None,
        }
    }
}

fn with_milliseconds<S: Serializer>(time: &Timestamp, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{time:.3}"))
}
