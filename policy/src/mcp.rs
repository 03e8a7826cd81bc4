//! An MCP server as `[mcp.NAME]` describes it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use common::Interval;
use http::HeaderName;
use netpolicy::{Effect, HttpUrl, Rule, Target};
use secrets::Name;

use crate::mcp_allowlist::McpAllowlist;
use crate::origin::{Located, Origin};
use crate::presets::Preset;

const DEFAULT_TIMEOUT: Interval = Interval(Duration::from_secs(300));
/// A longer word after a header's name is more likely a pasted key than a scheme such as `Bearer`.
const MAX_SCHEME_LEN: usize = 16;
/// The starts of the names of headers that the gateway sets itself.
const RESERVED_HEADERS: [&str; 7] =
    ["accept", "connection", "content-", "host", "mcp-", "transfer-encoding", "upgrade"];

/// One `[mcp.NAME]`, merged from every file that has a table of that name.
pub struct Connection {
    /// Where its first table is.
    pub origin: Origin,
    /// How the server is reached. It is always set in a compiled policy.
    pub server: Option<Located<Server>>,
    /// The names of the server's secrets, which the agent never gets.
    pub secrets: Vec<Located<Name>>,
    pub(crate) header: Option<Located<Header>>,
    /// What `oauth` says. A server that asks for a login gets one without it too.
    pub oauth: Option<Located<OAuth>>,
    /// What the agent may use of the server.
    pub allowlist: McpAllowlist,
    /// Whether any file gives the key `tools`, even with an empty table.
    pub(crate) has_tools_key: bool,
    /// How long a request may take.
    pub timeout: Interval,
    /// The network rules of a command's own sandbox.
    pub allow: Vec<Located<Rule>>,
    /// The variables of a command's own sandbox.
    pub env: BTreeMap<Name, Located<String>>,
    /// The paths that a command's own sandbox may read.
    pub read: Vec<Located<PathBuf>>,
    /// Set if the server is from the user's settings for an agent, and not from a policy.
    pub from_agent: Option<FromAgent>,
}

/// What a connection has from an agent's settings, besides what a policy could say.
pub struct FromAgent {
    /// The agent. No other is told of the server.
    pub preset: &'static Preset,
    /// The server's name in those settings.
    pub name: String,
    /// The fields that the agent itself acts on.
    pub(crate) kept: serde_json::Map<String, serde_json::Value>,
    /// The headers for a URL, with placeholders for the keys.
    pub(crate) headers: Vec<(HeaderName, String)>,
    /// The package tool's preset, for a command in a sandbox of its own.
    pub(crate) packages: Option<&'static Preset>,
}

/// How an MCP server is reached.
pub enum Server {
    /// Over Streamable HTTP.
    Url(Url),
    /// Over stdio. The program is a bare name or an absolute path, and its arguments follow.
    Command(PathBuf, Vec<String>),
    /// Over stdio, as a process in the agent's own sandbox.
    Inside(Vec<String>),
    /// The data door. The path is that of its rules file, whose bytes are in the policy's `files`.
    Door(PathBuf),
}

/// The URL of an MCP server.
pub struct Url {
    /// Its host and port.
    pub target: Target,
    /// Whether the scheme is `https`.
    pub tls: bool,
    /// Its path and query.
    pub path: String,
    /// The rule that allows this host and port, and nothing else.
    pub rule: Rule,
}

/// How the gateway logs in to a server.
#[derive(Clone, Debug, Default)]
pub struct OAuth {
    /// The ID of a client that the user has registered.
    pub client_id: Option<String>,
    /// The port of that client's redirect URI.
    pub callback_port: Option<u16>,
    /// The scopes to ask for, in place of those that the server names.
    pub scopes: Option<Vec<String>>,
}

/// The header that carries a secret to a server's URL.
#[derive(Clone)]
pub struct Header {
    /// The header's name.
    pub name: HeaderName,
    /// The word in front of the value, such as `Bearer`. It may be empty.
    pub scheme: String,
}

impl Connection {
    /// The server's URL, if it is reached over HTTP.
    pub fn url(&self) -> Option<&Url> {
        match &self.server.as_ref()?.value {
            Server::Url(url) => Some(url),
            Server::Command(..) | Server::Inside(_) | Server::Door(_) => None,
        }
    }

    /// The header that carries the secret. The default is `Authorization: Bearer`.
    pub fn header(&self) -> Header {
        match &self.header {
            Some(header) => header.value.clone(),
            None => Header { name: http::header::AUTHORIZATION, scheme: "Bearer".into() },
        }
    }

    /// The headers of each request to the server's URL, with placeholders for its secrets.
    pub fn request_headers(&self) -> Vec<(HeaderName, String)> {
        let carrying = |secret: &Located<Name>| {
            let Header { name, scheme } = self.header();
            (name, format!("{scheme} {}", secret.value.placeholder()).trim_start().into())
        };
        match &self.from_agent {
            Some(from_agent) => from_agent.headers.clone(),
            None => self.secrets.iter().map(carrying).collect(),
        }
    }

    pub(crate) fn has_secret(&self, name: &Name) -> bool {
        self.secrets.iter().any(|secret| secret.value == *name)
    }

    pub(crate) fn new(origin: &Origin) -> Self {
        Self {
            origin: origin.clone(),
            server: None,
            secrets: Vec::new(),
            header: None,
            oauth: None,
            allowlist: McpAllowlist::default(),
            has_tools_key: false,
            timeout: DEFAULT_TIMEOUT,
            allow: Vec::new(),
            env: BTreeMap::new(),
            read: Vec::new(),
            from_agent: None,
        }
    }
}

impl Url {
    /// Returns `None` for a URL with a password, or with one of sandbox's internal host names.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let url = HttpUrl::parse(text).filter(|url| !url.target.host.is_internal())?;
        let rule = Rule::parse(&url.target.to_string(), Effect::Allow).ok()?;
        Some(Self { path: url.path_and_query(), target: url.target, tls: url.tls, rule })
    }
}

impl Header {
    /// Parses `NAME` or `NAME: SCHEME`.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (name, scheme) = text.split_once(':').unwrap_or((text, ""));
        let (name, scheme) = (name.parse::<HeaderName>().ok()?, scheme.trim());
        let is_scheme = scheme.len() <= MAX_SCHEME_LEN
            && scheme.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'-');
        let is_reserved = RESERVED_HEADERS.iter().any(|start| name.as_str().starts_with(start));
        (is_scheme && !is_reserved).then(|| Self { name, scheme: scheme.into() })
    }
}

/// What the user does with a network rule, to add it to the sandbox of the server `name`. `from_agent` has the
/// agent's preset and the server's name in its settings, if the server is from there.
pub fn allow_command(name: &str, from_agent: Option<(&str, &str)>) -> String {
    match from_agent {
        Some((preset, name)) => {
            common::text::shell_words(&["sandbox", "setup", preset, name, "--allow"])
        }
        None => format!("under [mcp.{name}], add to allow:"),
    }
}
