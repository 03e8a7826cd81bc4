//! Opens one HTTP connection to an origin, and verifies the origin's certificate.

use std::io;
use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use common::lock;
use http::header::{self, HeaderValue};
use http::request::Parts;
use http::{Request, Version};
use hyper::body::Body;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use netpolicy::Host;
use rustls::pki_types::ServerName;
use rustls::{CertificateError, ClientConfig};
use tokio::io::{AsyncRead, AsyncWrite, BufReader};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::dial::Dialler;
use super::streams::{LenientTlsStream, TrackedSocket};
use crate::decision::Permit;
use crate::delivery::Deliveries;
use crate::error::{Cause, Failure, UpstreamError};
use crate::limits::{HANDSHAKE_TIMEOUT, MAX_HEAD_BYTES, MAX_HEADERS};
use crate::message::{Payload, headers};
use crate::tls::TrustRoots;

/// The most requests on one HTTP/2 connection, unless the origin takes fewer. The next request gets
/// another connection.
pub(super) const MAX_STREAMS: usize = 100;
pub(super) const STREAM_WINDOW_BYTES: u32 = 2 << 20;
/// Clients share an HTTP/2 connection, and each client that stops reading keeps its stream's part
/// of the connection's window. With a window this large, no client has to wait for another.
const CONNECTION_WINDOW_BYTES: u32 = 128 * STREAM_WINDOW_BYTES;
/// Without a buffer, rustls would ask the kernel for 4 kB at a time.
const READ_BUFFER_BYTES: usize = 32 << 10;

/// How a request travels to its origin.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Transport {
    PlainHttp1,
    PlainHttp2,
    /// HTTP/2 if the origin has it, whatever the client speaks.
    Tls,
    /// HTTP/1.1 only, as a WebSocket upgrade needs.
    TlsHttp1,
}

/// Opens HTTP connections.
pub(crate) struct Connector {
    dialler: Arc<Dialler>,
    roots: Arc<TrustRoots>,
    deliveries: Arc<Deliveries>,
}

/// The handle through which requests are sent on one connection.
pub(super) enum Sender {
    Http1(http1::SendRequest<Payload>),
    Http2(http2::SendRequest<Payload>, Arc<StreamCount>),
}

/// Counts the open streams of an HTTP/2 connection. Past the origin's limit, hyper would make a
/// request wait for another to end, and a stream of events may never end.
pub(super) struct StreamCount {
    open: AtomicUsize,
    /// The origin's limit. It is 1 until the origin's settings come, and 0 once the connection
    /// ends.
    origin_limit: Box<dyn Fn() -> usize + Send + Sync>,
}

/// Counts as one open stream until it is dropped.
pub(super) struct OpenStream(Arc<StreamCount>);

impl Connector {
    pub fn new(dialler: Arc<Dialler>, roots: Arc<TrustRoots>, deliveries: Arc<Deliveries>) -> Self {
        Self { dialler, roots, deliveries }
    }

    pub(super) async fn connect(
        &self,
        permit: &Permit,
        transport: Transport,
    ) -> Result<Sender, Failure> {
        let stream = self.dialler.dial(permit).await?;
        let socket = TrackedSocket::new(self.deliveries.track(&stream, permit.target()), stream);
        let config = match transport {
            Transport::PlainHttp1 => return Ok(start_http1(socket).await?),
            Transport::PlainHttp2 => return Ok(start_http2(socket).await?),
            Transport::Tls => self.roots.any_http_config(permit.target()),
            Transport::TlsHttp1 => self.roots.http1_config(permit.target()),
        };
        let stream = start_tls(socket, config, &permit.target().host).await.map_err(tls_error)?;
        Ok(match stream.0.get_ref().1.alpn_protocol() {
            Some(b"h2") => start_http2(stream).await?,
            _ => start_http1(stream).await?,
        })
    }
}

impl Sender {
    /// True if a request sent now would not have to wait for another.
    pub fn has_room(&self) -> bool {
        match self {
            Self::Http1(sender) => sender.is_ready(),
            Self::Http2(sender, streams) => {
                !sender.is_closed() && streams.open.load(Ordering::Relaxed) < streams.limit()
            }
        }
    }

    /// Builds a request in the form that this connection's HTTP version needs. The versions differ
    /// in where the authority goes, and in how a body is framed.
    pub fn build_request(
        &self,
        transport: Transport,
        authority: &str,
        mut head: Parts,
        body: Payload,
    ) -> http::Result<Request<Payload>> {
        if let Self::Http2(..) = self {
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
}

impl StreamCount {
    pub fn limit(&self) -> usize {
        (self.origin_limit)().min(MAX_STREAMS)
    }

    pub fn open(self: &Arc<Self>) -> OpenStream {
        self.open.fetch_add(1, Ordering::Relaxed);
        OpenStream(self.clone())
    }
}

impl Drop for OpenStream {
    fn drop(&mut self) {
        self.0.open.fetch_sub(1, Ordering::Relaxed);
    }
}

async fn start_tls(
    socket: TrackedSocket,
    config: Arc<ClientConfig>,
    host: &Host,
) -> io::Result<LenientTlsStream> {
    let name = ServerName::try_from(host.to_string()).map_err(io::Error::other)?;
    let socket = BufReader::with_capacity(READ_BUFFER_BYTES, socket);
    let handshake = TlsConnector::from(config).connect(name, socket);
    timeout(HANDSHAKE_TIMEOUT, handshake).await?.map(LenientTlsStream)
}

fn tls_error(error: io::Error) -> UpstreamError {
    match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer)) => {
            UpstreamError::UnknownCa
        }
        _ => UpstreamError::TlsHandshake(Cause::new(error)),
    }
}

async fn start_http1(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
) -> Result<Sender, UpstreamError> {
    let mut builder = http1::Builder::new();
    builder.preserve_header_case(true).max_headers(MAX_HEADERS);
    let (sender, connection) = builder.handshake(TokioIo::new(stream)).await.map_err(http_error)?;
    tokio::spawn(connection.with_upgrades());
    Ok(Sender::Http1(sender))
}

async fn start_http2(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
) -> Result<Sender, UpstreamError> {
    let (sender, connection) = http2::Builder::new(TokioExecutor::new())
        .initial_max_send_streams(1)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_header_list_size(MAX_HEAD_BYTES as u32)
        .handshake(TokioIo::new(stream))
        .await
        .map_err(http_error)?;
    // Only the connection knows the origin's limit, so it is shared with the task that drives it.
    let connection = Arc::new(Mutex::new(connection));
    let weak = Arc::downgrade(&connection);
    let origin_limit = Box::new(move || {
        weak.upgrade().map_or(0, |connection| lock(&connection).current_max_send_streams())
    });
    tokio::spawn(std::future::poll_fn(move |cx| Pin::new(&mut *lock(&connection)).poll(cx)));
    Ok(Sender::Http2(sender, Arc::new(StreamCount { open: 0.into(), origin_limit })))
}

fn http_error(error: hyper::Error) -> UpstreamError {
    UpstreamError::HttpHandshake(Cause::new(error))
}
