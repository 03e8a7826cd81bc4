//! A web server that counts its requests and does not record them, so that it can take any load.
//!
//! It serves HTTPS on port 8443 and plain HTTP on 8080, and echoes raw TCP on 7000.
//!
//! | Path | Response |
//! |---|---|
//! | `/ok` | `fine!` |
//! | `/up` | The length of the request's body |
//! | `/down/N` | N bytes of text |
//! | `/stall` | None, ever |
//! | `/events` | `tick!` every two seconds, without end |
//! | `/coded/CODING` | The file `~/CODING` with that `Content-Encoding`, in a body that never ends |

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

/// The origin's limit on HTTP/2 streams for one connection. It is lower than the proxy's limit,
/// so that a test can show that the proxy respects it.
pub const MAX_STREAMS: u32 = 80;
const PIECE_BYTES: usize = 50_000;

pub struct CountingOrigin {
    counters: Arc<Counters>,
    _runtime: Runtime,
}

#[derive(Default)]
struct Counters {
    connections: AtomicU64,
    requests: AtomicU64,
    keys: AtomicU64,
    sent: AtomicU64,
}

impl CountingOrigin {
    pub fn start(rig: &Rig) -> Self {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let runtime = builder.worker_threads(1).enable_all().build().unwrap();
        let (counters, acceptor) = (Arc::<Counters>::default(), acceptor(rig));
        for port in [8443, 8080, 7000] {
            let (_inside, socket) = (runtime.enter(), TcpSocket::new_v4().unwrap());
            socket.bind(format!("{ADDRESS}:{port}").parse().unwrap()).unwrap();
            let (listener, counters, acceptor) =
                (socket.listen(4096).unwrap(), counters.clone(), acceptor.clone());
            runtime.spawn(async move {
                loop {
                    let (stream, _) = listener.accept().await.unwrap();
                    tokio::spawn(counters.clone().accept(stream, port, acceptor.clone()));
                }
            });
        }
        Self { counters, _runtime: runtime }
    }

    pub fn connections(&self) -> u64 {
        self.counters.connections.load(SeqCst)
    }

    pub fn requests(&self) -> u64 {
        self.counters.requests.load(SeqCst)
    }

    /// How many requests had the real key.
    pub fn keys(&self) -> u64 {
        self.counters.keys.load(SeqCst)
    }

    /// How many bytes `/down` has been able to send.
    pub fn sent(&self) -> u64 {
        self.counters.sent.load(SeqCst)
    }
}

#[allow(deprecated, reason = "it selects ring, the provider that sandbox itself has")]
fn acceptor(rig: &Rig) -> TlsAcceptor {
    let pem = rig.authority.issue("*.example.com");
    let chain = vec![CertificateDer::from_pem_slice(pem.as_bytes()).unwrap()];
    let key = PrivateKeyDer::from_pem_slice(pem.as_bytes()).unwrap();
    let builder = rustls::ServerConfig::builder().with_no_client_auth();
    let mut config = builder.with_single_cert(chain, key).unwrap();
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Arc::new(config).into()
}

impl Counters {
    async fn accept(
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
        server.http2().max_concurrent_streams(MAX_STREAMS).max_header_list_size(1 << 20);
        server.http2().max_send_buf_size(PIECE_BYTES);
        server.serve_connection(TokioIo::new(stream), service).await.ok()
    }

    async fn respond(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> Result<Response<Either<Full<Bytes>, Channel<Bytes>>>, Infallible> {
        self.requests.fetch_add(1, SeqCst);
        let has_key = request.headers().get("authorization").is_some_and(|value| value == KEY);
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
            "down" => drop(tokio::spawn(self.send_text(out, detail.parse().unwrap()))),
            "events" => drop(tokio::spawn(tick(out, "tick!\n".into(), "tick!\n".into()))),
            "coded" => {
                response.headers_mut().insert("content-encoding", detail.parse().unwrap());
                let start = std::fs::read(format!("{HOME}/{detail}")).unwrap();
                tokio::spawn(tick(out, start.into(), Bytes::new()));
            }
            _ => panic!("there is no route {route}"),
        }
        Ok(response)
    }

    async fn send_text(self: Arc<Self>, mut out: Sender<Bytes>, length: usize) -> Option<()> {
        let line = b"{\"id\": 4711, \"text\": \"the quick brown fox jumps over the lazy dog\"}\n";
        let piece = Bytes::from(line.repeat(PIECE_BYTES / line.len() + 1));
        for start in (0..length).step_by(PIECE_BYTES) {
            let size = PIECE_BYTES.min(length - start);
            out.send_data(piece.slice(..size)).await.ok()?;
            self.sent.fetch_add(size as u64, SeqCst);
        }
        Some(())
    }
}

/// Sends `first`, and then `others` every two seconds. The body never ends.
async fn tick(mut out: Sender<Bytes>, first: Bytes, others: Bytes) -> Option<()> {
    out.send_data(first).await.ok()?;
    loop {
        tokio::time::sleep(Duration::from_secs(2)).await;
        if !others.is_empty() {
            out.send_data(others.clone()).await.ok()?;
        }
    }
}
