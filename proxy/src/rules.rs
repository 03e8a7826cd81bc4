//! The network policy in force, which the user can replace while connections are open.

use std::sync::Arc;

use lens::Actor;
use netpolicy::{Pattern, Policy, Refusal, Rule, Target};
use tokio::sync::watch;

pub(crate) struct Rules(watch::Sender<Edition>);

#[derive(Clone)]
struct Edition {
    policy: Arc<Policy>,
    number: u64,
    /// What a person has added for this run.
    added: (Vec<Rule>, Vec<Pattern>),
}

/// A connection, and the policy that it was decided under.
#[derive(Clone)]
pub(crate) struct Standing {
    pub target: Target,
    pub caller: Actor,
    pub policy: Arc<Policy>,
    editions: watch::Receiver<Edition>,
}

impl Rules {
    pub fn new(policy: Policy) -> Self {
        Self(watch::Sender::new(Edition {
            policy: policy.shared(),
            number: 0,
            added: Default::default(),
        }))
    }

    pub fn now(&self) -> Arc<Policy> {
        self.0.borrow().policy.clone()
    }

    /// Grows with each replacement.
    pub fn edition(&self) -> u64 {
        self.0.borrow().number
    }

    pub fn replace(&self, mut policy: Policy) {
        self.0.send_modify(|edition| {
            let (allow, inspect) = &mut edition.added;
            allow.retain(|rule| !policy.allow.contains(rule));
            policy.allow.extend(allow.clone());
            policy.inspect.extend(inspect.clone());
            (edition.policy, edition.number) = (policy.shared(), edition.number + 1);
        });
    }

    pub fn add(&self, mut allow: Vec<Rule>, inspect: Vec<Pattern>) {
        self.0.send_modify(|edition| {
            let mut policy = Policy::clone(&edition.policy);
            allow.retain(|rule| !policy.allow.contains(rule));
            policy.allow.extend(allow.clone());
            policy.inspect.extend(inspect.clone());
            edition.added.0.extend(allow);
            edition.added.1.extend(inspect);
            (edition.policy, edition.number) = (policy.shared(), edition.number + 1);
        });
    }

    pub fn standing(&self, target: Target, caller: Actor) -> Standing {
        let editions = self.0.subscribe();
        let policy = editions.borrow().policy.clone();
        Standing { target, caller, policy, editions }
    }
}

impl Standing {
    /// Waits for a policy under which the connection may be carrying more than is allowed.
    pub async fn withdrawn(&self) -> Refusal {
        let (mut editions, mut before) = (self.editions.clone(), self.policy.clone());
        // Each edition is set against the last, as a request may rest on a rule that came later.
        while editions.changed().await.is_ok() {
            let now = editions.borrow_and_update().policy.clone();
            if now.narrows(&before, &self.target) {
                return Refusal::new("closed, as the policy has changed");
            }
            before = now;
        }
        std::future::pending().await
    }
}
