//! Stands between an agent and its MCP servers.
//!
//! No message is passed on as it came. The gateway is a server to the agent and a client to each
//! server, so the two need not speak the same revision, and each gets only what was decided on.

#![forbid(unsafe_code)]

pub mod bridge;
mod client;
mod door;
mod endpoint;
mod lines;
mod listing;
mod outbox;
mod progress;
mod protocol;
mod record;
mod streamable;
mod upstream;

use std::collections::{BTreeMap, BTreeSet};
use std::pin::Pin;
use std::sync::Arc;

use bytes::Bytes;
use common::mcp::BUILTIN;
use common::{Interval, lock};
use http::{Request, Response};
use lens::{Actor, Journal};
use policy::McpAllowlist;
use proxy::{InternalHost, Reply};
use secrets::Vault;
use serde_json::Value;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use endpoint::{Endpoint, Server, Shared};
use upstream::Upstream;

pub use upstream::{Launch, Remote, Transport};

/// Dropping it calls the work off.
pub type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// Decides the calls of tools that the policy marks "ask".
pub trait ToolApprover: Send + Sync {
    /// Gives the `rule` of the Allowed event, or the `reason` of the Blocked one. The person sees
    /// `arguments`, so they must be those that the server will get.
    fn ask(
        &self,
        server: &str,
        tool: &str,
        arguments: &Value,
        caller: &Actor,
    ) -> BoxFuture<'static, Result<String, String>>;
}

/// A tool that sandbox serves itself.
pub trait BuiltinTool: Send + Sync {
    /// Its entry in `tools/list`.
    fn definition(&self) -> Value;

    /// Gives a JSON object, or the words of a tool error. Nobody has checked `arguments`.
    fn call(&self, arguments: Value, caller: Actor) -> BoxFuture<'_, Result<Value, String>>;
}

pub struct Gateway {
    endpoints: BTreeMap<String, Arc<Endpoint>>,
    bridges: Arc<Semaphore>,
    shared: Arc<Shared>,
}

pub struct Config {
    pub journal: Arc<Journal>,
    pub consent: Arc<dyn ToolApprover>,
    /// Their values are taken out of all that a client gets.
    pub vaults: Vec<Arc<Vault>>,
    /// `None` turns their server off.
    pub builtin: Option<Vec<Box<dyn BuiltinTool>>>,
    pub connections: Vec<Connection>,
}

pub struct Connection {
    pub name: String,
    pub transport: Transport,
    pub picks: McpAllowlist,
    /// For one request, with the server's start.
    pub timeout: Interval,
    /// Their names, for the log.
    pub secrets: Vec<String>,
}

impl Gateway {
    /// Starts no server.
    pub fn new(Config { journal, consent, vaults, builtin, connections }: Config) -> Arc<Self> {
        let shared = Arc::new(Shared { journal, consent, vaults });
        let builtin = builtin.map(|tools| {
            let name =
                |tool: &dyn BuiltinTool| Some(tool.definition()["name"].as_str()?.to_owned());
            let tools = tools.into_iter().filter_map(|tool| Some((name(&*tool)?, tool)));
            let server = Server::Builtin(tools.collect());
            Endpoint::new(
                BUILTIN.into(),
                server,
                McpAllowlist::default(),
                Vec::new(),
                shared.clone(),
            )
        });
        let others = connections.into_iter().map(|own| {
            let server = Server::Other(Box::new(Upstream::new(own.transport, own.timeout)));
            Endpoint::new(own.name, server, own.picks, own.secrets, shared.clone())
        });
        let endpoints = others.chain(builtin).map(|own| (own.name.clone(), own)).collect();
        Arc::new(Self { endpoints, bridges: Arc::new(Semaphore::new(bridge::MOST)), shared })
    }

    /// Ends the servers' processes and sessions.
    pub async fn close(&self) {
        self.shared.vaults.iter().for_each(|vault| vault.close());
        let close = |endpoint: Arc<Endpoint>| async move {
            if let Server::Other(server) = &endpoint.server {
                server.close().await;
            }
        };
        JoinSet::from_iter(self.endpoints.values().cloned().map(close)).join_all().await;
    }

    /// All of a server's tools, if a client has had it list them to the end. Not for the agent.
    pub fn tools_of(&self, connection: &str) -> Option<BTreeSet<String>> {
        lock(&self.endpoints.get(connection)?.listing).complete.clone()
    }

    fn not_found(&self, name: Option<&str>) -> String {
        let others: Vec<_> = self.endpoints.keys().filter(|own| *own != BUILTIN).cloned().collect();
        match name.filter(|name| *name != BUILTIN) {
            None => "the built-in tools are off: see builtin_tools under [approvals]".into(),
            Some(name) if others.is_empty() => format!("the policy has no [mcp.{name}]"),
            Some(name) => format!("the policy has no [mcp.{name}], only {}", others.join(", ")),
        }
    }
}

impl InternalHost for Gateway {
    fn answer(
        self: Arc<Self>,
        request: Request<Result<Bytes, String>>,
        caller: Actor,
    ) -> BoxFuture<'static, Response<Reply>> {
        Box::pin(async move { streamable::answer(&self, request, caller).await })
    }
}
