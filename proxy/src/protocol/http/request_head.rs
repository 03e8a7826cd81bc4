//! Checks a request's head, and cleans it for the origin.

use http::header::{self, HeaderValue};
use http::request::Parts;
use http::{HeaderMap, Method, Request, Uri, Version};
use netpolicy::{Grant, Policy, Target};
use secrets::{Call, RequestInfo};

use super::session::Scheme;
use crate::compression;
use crate::error::{Refusal, RequestRefusal};
use crate::message::headers;

/// What the vault needs to know of a request, to decide which secrets it may use.
pub(super) fn request_info(head: &Parts, target: Option<Target>, scheme: Scheme) -> RequestInfo {
    let (methods, path) = (headers::methods(head), head.uri.path().to_owned());
    RequestInfo { target, tls: scheme == Scheme::Https, methods, path }
}

/// Refuses a request that is unsafe to forward under any policy.
pub(super) fn validate(head: &Parts, scheme: Scheme) -> Result<(), RequestRefusal> {
    if head.method == Method::CONNECT {
        return Err(RequestRefusal::Connect);
    }
    if headers::has_other_token(&head.headers, "transfer-encoding", "chunked") {
        return Err(RequestRefusal::UnknownTransferCoding);
    }
    let path = head.uri.path();
    if !(path.starts_with('/') || path == "*" && head.method == Method::OPTIONS) {
        return Err(RequestRefusal::InvalidTarget);
    }
    let names_https = head.uri.scheme() == Some(&http::uri::Scheme::HTTPS);
    if scheme == Scheme::Http && head.version != Version::HTTP_2 && names_https {
        return Err(RequestRefusal::HttpsOverPlainHttp);
    }
    Ok(())
}

/// The policy's decision. It must allow every method that a server could take the request to have.
pub(super) fn decide(policy: &Policy, target: &Target, call: &Call) -> Result<Grant, Refusal> {
    let RequestInfo { methods, path, .. } = &**call.request();
    // This is not part of `validate`, since the host can get a secret while a person is asked.
    if call.host_has_secrets() && methods.iter().any(|method| method.eq_ignore_ascii_case("TRACE"))
    {
        return Err(RequestRefusal::Trace.into());
    }
    let decide = |method| policy.decide_request(target, netpolicy::Request { method, path });
    let grant = decide(&methods[0])?;
    for method in &methods[1..] {
        decide(method)?;
    }
    Ok(grant)
}

/// Makes the head what the origin will get, except for its placeholders.
pub(super) fn clean(head: &mut Parts, call: &Call) {
    let accepts_trailers = headers::has_token(&head.headers, "te", "trailers");
    let is_websocket = headers::asks_for_websocket(head);
    // The length of a compressed response to HEAD would show how much of a secret a guess beside it
    // has got right. And a range of a compressed stream cannot be searched.
    let may_compress = head.method != Method::HEAD && !head.headers.contains_key(header::RANGE);
    let headers = &mut head.headers;
    headers::strip_hop_by_hop(headers);
    headers::normalise(headers);
    if accepts_trailers {
        headers.insert(header::TE, HeaderValue::from_static("trailers"));
    }
    if is_websocket {
        headers::set_websocket_upgrade(headers);
    }
    // hyper itself tells an HTTP/1.1 client to continue, as soon as the body is read.
    headers.remove(header::EXPECT);
    // A secret's host must answer in a form that can be searched.
    if call.host_has_secrets() {
        keep_codings(headers, |coding| {
            coding == "identity" || may_compress && compression::can_decode(coding)
        });
        headers::remove_where(headers, |name| {
            matches!(name, "accept-charset" | "grpc-accept-encoding" | "sec-websocket-extensions")
        });
    }
    head.uri = origin_form(&head.uri);
}

/// A copy of the method, the URI and the headers.
pub(super) fn copy(head: &Parts) -> Parts {
    let (mut copy, ()) = Request::new(()).into_parts();
    copy.method = head.method.clone();
    copy.uri = head.uri.clone();
    copy.headers = head.headers.clone();
    copy
}

/// The URI without its scheme and authority.
fn origin_form(uri: &Uri) -> Uri {
    match uri.path_and_query() {
        // As in `http://example.org?a`, which HTTP/2 would otherwise send without a slash.
        Some(target) if target.as_str().starts_with('?') => {
            format!("/{}", target.as_str()).parse().unwrap_or_else(|_| target.clone().into())
        }
        target => target.cloned().map(Uri::from).unwrap_or_default(),
    }
}

/// Takes the unwanted codings out of `Accept-Encoding`.
fn keep_codings(headers: &mut HeaderMap, is_wanted: impl Fn(&str) -> bool) {
    let is_kept = |offer: &String| is_wanted(offer.split(';').next().unwrap_or_default().trim());
    let (kept, others): (Vec<_>, Vec<_>) =
        headers::tokens(headers, "accept-encoding").partition(is_kept);
    if !others.is_empty() {
        let kept = HeaderValue::try_from(kept.join(", ")).ok().filter(|kept| !kept.is_empty());
        headers
            .insert(header::ACCEPT_ENCODING, kept.unwrap_or(HeaderValue::from_static("identity")));
    }
}
