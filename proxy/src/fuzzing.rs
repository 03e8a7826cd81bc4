//! What the targets in `fuzz/` call in the place of a socket.

use std::net::IpAddr;
use std::sync::Arc;

use lens::Actor;
use netpolicy::Host;

use crate::opening::{Reader, Reading};
use crate::{Proxy, dns};

pub use crate::opening::DetectedProtocol;

/// The verdict on a client that sends these pieces, and then nothing.
pub fn opening<'a>(port: u16, pieces: impl IntoIterator<Item = &'a [u8]>) -> DetectedProtocol {
    let (mut reader, mut seen, mut verdict) =
        (Reader::new(port), Vec::new(), DetectedProtocol::Nothing);
    for piece in pieces.into_iter().filter(|piece| !piece.is_empty()) {
        seen.extend(piece);
        match reader.read(&seen) {
            Reading::Sure(opening) => return opening,
            Reading::Unsure(_, otherwise) => verdict = otherwise,
        }
    }
    verdict
}

/// The DNS stub's answer. A name that no rule allows is logged without waiting for a connection.
pub fn dns_answer(proxy: &Arc<Proxy>, query: &[u8]) -> Option<Vec<u8>> {
    let answer = dns::answer(proxy, query, &Actor::default());
    proxy.lookups.settle_all(&proxy.journal);
    answer
}

/// The host that a connection to `address` is decided for.
pub fn dialled(proxy: &Proxy, address: IpAddr) -> Option<Host> {
    proxy.names.host(address)
}
