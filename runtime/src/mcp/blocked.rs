//! Finds the calls that were blocked in the sandboxes of a run's MCP servers, for the run's summary.

use std::collections::BTreeSet;

use common::state::State;
use jiff::Timestamp;
use lens::{Action, Body, runs};
use policy::Policy;
use policy::mcp::{Server, allow_command};

use super::server::{from_agent, log_time};

/// The hosts that one server could not reach.
pub struct BlockedServer {
    /// The server's name.
    pub name: String,
    /// The rules that would have allowed its calls.
    pub rules: BTreeSet<String>,
    /// What the user types in front of such a rule.
    pub allow_command: String,
}

/// Reads the logs of the servers of the run that `began` then. Call it when they have ended.
pub fn blocked_servers(state: &State, policy: &Policy, began: Timestamp) -> Vec<BlockedServer> {
    let is_command = |own: &policy::mcp::Connection| {
        matches!(own.server.as_ref().map(|server| &server.value), Some(Server::Command(..)))
    };
    let Some(time) = log_time(began).ok().filter(|_| policy.mcp.values().any(is_command)) else {
        return Vec::new();
    };
    let mut servers = Vec::<BlockedServer>::new();
    for run in runs::filed_under(state, time) {
        let (mut name, mut rules) = (None, BTreeSet::new());
        // A log that cannot be read only costs a hint.
        let _ = lens::query::each_event(&run.log, |event| match event.body {
            Body::Run(start) => name = name.take().or(start.server),
            Body::Network(call) if call.action == Action::Blocked => rules.extend(call.suggestion),
            _ => {}
        });
        let Some(name) = name.filter(|_| !rules.is_empty()) else { continue };
        if let Some(known) = servers.iter_mut().find(|known| known.name == name) {
            known.rules.append(&mut rules);
        } else {
            let own = from_agent(policy, &name);
            let allow_command =
                allow_command(&name, own.as_ref().map(|(preset, name)| (&**preset, &**name)));
            servers.push(BlockedServer { name, rules, allow_command });
        }
    }
    servers
}
