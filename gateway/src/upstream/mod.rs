//! The gateway as the client of an MCP server, in whichever revision that server speaks.
//!
//! From the top down: `server` keeps one working link to a server. `link` makes the handshake and
//! sends requests. `session` carries them over HTTP, and `process` over a child's stdio.

mod error;
mod incoming;
mod link;
mod param_headers;
mod process;
mod recent_output;
mod server;
mod session;

pub(crate) use error::UpstreamError;
pub use server::Transport;
pub(crate) use server::Upstream;
pub use session::Remote;
