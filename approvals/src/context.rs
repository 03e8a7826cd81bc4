//! The run that a question comes from.

use std::path::PathBuf;
use std::sync::{Arc, Weak};

use lens::{Action, Actor, Body, Journal, ToolCall};
use policy::{PolicyFile, Project};
use proxy::Proxy;
use secrets::{Name, Vault};
use serde_json::Value;
use workspace::dotenv::EnvFiles;

/// The parts of a run that are needed to ask its user, and to put an approval into effect.
pub struct RunContext {
    /// The run's workspace and state directory.
    pub project: Project,
    /// The run's ID.
    pub run: String,
    /// The command and its arguments, not redacted.
    pub command: Vec<String>,
    /// The paths that the command may write to. No program in them is ever started outside.
    pub writable: Vec<PathBuf>,
    /// The policy file that approvals are added to. `None` if the run has none that may be changed.
    pub policy_file: Option<PolicyFile>,
    /// What the user types in front of a rule to add it, such as `sandbox allow`.
    pub allow_command: String,
    /// The run's proxy. The reference is weak because the proxy holds the broker, which holds this.
    pub proxy: Weak<Proxy>,
    /// Writes the run's log, and redacts text.
    pub journal: Arc<Journal>,
    /// The secrets that the agent may use through placeholders.
    pub vault: Arc<Vault>,
    /// The secrets of MCP connections. The agent does not even get placeholders for them.
    pub withheld: Arc<Vault>,
    /// The workspace's masked `.env` files, and what the agent may read of them.
    pub env_files: Arc<EnvFiles>,
}

impl RunContext {
    /// Logs a Blocked event for something that the agent has requested through a built-in tool. The
    /// call of the tool itself has been logged as Allowed.
    pub fn log_blocked(&self, tool: &str, request: &Value, reason: &str, caller: &Actor) {
        let _ = self.journal.record(Body::Tool(ToolCall {
            action: Action::Blocked,
            server: common::mcp::BUILTIN.into(),
            tool: tool.into(),
            arguments: Some(request.to_string()),
            reason: Some(reason.into()),
            actor: caller.clone(),
            ..ToolCall::default()
        }));
    }

    /// Returns a warning if `name` has reached the policy's limit of uses or of time in this run. A new
    /// value under that name would then be unusable too.
    pub(crate) fn policy_limit_warning(&self, name: &Name) -> Option<String> {
        let reason = self.vault.check_policy_limits(name).err()?;
        Some(format!(
            "This run cannot use a new value: by its policy, {name} {reason}. A new run starts that limit again."
        ))
    }
}
