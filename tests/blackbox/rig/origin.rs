//! A web server that records its requests, and the CA that signs its certificates.

use std::convert::Infallible;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use hyper::Request;
use hyper::body::Incoming;
use hyper::header::HeaderMap;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, KeyUsagePurpose,
};
use rustls::pki_types::PrivatePkcs8KeyDer;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::LazyConfigAcceptor;

use super::routes::{Received, respond};

/// A certificate authority that exists for one test.
pub struct Authority(CertifiedIssuer<'static, KeyPair>);

/// The HTTP versions that an origin offers in its TLS handshake.
#[derive(Clone, Copy, PartialEq)]
pub enum Protocols {
    /// HTTP/2 and HTTP/1.1.
    Both,
    Http1Only,
}

/// A running web server. It answers for any host name, as `routes.rs` describes.
#[derive(Clone, Default)]
pub struct Origin {
    connections: Arc<AtomicUsize>,
    requests: Arc<Mutex<Vec<RecordedRequest>>>,
    received: Received,
}

#[derive(Clone, Debug)]
pub struct RecordedRequest {
    /// The request line, as in `GET /path?query HTTP/2.0`.
    pub line: String,
    pub headers: HeaderMap,
}

impl Authority {
    pub fn new(name: &str) -> Self {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    /// The CA's certificate.
    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// A certificate for `name` and its key, as one PEM text, for a server that the test starts itself.
    pub fn issue(&self, name: &str) -> String {
        self.issue_for(&[name])
    }

    /// Like [`Authority::issue`], for several names.
    pub fn issue_for(&self, names: &[&str]) -> String {
        let params = CertificateParams::new(Vec::from_iter(names.iter().map(ToString::to_string)));
        let key = KeyPair::generate().unwrap();
        params.unwrap().signed_by(&key, &self.0).unwrap().pem() + &key.serialize_pem()
    }

    #[allow(deprecated, reason = "it selects ring, the provider that sandbox itself has")]
    fn config(&self, name: String, protocols: Protocols) -> Arc<rustls::ServerConfig> {
        let (key, mut params) =
            (KeyPair::generate().unwrap(), CertificateParams::new([name]).unwrap());
        params.use_authority_key_identifier_extension = true;
        let chain = vec![params.signed_by(&key, &self.0).unwrap().der().clone()];
        let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
        let mut config = rustls::ServerConfig::builder()
            .with_no_client_auth()
            .with_single_cert(chain, key)
            .unwrap();
        config.alpn_protocols.extend((protocols == Protocols::Both).then(|| b"h2".to_vec()));
        config.alpn_protocols.push(b"http/1.1".into());
        Arc::new(config)
    }
}

impl Origin {
    pub fn start(
        runtime: &tokio::runtime::Runtime,
        address: &str,
        tls: Option<(Arc<Authority>, Protocols)>,
    ) -> Self {
        let (origin, listener) =
            (Self::default(), runtime.block_on(tokio::net::TcpListener::bind(address)).unwrap());
        let server = origin.clone();
        runtime.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                server.connections.fetch_add(1, Ordering::SeqCst);
                stream.set_nodelay(true).unwrap();
                match tls.clone() {
                    Some((authority, protocols)) => {
                        drop(tokio::spawn(server.clone().serve_tls(stream, authority, protocols)))
                    }
                    None => drop(tokio::spawn(server.clone().serve(stream))),
                }
            }
        });
        origin
    }

    /// How many connections the server has accepted.
    pub fn connections(&self) -> usize {
        self.connections.load(Ordering::SeqCst)
    }

    /// Every request so far, in order.
    pub fn requests(&self) -> Vec<RecordedRequest> {
        self.requests.lock().unwrap().clone()
    }

    /// The request line of every request so far.
    pub fn lines(&self) -> Vec<String> {
        self.requests().into_iter().map(|request| request.line).collect()
    }

    /// The request bodies and WebSocket messages that were sent to `/keep`, `/talk`, the AWS routes
    /// and the model's API.
    pub fn received(&self) -> Vec<String> {
        self.received
            .lock()
            .unwrap()
            .iter()
            .map(|bytes| String::from_utf8_lossy(bytes).into())
            .collect()
    }

    /// The value of this header in each request, or "" for a request without it.
    pub fn headers(&self, name: &str) -> Vec<String> {
        let value = |request: &RecordedRequest| {
            request.headers.get(name).map_or("", |value| value.to_str().unwrap()).to_owned()
        };
        self.requests().iter().map(value).collect()
    }

    async fn serve_tls(
        self,
        stream: TcpStream,
        authority: Arc<Authority>,
        protocols: Protocols,
    ) -> std::io::Result<()> {
        let address = stream.local_addr()?.ip().to_string();
        let start = LazyConfigAcceptor::new(Default::default(), stream).await?;
        let name = start.client_hello().server_name().map_or(address, Into::into);
        self.serve(start.into_stream(authority.config(name, protocols)).await?).await;
        Ok(())
    }

    async fn serve(self, stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) {
        let service = hyper::service::service_fn(move |request: Request<Incoming>| {
            let target = request.uri().path_and_query().map_or("", |target| target.as_str());
            let line = format!("{} {target} {:?}", request.method(), request.version());
            self.requests
                .lock()
                .unwrap()
                .push(RecordedRequest { line, headers: request.headers().clone() });
            let received = self.received.clone();
            async { Ok::<_, Infallible>(respond(request, received).await) }
        });
        let server = auto::Builder::new(TokioExecutor::new());
        let _ = server.serve_connection_with_upgrades(TokioIo::new(stream), service).await;
    }
}
