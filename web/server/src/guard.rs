//! What every request to a local page must pass, and what every answer carries.
//!
//! There are no cookies: all ports of a host share them, and a sandbox can publish a port.

use std::io;
use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use common::random_bytes;
use http::header::{AUTHORIZATION, CONTENT_SECURITY_POLICY, HOST, ORIGIN};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use ring::hmac;

const HEADERS: [(&str, &str); 5] = [
    ("cache-control", "no-store"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "no-referrer"),
    ("x-content-type-options", "nosniff"),
];

type Refusal = (StatusCode, &'static str);

/// Recognises a token. It keeps a MAC of it, as verifying one takes constant time.
pub struct Token {
    key: hmac::Key,
    tag: hmac::Tag,
}

/// Refuses each request that lacks the token.
pub(crate) fn require_token(routes: Router, token: Token) -> Router {
    routes.layer(middleware::from_fn_with_state(Arc::new(token), admit))
}

/// Refuses requests from other sites, and adds the security headers to each response.
pub(crate) fn same_origin_only(routes: Router) -> Router {
    routes.layer(middleware::from_fn(answer))
}

pub fn bearer(headers: &HeaderMap) -> Option<&str> {
    headers.get(AUTHORIZATION)?.to_str().ok()?.strip_prefix("Bearer ")
}

/// The `Host` header, unless it names a site whose DNS leads here. The port is another behind `ssh -L`.
pub fn local_host(headers: &HeaderMap) -> Option<&str> {
    let host = headers.get(HOST)?.to_str().ok()?;
    let (name, port) = host.split_once(':').unwrap_or((host, "80"));
    (["127.0.0.1", "localhost"].contains(&name) && port.parse::<u16>().is_ok()).then_some(host)
}

impl Token {
    /// Also returns its text.
    pub fn new() -> io::Result<(Self, String)> {
        let text = hex::encode(random_bytes::<16>()?);
        Ok((Self::of(&text)?, text))
    }

    pub fn of(text: &str) -> io::Result<Self> {
        let key = hmac::Key::new(hmac::HMAC_SHA256, &random_bytes::<16>()?);
        Ok(Self { tag: hmac::sign(&key, text.as_bytes()), key })
    }

    pub fn is(&self, text: Option<&str>) -> bool {
        hmac::verify(&self.key, text.unwrap_or_default().as_bytes(), self.tag.as_ref()).is_ok()
    }
}

async fn admit(
    State(token): State<Arc<Token>>,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    // A link can open a page, and do nothing else.
    let is_page = request.method() == Method::GET && !request.uri().path().starts_with("/api/");
    let query = request.uri().query().filter(|_| is_page).unwrap_or_default();
    let in_link = query.split('&').find_map(|pair| pair.strip_prefix("token="));
    match token.is(bearer(request.headers()).or(in_link)) {
        true => Ok(next.run(request).await),
        false => Err((
            StatusCode::UNAUTHORIZED,
            "The token is missing or out of date. Open the link that the command printed.",
        )),
    }
}

async fn answer(request: Request, next: Next) -> Response {
    let mut response = match check_sender(&request) {
        Ok(()) => next.run(request).await,
        Err(refusal) => refusal.into_response(),
    };
    let (headers, value) = (response.headers_mut(), HeaderValue::from_static);
    for (name, text) in HEADERS {
        headers.insert(name, value(text));
    }
    // A page brings a policy of its own. A browser enforces each that it is given.
    headers.entry(CONTENT_SECURITY_POLICY).or_insert(value("default-src 'none'"));
    headers.append(CONTENT_SECURITY_POLICY, value("frame-ancestors 'none'"));
    response
}

fn check_sender(request: &Request) -> Result<(), Refusal> {
    let header = |name| request.headers().get(name).map(|value| value.to_str().unwrap_or("?"));
    let host = local_host(request.headers());
    let host = host.ok_or((StatusCode::FORBIDDEN, "Open this page as 127.0.0.1 or localhost."))?;
    let only_reads = request.method() == Method::GET;
    if !header(ORIGIN).map_or(only_reads, |origin| origin == format!("http://{host}")) {
        return Err((StatusCode::FORBIDDEN, "Only this server's own page may ask that."));
    }
    Ok(())
}
