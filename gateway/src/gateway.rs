//! The gateway as a whole: its configuration, and its endpoints by name.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use common::Interval;
use common::mcp::BUILTIN;
use lens::Journal;
use policy::McpAllowlist;
use secrets::Vault;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinSet;

use crate::endpoint::{Endpoint, Server, Shared};
use crate::hooks::{BuiltinTool, ToolApprover};
use crate::refusal::RequestError;
use crate::scrub::JsonScrubber;
use crate::upstream::{Transport, Upstream};

/// How many `sandbox mcp` commands may be connected at a time.
const MAX_BRIDGES: usize = 256;

/// A run's MCP gateway. It has no socket of its own: give it to [`proxy::Proxy::set_internal_host`], and
/// the proxy hands it the requests for `mcp.sandbox.internal`.
pub struct Gateway {
    endpoints: BTreeMap<String, Arc<Endpoint>>,
    bridge_slots: Arc<Semaphore>,
    vaults: Vec<Arc<Vault>>,
}

/// All that a [`Gateway`] is built from.
pub struct Config {
    /// The run's log. A call that cannot be logged is blocked.
    pub journal: Arc<Journal>,
    /// Decides on calls of the tools that the policy marks `"ask"`.
    pub approver: Arc<dyn ToolApprover>,
    /// The values in these vaults are scrubbed from every result, error and progress notification.
    pub vaults: Vec<Arc<Vault>>,
    /// The tools of sandbox's own server. `None` turns that server off.
    pub builtin: Option<Vec<Box<dyn BuiltinTool>>>,
    /// The servers that the policy names.
    pub connections: Vec<Connection>,
}

/// One `[mcp.NAME]` table of the policy: a server, and what the agent may use of it.
pub struct Connection {
    /// The `NAME`. The agent finds the server at `http://mcp.sandbox.internal/NAME`.
    pub name: String,
    /// How the gateway reaches the server.
    pub transport: Transport,
    /// The tools, prompts and resources that the agent may use.
    pub allowlist: McpAllowlist,
    /// How long one request may take. This includes the server's start, but not a wait for the
    /// user.
    pub timeout: Interval,
    /// The names of the server's secrets, which each Allowed event lists.
    pub secrets: Vec<String>,
}

impl Gateway {
    /// Builds the gateway. A server is started or contacted only at its first use.
    pub fn new(Config { journal, approver, vaults, builtin, connections }: Config) -> Arc<Self> {
        let scrubber = JsonScrubber::new(vaults.clone());
        let shared = Arc::new(Shared { journal, approver, scrubber });
        let mut endpoints = BTreeMap::new();
        let mut add = |name: String, server, allowlist, secrets| {
            let endpoint = Endpoint::new(name.clone(), server, allowlist, secrets, shared.clone());
            endpoints.insert(name, Arc::new(endpoint));
        };
        for Connection { name, transport, allowlist, timeout, secrets } in connections {
            let upstream = Box::new(Upstream::new(transport, timeout));
            add(name, Server::Upstream(upstream), allowlist, secrets);
        }
        if let Some(tools) = builtin {
            add(BUILTIN.into(), Server::builtin(tools), McpAllowlist::default(), Vec::new());
        }
        Arc::new(Self { endpoints, bridge_slots: Arc::new(Semaphore::new(MAX_BRIDGES)), vaults })
    }

    /// Closes the vaults, stops the servers' processes, and ends their HTTP sessions.
    pub async fn close(&self) {
        for vault in &self.vaults {
            vault.close();
        }
        let endpoints = self.endpoints.values().cloned();
        let closing = endpoints.map(|endpoint| async move { endpoint.close().await });
        JoinSet::from_iter(closing).join_all().await;
    }

    /// The names of all of a server's tools, or `None` if no client has read its list to the end.
    ///
    /// This includes the tools that the allowlist hides, so it must not reach the agent.
    pub fn listed_tools(&self, connection: &str) -> Option<BTreeSet<String>> {
        self.endpoints.get(connection)?.listed_tools()
    }

    /// The endpoint that a URL's path names. The empty path is that of the built-in tools.
    pub(crate) fn endpoint(&self, path: &str) -> Result<Arc<Endpoint>, RequestError> {
        let name = match path.trim_matches('/') {
            "" => BUILTIN,
            name => name,
        };
        if let Some(endpoint) = self.endpoints.get(name) {
            return Ok(endpoint.clone());
        }
        if name == BUILTIN {
            return Err(RequestError::BuiltinToolsOff);
        }
        let name = name.to_owned();
        let known = Vec::from_iter(self.endpoints.keys().filter(|key| *key != BUILTIN).cloned());
        Err(if known.is_empty() {
            RequestError::NoConnections { name }
        } else {
            RequestError::UnknownConnection { name, known }
        })
    }

    /// Counts one more `sandbox mcp`, until the returned slot is dropped.
    pub(crate) fn reserve_bridge(&self) -> Result<OwnedSemaphorePermit, RequestError> {
        let slot = self.bridge_slots.clone().try_acquire_owned();
        slot.map_err(|_| RequestError::TooManyBridges { max: MAX_BRIDGES })
    }
}
