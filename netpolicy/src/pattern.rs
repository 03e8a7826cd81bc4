//! Patterns over hosts and ports.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

use crate::host::{parse_port, split_port};
use crate::{Host, HostName, SyntaxError, Target, address, invalid};

/// A set of hosts and a set of ports.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pattern {
    hosts: Hosts,
    ports: Ports,
}

/// Whether a pattern opens or closes. A name with no port opens 80 and 443, but closes every port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Allow,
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
            return invalid(
                "the host's loopback is opened one port at a time: write localhost:PORT",
            );
        }
        Ok(Self { hosts, ports })
    }

    pub fn matches(&self, target: &Target) -> bool {
        self.ports.contains(target.port) && self.hosts.contains(&target.host)
    }

    pub fn has_port(&self, port: u16) -> bool {
        self.ports.contains(port)
    }

    /// Whether the pattern matches `host` on some port.
    pub fn matches_host(&self, host: &Host) -> bool {
        self.hosts.contains(host)
    }

    /// Whether everything that `other` matches, this matches too.
    pub fn covers(&self, other: &Self) -> bool {
        self.hosts.covers(&other.hosts) && self.ports.covers(other.ports)
    }

    /// Whether some target matches both.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.intersection(other).is_some()
    }

    /// The targets that match both. Any two of our sets are either nested or apart.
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
    pub(crate) fn anchor(&self) -> Host {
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

    pub fn localhost_port(&self) -> Option<u16> {
        match (&self.hosts, self.ports) {
            (Hosts::Localhost, Ports::One(port)) => Some(port),
            _ => None,
        }
    }

    /// Whether the pattern takes in this address under any of its spellings.
    pub(crate) fn matches_address(&self, address: IpAddr, port: u16) -> bool {
        self.ports.contains(port)
            && address::aliases(address).any(|alias| match &self.hosts {
                Hosts::Range(range) => range.contains(&alias),
                hosts => hosts.contains(&alias.into()),
            })
    }

    /// Whether the pattern takes in a target that was dialled by address or as `localhost`.
    pub(crate) fn matches_dialled_address(&self, target: &Target) -> bool {
        let matches = |address| self.matches_address(address, target.port);
        match target.host {
            Host::Address(address) => matches(address),
            Host::Localhost => LOOPBACK.into_iter().any(matches),
            Host::Name(_) => false,
        }
    }
}

pub(crate) const LOOPBACK: [IpAddr; 2] =
    [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

/// Splits off `http://` or `https://`, giving the scheme's port.
pub(crate) fn split_scheme(text: &str) -> Result<(Option<u16>, &str), SyntaxError> {
    match text.split_once("://") {
        Some((scheme, rest)) if !scheme.contains('/') => match &*scheme.to_ascii_lowercase() {
            "http" | "ws" => Ok((Some(80), rest)),
            "https" | "wss" => Ok((Some(443), rest)),
            _ => invalid("only http and https URLs are understood: write HOST:PORT"),
        },
        _ => Ok((None, text)),
    }
}

impl Hosts {
    fn parse(text: &str) -> Result<Self, SyntaxError> {
        let parent = |text: &str| match text.parse()? {
            Host::Name(name) => Ok(name),
            _ => invalid("a wildcard needs a domain after it, as in *.example.org"),
        };
        if text.trim_start_matches("**.").trim_start_matches("*.").contains('*') {
            return invalid(
                "a wildcard is a whole first label: *.example.org for one more label, \
                 **.example.org for any number",
            );
        }
        if let Some(name) = text.strip_prefix("**.") {
            parent(name).map(Self::Descendants)
        } else if let Some(name) = text.strip_prefix("*.") {
            parent(name).map(Self::Children)
        } else if let Some(name) = text.strip_prefix('.') {
            let name = parent(name)?;
            invalid(format!("for the names under {name}, write **.{name}"))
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
            (Self::Exact(own), Host::Name(name)) => own == name,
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
        return invalid("expected a host with no path, or a range such as 10.0.0.0/24 or fd00::/8");
    };
    if range != range.trunc() {
        return invalid(format!(
            "the address has bits set beyond the prefix: write {} for the range, or {} alone",
            range.trunc(),
            range.addr()
        ));
    }
    if range.addr() != range.addr().to_canonical() {
        return invalid("write an IPv4-mapped range in its IPv4 form");
    }
    Ok(range)
}

impl Ports {
    fn contains(self, port: u16) -> bool {
        match self {
            Self::Web => port == 80 || port == 443,
            Self::One(own) => own == port,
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

/// As in an allow rule.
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
        let is_one = |range: &IpNet| {
            range.prefix_len() == range.max_prefix_len() && !LOOPBACK.contains(&range.addr())
        };
        match &self.hosts {
            Hosts::Exact(name) => write!(f, "{name}"),
            Hosts::Children(name) => write!(f, "*.{name}"),
            Hosts::Descendants(name) => write!(f, "**.{name}"),
            Hosts::Range(range @ IpNet::V4(_)) if is_one(range) => range.addr().fmt(f),
            Hosts::Range(IpNet::V4(range)) => write!(f, "{range}"),
            Hosts::Range(range) if is_one(range) => write!(f, "[{}]", range.addr()),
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
