//! Classifies IP addresses as sensitive, private or public.
//!
//! A *sensitive* address leads to the machine itself, its link or its cloud credentials. Only a
//! rule written for such an address opens it. A *private* address is closed to wildcards.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

/// The names under which clouds' libraries look for the metadata service.
pub(crate) const METADATA_NAMES: [&str; 5] = [
    "instance-data",
    "instance-data.ec2.internal",
    "metadata.goog",
    "metadata.google.internal",
    "metadata.tencentyun.com",
];

/// Why an address is sensitive. It is displayed with its article, as in "a loopback address".
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SensitiveKind {
    /// `127.0.0.0/8` and `::1`.
    Loopback,
    /// `0.0.0.0/8` and `::`. Linux treats a connection to the zero address as one to loopback.
    Unspecified,
    /// `169.254.0.0/16`, where most clouds have their metadata service, and `fe80::/10`.
    LinkLocal,
    /// `224.0.0.0/4` and `ff00::/8`.
    Multicast,
    /// `255.255.255.255`.
    Broadcast,
    /// A cloud's metadata service outside the link-local ranges.
    CloudMetadata,
}

/// The two addresses that `localhost` stands for.
pub(crate) const LOOPBACK: [IpAddr; 2] =
    [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

const SENSITIVE: [(IpNet, SensitiveKind); 14] = [
    (v4([127, 0, 0, 0], 8), SensitiveKind::Loopback),
    (v6(1, 128), SensitiveKind::Loopback),
    (v4([0, 0, 0, 0], 8), SensitiveKind::Unspecified),
    (v6(0, 128), SensitiveKind::Unspecified),
    (v4([169, 254, 0, 0], 16), SensitiveKind::LinkLocal),
    (v6(0xfe80 << 112, 10), SensitiveKind::LinkLocal),
    (v4([224, 0, 0, 0], 4), SensitiveKind::Multicast),
    (v6(0xff00 << 112, 8), SensitiveKind::Multicast),
    (v4([255, 255, 255, 255], 32), SensitiveKind::Broadcast),
    (v4([100, 100, 100, 200], 32), SensitiveKind::CloudMetadata), // Alibaba
    (v4([168, 63, 129, 16], 32), SensitiveKind::CloudMetadata),   // Azure
    (v4([192, 0, 0, 192], 32), SensitiveKind::CloudMetadata),     // Oracle
    (v6(0xfd00_0ec2 << 96, 32), SensitiveKind::CloudMetadata),    // AWS
    (v6(0xfd20_00ce << 96 | 0x254, 128), SensitiveKind::CloudMetadata), // Google
];

const PRIVATE: [IpNet; 7] = [
    v4([10, 0, 0, 0], 8),
    v4([172, 16, 0, 0], 12),
    v4([192, 168, 0, 0], 16),
    v4([100, 64, 0, 0], 10),
    v6(0xfc00 << 112, 7),
    v6(0xfec0 << 112, 10),
    v6(0x0064_ff9b_0001 << 80, 48),
];

impl fmt::Display for SensitiveKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Loopback => "a loopback address",
            Self::Unspecified => "an unspecified address",
            Self::LinkLocal => "a link-local address",
            Self::Multicast => "a multicast address",
            Self::Broadcast => "a broadcast address",
            Self::CloudMetadata => "a cloud metadata address",
        })
    }
}

/// The sensitive range that `address` leads to, and what kind it is.
pub(crate) fn sensitive(address: IpAddr) -> Option<(IpNet, SensitiveKind)> {
    SENSITIVE.into_iter().find(|(range, _)| aliases(address).any(|alias| range.contains(&alias)))
}

/// True if `address` leads to the machine itself, its link or its cloud credentials. Such an
/// address would mean something else on another machine, such as an upstream proxy.
pub fn is_sensitive(address: IpAddr) -> bool {
    sensitive(address).is_some()
}

pub(crate) fn sensitive_ranges() -> impl Iterator<Item = IpNet> {
    SENSITIVE.into_iter().map(|(range, _)| range)
}

pub(crate) fn is_private(address: IpAddr) -> bool {
    aliases(address).any(|alias| PRIVATE.iter().any(|range| range.contains(&alias)))
}

/// Every spelling of `address` that a rule must be checked against: the address itself, and the
/// IPv4 address that NAT64 or 6to4 would carry it to.
pub(crate) fn aliases(address: IpAddr) -> impl Iterator<Item = IpAddr> {
    let address = address.to_canonical();
    let embedded = match address {
        IpAddr::V6(v6) => match v6.segments() {
            [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
                Some(Ipv4Addr::from_bits(u32::from(high) << 16 | u32::from(low)).into())
            }
            _ => None,
        },
        IpAddr::V4(_) => None,
    };
    [Some(address), embedded].into_iter().flatten()
}

const fn v4([a, b, c, d]: [u8; 4], prefix: u8) -> IpNet {
    IpNet::new_assert(IpAddr::V4(Ipv4Addr::new(a, b, c, d)), prefix)
}

const fn v6(bits: u128, prefix: u8) -> IpNet {
    IpNet::new_assert(IpAddr::V6(Ipv6Addr::from_bits(bits)), prefix)
}
