//! The *upstream proxy*: the HTTP proxy that the host itself uses, which allowed calls go through.

use std::{env, io};

use http::{StatusCode, Uri};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use netpolicy::Target;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

const MAX_RESPONSE_HEAD_BYTES: usize = 64 << 10;

/// The host's proxy settings. The default is to connect directly.
#[derive(Default)]
pub struct UpstreamProxy(Option<Matcher>);

/// The upstream proxy to use for one target.
pub(crate) struct Hop(Intercept);

/// An environment variable that names no usable proxy. The message does not quote the value, which
/// may hold a password.
#[derive(Debug, thiserror::Error)]
#[error(
    "{name} must have the form http://[USER:PASSWORD@]HOST:PORT: mend it, or unset it to connect \
     directly"
)]
pub struct InvalidProxyVariable {
    name: &'static str,
}

/// Why the upstream proxy opened no tunnel.
#[derive(Debug, thiserror::Error)]
enum TunnelError {
    #[error("it answered {0}")]
    Status(StatusCode),
    #[error("its answer is not HTTP")]
    NotHttp,
}

impl UpstreamProxy {
    /// Reads `HTTP_PROXY`, `HTTPS_PROXY`, `ALL_PROXY` and `NO_PROXY`, in lower or upper case. A
    /// value that cannot be used is an error, because ignoring it would send calls around the
    /// proxy.
    pub fn from_environment() -> Result<Self, InvalidProxyVariable> {
        let (http, https) = (proxy_url("HTTP_PROXY")?, proxy_url("HTTPS_PROXY")?);
        let no_proxy = variable("NO_PROXY");
        if http.is_empty() && https.is_empty() || no_proxy == "*" {
            return Ok(Self(None));
        }
        Ok(Self(Some(
            Matcher::builder().http(http).https(https).no(exempt_hosts(&no_proxy)).build(),
        )))
    }

    /// True if any calls go through an upstream proxy.
    pub fn is_used(&self) -> bool {
        self.0.is_some()
    }

    /// `None` if `target` is to be dialled directly.
    pub(crate) fn hop_to(&self, target: &Target) -> Option<Hop> {
        let scheme = if target.port == 80 { "http" } else { "https" };
        self.0.as_ref()?.intercept(&format!("{scheme}://{target}").parse().ok()?).map(Hop)
    }
}

impl Hop {
    /// Opens a CONNECT tunnel to `target`, even for plain HTTP. If the upstream proxy got the
    /// command's own request, it could echo the user's proxy password back to the command.
    pub async fn connect(&self, target: &Target) -> io::Result<TcpStream> {
        let uri = self.0.uri();
        let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
        let mut stream = TcpStream::connect((host, uri.port_u16().unwrap_or(80))).await?;
        let login = self.0.basic_auth().and_then(|login| login.to_str().ok());
        let login =
            login.map(|login| format!("Proxy-Authorization: {login}\r\n")).unwrap_or_default();
        let request = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{login}\r\n");
        stream.write_all(request.as_bytes()).await?;
        match read_status(&mut stream).await? {
            Some(status) if status.is_success() => Ok(stream),
            Some(status) => Err(io::Error::other(TunnelError::Status(status))),
            None => Err(io::Error::other(TunnelError::NotHttp)),
        }
    }
}

/// Reads a response's head. It reads byte by byte, as the server's greeting may follow at once.
async fn read_status(stream: &mut TcpStream) -> io::Result<Option<StatusCode>> {
    let mut head = Vec::new();
    while !(head.ends_with(b"\n\r\n") || head.ends_with(b"\n\n")) {
        head.push(stream.read_u8().await?);
        if head.len() >= MAX_RESPONSE_HEAD_BYTES {
            return Ok(None);
        }
    }
    let code = head.get(9..12).filter(|_| head.starts_with(b"HTTP/1."));
    Ok(code.and_then(|code| StatusCode::from_bytes(code).ok()))
}

/// The value of the variable `name`, or else of `ALL_PROXY`. It is empty if neither is set.
fn proxy_url(name: &'static str) -> Result<String, InvalidProxyVariable> {
    let name = if variable(name).is_empty() { "ALL_PROXY" } else { name };
    let url = variable(name);
    let parsed =
        Matcher::builder().all(&url).build().intercept(&Uri::from_static("https://any.invalid"));
    if url.is_empty() || parsed.is_some_and(|proxy| proxy.uri().scheme_str() == Some("http")) {
        Ok(url)
    } else {
        Err(InvalidProxyVariable { name })
    }
}

/// Rewrites `NO_PROXY` for the matcher, which understands neither `*.name` nor ports.
fn exempt_hosts(no_proxy: &str) -> String {
    let without_port = |entry| match str::split_once(entry, ':') {
        Some((host, port)) if port.trim().parse::<u16>().is_ok() => host,
        _ => entry,
    };
    let entries = no_proxy.replace("*.", ".");
    entries.split(',').map(without_port).collect::<Vec<_>>().join(",")
}

/// The lower-case variable wins, unless it is empty.
fn variable(name: &str) -> String {
    let mut values = [name.to_lowercase(), name.into()].into_iter().filter_map(env::var_os);
    values.find(|value| !value.is_empty()).unwrap_or_default().to_string_lossy().into_owned()
}
