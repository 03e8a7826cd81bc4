//! The supervisor's own HTTP requests, such as those to a remote MCP server.
//!
//! Each is written to an in-memory connection that the proxy serves like a sandbox's, so it passes
//! the same phases.

use std::sync::Arc;

use bytes::Bytes;
use http::header::HOST;
use http::{HeaderValue, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use lens::Actor;
use netpolicy::Target;
use tokio::task::JoinSet;

use crate::context::Context;
use crate::error::{BoxError, Cause};
use crate::limits::LimitExceeded;
use crate::protocol::http::{Scheme, Session, serve_http1};
use crate::protocol::{ConnectionVerdict, Destination};

const BUFFER_BYTES: usize = 64 << 10;

/// Why [`Proxy::fetch`](crate::Proxy::fetch) has no response, or only a part of one.
#[derive(Debug, thiserror::Error)]
pub enum FetchError {
    /// The run has no room for another connection.
    #[error(transparent)]
    Limit(#[from] LimitExceeded),
    /// The request could not be written, or the response broke off.
    #[error("{0}")]
    Http(Cause),
}

/// The body of a fetched response. Dropping it ends the call.
pub struct FetchedBody {
    body: Incoming,
    /// The two ends of the in-memory connection.
    _tasks: JoinSet<()>,
}

impl FetchedBody {
    /// The next chunk, or `None` at the end of the body.
    pub async fn next(&mut self) -> Result<Option<Bytes>, FetchError> {
        let frame = self.body.frame().await.transpose().map_err(http_error)?;
        Ok(frame.and_then(|frame| frame.into_data().ok()))
    }

    /// The whole body, or `None` if it is longer than `max_bytes`.
    pub async fn read_whole(mut self, max_bytes: usize) -> Result<Option<Vec<u8>>, FetchError> {
        let mut whole = Vec::new();
        while let Some(chunk) = self.next().await? {
            whole.extend_from_slice(&chunk);
            if whole.len() > max_bytes {
                return Ok(None);
            }
        }
        Ok(Some(whole))
    }
}

pub(super) async fn fetch(
    context: &Arc<Context>,
    target: &Target,
    tls: bool,
    mut request: Request<Bytes>,
    caller: &Actor,
) -> Result<Response<FetchedBody>, FetchError> {
    let slot = context.slots.connection()?;
    let authority = HeaderValue::try_from(target.authority(tls)).map_err(http_error)?;
    request.headers_mut().insert(HOST, authority);
    let destination = Destination::new(context.clone(), target.clone(), caller.clone());
    let scheme = if tls { Scheme::Https } else { Scheme::Http };
    let session = Session::new(destination, scheme, ConnectionVerdict::PerRequest, slot);

    let ((client_end, proxy_end), mut tasks) = (tokio::io::duplex(BUFFER_BYTES), JoinSet::new());
    tasks.spawn(serve_http1(session, proxy_end));
    let handshake = hyper::client::conn::http1::handshake(TokioIo::new(client_end));
    let (mut sender, connection) = handshake.await.map_err(http_error)?;
    tasks.spawn(async { drop(connection.await) });
    let response = sender.send_request(request.map(Full::new)).await.map_err(http_error)?;
    Ok(response.map(|body| FetchedBody { body, _tasks: tasks }))
}

fn http_error(error: impl Into<BoxError>) -> FetchError {
    FetchError::Http(Cause::new(error))
}
