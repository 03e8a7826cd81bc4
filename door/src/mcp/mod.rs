//! The door as an MCP server. `server` handles messages, and `stdio` and `http` carry them.

mod call_log;
mod http;
mod message;
mod server;
mod stdio;

pub use call_log::CallLog;
pub use http::serve_http;
pub use server::{Mode, Server};
pub use stdio::serve_stdio;
