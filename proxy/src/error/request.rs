//! Why the proxy refuses one HTTP request, apart from the policy's and the vault's reasons.

use std::fmt;

use super::cause::Cause;
use crate::limits::HEAD_LIMITS;

/// Why a request is refused for its head.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum RequestRefusal {
    #[error("the request is too large: {HEAD_LIMITS}")]
    HeadTooLarge,
    #[error("CONNECT would open a tunnel to a host that no rule has checked")]
    Connect,
    #[error("the only transfer coding understood is chunked")]
    UnknownTransferCoding,
    #[error("the request's target is neither a path nor a URL")]
    InvalidTarget,
    #[error("a request for an https:// URL is not sent over plain HTTP")]
    HttpsOverPlainHttp,
    #[error("TRACE would have a secret's host repeat what it is sent")]
    Trace,
    #[error("the request is for {0:.300}, which is not the host that was dialled")]
    WrongAuthority(String),
    #[error("{header} takes HOST or HOST:PORT")]
    InvalidRehearsalTarget { header: &'static str },
    #[error("another run has been refreshing this token for several minutes: try again")]
    RefreshBusy,
    #[error("the client left before the request could be sent")]
    ClientLeft,
}

/// Why a request's body could not be read whole.
#[derive(Clone, Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum BodyError {
    #[error("{kind} may have at most {} MB", .max_bytes >> 20)]
    TooLarge { kind: BodyKind, max_bytes: u32 },
    #[error("the body did not come whole: {cause}")]
    Incomplete { cause: Cause },
}

/// Why a body has to be held whole. It is displayed as the subject of [`BodyError::TooLarge`].
#[derive(Clone, Copy, Debug)]
pub enum BodyKind {
    /// The body must be hashed for an AWS signature.
    Signed,
    /// The body must be checked, or have placeholders swapped in it.
    Rewritten,
    /// The body is echoed in a rehearsal.
    Rehearsed,
    /// The body is a message to the [`InternalHost`](crate::InternalHost).
    Message,
}

impl fmt::Display for BodyKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Signed => "a signed body with no x-amz-content-sha256",
            Self::Rewritten => "this body",
            Self::Rehearsed => "the body",
            Self::Message => "a message",
        })
    }
}
