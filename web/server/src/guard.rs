//! The checks that every request to a local page must pass, and the headers that every response gets.
//!
//! Access is by bearer token, and never by cookie. All ports of a host share its cookies, so a server
//! that an agent runs on a published port would receive them.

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

const SECURITY_HEADERS: [(&str, &str); 5] = [
    ("cache-control", "no-store"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "no-referrer"),
    ("x-content-type-options", "nosniff"),
];

type Refusal = (StatusCode, &'static str);

/// Recognises one secret token. It holds the token's MAC and not its text, because a MAC is verified
/// in constant time.
pub struct Token {
    key: hmac::Key,
    tag: hmac::Tag,
}

/// Refuses each request that lacks the token.
pub(crate) fn require_token(routes: Router, token: Token) -> Router {
    routes.layer(middleware::from_fn_with_state(Arc::new(token), check_token))
}

/// Refuses requests from other sites, and adds the security headers to each response.
pub(crate) fn same_origin_only(routes: Router) -> Router {
    routes.layer(middleware::from_fn(check_and_add_headers))
}

/// The token in the `Authorization: Bearer` header, if there is one.
pub fn bearer(headers: &HeaderMap) -> Option<&str> {
    headers.get(AUTHORIZATION)?.to_str().ok()?.strip_prefix("Bearer ")
}

/// The `Host` header, if it names `127.0.0.1` or `localhost`. Any other name could be a site whose DNS
/// points here (DNS rebinding). Every port is accepted, because the port differs behind `ssh -L`.
pub fn local_host(headers: &HeaderMap) -> Option<&str> {
    let host = headers.get(HOST)?.to_str().ok()?;
    let (name, port) = host.split_once(':').unwrap_or((host, "80"));
    (["127.0.0.1", "localhost"].contains(&name) && port.parse::<u16>().is_ok()).then_some(host)
}

impl Token {
    /// Makes a random token. Returns it together with its text, which cannot be recovered later.
    pub fn new() -> io::Result<(Self, String)> {
        let text = hex::encode(random_bytes::<16>()?);
        Ok((Self::of(&text)?, text))
    }

    /// A token with the given text.
    pub fn of(text: &str) -> io::Result<Self> {
        let key = hmac::Key::new(hmac::HMAC_SHA256, &random_bytes::<16>()?);
        Ok(Self { tag: hmac::sign(&key, text.as_bytes()), key })
    }

    /// Whether `text` is this token. `None` counts as an empty string.
    pub fn is(&self, text: Option<&str>) -> bool {
        hmac::verify(&self.key, text.unwrap_or_default().as_bytes(), self.tag.as_ref()).is_ok()
    }
}

async fn check_token(
    State(token): State<Arc<Token>>,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    // A token in the URL can only load the page. The API needs it in a header, which no link can set.
    let is_page = request.method() == Method::GET && !request.uri().path().starts_with("/api/");
    let query = request.uri().query().filter(|_| is_page).unwrap_or_default();
    let in_link = query.split('&').find_map(|pair| pair.strip_prefix("token="));
    if !token.is(bearer(request.headers()).or(in_link)) {
        return Err((
            StatusCode::UNAUTHORIZED,
            "The token is missing or out of date. Open the link that the command printed.",
        ));
    }
    Ok(next.run(request).await)
}

async fn check_and_add_headers(request: Request, next: Next) -> Response {
    let mut response = match check_origin(&request) {
        Ok(()) => next.run(request).await,
        Err(refusal) => refusal.into_response(),
    };
    let (headers, value) = (response.headers_mut(), HeaderValue::from_static);
    for (name, text) in SECURITY_HEADERS {
        headers.insert(name, value(text));
    }
    // A page has its own Content Security Policy, and any other response gets the strictest. Browsers
    // enforce every such header, so the extra header forbids framing on every response.
    headers.entry(CONTENT_SECURITY_POLICY).or_insert(value("default-src 'none'"));
    headers.append(CONTENT_SECURITY_POLICY, value("frame-ancestors 'none'"));
    response
}

/// Refuses a request that another site has made. Only a GET may lack the `Origin` header.
fn check_origin(request: &Request) -> Result<(), Refusal> {
    let header = |name| request.headers().get(name).map(|value| value.to_str().unwrap_or("?"));
    let host = local_host(request.headers());
    let host = host.ok_or((StatusCode::FORBIDDEN, "Open this page as 127.0.0.1 or localhost."))?;
    let only_reads = request.method() == Method::GET;
    if !header(ORIGIN).map_or(only_reads, |origin| origin == format!("http://{host}")) {
        return Err((StatusCode::FORBIDDEN, "Only this server's own page may ask that."));
    }
    Ok(())
}
