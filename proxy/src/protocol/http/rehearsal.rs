//! Rehearsals: a request to `echo.sandbox.internal` is answered with what would have been sent.
//!
//! Nothing here dials, or acquires a secret's value. A mark shows where each value would go.

use http::header::HOST;
use http::request::Parts;
use http::{HeaderValue, Request, Response};
use lens::{Body, Network, Outcome};
use netpolicy::{Host, Target};
use secrets::Call;

use super::error_page::text_response;
use super::request_body::RequestBody;
use super::request_head;
use super::session::Session;
use crate::credentials;
use crate::error::{BodyKind, Refusal, RequestRefusal};
use crate::limits::MAX_SHORT_BODY_BYTES;
use crate::message::{Payload, Upload};

/// The header that names the host that the request is meant for.
const TARGET_HEADER: &str = "x-sandbox-target";

/// Answers a rehearsal. An error is the refusal that the real request would get. That refusal is
/// the rehearsal's answer, so it is not logged as Blocked.
pub(super) async fn answer(
    session: &Session,
    event: Network,
    request: Request<Upload>,
) -> Result<Response<Payload>, Refusal> {
    // The call goes nowhere, so it is logged without a permit.
    let journal = &session.context().journal;
    let (_, seq) = journal.record_allowed(event, "rehearsal")?;
    let response = rehearse(session, request).await;
    let status = Some(if response.is_ok() { 200 } else { 403 });
    let _ = journal.record(Body::Result(Outcome { of: seq, status, ..Outcome::default() }));
    response.map_err(|refusal| Refusal::Rehearsed(Box::new(refusal)))
}

async fn rehearse(
    session: &Session,
    request: Request<Upload>,
) -> Result<Response<Payload>, Refusal> {
    let (context, (mut head, upload)) = (session.context(), request.into_parts());
    let target = head.headers.get(TARGET_HEADER).map(|value| parse_target(session, value));
    let target = target.transpose()?;
    let request_info = request_head::request_info(&head, target.clone(), session.scheme);
    let mut call = session.destination.credentials(request_info);
    let memory = &context.body_memory;
    let mut body =
        RequestBody::read_whole(memory, upload, MAX_SHORT_BODY_BYTES, BodyKind::Rehearsed).await?;
    if let Some(target) = &target {
        request_head::validate(&head, session.scheme)?;
        request_head::decide(&context.policy.current(), target, &call)?;
        if let Some(key) = call.masked_keys(&head).into_iter().next() {
            return Err(secrets::Refusal::MaskedKey(key).into());
        }
        body.check_leaks(&call, &head).map_err(secrets::Refusal::from)?;
    }
    call.check_credentials(&head, &session.authority(), body.whole.as_deref())?;
    request_head::clean(&mut head, &call);
    head.headers.remove(TARGET_HEADER);
    call.rewrite(&mut head, &session.authority(), &mut body.whole)?;
    if target.is_some() {
        credentials::check_available(&mut call).await?;
    }
    let authority = target.as_ref().unwrap_or(session.target()).authority(session.is_tls());
    Ok(echo(&head, &authority, &body.whole.unwrap_or_default(), &call))
}

/// The request as text, with headers that name the secrets whose placeholders it has.
fn echo(head: &Parts, authority: &str, body: &[u8], call: &Call) -> Response<Payload> {
    let mut text = format!("{} {}\nhost: {authority}\n", head.method, head.uri).into_bytes();
    for (name, value) in head.headers.iter().filter(|(name, _)| **name != HOST) {
        text.extend([name.as_ref(), &b": "[..], value.as_bytes(), b"\n"].concat());
    }
    text.push(b'\n');
    text.extend(body);
    let mut response = text_response("rehearsal", text);
    let mut list_secrets = |header: &'static str, names: Vec<String>| {
        if !names.is_empty()
            && let Ok(value) = names.join(", ").try_into()
        {
            response.headers_mut().insert(header, value);
        }
    };
    list_secrets("x-sandbox-swapped", call.secret_names());
    list_secrets("x-sandbox-unswapped", call.unswapped());
    response
}

fn parse_target(session: &Session, value: &HeaderValue) -> Result<Target, RequestRefusal> {
    let parsed = value.to_str().ok().and_then(|text| Host::with_optional_port(text).ok());
    let (host, port) =
        parsed.ok_or(RequestRefusal::InvalidRehearsalTarget { header: TARGET_HEADER })?;
    Ok(Target { host, port: port.unwrap_or(if session.is_tls() { 443 } else { 80 }) })
}
