//! Holds a call that no rule allows, while a person decides.

use std::collections::HashSet;
use std::pin::Pin;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use common::lock;
use lens::Network;
use netpolicy::{Policy, Rule, Target};
use tokio::time::Instant;

use super::live_policy::LivePolicy;
use crate::error::{BoxError, Cause, Refusal};
use crate::shutdown::Shutdown;

/// How long a [`Pass`] waits for its call.
const PASS_LIFETIME: Duration = Duration::from_secs(600);
const MAX_UNINTERCEPTABLE_TARGETS: usize = 1024;

/// Asks a person whether a call may go on.
pub trait HostApprover: Send + Sync {
    /// Asks whether `rule` may be allowed for `call`. An error means no, and its message becomes
    /// the `reason` of the Blocked event. The future is dropped if the client leaves.
    fn ask(
        &self,
        rule: &Rule,
        call: &Network,
    ) -> Pin<Box<dyn Future<Output = Result<(), BoxError>> + Send>>;

    /// Asks whether `rule` may be allowed for the next try of a call that has been refused already.
    fn ask_for_retry(&self, rule: &Rule, refused: &Network);
}

/// Decides calls by the policy, and by a person's approval where the policy refuses them.
pub(crate) struct Approvals {
    policy: LivePolicy,
    shutdown: Shutdown,
    approver: OnceLock<Arc<dyn HostApprover>>,
    passes: Mutex<Vec<Pass>>,
    /// The targets whose client sent no request when its TLS was intercepted, perhaps because it
    /// does not trust the run's CA. Their next connection is held whole, or tunnelled, instead.
    uninterceptable: Mutex<HashSet<Target>>,
}

/// An approval for one call that has yet to come, such as the retry of a client that gave up.
struct Pass {
    rule: Rule,
    /// The calls that the person was shown. If there are any, only a repeat of one uses the pass.
    shown: Vec<Network>,
    given_at: Instant,
}

impl Approvals {
    pub fn new(policy: LivePolicy, shutdown: Shutdown) -> Self {
        let (approver, passes, uninterceptable) = Default::default();
        Self { policy, shutdown, approver, passes, uninterceptable }
    }

    pub fn set_approver(&self, approver: Arc<dyn HostApprover>) {
        let _ = self.approver.set(approver);
    }

    pub fn add_pass(&self, rule: Rule, shown: Vec<Network>) {
        lock(&self.passes).push(Pass { rule, shown, given_at: Instant::now() });
    }

    /// The ports of the host's loopback for which a pass is waiting.
    pub fn localhost_ports(&self) -> Vec<u16> {
        self.unexpired_passes()
            .iter()
            .filter_map(|pass| pass.rule.pattern().localhost_port())
            .collect()
    }

    /// Asks about a call that could not be held, if the policy says to ask.
    pub fn ask_for_retry(&self, target: &Target, refused: &Network) {
        if let Some((rule, approver)) =
            self.policy.current().rule_to_ask_for(target).zip(self.approver.get())
        {
            approver.ask_for_retry(&rule, refused);
        }
    }

    /// True if a call to a `target` that `policy` refuses may still be approved: a person can be
    /// asked, or has left a pass.
    pub fn can_ask_approval(&self, policy: &Policy, target: &Target) -> bool {
        let opens_target =
            |pass: &Pass| policy.for_approved_call(&pass.rule).decide_connection(target).is_ok();
        policy.rule_to_ask_for(target).is_some() || self.unexpired_passes().iter().any(opens_target)
    }

    /// True unless an attempt to intercept TLS to `target`, to ask about its request or to look
    /// for a masked key, has failed.
    pub fn may_intercept(&self, target: &Target) -> bool {
        !lock(&self.uninterceptable).contains(target)
    }

    pub fn stop_intercepting(&self, target: &Target) {
        let mut targets = lock(&self.uninterceptable);
        if targets.len() < MAX_UNINTERCEPTABLE_TARGETS {
            targets.insert(target.clone());
        }
    }

    /// Applies `judge` to the policy in force. If it refuses, applies it to the policy of a pass,
    /// or of a person's approval. The person is shown `call` and `query`.
    pub async fn decide<T>(
        &self,
        target: &Target,
        call: &Network,
        query: Option<&str>,
        judge: impl Fn(&Policy) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        let policy = self.policy.current();
        let refusal = match judge(&policy) {
            Ok(allowed) => return Ok(allowed),
            Err(refusal) => refusal,
        };
        let call = &Network { query: query.map(Into::into), ..call.clone() };
        if let Some(allowed) = self.use_pass(call, |rule| judge(&policy.for_approved_call(rule))) {
            return Ok(allowed);
        }
        let Some((rule, approver)) = policy.rule_to_ask_for(target).zip(self.approver.get()) else {
            return Err(refusal);
        };
        // Nobody is asked about a call that would be refused even with their approval.
        judge(&policy.for_approved_call(&rule))?;
        let unapproved = Box::new(refusal);
        tokio::select! {
            answer = approver.ask(&rule, call) => if let Err(denial) = answer {
                return Err(Refusal::NotApproved { denial: Cause::new(denial), unapproved });
            },
            () = self.shutdown.begun() => return Err(Refusal::RunEndedUnanswered { unapproved }),
        }
        // The policy may have changed during the wait, as it does when the answer is "always".
        let policy = self.policy.current();
        judge(&policy).or_else(|_| judge(&policy.for_approved_call(&rule)))
    }

    /// Uses up the first pass that is for `call` and whose rule satisfies `judge`.
    fn use_pass<T>(
        &self,
        call: &Network,
        judge: impl Fn(&Rule) -> Result<T, Refusal>,
    ) -> Option<T> {
        let mut passes = self.unexpired_passes();
        let mut for_call = passes.iter().enumerate().filter(|(_, pass)| pass.is_for(call));
        let (index, allowed) =
            for_call.find_map(|(index, pass)| Some((index, judge(&pass.rule).ok()?)))?;
        passes.remove(index);
        Some(allowed)
    }

    fn unexpired_passes(&self) -> std::sync::MutexGuard<'_, Vec<Pass>> {
        let mut passes = lock(&self.passes);
        passes.retain(|pass| pass.given_at.elapsed() < PASS_LIFETIME);
        passes
    }
}

impl Pass {
    fn is_for(&self, call: &Network) -> bool {
        self.shown.is_empty() || self.shown.iter().any(|shown| shown.is_repeated_by(call))
    }
}
