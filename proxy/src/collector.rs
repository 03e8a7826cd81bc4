//! Posts the log to the user's OTLP collector. These requests are the supervisor's own: no rule
//! applies to them, and no call of a sandbox goes this way.

use std::io::{self, Error};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, HOST};
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Full, Limited};
use hyper_util::rt::TokioIo;
use lens::otlp::Endpoint;
use netpolicy::{CaBundle, Host, HttpUrl, Target};
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::tls::TrustRoots;
use crate::upstream::UpstreamProxy;

const POST_TIMEOUT: Duration = Duration::from_secs(10);
/// The OTLP specification has a client refuse a longer response.
const MAX_RESPONSE_BYTES: usize = 4 << 20;

/// A client for one OTLP/HTTP endpoint.
pub struct Collector {
    endpoint: HttpUrl,
    headers: HeaderMap,
    upstream_proxy: UpstreamProxy,
    tls: Option<Arc<ClientConfig>>,
}

impl Collector {
    /// Makes a client that adds `headers` to each request, and trusts the CAs in `bundle`.
    pub fn new(
        endpoint: Endpoint,
        headers: HeaderMap,
        upstream_proxy: UpstreamProxy,
        bundle: &CaBundle,
    ) -> Self {
        let Endpoint(endpoint) = endpoint;
        let tls = endpoint.tls.then(|| TrustRoots::new(bundle.clone()).http1_config());
        Self { endpoint, headers, upstream_proxy, tls }
    }

    /// Posts one JSON document on a new connection. The response's body is `None` if it is too long
    /// or was cut short.
    pub async fn post(&self, json: Bytes) -> io::Result<Response<Option<Bytes>>> {
        let post = async {
            let Target { host, port } = &self.endpoint.target;
            let hop = self
                .upstream_proxy
                .hop_to(&self.endpoint.target)
                .filter(|_| *host != Host::Localhost);
            let stream = match hop {
                Some(hop) => hop.connect(&self.endpoint.target).await?,
                None => TcpStream::connect((host.to_string(), *port)).await?,
            };
            stream.set_nodelay(true)?;
            let Some(config) = self.tls.clone() else { return self.send(stream, json).await };
            let name = ServerName::try_from(host.to_string()).map_err(Error::other)?;
            self.send(TlsConnector::from(config).connect(name, stream).await?, json).await
        };
        tokio::time::timeout(POST_TIMEOUT, post)
            .await
            .map_err(|_| Error::other("it does not answer"))?
    }

    async fn send(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin,
        json: Bytes,
    ) -> io::Result<Response<Option<Bytes>>> {
        let HttpUrl { target, tls, path, .. } = &self.endpoint;
        let request = Request::post(path).header(HOST, target.authority(*tls));
        let request = request.header(CONTENT_TYPE, "application/json").body(Full::new(json));
        let mut request = request.map_err(Error::other)?;
        request.headers_mut().extend(self.headers.clone());
        let handshake = hyper::client::conn::http1::handshake(TokioIo::new(stream));
        let (mut sender, connection) = handshake.await.map_err(Error::other)?;
        let response = async {
            let (head, body) =
                sender.send_request(request).await.map_err(Error::other)?.into_parts();
            let body = Limited::new(body, MAX_RESPONSE_BYTES).collect().await;
            Ok(Response::from_parts(head, body.ok().map(|body| body.to_bytes())))
        };
        // The connection must be polled for the response to come, and may end before it is read.
        tokio::pin!(response);
        tokio::select! {
            response = &mut response => response,
            _ = connection => response.await,
        }
    }
}
