//! The ways in which a host, a pattern or a rule can be miswritten.

use ipnet::IpNet;

/// Text that is not a host, a pattern or a rule. The message says what to write instead.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum SyntaxError {
    // Hosts and ports.
    #[error("expected a host name such as api.example.com, or an IP address")]
    NotAHost,
    #[error("a host name has at most 253 characters, and 63 between two dots")]
    NameTooLong,
    #[error("a host name has no leading dot and no two dots in a row")]
    EmptyLabel,
    #[error("a port is a number from 1 to 65535")]
    InvalidPort,

    // Patterns of hosts.
    #[error("only http and https URLs are understood: write HOST:PORT")]
    UnknownScheme,
    #[error("the host's loopback is opened one port at a time: write localhost:PORT")]
    LocalhostWithoutPort,
    #[error("a wildcard needs a domain after it, as in *.example.org")]
    WildcardWithoutDomain,
    #[error(
        "a wildcard is a whole first label: *.example.org for one more label, \
         **.example.org for any number"
    )]
    MisplacedWildcard,
    #[error("for the names under {name}, write **.{name}")]
    LeadingDot { name: String },
    #[error("expected a host with no path, or a range such as 10.0.0.0/24 or fd00::/8")]
    NotARange,
    #[error(
        "the address has bits set beyond the prefix: write {} for the range, or {} alone",
        .0.trunc(),
        .0.addr()
    )]
    BitsBeyondPrefix(IpNet),
    #[error("write an IPv4-mapped range in its IPv4 form")]
    MappedRange,

    // Rules, and patterns of requests.
    #[error("a rule holds no control characters")]
    ControlCharacter,
    #[error(
        "a path needs a method: write \"{hosts}\" for the whole host, \
         or \"GET {hosts}{path}/**\" for only such requests (* for any method)"
    )]
    PathWithoutMethod { hosts: String, path: String },
    #[error("a request rule starts with one method, such as GET, or * for any")]
    InvalidMethod,
    #[error("expected a method and a path with no spaces, as in GET /v1/items/*")]
    InvalidPath,
    #[error("a rule matches the path only: remove the part from ? or #")]
    QueryInPath,
    #[error("** stands alone between slashes, as in /repos/acme/**")]
    MisplacedDoubleStar,
    #[error("a rule's path has no . or .. segment and no control character")]
    EvasivePath,
    #[error("expected a method and a path with no host, as in POST /v1/orders")]
    NotARequestPattern,

    // Ranges of stand-in addresses.
    #[error("expected an IPv4 range such as \"11.0.0.0/16\", and after it at most one for IPv6")]
    NotStandInRanges,
    #[error("{0} must start a range of at least 256 addresses")]
    StandInRangeTooSmall(IpNet),
    #[error("{range} overlaps {reserved}, which has a meaning of its own")]
    StandInRangeReserved { range: IpNet, reserved: IpNet },
}
