//! Gives each request to whatever answers it, and makes the answer ready for the client.

use std::convert::Infallible;
use std::sync::Arc;

use http::header::CONNECTION;
use http::{HeaderValue, Method, Request, Response, StatusCode, Version};
use hyper::body::Incoming;
use lens::Network;

use super::error_page::error_page;
use super::session::Session;
use super::{internal, pipeline, rehearsal};
use crate::error::{Failure, Refusal, RequestRefusal};
use crate::limits::{MAX_HEAD_BYTES, RequestSlot};
use crate::message::{Meter, Payload, Upload};
use crate::protocol::connection::ConnectionVerdict;

/// About the memory that a request takes, apart from its head and its body.
const REQUEST_BYTES: usize = 24 << 10;
/// About the memory of a WebSocket's buffers.
const WEBSOCKET_BYTES: usize = 64 << 10;

/// Answers one request. A refusal or a failure becomes a response too.
pub(super) async fn answer(
    session: Arc<Session>,
    request: Request<Incoming>,
) -> Result<Response<Payload>, Infallible> {
    session.note_request();
    let mut request = request.map(|body| Upload::new(body, &session.read_ahead, session.account()));
    request.extensions_mut().insert(session.account().clone());
    let share = session.account().hold(estimated_bytes(&request));
    let slot = admit(&session, &request);
    let (version, method, uri) =
        (request.version(), request.method().clone(), request.uri().clone());

    let answered = route(&session, slot.as_ref().err(), request).await;
    let mut response = answered.unwrap_or_else(|failure| {
        if let Failure::Upstream(error) = &failure {
            session.context().journal.count_failure(session.target(), error);
            // The client may trust a CA that the proxy does not, or have a certificate to show.
            session.fall_back_to_tunnel();
        }
        let (scheme, authority) = (session.scheme.as_str(), session.authority());
        let call = format!("{method} {scheme}://{authority}{}", uri.path());
        error_page(session.context(), &call, &failure)
    });

    if method == Method::HEAD {
        *response.body_mut() = Payload::default();
    }
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        session.read_ahead.note_upgrade(WEBSOCKET_BYTES);
    }
    let backlog = response.extensions_mut().remove().unwrap_or_default();
    response.body_mut().set_meter(Meter::for_response(share, backlog, slot.ok()));
    if version != Version::HTTP_2 && must_close_after(&session, response.status()) {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    Ok(response)
}

/// `over_limit` is the refusal from [`admit`], if there is one. The boxes keep the rare answers out
/// of the memory of every request.
async fn route(
    session: &Arc<Session>,
    over_limit: Option<&Refusal>,
    request: Request<Upload>,
) -> Result<Response<Payload>, Failure> {
    let event = Network {
        method: Some(request.method().to_string()),
        path: Some(request.uri().path().to_owned()),
        ..session.destination.event(session.scheme.as_str())
    };
    let host = &session.target().host;
    match (&session.verdict, over_limit) {
        (ConnectionVerdict::Failed(failure), _) => Err(failure.clone()),
        (ConnectionVerdict::Refused(refusal), _) => {
            Err(Box::pin(pipeline::refuse(session, event, request, refusal.clone())).await)
        }
        (_, Some(refusal)) => {
            session.context().journal.block(event, refusal);
            Err(refusal.clone().into())
        }
        _ if host.is_rehearsal() => Ok(Box::pin(rehearsal::answer(session, event, request)).await?),
        _ if host.is_internal() => Ok(Box::pin(internal::answer(session, request)).await),
        _ => pipeline::forward(session, event, request).await,
    }
}

/// Checks the request against the run's limits, and counts it among the requests under way.
fn admit(session: &Session, request: &Request<Upload>) -> Result<RequestSlot, Refusal> {
    // hyper's own limit is on its buffer, which the last read can fill beyond the limit.
    if header_bytes(request) > MAX_HEAD_BYTES {
        return Err(RequestRefusal::HeadTooLarge.into());
    }
    Ok(session.context().slots.request()?)
}

fn must_close_after(session: &Session, status: StatusCode) -> bool {
    // The client of an explicit proxy would use a plain connection for another host next.
    let may_change_host = session.destination.policy().explicit_proxy
        && !session.is_tls()
        && !status.is_informational();
    may_change_host || !session.verdict.admits_requests()
}

/// About the memory that a request takes with the copies of its head. Over HTTP/2, header
/// compression can make that far more than was read from the socket.
fn estimated_bytes(request: &Request<Upload>) -> usize {
    let headers = header_bytes(request) + 256 * request.headers().len();
    let path = request.uri().path_and_query().map_or(0, |path| path.as_str().len());
    REQUEST_BYTES + 2 * headers + 6 * (request.method().as_str().len() + path)
}

fn header_bytes(request: &Request<Upload>) -> usize {
    request.headers().iter().map(|(name, value)| name.as_str().len() + value.len()).sum()
}
