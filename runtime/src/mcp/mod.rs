//! Gives a run its MCP gateway, and starts the servers behind it.

mod blocked;
mod bridge;
mod connect;
pub(crate) mod door;
mod inputs;
pub(crate) mod server;

pub use blocked::BlockedServer;
pub(crate) use blocked::blocked_servers;
pub use bridge::{BridgeError, bridge, probe};
pub use connect::{GatewayError, MissingTool};
pub(crate) use connect::{gateway, missing_tools};
pub use door::{DoorError, DoorWarning};
pub(crate) use inputs::Inputs;
pub use inputs::ShowLoginPage;
pub use server::{HandoverError, ServerWarning};
