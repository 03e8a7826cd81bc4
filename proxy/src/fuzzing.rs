//! What the targets in `fuzz/` call in place of a socket.

use std::net::IpAddr;

use lens::Actor;
use netpolicy::Host;

pub use crate::client::DetectedProtocol;
use crate::client::{Detection, Detector};
use crate::dns::{Answer, Transport};
pub use crate::protocol::database::mysql::filter::CommandFilter as MySqlFilter;
pub use crate::protocol::database::redis::filter::CommandFilter as RedisFilter;
pub use crate::protocol::database::relay::RequestFilter;
use crate::server::Proxy;

/// The parsers of MySQL's login.
pub mod mysql {
    pub use crate::protocol::database::mysql::wire::{Answer, Greeting, parse_error, parse_switch};
}

/// The parsers of PostgreSQL's login.
pub mod postgres {
    pub use crate::protocol::database::postgres::wire::{
        Opening, error_field, scram_final, scram_first, startup,
    };
}

/// The parsers and the decision of the SSH agent.
pub mod ssh {
    pub use crate::ssh_agent::judge::{Binding, Purpose, Rules};
    pub use crate::ssh_agent::wire::{Request, filter_identities};
}

/// The protocol that is detected for a client that sends these pieces, and then nothing.
pub fn detect_protocol<'a>(
    port: u16,
    pieces: impl IntoIterator<Item = &'a [u8]>,
) -> DetectedProtocol {
    let (mut detector, mut bytes) = (Detector::new(port), Vec::new());
    let mut detected = DetectedProtocol::Nothing;
    for piece in pieces.into_iter().filter(|piece| !piece.is_empty()) {
        bytes.extend(piece);
        match detector.detect(&bytes) {
            Detection::Certain(protocol) => return protocol,
            Detection::NeedsMore { otherwise, .. } => detected = otherwise,
        }
    }
    detected
}

/// What the DNS stub does with a message.
pub enum DnsOutcome {
    Answered(Vec<u8>),
    Ignored,
    /// It would ask the host's name servers.
    Forwarded,
}

/// A name that no rule allows is logged without waiting for a connection.
pub fn dns_answer(proxy: &Proxy, query: &[u8]) -> DnsOutcome {
    let answer = proxy.context.dns.answer(query, Transport::Udp, &Actor::default());
    proxy.context.dns.flush();
    match answer {
        Answer::Now(answer) => answer.map_or(DnsOutcome::Ignored, DnsOutcome::Answered),
        Answer::Later(_) => DnsOutcome::Forwarded,
    }
}

/// The host that a connection to `address` is decided for.
pub fn dialled(proxy: &Proxy, address: IpAddr) -> Option<Host> {
    proxy.context.dns.host_behind(&address.into())
}
