//! The gateway's own messages and headers.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

pub(crate) use common::mcp::*;

pub(crate) fn error(code: i64, words: impl std::fmt::Display) -> Value {
    json!({"code": code, "message": format!("sandbox: {words}")})
}

pub(crate) fn notification(method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "method": method, "params": params})
}

/// How sandbox names itself, as a client and as a server.
pub(crate) fn identity() -> Value {
    json!({"name": crate::BUILTIN, "version": env!("CARGO_PKG_VERSION")})
}

/// What the `Mcp-Name` header repeats.
pub(crate) fn subject<'a>(method: &str, params: &'a Value) -> Option<&'a str> {
    match method {
        "tools/call" | "prompts/get" => params["name"].as_str(),
        "resources/read" => params["uri"].as_str(),
        _ => None,
    }
}

pub(crate) fn encode_header(text: &str) -> String {
    let is_plain = !text.is_empty()
        && text.trim() == text
        && !text.starts_with("=?base64?")
        && text.bytes().all(|byte| (b' '..=b'~').contains(&byte));
    if is_plain { text.into() } else { format!("=?base64?{}?=", BASE64_STANDARD.encode(text)) }
}

pub(crate) fn decode_header(bytes: &[u8]) -> Option<Vec<u8>> {
    match bytes.strip_prefix(b"=?base64?").and_then(|rest| rest.strip_suffix(b"?=")) {
        Some(encoded) => BASE64_STANDARD.decode(encoded).ok(),
        None => Some(bytes.into()),
    }
}
