//! Gives a run its MCP gateway, and starts the servers behind it.

mod bridge;
mod connect;
pub(crate) mod door;
mod inputs;
pub(crate) mod server;

pub use bridge::bridge;
pub use connect::MissingTool;
pub(crate) use connect::{gateway, missing_tools};
pub(crate) use inputs::Inputs;
