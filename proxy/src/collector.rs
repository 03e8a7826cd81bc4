//! Posts the log to the user's own collector. No call of a sandbox goes this way.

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

use crate::UpstreamProxy;
use crate::roots::Roots;

const PATIENCE: Duration = Duration::from_secs(10);
/// The OTLP specification has a client refuse a longer answer.
const MAX_ANSWER: usize = 4 << 20;

pub struct Collector {
    endpoint: HttpUrl,
    headers: HeaderMap,
    chain: UpstreamProxy,
    tls: Option<Arc<ClientConfig>>,
}

impl Collector {
    pub fn new(
        endpoint: Endpoint,
        headers: HeaderMap,
        chain: UpstreamProxy,
        bundle: &CaBundle,
    ) -> Self {
        let Endpoint(endpoint) = endpoint;
        let tls = endpoint.tls.then(|| Roots::new(bundle.clone()).client_config(false));
        Self { endpoint, headers, chain, tls }
    }

    /// The answer has no body if that is too long, or was cut short.
    pub async fn post(&self, json: Bytes) -> io::Result<Response<Option<Bytes>>> {
        let post = async {
            let Target { host, port } = &self.endpoint.target;
            let hop = self.chain.hop(&self.endpoint.target).filter(|_| *host != Host::Localhost);
            let stream = match hop {
                Some(hop) => hop.connect(&self.endpoint.target).await?,
                None => TcpStream::connect((host.to_string(), *port)).await?,
            };
            stream.set_nodelay(true)?;
            let Some(config) = self.tls.clone() else { return self.send(stream, json).await };
            let name = ServerName::try_from(host.to_string()).map_err(Error::other)?;
            self.send(TlsConnector::from(config).connect(name, stream).await?, json).await
        };
        tokio::time::timeout(PATIENCE, post)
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
            let body = Limited::new(body, MAX_ANSWER).collect().await;
            Ok(Response::from_parts(head, body.ok().map(|body| body.to_bytes())))
        };
        tokio::pin!(response);
        tokio::select! {
            response = &mut response => response,
            _ = connection => response.await,
        }
    }
}
