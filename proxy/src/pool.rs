//! The origin's side of HTTP: verified connections, kept for the next request.

use std::collections::HashMap;
use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use http::header::{self, HeaderValue};
use http::request::Parts;
use http::{Request, Response, Version};
use hyper::body::{Body, Incoming};
use hyper::client::conn::{TrySendError, http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use netpolicy::Target;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::body::Payload;
use crate::failure::Failure;
use crate::journal::Permit;
use crate::opening::HANDSHAKE_PATIENCE;
use crate::session::{LONGEST_HEAD, MOST_HEADERS};
use crate::{Proxy, headers, lock};

const LONGEST_IDLE: Duration = Duration::from_secs(60);
const MOST_IDLE_PER_HOST: usize = 64;
/// Clients share an HTTP/2 connection, and each that stops reading keeps its stream's part of the
/// window. This much lets 128 do so before the others have to wait.
const SHARED_WINDOW: u32 = 128 * STREAM_WINDOW;
const STREAM_WINDOW: u32 = 2 << 20;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Transport {
    Plain,
    PlainHttp2,
    /// HTTP/2 if the origin has it, whatever the client speaks.
    Tls,
    TlsHttp1,
}

pub(crate) struct Outgoing {
    pub transport: Transport,
    pub authority: String,
    /// Its URI is a path and a query.
    pub head: Parts,
    pub body: Payload,
    /// Whether it must not be sent twice, as each time would be a use of a secret.
    pub is_metered: bool,
}

#[derive(Clone, Default)]
pub(crate) struct Pool(Arc<Mutex<HashMap<Key, Vec<Idle>>>>);

/// A connection, and when it was last used.
type Idle = (Sender, Instant);

#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    target: Target,
    transport: Transport,
    /// A wildcard's request must not ride on a connection to an address that it may not reach.
    by_wildcard: bool,
    /// Nor on one to an address that only an earlier policy, or a pin, has let through.
    edition: u64,
    is_learned: bool,
}

enum Sender {
    Http1(http1::SendRequest<Payload>),
    Http2(http2::SendRequest<Payload>),
}

impl Pool {
    pub async fn send(
        &self,
        proxy: &Proxy,
        permit: &Permit,
        outgoing: Outgoing,
    ) -> Result<Response<Incoming>, Failure> {
        let Outgoing { transport, authority, head, mut body, is_metered } = outgoing;
        let grant = permit.grant();
        let key = Key {
            target: grant.target().clone(),
            transport,
            by_wildcard: grant.by_wildcard(),
            edition: proxy.rules.edition(),
            is_learned: grant.is_learned(),
        };
        let repeatable = head.method.is_idempotent() && body.is_end_stream() && !is_metered;
        let mut idle = self.take(&key);
        loop {
            let reused = idle.is_some();
            let sender = match idle.take() {
                Some(sender) => sender,
                None => connect(proxy, permit, transport).await?,
            };
            let request = frame(&sender, transport, &authority, head.clone(), body)
                .map_err(|error| Failure::upstream("cannot build the request", &error))?;
            let mut error = match self.send_on(key.clone(), sender, request).await {
                Ok(response) => return Ok(response),
                Err(error) => error,
            };
            // The origin may have closed a kept connection just as it was taken.
            body = match error.take_message() {
                Some(unsent) if reused => unsent.into_body(),
                None if reused && repeatable => Payload::default(),
                _ => return Err(Failure::upstream("no response", error.error())),
            };
        }
    }

    async fn send_on(
        &self,
        key: Key,
        sender: Sender,
        request: Request<Payload>,
    ) -> Result<Response<Incoming>, TrySendError<Request<Payload>>> {
        match sender {
            Sender::Http2(mut sender) => {
                self.put(key, Sender::Http2(sender.clone()));
                sender.try_send_request(request).await
            }
            Sender::Http1(mut sender) => {
                let response = sender.try_send_request(request).await?;
                let pool = self.clone();
                tokio::spawn(async move {
                    if sender.ready().await.is_ok() {
                        pool.put(key, Sender::Http1(sender));
                    }
                });
                Ok(response)
            }
        }
    }

    fn take(&self, key: &Key) -> Option<Sender> {
        let mut pool = lock(&self.0);
        let idle = pool.get_mut(key)?;
        idle.retain(is_usable);
        idle.pop().map(|(sender, _)| sender)
    }

    fn put(&self, key: Key, sender: Sender) {
        let mut pool = lock(&self.0);
        if !pool.contains_key(&key) {
            pool.retain(|_, idle| idle.iter().any(is_usable));
        }
        let idle = pool.entry(key).or_default();
        if idle.len() < MOST_IDLE_PER_HOST {
            idle.push((sender, Instant::now()));
        }
    }
}

fn is_usable((sender, since): &Idle) -> bool {
    since.elapsed() < LONGEST_IDLE
        && match sender {
            Sender::Http1(sender) => sender.is_ready(),
            Sender::Http2(sender) => !sender.is_closed(),
        }
}

/// Names the authority and frames the body as the sender's version does.
fn frame(
    sender: &Sender,
    transport: Transport,
    authority: &str,
    mut head: Parts,
    body: Payload,
) -> http::Result<Request<Payload>> {
    if let Sender::Http2(_) = sender {
        let scheme = if transport == Transport::Tls { "https" } else { "http" };
        head.uri =
            http::uri::Builder::from(head.uri).scheme(scheme).authority(authority).build()?;
        head.version = Version::HTTP_2;
        head.headers.remove(header::HOST);
    } else {
        head.version = Version::HTTP_11;
        head.headers.insert(header::HOST, authority.try_into()?);
        headers::join_cookies(&mut head.headers);
        if !body.is_end_stream() && !head.headers.contains_key(header::CONTENT_LENGTH) {
            head.headers.insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
        }
    }
    Ok(Request::from_parts(head, body))
}

async fn connect(proxy: &Proxy, permit: &Permit, transport: Transport) -> Result<Sender, Failure> {
    let stream = proxy.dialler.dial(&proxy.rules.now(), permit).await?;
    if let Transport::Plain | Transport::PlainHttp2 = transport {
        return handshake(stream, transport == Transport::PlainHttp2).await;
    }
    let secure = async {
        let name = ServerName::try_from(permit.grant().target().host.to_string())
            .map_err(io::Error::other)?;
        let connector = TlsConnector::from(proxy.roots.client_config(transport == Transport::Tls));
        timeout(HANDSHAKE_PATIENCE, connector.connect(name, stream)).await?
    };
    let stream = secure.await.map_err(|error| match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(rustls::CertificateError::UnknownIssuer)) => Failure::Upstream(
            "its certificate comes from an unknown CA; to trust that CA, list it in network.ca_files".into(),
        ),
        _ => Failure::upstream("TLS failed", &error),
    })?;
    let http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
    handshake(Unannounced(stream), http2).await
}

async fn handshake(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    http2: bool,
) -> Result<Sender, Failure> {
    let stream = TokioIo::new(stream);
    let failed = |error| Failure::upstream("HTTP failed", &error);
    if http2 {
        let mut builder = http2::Builder::new(TokioExecutor::new());
        let (sender, connection) = builder
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(SHARED_WINDOW)
            .max_header_list_size(LONGEST_HEAD as u32)
            .handshake(stream)
            .await
            .map_err(failed)?;
        tokio::spawn(connection);
        Ok(Sender::Http2(sender))
    } else {
        let mut builder = http1::Builder::new();
        builder.preserve_header_case(true).max_headers(MOST_HEADERS);
        let (sender, connection) = builder.handshake(stream).await.map_err(failed)?;
        tokio::spawn(connection.with_upgrades());
        Ok(Sender::Http1(sender))
    }
}

/// Takes a close without TLS's own notice for an end, as many servers send none. HTTP's framing
/// still shows a body that was cut short.
struct Unannounced(TlsStream<TcpStream>);

impl AsyncRead for Unannounced {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, buffer).map(|result| match result {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(()),
            other => other,
        })
    }
}

impl AsyncWrite for Unannounced {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}
