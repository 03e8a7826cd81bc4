//! What every request must pass, and what every answer carries.
//!
//! There are no cookies: all ports of a host share them, and a sandbox can publish a port.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use axum::Router;
use axum::extract::{Request, State};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use http::header::{AUTHORIZATION, CONTENT_SECURITY_POLICY, HOST, ORIGIN};
use http::{HeaderValue, Method, StatusCode};
use ring::hmac;
use ring::rand::SystemRandom;

const HEADERS: [(&str, &str); 5] = [
    ("cache-control", "no-store"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "no-referrer"),
    ("x-content-type-options", "nosniff"),
];

/// It keeps a MAC of the token, as verifying one takes constant time.
struct Guard {
    key: hmac::Key,
    tag: hmac::Tag,
}

/// Guards all that `routes` has by now, and returns the token that opens it.
pub fn protect(routes: Router) -> Result<(Router, String)> {
    let random = || {
        let bytes = ring::rand::generate::<[u8; 16]>(&SystemRandom::new());
        bytes.map(|bytes| bytes.expose()).or(Err(anyhow!("the kernel gives no random bytes")))
    };
    let (token, key) = (hex::encode(random()?), hmac::Key::new(hmac::HMAC_SHA256, &random()?));
    let guard = Arc::new(Guard { tag: hmac::sign(&key, token.as_bytes()), key });
    Ok((routes.layer(middleware::from_fn_with_state(guard, answer)), token))
}

async fn answer(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    let mut response = match guard.check(&request) {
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

impl Guard {
    fn check(&self, request: &Request) -> Result<(), (StatusCode, &'static str)> {
        let header = |name| request.headers().get(name).map(|value| value.to_str().unwrap_or("?"));
        // Any other name is a site whose DNS leads here. The port is another behind `ssh -L`.
        let host = header(HOST).unwrap_or_default();
        let (name, port) = host.split_once(':').unwrap_or((host, "80"));
        if !["127.0.0.1", "localhost"].contains(&name) || port.parse::<u16>().is_err() {
            return Err((StatusCode::FORBIDDEN, "Open this page as 127.0.0.1 or localhost."));
        }
        let only_reads = request.method() == Method::GET;
        if !header(ORIGIN).map_or(only_reads, |origin| origin == format!("http://{host}")) {
            return Err((StatusCode::FORBIDDEN, "Only this server's own page may ask that."));
        }
        // A link can open a page, and do nothing else.
        let is_page = only_reads && !request.uri().path().starts_with("/api/");
        let query = request.uri().query().filter(|_| is_page).unwrap_or_default();
        let in_link = query.split('&').find_map(|pair| pair.strip_prefix("token="));
        let token = header(AUTHORIZATION).and_then(|value| value.strip_prefix("Bearer "));
        let token = token.or(in_link).unwrap_or_default();
        hmac::verify(&self.key, token.as_bytes(), self.tag.as_ref()).or(Err((
            StatusCode::UNAUTHORIZED,
            "The token is missing or out of date. Open the link that `sandbox lens --web` printed.",
        )))
    }
}
