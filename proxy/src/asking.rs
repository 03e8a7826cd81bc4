//! Holds a call that no rule allows, while a person decides.

use std::collections::HashSet;
use std::pin::Pin;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use lens::Network;
use netpolicy::{Policy, Refusal, Rule, Target};

use crate::{Proxy, lock};

/// How long an approval waits for its call.
const PASS_LASTS: Duration = Duration::from_secs(600);
const MOST_REMEMBERED: usize = 1024;

/// Brings a question to a person.
pub trait Asker: Send + Sync {
    /// Gives the reason if the call may not go on.
    fn ask(
        &self,
        rule: &Rule,
        call: &Network,
    ) -> Pin<Box<dyn Future<Output = Result<(), String>> + Send>>;
}

#[derive(Default)]
pub(crate) struct Asking {
    asker: OnceLock<Arc<dyn Asker>>,
    /// Approvals for one call that has yet to come.
    passes: Mutex<Vec<(Rule, Instant)>>,
    /// The targets whose client would not speak HTTP under the run's CA.
    sealed: Mutex<HashSet<Target>>,
}

impl Proxy {
    /// Without one, nobody is asked.
    pub fn set_asker(&self, asker: Arc<dyn Asker>) {
        let _ = self.asking.asker.set(asker);
    }

    /// Lets the next call through that only this rule allows.
    pub fn allow_once(&self, rule: Rule) {
        lock(&self.asking.passes).push((rule, Instant::now()));
    }
}

impl Asking {
    /// Whether a person may yet let a call to a refused target through.
    pub fn has_hope(&self, policy: &Policy, target: &Target) -> bool {
        let opens = |rule: &Rule| policy.approving(rule).decide_connection(target).ok();
        policy.question(target).is_some() || self.pass(opens, false).is_some()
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

    fn pass<T>(&self, judge: impl Fn(&Rule) -> Option<T>, spends: bool) -> Option<T> {
        let mut passes = lock(&self.passes);
        passes.retain(|(_, given)| given.elapsed() < PASS_LASTS);
        let (index, verdict) =
            passes.iter().enumerate().find_map(|(index, (rule, _))| Some((index, judge(rule)?)))?;
        spends.then(|| passes.remove(index));
        Some(verdict)
    }
}

/// What `judge` makes of the policy in force, or else of a person's approval.
pub(crate) async fn decide<T>(
    proxy: &Proxy,
    target: &Target,
    call: &Network,
    judge: impl Fn(&Policy) -> Result<T, Refusal>,
) -> Result<T, Refusal> {
    let policy = proxy.rules.now();
    let refusal = match judge(&policy) {
        Ok(verdict) => return Ok(verdict),
        Err(refusal) => refusal,
    };
    if let Some(verdict) = proxy.asking.pass(|rule| judge(&policy.approving(rule)).ok(), true) {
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
