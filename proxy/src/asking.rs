//! Holds a call that no rule allows, while a person decides.

use std::collections::HashSet;
use std::pin::Pin;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use common::lock;
use lens::Network;
use netpolicy::{Policy, Refusal, Rule, Target};

use crate::Proxy;

/// How long an approval waits for its call.
const PASS_LASTS: Duration = Duration::from_secs(600);
const MOST_REMEMBERED: usize = 1024;

/// Brings a question to a person.
pub trait HostApprover: Send + Sync {
    /// Gives the reason if the call may not go on.
    fn ask(
        &self,
        rule: &Rule,
        call: &Network,
    ) -> Pin<Box<dyn Future<Output = Result<(), String>> + Send>>;
}

#[derive(Default)]
pub(crate) struct Asking {
    asker: OnceLock<Arc<dyn HostApprover>>,
    /// Approvals for one call that has yet to come.
    passes: Mutex<Vec<Pass>>,
    /// The targets whose client would not speak HTTP under the run's CA.
    sealed: Mutex<HashSet<Target>>,
}

struct Pass {
    rule: Rule,
    /// The calls that the person was shown. If there are any, no other may use the pass.
    shown: Vec<Network>,
    given: Instant,
}

impl Proxy {
    /// Without one, nobody is asked.
    pub fn set_asker(&self, asker: Arc<dyn HostApprover>) {
        let _ = self.asking.asker.set(asker);
    }

    /// Lets the next call through that only this rule allows. If calls were `shown`, it must repeat one of them.
    pub fn allow_once(&self, rule: Rule, shown: Vec<Network>) {
        lock(&self.asking.passes).push(Pass { rule, shown, given: Instant::now() });
    }
}

impl Asking {
    /// Whether a person may yet let a call to a refused target through.
    pub fn has_hope(&self, policy: &Policy, target: &Target) -> bool {
        let opens = |rule: &Rule| policy.approving(rule).decide_connection(target).ok();
        policy.question(target).is_some() || self.pass(opens, None).is_some()
    }

    pub fn may_open(&self, target: &Target) -> bool {
        !lock(&self.sealed).contains(target)
    }

    pub fn open_no_more(&self, target: &Target) {
        let mut sealed = lock(&self.sealed);
        if sealed.len() < MOST_REMEMBERED {
            sealed.insert(target.clone());
        }
    }

    /// With `call`, it takes a pass that is for that call.
    fn pass<T>(&self, judge: impl Fn(&Rule) -> Option<T>, call: Option<&Network>) -> Option<T> {
        let mut passes = lock(&self.passes);
        passes.retain(|pass| pass.given.elapsed() < PASS_LASTS);
        let fits = |Pass { shown, .. }: &Pass| {
            shown.is_empty()
                || call.is_none_or(|call| shown.iter().any(|one| one.is_repeated_by(call)))
        };
        let mut fitting = passes.iter().enumerate().filter(|(_, pass)| fits(pass));
        let (index, verdict) =
            fitting.find_map(|(index, pass)| Some((index, judge(&pass.rule)?)))?;
        call.inspect(|_| drop(passes.remove(index)));
        Some(verdict)
    }
}

/// What `judge` makes of the policy in force, or else of a person's approval.
pub(crate) async fn decide<T>(
    proxy: &Proxy,
    target: &Target,
    call: &Network,
    query: Option<&str>,
    judge: impl Fn(&Policy) -> Result<T, Refusal>,
) -> Result<T, Refusal> {
    let policy = proxy.rules.now();
    let refusal = match judge(&policy) {
        Ok(verdict) => return Ok(verdict),
        Err(refusal) => refusal,
    };
    let call = &Network { query: query.map(Into::into), ..call.clone() };
    if let Some(verdict) = proxy.asking.pass(|rule| judge(&policy.approving(rule)).ok(), Some(call))
    {
        return Ok(verdict);
    }
    let Some((rule, asker)) = policy.question(target).zip(proxy.asking.asker.get()) else {
        return Err(refusal);
    };
    // Nobody is asked about what would be refused anyway.
    judge(&policy.approving(&rule))?;
    let answer = tokio::select! {
        answer = asker.ask(&rule, call) => answer,
        () = proxy.ended() => Err("the run ended before an answer came".into()),
    };
    answer.map_err(|reason| Refusal { reason, ..refusal })?;
    let policy = proxy.rules.now();
    judge(&policy).or_else(|_| judge(&policy.approving(&rule)))
}
