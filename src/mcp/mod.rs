//! Gives a run its MCP gateway.

pub mod bridge;
pub mod door;
pub mod server;

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use gateway::{Connection, Gateway, Remote, Transport};
use http::HeaderMap;
use jiff::Timestamp;
use proxy::{Authority, Callers, Chain, Journal, Proxy};

use crate::approvals::Desk;
use crate::files::View;
use crate::message::say;
use crate::policy::Policy;
use crate::policy::mcp::{self, Header, Server};
use crate::tools::{self, Context};
use server::Handover;

/// Of a tool's name, as the protocol advises.
const LONGEST_NAME: usize = 128;

/// What the gateway needs of a run.
pub struct Run<'a> {
    pub context: &'a Arc<Context>,
    pub policy: &'a Policy,
    pub view: &'a View,
    pub desk: &'a Desk,
    pub callers: Arc<dyn Callers>,
    /// A `--log` file.
    pub log: Option<&'a Path>,
    /// From before its log was made.
    pub began: Timestamp,
}

pub fn gateway(run: &Run<'_>) -> Result<Arc<Gateway>> {
    let Run { context, policy, desk, .. } = *run;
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
        consent: Arc::new(desk.clone()),
        vaults: vec![context.withheld.clone(), context.vault.clone()],
        builtin: policy.approvals.builtin_tools.then(|| tools::all(context, desk)),
        connections: policy.mcp.iter().map(connection).collect::<Result<_>>()?,
    }))
}

/// For the summary at the end of a run: the picked tools that a server turned out not to have.
pub fn report_missing_tools(gateway: &Gateway, policy: &Policy, journal: &Journal) {
    for (name, own) in &policy.mcp {
        let Some(listed) = gateway.tools_of(name) else { continue };
        for tool in own.picks.tools.keys().filter(|tool| !listed.contains(*tool)) {
            let others = listed.iter().filter(|other| other.len() <= LONGEST_NAME);
            let nearest = others.min_by_key(|other| strsim::damerau_levenshtein(tool, other));
            let mut hint = nearest.map(|own| format!("; the nearest is {own}")).unwrap_or_default();
            journal.redact(&mut hint);
            let words = format!("[mcp.{name}] picks {tool}, but its server has no such tool{hint}");
            say(lens::escape(&words));
        }
    }
}

/// Each has a proxy of its own, which no socket of the sandbox leads to.
fn remote(run: &Run<'_>, connection: &mcp::Connection, url: &mcp::Url) -> Result<Remote> {
    let Run { context, policy, view, .. } = *run;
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
        roots: crate::run::roots(&context.project, policy, view)?,
        chain: Chain::from_environment().map_err(anyhow::Error::msg)?,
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
