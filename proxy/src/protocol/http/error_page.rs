//! The responses that the proxy writes itself. Here a refusal or a failure becomes text.

use common::text::{escape, shell_words};
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Response, StatusCode};
use lens::BlockReason;

use crate::context::Context;
use crate::error::{Failure, Refusal};
use crate::message::Payload;

/// The 403 or 502 for a call that did not get through. `call` is the request, as in
/// `GET https://example.org/a`.
pub(super) fn error_page(context: &Context, call: &str, failure: &Failure) -> Response<Payload> {
    let (status, kind, mut text) = match failure {
        Failure::Upstream(error) => {
            let text = format!("sandbox: {call} is allowed, but failed ({error})\n");
            (StatusCode::BAD_GATEWAY, "failed", text)
        }
        Failure::Blocked(refusal) => {
            let mut text = format!("sandbox: blocked {call} ({refusal})\n");
            if let Some(rule) = refusal.suggestion() {
                text += "To allow it, the user can run this outside the sandbox:\n";
                text += &format!("    {} {}\n", context.allow_command, shell_words(&[rule]));
            }
            if let Refusal::WithHint { hint, .. } = refusal {
                text += &format!("For the user, outside the sandbox: {hint}\n");
            }
            (StatusCode::FORBIDDEN, "blocked", text)
        }
    };
    context.vault.redact(&mut text);
    let text: String = text.lines().map(|line| escape(line) + "\n").collect();
    if let Failure::Blocked(Refusal::OfTokenRequest(refusal)) = failure {
        return oauth_error(refusal, text.trim_end());
    }
    let mut response = text_response(kind, text.into_bytes());
    *response.status_mut() = status;
    response
}

/// A plain-text response. Its `x-sandbox` header has `kind`, so that a client can tell it from an
/// origin's response.
pub(super) fn text_response(kind: &'static str, text: Vec<u8>) -> Response<Payload> {
    let mut response = Response::new(Payload::whole(text, None));
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    headers.insert("x-content-type-options", HeaderValue::from_static("nosniff"));
    headers.insert("x-sandbox", HeaderValue::from_static(kind));
    response
}

/// `invalid_grant` tells a client to log in again, which helps only if the token itself has ended.
fn oauth_error(refusal: &Refusal, text: &str) -> Response<Payload> {
    let (status, code) = match refusal {
        Refusal::Secret(refusal) if refusal.has_token_ended() => {
            (StatusCode::BAD_REQUEST, "invalid_grant")
        }
        _ => (StatusCode::FORBIDDEN, "access_denied"),
    };
    let body = serde_json::json!({"error": code, "error_description": text});
    let mut response = text_response("blocked", format!("{body}\n").into_bytes());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    *response.status_mut() = status;
    response
}
