//! Host names and addresses, parsed once into the form that everything else compares.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;
use std::sync::Arc;

use crate::syntax_error::SyntaxError;

/// A DNS name in lower-case ASCII with no trailing dot. Never a number, and never `localhost`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct HostName(Arc<str>);

/// What a client can dial.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Host {
    /// A DNS name.
    Name(HostName),
    /// An IP address. It is never IPv4-mapped, and never one of the two addresses of `Localhost`.
    Address(IpAddr),
    /// `localhost`, `127.0.0.1` and `::1` alike.
    Localhost,
}

/// A host and a port.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Target {
    /// The host that is dialled.
    pub host: Host,
    /// The TCP port.
    pub port: u16,
}

impl HostName {
    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// True for a name such as `app.localhost`.
    pub fn is_under_localhost(&self) -> bool {
        self.0.ends_with(".localhost")
    }

    /// How many labels this name has in front of `parent`, if it is `parent` or lies under it.
    pub(crate) fn depth_under(&self, parent: &HostName) -> Option<usize> {
        let front = self.0.strip_suffix(parent.as_str())?;
        (front.is_empty() || front.ends_with('.')).then(|| front.matches('.').count())
    }

    fn from_ascii(name: &str) -> Result<Self, SyntaxError> {
        if name.len() > 253 || name.split('.').any(|label| label.len() > 63) {
            return Err(SyntaxError::NameTooLong);
        }
        if name.split('.').any(str::is_empty) {
            return Err(SyntaxError::EmptyLabel);
        }
        // A leading hyphen would turn the name into an option in a suggested command.
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        if name.starts_with('-') || !name.bytes().all(is_plain) {
            return Err(SyntaxError::NotAHost);
        }
        Ok(Self(name.into()))
    }
}

impl std::borrow::Borrow<str> for HostName {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl Host {
    /// The host for rehearsals: the proxy answers a request to it with the request as it would have
    /// been sent.
    pub const REHEARSAL: &str = "echo.sandbox.internal";

    /// The host of the MCP gateway, which the proxy also serves itself.
    pub const GATEWAY: &str = "mcp.sandbox.internal";

    /// The host at which a program inside asks for a login page to be opened, and at which Google's
    /// libraries ask for their token.
    pub const LOGIN: &str = "login.sandbox.internal";

    /// True if the proxy answers for this host itself. It then needs no rule, and nothing is
    /// dialled.
    pub fn is_internal(&self) -> bool {
        self.is_rehearsal() || self.is_gateway() || self.is_login()
    }

    /// True for [`Host::LOGIN`].
    pub fn is_login(&self) -> bool {
        matches!(self, Self::Name(name) if name.as_str() == Self::LOGIN)
    }

    /// True for [`Host::GATEWAY`].
    pub fn is_gateway(&self) -> bool {
        matches!(self, Self::Name(name) if name.as_str() == Self::GATEWAY)
    }

    /// True for [`Host::REHEARSAL`].
    pub fn is_rehearsal(&self) -> bool {
        matches!(self, Self::Name(name) if name.as_str() == Self::REHEARSAL)
    }

    /// Parses `host`, `host:port`, `[v6]` or `[v6]:port`, as in a URL or a `Host` header.
    pub fn with_optional_port(text: &str) -> Result<(Self, Option<u16>), SyntaxError> {
        let (host, port) = split_port(text);
        Ok((host.parse()?, port.map(parse_port).transpose()?))
    }

    /// The host as it stands in a URL: an IPv6 address gets brackets.
    pub fn in_url(&self) -> String {
        match self {
            Self::Address(IpAddr::V6(address)) => format!("[{address}]"),
            other => other.to_string(),
        }
    }
}

impl Target {
    /// The host and port as a URL spells them: without the port if it is the scheme's default.
    pub fn authority(&self, tls: bool) -> String {
        match (tls, self.port) {
            (true, 443) | (false, 80) => self.host.in_url(),
            _ => self.to_string(),
        }
    }

    /// The shortest allow rule for this target. A name without a port opens 80 and 443.
    pub(crate) fn suggested_rule(&self) -> String {
        match (&self.host, self.port) {
            (Host::Name(name), 80 | 443) => name.to_string(),
            _ => self.to_string(),
        }
    }
}

impl From<IpAddr> for Host {
    fn from(address: IpAddr) -> Self {
        match address.to_canonical() {
            IpAddr::V4(Ipv4Addr::LOCALHOST) | IpAddr::V6(Ipv6Addr::LOCALHOST) => Self::Localhost,
            address => Self::Address(address),
        }
    }
}

impl FromStr for Host {
    type Err = SyntaxError;

    fn from_str(text: &str) -> Result<Self, SyntaxError> {
        if let Ok(address) = text.parse::<IpAddr>() {
            return Ok(address.into());
        }
        // The URL parser would decode `%2e`, which gives one name two spellings.
        if text.contains(|c: char| c == '%' || c.is_control()) {
            return Err(SyntaxError::NotAHost);
        }
        match url::Host::parse(text) {
            Ok(url::Host::Ipv4(address)) => Ok(IpAddr::from(address).into()),
            Ok(url::Host::Ipv6(address)) => Ok(IpAddr::from(address).into()),
            Ok(url::Host::Domain(name)) => match name.strip_suffix('.').unwrap_or(&name) {
                "localhost" => Ok(Self::Localhost),
                name => HostName::from_ascii(name).map(Self::Name),
            },
            Err(_) => Err(SyntaxError::NotAHost),
        }
    }
}

impl fmt::Display for HostName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => name.fmt(f),
            Self::Address(address) => address.fmt(f),
            Self::Localhost => f.write_str("localhost"),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host.in_url(), self.port)
    }
}

/// Splits off `:port`. A bare IPv6 address has colons of its own, and so no port.
pub(crate) fn split_port(text: &str) -> (&str, Option<&str>) {
    match text.rsplit_once(':') {
        Some((host, port)) if host.ends_with(']') || !host.contains(':') => (host, Some(port)),
        _ => (text, None),
    }
}

pub(crate) fn parse_port(text: &str) -> Result<u16, SyntaxError> {
    match text.parse() {
        Ok(port) if port != 0 && !text.starts_with('+') => Ok(port),
        _ => Err(SyntaxError::InvalidPort),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn normal(text: &str) -> String {
        text.parse::<Host>().unwrap().to_string()
    }

    #[test]
    fn case_trailing_dot_and_idna_are_normalised() {
        assert_eq!(normal("API.Example.COM."), "api.example.com");
        assert_eq!(normal("bücher.example"), "xn--bcher-kva.example");
        assert_eq!(normal("_srv.example。com"), "_srv.example.com");
    }

    #[test]
    fn numeric_and_mapped_forms_are_addresses() {
        for text in ["167772161", "0xa.1", "012.0.0.1", "10.0.0.1.", "[::ffff:10.0.0.1]"] {
            assert_eq!(text.parse(), Ok(Host::Address([10, 0, 0, 1].into())), "{text}");
        }
        for text in ["LOCALHOST.", "127.1", "2130706433", "[::1]", "::ffff:127.0.0.1"] {
            assert_eq!(text.parse(), Ok(Host::Localhost), "{text}");
        }
    }

    #[test]
    fn malformed_names_are_refused() {
        let long = format!("{}.com", "a".repeat(64));
        let names = ["", ".", "a..b", ".a", "a.b..", "a b", "a\0.b", "a\nb", "a%2eb", "-x.com"];
        for text in names.into_iter().chain(["u@a.b", "a.b/c", "a$(x).b", "a.999", &long]) {
            assert!(text.parse::<Host>().is_err(), "{text:?}");
        }
    }
}
