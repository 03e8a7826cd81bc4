//! Compares a new policy with the one that it replaces, to find the connections that must close.

use crate::grant::Reach;
use crate::host::{Host, Target};
use crate::policy::Policy;
use crate::rule::Rule;

impl Policy {
    /// True if a connection to `target` that `old` let through may be carrying something that this
    /// policy would block.
    pub fn narrows(&self, old: &Self, target: &Target) -> bool {
        if self.denies_more_than(old, target) || self.inspects_more_than(old, target) {
            return true;
        }
        // If `old` refused the connection, a person approved it, so it rests on no allow rule.
        let Ok(old_reach) = old.decide_connection(target) else { return false };
        // This happens under `--learn`, when a host gets its first request rule.
        let is_newly_limited_to_requests = !matches!(old_reach, Reach::ListedRequestsOnly)
            && matches!(self.decide_connection(target), Ok(Reach::ListedRequestsOnly));
        let has_new_pins =
            matches!(&target.host, Host::Name(name) if self.pins.get(name) != old.pins.get(name));
        let mut old_rules = old.allow_rules_for(target).chain(address_rules(&old.allow, target));
        is_newly_limited_to_requests
            || has_new_pins
            || old_rules.any(|rule| !self.still_allows(rule))
    }

    fn denies_more_than(&self, old: &Self, target: &Target) -> bool {
        let is_new = |rule: &Rule| {
            let mut old_rules = old.indexes.deny.candidates_covering(&old.deny, rule.pattern());
            !old_rules.any(|old_rule| old_rule == rule)
        };
        self.deny_rules_for(target).chain(address_rules(&self.deny, target)).any(is_new)
    }

    /// A secret that is added during a run adds an `inspect` pattern for its hosts. A response that
    /// is already under way would not be scrubbed of that secret, so even a second pattern counts.
    fn inspects_more_than(&self, old: &Self, target: &Target) -> bool {
        let count =
            |policy: &Self| policy.inspect.iter().filter(|pattern| pattern.matches(target)).count();
        count(self) > count(old)
    }

    /// True if this policy has `old_rule`, or a rule that allows all that `old_rule` did.
    fn still_allows(&self, old_rule: &Rule) -> bool {
        let replaces_old_rule = |rule: &Rule| {
            rule.covers(old_rule)
                && !old_rule.opens_more_than(rule)
                // An exact name may resolve to a private address, and a wildcard may not.
                && (old_rule.pattern().is_wildcard() || !rule.pattern().is_wildcard())
        };
        let mut rules = self.indexes.allow.candidates_covering(&self.allow, old_rule.pattern());
        rules.any(|rule| rule == old_rule || replaces_old_rule(rule))
    }
}

/// The rules for addresses that may bear on `target`. It is not known here which address a name
/// resolved to, so every such rule counts for every name.
fn address_rules<'a>(rules: &'a [Rule], target: &Target) -> impl Iterator<Item = &'a Rule> {
    let is_name = matches!(target.host, Host::Name(_));
    rules.iter().filter(move |rule| is_name && rule.pattern().range().is_some())
}
