//! Which rules a person may be asked to approve, and what they should know before they do.

use std::fmt;

use crate::address::{self, SensitiveKind};
use crate::host::Target;
use crate::pattern::Effect;
use crate::policy::Policy;
use crate::rule::Rule;
use crate::ruleset::Capture;
use crate::syntax_error::SyntaxError;

/// The `rule` of a call that a person has let through. No real rule can be spelt this way.
pub const APPROVED_ONCE: &str = "approved once";
const MAX_PROPOSED_RULE_LEN: usize = 500;

/// Why text that an agent has proposed is not a usable rule.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum ProposalError {
    #[error("a rule has at most {MAX_PROPOSED_RULE_LEN} bytes")]
    TooLong,
    #[error("percent-encode the path")]
    NonAsciiPath,
    #[error(transparent)]
    Syntax(#[from] SyntaxError),
}

/// Why nobody is asked about a rule that an agent wants.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum NotAskable {
    #[error("denied by \"{rule}\"")]
    Denied { rule: String },
    #[error("sandbox itself uses this port")]
    ReservedPort,
    #[error("this port is published, so it leads to the server inside")]
    PublishedPort,
    #[error("only the user can write a rule for a range of addresses")]
    AddressRange,
    #[error("only the user can write a rule for {0}")]
    SensitiveAddress(SensitiveKind),
    #[error("this address only stands in for a name: ask for the name")]
    StandInAddress,
    #[error("the names under sandbox.internal lead to no host")]
    InternalName,
}

/// What a person should know before they approve a rule.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RuleWarning {
    /// A wildcard allows the name already, so the rule only adds private addresses.
    AddsPrivateAddresses,
    /// The rule has a wildcard.
    ManyHosts,
    /// The rule ends in `:*`.
    EveryPort,
    /// The name is in Punycode.
    InternationalName,
    /// The rule is for an address on a private network.
    PrivateAddress,
    /// The rule is for a port of the host's loopback.
    Localhost,
    /// The rule allows the whole of a host that this request rule has limited so far.
    LiftsRequestRule(String),
}

impl Policy {
    /// The rule that a person is asked to approve when `target` is called. `None` if the target is
    /// allowed already, or if nobody may be asked about it.
    pub fn rule_to_ask_for(&self, target: &Target) -> Option<Rule> {
        if !self.ask {
            return None;
        }
        let refusal = self.decide_connection(target).err()?;
        Rule::parse(refusal.suggestion()?, Effect::Allow).ok().filter(|rule| self.vet(rule).is_ok())
    }

    /// The policy for one call that a person has approved: it allows only `rule`, and `deny` still
    /// wins.
    pub fn for_approved_call(&self, rule: &Rule) -> Self {
        let allow = vec![rule.clone().renamed(APPROVED_ONCE)];
        Self { allow, deny: self.deny.clone(), ..Self::default() }
    }

    /// An allow rule that already allows all that `wanted` would.
    pub fn covering(&self, wanted: &Rule) -> Option<&Rule> {
        self.allow.iter().find(|rule| rule.covers(wanted) && !wanted.opens_more_than(rule))
    }

    /// Checks that a person may be asked for a rule that an agent wants, and returns the warnings
    /// to show with the question.
    pub fn vet(&self, wanted: &Rule) -> Result<Vec<RuleWarning>, NotAskable> {
        self.check_askable(wanted)?;
        Ok(self.warnings_about(wanted))
    }

    fn check_askable(&self, wanted: &Rule) -> Result<(), NotAskable> {
        let pattern = wanted.pattern();
        if let Some(rule) = self.deny.iter().find(|rule| rule.covers(wanted)) {
            return Err(NotAskable::Denied { rule: rule.to_string() });
        }
        match pattern.localhost_port() {
            Some(Capture::PORT | Capture::EXPLICIT_PORT) => return Err(NotAskable::ReservedPort),
            Some(port) if self.publish.contains(&port) => return Err(NotAskable::PublishedPort),
            _ => {}
        }
        if let Some(range) = pattern.range() {
            if range.prefix_len() < range.max_prefix_len() {
                return Err(NotAskable::AddressRange);
            }
            if let Some((_, kind)) = address::sensitive(range.addr()) {
                return Err(NotAskable::SensitiveAddress(kind));
            }
            if self.stand_ins.number(range.addr()).is_some() {
                return Err(NotAskable::StandInAddress);
            }
        }
        let hosts = pattern.to_string();
        let without_port = hosts.split(':').next().unwrap_or_default();
        if without_port.ends_with(".sandbox.internal") {
            return Err(NotAskable::InternalName);
        }
        Ok(())
    }

    fn warnings_about(&self, wanted: &Rule) -> Vec<RuleWarning> {
        let (pattern, mut warnings) = (wanted.pattern(), Vec::new());
        if self.allow.iter().any(|rule| rule.covers(wanted) && wanted.opens_more_than(rule)) {
            warnings.push(RuleWarning::AddsPrivateAddresses);
        }
        if pattern.is_wildcard() {
            warnings.push(RuleWarning::ManyHosts);
        }
        if pattern.has_every_port() {
            warnings.push(RuleWarning::EveryPort);
        }
        if pattern.to_string().contains("xn--") {
            warnings.push(RuleWarning::InternationalName);
        }
        if pattern.range().is_some_and(|range| address::is_private(range.addr())) {
            warnings.push(RuleWarning::PrivateAddress);
        }
        if pattern.localhost_port().is_some() {
            warnings.push(RuleWarning::Localhost);
        }
        let limits_host =
            |rule: &&Rule| !rule.is_for_whole_host() && rule.pattern().overlaps(pattern);
        if wanted.is_for_whole_host()
            && let Some(rule) = self.allow.iter().find(limits_host)
        {
            warnings.push(RuleWarning::LiftsRequestRule(rule.to_string()));
        }
        warnings
    }
}

impl Rule {
    /// Parses an allow rule that an agent has written. The result is spelt in its normal form, so
    /// that the person who is asked sees exactly what will be enforced.
    pub fn proposed(text: &str) -> Result<Self, ProposalError> {
        if text.len() > MAX_PROPOSED_RULE_LEN {
            return Err(ProposalError::TooLong);
        }
        let rule = Self::parse(text, Effect::Allow)?;
        let hosts = rule.pattern().to_string();
        let normal_form = match rule.request().map(ToString::to_string) {
            Some(request) if !request.is_ascii() => return Err(ProposalError::NonAsciiPath),
            Some(request) => request.replacen(' ', &format!(" {hosts}"), 1),
            None => hosts,
        };
        Ok(Self::parse(&normal_form, Effect::Allow)?)
    }
}

impl fmt::Display for RuleWarning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::AddsPrivateAddresses => {
                "A wildcard allows this name already. This lets it lead to a private address too."
            }
            Self::ManyHosts => "This opens many hosts, and the agent may own one of them.",
            Self::EveryPort => "This opens every port.",
            Self::InternationalName => "This is an international name, which can imitate another.",
            Self::PrivateAddress => "This address is on a private network.",
            Self::Localhost => "This is a server on your own machine. It may ask for no password, and may be able to run programs as you.",
            Self::LiftsRequestRule(rule) => {
                return write!(f, "This allows any request, not only \"{rule}\".");
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn vetted(text: &str) -> String {
        let rules = |text, effect| vec![Rule::parse(text, effect).unwrap()];
        let policy = Policy {
            allow: ["GET api.example.com/v1/**", "*.wiki.example"]
                .map(|text| rules(text, Effect::Allow))
                .concat(),
            deny: rules("**.example.net", Effect::Deny),
            ..Policy::default()
        };
        match Rule::proposed(text).map(|rule| policy.vet(&rule)) {
            Ok(Ok(warnings)) => {
                format!("asked: {}", String::from_iter(warnings.iter().map(ToString::to_string)))
            }
            Ok(Err(reason)) => format!("refused: {reason}"),
            Err(reason) => format!("refused: {reason}"),
        }
    }

    #[test]
    fn a_proposed_rule_is_spelt_as_it_is_enforced() {
        for (text, spelt) in [
            ("EXAMPLE.org.", "example.org"),
            ("\u{430}pple.example", "xn--pple-43d.example"),
            ("0xa000001:22", "10.0.0.1:22"),
            ("get  https://Example.org/a/*", "GET example.org:443/a/*"),
            ("* example.org", "* example.org/**"),
            ("GET http://[fd00::1]/8", "GET [fd00::1]:80/8"),
        ] {
            assert_eq!(Rule::proposed(text).unwrap().to_string(), spelt);
        }
    }

    #[test]
    fn nobody_is_asked_for_the_proxy_the_cloud_a_range_or_what_is_denied() {
        let long = format!("GET example.org/{}", "a".repeat(500));
        for text in [
            "localhost:1",
            "127.0.0.2:22",
            "169.254.169.254",
            "GET [::ffff:169.254.169.254]:80/latest",
            "[64:ff9b::a9fe:a9fe]",
            "0.0.0.0/0",
            "198.18.0.1",
            "a.example.net:22",
            "mcp.sandbox.internal:443",
            "GET example.org/\u{202e}a",
            &long,
        ] {
            assert!(vetted(text).starts_with("refused: "), "{text}: {}", vetted(text));
        }
    }

    #[test]
    fn a_broad_or_deceptive_rule_comes_with_a_warning() {
        assert_eq!(vetted("example.org"), "asked: ");
        assert_eq!(vetted("POST api.example.com/v1/orders"), "asked: ");
        for (text, warning) in [
            ("**.example.org", "many hosts"),
            ("example.org:*", "every port"),
            ("\u{430}pple.example", "imitate"),
            ("127.0.0.1:5432", "your own machine"),
            ("10.0.0.1:5432", "private network"),
            ("a.wiki.example", "lead to a private address"),
            ("api.example.com", "not only \"GET api.example.com/v1/**\""),
        ] {
            assert!(vetted(text).contains(warning), "{text}: {}", vetted(text));
        }
    }
}
