//! The run that a question comes from.

use std::path::PathBuf;
use std::sync::{Arc, Weak};

use lens::{Action, Actor, Body, Journal, ToolCall};
use policy::{PolicyFile, Project};
use proxy::Proxy;
use secrets::{Name, Vault};
use serde_json::Value;
use workspace::dotenv::EnvFiles;

/// The run that an agent asks from.
pub struct RunContext {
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
    pub env_files: EnvFiles,
}

impl RunContext {
    /// A built-in tool's call is Allowed. This logs that what it has asked for is not.
    pub fn refuse(&self, tool: &str, wish: &Value, reason: &str, caller: &Actor) {
        let _ = self.journal.record(Body::Tool(ToolCall {
            action: Action::Blocked,
            server: common::mcp::BUILTIN.into(),
            tool: tool.into(),
            arguments: Some(wish.to_string()),
            reason: Some(reason.into()),
            actor: caller.clone(),
            ..ToolCall::default()
        }));
    }

    /// Says so if the policy's own limits let this run use no value under `name` any more.
    pub fn ended_by_policy(&self, name: &Name) -> Option<String> {
        let words = self.vault.check_policy_limits(name).err()?;
        Some(format!(
            "This run cannot use a new value: by its policy, {name} {words}. A new run starts that limit again."
        ))
    }
}
