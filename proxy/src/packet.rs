//! Events for the packets that the ruleset drops: all that is not TCP.

use std::net::IpAddr;

use lens::{Actor, Network};
use netpolicy::Refusal;

use crate::Proxy;

pub(crate) fn log(proxy: &Proxy, packet: &[u8], actor: Actor) {
    let mut call = Network { protocol: "ip".into(), actor, ..Network::default() };
    if let Some((address, protocol, payload)) = parse(packet) {
        let host = proxy.names.host(address).unwrap_or(address.into());
        proxy.lookups.dialled(&host);
        call.host = Some(host.to_string());
        match (protocol, payload) {
            (17, &[_, _, high, low, ..]) => {
                (call.protocol, call.port) = ("udp".into(), Some(u16::from_be_bytes([high, low])));
            }
            (1 | 58, _) => call.protocol = "icmp".into(),
            _ => {}
        }
    }
    proxy.journal.block(call, &Refusal::new("only TCP leaves the sandbox"));
}

/// The destination, the protocol's number, and what follows the IP header.
fn parse(packet: &[u8]) -> Option<(IpAddr, u8, &[u8])> {
    let first = *packet.first()?;
    if first >> 4 == 4 {
        let address: [u8; 4] = packet.get(16..20)?.try_into().ok()?;
        Some((address.into(), packet[9], packet.get(usize::from(first & 15) * 4..)?))
    } else {
        let address: [u8; 16] = packet.get(24..40)?.try_into().ok()?;
        Some((address.into(), packet[6], &packet[40..]))
    }
}
