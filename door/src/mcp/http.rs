//! Serves MCP over Streamable HTTP, on the loopback interface and behind a bearer token.

use std::io::{self, Write};
use std::net::Ipv4Addr;
use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::StatusCode;
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use bytes::Bytes;
use common::mcp::{INVALID_REQUEST, PARSE_ERROR, UNSUPPORTED_VERSION};
use page_server::guard::{self, Token};
use serde_json::Value;
use tokio::net::TcpListener;

use super::message::{self, MAX_MESSAGE_BYTES};
use super::server::Server;
use crate::console::say;
use crate::environment::TOKEN_VARIABLE;

const MIN_TOKEN_LEN: usize = 16;

#[derive(Debug, thiserror::Error)]
pub enum ServeError {
    #[error("{TOKEN_VARIABLE} needs {MIN_TOKEN_LEN} or more characters, and no space")]
    InvalidToken,
    #[error("cannot listen on port {port}; 0 picks a free one: {cause}")]
    CannotListen { port: u16, cause: io::Error },
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Why an HTTP request does not reach the MCP server.
#[derive(Debug, thiserror::Error)]
enum AccessRefusal {
    #[error("Call the door as 127.0.0.1 or localhost, and not from a web page.")]
    NotLocal,
    #[error("The token is missing or wrong. Send the header that `sandbox-door serve` printed.")]
    WrongToken,
}

/// Prints the URL and the header that a client needs, and serves until the process is stopped.
pub async fn serve_http(server: Arc<Server>, port: u16) -> Result<(), ServeError> {
    let (token, shown_token) = token()?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
    let listener = listener.map_err(|cause| ServeError::CannotListen { port, cause })?;
    let routes = Router::new()
        .route("/mcp", post(answer))
        .layer(DefaultBodyLimit::max(MAX_MESSAGE_BYTES))
        .layer(middleware::from_fn_with_state(Arc::new(token), check_access));
    let address = listener.local_addr()?;
    writeln!(io::stdout(), "http://{address}/mcp\nAuthorization: Bearer {shown_token}")?;
    say("give your MCP client that URL and that header; Ctrl-C stops");
    Ok(axum::serve(listener, routes.with_state(server)).await?)
}

/// The user's token or a new one, and what to print for it. The user's is printed only by name.
fn token() -> Result<(Token, String), ServeError> {
    let Ok(text) = std::env::var(TOKEN_VARIABLE) else { return Ok(Token::new()?) };
    if text.len() < MIN_TOKEN_LEN || !text.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(ServeError::InvalidToken);
    }
    Ok((Token::of(&text)?, format!("${TOKEN_VARIABLE}")))
}

/// The checks of `Host` and `Origin` keep web pages out, even those that use DNS rebinding.
async fn check_access(
    State(token): State<Arc<Token>>,
    request: Request,
    next: Next,
) -> Result<Response, AccessRefusal> {
    let headers = request.headers();
    if guard::local_host(headers).is_none() || headers.contains_key("origin") {
        return Err(AccessRefusal::NotLocal);
    }
    if !token.is(guard::bearer(headers)) {
        return Err(AccessRefusal::WrongToken);
    }
    Ok(next.run(request).await)
}

/// If the client disconnects, this future is dropped, and that kills the call's worker.
async fn answer(State(server): State<Arc<Server>>, body: Bytes) -> Response {
    let response = match message::parse(&body) {
        Ok(message) => server.respond(message).await,
        Err(error) => Some(error.to_response(&Value::Null)),
    };
    let Some(response) = response else { return StatusCode::ACCEPTED.into_response() };
    let status = match response["error"]["code"].as_i64() {
        Some(PARSE_ERROR | INVALID_REQUEST | UNSUPPORTED_VERSION) => StatusCode::BAD_REQUEST,
        _ => StatusCode::OK,
    };
    (status, Json(response)).into_response()
}

impl IntoResponse for AccessRefusal {
    fn into_response(self) -> Response {
        let message = self.to_string();
        match self {
            Self::NotLocal => (StatusCode::FORBIDDEN, message).into_response(),
            Self::WrongToken => {
                (StatusCode::UNAUTHORIZED, [("www-authenticate", "Bearer")], message)
                    .into_response()
            }
        }
    }
}
