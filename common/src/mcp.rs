//! JSON-RPC messages, and what differs between the revisions of MCP. The gateway and the door share it.

use serde_json::{Map, Value, json};

/// The name of the MCP server that has sandbox's built-in tools.
pub const BUILTIN: &str = "sandbox";

/// The newest revision of MCP. It has no `initialize`: each request names its version.
pub const CURRENT_REVISION: &str = "2026-07-28";
/// The earlier revisions that are supported, newest first.
pub const EARLIER_REVISIONS: [&str; 4] = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];

/// The key in a request's `_meta` that holds the revision.
pub const VERSION_KEY: &str = "io.modelcontextprotocol/protocolVersion";
/// The key in a result's `_meta` that describes the server.
pub const SERVER_KEY: &str = "io.modelcontextprotocol/serverInfo";
/// The HTTP header that holds the revision.
pub const VERSION_HEADER: &str = "mcp-protocol-version";
/// The HTTP header that holds a session's ID, in the earlier revisions.
pub const SESSION_HEADER: &str = "mcp-session-id";

/// The error code for a message that is not JSON.
pub const PARSE_ERROR: i64 = -32700;
/// The error code for JSON that is not a request.
pub const INVALID_REQUEST: i64 = -32600;
/// The error code for an unknown method.
pub const METHOD_NOT_FOUND: i64 = -32601;
/// The error code for parameters that do not fit the method.
pub const INVALID_PARAMS: i64 = -32602;
/// The error code for a failure of the server.
pub const INTERNAL_ERROR: i64 = -32603;
/// The error code for an HTTP header that contradicts the request's body.
pub const HEADER_MISMATCH: i64 = -32020;
/// The error code for a revision that the server does not speak.
pub const UNSUPPORTED_VERSION: i64 = -32022;

/// A JSON object.
pub type Object = Map<String, Value>;
/// A response's `result`, or its `error`.
pub type Answer = Result<Object, Value>;

/// Builds the response to the request `id`.
pub fn response(id: &Value, answer: Answer) -> Value {
    match answer {
        Ok(result) => json!({"jsonrpc": "2.0", "id": id, "result": result}),
        Err(error) => json!({"jsonrpc": "2.0", "id": id, "error": error}),
    }
}

/// Returns the fields of a JSON object. Any other value gives no fields.
pub fn object(value: Value) -> Object {
    if let Value::Object(fields) = value { fields } else { Object::new() }
}

/// Builds the result of a tool call that has failed. Unlike a JSON-RPC error, its message is shown
/// to the model.
pub fn tool_error(message: &str) -> Object {
    object(json!({"content": [{"type": "text", "text": message}], "isError": true}))
}

/// Rewrites the result of `method`, from a server of any revision, into the form that the client
/// expects. `is_current` says whether the client speaks [`CURRENT_REVISION`].
pub fn adapt(result: &mut Object, method: &str, is_current: bool) {
    if is_current {
        result.entry("resultType").or_insert("complete".into());
        if !matches!(method, "tools/call" | "prompts/get") {
            // A client must not cache a list, because each run's policy picks what is in it.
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
