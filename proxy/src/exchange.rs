//! One request and its response: check, swap, log, send, scrub.

use std::sync::Arc;

use http::header::{CONTENT_LENGTH, SEC_WEBSOCKET_EXTENSIONS, SET_COOKIE};
use http::request::Parts;
use http::{Method, Request, Response, StatusCode, Version};
use hyper::body::{Body, Incoming};
use hyper::upgrade::OnUpgrade;
use lens::Network;
use netpolicy::{Grant, Refusal};
use secrets::Call;

use crate::body::{Payload, Upload};
use crate::delivery::Stage;
use crate::failure::Failure;
use crate::permit::Permit;
use crate::pool::{Outgoing, Transport};
use crate::request::{self, Content};
use crate::session::Session;
use crate::{asking, draw, headers, response, sending, websocket};

/// Whatever it returns is in the log.
pub(crate) async fn forward(
    session: &Arc<Session>,
    event: Network,
    request: Request<Upload>,
) -> Result<Response<Payload>, Failure> {
    let proxy = &session.proxy;
    let (mut head, upload) = request.into_parts();
    let upgrade =
        headers::asks_for_websocket(&head).then(|| head.extensions.remove::<OnUpgrade>()).flatten();
    let transport = match (session.tls, upgrade.is_some(), head.version) {
        (true, false, _) => Transport::Tls,
        (true, true, _) => Transport::TlsHttp1,
        // Without ALPN, only the client can know that the server speaks HTTP/2.
        (false, _, Version::HTTP_2) => Transport::PlainHttp2,
        (false, ..) => Transport::Plain,
    };
    let mut call = request::call(proxy, Some(session.target.clone()), session.tls, &head);
    let undecided = crate::permit::Undecided::new(
        &proxy.journal,
        event.clone(),
        proxy.policy().question(&session.target),
    );
    let (authority, grant, content) =
        match prepare(session, &event, &mut call, &mut head, upload).await {
            Ok(prepared) => prepared,
            Err(refusal) => {
                block(session, undecided.into_event(), call, head, &refusal).await;
                return Err(refusal.into());
            }
        };
    let event =
        Network { secrets: call.swapped(), unswapped: call.unswapped(), ..undecided.into_event() };
    let permit = Arc::new(crate::permit::Permit::issue(&proxy.journal, event, grant)?);

    let body = content.into_payload(&mut head, &call, permit.clone());
    // This stands if the task is dropped while it waits.
    permit.outcome().error = Some("the client left before the response came".into());
    let outgoing = Outgoing {
        transport,
        authority,
        head,
        body,
        is_metered: call.is_metered(),
        unwritten: None,
    };
    let response = sending::send(proxy, &permit, outgoing).await;
    permit.outcome().error = None;
    if let Some(refusal) = permit.stopped() {
        return Err(refusal.into());
    }
    let response = async { respond(session, &permit, call, response?, upgrade).await }.await;
    if let Err(Failure::Upstream(cause)) = &response {
        permit.fail(cause);
    }
    response
}

/// Logs a request as Blocked, with the secrets whose placeholders it carries.
pub(crate) async fn block(
    session: &Session,
    event: Network,
    mut call: Call,
    mut head: Parts,
    refusal: &Refusal,
) {
    // It may have been refused before they were looked for.
    let _ = call.rewrite(&mut head, "", &mut None);
    let event = Network { secrets: call.swapped(), unswapped: call.unswapped(), ..event };
    session.proxy.journal.block(event, refusal);
    draw::record(&mut call, refusal).await;
}

/// Decides on the request, and makes it the one that the origin will get.
async fn prepare(
    session: &Session,
    event: &Network,
    call: &mut Call,
    head: &mut Parts,
    upload: Upload,
) -> Result<(String, Grant, Content), Refusal> {
    let (proxy, target) = (&session.proxy, &session.target);
    let judge = |policy: &_| request::decide(policy, target, head, call);
    let grant = asking::decide(proxy, target, event, head.uri.query(), judge).await?;
    let authority = headers::authority(head, target)?.unwrap_or_else(|| session.authority());
    let mut content = Content::read(proxy, call, head, upload).await?;
    call.examine(head, &authority, content.whole.as_deref())?;
    content.check_write_back(call, head)?;
    request::tidy(head, call);
    // A dry run finds the secrets that it needs, and its faults before they cost a use.
    let mut copy = Request::new(()).into_parts().0;
    (copy.method, copy.uri, copy.headers) =
        (head.method.clone(), head.uri.clone(), head.headers.clone());
    call.rewrite(&mut copy, &authority, &mut content.whole.clone())?;
    if call.wants() {
        draw::with(call, Call::draw).await?;
        call.rewrite(head, &authority, &mut content.whole)?;
    }
    if call.may_be_behind() {
        draw::attempt(call, |call| call.catch_up()).await;
    }
    Ok((authority, grant, content))
}

async fn respond(
    session: &Arc<Session>,
    permit: &Arc<Permit>,
    call: Call,
    response: Response<Incoming>,
    upgrade: Option<OnUpgrade>,
) -> Result<Response<Payload>, Failure> {
    let (mut head, body) = response.into_parts();
    permit.outcome().status = Some(head.status.as_u16());
    if headers::has_other_token(&head.headers, "transfer-encoding", "chunked") {
        return Err(Failure::Upstream(
            "the response has a transfer coding other than chunked".into(),
        ));
    }
    let is_websocket = headers::has_token(&head.headers, "upgrade", "websocket");
    headers::strip_hop_by_hop(&mut head.headers);
    headers::normalise(&mut head.headers);
    if head.status == StatusCode::NO_CONTENT {
        // An HTTP/2 client would take the response for malformed.
        head.headers.remove(CONTENT_LENGTH);
    }
    head.version = Version::default();
    if call.is_exclusive() {
        // A client would send it back, and be blocked for that.
        head.headers.remove(SET_COOKIE);
    }
    let mut scrubber = call.scrubber();
    scrubber.iter_mut().for_each(|scrubber| response::scrub_head(&mut head, scrubber, permit));
    let is_bare = body.is_end_stream()
        || call.purpose().methods[0] == Method::HEAD.as_str()
        || [StatusCode::NO_CONTENT, StatusCode::NOT_MODIFIED].contains(&head.status);

    let payload = match scrubber {
        _ if head.status == StatusCode::SWITCHING_PROTOCOLS => {
            let (Some(client), Some(server), true) =
                (upgrade, head.extensions.remove(), is_websocket)
            else {
                return Err(Failure::Upstream(
                    "the server switched to a protocol that was not asked for".into(),
                ));
            };
            if scrubber.is_some() && head.headers.contains_key(SEC_WEBSOCKET_EXTENSIONS) {
                return Err(Failure::Upstream(
                    "the server uses a WebSocket extension that was not offered".into(),
                ));
            }
            headers::ask_for_websocket(&mut head.headers);
            let delivery = session.proxy.deliveries.begin(&session.target, Stage::Writing);
            let carry =
                websocket::carry(permit.clone(), [client, server], call, scrubber, delivery);
            let session = session.clone();
            tokio::spawn(async move {
                tokio::select! { () = carry => {}, () = session.withdrawn() => {} }
            });
            Payload::default()
        }
        None => response::passed(body, permit.clone()),
        Some(_) if is_bare => Payload::default(),
        Some(scrubber) => {
            let (proxy, permit) = (&session.proxy, permit.clone());
            response::searched(proxy, &call, &mut head, body, permit, scrubber).await?
        }
    };
    Ok(Response::from_parts(head, payload))
}
