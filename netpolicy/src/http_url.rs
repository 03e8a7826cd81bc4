//! The URL of a server that the policy names, such as an MCP server or a log collector.

use http::Uri;

use crate::host::{Host, Target};

/// An `http://` or `https://` URL with no user name or password.
#[derive(Clone)]
pub struct HttpUrl {
    /// The host, and the port that the URL gives or implies.
    pub target: Target,
    /// True for `https://`.
    pub tls: bool,
    /// The path, which starts with `/`.
    pub path: String,
    /// The query, without its `?`.
    pub query: Option<String>,
}

impl HttpUrl {
    /// Parses a URL, or returns `None`. The text may hold a key, so the caller writes the error
    /// message and decides what to quote.
    pub fn parse(text: &str) -> Option<Self> {
        let uri: Uri = text.parse().ok()?;
        let (tls, default_port) = match uri.scheme_str()? {
            "http" => (false, 80),
            "https" => (true, 443),
            _ => return None,
        };
        let (host, port) = Host::with_optional_port(uri.authority()?.as_str()).ok()?;
        let target = Target { host, port: port.unwrap_or(default_port) };
        Some(Self { target, tls, path: uri.path().into(), query: uri.query().map(Into::into) })
    }

    /// The path and the query, as they stand in a request.
    pub fn path_and_query(&self) -> String {
        match &self.query {
            Some(query) => format!("{}?{query}", self.path),
            None => self.path.clone(),
        }
    }

    /// The URL without its query, which may hold a key.
    pub fn without_query(&self) -> String {
        let scheme = if self.tls { "https" } else { "http" };
        format!("{scheme}://{}{}", self.target.authority(self.tls), self.path)
    }
}
