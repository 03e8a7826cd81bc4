//! The network policy in force, which the user can replace while connections are open.

use std::sync::Arc;

use netpolicy::{Pattern, Policy, Rule, Target};
use tokio::sync::watch;

/// The current policy. All clones share it.
#[derive(Clone)]
pub(crate) struct LivePolicy(watch::Sender<Current>);

struct Current {
    policy: Arc<Policy>,
    version: u64,
    /// What a person has added for this run. It is carried over into each replacement.
    added_allow: Vec<Rule>,
    added_inspect: Vec<Pattern>,
}

/// The policy that a connection was decided under, and a subscription to later ones.
pub(crate) struct PolicySnapshot {
    pub policy: Arc<Policy>,
    changes: watch::Receiver<Current>,
}

impl LivePolicy {
    pub fn new(policy: Policy) -> Self {
        Self(watch::Sender::new(Current {
            policy: policy.into_indexed(),
            version: 0,
            added_allow: Vec::new(),
            added_inspect: Vec::new(),
        }))
    }

    pub fn current(&self) -> Arc<Policy> {
        self.0.borrow().policy.clone()
    }

    /// A number that grows with each change.
    pub fn version(&self) -> u64 {
        self.0.borrow().version
    }

    pub fn snapshot(&self) -> PolicySnapshot {
        let changes = self.0.subscribe();
        let policy = changes.borrow().policy.clone();
        PolicySnapshot { policy, changes }
    }

    pub fn replace(&self, mut policy: Policy) {
        self.0.send_modify(|current| {
            // Once the policy has a rule itself, removing the rule from the policy must end it.
            current.added_allow.retain(|rule| !policy.allow.contains(rule));
            policy.allow.extend(current.added_allow.clone());
            policy.inspect.extend(current.added_inspect.clone());
            policy.publish.clone_from(&current.policy.publish);
            current.install(policy);
        });
    }

    /// Publishes a port for the rest of the run.
    pub fn publish(&self, port: u16) {
        self.0.send_if_modified(|current| {
            let is_new = !current.policy.publish.contains(&port);
            if is_new {
                let mut policy = Policy::clone(&current.policy);
                policy.publish.insert(port);
                current.install(policy);
            }
            is_new
        });
    }

    pub fn add(&self, mut allow: Vec<Rule>, inspect: Vec<Pattern>) {
        self.0.send_modify(|current| {
            let mut policy = Policy::clone(&current.policy);
            allow.retain(|rule| !policy.allow.contains(rule));
            policy.allow.extend(allow.clone());
            policy.inspect.extend(inspect.clone());
            current.added_allow.extend(allow);
            current.added_inspect.extend(inspect);
            current.install(policy);
        });
    }
}

impl Current {
    fn install(&mut self, policy: Policy) {
        self.policy = policy.into_indexed();
        self.version += 1;
    }
}

impl PolicySnapshot {
    /// Waits for a policy under which a connection to `target` may be carrying more than is
    /// allowed.
    pub async fn wait_until_narrowed(&self, target: &Target) {
        let (mut changes, mut previous) = (self.changes.clone(), self.policy.clone());
        // Each policy is compared with the one before it, and not with the snapshot, because a
        // request may rest on a rule that was added after the connection was decided.
        while changes.changed().await.is_ok() {
            let policy = changes.borrow_and_update().policy.clone();
            if policy.narrows(&previous, target) {
                return;
            }
            previous = policy;
        }
        std::future::pending().await
    }
}
