//! Logs the packets that the ruleset drops, which are all that are not TCP, and reads those
//! that report a closed port.

use std::net::IpAddr;

use lens::{BlockReason, Network};
use netpolicy::Host;

use crate::context::Context;

const ICMP: u8 = 1;
const TCP: u8 = 6;
const UDP: u8 = 17;
const ICMP_V6: u8 = 58;

#[derive(Debug, thiserror::Error)]
enum PacketRefusal {
    #[error("only TCP leaves the sandbox")]
    NotTcp,
    #[error("only TCP leaves the sandbox; the kernel kept no details of these packets")]
    NotTcpWithoutDetails,
}

impl BlockReason for PacketRefusal {}

/// A connection that the sandbox's kernel has refused, because nothing listens on its port.
pub struct ClosedPort {
    /// The address that was dialled.
    pub address: IpAddr,
    /// The port that was dialled.
    pub port: u16,
    /// The mark of the client's socket.
    pub mark: u32,
}

impl ClosedPort {
    /// Reads a packet that the ruleset has logged. `None` if the ruleset has dropped it.
    pub fn reported_by(packet: &[u8], mark: u32) -> Option<Self> {
        let (_, TCP, &[high, low, ..]) = parse_ip(packet)? else { return None };
        let address = match packet[0] >> 4 {
            4 => IpAddr::from(*packet[12..].first_chunk::<4>()?),
            _ => IpAddr::from(*packet[8..].first_chunk::<16>()?),
        };
        Some(Self { address, port: u16::from_be_bytes([high, low]), mark })
    }

    /// True if the client has dialled `localhost`.
    pub fn is_on_localhost(&self) -> bool {
        Host::from(self.address) == Host::Localhost
    }
}

pub(super) fn log_packet(context: &Context, packet: &[u8], mark: u32) {
    let actor = context.callers.of_mark(mark);
    let mut event = Network { protocol: "ip".into(), actor, ..Network::default() };
    if let Some((destination, protocol, payload)) = parse_ip(packet) {
        event.host = Some(context.dns.host_to_log(destination).to_string());
        match (protocol, payload) {
            (UDP, &[_, _, high, low, ..]) => {
                event.protocol = "udp".into();
                event.port = Some(u16::from_be_bytes([high, low]));
            }
            (ICMP | ICMP_V6, _) => event.protocol = "icmp".into(),
            _ => {}
        }
    }
    context.journal.block(event, &PacketRefusal::NotTcp);
}

pub(super) fn log_count(context: &Context, count: u64) {
    let event = Network { protocol: "ip".into(), count: Some(count), ..Network::default() };
    context.journal.block(event, &PacketRefusal::NotTcpWithoutDetails);
}

/// The destination, the protocol's number, and what follows the IPv4 or IPv6 header.
fn parse_ip(packet: &[u8]) -> Option<(IpAddr, u8, &[u8])> {
    let first = *packet.first()?;
    if first >> 4 == 4 {
        let destination: [u8; 4] = packet.get(16..20)?.try_into().ok()?;
        let header_len = usize::from(first & 15) * 4;
        Some((destination.into(), packet[9], packet.get(header_len..)?))
    } else {
        let destination: [u8; 16] = packet.get(24..40)?.try_into().ok()?;
        Some((destination.into(), packet[6], &packet[40..]))
    }
}
