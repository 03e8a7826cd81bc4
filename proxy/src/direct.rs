//! Requests that the supervisor makes for itself, to a server that the user has named: an OTLP
//! collector, or GitHub for an app's token. No rule applies to them, and no call of a sandbox goes this way.

use std::io::{self, Error};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::HOST;
use http::{HeaderValue, Request, Response};
use http_body_util::{BodyExt, Full, Limited};
use hyper_util::rt::TokioIo;
use netpolicy::{CaBundle, Host, HttpUrl, Target};
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::tls::TrustRoots;
use crate::upstream::UpstreamProxy;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// The OTLP specification has a client refuse a longer response.
const MAX_RESPONSE_BYTES: usize = 4 << 20;

/// A client for one server.
pub struct DirectClient {
    server: HttpUrl,
    upstream_proxy: UpstreamProxy,
    tls: Option<Arc<ClientConfig>>,
}

impl DirectClient {
    /// Makes a client for the host of `server`, which trusts the CAs in `bundle`.
    pub fn new(server: HttpUrl, upstream_proxy: UpstreamProxy, bundle: &CaBundle) -> Self {
        let tls = server
            .tls
            .then(|| TrustRoots::new(bundle.clone(), Vec::new()).http1_config(&server.target));
        Self { server, upstream_proxy, tls }
    }

    /// The URL that the client was made for.
    pub fn url(&self) -> &HttpUrl {
        &self.server
    }

    /// Sends one request on a new connection. Its URI is a path. The response's body is `None` if it is
    /// too long or was cut short.
    pub async fn send(&self, mut request: Request<Bytes>) -> io::Result<Response<Option<Bytes>>> {
        let HttpUrl { target: target @ Target { host, port }, tls, .. } = &self.server;
        let authority = HeaderValue::try_from(target.authority(*tls)).map_err(Error::other)?;
        request.headers_mut().entry(HOST).or_insert(authority);
        let send = async {
            let stream =
                match self.upstream_proxy.hop_to(target).filter(|_| *host != Host::Localhost) {
                    Some(hop) => hop.connect(target).await?,
                    None => TcpStream::connect((host.to_string(), *port)).await?,
                };
            stream.set_nodelay(true)?;
            let name = ServerName::try_from(host.to_string()).map_err(Error::other)?;
            exchange(
                stream,
                self.tls.clone().map(|config| (config, name)),
                request,
                MAX_RESPONSE_BYTES,
            )
            .await
        };
        tokio::time::timeout(REQUEST_TIMEOUT, send)
            .await
            .map_err(|_| Error::other("it does not answer"))?
    }
}

/// Sends one HTTP/1.1 request on `stream`, and reads a body of up to `max_bytes`.
pub(crate) async fn exchange(
    stream: TcpStream,
    tls: Option<(Arc<ClientConfig>, ServerName<'static>)>,
    request: Request<Bytes>,
    max_bytes: usize,
) -> io::Result<Response<Option<Bytes>>> {
    match tls {
        Some((config, name)) => {
            send_on(TlsConnector::from(config).connect(name, stream).await?, request, max_bytes)
                .await
        }
        None => send_on(stream, request, max_bytes).await,
    }
}

async fn send_on(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    request: Request<Bytes>,
    max_bytes: usize,
) -> io::Result<Response<Option<Bytes>>> {
    let handshake = hyper::client::conn::http1::handshake(TokioIo::new(stream));
    let (mut sender, connection) = handshake.await.map_err(Error::other)?;
    let response = async {
        let (head, body) =
            sender.send_request(request.map(Full::new)).await.map_err(Error::other)?.into_parts();
        let body = Limited::new(body, max_bytes).collect().await;
        Ok(Response::from_parts(head, body.ok().map(|body| body.to_bytes())))
    };
    // The connection must be polled for the response to come, and may end before it is read.
    tokio::pin!(response);
    tokio::select! {
        response = &mut response => response,
        _ = connection => response.await,
    }
}
