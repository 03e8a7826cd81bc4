//! What a run can ask the user, and what the user can answer.

use std::fmt;

use lens::{Actor, Network};
use serde::{Deserialize, Serialize};

/// A request for the user's approval, with the facts that help the user to decide.
#[derive(Clone, Serialize, Deserialize)]
pub struct Question {
    /// What an approval would allow.
    #[serde(flatten)]
    pub subject: Subject,
    /// The reason that the agent gives. Nothing verifies it.
    pub claim: Option<String>,
    /// A description of the network call that is held, as in `GET https://example.org/a`.
    pub call: Option<String>,
    /// The held call in full. It stays in the run's memory, and is not written to the queue.
    #[serde(skip)]
    pub held_call: Option<Network>,
    /// The name that the asking program has given itself. Nothing verifies it.
    pub process: Option<String>,
    /// The risks of approving. sandbox writes these, and not the agent.
    pub warnings: Vec<String>,
}

/// What an approval would allow. Questions with equal subjects are merged into one.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Subject {
    /// Network access.
    Host {
        /// The network rule that would allow it, as written in a policy.
        rule: String,
    },
    /// A call of an MCP tool.
    Tool {
        /// The MCP server's name in the policy.
        server: String,
        /// The tool's name.
        tool: String,
        /// The arguments that the server would get, as JSON.
        arguments: String,
    },
    /// The use of keys. The queue can only deny this: the user approves by filling in the form.
    Secret {
        /// The names of the keys.
        names: Vec<String>,
        /// Where the keys would go, as in `GET /v1/** at api.example.com`.
        scope: String,
        /// The link to the form.
        link: String,
    },
}

/// The user's answer to a question.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Answer {
    /// Block the held calls, and their repeats for a minute.
    Deny,
    /// Allow only the calls that the user was shown.
    Once,
    /// Allow the host or the tool from now on, and add it to the policy file if there is one.
    Always,
}

impl Question {
    /// A question from `asker`, with no reason, held call or warning yet.
    pub(crate) fn new(subject: Subject, asker: &Actor) -> Self {
        let process = asker.process.clone();
        Self { subject, claim: None, call: None, held_call: None, process, warnings: Vec::new() }
    }
}

impl Answer {
    /// Every answer, from the strictest to the most generous.
    pub const ALL: [Self; 3] = [Self::Deny, Self::Once, Self::Always];

    /// The answer as the user types it, and as it appears in the name of an answered file.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Deny => "deny",
            Self::Once => "once",
            Self::Always => "always",
        }
    }
}

/// Completes the sentence "The agent wants to ...".
impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host { rule } => write!(f, "reach {rule}"),
            Self::Tool { server, tool, .. } => write!(f, "call {tool} of {server}"),
            Self::Secret { names, .. } => write!(f, "use {}", names.join(", ")),
        }
    }
}
