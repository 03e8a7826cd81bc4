//! What the gateway's owner supplies: a way to ask the user, built-in tools, and servers' commands.

use std::error::Error;
use std::pin::Pin;
use std::process::Command;

use lens::Actor;
use serde_json::Value;

/// A future that a trait object can return. Dropping the future cancels its work.
pub type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// An error from another crate. Its `Display` must be the whole message: the gateway shows that to
/// the agent and writes it to the log, and does not look at its `source`.
pub type BoxError = Box<dyn Error + Send + Sync>;

/// Prepares a server's process, and is called before each start. It returns the command, and the
/// bytes to write to its standard input before the first MCP message.
pub type Launch = dyn Fn() -> Result<(Command, Vec<u8>), BoxError> + Send + Sync;

/// Whether a call that needed approval may go on.
#[must_use]
pub enum Verdict {
    /// The call goes to the server.
    Allowed {
        /// How the call was approved. This becomes the `rule` of the Allowed event.
        rule: String,
    },
    /// The agent gets a tool error, and the server never sees the call.
    Denied {
        /// Why not. The agent reads this, and it becomes the `reason` of the Blocked event.
        reason: BoxError,
    },
}

/// Decides on calls of the tools that the policy marks `"ask"`.
pub trait ToolApprover: Send + Sync {
    /// Asks whether `caller` may call `tool` of the connection `server`. The `arguments` are
    /// exactly those that the server will get, so the user can be shown them.
    ///
    /// The gateway drops the future if the agent cancels the call or disconnects.
    fn ask(
        &self,
        server: &str,
        tool: &str,
        arguments: &Value,
        caller: &Actor,
    ) -> BoxFuture<'static, Verdict>;
}

/// A tool that sandbox serves itself.
pub trait BuiltinTool: Send + Sync {
    /// The tool's entry in `tools/list`. A tool whose entry has no `name` is not served.
    fn definition(&self) -> Value;

    /// Runs the tool, and returns a JSON object. An error reaches the agent as a tool error.
    ///
    /// `arguments` is an object from the agent, and has not been checked against the tool's schema.
    fn call(&self, arguments: Value, caller: Actor) -> BoxFuture<'_, Result<Value, BoxError>>;
}
