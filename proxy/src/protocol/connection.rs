//! A client's connection, with all that is known about it so far.

use netpolicy::Grant;

use super::destination::Destination;
use crate::client::{Client, DetectedProtocol};
use crate::error::{Failure, Refusal};
use crate::limits::ConnectionSlot;
use crate::relay::Tunnel;

/// What a protocol is given to serve.
pub(crate) struct Connection {
    pub client: Client,
    pub destination: Destination,
    pub verdict: ConnectionVerdict,
    /// True if the proxy must read what is sent, and may not just tunnel it: the target has a
    /// secret, a request rule or an `inspect` pattern, or is not allowed as a whole.
    pub must_inspect: bool,
    /// What the client speaks. `None` until detection has run.
    pub detected: Option<DetectedProtocol>,
    /// The connection to the target, if it has been dialled. Detection dials it for a client that
    /// waits for the server's greeting.
    pub tunnel: Option<Tunnel>,
    pub slot: ConnectionSlot,
}

/// The decision about a connection as a whole. Each HTTP request on it is still decided by itself.
pub(crate) enum ConnectionVerdict {
    /// The policy or a person allows the connection.
    Allowed(Grant),
    /// Nothing is granted to the connection, and only its requests can be allowed. A connection
    /// also starts with this verdict.
    PerRequest,
    /// No rule allows the target, so a person is asked about each request. If no request comes,
    /// this refusal is logged.
    AskPerRequest(Refusal),
    /// The connection is blocked, which has yet to be logged.
    Refused(Refusal),
    /// The connection was allowed, but dialling failed. That is in the log already.
    Failed(Failure),
}

impl Connection {
    pub fn new(client: Client, destination: Destination, slot: ConnectionSlot) -> Box<Self> {
        Box::new(Self {
            client,
            destination,
            verdict: ConnectionVerdict::PerRequest,
            must_inspect: true,
            detected: None,
            tunnel: None,
            slot,
        })
    }

    /// The `protocol` of an event about the whole connection.
    pub(super) fn protocol_name(&self) -> &'static str {
        match self.detected {
            Some(DetectedProtocol::Tls { .. } | DetectedProtocol::MalformedTls) => "tls",
            _ => "tcp",
        }
    }

    /// Logs the connection as Blocked, and resets it. Returns `None`, as nothing is left to serve.
    pub(super) fn abort(self: Box<Self>, refusal: impl Into<Refusal>) -> Option<Box<Self>> {
        self.destination.block("tcp", &refusal.into());
        self.client.reset_on_close();
        None
    }
}

impl ConnectionVerdict {
    /// True if a request on the connection has a chance to be sent.
    pub(super) fn admits_requests(&self) -> bool {
        !matches!(self, Self::Refused(_) | Self::Failed(_))
    }
}
