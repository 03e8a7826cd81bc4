//! Answers a request with what would have been sent for it. Nothing here dials, or draws a value.

use http::header::{CONTENT_TYPE, HOST};
use http::request::Parts;
use http::{HeaderValue, Request, Response};
use lens::Network;
use netpolicy::{Host, Refusal, Target};

use crate::body::{Payload, Upload};
use crate::failure::Failure;
use crate::request::{self, Content};
use crate::session::Session;
use crate::{SHORT_BODY, draw};

/// Names the host that the request is meant for.
const TARGET: &str = "x-sandbox-target";

/// A refusal is the one that the real request would get. It is an answer, and blocks nothing.
pub(crate) async fn answer(
    session: &Session,
    event: Network,
    request: Request<Upload>,
) -> Result<Response<Payload>, Failure> {
    let logged = crate::permit::rehearse(&session.proxy.journal, event)?;
    let (head, upload) = request.into_parts();
    let response = show(session, head, upload).await;
    logged(if response.is_ok() { 200 } else { 403 });
    Ok(response.map_err(|refusal| Refusal {
        reason: format!("in a rehearsal: {}", refusal.reason),
        ..refusal
    })?)
}

async fn show(
    session: &Session,
    mut head: Parts,
    upload: Upload,
) -> Result<Response<Payload>, Refusal> {
    let (proxy, tls) = (&session.proxy, session.tls);
    let target = head.headers.get(TARGET).map(|text| target(text, tls)).transpose()?;
    let mut call = request::call(proxy, target.clone(), tls, &head);
    let mut content = Content::whole(proxy, upload, SHORT_BODY, "the body").await?;
    target
        .as_ref()
        .map(|target| request::decide(&proxy.rules.now(), target, &head, &call))
        .transpose()?;
    call.examine(&head, &session.authority(), content.whole.as_deref())?;
    request::tidy(&mut head, &call);
    head.headers.remove(TARGET);
    call.rewrite(&mut head, &session.authority(), &mut content.whole)?;
    if target.is_some() {
        draw::with(&mut call, |call| call.check()).await?;
    }

    let host = target.as_ref().unwrap_or(&session.target).authority(tls);
    let mut text = format!("{} {}\nhost: {host}\n", head.method, head.uri).into_bytes();
    for (name, value) in head.headers.iter().filter(|(name, _)| **name != HOST) {
        text.extend([name.as_ref(), &b": "[..], value.as_bytes(), b"\n"].concat());
    }
    text.push(b'\n');
    text.extend(content.whole.unwrap_or_default());
    let mut response = Response::new(Payload::whole(text, None));
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    headers.insert("x-content-type-options", HeaderValue::from_static("nosniff"));
    headers.insert("x-sandbox", HeaderValue::from_static("rehearsal"));
    for (name, secrets) in
        [("x-sandbox-swapped", call.swapped()), ("x-sandbox-unswapped", call.unswapped())]
    {
        if let (false, Ok(value)) = (secrets.is_empty(), secrets.join(", ").try_into()) {
            headers.insert(name, value);
        }
    }
    Ok(response)
}

fn target(header: &HeaderValue, tls: bool) -> Result<Target, Refusal> {
    let parsed = header.to_str().ok().and_then(|text| Host::with_optional_port(text).ok());
    let (host, port) =
        parsed.ok_or_else(|| Refusal::new(format!("{TARGET} takes HOST or HOST:PORT")))?;
    Ok(Target { host, port: port.unwrap_or(if tls { 443 } else { 80 }) })
}
