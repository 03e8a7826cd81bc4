//! The kinds of address that a rule must name more closely than others.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

/// Addresses that lead to the machine itself, its link or its cloud credentials.
const SENSITIVE: [(IpNet, &str); 14] = [
    (v4([127, 0, 0, 0], 8), "a loopback"),
    (v6(1, 128), "a loopback"),
    (v4([0, 0, 0, 0], 8), "an unspecified"),
    (v6(0, 128), "an unspecified"),
    (v4([169, 254, 0, 0], 16), "a link-local"),
    (v6(0xfe80 << 112, 10), "a link-local"),
    (v4([224, 0, 0, 0], 4), "a multicast"),
    (v6(0xff00 << 112, 8), "a multicast"),
    (v4([255, 255, 255, 255], 32), "a broadcast"),
    (v4([100, 100, 100, 200], 32), "a cloud metadata"), // Alibaba
    (v4([168, 63, 129, 16], 32), "a cloud metadata"),   // Azure
    (v4([192, 0, 0, 192], 32), "a cloud metadata"),     // Oracle
    (v6(0xfd00_0ec2 << 96, 32), "a cloud metadata"),    // AWS
    (v6(0xfd20_00ce << 96 | 0x254, 128), "a cloud metadata"), // Google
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

/// The sensitive range that `address` leads to, and what kind it is.
pub(crate) fn sensitive(address: IpAddr) -> Option<(IpNet, &'static str)> {
    SENSITIVE.into_iter().find(|(range, _)| aliases(address).any(|alias| range.contains(&alias)))
}

/// Whether it means something else on another machine, as loopback and metadata addresses do.
pub fn is_sensitive(address: IpAddr) -> bool {
    sensitive(address).is_some()
}

pub(crate) fn sensitive_ranges() -> impl Iterator<Item = IpNet> {
    SENSITIVE.into_iter().map(|(range, _)| range)
}

pub(crate) fn is_private(address: IpAddr) -> bool {
    aliases(address).any(|alias| PRIVATE.iter().any(|range| range.contains(&alias)))
}

/// The address, and the IPv4 address that NAT64 or 6to4 would carry it to.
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
