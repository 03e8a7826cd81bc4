//! Reads the arguments of a built-in tool's call.

use serde::de::DeserializeOwned;
use serde_json::Value;

/// A call's arguments do not match the tool's schema.
#[derive(Debug, thiserror::Error)]
#[error("the arguments are wrong: {cause}")]
pub struct WrongArguments {
    cause: serde_json::Error,
}

pub fn parse_arguments<T: DeserializeOwned>(arguments: Value) -> Result<T, WrongArguments> {
    serde_json::from_value(arguments).map_err(|cause| WrongArguments { cause })
}
