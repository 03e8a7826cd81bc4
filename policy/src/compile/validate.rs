//! Finds settings that are valid by themselves, and wrong together with others.

use std::path::PathBuf;

use common::door::KEY_VARIABLES;
use secrets::Name;

use crate::model::Policy;
use crate::origin::{ErrorAt, Located};
use crate::secret::{Secret, Source};

/// How a setting contradicts the rest of the policy.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum Conflict {
    #[error("{0} needs the hosts that may get it: hosts = [\"api.example.com\"]")]
    SecretWithoutHosts(Name),
    #[error(
        "{0} needs the hosts that may get it: hosts = [\"api.example.com\"]\n\
         a postgres://, mysql:// or redis:// URL needs none, but its source has no such URL now"
    )]
    NeitherHostsNorUrl(Name),
    #[error(
        "the command also gets your SSH agent's own socket, and so every key: remove that from sockets or --socket"
    )]
    TwoSshAgents,
    #[error("{0} is part of the door's sign-in, so it cannot be passed in: remove it here")]
    PassesDoorKey(Name),
    #[error(
        "{variable} holds the value of the secret {secret}, so it cannot be passed in: remove it here"
    )]
    PassesSecretValue { variable: Name, secret: Name },
    #[error("{0} is an MCP connection's secret, and stays outside: remove it here")]
    VariableIsMcpSecret(Name),
    #[error("{0} is a secret, and holds its placeholder inside: remove it here")]
    VariableIsSecret(Name),
    #[error(
        "port {0} is published too: keep publish for a server inside, or this rule for one on the host"
    )]
    PortIsPublished(u16),
    #[error(
        "inside, these addresses stand in for names: allow a name, and pin it under [network.hosts]"
    )]
    RuleForStandIns,
}

type Result = std::result::Result<(), ErrorAt<Conflict>>;

/// A stored secret gets its hosts from the store, and a database's URL has got its own by now.
pub fn secrets_have_hosts(policy: &Policy) -> Result {
    require_hosts(
        policy,
        // The hosts of a key in an agent's settings may not be known yet. It then goes nowhere.
        |source| !matches!(source, Source::Store(_) | Source::Tool(_)),
        Conflict::NeitherHostsNorUrl,
    )
}

/// A command is run too late for its output to name a host.
pub fn commands_have_hosts(policy: &Policy) -> Result {
    require_hosts(
        policy,
        |source| matches!(source, Source::Command(_)),
        Conflict::SecretWithoutHosts,
    )
}

fn require_hosts(
    policy: &Policy,
    applies: fn(&Source) -> bool,
    conflict: fn(Name) -> Conflict,
) -> Result {
    let mut secrets = policy.secrets.values();
    match secrets.find(|secret| secret.spec.hosts.is_empty() && applies(&secret.source.value)) {
        Some(Secret { spec, source, .. }) => Err(source.origin.error(conflict(spec.name.clone()))),
        None => Ok(()),
    }
}

pub fn one_ssh_agent(policy: &Policy) -> Result {
    let is_agent =
        |socket: &&Located<PathBuf>| Some(&socket.value) == crate::system::ssh_agent().as_ref();
    match (&policy.ssh, policy.sockets.iter().find(is_agent)) {
        (Some(ssh), Some(_)) => Err(ssh.origin.error(Conflict::TwoSshAgents)),
        _ => Ok(()),
    }
}

/// `[env]` must neither let a real key in, nor overwrite a placeholder.
pub fn variables(policy: &Policy) -> Result {
    let is_door_key = |name: &&Located<Name>| KEY_VARIABLES.contains(&name.value.as_str());
    if policy.door().is_some()
        && let Some(name) = policy.pass.iter().find(is_door_key)
    {
        return Err(name.origin.error(Conflict::PassesDoorKey(name.value.clone())));
    }
    for Located { value: name, origin } in &policy.pass {
        let holds_value = |secret: &&Secret| matches!(&secret.source.value, Source::Env(source) if source == name);
        if let Some(secret) = policy.secrets.values().find(holds_value) {
            let (variable, secret) = (name.clone(), secret.spec.name.clone());
            return Err(origin.error(Conflict::PassesSecretValue { variable, secret }));
        }
        refuse_secret_name(policy, name).map_err(|conflict| origin.error(conflict))?;
    }
    for (name, value) in &policy.set {
        refuse_secret_name(policy, name).map_err(|conflict| value.origin.error(conflict))?;
    }
    Ok(())
}

fn refuse_secret_name(policy: &Policy, name: &Name) -> std::result::Result<(), Conflict> {
    if !policy.secrets.contains_key(name) {
        Ok(())
    } else if policy.withholds(name) {
        Err(Conflict::VariableIsMcpSecret(name.clone()))
    } else {
        Err(Conflict::VariableIsSecret(name.clone()))
    }
}

/// A port of localhost leads either into the sandbox or out of it.
pub fn published_ports(policy: &Policy) -> Result {
    for (rule, origin) in policy.allow_rules() {
        if let Some(port) = rule.pattern().localhost_port()
            && policy.network.publish.contains(&port)
        {
            return Err(origin.error(Conflict::PortIsPublished(port)));
        }
    }
    Ok(())
}

/// A rule for a stand-in address could never reach the real host with that address.
pub fn stand_ins(policy: &Policy) -> Result {
    let Some(within) = policy.network.rule_within_stand_ins() else { return Ok(()) };
    match policy.allow_rules().find(|(rule, _)| *rule == within) {
        Some((_, origin)) => Err(origin.error(Conflict::RuleForStandIns)),
        None => Ok(()),
    }
}
