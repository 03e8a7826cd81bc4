//! The tools that sandbox itself offers to an agent.

mod request_host;
mod why_blocked;

use std::path::PathBuf;
use std::sync::{Arc, Weak};

use gateway::Builtin;
use lens::{Action, Actor, Body, ToolCall};
use proxy::{Journal, Proxy};
use secrets::Vault;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::approvals::Desk;
use crate::collect;
use crate::policy::edit::PolicyFile;
use crate::project::Project;
use request_host::RequestHost;
use why_blocked::WhyBlocked;

/// The run that an agent asks from.
pub struct Context {
    pub project: Project,
    pub run: String,
    pub command: Vec<String>,
    pub writable: Vec<PathBuf>,
    pub policy_file: Option<PolicyFile>,
    /// What the user types in front of a rule to add it.
    pub allow_command: String,
    pub proxy: Weak<Proxy>,
    pub journal: Arc<Journal>,
    pub vault: Arc<Vault>,
    /// The secrets of MCP connections, of which the agent has not even a placeholder.
    pub withheld: Arc<Vault>,
    pub covers: crate::run::dotenv::Covers,
}

impl Context {
    /// A built-in tool's call is Allowed. This logs that what it has asked for is not.
    pub fn refuse(&self, tool: &str, wish: &Value, reason: &str, caller: &Actor) {
        let _ = self.journal.record(Body::Tool(ToolCall {
            action: Action::Blocked,
            server: gateway::BUILTIN.into(),
            tool: tool.into(),
            arguments: Some(wish.to_string()),
            reason: Some(reason.into()),
            actor: caller.clone(),
            ..ToolCall::default()
        }));
    }
}

pub fn all(context: &Arc<Context>, desk: &Desk) -> Vec<Box<dyn Builtin>> {
    let mut tools: Vec<Box<dyn Builtin>> = vec![
        Box::new(WhyBlocked { context: context.clone(), may_ask: !desk.is_unattended() }),
        Box::new(RequestHost { context: context.clone(), desk: desk.clone() }),
    ];
    tools.extend(collect::tools(context, desk));
    tools
}

pub fn arguments_of<T: DeserializeOwned>(arguments: Value) -> Result<T, String> {
    serde_json::from_value(arguments).map_err(|error| format!("the arguments are wrong: {error}"))
}
