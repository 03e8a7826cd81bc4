//! The addresses that the DNS stub gives out in the place of names.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

use crate::{Capture, SyntaxError, address, invalid};

/// As many names as the usual range has room for.
const MOST_NAMES: u32 = (1 << 17) - 2;

/// The name with number n, from 1, gets the nth address of each range.
#[derive(Clone, Copy, Debug)]
pub struct StandIns {
    v4: Ipv4Net,
    v6: Option<Ipv6Net>,
}

/// The two ranges that are reserved for benchmarks.
impl Default for StandIns {
    fn default() -> Self {
        Self {
            v4: Ipv4Net::new_assert(Ipv4Addr::new(198, 18, 0, 0), 15),
            v6: Some(Ipv6Net::new_assert(Ipv6Addr::new(0x2001, 2, 0, 0, 0, 0, 0, 0), 111)),
        }
    }
}

impl StandIns {
    /// One IPv4 range, and after it perhaps one for IPv6.
    pub fn parse(texts: &[&str]) -> Result<Self, SyntaxError> {
        let ranges: Result<Vec<IpNet>, _> = texts.iter().map(|text| text.parse()).collect();
        let stand_ins = match ranges.as_deref() {
            Ok(&[IpNet::V4(v4)]) => Self { v4, v6: None },
            Ok(&[IpNet::V4(v4), IpNet::V6(v6)]) => Self { v4, v6: Some(v6) },
            _ => {
                return invalid(
                    "expected an IPv4 range such as \"11.0.0.0/16\", and after it at most one for IPv6",
                );
            }
        };
        // An IPv6 address in ::ffff:0:0/96 would be taken for an IPv4 one.
        let mapped = IpNet::new_assert(Ipv4Addr::UNSPECIFIED.to_ipv6_mapped().into(), 96);
        let own: [IpAddr; 2] = [Capture::OWN_V4.into(), Capture::OWN_V6.into()];
        for range in stand_ins.ranges() {
            let mut taken =
                own.map(IpNet::from).into_iter().chain([mapped]).chain(address::sensitive_ranges());
            if range != range.trunc() || range.max_prefix_len() - range.prefix_len() < 8 {
                return invalid(format!("{range} must start a range of at least 256 addresses"));
            } else if let Some(other) =
                taken.find(|other| other.contains(&range) || range.contains(other))
            {
                return invalid(format!(
                    "{range} overlaps {other}, which has a meaning of its own"
                ));
            }
        }
        Ok(stand_ins)
    }

    pub fn ranges(&self) -> impl Iterator<Item = IpNet> {
        [self.v4.into()].into_iter().chain(self.v6.map(Into::into))
    }

    /// How many names can have addresses.
    pub fn capacity(&self) -> u32 {
        let bits = self.ranges().map(|range| range.max_prefix_len() - range.prefix_len());
        bits.map(|bits| (1 << bits.min(31)) - 2).fold(MOST_NAMES, u32::min)
    }

    pub fn addresses(&self, number: u32) -> (Ipv4Addr, Option<Ipv6Addr>) {
        let v6 = self.v6.map(|range| (range.network().to_bits() + u128::from(number)).into());
        ((self.v4.network().to_bits() + number).into(), v6)
    }

    /// `None` for an address outside the ranges.
    pub fn number(&self, address: IpAddr) -> Option<u128> {
        match address.to_canonical() {
            IpAddr::V4(own) => {
                self.v4.contains(&own).then(|| (own & self.v4.hostmask()).to_bits().into())
            }
            IpAddr::V6(own) => {
                self.v6.filter(|v6| v6.contains(&own)).map(|v6| (own & v6.hostmask()).to_bits())
            }
        }
    }
}
