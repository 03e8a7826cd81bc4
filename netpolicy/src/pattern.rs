//! Patterns over hosts and ports.

use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;

use crate::address::{self, LOOPBACK};
use crate::host::{Host, HostName, Target, parse_port, split_port};
use crate::syntax_error::SyntaxError;

/// A set of hosts and a set of ports.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pattern {
    hosts: Hosts,
    ports: Ports,
}

/// Which list a pattern is in. This decides what a name with no port means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// A name with no port opens ports 80 and 443.
    Allow,
    /// A name with no port closes every port.
    Deny,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Hosts {
    Exact(HostName),
    /// `*.name`
    Children(HostName),
    /// `**.name`
    Descendants(HostName),
    Range(IpNet),
    Localhost,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Ports {
    /// 80 and 443.
    Web,
    One(u16),
    Any,
}

impl Pattern {
    /// Parses `name`, `*.name`, `**.name`, an address or a CIDR range, each with an optional
    /// `:port` or `:*`, or a URL that has no path.
    pub fn parse(text: &str, effect: Effect) -> Result<Self, SyntaxError> {
        let (scheme_port, rest) = split_scheme(text)?;
        let rest = if scheme_port.is_some() { rest.trim_end_matches('/') } else { rest };
        let (hosts, port) = split_port(rest);
        let hosts = Hosts::parse(hosts)?;
        let ports = match (port, scheme_port, &hosts, effect) {
            (Some("*"), ..) => Ports::Any,
            (Some(port), ..) => Ports::One(parse_port(port)?),
            (None, Some(port), ..) => Ports::One(port),
            (None, None, Hosts::Range(_), _) | (None, None, _, Effect::Deny) => Ports::Any,
            (None, None, _, Effect::Allow) => Ports::Web,
        };
        if effect == Effect::Allow && hosts == Hosts::Localhost && !matches!(ports, Ports::One(_)) {
            return Err(SyntaxError::LocalhostWithoutPort);
        }
        Ok(Self { hosts, ports })
    }

    /// True if the pattern has both the host and the port of `target`.
    pub fn matches(&self, target: &Target) -> bool {
        self.ports.contains(target.port) && self.hosts.contains(&target.host)
    }

    /// True if the pattern matches `port` on some host.
    pub fn has_port(&self, port: u16) -> bool {
        self.ports.contains(port)
    }

    pub(crate) fn has_every_port(&self) -> bool {
        self.ports == Ports::Any
    }

    /// Whether the pattern matches `host` on some port.
    pub fn matches_host(&self, host: &Host) -> bool {
        self.hosts.contains(host)
    }

    /// True if this pattern matches everything that `other` matches.
    pub fn covers(&self, other: &Self) -> bool {
        self.hosts.covers(&other.hosts) && self.ports.covers(other.ports)
    }

    /// True if some target matches both patterns.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.intersection(other).is_some()
    }

    /// The pattern of the targets that match both patterns, if there are any.
    ///
    /// Two sets of hosts are either nested or disjoint, and so are two sets of ports. The
    /// intersection is therefore the narrower of each.
    pub fn intersection(&self, other: &Self) -> Option<Self> {
        let pairs = [(self, other), (other, self)];
        let (_, hosts) = pairs.iter().find(|(wide, narrow)| wide.hosts.covers(&narrow.hosts))?;
        let (_, ports) = pairs.iter().find(|(wide, narrow)| wide.ports.covers(narrow.ports))?;
        Some(Self { hosts: hosts.hosts.clone(), ports: ports.ports })
    }

    /// The addresses of an address or CIDR pattern.
    pub fn range(&self) -> Option<IpNet> {
        match self.hosts {
            Hosts::Range(range) => Some(range),
            _ => None,
        }
    }

    /// The name without its wildcard, or the first address.
    pub(crate) fn base_host(&self) -> Host {
        match &self.hosts {
            Hosts::Exact(name) | Hosts::Children(name) | Hosts::Descendants(name) => {
                Host::Name(name.clone())
            }
            Hosts::Range(range) => range.addr().into(),
            Hosts::Localhost => Host::Localhost,
        }
    }

    pub(crate) fn is_wildcard(&self) -> bool {
        matches!(self.hosts, Hosts::Children(_) | Hosts::Descendants(_))
    }

    /// The port of a `localhost:PORT` pattern.
    pub fn localhost_port(&self) -> Option<u16> {
        match (&self.hosts, self.ports) {
            (Hosts::Localhost, Ports::One(port)) => Some(port),
            _ => None,
        }
    }

    /// True if the pattern matches `address` under any of its spellings.
    pub(crate) fn matches_address(&self, address: IpAddr, port: u16) -> bool {
        self.ports.contains(port)
            && address::aliases(address).any(|alias| match &self.hosts {
                Hosts::Range(range) => range.contains(&alias),
                hosts => hosts.contains(&alias.into()),
            })
    }

    /// Like [`Pattern::matches_address`], for a target that was dialled by address or as
    /// `localhost`. False for a name.
    pub(crate) fn matches_dialled_address(&self, target: &Target) -> bool {
        let matches = |address| self.matches_address(address, target.port);
        match target.host {
            Host::Address(address) => matches(address),
            Host::Localhost => LOOPBACK.into_iter().any(matches),
            Host::Name(_) => false,
        }
    }
}

/// Splits off `http://` or `https://`, giving the scheme's port.
pub(crate) fn split_scheme(text: &str) -> Result<(Option<u16>, &str), SyntaxError> {
    match text.split_once("://") {
        Some((scheme, rest)) if !scheme.contains('/') => match &*scheme.to_ascii_lowercase() {
            "http" | "ws" => Ok((Some(80), rest)),
            "https" | "wss" => Ok((Some(443), rest)),
            _ => Err(SyntaxError::UnknownScheme),
        },
        _ => Ok((None, text)),
    }
}

impl Hosts {
    fn parse(text: &str) -> Result<Self, SyntaxError> {
        let parent = |text: &str| match text.parse()? {
            Host::Name(name) => Ok(name),
            _ => Err(SyntaxError::WildcardWithoutDomain),
        };
        if text.trim_start_matches("**.").trim_start_matches("*.").contains('*') {
            return Err(SyntaxError::MisplacedWildcard);
        }
        if let Some(name) = text.strip_prefix("**.") {
            parent(name).map(Self::Descendants)
        } else if let Some(name) = text.strip_prefix("*.") {
            parent(name).map(Self::Children)
        } else if let Some(name) = text.strip_prefix('.') {
            let name = parent(name)?;
            Err(SyntaxError::LeadingDot { name: name.to_string() })
        } else if text.contains('/') {
            parse_range(text).map(Self::Range)
        } else {
            Ok(match text.parse()? {
                Host::Name(name) => Self::Exact(name),
                Host::Address(address) => Self::Range(address.into()),
                Host::Localhost => Self::Localhost,
            })
        }
    }

    fn contains(&self, host: &Host) -> bool {
        match (self, host) {
            (Self::Exact(exact), Host::Name(name)) => exact == name,
            (Self::Children(parent), Host::Name(name)) => name.depth_under(parent) == Some(1),
            (Self::Descendants(parent), Host::Name(name)) => name.depth_under(parent) >= Some(1),
            (Self::Range(range), Host::Address(address)) => range.contains(address),
            (Self::Localhost, Host::Localhost) => true,
            _ => false,
        }
    }

    fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (_, Self::Exact(name)) => self.contains(&Host::Name(name.clone())),
            (Self::Descendants(parent), Self::Children(name) | Self::Descendants(name)) => {
                name.depth_under(parent).is_some()
            }
            (Self::Range(range), Self::Range(other)) => range.contains(other),
            _ => self == other,
        }
    }
}

fn parse_range(text: &str) -> Result<IpNet, SyntaxError> {
    let Ok(range) = text.replace(['[', ']'], "").parse::<IpNet>() else {
        return Err(SyntaxError::NotARange);
    };
    if range != range.trunc() {
        return Err(SyntaxError::BitsBeyondPrefix(range));
    }
    if range.addr() != range.addr().to_canonical() {
        return Err(SyntaxError::MappedRange);
    }
    Ok(range)
}

impl Ports {
    fn contains(self, port: u16) -> bool {
        match self {
            Self::Web => port == 80 || port == 443,
            Self::One(only) => only == port,
            Self::Any => true,
        }
    }

    fn covers(self, other: Self) -> bool {
        match other {
            Self::One(port) => self.contains(port),
            _ => self == other || self == Self::Any,
        }
    }
}

impl AsRef<Self> for Pattern {
    fn as_ref(&self) -> &Self {
        self
    }
}

/// Parses the pattern as an allow rule would.
impl std::str::FromStr for Pattern {
    type Err = SyntaxError;

    fn from_str(text: &str) -> Result<Self, SyntaxError> {
        Self::parse(text, Effect::Allow)
    }
}

/// The normal form, which parses back to the same pattern as an allow rule.
impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Without its prefix, 127.0.0.1/32 would be read as localhost.
        let is_single_address = |range: &IpNet| {
            range.prefix_len() == range.max_prefix_len() && !LOOPBACK.contains(&range.addr())
        };
        match &self.hosts {
            Hosts::Exact(name) => write!(f, "{name}"),
            Hosts::Children(name) => write!(f, "*.{name}"),
            Hosts::Descendants(name) => write!(f, "**.{name}"),
            Hosts::Range(range @ IpNet::V4(_)) if is_single_address(range) => range.addr().fmt(f),
            Hosts::Range(IpNet::V4(range)) => write!(f, "{range}"),
            Hosts::Range(range) if is_single_address(range) => write!(f, "[{}]", range.addr()),
            Hosts::Range(range) => write!(f, "[{range}]"),
            Hosts::Localhost => write!(f, "localhost"),
        }?;
        match self.ports {
            Ports::Web => Ok(()),
            Ports::One(port) => write!(f, ":{port}"),
            Ports::Any => write!(f, ":*"),
        }
    }
}
