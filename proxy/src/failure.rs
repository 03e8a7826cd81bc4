//! Why a call did not get through, and the HTTP response that says so.

use std::error::Error;
use std::fmt::Write;

use http::header::CONTENT_TYPE;
use http::{HeaderValue, Response, StatusCode};
use netpolicy::Refusal;

use crate::Proxy;
use crate::body::Payload;

#[derive(Clone)]
pub(crate) enum Failure {
    Blocked(Refusal),
    Upstream(String),
}

impl Failure {
    pub fn upstream(step: &str, error: &(dyn Error + 'static)) -> Self {
        Self::Upstream(format!("{step}: {}", describe(error)))
    }

    /// `call` is the request, as in `GET https://example.org/a`.
    pub fn response(&self, call: &str, proxy: &Proxy) -> Response<Payload> {
        let (status, mut text) = match self {
            Self::Upstream(cause) => (
                StatusCode::BAD_GATEWAY,
                format!("sandbox: {call} is allowed, but failed ({cause})\n"),
            ),
            Self::Blocked(Refusal { reason, suggestion, .. }) => {
                let mut text = format!("sandbox: blocked {call} ({reason})\n");
                if let Some(rule) = suggestion {
                    let _ =
                        writeln!(text, "To allow it, the user can run this outside the sandbox:");
                    let _ = writeln!(
                        text,
                        "    {} {}",
                        proxy.allow_command,
                        common::text::shell_words(&[rule])
                    );
                }
                (StatusCode::FORBIDDEN, text)
            }
        };
        proxy.vault.redact(&mut text);
        let text: String = text.lines().map(|line| common::text::escape(line) + "\n").collect();
        let mut response = Response::new(Payload::whole(text, None));
        *response.status_mut() = status;
        let verdict = if status == StatusCode::FORBIDDEN { "blocked" } else { "failed" };
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
        headers.insert("x-content-type-options", HeaderValue::from_static("nosniff"));
        headers.insert("x-sandbox", HeaderValue::from_static(verdict));
        response
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::Blocked(refusal)
    }
}

/// An error and its causes.
pub(crate) fn describe(error: &(dyn Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |&error| error.source());
    let mut parts: Vec<_> = chain.map(ToString::to_string).collect();
    parts.dedup();
    parts.join(": ")
}
