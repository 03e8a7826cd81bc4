//! One verified HTTP connection to an origin.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use common::lock;
use http::header::{self, HeaderValue};
use http::request::Parts;
use http::{Request, Version};
use hyper::body::Body;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite, BufReader, ReadBuf};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::body::Payload;
use crate::failure::Failure;
use crate::opening::HANDSHAKE_PATIENCE;
use crate::outbound::Outbound;
use crate::permit::Permit;
use crate::pool::Transport;
use crate::session::{LONGEST_HEAD, MOST_HEADERS};
use crate::{Proxy, headers};

/// On one connection, unless the origin takes fewer. The next request gets another connection.
pub(crate) const MOST_STREAMS: usize = 100;
/// Clients share an HTTP/2 connection, and each that stops reading keeps its stream's part of the
/// window. With this much, none has to wait for another.
const SHARED_WINDOW: u32 = 128 * STREAM_WINDOW;
pub(crate) const STREAM_WINDOW: u32 = 2 << 20;
/// rustls would ask the kernel for 4 kB at a time.
const READ_SIZE: usize = 32 << 10;

pub(crate) enum Sender {
    Http1(http1::SendRequest<Payload>),
    Http2(http2::SendRequest<Payload>, Arc<Streams>),
}

/// Those of one connection. Past the origin's limit, a request would wait for another to end, and
/// a stream of events may never do so.
pub(crate) struct Streams {
    open: AtomicUsize,
    /// The origin's limit: 1 until it has told, and 0 once the connection has ended.
    limit: Box<dyn Fn() -> usize + Send + Sync>,
}

pub(crate) struct Stream(Arc<Streams>);

impl Sender {
    pub fn has_room(&self) -> bool {
        match self {
            Self::Http1(sender) => sender.is_ready(),
            Self::Http2(sender, streams) => {
                !sender.is_closed() && streams.open.load(Ordering::Relaxed) < streams.most()
            }
        }
    }
}

impl Streams {
    pub fn most(&self) -> usize {
        (self.limit)().min(MOST_STREAMS)
    }

    pub fn open(self: &Arc<Self>) -> Stream {
        self.open.fetch_add(1, Ordering::Relaxed);
        Stream(self.clone())
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.0.open.fetch_sub(1, Ordering::Relaxed);
    }
}

/// Names the authority and frames the body as the sender's version does.
pub(crate) fn frame(
    sender: &Sender,
    transport: Transport,
    authority: &str,
    mut head: Parts,
    body: Payload,
) -> http::Result<Request<Payload>> {
    if let Sender::Http2(..) = sender {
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

pub(crate) async fn connect(
    proxy: &Proxy,
    permit: &Permit,
    transport: Transport,
) -> Result<Sender, Failure> {
    let stream = proxy.dialler.dial(&proxy.rules.now(), permit).await?;
    let stream = Outbound::new(proxy.deliveries.queue_of(&stream, permit.grant().target()), stream);
    if let Transport::Plain | Transport::PlainHttp2 = transport {
        return handshake(stream, transport == Transport::PlainHttp2).await;
    }
    let secure = async {
        let name = ServerName::try_from(permit.grant().target().host.to_string())
            .map_err(io::Error::other)?;
        let connector = TlsConnector::from(proxy.roots.client_config(transport == Transport::Tls));
        let stream = BufReader::with_capacity(READ_SIZE, stream);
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
            .initial_max_send_streams(1)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(SHARED_WINDOW)
            .max_header_list_size(LONGEST_HEAD as u32)
            .handshake(stream)
            .await
            .map_err(failed)?;
        let connection = Arc::new(Mutex::new(connection));
        let weak = Arc::downgrade(&connection);
        let limit = move || weak.upgrade().map_or(0, |own| lock(&own).current_max_send_streams());
        tokio::spawn(std::future::poll_fn(move |cx| Pin::new(&mut *lock(&connection)).poll(cx)));
        Ok(Sender::Http2(sender, Arc::new(Streams { open: 0.into(), limit: Box::new(limit) })))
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
struct Unannounced(TlsStream<BufReader<Outbound>>);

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

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write_vectored(cx, parts)
    }

    /// Otherwise hyper copies each frame into a buffer of its own, which no account would know of.
    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}
