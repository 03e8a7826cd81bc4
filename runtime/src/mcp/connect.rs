//! Builds a run's gateway from the policy's `[mcp.NAME]` tables.

use std::io;
use std::sync::Arc;

use approvals::ApprovalBroker;
use gateway::{BoxFuture, Connection, Gateway, Remote, ToolApprover, Transport, Verdict};
use http::HeaderMap;
use http::header::InvalidHeaderValue;
use lens::{Actor, Journal};
use policy::Policy;
use policy::mcp::{self, Header, Server};
use proxy::{CertificateAuthority, InvalidProxyVariable, Proxy, UpstreamProxy};
use serde_json::Value;
use workspace::CaBundleError;

use super::door::{self, DoorError};
use super::inputs::Inputs;
use super::server::{Handover, HandoverError};
use crate::tools;

/// The longest name that MCP recommends for a tool. A longer name is never suggested.
const MAX_TOOL_NAME_LEN: usize = 128;

/// A tool that the policy names, and its server does not have.
pub struct MissingTool {
    /// The `NAME` of `[mcp.NAME]`.
    pub connection: String,
    /// The tool's name in the policy.
    pub tool: String,
    /// The server's tool with the most similar name.
    pub nearest: Option<String>,
}

/// Why a run's gateway cannot be built.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum GatewayError {
    #[error("a connection has no server")]
    NoServer,
    #[error(transparent)]
    Door(#[from] DoorError),
    #[error(transparent)]
    Handover(#[from] HandoverError),
    #[error(transparent)]
    Authority(#[from] io::Error),
    #[error(transparent)]
    CaBundle(#[from] CaBundleError),
    #[error(transparent)]
    UpstreamProxy(#[from] InvalidProxyVariable),
    #[error(transparent)]
    Header(#[from] InvalidHeaderValue),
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
    ) -> BoxFuture<'static, Verdict> {
        let decision = self
            .0
            .tool_question(server, tool, arguments, caller)
            .map(|question| self.0.decide(question));
        Box::pin(async {
            match async { decision?.await }.await {
                Ok(approval) => Verdict::Allowed { rule: approval.to_string() },
                Err(denial) => Verdict::Denied { reason: denial.into() },
            }
        })
    }
}

/// Builds the gateway. No server is started or contacted yet.
pub fn gateway(run: &Inputs<'_>) -> Result<Arc<Gateway>, GatewayError> {
    let (Inputs { context, broker, serve_key_form, .. }, policy) = (run, run.spec.policy());
    let connect = |(name, connection): (&String, &mcp::Connection)| {
        let transport = match &connection.server.as_ref().ok_or(GatewayError::NoServer)?.value {
            Server::Url(url) => Transport::Url(remote(run, connection, url)?),
            Server::Door(rules) => Transport::Door(door::launch(run, rules)?),
            Server::Command(program, arguments) => {
                Transport::Command(Handover::new(run, name).launch(context, program, arguments)?)
            }
        };
        let secrets = connection.secrets.iter().map(|name| name.value.to_string()).collect();
        let (name, allowlist, timeout) =
            (name.clone(), connection.allowlist.clone(), connection.timeout);
        Ok(Connection { name, transport, allowlist, timeout, secrets })
    };
    Ok(Gateway::new(gateway::Config {
        journal: context.journal.clone(),
        approver: Arc::new(AskUser(ApprovalBroker::clone(broker))),
        vaults: vec![context.withheld.clone(), context.vault.clone()],
        builtin: policy
            .approvals
            .builtin_tools
            .then(|| tools::all(context, broker, *serve_key_form)),
        connections: policy.mcp.iter().map(connect).collect::<Result<_, GatewayError>>()?,
    }))
}

/// Finds the tools that the policy names and their servers did not list, for the summary.
pub fn missing_tools(gateway: &Gateway, policy: &Policy, journal: &Journal) -> Vec<MissingTool> {
    let mut missing = Vec::new();
    for (name, connection) in &policy.mcp {
        let Some(listed) = gateway.listed_tools(name) else { continue };
        for tool in connection.allowlist.tools.keys().filter(|tool| !listed.contains(*tool)) {
            let others = listed.iter().filter(|other| other.len() <= MAX_TOOL_NAME_LEN);
            let nearest = others.min_by_key(|other| strsim::damerau_levenshtein(tool, other));
            let mut nearest = nearest.cloned();
            if let Some(name) = &mut nearest {
                journal.redact(name);
            }
            missing.push(MissingTool { connection: name.clone(), tool: tool.clone(), nearest });
        }
    }
    missing
}

/// Builds the transport to a server with a `url`. Each such server gets a proxy of its own, which
/// no socket of the sandbox leads to.
fn remote(
    run: &Inputs<'_>,
    connection: &mcp::Connection,
    url: &mcp::Url,
) -> Result<Remote, GatewayError> {
    let (Inputs { context, view, .. }, policy) = (run, run.spec.policy());
    // This proxy calls only the server's URL. The policy's other allow rules matter only when it
    // checks the address that the server's name resolves to.
    let mut network = netpolicy::Policy { learn: false, ask: false, ..policy.network.clone() };
    network.allow.insert(0, url.rule.clone());
    // A policy may deny the server's host to keep the agent from calling it directly. Such a rule
    // must not block the gateway.
    network.deny.retain(|rule| !rule.pattern().matches(&url.target));
    let proxy = Proxy::new(proxy::Config {
        policy: network,
        vault: context.withheld.clone(),
        journal: context.journal.clone(),
        callers: run.callers.clone(),
        authority: CertificateAuthority::new(&context.run)?,
        ca_bundle: workspace::ca_bundle(run.spec, view)?,
        upstream_proxy: UpstreamProxy::from_environment()?,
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
