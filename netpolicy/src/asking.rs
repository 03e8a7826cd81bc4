//! What a person may be asked to allow, and what they should know before they do.

use crate::{Effect, Host, Policy, Rule, Target, address};

/// The `rule` of a call that a person has let through. No rule can be spelt so.
pub const APPROVED_ONCE: &str = "approved once";
const LONGEST_RULE: usize = 500;

impl Policy {
    /// The rule that a person is asked for when `target` is called.
    pub fn question(&self, target: &Target) -> Option<Rule> {
        let may_ask = self.ask && target.host != Host::Localhost;
        let refusal = may_ask.then(|| self.decide_connection(target))?.err()?;
        Rule::parse(&refusal.suggestion?, Effect::Allow).ok().filter(|rule| self.vet(rule).is_ok())
    }

    /// The policy for one call that a person has approved. `deny` still wins.
    pub fn approving(&self, rule: &Rule) -> Self {
        let allow = vec![rule.clone().renamed(APPROVED_ONCE)];
        Self { allow, deny: self.deny.clone(), ..Self::default() }
    }

    /// A rule that already allows all that this one would.
    pub fn covering(&self, rule: &Rule) -> Option<&Rule> {
        self.allow.iter().find(|own| own.covers(rule) && !rule.opens_more_than(own))
    }

    /// Gives the warnings for a rule that an agent wants, or the reason why nobody is asked.
    pub fn vet(&self, rule: &Rule) -> Result<Vec<String>, String> {
        let (pattern, range) = (rule.pattern(), rule.pattern().range());
        let (hosts, address) = (pattern.to_string(), range.map(|range| range.addr()));
        let only_the_user = |what: &str| Err(format!("only the user can write a rule for {what}"));
        if let Some(deny) = self.deny.iter().find(|deny| deny.covers(rule)) {
            return Err(format!("denied by \"{deny}\""));
        } else if pattern.localhost_port().is_some() {
            return only_the_user("the host's loopback");
        } else if range.is_some_and(|range| range.prefix_len() < range.max_prefix_len()) {
            return only_the_user("a range of addresses");
        } else if let Some((_, kind)) = address.and_then(address::sensitive) {
            return only_the_user(&format!("{kind} address"));
        } else if address.is_some_and(|address| self.stand_ins.number(address).is_some()) {
            return Err("this address only stands in for a name: ask for the name".into());
        } else if hosts.split(':').next().is_some_and(|name| name.ends_with(".sandbox.internal")) {
            return Err("the names under sandbox.internal lead to no host".into());
        }
        let lifts = |own: &&Rule| own.request().is_some() && own.pattern().overlaps(pattern);
        let lifted = self.allow.iter().find(lifts).filter(|_| rule.request().is_none());
        let is_sharper = |own: &Rule| own.covers(rule) && rule.opens_more_than(own);
        let warnings = [
            (
                self.allow.iter().any(is_sharper),
                "A wildcard allows this name already. This lets it lead to a private address too.",
            ),
            (pattern.is_wildcard(), "This opens many hosts, and the agent may own one of them."),
            (hosts.ends_with(":*"), "This opens every port."),
            (hosts.contains("xn--"), "This is an international name, which can imitate another."),
            (address.is_some_and(address::is_private), "This address is on a private network."),
        ];
        let warnings = warnings.into_iter().filter(|(holds, _)| *holds).map(|own| own.1.into());
        let lifted = lifted.map(|own| format!("This allows any request, not only \"{own}\"."));
        Ok(warnings.chain(lifted).collect())
    }
}

impl Rule {
    /// Parses an allow rule that an agent has written, and spells it as it will be enforced.
    pub fn proposed(text: &str) -> Result<Self, String> {
        if text.len() > LONGEST_RULE {
            return Err(format!("a rule has at most {LONGEST_RULE} bytes"));
        }
        let parse =
            |text: &str| Self::parse(text, Effect::Allow).map_err(|error| error.to_string());
        let rule = parse(text)?;
        let hosts = rule.pattern().to_string();
        let text = match rule.request().map(ToString::to_string) {
            Some(request) if !request.is_ascii() => return Err("percent-encode the path".into()),
            Some(request) => request.replacen(' ', &format!(" {hosts}"), 1),
            None => hosts,
        };
        parse(&text)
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
        match Rule::proposed(text).and_then(|rule| policy.vet(&rule)) {
            Ok(warnings) => format!("asked: {}", warnings.join(" ")),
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
    fn nobody_is_asked_for_the_machine_its_cloud_a_range_or_what_is_denied() {
        let long = format!("GET example.org/{}", "a".repeat(500));
        for text in [
            "localhost:22",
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
            ("10.0.0.1:5432", "private network"),
            ("a.wiki.example", "lead to a private address"),
            ("api.example.com", "not only \"GET api.example.com/v1/**\""),
        ] {
            assert!(vetted(text).contains(warning), "{text}: {}", vetted(text));
        }
    }
}
