//! HTTP/1.1, HTTP/2 and WebSocket, in plain text or inside intercepted TLS.
//!
//! `plain` and `tls` are the two protocols. Each starts a `session`, which `server` serves with
//! hyper. `router` picks who answers a request, and `pipeline` takes a request to its
//! origin.

mod error_page;
mod internal;
mod metered_stream;
mod pipeline;
mod plain;
mod refresh;
mod rehearsal;
mod request_body;
mod request_head;
mod response;
mod router;
mod server;
mod session;
mod tls;
mod websocket;

pub(super) use plain::PlainHttp;
pub(crate) use server::serve_http1;
pub(crate) use session::{Scheme, Session};
pub(super) use tls::InterceptedTls;
