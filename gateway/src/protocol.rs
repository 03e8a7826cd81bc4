//! JSON-RPC messages, and what differs between the revisions of MCP.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value, json};

/// The revision without `initialize`, in which each request names its version.
pub(crate) const CURRENT: &str = "2026-07-28";
/// Newest first.
pub(crate) const EARLIER: [&str; 4] = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];

pub(crate) const VERSION_KEY: &str = "io.modelcontextprotocol/protocolVersion";
pub(crate) const SERVER_KEY: &str = "io.modelcontextprotocol/serverInfo";
pub(crate) const VERSION_HEADER: &str = "mcp-protocol-version";
pub(crate) const SESSION_HEADER: &str = "mcp-session-id";

pub(crate) const PARSE_ERROR: i64 = -32700;
pub(crate) const INVALID_REQUEST: i64 = -32600;
pub(crate) const NO_SUCH_METHOD: i64 = -32601;
pub(crate) const INVALID_PARAMS: i64 = -32602;
pub(crate) const INTERNAL_ERROR: i64 = -32603;
pub(crate) const HEADER_MISMATCH: i64 = -32020;
pub(crate) const UNSUPPORTED_VERSION: i64 = -32022;

pub(crate) type Object = Map<String, Value>;
/// A response's `result`, or its `error`.
pub(crate) type Answer = Result<Object, Value>;

pub(crate) fn error(code: i64, words: impl std::fmt::Display) -> Value {
    json!({"code": code, "message": format!("sandbox: {words}")})
}

pub(crate) fn response(id: &Value, answer: Answer) -> Value {
    match answer {
        Ok(result) => json!({"jsonrpc": "2.0", "id": id, "result": result}),
        Err(error) => json!({"jsonrpc": "2.0", "id": id, "error": error}),
    }
}

pub(crate) fn notification(method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "method": method, "params": params})
}

/// Anything else gives an empty one.
pub(crate) fn object(value: Value) -> Object {
    if let Value::Object(fields) = value { fields } else { Object::new() }
}

/// A failure that the model gets to read.
pub(crate) fn tool_error(words: &str) -> Object {
    object(json!({"content": [{"type": "text", "text": words}], "isError": true}))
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

/// Gives a result, from a server of any revision, the form that the client's revision has.
pub(crate) fn adapt(result: &mut Object, method: &str, is_current: bool) {
    if is_current {
        result.entry("resultType").or_insert("complete".into());
        if !matches!(method, "tools/call" | "prompts/get") {
            // What is picked differs from run to run.
            result.extend(object(json!({"ttlMs": 0, "cacheScope": "private"})));
        }
        return;
    }
    result.retain(|key, value| match key.as_str() {
        "resultType" | "ttlMs" | "cacheScope" => false,
        "structuredContent" => value.is_object(),
        _ => true,
    });
    let tools = result.get_mut("tools").and_then(Value::as_array_mut).into_iter().flatten();
    for tool in tools.filter_map(Value::as_object_mut) {
        tool.retain(|key, value| key != "outputSchema" || value["type"] == "object");
    }
}
