//! Where a connection goes, and a protocol's means to get there.

use std::sync::Arc;

use lens::{Actor, Network};
use netpolicy::{Grant, Host, Policy, Reach, Target};
use secrets::{Call, RequestInfo};

use crate::context::Context;
use crate::decision::{Permit, PolicySnapshot, network_event};
use crate::error::{ConnectionRefusal, Failure, Refusal};
use crate::relay::Tunnel;

/// The target of one connection, and the process that dialled it.
pub(crate) struct Destination {
    pub context: Arc<Context>,
    pub target: Target,
    pub caller: Actor,
    snapshot: PolicySnapshot,
}

impl Destination {
    pub fn new(context: Arc<Context>, target: Target, caller: Actor) -> Self {
        Self { snapshot: context.policy.snapshot(), context, target, caller }
    }

    /// Replaces the target, and has the connection decided under the policy that is in force now.
    pub(super) fn redirect(&mut self, target: Target) {
        self.target = target;
        self.snapshot = self.context.policy.snapshot();
    }

    /// The policy that the connection is decided under.
    pub(super) fn policy(&self) -> &Policy {
        &self.snapshot.policy
    }

    /// Waits for a change of policy that must close the connection.
    pub(super) async fn wait_until_disallowed(&self) -> Refusal {
        self.snapshot.wait_until_narrowed(&self.target).await;
        ConnectionRefusal::PolicyChanged.into()
    }

    /// Waits until an issued token is for the target. A tunnel would carry only its look-alike.
    pub(super) async fn wait_until_token_host(&self) -> Refusal {
        let mut changes = self.context.token_changes.subscribe();
        while changes.changed().await.is_ok() && !self.vault_must_inspect() {}
        ConnectionRefusal::HostHasToken.into()
    }

    /// The fields that every event about this connection has.
    pub(super) fn event(&self, protocol: &str) -> Network {
        network_event(protocol, &self.target, &self.caller)
    }

    /// Logs a call as Blocked.
    pub(super) fn block(&self, protocol: &str, refusal: &Refusal) {
        self.context.journal.block(self.event(protocol), refusal);
    }

    /// Logs a call as Allowed, which yields the permit to dial.
    pub(super) fn permit(&self, event: Network, grant: Grant) -> Result<Permit, Refusal> {
        Permit::issue(&self.context.journal, event, grant)
    }

    /// Logs the connection as Allowed, and dials the target. A failure is logged too.
    pub(super) async fn dial(&self, protocol: &str, grant: Grant) -> Result<Tunnel, Failure> {
        let permit = self.permit(self.event(protocol), grant)?;
        let dialled = self.context.dialler.dial(&permit).await;
        let server = dialled.inspect_err(|failure| {
            permit.note_failure(failure);
            // A client that speaks no HTTP sees only a reset, so the run's summary gives the cause.
            if let Failure::Upstream(error) = failure {
                self.context.journal.count_failure(&self.target, error);
            }
        })?;
        Ok(Tunnel::new(server, permit))
    }

    /// True if the proxy must see what is sent: the target has a secret or a client certificate, or is
    /// an exclusive host.
    pub(super) fn vault_must_inspect(&self) -> bool {
        self.context.vault.must_inspect(&self.target)
            || self.context.roots.certificate_for(&self.target).is_some()
    }

    /// True if the client may call the target `name`, in a `Host` header or a TLS hello.
    ///
    /// Many clients dial `localhost` for a name such as `app.localhost`. A server may pick another site by that
    /// name, so the name needs a rule of its own, and gets none of the target's secrets.
    pub(super) fn is_named_by(&self, name: &Host) -> bool {
        let is_allowed = || {
            let named = Target { host: name.clone(), port: self.target.port };
            matches!(self.policy().decide_connection(&named), Ok(Reach::All(grant)) if !grant.is_learned())
                && !self.policy().inspects(&named)
                && !self.vault_must_inspect()
        };
        *name == self.target.host
            || self.target.host == Host::Localhost
                && matches!(name, Host::Name(name) if name.is_under_localhost())
                && is_allowed()
    }

    /// True if the proxy must read only HTTP, to apply a deny rule, and may pass other protocols on.
    pub(super) fn admits_other_protocols(&self) -> bool {
        self.policy().admits_other_protocols(&self.target)
            && !self.vault_must_inspect()
            && !self.policy().inspects(&self.target)
    }

    /// True if the target's TLS is worth intercepting to look for a masked key, and no such attempt has
    /// failed yet.
    pub(super) fn expects_masked_key(&self) -> bool {
        self.context.vault.expects_placeholder_at(&self.target)
            && self.context.approvals.may_intercept(&self.target)
    }

    /// One call's access to the vault. The functions in [`crate::credentials`] get values with it.
    pub(super) fn credentials(&self, request_info: RequestInfo) -> Call {
        Call::new(self.context.vault.clone(), request_info)
    }
}
