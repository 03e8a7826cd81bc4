//! Builds a run's gateway from the policy's `[mcp.NAME]` tables.

use std::io;
use std::sync::Arc;

use approvals::ApprovalBroker;
use approvals::keys::open_browser;
use gateway::{
    BoxFuture, Connection, Gateway, Login, LoginPrompt, OpenPage, Remote, ToolApprover, Transport,
    Verdict,
};
use http::HeaderMap;
use http::header::InvalidHeaderValue;
use lens::{Actor, Journal};
use policy::Policy;
use policy::mcp::{self, Server};
use proxy::{CertificateAuthority, InvalidProxyVariable, Proxy, UpstreamProxy};
use secrets::Vault;
use serde_json::Value;
use workspace::CaBundleError;

use super::door::{self, DoorError};
use super::inputs::Inputs;
use super::server::{Handover, HandoverError, launch_inside};
use crate::sources::token_settings;
use crate::{helpers, terminal, tools};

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
            Server::Url(url) => Transport::Url(remote(run, name, connection, url)?),
            Server::Door(rules) => Transport::Door(door::launch(run, rules)?),
            Server::Inside(words) => Transport::Command(launch_inside(&context.run, words)),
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
    name: &str,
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
    // A server with no secret may ask for a login. That goes into a vault which only this proxy has.
    let login = connection.secrets.is_empty().then(|| Login::spec(name, url));
    let vault =
        match &login {
            Some(login) => {
                Arc::new(Vault::empty().with_withheld(context.withheld.clone()).with_tokens(
                    token_settings(&context.project, &context.run, vec![login.clone()]),
                ))
            }
            None => context.withheld.clone(),
        };
    let proxy = Proxy::new(proxy::Config {
        policy: network,
        vault,
        journal: context.journal.clone(),
        callers: run.callers.clone(),
        authority: CertificateAuthority::new(&context.run)?,
        ca_bundle: workspace::ca_bundle(run.spec, view)?,
        upstream_proxy: UpstreamProxy::from_environment()?,
        client_certificates: run.client_certificates.into(),
        unsent_bytes: launcher::unsent_bytes,
        refresh_helper: helpers::refresh,
        resolver_helper: helpers::resolver,
        allow_command: context.allow_command.clone(),
    });
    let mut headers = HeaderMap::new();
    for (name, text) in connection.request_headers() {
        headers.insert(name, text.try_into()?);
    }
    let login = login.map(|spec| {
        let settings =
            connection.oauth.as_ref().map(|oauth| oauth.value.clone()).unwrap_or_default();
        Login::new(spec, settings, context.project.clone(), proxy.clone(), login_prompt(run, name))
    });
    Ok(Remote {
        proxy,
        login,
        target: url.target.clone(),
        tls: url.tls,
        path: url.path.clone(),
        headers,
    })
}

fn login_prompt(run: &Inputs<'_>, name: &str) -> LoginPrompt {
    let (context, connection, show) = (run.context.clone(), name.to_owned(), run.show_login_page);
    let is_wanted = run.spec.flags().login.is_some();
    let open_page: Box<OpenPage> = Box::new(move |page| {
        // A link would garble a full-screen agent's display, and the agent would then draw over it.
        let can_print = is_wanted || !terminal::is_raw();
        if can_print {
            show(&connection, page);
        }
        let browser = open_browser(&context.project, &context.writable, page);
        Box::pin(async move {
            let has_failed = match browser {
                Some(failure) => failure.await.is_ok(),
                None => true,
            };
            if can_print || !has_failed {
                std::future::pending().await
            }
        })
    });
    LoginPrompt {
        open_page: (is_wanted || !run.broker.is_unattended()).then_some(open_page),
        command: format!("{} {name}", run.spec.login_command()),
        is_wanted: is_wanted.into(),
    }
}
