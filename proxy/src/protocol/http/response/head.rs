//! Checks, cleans and scrubs the head of a response, and gives the response its body.

use std::sync::Arc;

use http::header::{CONTENT_LENGTH, SEC_WEBSOCKET_EXTENSIONS, SET_COOKIE};
use http::response::Parts;
use http::{Method, Response, StatusCode, Version};
use hyper::body::{Body, Incoming};
use hyper::ext::ReasonPhrase;
use hyper::upgrade::OnUpgrade;
use secrets::{Call, Scrubber};

use super::body;
use crate::decision::Permit;
use crate::error::{Failure, UpstreamError};
use crate::message::{Payload, headers};
use crate::protocol::http::session::Session;
use crate::protocol::http::websocket::{self, Upgrades};

/// Turns the origin's response into the one that the client gets. `client_upgrade` is set if the
/// client has asked for a WebSocket.
pub(in crate::protocol::http) async fn for_client(
    session: &Arc<Session>,
    permit: &Arc<Permit>,
    call: Call,
    response: Response<Incoming>,
    client_upgrade: Option<OnUpgrade>,
) -> Result<Response<Payload>, Failure> {
    let (mut head, body) = response.into_parts();
    permit.outcome().status = Some(head.status.as_u16());
    if headers::has_other_token(&head.headers, "transfer-encoding", "chunked") {
        return Err(UpstreamError::UnknownTransferCoding.into());
    }
    let is_websocket = headers::has_token(&head.headers, "upgrade", "websocket");
    clean(&mut head, &call);
    // There is a scrubber only if the host has a secret.
    let mut scrubber = call.scrubber();
    if let Some(scrubber) = &mut scrubber {
        scrub(&mut head, scrubber);
        permit.set_scrub_count(scrubber.count());
    }

    if head.status == StatusCode::SWITCHING_PROTOCOLS {
        let (Some(client), Some(server), true) =
            (client_upgrade, head.extensions.remove(), is_websocket)
        else {
            return Err(UpstreamError::UnrequestedUpgrade.into());
        };
        // An extension could compress the frames, which would hide a value from the scrubber.
        if scrubber.is_some() && head.headers.contains_key(SEC_WEBSOCKET_EXTENSIONS) {
            return Err(UpstreamError::UnofferedExtension.into());
        }
        headers::set_websocket_upgrade(&mut head.headers);
        let upgrades = Upgrades { client, server };
        websocket::spawn(session.clone(), permit.clone(), upgrades, call, scrubber);
        return Ok(Response::from_parts(head, Payload::default()));
    }

    let has_no_body = body.is_end_stream()
        || call.request().methods[0] == Method::HEAD.as_str()
        || [StatusCode::NO_CONTENT, StatusCode::NOT_MODIFIED].contains(&head.status);
    let payload = match scrubber {
        None => body::unsearched(body, permit.clone()),
        Some(_) if has_no_body => Payload::default(),
        Some(scrubber) => {
            body::searched(session, &call, &mut head, body, permit.clone(), scrubber).await?
        }
    };
    Ok(Response::from_parts(head, payload))
}

fn clean(head: &mut Parts, call: &Call) {
    headers::strip_hop_by_hop(&mut head.headers);
    headers::normalise(&mut head.headers);
    head.version = Version::default();
    if head.status == StatusCode::NO_CONTENT {
        // With a length, an HTTP/2 client would take the response for malformed.
        head.headers.remove(CONTENT_LENGTH);
    }
    if call.is_exclusive() {
        // The client would send the cookie back, and be blocked for carrying a foreign credential.
        head.headers.remove(SET_COOKIE);
    }
}

fn scrub(head: &mut Parts, scrubber: &mut Scrubber) {
    scrubber.scrub_headers(&mut head.headers);
    if let Some(reason) = head.extensions.remove::<ReasonPhrase>()
        && let Ok(reason) = ReasonPhrase::try_from(scrubber.scrub_whole(reason.as_bytes()))
    {
        head.extensions.insert(reason);
    }
}
