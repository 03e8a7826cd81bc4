//! Builds a run's gateway from the policy's `[mcp.NAME]` tables.

use std::sync::Arc;

use anyhow::{Context, Result};
use approvals::ApprovalBroker;
use gateway::{BoxFuture, Connection, Gateway, Remote, ToolApprover, Transport};
use http::HeaderMap;
use lens::{Actor, Journal};
use policy::Policy;
use policy::mcp::{self, Header, Server};
use proxy::{Authority, Proxy, UpstreamProxy};
use serde_json::Value;

use super::door;
use super::inputs::Inputs;
use super::server::Handover;
use crate::tools;

/// Of a tool's name, as the protocol advises.
const LONGEST_NAME: usize = 128;

/// A tool that the policy names, and its server does not have.
pub struct MissingTool {
    /// The `NAME` of `[mcp.NAME]`.
    pub connection: String,
    /// The tool's name in the policy.
    pub tool: String,
    /// The server's tool with the most similar name.
    pub nearest: Option<String>,
}

/// Brings the gateway's questions about tools to the user.
struct AskUser(ApprovalBroker);

impl ToolApprover for AskUser {
    fn ask(
        &self,
        server: &str,
        tool: &str,
        arguments: &Value,
        caller: &Actor,
    ) -> BoxFuture<'static, Result<String, String>> {
        let decision = self
            .0
            .about_tool(server, tool, arguments, caller)
            .map(|question| self.0.decide(question));
        Box::pin(async {
            let decision = async { decision?.await }.await;
            decision.map(|approval| approval.to_string()).map_err(|denial| denial.to_string())
        })
    }
}

pub fn gateway(run: &Inputs<'_>) -> Result<Arc<Gateway>> {
    let (Inputs { context, broker, serve_form, .. }, policy) = (run, run.spec.policy());
    let connection = |(name, own): (&String, &mcp::Connection)| {
        let transport = match &own.server.as_ref().context("a connection has no server")?.value {
            Server::Url(url) => Transport::Url(remote(run, own, url)?),
            Server::Door(rules) => Transport::Door(door::launch(run, rules)?),
            Server::Command(program, arguments) => {
                Transport::Command(Handover::new(run, name).launch(context, program, arguments)?)
            }
        };
        let secrets = own.secrets.iter().map(|name| name.value.to_string()).collect();
        let (name, picks, timeout) = (name.clone(), own.picks.clone(), own.timeout);
        Ok(Connection { name, transport, picks, timeout, secrets })
    };
    Ok(Gateway::new(gateway::Config {
        journal: context.journal.clone(),
        consent: Arc::new(AskUser(ApprovalBroker::clone(broker))),
        vaults: vec![context.withheld.clone(), context.vault.clone()],
        builtin: policy.approvals.builtin_tools.then(|| tools::all(context, broker, *serve_form)),
        connections: policy.mcp.iter().map(connection).collect::<Result<_>>()?,
    }))
}

/// For the summary at the end of a run: the picked tools that a server turned out not to have.
pub fn missing_tools(gateway: &Gateway, policy: &Policy, journal: &Journal) -> Vec<MissingTool> {
    let mut missing = Vec::new();
    for (name, own) in &policy.mcp {
        let Some(listed) = gateway.tools_of(name) else { continue };
        for tool in own.picks.tools.keys().filter(|tool| !listed.contains(*tool)) {
            let others = listed.iter().filter(|other| other.len() <= LONGEST_NAME);
            let nearest = others.min_by_key(|other| strsim::damerau_levenshtein(tool, other));
            let mut nearest = nearest.cloned();
            nearest.iter_mut().for_each(|text| journal.redact(text));
            missing.push(MissingTool { connection: name.clone(), tool: tool.clone(), nearest });
        }
    }
    missing
}

/// Each has a proxy of its own, which no socket of the sandbox leads to.
fn remote(run: &Inputs<'_>, connection: &mcp::Connection, url: &mcp::Url) -> Result<Remote> {
    let (Inputs { context, view, .. }, policy) = (run, run.spec.policy());
    // The other allow rules count only in the check of the address that its name leads to.
    let mut network = netpolicy::Policy { learn: false, ask: false, ..policy.network.clone() };
    network.allow.insert(0, url.rule.clone());
    // A deny rule is how its host is closed to the agent.
    network.deny.retain(|rule| !rule.pattern().matches(&url.target));
    let proxy = Proxy::new(proxy::Config {
        policy: network,
        vault: context.withheld.clone(),
        journal: context.journal.clone(),
        callers: run.callers.clone(),
        authority: Authority::new(&context.run)?,
        ca_bundle: workspace::ca_bundle(run.spec, view)?,
        chain: UpstreamProxy::from_environment().map_err(anyhow::Error::msg)?,
        unsent_bytes: launcher::unsent_bytes,
        allow_command: context.allow_command.clone(),
    });
    let mut headers = HeaderMap::new();
    for secret in &connection.secrets {
        let Header { name, scheme } = connection.header();
        let text = format!("{scheme} {}", secret.value.placeholder());
        headers.insert(name, text.trim_start().try_into()?);
    }
    Ok(Remote { proxy, target: url.target.clone(), tls: url.tls, path: url.path.clone(), headers })
}
