//! The host's own proxy, which allowed calls go through.

use std::env;
use std::io::{self, Error};

use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use netpolicy::Target;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

const LONGEST_ANSWER: usize = 64 << 10;

#[derive(Default)]
pub struct UpstreamProxy(Option<Matcher>);

pub(crate) struct Hop(Intercept);

impl UpstreamProxy {
    /// A value that is ignored would send calls around the proxy. No error quotes one, as it may
    /// hold a password.
    pub fn from_environment() -> Result<Self, String> {
        let read = |name: &str| {
            let mut values = [name.to_lowercase(), name.into()].into_iter().filter_map(env::var_os);
            values
                .find(|value| !value.is_empty())
                .unwrap_or_default()
                .to_string_lossy()
                .into_owned()
        };
        let checked = |name| {
            let name = if read(name).is_empty() { "ALL_PROXY" } else { name };
            let (value, any) = (read(name), http::Uri::from_static("https://any.invalid"));
            let hop = Matcher::builder().all(&value).build().intercept(&any);
            match value.is_empty() || hop.is_some_and(|hop| hop.uri().scheme_str() == Some("http"))
            {
                true => Ok(value),
                false => Err(format!(
                    "{name} must have the form http://[USER:PASSWORD@]HOST:PORT: mend it, or unset it to connect directly"
                )),
            }
        };
        let (http, https) = (checked("HTTP_PROXY")?, checked("HTTPS_PROXY")?);
        let exempt = read("NO_PROXY").replace("*.", ".");
        let without_port = |entry| match str::split_once(entry, ':') {
            Some((host, port)) if port.trim().parse::<u16>().is_ok() => host,
            _ => entry,
        };
        let exempt = exempt.split(',').map(without_port).collect::<Vec<_>>().join(",");
        let is_used = !(http.is_empty() && https.is_empty()) && read("NO_PROXY") != "*";
        Ok(Self(is_used.then(|| Matcher::builder().http(http).https(https).no(exempt).build())))
    }

    pub fn is_used(&self) -> bool {
        self.0.is_some()
    }

    pub(crate) fn hop(&self, target: &Target) -> Option<Hop> {
        let scheme = if target.port == 80 { "http" } else { "https" };
        self.0.as_ref()?.intercept(&format!("{scheme}://{target}").parse().ok()?).map(Hop)
    }
}

impl Hop {
    /// Always a tunnel: a proxy that got a request of the command's could echo our password to it.
    pub async fn connect(&self, target: &Target) -> io::Result<TcpStream> {
        let uri = self.0.uri();
        let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
        let mut stream = TcpStream::connect((host, uri.port_u16().unwrap_or(80))).await?;
        let login = self.0.basic_auth().and_then(|login| login.to_str().ok());
        let login =
            login.map(|login| format!("Proxy-Authorization: {login}\r\n")).unwrap_or_default();
        let request = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{login}\r\n");
        stream.write_all(request.as_bytes()).await?;
        // Byte by byte, as a server's greeting may follow at once.
        let mut answer = Vec::new();
        while !(answer.ends_with(b"\n\r\n") || answer.ends_with(b"\n\n"))
            && answer.len() < LONGEST_ANSWER
        {
            answer.push(stream.read_u8().await?);
        }
        let is_http = answer.starts_with(b"HTTP/1.") && answer.len() < LONGEST_ANSWER;
        match answer
            .get(9..12)
            .filter(|_| is_http)
            .and_then(|code| http::StatusCode::from_bytes(code).ok())
        {
            Some(status) if status.is_success() => Ok(stream),
            Some(status) => Err(Error::other(format!("it answered {status}"))),
            None => Err(Error::other("its answer is not HTTP")),
        }
    }
}
