//! JSON-RPC messages, and what differs between the revisions of MCP.

use serde_json::{Map, Value, json};

/// The name of the MCP server that has sandbox's built-in tools.
pub const BUILTIN: &str = "sandbox";

/// The revision without `initialize`, in which each request names its version.
pub const CURRENT: &str = "2026-07-28";
/// Newest first.
pub const EARLIER: [&str; 4] = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];

pub const VERSION_KEY: &str = "io.modelcontextprotocol/protocolVersion";
pub const SERVER_KEY: &str = "io.modelcontextprotocol/serverInfo";
pub const VERSION_HEADER: &str = "mcp-protocol-version";
pub const SESSION_HEADER: &str = "mcp-session-id";

pub const PARSE_ERROR: i64 = -32700;
pub const INVALID_REQUEST: i64 = -32600;
pub const NO_SUCH_METHOD: i64 = -32601;
pub const INVALID_PARAMS: i64 = -32602;
pub const INTERNAL_ERROR: i64 = -32603;
pub const HEADER_MISMATCH: i64 = -32020;
pub const UNSUPPORTED_VERSION: i64 = -32022;

pub type Object = Map<String, Value>;
/// A response's `result`, or its `error`.
pub type Answer = Result<Object, Value>;

pub fn response(id: &Value, answer: Answer) -> Value {
    match answer {
        Ok(result) => json!({"jsonrpc": "2.0", "id": id, "result": result}),
        Err(error) => json!({"jsonrpc": "2.0", "id": id, "error": error}),
    }
}

/// Anything else gives an empty one.
pub fn object(value: Value) -> Object {
    if let Value::Object(fields) = value { fields } else { Object::new() }
}

/// A failure that the model gets to read.
pub fn tool_error(words: &str) -> Object {
    object(json!({"content": [{"type": "text", "text": words}], "isError": true}))
}

/// Gives a result, from a server of any revision, the form that the client's revision has.
pub fn adapt(result: &mut Object, method: &str, is_current: bool) {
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
