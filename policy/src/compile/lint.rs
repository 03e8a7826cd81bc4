//! Finds the warnings in a compiled policy.

use netpolicy::{Pattern, Rule, RuleIndex};
use secrets::SecretSpec;

use crate::mcp::{Connection, Url};
use crate::mcp_allowlist::McpAllowlist;
use crate::model::Policy;
use crate::origin::Origin;
use crate::rule_mistake::check_rule;
use crate::secret::{Secret, Source};
use crate::warning::Warning;

/// The allow rules that look like a port or a preset, or have a misspelt method.
pub fn mistaken_rules(policy: &Policy) -> impl Iterator<Item = Warning> {
    policy.allow_rules().filter_map(|(rule, origin)| {
        let mistake = check_rule(&rule.to_string()).err()?;
        Some(Warning::MistakenRule { origin: origin.clone(), mistake })
    })
}

/// The allow rules that a deny rule or another allow rule covers entirely.
pub fn ineffective_rules(policy: &Policy) -> Vec<Warning> {
    let (allow, deny) = (&policy.network.allow, &policy.network.deny);
    // A rule that both policies have is not redundant: each of them is also used without the other.
    let (personal, others) =
        allow.split_at(policy.allow_origins.partition_point(Origin::is_personal));
    let [personal, others] = [personal, others].map(|rules| (rules, RuleIndex::new(rules)));
    let deny_index = RuleIndex::new(deny);
    let warnings = policy.allow_rules().filter_map(|(rule, origin)| {
        let (allow, allow_index) = if origin.is_personal() { &personal } else { &others };
        let origin = origin.clone();
        if let Some(deny) =
            deny_index.candidates_covering(deny, rule.pattern()).find(|deny| deny.covers(rule))
        {
            return Some(Warning::RuleDenied { origin, rule: rule.clone(), deny: deny.clone() });
        }
        let broader =
            broader_rule(rule, allow_index.candidates_covering(allow, rule.pattern()))?.clone();
        Some(Warning::RuleRedundant { origin, rule: rule.clone(), broader })
    });
    warnings.collect()
}

/// The first of `rules` that makes `rule` redundant. `rules` are in the policy's order and include
/// `rule` itself. Of two equal rules, only the later one is redundant.
fn broader_rule<'a>(rule: &Rule, mut rules: impl Iterator<Item = &'a Rule>) -> Option<&'a Rule> {
    let mut is_earlier = true;
    rules.find(|other| {
        if std::ptr::eq(*other, rule) {
            is_earlier = false;
            return false;
        }
        other.covers(rule) && (is_earlier || !rule.covers(other)) && !rule.opens_more_than(other)
    })
}

/// The hosts of the command's secrets that no rule allows.
pub fn unreachable_secrets(policy: &Policy) -> Vec<Warning> {
    let is_allowed =
        |host: &Pattern| policy.network.allow.iter().any(|rule| rule.pattern().overlaps(host));
    let mut warnings = Vec::new();
    for (name, Secret { spec, source, .. }) in &policy.secrets {
        // A preset has its own warning, and an app's hosts are more than most policies need.
        let has_default_hosts = matches!(source.origin, Origin::Preset("aws" | "gcloud"))
            || matches!(source.value, Source::GithubApp(_)) && spec.hosts.iter().any(is_allowed);
        if policy.withholds(name) || has_default_hosts {
            continue;
        }
        for host in spec.hosts.iter().chain(&spec.token_hosts).filter(|host| !is_allowed(host)) {
            let (origin, name, host) = (source.origin.clone(), name.clone(), host.clone());
            warnings.push(Warning::SecretHostNotAllowed { origin, name, host });
        }
    }
    warnings
}

/// The MCP connections that are useless as they are, or that the command can bypass.
pub fn connections(policy: &Policy) -> Vec<Warning> {
    let mut warnings = Vec::new();
    for (server, connection) in policy.mcp.iter().filter(|(_, own)| own.from_agent.is_none()) {
        let origin = &connection.origin;
        let McpAllowlist { tools, resources, prompts, .. } = &connection.allowlist;
        if tools.is_empty() && resources.is_empty() && prompts.is_empty() {
            warnings
                .push(Warning::EmptyAllowlist { origin: origin.clone(), server: server.clone() });
        }
        if let Some(Url { target, .. }) = connection.url()
            && policy.network.decide_connection(target).is_ok()
        {
            let (origin, server, target) = (origin.clone(), server.clone(), target.clone());
            warnings.push(Warning::ServerReachableDirectly { origin, server, target });
        }
        for secret in connection.secrets.iter().filter_map(|name| policy.secrets.get(&name.value)) {
            warnings.extend(unusable_secret(server, connection, &secret.spec));
        }
    }
    warnings
}

fn unusable_secret(server: &str, connection: &Connection, spec: &SecretSpec) -> Option<Warning> {
    let (origin, server, name) = (connection.origin.clone(), server.into(), spec.name.clone());
    let is_allowed =
        |host: &Pattern| connection.allow.iter().any(|rule| rule.value.pattern().overlaps(host));
    match connection.url() {
        Some(Url { target, .. }) if !spec.is_for(target) => {
            Some(Warning::SecretNotForServer { origin, server, name, target: target.clone() })
        }
        None if !spec.hosts.iter().any(is_allowed) => {
            Some(Warning::ServerCannotUseSecret { origin, server, name })
        }
        _ => None,
    }
}
