//! What a preset has added to a run.

use std::fmt;

use common::text::comma_separated;
use secrets::Name;

use crate::agent_servers::AgentServer;
use crate::presets::Preset;
use crate::presets::setup::HostSettings;
use crate::warning::Warning;

const MAX_HOSTS_NAMED: usize = 11;

/// A preset that is in force in a run.
pub struct AppliedPreset {
    /// The preset.
    pub preset: &'static Preset,
    /// The variable in which the agent finds its provider's key, or that key's placeholder.
    pub credential: Option<Name>,
    /// Whether the agent has no key, and so uses its own login.
    pub may_log_in: bool,
    /// The user's own file for each of the preset's `settings`, in the same order.
    pub host_settings: Vec<HostSettings>,
    /// The MCP servers in those files.
    pub servers: Vec<AgentServer>,
    /// What the preset has added, for the user.
    pub summary: PresetSummary,
    /// What the preset has left out, and why.
    pub warnings: Vec<Warning>,
}

/// What a preset has added. It is displayed as one line.
pub struct PresetSummary {
    pub(crate) preset: &'static Preset,
    /// The network rules, or for a package tool the hosts of its registries.
    pub(crate) hosts: Vec<String>,
    /// The variables that hold a placeholder inside.
    pub(crate) placeholders: Vec<Name>,
    /// The variables for keys that `[env]` passes in or sets.
    pub(crate) from_env: Vec<Name>,
    pub(crate) disables_builtin_sandbox: bool,
    /// The servers under `[mcp]` that the agent is told of.
    pub(crate) mcp_servers: Vec<String>,
}

impl fmt::Display for PresetSummary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut parts = Vec::new();
        if !self.hosts.is_empty() {
            let verb = if self.preset.registry.is_some() { "fetches from" } else { "allows" };
            let (named, rest) = self.hosts.split_at(self.hosts.len().min(MAX_HOSTS_NAMED));
            let more = match rest.len() {
                0 => String::new(),
                count => format!(" and {count} more (see `sandbox policy show`)"),
            };
            parts.push(format!("{verb} {}{more}", comma_separated(named)));
        }
        if !self.placeholders.is_empty() {
            parts.push(format!("a placeholder in {}", comma_separated(&self.placeholders)));
        }
        if !self.from_env.is_empty() {
            parts.push(format!("{} as [env] gives it", comma_separated(&self.from_env)));
        }
        if self.disables_builtin_sandbox {
            let agent = &self.preset.about;
            parts.push(format!(
                "{agent}'s built-in sandbox is disabled, because this one replaces it"
            ));
        }
        if !self.mcp_servers.is_empty() {
            parts.push(format!("tools from {}", comma_separated(&self.mcp_servers)));
        }
        if parts.is_empty() {
            f.write_str("allows nothing")
        } else {
            f.write_str(&parts.join("; "))
        }
    }
}
