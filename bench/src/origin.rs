//! The HTTPS server that every contender calls. It runs on a thread of its own.

use std::convert::Infallible;
use std::fs;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE};
use http::{Request, Response, StatusCode};
use http_body_util::{Channel, Either, Full};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use crate::peers::{HTTP2_ORIGIN, ORIGIN};

/// Paths under `/keyed` require this key, so a contender that fails to swap it in gets an error.
pub const KEY: &str = "made-up-key-8Hn3vQ7rT2mK9xW4pL6zB1cD5fG0jS";
/// The system's roots, and the CA of [`CERTIFICATE`].
pub const BUNDLE: &str = "/mnt/bin/bundle.pem";
/// Only the CA of [`CERTIFICATE`].
pub const CA: &str = "/mnt/bin/ca.pem";
pub const CERTIFICATE: &str = "/mnt/certificate.pem";
pub const PRIVATE_KEY: &str = "/mnt/key.pem";
pub const LARGE_BYTES: u64 = 1_000_000_000;
const BLOCK_BYTES: usize = 250_000;
const EVENTS: usize = 100;
const BETWEEN_EVENTS: Duration = Duration::from_millis(5);

/// Source code in JSON strings, as a model sends it. Its escapes make work for a scrubber.
static TEXT: LazyLock<Bytes> = LazyLock::new(|| {
    let code =
        [include_str!("namespace.rs"), include_str!("measure.rs"), include_str!("client.rs")];
    serde_json::json!({ "files": code }).to_string().bytes().cycle().take(BLOCK_BYTES).collect()
});

pub fn start() -> Result<()> {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, "bench");
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let new_key = || KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256);
    let (issuer, key) = (CertifiedIssuer::self_signed(params, new_key()?)?, new_key()?);
    let certificate =
        CertificateParams::new(["*.example.test".into()])?.signed_by(&key, &issuer)?;
    fs::write(BUNDLE, fs::read_to_string("/etc/ssl/certs/ca-certificates.crt")? + &issuer.pem())?;
    fs::write(CA, issuer.pem())?;
    fs::write(CERTIFICATE, certificate.pem())?;
    fs::write(PRIVATE_KEY, key.serialize_pem())?;

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    for (host, protocols) in [(ORIGIN, &["http/1.1"][..]), (HTTP2_ORIGIN, &["h2", "http/1.1"])] {
        let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
        let mut config = ServerConfig::builder_with_provider(crate::crypto_provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![certificate.der().clone()], key)?;
        config.alpn_protocols = protocols.iter().map(|&name| name.into()).collect();
        let listener = runtime.block_on(TcpListener::bind((host, 443)))?;
        runtime.spawn(serve(listener, Arc::new(config).into()));
    }
    std::thread::spawn(move || runtime.block_on(std::future::pending::<()>()));
    Ok(())
}

/// The current time, in microseconds since 1970.
pub fn microseconds() -> u128 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros()
}

async fn serve(listener: TcpListener, acceptor: TlsAcceptor) {
    while let Ok((stream, _)) = listener.accept().await {
        let _ = stream.set_nodelay(true);
        let handshake = acceptor.accept(stream);
        tokio::spawn(async {
            let Ok(stream) = handshake.await else { return };
            let service = service_fn(async |request| Ok::<_, Infallible>(answer(&request)));
            let server = auto::Builder::new(TokioExecutor::new());
            let _ = server.serve_connection(TokioIo::new(stream), service).await;
        });
    }
}

fn answer(request: &Request<Incoming>) -> Response<Either<Full<Bytes>, Channel<Bytes>>> {
    let path = request.uri().path();
    let has_key = |value: &http::HeaderValue| value.as_bytes().ends_with(KEY.as_bytes());
    let mut response = Response::new(Either::Left(Full::new(TEXT.slice(..500))));
    let mut kind = "application/json";
    if path.starts_with("/keyed") && !request.headers().get(AUTHORIZATION).is_some_and(has_key) {
        *response.status_mut() = StatusCode::UNAUTHORIZED;
    } else if path.ends_with("/large") {
        let (mut sender, body) = Channel::new(2);
        tokio::spawn(async move {
            for _ in 0..LARGE_BYTES / BLOCK_BYTES as u64 {
                sender.send_data(TEXT.clone()).await.ok()?;
            }
            Some(())
        });
        *response.body_mut() = Either::Right(body);
        response.headers_mut().insert(CONTENT_LENGTH, LARGE_BYTES.into());
    } else if path.ends_with("/events") {
        let (mut sender, body) = Channel::new(1);
        tokio::spawn(async move {
            for _ in 0..EVENTS {
                tokio::time::sleep(BETWEEN_EVENTS).await;
                sender.send_data(format!("data: {}\n\n", microseconds()).into()).await.ok()?;
            }
            Some(())
        });
        (*response.body_mut(), kind) = (Either::Right(body), "text/event-stream");
    }
    response.headers_mut().insert(CONTENT_TYPE, http::HeaderValue::from_static(kind));
    response
}
