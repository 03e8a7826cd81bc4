//! Why a server gives no answer.
//!
//! The agent reads each message after "the server NAME failed:", so "it" is always the server.

use std::{fmt, io};

use common::Interval;
use http::StatusCode;
use serde_json::Value;
use tokio::task::JoinError;

use super::incoming::MAX_MESSAGE_BYTES;
use super::recent_output::RecentOutput;
use crate::hooks::BoxError;
use crate::json::JsonError;
use crate::oauth::LoginError;

#[derive(Debug, thiserror::Error)]
pub(crate) enum UpstreamError {
    #[error("{cause}")]
    LaunchRefused { cause: BoxError },
    #[error("it was started {max} times in a minute: try again later")]
    TooManyStarts { max: usize },
    #[error("it cannot be started: {cause}")]
    CannotStart { cause: io::Error },
    #[error(transparent)]
    Exited(Exit),

    #[error("it has not finished its handshake")]
    HandshakeTimedOut,
    #[error("{cause}")]
    HandshakeAborted { cause: JoinError },
    #[error(transparent)]
    Rejected(#[from] Rejection),
    /// The server has forgotten the session. It has not acted, so the request can be sent again.
    #[error("it keeps no session")]
    SessionExpired,
    #[error("no answer came within its timeout of {timeout}{output}")]
    TimedOut { timeout: Interval, output: RecentOutput },

    #[error("{cause}")]
    CannotSend { cause: BoxError },
    /// The response is the proxy's own, which has blocked the request or cannot reach the server.
    #[error("{message}")]
    FromProxy { message: String },
    #[error("it answers {0}, and no redirect is followed: correct its url")]
    Redirected(StatusCode),
    #[error("{0}; check its secret")]
    SecretRefused(HttpFailure),
    #[error("{0}; the connection has no secret: if it needs a key, add secret = \"NAME\"")]
    SecretMissing(HttpFailure),
    #[error(transparent)]
    Login(#[from] Box<LoginError>),
    #[error("its answer broke off: {cause}")]
    BodyInterrupted { cause: BoxError },

    #[error("it sent a message of over {} MB", MAX_MESSAGE_BYTES >> 20)]
    MessageTooLong,
    #[error("it sent a message that is {cause}")]
    UnparsableLine { cause: JsonError },
    #[error("it sent an event that is {cause}")]
    UnparsableEvent { cause: JsonError },
    #[error("its answer is neither a result nor an error")]
    MalformedResponse,
    #[error("its answer has no list of {field}")]
    MissingList { field: &'static str },
    #[error("it wants input from the client, which is not passed on")]
    WantsInput,
}

/// The server would not take a request, and might take one in another revision of MCP. After such
/// an error in the handshake, the gateway tries the other kind of handshake.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Rejection {
    #[error("it refuses {method}: {message}")]
    HandshakeRefused { method: &'static str, message: Value },
    #[error("it speaks no revision of MCP that sandbox knows")]
    UnknownRevision,
    #[error("what it sent holds no answer, and is {cause}")]
    UnparsableBody { cause: JsonError },
    #[error("what it sent holds no answer to the request")]
    NoAnswerInBody,
    #[error(transparent)]
    Status(HttpFailure),
}

/// The end of a server's process.
#[derive(Clone, Debug, Default, thiserror::Error)]
pub(crate) struct Exit {
    /// `None` if a signal has ended the process, or its status is not known yet.
    pub status: Option<i32>,
    pub output: RecentOutput,
}

/// An HTTP response with an error status.
#[derive(Debug, thiserror::Error)]
pub(crate) struct HttpFailure {
    pub status: StatusCode,
    /// The start of the body.
    pub excerpt: String,
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.status {
            Some(status) => write!(f, "it has ended with status {status}{}", self.output),
            None => write!(f, "it has ended{}", self.output),
        }
    }
}

impl fmt::Display for HttpFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.excerpt.trim_end_matches([':', ' ']) {
            "" => write!(f, "it answers {}", self.status),
            excerpt => write!(f, "it answers {}: {excerpt}", self.status),
        }
    }
}
