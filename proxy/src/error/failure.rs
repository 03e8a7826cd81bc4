//! Why an allowed call fails.

use super::cause::Cause;
use super::database::LoginFailure;
use super::refusal::Refusal;

/// Why a call did not get through.
#[derive(Clone, Debug)]
pub(crate) enum Failure {
    Blocked(Refusal),
    Upstream(UpstreamError),
}

/// Why a call that is allowed got no usable response from its origin.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum UpstreamError {
    #[error("cannot use the host's /etc/resolv.conf: {0}")]
    ResolverConfig(Cause),
    #[error("cannot resolve the name: {0}")]
    Resolve(Cause),
    #[error(
        "the name has no address, and {0} was not tried because a deny rule covers it; use the full name"
    )]
    DeniedSpelling(String),
    #[error("cannot resolve the name: DNS has no address for it")]
    NoAddress,
    #[error("cannot connect: {0}")]
    Connect(Cause),
    #[error("cannot connect through the host's proxy: {0}")]
    ConnectThroughProxy(Cause),
    #[error(
        "its certificate comes from an unknown CA; to trust that CA, list it in network.ca_files"
    )]
    UnknownCa,
    #[error("TLS failed: {0}")]
    TlsHandshake(Cause),
    #[error("HTTP failed: {0}")]
    HttpHandshake(Cause),
    #[error("cannot build the request: {0}")]
    InvalidRequest(Cause),
    #[error("no response: {0}")]
    NoResponse(Cause),
    #[error("the response has a transfer coding other than chunked")]
    UnknownTransferCoding,
    #[error("the server switched to a protocol that was not asked for")]
    UnrequestedUpgrade,
    #[error("the server uses a WebSocket extension that was not offered")]
    UnofferedExtension,
    #[error("the response cannot be checked for secrets, as it has {0}")]
    Unsearchable(Unsearchable),
    #[error("{0}")]
    TokenNotKept(Cause),
    #[error(
        "the response has a token, which came too long after its head to be replaced by a look-alike: try again"
    )]
    TokenTooLate,
    #[error(transparent)]
    Login(LoginFailure),
    #[error("this run has no gateway")]
    NoGateway,
}

/// What a response has that keeps it from being searched for secrets.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Unsearchable {
    #[error("compressed gRPC messages")]
    CompressedGrpc,
    #[error("only a range of something compressed, with a secret's value in it")]
    CompressedRange,
    #[error("more than {max} content encodings")]
    TooManyCodings { max: usize },
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::Blocked(refusal)
    }
}

impl From<UpstreamError> for Failure {
    fn from(error: UpstreamError) -> Self {
        Self::Upstream(error)
    }
}

impl From<Unsearchable> for Failure {
    fn from(what: Unsearchable) -> Self {
        Self::Upstream(UpstreamError::Unsearchable(what))
    }
}

impl From<secrets::KeepError> for UpstreamError {
    fn from(error: secrets::KeepError) -> Self {
        Self::TokenNotKept(Cause::new(error.to_string()))
    }
}
