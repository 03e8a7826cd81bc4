//! The helper process that spends a refresh token, and stores the token that replaces it.
//!
//! Between those two steps, a login exists only in the issuer's response. The helper has a session of
//! its own, so it finishes even if the supervisor is killed. It resolves and dials nothing.
//!
//! | Its descriptor | What that is |
//! |---|---|
//! | Standard input | The connection to the issuer, which the supervisor has logged and dialled |
//! | Standard output | A socket that brings the [`Job`], and takes the [`Reply`] |
//! | Standard error | The locked file that keeps other runs from refreshing meanwhile |

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::time::Duration;

use bytes::Bytes;
use http::request::Parts;
use http::{Request, Response};
use secrets::{Keeper, Kept, MAX_TOKEN_RESPONSE_BYTES};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::compression::Decoder;
use crate::direct;
use crate::error::{Cause, UpstreamError};
use crate::message::headers;
use crate::tls::PortableTls;

/// How long the issuer may take to answer.
pub(crate) const EXCHANGE_TIMEOUT: Duration = Duration::from_secs(120);

type Headers = Vec<(String, Vec<u8>)>;

#[derive(Serialize, Deserialize)]
pub(crate) struct Job {
    keeper: Keeper,
    tls: Option<PortableTls>,
    method: String,
    target: String,
    headers: Headers,
    body: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Reply {
    pub status: u16,
    pub headers: Headers,
    /// As the issuer has sent it, but decompressed.
    pub body: Vec<u8>,
    pub kept: Option<Kept>,
    /// True if the issuer has said that a login cannot be refreshed any more.
    pub has_login_ended: bool,
}

impl Job {
    pub fn new(keeper: Keeper, tls: Option<PortableTls>, head: &Parts, body: &[u8]) -> Self {
        let (method, target) = (head.method.to_string(), head.uri.to_string());
        Self { keeper, tls, method, target, headers: list(&head.headers), body: body.into() }
    }

    async fn carry_out(self, server: std::net::TcpStream) -> io::Result<Reply> {
        let mut request = Request::builder().method(&*self.method).uri(&self.target);
        for (name, value) in self.headers {
            request = request.header(name, value);
        }
        let request = request.body(Bytes::from(self.body)).map_err(io::Error::other)?;
        let tls = self.tls.map(PortableTls::into_config).transpose()?;
        let exchange =
            direct::exchange(TcpStream::from_std(server)?, tls, request, MAX_TOKEN_RESPONSE_BYTES);
        let (head, body) = decompressed(tokio::time::timeout(EXCHANGE_TIMEOUT, exchange).await??)?;
        let kept = head.status.is_success().then(|| self.keeper.keep(&body));
        let kept = kept.transpose().map_err(io::Error::other)?.flatten();
        let has_login_ended =
            head.status.is_client_error() && self.keeper.note_failure(&body).unwrap_or(false);
        Ok(Reply {
            status: head.status.as_u16(),
            headers: list(&head.headers),
            body,
            kept,
            has_login_ended,
        })
    }
}

/// Starts the helper, and waits for its reply. The helper goes on if this future is dropped.
pub(crate) async fn run_helper(
    helper: fn() -> Command,
    job: &Job,
    server: TcpStream,
    lock: File,
) -> io::Result<Result<Reply, UpstreamError>> {
    let (channel, helpers_end) = UnixStream::pair()?;
    let (server, helpers_end) = (OwnedFd::from(server.into_std()?), OwnedFd::from(helpers_end));
    let mut child = helper().stdin(server).stdout(helpers_end).stderr(lock).spawn()?;
    std::thread::Builder::new().spawn(move || child.wait())?;

    channel.set_nonblocking(true)?;
    let (mut channel, mut reply) = (tokio::net::UnixStream::from_std(channel)?, Vec::new());
    channel.write_all(&postcard::to_stdvec(job).map_err(io::Error::other)?).await?;
    channel.shutdown().await?;
    channel.read_to_end(&mut reply).await?;
    let reply: Result<Reply, String> = postcard::from_bytes(&reply).map_err(io::Error::other)?;
    Ok(reply.map_err(|message| UpstreamError::NoResponse(Cause::new(message))))
}

/// All that the helper process does.
pub fn serve_as_refresh_helper() -> io::Result<()> {
    nix::sys::prctl::set_dumpable(false)?;
    let server = std::net::TcpStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut channel = UnixStream::from(io::stdout().as_fd().try_clone_to_owned()?);
    let mut job = Vec::new();
    channel.read_to_end(&mut job)?;
    let job: Job = postcard::from_bytes(&job).map_err(io::Error::other)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let reply = runtime.block_on(job.carry_out(server)).map_err(|error| error.to_string());
    channel.write_all(&postcard::to_stdvec(&reply).map_err(io::Error::other)?)
}

/// The request has asked for no compression, but some servers compress all the same.
fn decompressed(response: Response<Option<Bytes>>) -> io::Result<(http::response::Parts, Vec<u8>)> {
    let too_long = || io::Error::other("the response is too long, or was cut short");
    let (mut head, body) = response.into_parts();
    let (body, mut content) = (body.ok_or_else(too_long)?, Vec::new());
    let decoder = Decoder::new(headers::tokens(&head.headers, "content-encoding"));
    let Some(mut decoder) = decoder.map_err(io::Error::other)? else {
        return Ok((head, body.into()));
    };
    head.headers.remove(http::header::CONTENT_ENCODING);
    decoder.feed(&body);
    while let Some(part) = decoder.step().map_err(io::Error::other)? {
        content.extend(part);
        if content.len() > MAX_TOKEN_RESPONSE_BYTES {
            return Err(too_long());
        }
    }
    Ok((head, content))
}

fn list(headers: &http::HeaderMap) -> Headers {
    headers.iter().map(|(name, value)| (name.to_string(), value.as_bytes().into())).collect()
}
