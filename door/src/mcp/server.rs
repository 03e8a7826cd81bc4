//! Answers MCP's methods, in the current revision and in the earlier ones that have `initialize`.

use common::door::{ADMIT, RECORD_KEY, TOOLS};
use common::mcp::{
    CURRENT_REVISION, EARLIER_REVISIONS, Object, SERVER_KEY, VERSION_KEY, adapt, object, response,
    tool_error,
};
use futures::future::join_all;
use serde_json::{Value, json};

use super::call_log::CallLog;
use super::message::{MAX_BATCH_LEN, RequestError};
use crate::door::{Admission, Door, Reply, Status};
use crate::tools::{INSTRUCTIONS, definitions};

pub struct Server {
    pub door: Door,
    pub mode: Mode,
}

/// Who the door's client is, which decides who logs the calls.
pub enum Mode {
    /// Sandbox's gateway. It has each call admitted with the method [`ADMIT`] first, and it logs.
    BehindGateway,
    /// Any MCP client. The door admits and logs each call itself.
    Standalone(CallLog),
}

impl Server {
    /// Ends the log, if the door keeps one.
    pub fn close(&self) {
        if let Mode::Standalone(call_log) = &self.mode {
            call_log.close();
        }
    }

    /// Handles a message or a batch. Returns `None` if it needs no response.
    pub(super) async fn respond(&self, message: Value) -> Option<Value> {
        let Value::Array(batch) = message else { return self.respond_to_single(&message).await };
        if !(1..=MAX_BATCH_LEN).contains(&batch.len()) {
            return Some(RequestError::BatchLength.to_response(&Value::Null));
        }
        let responses = join_all(batch.iter().map(|message| self.respond_to_single(message))).await;
        let responses = Vec::from_iter(responses.into_iter().flatten());
        (!responses.is_empty()).then(|| responses.into())
    }

    async fn respond_to_single(&self, message: &Value) -> Option<Value> {
        let is_response = message.get("result").is_some() || message.get("error").is_some();
        match (message["method"].as_str(), message.get("id")) {
            (Some(method), Some(id)) => Some(match self.answer(method, &message["params"]).await {
                Ok(result) => response(id, Ok(result)),
                Err(error) => error.to_response(id),
            }),
            (Some(_notification), None) => None,
            (None, _) if is_response => None,
            (None, _) => Some(RequestError::NotJsonRpc.to_response(&Value::Null)),
        }
    }

    async fn answer(&self, method: &str, params: &Value) -> Result<Object, RequestError> {
        // Only in the current revision does a request name its version.
        let version = &params["_meta"][VERSION_KEY];
        if !version.is_null() && version != CURRENT_REVISION {
            return Err(RequestError::UnsupportedVersion { requested: version.clone() });
        }
        let (tool, arguments) = (params["name"].as_str().unwrap_or_default(), &params["arguments"]);
        let mut result = match method {
            "initialize" => {
                let agreed =
                    EARLIER_REVISIONS.into_iter().find(|known| params["protocolVersion"] == *known);
                let agreed = agreed.unwrap_or(EARLIER_REVISIONS[0]);
                handshake_result(json!({"protocolVersion": agreed, "serverInfo": identity()}))
            }
            "server/discover" => handshake_result(
                json!({"supportedVersions": [CURRENT_REVISION], "_meta": {SERVER_KEY: identity()}}),
            ),
            "ping" => Object::new(),
            "tools/list" => object(json!({"tools": definitions()})),
            "tools/call" => self.call(tool, arguments).await?,
            ADMIT if matches!(self.mode, Mode::BehindGateway) => {
                object(match self.door.admit(tool, arguments).await {
                    Admission::Admitted => json!({"blocked": null}),
                    Admission::Blocked { reason } => json!({"blocked": reason}),
                })
            }
            _ => return Err(RequestError::UnknownMethod),
        };
        adapt(&mut result, method, version == CURRENT_REVISION);
        Ok(result)
    }

    async fn call(&self, tool: &str, arguments: &Value) -> Result<Object, RequestError> {
        if !TOOLS.contains(&tool) {
            if let Mode::Standalone(call_log) = &self.mode {
                call_log.log_blocked(tool, arguments, &RequestError::UnknownTool);
            }
            return Err(RequestError::UnknownTool);
        }
        if let Mode::Standalone(call_log) = &self.mode {
            return Ok(tool_result(&call_log.call(&self.door, tool, arguments).await));
        }
        let reply = self.door.answer(tool, arguments).await;
        let blocked = match &reply.status {
            Status::Blocked { reason } => Some(reason),
            Status::Answered | Status::Failed => None,
        };
        // The gateway logs this record, and removes it before the agent gets the result.
        let meta = json!({RECORD_KEY: {"blocked": blocked, "outcome": reply.outcome}});
        let mut result = tool_result(&reply);
        result.insert("_meta".into(), meta);
        Ok(result)
    }
}

fn identity() -> Value {
    json!({"name": "sandbox-door", "version": env!("CARGO_PKG_VERSION")})
}

/// Adds the fields that the handshakes of all revisions have in common.
fn handshake_result(fields: Value) -> Object {
    let mut result = object(fields);
    result.extend(object(json!({"capabilities": {"tools": {}}, "instructions": INSTRUCTIONS})));
    result
}

fn tool_result(reply: &Reply) -> Object {
    match reply.status {
        Status::Answered => object(json!({"content": [{"type": "text", "text": reply.text}]})),
        Status::Failed | Status::Blocked { .. } => tool_error(&reply.text),
    }
}
