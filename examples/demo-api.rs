//! The HTTPS API that `scripts/demo` calls: `demo-api CA_FILE LOG_FILE`.
//!
//! It listens on loopback under a new CA, prints its port, and logs each request's credentials.
//! Like many a real API, it repeats them in its answer.

use std::fs::{self, File};
use std::io::Write;
use std::sync::Arc;

use anyhow::{Result, bail};
use hyper::body::Incoming;
use hyper::header::{AUTHORIZATION, HOST};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let [_, ca_file, log_file] = &std::env::args().collect::<Vec<_>>()[..] else {
        bail!("usage: demo-api CA_FILE LOG_FILE");
    };
    let (tls, log) = (acceptor(ca_file)?, File::create(log_file)?);
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    println!("{}", listener.local_addr()?.port());
    loop {
        let Ok(stream) = tls.accept(listener.accept().await?.0).await else { continue };
        let service = service_fn(|request| std::future::ready(answer(&request, &log)));
        let mut server = http1::Builder::new();
        let _ = server.keep_alive(false).serve_connection(TokioIo::new(stream), service).await;
    }
}

fn answer(request: &Request<Incoming>, mut log: &File) -> Result<Response<String>> {
    let [host, credentials] = [HOST, AUTHORIZATION]
        .map(|name| request.headers().get(name).and_then(|value| value.to_str().ok()))
        .map(Option::unwrap_or_default);
    writeln!(log, "{} {host}{} with {credentials}", request.method(), request.uri())?;
    let body = serde_json::json!({"items": ["anvil", "rope"], "you_sent": credentials});
    Ok(Response::new(format!("{body}\n")))
}

fn acceptor(ca_file: &str) -> Result<TlsAcceptor> {
    let mut ca = CertificateParams::default();
    ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    ca.distinguished_name.push(DnType::CommonName, "demo CA");
    let ca = CertifiedIssuer::self_signed(ca, KeyPair::generate()?)?;
    fs::write(ca_file, ca.pem())?;

    let names = ["api.example.com", "other.example.org"].map(String::from);
    let key = KeyPair::generate()?;
    let certificate = CertificateParams::new(names)?.signed_by(&key, &ca)?;
    let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
    #[allow(deprecated, reason = "it takes ring, the provider that sandbox itself has")]
    let config = ServerConfig::builder().with_no_client_auth();
    Ok(Arc::new(config.with_single_cert(vec![certificate.into()], key)?).into())
}
