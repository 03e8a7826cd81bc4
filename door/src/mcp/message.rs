//! Parses a client's JSON-RPC messages, and names the ways in which one can be wrong.

use common::door::TOOLS;
use common::mcp::{
    CURRENT_REVISION, EARLIER_REVISIONS, INVALID_PARAMS, INVALID_REQUEST, METHOD_NOT_FOUND,
    PARSE_ERROR, UNSUPPORTED_VERSION, response,
};
use serde_json::{Value, json};

/// This is more than any message that sandbox's gateway sends.
pub const MAX_MESSAGE_BYTES: usize = 16 << 20;
pub const MAX_BATCH_LEN: usize = 64;

/// Why a message is answered with a JSON-RPC error.
#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    #[error("a message has at most {} MB", MAX_MESSAGE_BYTES >> 20)]
    TooLong,
    #[error("this is not JSON: {cause}")]
    NotJson { cause: serde_json::Error },
    #[error("a batch has 1 to {MAX_BATCH_LEN} messages")]
    BatchLength,
    #[error("this is no JSON-RPC 2.0 request")]
    NotJsonRpc,
    #[error("this protocol version is not supported")]
    UnsupportedVersion { requested: Value },
    #[error("there is no such method")]
    UnknownMethod,
    #[error("the tools are {}", TOOLS.join(", "))]
    UnknownTool,
}

impl RequestError {
    /// The response to the request with this `id`, which is null if it is not known.
    pub fn to_response(&self, id: &Value) -> Value {
        let code = match self {
            Self::TooLong | Self::BatchLength | Self::NotJsonRpc => INVALID_REQUEST,
            Self::NotJson { .. } => PARSE_ERROR,
            Self::UnsupportedVersion { .. } => UNSUPPORTED_VERSION,
            Self::UnknownMethod => METHOD_NOT_FOUND,
            Self::UnknownTool => INVALID_PARAMS,
        };
        let mut error = json!({"code": code, "message": format!("sandbox-door: {self}")});
        if let Self::UnsupportedVersion { requested } = self {
            let supported = [&[CURRENT_REVISION][..], &EARLIER_REVISIONS].concat();
            error["data"] = json!({"supported": supported, "requested": requested});
        }
        response(id, Err(error))
    }
}

pub fn parse(bytes: &[u8]) -> Result<Value, RequestError> {
    serde_json::from_slice(bytes).map_err(|cause| RequestError::NotJson { cause })
}
