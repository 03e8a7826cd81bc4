//! Stands between an agent and its MCP servers.

#![forbid(unsafe_code)]

use std::pin::Pin;

use lens::Actor;
use serde_json::Value;

/// Dropping it calls the work off.
pub type Pending<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// Decides the calls of tools that the policy marks "ask".
pub trait Consent: Send + Sync {
    /// Gives the `rule` of the Allowed event, or the `reason` of the Blocked one. The person sees
    /// `arguments`, so they must be those that the server will get.
    fn ask(
        &self,
        server: &str,
        tool: &str,
        arguments: &Value,
        caller: &Actor,
    ) -> Pending<'static, Result<String, String>>;
}

/// A tool that sandbox serves itself.
pub trait Builtin: Send + Sync {
    /// Its entry in `tools/list`.
    fn definition(&self) -> Value;

    /// Gives a JSON object, or the words of a tool error. Nobody has checked `arguments`.
    fn call(&self, arguments: Value, caller: Actor) -> Pending<'_, Result<Value, String>>;
}
