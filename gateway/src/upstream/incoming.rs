//! The messages that the gateway accepts from a server, on either transport.

use common::mcp::{METHOD_NOT_FOUND, Object, response};
use serde_json::Value;

use crate::json::{self, JsonError};
use crate::protocol::error_object;

/// The limit on one message from a server.
pub(super) const MAX_MESSAGE_BYTES: usize = 16 << 20;
/// The limit on the JSON values in one message from a server.
const MAX_VALUES: usize = 1_000_000;

/// Is called with the `params` of each progress notification about a request. With `None`, the
/// server is not asked for progress.
pub(crate) type OnProgress<'a> = Option<&'a (dyn Fn(Value) + Send + Sync)>;

pub(super) enum Incoming {
    /// A whole response, with its id.
    Response(Value),
    /// The `params` of a progress notification.
    Progress(Value),
    /// A request from the server, which never reaches the agent. `reply` is what to send back.
    Request { reply: Value },
}

pub(super) fn parse(bytes: &[u8]) -> Result<Value, JsonError> {
    json::parse(bytes, MAX_VALUES)
}

/// Sorts a message, or each message of a batch. Other notifications than progress are dropped.
pub(super) fn classify(message: Value) -> impl Iterator<Item = Incoming> {
    let messages = if let Value::Array(batch) = message { batch } else { vec![message] };
    messages.into_iter().filter_map(classify_single)
}

fn classify_single(mut message: Value) -> Option<Incoming> {
    Some(match (message["method"].as_str(), message.get("id")) {
        (None, _) if message.is_object() => Incoming::Response(message),
        (Some("notifications/progress"), None) => Incoming::Progress(message["params"].take()),
        (Some("ping"), Some(id)) => Incoming::Request { reply: response(id, Ok(Object::new())) },
        (Some(_), Some(id)) => {
            let error = error_object(METHOD_NOT_FOUND, "this is not passed on");
            Incoming::Request { reply: response(id, Err(error)) }
        }
        _ => return None,
    })
}
