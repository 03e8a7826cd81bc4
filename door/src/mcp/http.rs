//! MCP over Streamable HTTP, on the loopback and behind a token.

use std::io::{self, Write};
use std::net::Ipv4Addr;
use std::sync::Arc;

use anyhow::{ensure, Context, Result};
use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::StatusCode;
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use bytes::Bytes;
use common::mcp::{INVALID_REQUEST, UNSUPPORTED_VERSION};
use page_server::guard::{self, Token};
use tokio::net::TcpListener;

use crate::say;
use super::{parse, Server, LONGEST_MESSAGE, TOKEN};

const SHORTEST_TOKEN: usize = 16;

pub async fn serve(server: Arc<Server>, port: u16) -> Result<()> {
    let (token, shown) = match std::env::var(TOKEN) {
        Ok(text) => {
            let is_sound =
                text.len() >= SHORTEST_TOKEN && text.bytes().all(|own| own.is_ascii_graphic());
            ensure!(is_sound, "{TOKEN} needs {SHORTEST_TOKEN} or more characters, and no space");
            (Token::of(&text)?, format!("${TOKEN}"))
        }
        Err(_) => Token::new()?,
    };
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
    let listener =
        listener.with_context(|| format!("cannot listen on port {port}; 0 picks a free one"))?;
    let routes = Router::new()
        .route("/mcp", post(answer))
        .layer(DefaultBodyLimit::max(LONGEST_MESSAGE))
        .layer(middleware::from_fn_with_state(Arc::new(token), admit));
    writeln!(io::stdout(), "http://{}/mcp\nAuthorization: Bearer {shown}", listener.local_addr()?)?;
    say("give your MCP client that URL and that header; Ctrl-C stops");
    Ok(axum::serve(listener, routes.with_state(server)).await?)
}

async fn admit(State(token): State<Arc<Token>>, request: Request, next: Next) -> Response {
    let headers = request.headers();
    if guard::local_host(headers).is_none() || headers.contains_key("origin") {
        let words = "Call the door as 127.0.0.1 or localhost, and not from a web page.";
        (StatusCode::FORBIDDEN, words).into_response()
    } else if !token.is(guard::bearer(headers)) {
        let words =
            "The token is missing or wrong. Send the header that `sandbox-door serve` printed.";
        (StatusCode::UNAUTHORIZED, [("www-authenticate", "Bearer")], words).into_response()
    } else {
        next.run(request).await
    }
}

/// A client that leaves drops this future, and so ends its worker.
async fn answer(State(server): State<Arc<Server>>, body: Bytes) -> Response {
    let response = match parse(&body) {
        Ok(message) => server.respond(message).await,
        Err(refusal) => return (StatusCode::BAD_REQUEST, Json(refusal)).into_response(),
    };
    let Some(response) = response else { return StatusCode::ACCEPTED.into_response() };
    match response["error"]["code"].as_i64() {
        Some(INVALID_REQUEST | UNSUPPORTED_VERSION) => {
            (StatusCode::BAD_REQUEST, Json(response)).into_response()
        }
        _ => Json(response).into_response(),
    }
}
