//! Why the proxy refuses a whole connection, apart from the policy's reasons.

use std::io;
use std::sync::Arc;

use super::cause::Cause;
use crate::limits::HEAD_LIMITS;

/// Why a client's connection is refused or closed.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum ConnectionRefusal {
    #[error("the proxy takes CONNECT HOST:PORT, or a request for an http:// URL")]
    NotAProxyRequest,
    #[error("this stand-in address belongs to no name in this run")]
    UnknownStandIn,
    #[error("malformed TLS")]
    MalformedTls,
    #[error("the TLS hello names no server")]
    NoServerName,
    #[error("the TLS server name {0} is not the host that was dialled")]
    WrongServerName(String),
    #[error("this host has a secret, a request rule or inspect, so only HTTP may be sent to it")]
    NotHttp,
    #[error("a deny rule for requests covers this port, and this could not be told from HTTP")]
    MayBeDeniedRequest,
    #[error("the TLS handshake failed, perhaps as the client does not trust the run's CA: {cause}")]
    TlsHandshake { cause: Arc<io::Error> },
    #[error(
        "TLS was intercepted to look for a placeholder, and the client did not accept that: {cause}; the next attempt will not be intercepted"
    )]
    InterceptionDeclined { cause: Arc<io::Error> },
    #[error("malformed HTTP: {cause}")]
    MalformedHttp { cause: Cause },
    #[error("malformed HTTP: {cause}: {HEAD_LIMITS}")]
    HeadTooLarge { cause: Cause },
    #[error("no request came")]
    NoRequest,
    #[error("closed, as the policy has changed")]
    PolicyChanged,
    #[error("closed, as this host now gets an issued token, which a new connection can carry")]
    HostHasToken,
}

impl ConnectionRefusal {
    pub(super) fn hint(&self) -> Option<&'static str> {
        match self {
            Self::TlsHandshake { .. } => Some(
                "if the client has a CA file of its own (--cacert, --certificate-authority), give it /.sandbox/ca-bundle.pem instead,\n\
                 and list its own file in ca_files under [network]",
            ),
            Self::MayBeDeniedRequest => Some(
                "if this port is not for HTTP, name the HTTP ports in that rule, as in \"DELETE example.com:443/**\"",
            ),
            _ => None,
        }
    }
}

/// Why an allowed target is not dialled after all.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum DialRefusal {
    #[error(
        "only the host's proxy can resolve it, so it may be private, which --learn does not open"
    )]
    UnresolvedLearnedName { suggestion: Option<String> },
    #[error("sandbox's own page is on port {port}, which no rule opens")]
    ReservedPort { port: u16 },
    #[error("cannot tell whether sandbox's own page is on port {port}: {cause}")]
    ReservedPortUnknown { port: u16, cause: Cause },
}

impl DialRefusal {
    /// Fails if one of sandbox's own pages is on this port of the machine.
    pub fn check_port(port: u16) -> Result<(), Self> {
        match common::reserved::is_claimed(port) {
            Ok(false) => Ok(()),
            Ok(true) => Err(Self::ReservedPort { port }),
            Err(error) => Err(Self::ReservedPortUnknown { port, cause: Cause::new(error) }),
        }
    }
}
