//! An origin that only counts, and so can take any load.
//!
//! It has TLS on port 8443, plain HTTP on 8080, and an echo on 7000.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::channel::{Channel, Sender};
use http_body_util::{BodyExt, Either, Full};
use hyper::body::Incoming;
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpSocket, TcpStream};
use tokio::runtime::Runtime;
use tokio_rustls::TlsAcceptor;

use crate::rig::{ADDRESS, HOME, KEY, Rig};

/// On one connection. It is fewer than the proxy would send unasked.
pub const MOST_STREAMS: u32 = 80;
const PIECE: usize = 50_000;

pub struct Origin {
    seen: Arc<Seen>,
    _runtime: Runtime,
}

#[derive(Default)]
struct Seen {
    connections: AtomicU64,
    requests: AtomicU64,
    keys: AtomicU64,
    sent: AtomicU64,
}

impl Origin {
    pub fn start(rig: &Rig) -> Self {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let runtime = builder.worker_threads(1).enable_all().build().unwrap();
        let (seen, acceptor) = (Arc::<Seen>::default(), acceptor(rig));
        for port in [8443, 8080, 7000] {
            let (_inside, socket) = (runtime.enter(), TcpSocket::new_v4().unwrap());
            socket.bind(format!("{ADDRESS}:{port}").parse().unwrap()).unwrap();
            let (listener, seen, acceptor) =
                (socket.listen(4096).unwrap(), seen.clone(), acceptor.clone());
            runtime.spawn(async move {
                loop {
                    let (stream, _) = listener.accept().await.unwrap();
                    tokio::spawn(seen.clone().take(stream, port, acceptor.clone()));
                }
            });
        }
        Self { seen, _runtime: runtime }
    }

    pub fn connections(&self) -> u64 {
        self.seen.connections.load(SeqCst)
    }

    pub fn requests(&self) -> u64 {
        self.seen.requests.load(SeqCst)
    }

    /// How many of them had the real key.
    pub fn keys(&self) -> u64 {
        self.seen.keys.load(SeqCst)
    }

    /// The bytes that `/down` has got rid of.
    pub fn sent(&self) -> u64 {
        self.seen.sent.load(SeqCst)
    }
}

#[allow(deprecated, reason = "the product's provider is the one at hand")]
fn acceptor(rig: &Rig) -> TlsAcceptor {
    let pem = rig.authority.issue("*.example.com");
    let chain = vec![CertificateDer::from_pem_slice(pem.as_bytes()).unwrap()];
    let key = PrivateKeyDer::from_pem_slice(pem.as_bytes()).unwrap();
    let builder = rustls::ServerConfig::builder().with_no_client_auth();
    let mut config = builder.with_single_cert(chain, key).unwrap();
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Arc::new(config).into()
}

impl Seen {
    async fn take(
        self: Arc<Self>,
        mut stream: TcpStream,
        port: u16,
        tls: TlsAcceptor,
    ) -> Option<()> {
        self.connections.fetch_add(1, SeqCst);
        stream.set_nodelay(true).ok()?;
        match port {
            8443 => self.serve(tls.accept(stream).await.ok()?).await,
            8080 => self.serve(stream).await,
            _ => {
                let (mut from, mut to) = stream.split();
                tokio::io::copy(&mut from, &mut to).await.ok().map(drop)
            }
        }
    }

    async fn serve(
        self: Arc<Self>,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) -> Option<()> {
        let service = hyper::service::service_fn(move |request| self.clone().respond(request));
        let mut server = auto::Builder::new(TokioExecutor::new());
        server.http1().max_headers(2000);
        server.http2().max_concurrent_streams(MOST_STREAMS).max_header_list_size(1 << 20);
        server.http2().max_send_buf_size(PIECE);
        server.serve_connection(TokioIo::new(stream), service).await.ok()
    }

    async fn respond(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> Result<Response<Either<Full<Bytes>, Channel<Bytes>>>, Infallible> {
        self.requests.fetch_add(1, SeqCst);
        let has_key = request.headers().get("authorization").is_some_and(|own| own == KEY);
        self.keys.fetch_add(has_key.into(), SeqCst);
        let (head, mut body) = request.into_parts();
        let path = &head.uri.path()[1..];
        let (route, detail) = path.split_once('/').unwrap_or((path, ""));
        let whole = |text: String| Ok(Response::new(Either::Left(text.into())));
        let (out, channel) = Channel::new(1);
        let mut response = Response::new(Either::Right(channel));
        match route {
            "ok" => return whole("fine!".into()),
            "up" => {
                let mut length = 0;
                while let Some(Ok(frame)) = body.frame().await {
                    length += frame.data_ref().map_or(0, Bytes::len);
                }
                return whole(length.to_string());
            }
            "stall" => std::future::pending().await,
            "down" => drop(tokio::spawn(self.pour(out, detail.parse().unwrap()))),
            "events" => drop(tokio::spawn(tick(out, "tick!\n".into(), "tick!\n".into()))),
            // The file that has the coding's name, and then nothing.
            "coded" => {
                response.headers_mut().insert("content-encoding", detail.parse().unwrap());
                let start = std::fs::read(format!("{HOME}/{detail}")).unwrap();
                tokio::spawn(tick(out, start.into(), Bytes::new()));
            }
            _ => panic!("there is no route {route}"),
        }
        Ok(response)
    }

    async fn pour(self: Arc<Self>, mut out: Sender<Bytes>, length: usize) -> Option<()> {
        let line = b"{\"id\": 4711, \"text\": \"the quick brown fox jumps over the lazy dog\"}\n";
        let piece = Bytes::from(line.repeat(PIECE / line.len() + 1));
        for start in (0..length).step_by(PIECE) {
            let size = PIECE.min(length - start);
            out.send_data(piece.slice(..size)).await.ok()?;
            self.sent.fetch_add(size as u64, SeqCst);
        }
        Some(())
    }
}

async fn tick(mut out: Sender<Bytes>, first: Bytes, others: Bytes) -> Option<()> {
    out.send_data(first).await.ok()?;
    loop {
        tokio::time::sleep(Duration::from_secs(2)).await;
        if !others.is_empty() {
            out.send_data(others.clone()).await.ok()?;
        }
    }
}
