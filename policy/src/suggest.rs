//! Collects the network rules that a run lacked, for `sandbox policy suggest`.

use std::collections::{BTreeMap, BTreeSet};

use lens::{Action, Network};
use netpolicy::{Effect, Rule};

use crate::model::Policy;

/// Each missing rule, with the calls that needed it.
#[derive(Default)]
pub struct MissingRules(pub BTreeMap<String, Calls>);

#[derive(Default)]
pub struct Calls {
    pub learned: u64,
    pub blocked: u64,
    pub lookups: u64,
    pub reasons: BTreeSet<String>,
}

impl MissingRules {
    /// Counts a logged call, unless the policy allows or denies it by now.
    pub fn count(&mut self, policy: &Policy, call: Network) {
        if let Some(rule) = lacking(policy, &call) {
            self.0.entry(rule.to_string()).or_default().count(call);
        }
    }
}

/// The rule that the call asks for, unless the policy has had its word on that by now.
fn lacking(policy: &Policy, call: &Network) -> Option<Rule> {
    let rule = Rule::parse(call.suggestion.as_ref()?, Effect::Allow).ok()?;
    let network = &policy.network;
    let is_allowed =
        network.allow.iter().any(|own| own.covers(&rule) && !rule.opens_more_than(own));
    let is_denied = network.deny.iter().any(|own| own.covers(&rule));
    // A name that a wildcard covers needs its own rule to reach a private address.
    let is_new = !is_allowed || call.of.is_some() && !network.allow.contains(&rule);
    (is_new && !is_denied).then_some(rule)
}

impl Calls {
    fn count(&mut self, call: Network) {
        match (call.action, call.protocol.as_str()) {
            (Action::Allowed, _) => self.learned += 1,
            (_, "dns") => self.lookups += call.count.unwrap_or(1),
            _ => self.blocked += call.count.unwrap_or(1),
        }
        if call.of.is_some() {
            self.learned = self.learned.saturating_sub(1);
            self.reasons.extend(call.reason);
        }
    }
}
