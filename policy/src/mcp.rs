//! An MCP server as `[mcp.NAME]` describes it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use anyhow::Result;
use common::Interval;
use http::HeaderName;
use netpolicy::{Effect, HttpUrl, Rule, Target};
use secrets::Name;

use crate::mcp_allowlist::McpAllowlist;
use crate::origin::{Located, Origin};

const USUAL_TIMEOUT: Interval = Interval(Duration::from_secs(300));

pub struct Connection {
    /// The place of its first table.
    pub origin: Origin,
    /// `None` only until every file has been read.
    pub server: Option<Located<Server>>,
    pub secrets: Vec<Located<Name>>,
    pub(crate) header: Option<Located<Header>>,
    pub picks: McpAllowlist,
    /// Whether any file gives it `tools`, even none.
    pub(crate) names_tools: bool,
    pub timeout: Interval,
    /// These three are for a command's own sandbox.
    pub allow: Vec<Located<Rule>>,
    pub env: BTreeMap<Name, Located<String>>,
    pub read: Vec<Located<PathBuf>>,
}

pub enum Server {
    Url(Url),
    /// A bare name or an absolute path, and its arguments.
    Command(PathBuf, Vec<String>),
    /// The data door, and its rules among the policy's files.
    Door(PathBuf),
}

pub struct Url {
    pub target: Target,
    pub tls: bool,
    /// With its query.
    pub path: String,
    /// For its host and port alone.
    pub rule: Rule,
}

/// The header that carries a secret, and the word in front of the value.
#[derive(Clone)]
pub struct Header {
    pub name: HeaderName,
    pub scheme: String,
}

impl Connection {
    pub fn url(&self) -> Option<&Url> {
        match &self.server.as_ref()?.value {
            Server::Url(url) => Some(url),
            Server::Command(..) | Server::Door(_) => None,
        }
    }

    pub fn header(&self) -> Header {
        let usual = || Header { name: http::header::AUTHORIZATION, scheme: "Bearer".into() };
        self.header.as_ref().map_or_else(usual, |own| own.value.clone())
    }

    pub(crate) fn new(origin: &Origin) -> Self {
        let (server, secrets, header, picks, allow, env, read) = Default::default();
        let (origin, timeout) = (origin.clone(), USUAL_TIMEOUT);
        Self {
            origin,
            server,
            secrets,
            header,
            picks,
            names_tools: false,
            timeout,
            allow,
            env,
            read,
        }
    }
}

impl FromStr for Url {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let url = HttpUrl::parse(text).filter(|url| !url.target.host.is_internal())?;
            let rule = Rule::parse(&url.target.to_string(), Effect::Allow).ok()?;
            Some(Self { path: url.path_and_query(), target: url.target, tls: url.tls, rule })
        };
        parse()
            .ok_or("expected a server's URL, such as https://mcp.example.com/mcp, with no password")
    }
}

impl FromStr for Header {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const OURS: [&str; 7] =
            ["accept", "connection", "content-", "host", "mcp-", "transfer-encoding", "upgrade"];
        let (name, scheme) = text.split_once(':').unwrap_or((text, ""));
        let (name, scheme) = (name.parse::<HeaderName>().ok(), scheme.trim());
        let is_word = scheme.len() <= 16
            && scheme.bytes().all(|own| own.is_ascii_alphabetic() || own == b'-');
        name.filter(|name| is_word && !OURS.iter().any(|own| name.as_str().starts_with(own)))
            .map(|name| Self { name, scheme: scheme.into() })
            .ok_or("expected the header that carries the secret, without its value, as in \"X-Api-Key\" or \"Authorization: Token\"")
    }
}
