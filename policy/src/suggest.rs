//! Collects the network rules that a run lacked, for `sandbox policy suggest`.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use lens::{Action, Network};
use netpolicy::{Effect, Rule};

use crate::model::Policy;

/// The missing rules, with the calls that needed each.
#[derive(Default)]
pub struct MissingRules {
    /// The calls, by the text of the rule.
    pub rules: BTreeMap<String, Calls>,
    /// The rule that each call which was let through is counted under, by the call's `seq`.
    learned: HashMap<u64, String>,
}

/// The logged calls that one rule would allow.
#[derive(Default)]
pub struct Calls {
    /// How many were let through although no rule allowed them, as with `--learn`.
    pub learned: u64,
    /// How many were blocked.
    pub blocked: u64,
    /// How many DNS lookups no connection followed.
    pub lookups: u64,
    /// Why calls were blocked after they had first been allowed, as the log words it.
    pub reasons: BTreeSet<String>,
}

impl MissingRules {
    /// Notes that the call whose event is number `seq` has ended, so no later event can block it.
    pub fn end_call(&mut self, seq: u64) {
        self.learned.remove(&seq);
    }

    /// Counts the call whose event is number `seq`, unless the policy allows or denies it by now.
    pub fn count(&mut self, policy: &Policy, seq: u64, call: Network) {
        // A call that was let through can be blocked afterwards, when its name is resolved.
        if let Some(rule) = call.of.and_then(|earlier| self.learned.remove(&earlier))
            && let Some(calls) = self.rules.get_mut(&rule)
        {
            calls.learned -= 1;
            if calls.learned + calls.blocked + calls.lookups == 0 {
                self.rules.remove(&rule);
            }
        }
        let Some(rule) = missing_rule(policy, &call).map(|rule| rule.to_string()) else { return };
        if call.action == Action::Allowed {
            self.learned.insert(seq, rule.clone());
        }
        self.rules.entry(rule).or_default().count(call);
    }
}

/// The rule that the call's event suggests, unless the policy allows or denies the call by now.
fn missing_rule(policy: &Policy, call: &Network) -> Option<Rule> {
    let rule = Rule::parse(call.suggestion.as_ref()?, Effect::Allow).ok()?;
    let network = &policy.network;
    let is_allowed =
        network.allow.iter().any(|allow| allow.covers(&rule) && !rule.opens_more_than(allow));
    let is_denied = network.deny.iter().any(|deny| deny.covers(&rule));
    // An event with `of` takes back an earlier Allowed event, as when a name leads to a private
    // address. A wildcard does not reach such an address, so the name needs a rule of its own.
    let needs_own_rule = call.of.is_some() && !network.allow.contains(&rule);
    ((!is_allowed || needs_own_rule) && !is_denied).then_some(rule)
}

impl Calls {
    fn count(&mut self, call: Network) {
        match (call.action, call.protocol.as_str()) {
            (Action::Allowed, _) => self.learned += 1,
            (_, "dns") => self.lookups += call.count.unwrap_or(1),
            _ => self.blocked += call.count.unwrap_or(1),
        }
        if call.of.is_some() {
            self.reasons.extend(call.reason);
        }
    }
}
