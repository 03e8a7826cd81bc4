//! Reads and cleans HTTP headers, so that the next hop understands a message as the proxy did.

use bytes::Bytes;
use http::header::{self, HeaderName};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Version};
use hyper::body::Frame;
use netpolicy::{Host, Target};

use crate::error::RequestRefusal;

/// Headers that concern one connection, and are not forwarded.
const HOP_BY_HOP: [&str; 8] = [
    "connection",
    "http2-settings",
    "keep-alive",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
];
/// Many frameworks take a request's method from one of these headers.
const METHOD_OVERRIDES: [&str; 3] =
    ["x-http-method-override", "x-http-method", "x-method-override"];
/// Headers that frame, route or authorise a message, and so may not be trailers (RFC 9110, section
/// 6.5.1).
const HEAD_ONLY: [&str; 4] = ["authorization", "content-length", "cookie", "host"];

/// The authority that a request names, if it names one. The URI and every `Host` header must agree
/// with `target`, or a server that hosts many sites could be sent to another one.
pub(crate) fn checked_authority(
    request: &Parts,
    target: &Target,
    is_its_name: impl Fn(&Host) -> bool,
) -> Result<Option<String>, RequestRefusal> {
    let in_uri = request.uri.authority().map(|authority| authority.as_str().as_bytes());
    let in_headers = request.headers.get_all(header::HOST).iter().map(HeaderValue::as_bytes);
    let mut named = None;
    for mention in in_uri.into_iter().chain(in_headers) {
        let text = String::from_utf8_lossy(mention);
        let agrees = |(host, port): (Host, Option<u16>)| {
            is_its_name(&host) && port.is_none_or(|port| port == target.port)
        };
        if !(text.is_ascii() && Host::with_optional_port(&text).is_ok_and(agrees)) {
            return Err(RequestRefusal::WrongAuthority(text.into_owned()));
        }
        named.get_or_insert(text.into_owned());
    }
    Ok(named)
}

/// Each method that a server could take the request to have. The request line's is first.
pub(crate) fn methods(request: &Parts) -> Vec<String> {
    let overrides = METHOD_OVERRIDES.into_iter().flat_map(|name| tokens(&request.headers, name));
    [request.method.to_string()]
        .into_iter()
        .chain(overrides.map(|method| method.to_uppercase()))
        .collect()
}

pub(crate) fn asks_for_websocket(request: &Parts) -> bool {
    request.version == Version::HTTP_11 && has_token(&request.headers, "upgrade", "websocket")
}

pub(crate) fn set_websocket_upgrade(headers: &mut HeaderMap) {
    headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
}

pub(crate) fn has_token(headers: &HeaderMap, name: &str, token: &str) -> bool {
    tokens(headers, name).any(|found| found == token)
}

/// Whether a header lists something besides `expected`.
pub(crate) fn has_other_token(headers: &HeaderMap, name: &str, expected: &str) -> bool {
    tokens(headers, name).any(|found| found != expected)
}

/// Removes the headers that concern only the connection that the message came on.
pub(crate) fn strip_hop_by_hop(headers: &mut HeaderMap) {
    // A message with both framings was read as chunked. If its length went on, the next hop could
    // frame it differently. A message that announces trailers must be sent chunked too.
    if headers.contains_key(header::TRANSFER_ENCODING) || headers.contains_key(header::TRAILER) {
        headers.remove(header::CONTENT_LENGTH);
    }
    let listed: Vec<HeaderName> =
        tokens(headers, "connection").filter_map(|name| name.parse().ok()).collect();
    for name in listed {
        headers.remove(name);
    }
    remove_where(headers, |name| HOP_BY_HOP.contains(&name));
}

/// Removes headers by name. To scan a message's few names is quicker than to hash each name that is
/// sought.
pub(crate) fn remove_where(headers: &mut HeaderMap, is_unwanted: impl Fn(&str) -> bool) {
    let unwanted = headers.keys().filter(|name| is_unwanted(name.as_str()));
    for name in unwanted.cloned().collect::<Vec<_>>() {
        headers.remove(name);
    }
}

/// Trims values, and leaves at most one `Content-Length`. hyper accepts white space around a value
/// in HTTP/2, and a repeated length, but neither may be forwarded (RFC 9113, section 8.2.1; RFC
/// 9110, section 8.6).
pub(crate) fn normalise(headers: &mut HeaderMap) {
    for value in headers.values_mut() {
        let trimmed = value.as_bytes().trim_ascii();
        if trimmed.len() < value.len()
            && let Ok(trimmed) = HeaderValue::from_bytes(trimmed)
        {
            *value = trimmed;
        }
    }
    let is_plain = |(index, length): (usize, &HeaderValue)| {
        index == 0 && length.as_bytes().iter().all(u8::is_ascii_digit)
    };
    if !headers.get_all(header::CONTENT_LENGTH).iter().enumerate().all(is_plain) {
        // If the message has a body, hyper has checked that the lengths agree.
        let length = tokens(headers, "content-length").next();
        match length.and_then(|length| length.parse::<u64>().ok()) {
            Some(length) => headers.insert(header::CONTENT_LENGTH, length.into()),
            None => headers.remove(header::CONTENT_LENGTH),
        };
    }
}

/// The trailers in a body's last frame, without those that could change what the message means.
/// Some servers merge trailers into the head, after the rules have checked the head.
pub(crate) fn cleaned_trailers(frame: Frame<Bytes>) -> Option<HeaderMap> {
    let mut trailers = frame.into_trailers().ok()?;
    strip_hop_by_hop(&mut trailers);
    remove_where(&mut trailers, |name| {
        HEAD_ONLY.contains(&name) || METHOD_OVERRIDES.contains(&name)
    });
    normalise(&mut trailers);
    Some(trailers)
}

/// Joins all `Cookie` headers into one. HTTP/2 may split them over several, and HTTP/1.1 may not.
pub(crate) fn join_cookies(headers: &mut HeaderMap) {
    let cookies: Vec<_> =
        headers.get_all(header::COOKIE).iter().map(HeaderValue::as_bytes).collect();
    if cookies.len() > 1
        && let Ok(joined) = HeaderValue::from_bytes(&cookies.join(&b"; "[..]))
    {
        headers.insert(header::COOKIE, joined);
    }
}

/// The items of a comma-separated header, in lower case.
pub(crate) fn tokens(headers: &HeaderMap, name: &str) -> impl Iterator<Item = String> {
    let values = headers.keys().find(|key| key.as_str() == name).map(|key| headers.get_all(key));
    let items =
        values.into_iter().flatten().flat_map(|value| value.as_bytes().split(|&byte| byte == b','));
    items
        .map(|item| String::from_utf8_lossy(item).trim().to_lowercase())
        .filter(|item| !item.is_empty())
}
