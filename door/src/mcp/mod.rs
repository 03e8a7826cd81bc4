//! The door as an MCP server, in the current revision and those with `initialize`.

pub mod http;
pub mod record;
pub mod stdio;

use common::door::{ADMIT, RECORD_KEY, TOOLS};
use common::mcp::*;
use futures::future::join_all;
use serde_json::{json, Value};

use crate::door::Door;
use crate::fault::Fault;
use crate::question::{definitions, INSTRUCTIONS};
use record::Record;

/// The variable with the token for `serve --port`.
pub const TOKEN: &str = "SANDBOX_DOOR_TOKEN";
/// Above all that sandbox's gateway passes on.
const LONGEST_MESSAGE: usize = 16 << 20;
const LONGEST_BATCH: usize = 64;

pub struct Server {
    pub door: Door,
    /// `None` if the client is sandbox's gateway, which has each call admitted and logs it.
    pub record: Option<Record>,
}

impl Server {
    /// `None` if it needs no response.
    async fn respond(&self, message: Value) -> Option<Value> {
        let Value::Array(batch) = message else { return self.respond_to_one(&message).await };
        if !(1..=LONGEST_BATCH).contains(&batch.len()) {
            return Some(refusal(
                INVALID_REQUEST,
                &format!("a batch has 1 to {LONGEST_BATCH} messages"),
            ));
        }
        let all = join_all(batch.iter().map(|own| self.respond_to_one(own))).await;
        let all = Vec::from_iter(all.into_iter().flatten());
        (!all.is_empty()).then(|| all.into())
    }

    async fn respond_to_one(&self, message: &Value) -> Option<Value> {
        match (message["method"].as_str(), message.get("id")) {
            (Some(method), Some(id)) => {
                Some(response(id, self.answer(method, &message["params"]).await))
            }
            (Some(_), None) => None,
            _ if message.get("result").or(message.get("error")).is_some() => None,
            _ => Some(refusal(INVALID_REQUEST, "this is no JSON-RPC 2.0 request")),
        }
    }

    async fn answer(&self, method: &str, params: &Value) -> Answer {
        let version = &params["_meta"][VERSION_KEY];
        if !version.is_null() && version != CURRENT {
            let mut error = error(UNSUPPORTED_VERSION, "this protocol version is not supported");
            error["data"] =
                json!({"supported": ([&[CURRENT][..], &EARLIER].concat()), "requested": version});
            return Err(error);
        }
        let identity = json!({"name": "sandbox-door", "version": env!("CARGO_PKG_VERSION")});
        let (tool, arguments) = (params["name"].as_str().unwrap_or_default(), &params["arguments"]);
        let mut result = object(match method {
            "initialize" => {
                let asked = EARLIER.into_iter().find(|own| params["protocolVersion"] == *own);
                json!({"protocolVersion": asked.unwrap_or(EARLIER[0]), "serverInfo": identity})
            }
            "server/discover" => {
                json!({"supportedVersions": [CURRENT], "_meta": {SERVER_KEY: identity}})
            }
            "ping" => json!({}),
            "tools/list" => json!({"tools": definitions()}),
            "tools/call" if TOOLS.contains(&tool) => self.call(tool, arguments).await.into(),
            "tools/call" => {
                let words = format!("the tools are {}", TOOLS.join(", "));
                self.record.iter().for_each(|record| record.refuse(tool, arguments, &words));
                return Err(error(INVALID_PARAMS, &words));
            }
            ADMIT if self.record.is_none() => {
                json!({"blocked": self.door.admit(tool, arguments).await.err()})
            }
            _ => return Err(error(NO_SUCH_METHOD, "there is no such method")),
        });
        if matches!(method, "initialize" | "server/discover") {
            result.extend(object(
                json!({"capabilities": {"tools": {}}, "instructions": INSTRUCTIONS}),
            ));
        }
        adapt(&mut result, method, version == CURRENT);
        Ok(result)
    }

    async fn call(&self, tool: &str, arguments: &Value) -> Object {
        let result_of = |answer: Result<String, Fault>| match answer {
            Ok(text) => object(json!({"content": [{"type": "text", "text": text}]})),
            Err(fault) => tool_error(&fault.words),
        };
        let Some(record) = &self.record else {
            let (answer, outcome) = self.door.answer(tool, arguments).await;
            let blocked = answer.as_ref().err().and_then(|fault| fault.blocked.clone());
            let mut result = result_of(answer);
            result.insert(
                "_meta".into(),
                json!({RECORD_KEY: {"blocked": blocked, "outcome": outcome}}),
            );
            return result;
        };
        result_of(record.call(&self.door, tool, arguments).await)
    }
}

fn error(code: i64, words: &str) -> Value {
    json!({"code": code, "message": format!("sandbox-door: {words}")})
}

/// For a message whose id is not known.
fn refusal(code: i64, words: &str) -> Value {
    response(&Value::Null, Err(error(code, words)))
}

fn parse(bytes: &[u8]) -> Result<Value, Value> {
    serde_json::from_slice(bytes)
        .map_err(|why| refusal(PARSE_ERROR, &format!("this is not JSON: {why}")))
}
