//! Checks the MCP connections once every file has been read, and ties them to their secrets.

use std::collections::BTreeSet;

use netpolicy::{Host, Target};
use secrets::{Limits, Name, Place, SecretSpec};

use crate::mcp::{Connection, Url};
use crate::model::Policy;
use crate::origin::{ErrorAt, Located};
use crate::secret::Secret;
use crate::sections::{Approvals, Redaction};

/// What is wrong with an `[mcp.NAME]` as a whole.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum ConnectionFault {
    #[error("{0} needs url = \"https://...\" or command = [\"program\", ...]")]
    NoServer(String),
    #[error("this is a secret, and holds its placeholder: remove it here")]
    VariableIsSecret,
    #[error("header is only for a url: a command finds its secret in the variable of that name")]
    HeaderForCommand,
    #[error("allow, env and read are only for a connection with a command")]
    SandboxKeysForUrl,
    #[error("a connection with a url takes one secret")]
    SeveralSecretsForUrl,
    #[error("oauth is only for a connection with a url and no secret")]
    MisplacedOAuth,
    #[error("header needs a secret to carry: add secret = \"NAME\"")]
    HeaderWithoutSecret,
    #[error(
        "the limits of {0} would begin again with each start of the command: store it, and set them with `sandbox secret edit {0}`"
    )]
    LimitsForCommand(Name),
    #[error("{target} is not among the hosts of {name}: add it there")]
    HostNotInScope { name: Name, target: Target },
    #[error(
        "{0} is not sent over plain HTTP: use https, or give [secrets.{0}] hosts and plaintext = true"
    )]
    PlainHttp(Name),
    #[error("{name} is not swapped in {header}: add that to the secret's `in` list")]
    HeaderNotInScope { name: Name, header: Place },
    #[error(
        "with door = \"...\", this table takes only tools and timeout: give another server another name"
    )]
    DoorWithOtherKeys,
    #[error("the door's tools are {}", common::door::TOOLS.join(", "))]
    UnknownDoorTool,
}

/// Checks each connection, and completes its secrets. A secret with no `[secrets.NAME]` table comes
/// from the store. A secret with no `hosts` gets the host of each URL that uses it.
pub fn complete(policy: &mut Policy) -> Result<(), ErrorAt<ConnectionFault>> {
    let with_hosts = policy.secrets.iter().filter(|(_, secret)| !secret.spec.hosts.is_empty());
    let with_hosts = BTreeSet::from_iter(with_hosts.map(|(name, _)| name.clone()));
    let is_used_by_a_command = |name: &Name| {
        policy.mcp.values().any(|other| other.url().is_none() && other.has_secret(name))
    };
    for (server, connection) in &policy.mcp {
        check_keys(server, connection)?;
        for Located { value: name, origin } in &connection.secrets {
            let secret = policy.secrets.entry(name.clone());
            let spec = &mut secret.or_insert_with(|| Secret::stored(name, origin)).spec;
            let checked = match connection.url() {
                None => check_command_secret(spec),
                Some(url) if with_hosts.contains(name) => check_url_secret(connection, url, spec),
                // A command's hosts cannot be guessed, so the stored hosts must cover the command and the URL.
                Some(_) if is_used_by_a_command(name) => Ok(()),
                Some(url) => {
                    add_host(spec, url);
                    check_url_secret(connection, url, spec)
                }
            };
            checked.map_err(|fault| origin.error(fault))?;
        }
    }
    Ok(())
}

/// The policy of the sandbox that the command of `[mcp.NAME]` runs in. It gets the grants of that
/// table only. From the rest of `whole` it keeps the restrictions, and how hosts are reached.
pub fn policy_for_server(mut whole: Policy, name: &str) -> Option<Policy> {
    let connection = whole.mcp.remove(name)?;
    whole.secrets.retain(|name, _| connection.has_secret(name));
    // Each field is named, so that a new restriction cannot be left out here by accident.
    let Policy {
        files,
        personal,
        lens,
        approvals,
        hide,
        without_toolchains,
        network,
        ca_files,
        database_ca_files,
        secrets,
        redaction,
        // These grant something, or describe the agent's own run.
        file: _,
        is_named: _,
        read: _,
        write: _,
        sockets: _,
        devices: _,
        limits: _,
        checkpoints: _,
        unhide: _,
        nested: _,
        pass: _,
        set: _,
        exclusive_hosts: _,
        ssh: _,
        client_certificates: _,
        aws: _,
        gcloud: _,
        mcp: _,
        mcp_server_run: _,
        generated_files: _,
        token_files: _,
        presets: _,
        agent: _,
        selected_presets: _,
        allow_origins: _,
        missing_grants: _,
        origins: _,
        personal_unhide_count: _,
        named_paths: _,
    } = whole;
    let netpolicy::Policy {
        deny,
        pins,
        stand_ins,
        explicit_proxy,
        allow: _,
        inspect: _,
        publish: _,
        learn: _,
        ask: _,
        indexes: _,
    } = network;
    let mut policy = Policy {
        files,
        personal,
        read: connection.read,
        lens,
        approvals: Approvals { builtin_tools: false, ..approvals },
        hide,
        without_toolchains,
        set: connection.env,
        network: netpolicy::Policy { deny, pins, stand_ins, explicit_proxy, ..Default::default() },
        ca_files,
        database_ca_files,
        secrets,
        redaction: Redaction { output: None, ..redaction },
        ..Policy::empty()
    };
    policy.selected_presets.extend(connection.from_agent.and_then(|own| own.packages));
    for rule in connection.allow {
        policy.add_allow_rule(rule);
    }
    Some(policy)
}

/// Some keys are only for a `url`, and others only for a `command`.
fn check_keys(server: &str, connection: &Connection) -> Result<(), ErrorAt<ConnectionFault>> {
    let Connection { origin, secrets, header, allow, env, read, .. } = connection;
    if connection.server.is_none() {
        return Err(origin.error(ConnectionFault::NoServer(server.into())));
    }
    if let Some(oauth) =
        connection.oauth.as_ref().filter(|_| connection.url().is_none() || !secrets.is_empty())
    {
        return Err(oauth.origin.error(ConnectionFault::MisplacedOAuth));
    }
    if connection.url().is_none() {
        if let Some(variable) = secrets.iter().find_map(|name| env.get(&name.value)) {
            return Err(variable.origin.error(ConnectionFault::VariableIsSecret));
        } else if let Some(header) = header {
            return Err(header.origin.error(ConnectionFault::HeaderForCommand));
        }
        return Ok(());
    }
    let mut sandbox_keys = (allow.iter().map(|rule| &rule.origin))
        .chain(env.values().map(|variable| &variable.origin))
        .chain(read.iter().map(|path| &path.origin));
    if let Some(origin) = sandbox_keys.next() {
        Err(origin.error(ConnectionFault::SandboxKeysForUrl))
    } else if let Some(second) = secrets.get(1) {
        Err(second.origin.error(ConnectionFault::SeveralSecretsForUrl))
    } else if let Some(header) = header.as_ref().filter(|_| secrets.is_empty()) {
        Err(header.origin.error(ConnectionFault::HeaderWithoutSecret))
    } else {
        Ok(())
    }
}

fn add_host(spec: &mut SecretSpec, url: &Url) {
    spec.hosts.push(url.rule.pattern().clone());
    // What stays on this machine needs no TLS.
    if url.target.host == Host::Localhost {
        spec.plaintext.push(url.rule.pattern().clone());
    }
}

/// A policy's limits are counted in each run, and a command gets a new run with each start.
fn check_command_secret(spec: &SecretSpec) -> Result<(), ConnectionFault> {
    match spec.limits {
        Limits { expires: None, max_uses: None, rate: None } => Ok(()),
        _ => Err(ConnectionFault::LimitsForCommand(spec.name.clone())),
    }
}

/// The secret's scope must admit the requests that the gateway will send.
fn check_url_secret(
    connection: &Connection,
    Url { target, tls, .. }: &Url,
    spec: &SecretSpec,
) -> Result<(), ConnectionFault> {
    let (name, header) = (spec.name.clone(), Place::Header(connection.header().name));
    if !spec.is_for(target) {
        Err(ConnectionFault::HostNotInScope { name, target: target.clone() })
    } else if !tls && !spec.plaintext.iter().any(|host| host.matches(target)) {
        Err(ConnectionFault::PlainHttp(name))
    } else if !header.is_within(spec.places()) {
        Err(ConnectionFault::HeaderNotInScope { name, header })
    } else {
        Ok(())
    }
}
