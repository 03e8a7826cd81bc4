//! What the targets in `fuzz/` call in place of a socket.

use std::net::IpAddr;

use lens::Actor;
use netpolicy::Host;

pub use crate::client::DetectedProtocol;
use crate::client::{Detection, Detector};
use crate::server::Proxy;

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

/// The DNS stub's answer. A name that no rule allows is logged without waiting for a connection.
pub fn dns_answer(proxy: &Proxy, query: &[u8]) -> Option<Vec<u8>> {
    let answer = proxy.context.dns.answer(query, &Actor::default());
    proxy.context.dns.flush();
    answer
}

/// The host that a connection to `address` is decided for.
pub fn dialled(proxy: &Proxy, address: IpAddr) -> Option<Host> {
    proxy.context.dns.host_behind(&address.into())
}
