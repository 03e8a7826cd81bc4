//! Why the gateway turns a request down.
//!
//! The text of these errors is what the client reads, and is the `reason` of a Blocked event.

use std::io;

use common::mcp::{
    CURRENT_REVISION, EARLIER_REVISIONS, HEADER_MISMATCH, INTERNAL_ERROR, INVALID_PARAMS,
    INVALID_REQUEST, METHOD_NOT_FOUND, PARSE_ERROR, UNSUPPORTED_VERSION, response,
};
use proxy::MAX_MESSAGE_BYTES;
use serde_json::{Value, json};

use crate::door::DoorRefusal;
use crate::hooks::BoxError;
use crate::json::JsonError;
use crate::protocol::{Feature, error_object};

/// Why a client's message is refused at once, with a JSON-RPC error. No server sees the message.
#[derive(Debug, thiserror::Error)]
pub(crate) enum RequestError {
    #[error("the built-in tools are off: see builtin_tools under [approvals]")]
    BuiltinToolsOff,
    #[error("the policy has no [mcp.{name}]")]
    NoConnections { name: String },
    #[error("the policy has no [mcp.{name}], only {}", .known.join(", "))]
    UnknownConnection { name: String, known: Vec<String> },
    #[error("web pages may not call tools")]
    FromWebPage,
    #[error("{max} of `sandbox mcp` are running already")]
    TooManyBridges { max: usize },
    #[error("this is an MCP server, which takes POST")]
    NotPost,
    /// The proxy could not read the request's body, usually because it is too long.
    #[error("{cause}")]
    UnreadableBody { cause: proxy::BodyError },
    #[error("the {0} header disagrees with the body")]
    HeaderMismatch(&'static str),
    #[error("a message may have at most {} MB", MAX_MESSAGE_BYTES >> 20)]
    MessageTooLong,
    #[error("this message is {cause}")]
    Unparsable { cause: JsonError },
    #[error("a batch has 1 to {max} messages")]
    BatchLength { max: usize },
    #[error("this is no JSON-RPC 2.0 request")]
    NotJsonRpc,
    /// This one is only logged, because a message without an id gets no response.
    #[error("a request needs an id")]
    MissingId,
    #[error("a name or a URI may have at most {max} bytes")]
    NameTooLong { max: usize },
    #[error("this protocol version is not supported")]
    UnsupportedVersion { requested: Value },
    #[error("{0} is not passed on")]
    UnsupportedMethod(String),
    #[error("too many requests are under way: try again later")]
    TooManyRequests,
    #[error("this id is in use")]
    IdInUse,
    #[error(transparent)]
    Blocked(Box<BlockedCall>),
}

/// A call of a tool, a prompt or a resource that is blocked, as the client is told of it.
#[derive(Debug, thiserror::Error)]
#[error("blocked {name} of {connection} ({reason})")]
pub(crate) struct BlockedCall {
    pub name: String,
    pub connection: String,
    pub reason: BlockReason,
}

/// Why a call of a tool, a prompt or a resource is blocked.
#[derive(Debug, thiserror::Error)]
pub(crate) enum BlockReason {
    #[error("the request names nothing")]
    NoName,
    #[error("its arguments must be an object")]
    ArgumentsNotAnObject,
    #[error("there is no such tool")]
    NoSuchBuiltinTool,
    #[error("it is not among the {} of [mcp.{connection}]", .feature.name())]
    NotOnAllowlist { feature: Feature, connection: String },
    #[error(transparent)]
    Door(#[from] DoorRefusal),
    #[error("{cause}")]
    NotApproved { cause: BoxError },
    #[error("the client gave up before an answer came")]
    ClientGaveUp,
    #[error("the log is full: raise max_size under [lens], and start a new run")]
    LogFull,
    #[error("the log cannot be written: {cause}")]
    LogUnwritable { cause: io::Error },
}

impl RequestError {
    /// The JSON-RPC response to the request with this `id`, which is null if it is not known.
    pub fn to_response(&self, id: &Value) -> Value {
        let mut error = error_object(self.code(), self);
        if let Self::UnsupportedVersion { requested } = self {
            let supported = Vec::from_iter([CURRENT_REVISION].into_iter().chain(EARLIER_REVISIONS));
            error["data"] = json!({"supported": supported, "requested": requested});
        }
        response(id, Err(error))
    }

    fn code(&self) -> i64 {
        match self {
            Self::Unparsable { .. } => PARSE_ERROR,
            Self::HeaderMismatch(_) => HEADER_MISMATCH,
            Self::UnsupportedVersion { .. } => UNSUPPORTED_VERSION,
            Self::UnsupportedMethod(_) => METHOD_NOT_FOUND,
            Self::NameTooLong { .. } | Self::Blocked(_) => INVALID_PARAMS,
            Self::TooManyBridges { .. } | Self::TooManyRequests => INTERNAL_ERROR,
            Self::BuiltinToolsOff
            | Self::NoConnections { .. }
            | Self::UnknownConnection { .. }
            | Self::FromWebPage
            | Self::NotPost
            | Self::UnreadableBody { .. }
            | Self::MessageTooLong
            | Self::BatchLength { .. }
            | Self::NotJsonRpc
            | Self::MissingId
            | Self::IdInUse => INVALID_REQUEST,
        }
    }
}
