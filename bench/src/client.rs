//! The HTTP client that runs under each contender. It makes its calls, and prints one number.

use std::env::var;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::header::{AUTHORIZATION, HOST};
use http::{Request, Uri};
use http_body_util::{BodyExt, Empty};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio_rustls::TlsConnector;

use crate::origin::{LARGE_BYTES, microseconds};
use crate::peers::NODE;

const CONNECTIONS: usize = 16;
const WARM_UP: Duration = Duration::from_millis(500);
const MEASURED: Duration = Duration::from_millis(1500);
/// How many connections a real client makes, one after the other, to measure latency.
const CALLS: usize = 40;

#[derive(Clone)]
struct Caller {
    tls: TlsConnector,
    host: String,
    request: Request<Empty<Bytes>>,
}

/// Prints the measurement that `work` names. CLIENT is `curl`, `python` or `node`.
///
/// | Work | Measurement |
/// |---|---|
/// | `requests` | Requests a second, on connections that stay open |
/// | `reconnect` | Requests a second, with a new connection for each |
/// | `large` | Megabytes a second, for one large download |
/// | `CLIENT-connect` | Milliseconds for a call on a new connection |
/// | `CLIENT-events` | Milliseconds from when the origin sends an event until it arrives |
pub fn run(work: &str, url: &str) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let caller = |path| Caller::new(&format!("{url}/{path}").parse()?);
    let figure = match work.split_once('-') {
        Some((client, "connect")) => median(client, &format!("{url}/small"), CALLS, |line| {
            Some(line.parse::<f64>().ok()? * 1000.0)
        })?,
        Some((client, _)) => median(client, &format!("{url}/events"), 1, |line| {
            let sent: u128 = line.strip_prefix("data: ")?.parse().ok()?;
            Some(microseconds().checked_sub(sent)? as f64 / 1000.0)
        })?,
        None if work == "large" => runtime.block_on(megabytes_a_second(caller("large")?))?,
        None => runtime.block_on(requests_a_second(caller("small")?, work == "reconnect"))?,
    };
    println!("{figure}");
    Ok(())
}

async fn requests_a_second(caller: Caller, reconnects: bool) -> Result<f64> {
    let mut senders = Vec::new();
    for _ in 0..CONNECTIONS {
        let mut sender = caller.connect().await?;
        caller.fetch(&mut sender).await?;
        senders.push(sender);
    }
    let start = Instant::now();
    let repeat = |mut sender| {
        let caller = caller.clone();
        async move {
            let mut count = 0;
            while start.elapsed() < WARM_UP + MEASURED {
                if reconnects {
                    sender = caller.connect().await?;
                }
                caller.fetch(&mut sender).await?;
                count += u32::from((WARM_UP..WARM_UP + MEASURED).contains(&start.elapsed()));
            }
            anyhow::Ok(count)
        }
    };
    let counts = JoinSet::from_iter(senders.into_iter().map(repeat)).join_all().await;
    Ok(f64::from(counts.into_iter().sum::<Result<u32>>()?) / MEASURED.as_secs_f64())
}

async fn megabytes_a_second(caller: Caller) -> Result<f64> {
    let (mut sender, start) = (caller.connect().await?, Instant::now());
    let length = caller.fetch(&mut sender).await?;
    ensure!(length == LARGE_BYTES, "{length} bytes came");
    Ok(length as f64 / 1e6 / start.elapsed().as_secs_f64())
}

/// Has a real client make `calls` calls, and returns the median of the numbers that `read` finds in
/// its lines. With several calls, the client prints the seconds of each. With one, it prints the body.
fn median(
    client: &str,
    url: &str,
    calls: usize,
    read: impl Fn(&str) -> Option<f64>,
) -> Result<f64> {
    let (program, arguments) = match client {
        "curl" => ("curl", vec!["-sSfN", "--http1.1", "-H", "Connection: close", "-H"]),
        "python" => ("python3", vec!["-uSc", include_str!("../clients/client.py")]),
        "node" => (NODE, vec!["--input-type=module", "-e", include_str!("../clients/client.mjs")]),
        _ => bail!("the clients are curl, python and node"),
    };
    let mut command = Command::new(program);
    command.args(arguments).stdout(Stdio::piped());
    let credentials = format!("Bearer {}", var("TOKEN").unwrap_or_default());
    if client == "curl" {
        command.arg(format!("Authorization: {credentials}")).args(vec![url; calls]);
        command.args(["--write-out", "\n%{time_total}\n"]);
    } else {
        command.args([url, &credentials, &calls.to_string()]);
        command.env("NODE_EXTRA_CA_CERTS", var("SSL_CERT_FILE")?).env("NODE_USE_ENV_PROXY", "1");
    }
    let mut child = command.spawn()?;
    let lines = BufReader::new(child.stdout.take().context("no output")?).lines();
    let mut figures: Vec<_> = lines.map_while(Result::ok).filter_map(|line| read(&line)).collect();
    ensure!(child.wait()?.success() && figures.len() >= CALLS, "{client} has failed");
    figures.sort_by(f64::total_cmp);
    Ok(figures[figures.len() / 2])
}

impl Caller {
    fn new(url: &Uri) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        let certificates = CertificateDer::pem_file_iter(var("SSL_CERT_FILE")?)?;
        roots.add_parsable_certificates(certificates.flatten());
        let config = ClientConfig::builder_with_provider(crate::crypto_provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        let host = url.host().context("the URL has no host")?.to_owned();
        let request = Request::get(url.path())
            .header(HOST, &host)
            .header(AUTHORIZATION, format!("Bearer {}", var("TOKEN").unwrap_or_default()));
        Ok(Self { tls: Arc::new(config).into(), host, request: request.body(Empty::new())? })
    }

    async fn connect(&self) -> Result<SendRequest<Empty<Bytes>>> {
        let stream = match var("HTTPS_PROXY") {
            Ok(proxy) => self.through(&proxy.parse()?).await?,
            Err(_) => TcpStream::connect((&*self.host, 443)).await?,
        };
        stream.set_nodelay(true)?;
        let stream = self.tls.connect(self.host.clone().try_into()?, stream).await?;
        let (sender, connection) = handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        Ok(sender)
    }

    /// Opens a tunnel through an explicit proxy, with `CONNECT`.
    async fn through(&self, proxy: &Uri) -> Result<TcpStream> {
        let authority = proxy.authority().context("the proxy has no host")?.as_str();
        let (user, address) = authority.rsplit_once('@').unwrap_or(("", authority));
        let mut head = format!("CONNECT {0}:443 HTTP/1.1\r\nHost: {0}:443\r\n", self.host);
        if !user.is_empty() {
            head += &format!("Proxy-Authorization: Basic {}\r\n", BASE64_STANDARD.encode(user));
        }
        let (mut stream, mut answer) = (TcpStream::connect(address).await?, Vec::new());
        stream.write_all((head + "\r\n").as_bytes()).await?;
        while !answer.ends_with(b"\r\n\r\n") && stream.read_buf(&mut answer).await? > 0 {}
        let answer = String::from_utf8_lossy(&answer);
        ensure!(answer.split(' ').nth(1) == Some("200"), "the proxy answers {answer}");
        Ok(stream)
    }

    /// Returns the body's length.
    async fn fetch(&self, sender: &mut SendRequest<Empty<Bytes>>) -> Result<u64> {
        sender.ready().await?;
        let (mut response, mut length) = (sender.send_request(self.request.clone()).await?, 0);
        ensure!(response.status().is_success(), "the answer is {}", response.status());
        while let Some(frame) = response.frame().await {
            length += frame?.data_ref().map_or(0, Bytes::len) as u64;
        }
        Ok(length)
    }
}
