//! The ranges of stand-in addresses.
//!
//! The DNS stub resolves nothing. It answers each name with a made-up *stand-in address*, so that
//! the proxy can tell from a connection's destination which name the client meant.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

use crate::address;
use crate::ruleset::Capture;
use crate::syntax_error::SyntaxError;

/// As many names as the default IPv4 range has room for.
const MAX_NAMES: u32 = (1 << 17) - 2;

/// The ranges that stand-in addresses come from. Names are numbered from 1, and name number n gets
/// the nth address of each range.
#[derive(Clone, Copy, Debug)]
pub struct StandIns {
    v4: Ipv4Net,
    v6: Option<Ipv6Net>,
}

/// The two ranges that are reserved for benchmarks, and so are not routed on the internet.
impl Default for StandIns {
    fn default() -> Self {
        Self {
            v4: Ipv4Net::new_assert(Ipv4Addr::new(198, 18, 0, 0), 15),
            v6: Some(Ipv6Net::new_assert(Ipv6Addr::new(0x2001, 2, 0, 0, 0, 0, 0, 0), 111)),
        }
    }
}

impl StandIns {
    /// Parses one IPv4 range, which an IPv6 range may follow.
    pub fn parse(texts: &[&str]) -> Result<Self, SyntaxError> {
        let ranges: Result<Vec<IpNet>, _> = texts.iter().map(|text| text.parse()).collect();
        let stand_ins = match ranges.as_deref() {
            Ok(&[IpNet::V4(v4)]) => Self { v4, v6: None },
            Ok(&[IpNet::V4(v4), IpNet::V6(v6)]) => Self { v4, v6: Some(v6) },
            _ => {
                return Err(SyntaxError::NotStandInRanges);
            }
        };
        // An IPv6 address in ::ffff:0:0/96 would be taken for an IPv4 one.
        let mapped = IpNet::new_assert(Ipv4Addr::UNSPECIFIED.to_ipv6_mapped().into(), 96);
        let sandbox_addresses: [IpAddr; 2] = [Capture::OWN_V4.into(), Capture::OWN_V6.into()];
        for range in stand_ins.ranges() {
            let mut taken = sandbox_addresses
                .map(IpNet::from)
                .into_iter()
                .chain([mapped])
                .chain(address::sensitive_ranges());
            if range != range.trunc() || range.max_prefix_len() - range.prefix_len() < 8 {
                return Err(SyntaxError::StandInRangeTooSmall(range));
            } else if let Some(reserved) =
                taken.find(|other| other.contains(&range) || range.contains(other))
            {
                return Err(SyntaxError::StandInRangeReserved { range, reserved });
            }
        }
        Ok(stand_ins)
    }

    /// The IPv4 range, and then the IPv6 range if there is one.
    pub fn ranges(&self) -> impl Iterator<Item = IpNet> {
        [self.v4.into()].into_iter().chain(self.v6.map(Into::into))
    }

    /// How many names can have addresses.
    pub fn capacity(&self) -> u32 {
        let bits = self.ranges().map(|range| range.max_prefix_len() - range.prefix_len());
        bits.map(|bits| (1 << bits.min(31)) - 2).fold(MAX_NAMES, u32::min)
    }

    /// The stand-in addresses of the name with this number.
    pub fn addresses(&self, number: u32) -> (Ipv4Addr, Option<Ipv6Addr>) {
        let v6 = self.v6.map(|range| (range.network().to_bits() + u128::from(number)).into());
        ((self.v4.network().to_bits() + number).into(), v6)
    }

    /// The number of the name that `address` would stand in for. `None` outside the ranges.
    pub fn number(&self, address: IpAddr) -> Option<u128> {
        match address.to_canonical() {
            IpAddr::V4(address) => {
                self.v4.contains(&address).then(|| (address & self.v4.hostmask()).to_bits().into())
            }
            IpAddr::V6(address) => self
                .v6
                .filter(|v6| v6.contains(&address))
                .map(|v6| (address & v6.hostmask()).to_bits()),
        }
    }
}
