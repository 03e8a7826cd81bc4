//! Reads the arguments of a built-in tool's call.

use serde::de::DeserializeOwned;
use serde_json::Value;

pub fn parse_arguments<T: DeserializeOwned>(arguments: Value) -> Result<T, String> {
    serde_json::from_value(arguments).map_err(|error| format!("the arguments are wrong: {error}"))
}
