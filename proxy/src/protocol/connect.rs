//! The explicit proxy: learns the target from a client that has been told to use a proxy.
//!
//! It only reads the target, and then hands the connection back. What follows is decided, logged
//! and explained as if it had been captured.

use bytes::Buf;
use futures_util::future::BoxFuture;
use http::Uri;
use netpolicy::{Capture, Host, Target};
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use super::connection::Connection;
use super::interface::{Protocol, Stage, Unserved};
use crate::client::Client;
use crate::error::ConnectionRefusal;
use crate::limits::{HANDSHAKE_TIMEOUT, MAX_HEAD_BYTES};

/// Takes `CONNECT HOST:PORT`, or a request for an `http://` URL.
pub(super) struct ExplicitProxy;

impl Protocol for ExplicitProxy {
    fn stage(&self) -> Stage {
        Stage::Accepted
    }

    fn claims(&self, Connection { destination, .. }: &Connection) -> bool {
        destination.policy().explicit_proxy && destination.target.port == Capture::EXPLICIT_PORT
    }

    fn serve(&self, mut connection: Box<Connection>) -> BoxFuture<'static, Unserved> {
        Box::pin(async move {
            let reading = timeout(HANDSHAKE_TIMEOUT, read_target(&mut connection.client));
            // The buffer doubles as it grows.
            match connection.slot.account.unless_evicted(2 * MAX_HEAD_BYTES, reading).await {
                Ok(Ok(Some(target))) => {
                    connection.destination.redirect(target);
                    Some(connection)
                }
                Ok(_) => connection.abort(ConnectionRefusal::NotAProxyRequest),
                Err(eviction) => connection.abort(eviction),
            }
        })
    }
}

/// A `CONNECT` is consumed and answered with 200 at once, before any decision. Any other request is
/// left in the peeked bytes, to be read again as HTTP.
async fn read_target(client: &mut Client) -> Option<Target> {
    let head_len = peek_head(client).await?;
    let mut fields = client.peeked[..head_len].split(|&byte| byte == b' ');
    let (is_connect, uri) = (fields.next()? == b"CONNECT", Uri::try_from(fields.next()?).ok()?);
    let (host, port) = Host::with_optional_port(uri.authority()?.as_str()).ok()?;
    if !is_connect {
        return (uri.scheme_str() == Some("http"))
            .then(|| Target { host, port: port.unwrap_or(80) });
    }
    let target = Target { host, port: port? };
    client.peeked.advance(head_len);
    client.stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.ok()?;
    Some(target)
}

/// Peeks to the end of the request's head, and returns the head's length.
async fn peek_head(client: &mut Client) -> Option<usize> {
    loop {
        if let Some(end) = memchr::memmem::find(&client.peeked, b"\r\n\r\n") {
            return Some(end + 4);
        }
        if client.peeked.len() >= MAX_HEAD_BYTES || !client.peek_more().await {
            return None;
        }
    }
}
