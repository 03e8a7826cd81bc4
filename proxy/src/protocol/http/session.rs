//! The state of one client connection that is read as HTTP. All its requests share it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use netpolicy::{Reach, Target};

use crate::client::Client;
use crate::context::Context;
use crate::error::{ConnectionRefusal, Refusal};
use crate::limits::{ConnectionSlot, MemoryAccount, MemoryShare};
use crate::message::ReadAhead;
use crate::protocol::connection::{Connection, ConnectionVerdict};
use crate::protocol::destination::Destination;

/// About the memory that an idle HTTP connection takes.
const CONNECTION_BYTES: usize = 32 << 10;

/// Whether a session's requests go to their origin over TLS.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Scheme {
    Http,
    Https,
}

/// One HTTP connection. It lives until the connection and any WebSocket on it have closed.
pub(crate) struct Session {
    pub(super) destination: Destination,
    pub(super) scheme: Scheme,
    pub(super) verdict: ConnectionVerdict,
    pub(super) read_ahead: ReadAhead,
    /// True if TLS is intercepted only to look for a masked key, so that a tunnel would do too.
    could_be_tunnel: bool,
    had_request: AtomicBool,
    slot: ConnectionSlot,
    _share: MemoryShare,
}

impl Scheme {
    pub(super) fn as_str(self) -> &'static str {
        match self {
            Self::Http => "http",
            Self::Https => "https",
        }
    }
}

impl Session {
    pub fn new(
        destination: Destination,
        scheme: Scheme,
        verdict: ConnectionVerdict,
        slot: ConnectionSlot,
    ) -> Arc<Self> {
        let could_be_tunnel = scheme == Scheme::Https
            && matches!(verdict, ConnectionVerdict::Allowed(_))
            && destination.context.vault.expects_placeholder_at(&destination.target)
            && !destination.vault_must_inspect()
            && matches!(
                destination.policy().decide_connection(&destination.target),
                Ok(Reach::All(_))
            )
            && !destination.policy().inspects(&destination.target);
        Arc::new(Self {
            could_be_tunnel,
            destination,
            scheme,
            verdict,
            read_ahead: ReadAhead::new(&slot.account),
            had_request: AtomicBool::new(false),
            _share: slot.account.hold(CONNECTION_BYTES),
            slot,
        })
    }

    /// Splits a connection into its socket and a session. A tunnel that was dialled for it is
    /// closed, because requests use the pool's connections.
    pub(super) fn take_over(connection: Connection, scheme: Scheme) -> (Client, Arc<Self>) {
        let Connection { client, destination, verdict, slot, .. } = connection;
        (client, Self::new(destination, scheme, verdict, slot))
    }

    pub(super) fn context(&self) -> &Context {
        &self.destination.context
    }

    pub(super) fn target(&self) -> &Target {
        &self.destination.target
    }

    pub(super) fn account(&self) -> &MemoryAccount {
        &self.slot.account
    }

    pub(super) fn is_tls(&self) -> bool {
        self.scheme == Scheme::Https
    }

    /// The target as a URL spells it.
    pub(super) fn authority(&self) -> String {
        self.target().authority(self.is_tls())
    }

    pub(super) fn note_request(&self) {
        self.had_request.store(true, Ordering::Relaxed);
    }

    pub(super) fn had_request(&self) -> bool {
        self.had_request.load(Ordering::Relaxed)
    }

    /// Has the target's next connections tunnelled, if only the search for masked keys has kept this
    /// one from it. Call it after any failure that interception may have caused.
    pub(super) fn fall_back_to_tunnel(&self) {
        if self.could_be_tunnel {
            self.context().approvals.stop_intercepting(self.target());
            self.context().vault.masked().note_unread(self.target());
        }
    }

    /// Waits until a change of policy or an eviction ends the connection. Either one is logged.
    pub(super) async fn wait_until_disallowed(&self) {
        tokio::select! {
            refusal = self.destination.wait_until_disallowed(), if !self.target().host.is_gateway() => {
                self.destination.block(self.scheme.as_str(), &refusal);
            }
            _ = self.account().evicted() => {}
        }
    }

    /// Logs what no request's event has covered, as the connection closes. `fault` is how the
    /// client broke the protocol, if it did.
    pub(super) fn log_close(&self, protocol: &str, fault: Option<ConnectionRefusal>) {
        if !self.had_request() {
            self.fall_back_to_tunnel();
        }
        let refusal = match (&self.verdict, fault) {
            (_, Some(ConnectionRefusal::TlsHandshake { cause })) if self.could_be_tunnel => {
                ConnectionRefusal::InterceptionDeclined { cause }.into()
            }
            (ConnectionVerdict::Refused(refusal), _) if !self.had_request() => refusal.clone(),
            (ConnectionVerdict::AskPerRequest(refusal), fault) if !self.had_request() => {
                self.context().approvals.stop_intercepting(self.target());
                let cause = fault.unwrap_or(ConnectionRefusal::NoRequest);
                Refusal::NoRequestToAskAbout { cause, unapproved: Box::new(refusal.clone()) }
            }
            (ConnectionVerdict::Allowed(_), Some(ConnectionRefusal::MalformedHttp { .. }))
                if !self.had_request() && self.destination.admits_other_protocols() =>
            {
                ConnectionRefusal::MayBeDeniedRequest.into()
            }
            (verdict, Some(fault)) if verdict.admits_requests() => fault.into(),
            _ => return,
        };
        self.destination.block(protocol, &refusal);
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if let Some(eviction) = self.account().eviction() {
            self.destination.block(self.scheme.as_str(), &eviction.into());
        }
    }
}
