//! The proof that the policy allows a call.

use crate::host::Target;
use crate::rule::Rule;

/// The `rule` of a call that only `--learn` has let through. No real rule can be spelt this way.
const LEARNED: &str = "--learn";

/// Proof that a rule allows a call. Only a [`Policy`](crate::Policy) makes one.
#[derive(Clone, Debug)]
pub struct Grant {
    target: Target,
    rule: String,
    by_wildcard: bool,
}

/// What may be sent on a connection to a target.
#[derive(Clone, Debug)]
pub enum Reach {
    /// Anything may be sent.
    All(Grant),
    /// Anything may be sent, except the HTTP requests that a deny rule matches.
    AllButDeniedRequests(Grant),
    /// Only the HTTP requests that an allow rule matches may be sent.
    ListedRequestsOnly,
}

impl Grant {
    /// The host and port that may be reached.
    pub fn target(&self) -> &Target {
        &self.target
    }

    /// The deciding rule, as it was written.
    pub fn rule(&self) -> &str {
        &self.rule
    }

    /// True if only a wildcard or `--learn` matched. The name may then not resolve to a private
    /// address.
    pub fn by_wildcard(&self) -> bool {
        self.by_wildcard
    }

    /// True if no rule matched, and `--learn` has let the call through.
    pub fn is_learned(&self) -> bool {
        self.rule == LEARNED
    }

    /// For a learned call, the rule that would allow it without `--learn`.
    pub fn suggestion(&self) -> Option<String> {
        self.is_learned().then(|| match self.target.port {
            // The grant is for a DNS question.
            0 => self.target.host.to_string(),
            _ => self.target.suggested_rule(),
        })
    }

    /// The grant of the best of the `matching` rules. An exact rule wins over a wildcard, because
    /// it lets the name resolve to more addresses.
    pub(crate) fn by_best_rule<'a>(
        target: &Target,
        matching: impl Iterator<Item = &'a Rule>,
    ) -> Option<Self> {
        let rule = matching.min_by_key(|rule| rule.pattern().is_wildcard())?;
        let by_wildcard = rule.pattern().is_wildcard();
        Some(Self { target: target.clone(), rule: rule.to_string(), by_wildcard })
    }

    /// The grant of `--learn`. Like a wildcard's grant, it reaches only public addresses.
    pub(crate) fn learned(target: &Target) -> Self {
        Self { target: target.clone(), rule: LEARNED.into(), by_wildcard: true }
    }

    /// The grant for a connection from the host to a published port.
    pub(crate) fn published(target: Target) -> Self {
        Self { target, rule: "publish".into(), by_wildcard: false }
    }
}
