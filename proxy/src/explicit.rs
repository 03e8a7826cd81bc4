//! Learns the target from a client that has been told to use a proxy.

use bytes::Buf;
use http::Uri;
use netpolicy::{Host, Refusal, Target};
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use crate::opening::{Client, HANDSHAKE_PATIENCE};
use crate::session::LONGEST_HEAD;

/// A `CONNECT` is granted at once, so that what follows is decided and explained as if it had been
/// captured. Any other request is left to be read again.
pub(crate) async fn target(client: &mut Client) -> Result<Target, Refusal> {
    let found = timeout(HANDSHAKE_PATIENCE, read(client)).await.ok().flatten();
    found.ok_or(Refusal::new("the proxy takes CONNECT HOST:PORT, or a request for an http:// URL"))
}

async fn read(client: &mut Client) -> Option<Target> {
    let end = loop {
        match memchr::memmem::find(&client.seen, b"\r\n\r\n") {
            Some(at) => break at + 4,
            None => (client.seen.len() < LONGEST_HEAD && client.read_more().await).then_some(())?,
        }
    };
    let mut words = client.seen[..end].split(|&byte| byte == b' ');
    let (is_connect, uri) = (words.next()? == b"CONNECT", Uri::try_from(words.next()?).ok()?);
    let (host, port) = Host::with_optional_port(uri.authority()?.as_str()).ok()?;
    if !is_connect {
        return (uri.scheme_str() == Some("http"))
            .then(|| Target { host, port: port.unwrap_or(80) });
    }
    let target = Target { host, port: port? };
    client.seen.advance(end);
    client.stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.ok().map(|()| target)
}
