//! The MCP gateway, which stands between an agent and its MCP servers. It offers the agent only the
//! tools, prompts and resources that the policy allows, and keeps the servers' keys from it.
//!
//! The gateway is a server to the agent and a client to each MCP server. It forwards no message as
//! it came, but builds a new one from the parts that it has checked. So the two sides may speak
//! different revisions of MCP, and a server gets nothing that was not checked.
//!
//! Start at [`Gateway`], and then follow a request through these modules:
//!
//! 1. `streamable` takes the HTTP request from the proxy. For `sandbox mcp`, it hands the
//!    connection to [`bridge`].
//! 2. `client` checks that the message is JSON-RPC, and handles batches and cancellation.
//! 3. `endpoint` checks the request against the allowlist, asks the user if it must, logs the call,
//!    and scrubs the answer.
//! 4. `upstream` talks to the server, over HTTP or as a child process. If the server asks for a login,
//!    `oauth` makes one.

#![forbid(unsafe_code)]
#![deny(missing_docs)]

pub mod bridge;
mod client;
mod door;
mod endpoint;
mod framing;
mod gateway;
mod hooks;
mod in_flight;
mod json;
mod oauth;
mod outbox;
mod progress;
mod protocol;
mod record;
mod refusal;
mod scrub;
mod streamable;
mod tool_names;
mod upstream;

pub use gateway::{Config, Connection, Gateway};
pub use hooks::{BoxError, BoxFuture, BuiltinTool, Launch, ToolApprover, Verdict};
pub use oauth::{Login, LoginPrompt, OpenPage};
pub use upstream::{Remote, Transport};
