//! A web server that remembers what it was sent.

use std::convert::Infallible;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use http_body_util::channel::{Channel, Sender};
use hyper::body::Incoming;
use hyper::header::{HeaderMap, HeaderValue};
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, KeyUsagePurpose,
};
use rustls::pki_types::PrivatePkcs8KeyDer;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::LazyConfigAcceptor;

type Body = Channel<Bytes, std::io::Error>;

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

#[derive(Clone, Copy, PartialEq)]
pub enum Protocols {
    Both,
    Http1Only,
}

#[derive(Clone, Default)]
pub struct Origin {
    connections: Arc<AtomicUsize>,
    requests: Arc<Mutex<Vec<Seen>>>,
}

#[derive(Clone, Debug)]
pub struct Seen {
    /// As in `GET /path?query HTTP/2.0`.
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

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    #[allow(deprecated, reason = "the product's provider is the one at hand")]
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

    pub fn connections(&self) -> usize {
        self.connections.load(Ordering::SeqCst)
    }

    pub fn requests(&self) -> Vec<Seen> {
        self.requests.lock().unwrap().clone()
    }

    pub fn lines(&self) -> Vec<String> {
        self.requests().into_iter().map(|seen| seen.line).collect()
    }

    /// One header of each request, or "" where it had none.
    pub fn headers(&self, name: &str) -> Vec<String> {
        let value = |seen: &Seen| {
            seen.headers.get(name).map_or("", |value| value.to_str().unwrap()).to_owned()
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
            self.requests.lock().unwrap().push(Seen { line, headers: request.headers().clone() });
            async { Ok::<_, Infallible>(respond(request)) }
        });
        let server = auto::Builder::new(TokioExecutor::new());
        let _ = server.serve_connection_with_upgrades(TokioIo::new(stream), service).await;
    }
}

/// The first segment of the path picks the behaviour.
fn respond(mut request: Request<Incoming>) -> Response<Body> {
    let (sender, body) = Body::new(4);
    let mut response = Response::new(body);
    let credentials =
        request.headers().get("authorization").cloned().unwrap_or(HeaderValue::from_static(""));
    let route = request.uri().path().split('/').nth(1).unwrap_or_default().to_owned();
    let headers = response.headers_mut();
    match route.as_str() {
        "reflect" => {
            headers.insert("x-reflected", credentials.clone());
            headers.insert(
                "content-length",
                (credentials.len() + request.uri().to_string().len()).into(),
            );
        }
        "drip" | "duplex" => drop(headers.insert("trailer", HeaderValue::from_static("x-last"))),
        "gzip" => drop(headers.insert("content-encoding", HeaderValue::from_static("gzip"))),
        "socket" => {
            headers.insert("connection", HeaderValue::from_static("upgrade"));
            headers.insert("upgrade", HeaderValue::from_static("websocket"));
            *response.status_mut() = StatusCode::SWITCHING_PROTOCOLS;
            tokio::spawn(websocket(hyper::upgrade::on(&mut request), credentials));
            return response;
        }
        "files" if !std::path::Path::new(&file_of(&request)).is_file() => {
            *response.status_mut() = StatusCode::NOT_FOUND
        }
        _ => {}
    }
    tokio::spawn(async move { fill(&route, request, credentials, sender).await });
    response
}

async fn fill(
    route: &str,
    request: Request<Incoming>,
    credentials: HeaderValue,
    mut out: Sender<Bytes, std::io::Error>,
) -> Option<()> {
    let (uri, file) = (request.uri().to_string(), file_of(&request));
    let mut body = request.into_body();
    let last = |value| HeaderMap::from_iter([("x-last".parse().unwrap(), value)]);
    match route {
        "reflect" => {
            out.send_data([credentials.as_bytes(), uri.as_bytes()].concat().into()).await.ok()
        }
        "drip" => {
            for byte in credentials.as_bytes() {
                out.send_data(vec![*byte].into()).await.ok()?;
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
            out.send_trailers(last(credentials)).await.ok()
        }
        // Each piece of the request comes back at once, and then its trailer.
        "duplex" => {
            while let Some(frame) = body.frame().await {
                out.send(frame.ok()?).await.ok()?;
            }
            Some(())
        }
        "count" => {
            let mut length = 0;
            while let Some(frame) = body.frame().await {
                length += frame.ok()?.data_ref().map_or(0, Bytes::len);
            }
            out.send_data(length.to_string().into()).await.ok()
        }
        "megabytes" => {
            let megabyte = Bytes::from(vec![0; 1 << 20]);
            for _ in 0..uri.rsplit('/').next()?.parse().ok()? {
                out.send_data(megabyte.clone()).await.ok()?;
            }
            Some(())
        }
        "abort" => {
            out.send_data("start".into()).await.ok()?;
            tokio::time::sleep(Duration::from_millis(50)).await;
            out.abort(std::io::Error::other("on purpose"));
            None
        }
        "files" => out.send_data(std::fs::read(file).ok()?.into()).await.ok(),
        _ => {
            // curl 7.88 hangs if an HTTP/2 response is complete before it has sent its request's body.
            while let Some(Ok(_)) = body.frame().await {}
            out.send_data("hello".into()).await.ok()
        }
    }
}

fn file_of(request: &Request<Incoming>) -> String {
    format!("{}{}", super::HOME, request.uri().path())
}

/// Sends the credentials as one message in two fragments, and then repeats one short message.
async fn websocket(upgrade: hyper::upgrade::OnUpgrade, credentials: HeaderValue) -> Option<()> {
    let mut stream = TokioIo::new(upgrade.await.ok()?);
    let (front, back) = credentials.as_bytes().split_at(credentials.len() / 2);
    let frame = |first: u8, payload: &[u8]| [&[first, payload.len() as u8], payload].concat();
    stream.write_all(&[frame(0x01, front), frame(0x80, back)].concat()).await.ok()?;
    let mut head = [0; 6];
    stream.read_exact(&mut head).await.ok()?;
    let mut payload = vec![0; usize::from(head[1] & 0x7f)];
    stream.read_exact(&mut payload).await.ok()?;
    payload.iter_mut().zip(head[2..].iter().cycle()).for_each(|(byte, mask)| *byte ^= mask);
    stream.write_all(&frame(0x81, &payload)).await.ok()?;
    stream.shutdown().await.ok()
}
