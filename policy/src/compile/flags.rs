//! Adds the command line's flags to a policy.

use std::env;
use std::path::PathBuf;

use common::paths;
use common::text::{escape, escape_path, shell_words};
use netpolicy::Effect;
use ring::digest::{SHA256, SHA256_OUTPUT_LEN, digest};
use secrets::{Name, SecretSpec, dotenv};

use super::databases;
use super::stored::{self, StoredSecretError};
use crate::dotenv::MAX_DOTENV_MEGABYTES;
use crate::flags::Flags;
use crate::model::{Files, Policy};
use crate::origin::{ErrorAt, Origin};
use crate::parse::{ParseError, parse_host_pattern, parse_rule};
use crate::presets::{self, UnknownPreset};
use crate::project::Project;
use crate::rule_mistake::{RuleMistake, check_rule};
use crate::secret::{DotenvSource, Secret, Source};
use crate::store_dir::StoreError;

/// What is wrong with a flag.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum FlagError {
    #[error("--policy-sha256 pins a named file: add --policy FILE")]
    DigestWithoutFile,
    #[error("--policy-sha256 takes 64 hexadecimal digits, as sha256sum prints them")]
    MalformedDigest,
    #[error(
        "{} has the SHA-256 {actual}, which no --policy-sha256 gives\n\
         read the file, and if it is correct, pin its new hash",
        escape_path(.file)
    )]
    DigestMismatch { file: PathBuf, actual: String },
    #[error(
        "{0} is an MCP connection's secret, which the command never gets: give --secret one of another name"
    )]
    SecretOfConnection(Name),
    #[error(
        "no [mcp.{}] with a url and no secret is in the policy, so there is nothing to log in to\n\
         `sandbox policy show` lists the servers",
        escape(.0)
    )]
    NoLogin(String),
    /// This does not repeat the argument, which may be `NAME=value`.
    #[error(
        "--secret takes NAME@HOST, as in API_TOKEN@api.example.com, or a stored secret's NAME alone: a name, and not its value"
    )]
    MalformedSecret,
    #[error(
        "--secret {0}: no secret of that name is stored, and it is no URL for PostgreSQL, MySQL or Redis\n\
         to use the variable {0}, name its host: --secret {0}@HOST\n\
         to store it: sandbox secret set {0} --host HOST"
    )]
    SecretNotStored(Name),
    #[error("--secret {name}: cannot read {}: {cause}", escape_path(.file))]
    BrokenDotenv { name: Name, file: PathBuf, cause: dotenv::Error },
    #[error(transparent)]
    Invalid(#[from] ErrorAt<ParseError>),
    #[error(transparent)]
    Mistake(#[from] RuleMistake),
    #[error(transparent)]
    UnknownPreset(#[from] ErrorAt<UnknownPreset>),
    #[error(transparent)]
    StoredSecret(#[from] ErrorAt<StoredSecretError>),
    #[error(transparent)]
    Store(#[from] StoreError),
}

pub fn apply(policy: &mut Policy, project: &Project, flags: &Flags) -> Result<(), FlagError> {
    check_digests(&policy.files, &flags.sha256)?;
    let grant = |flag: &str, path: &PathBuf| {
        let origin = Origin::Flag(format!("{flag} {}", path.display()));
        origin.holding(project.absolute(path, &project.directory))
    };
    policy.read.extend(flags.read.iter().map(|path| grant("--read", path)));
    policy.write.extend(flags.write.iter().map(|path| grant("--write", path)));
    policy.sockets.extend(flags.socket.iter().map(|path| grant("--socket", path)));
    policy.devices.extend(flags.device.iter().map(|path| grant("--device", path)));
    policy.network.learn = flags.learn;
    policy.checkpoints.enabled &= !flags.no_checkpoints;
    for text in &flags.allow {
        check_rule(text)?;
        let text = Origin::Flag(format!("--allow {}", shell_words(&[text]))).holding(text);
        policy.add_allow_rule(text.try_map(|text| parse_rule(text, Effect::Allow))?);
    }
    for name in &flags.preset {
        let origin = Origin::Flag(format!("--preset {}", shell_words(&[name])));
        policy.select_preset(presets::named(name).ok_or_else(|| origin.error(UnknownPreset))?);
    }
    flags.secret.iter().try_for_each(|argument| add_secret(policy, project, argument))
}

/// Once one file is pinned, all must be, because any of them can widen the policy.
fn check_digests(files: &Files, pins: &[String]) -> Result<(), FlagError> {
    let is_digest = |pin| hex::decode(pin).is_ok_and(|bytes| bytes.len() == SHA256_OUTPUT_LEN);
    if pins.is_empty() {
        return Ok(());
    } else if !pins.iter().all(is_digest) {
        return Err(FlagError::MalformedDigest);
    }
    for (file, bytes) in files {
        let actual = hex::encode(digest(&SHA256, bytes));
        if !pins.iter().any(|pin| pin.eq_ignore_ascii_case(&actual)) {
            return Err(FlagError::DigestMismatch { file: file.clone(), actual });
        }
    }
    Ok(())
}

/// Applies `--secret NAME` or `--secret NAME@HOST`.
fn add_secret(policy: &mut Policy, project: &Project, argument: &str) -> Result<(), FlagError> {
    let (name, host) = match argument.split_once('@') {
        Some((name, host)) => (name, Some(host)),
        None => (argument, None),
    };
    let name: Name = name.parse().or(Err(FlagError::MalformedSecret))?;
    if policy.withholds(&name) {
        return Err(FlagError::SecretOfConnection(name));
    }
    // A pasted key can be spelt like a name. So no message repeats the word unless it is written as
    // names usually are, or a variable or a secret of that name exists.
    let is_known = || {
        name.is_conventional()
            || policy.secrets.contains_key(&name)
            || env::var_os(name.as_str()).is_some()
            || project.is_stored_anywhere(&name).unwrap_or(false)
            || project.dotenv_files_with(&name).next().is_some()
    };
    match host {
        None if is_known() && names_its_own_host(policy, project, &name) => {
            let origin = Origin::Flag(format!("--secret {name}"));
            let new = || {
                Secret::new(
                    SecretSpec::new(name.clone()),
                    origin.holding(source_for_flag(project, &name)),
                )
            };
            policy.secrets.entry(name.clone()).or_insert_with(new);
            Ok(())
        }
        None if project.is_stored_anywhere(&name)? => add_stored_secret(policy, project, &name),
        Some(host) if is_known() => add_secret_host(policy, project, &name, host),
        None if is_known() => Err(why_not_found(project, name)),
        _ => Err(FlagError::MalformedSecret),
    }
}

/// A dotenv file that cannot be parsed may be why no database's URL was found.
fn why_not_found(project: &Project, name: Name) -> FlagError {
    if let Source::Dotenv(DotenvSource { real: file, .. }) = source_for_flag(project, &name)
        && let Ok(bytes) = paths::read(&file, MAX_DOTENV_MEGABYTES)
        && let Err(cause) = dotenv::parse(&bytes)
    {
        return FlagError::BrokenDotenv { name, file, cause };
    }
    FlagError::SecretNotStored(name)
}

/// Leaves only the MCP server `name`, so that a login needs none of the policy's secrets.
pub fn narrow_to_login(policy: &mut Policy, name: &str) -> Result<(), FlagError> {
    policy.mcp.retain(|other, server| {
        other == name && server.url().is_some() && server.secrets.is_empty()
    });
    if policy.mcp.is_empty() {
        return Err(FlagError::NoLogin(name.into()));
    }
    policy.secrets.clear();
    policy.selected_presets.clear();
    policy.network.publish.clear();
    policy.ssh = None;
    Ok(())
}

/// True if `--secret NAME` would take a database's URL. A secret that is stored with hosts has those.
fn names_its_own_host(policy: &Policy, project: &Project, name: &Name) -> bool {
    let source = source_for_flag(project, name);
    let has_stored_hosts =
        project.stored(name).ok().flatten().is_some_and(|entry| !entry.hosts.is_empty());
    let declared = policy.secrets.get(name).map(|secret| &secret.source.value);
    !has_stored_hosts && databases::peek(project, name, declared.unwrap_or(&source)).is_some()
}

/// Where `--secret NAME@HOST` takes a secret from that the policy does not have: the variable of its
/// name, else the store, else the project's dotenv files. If none has it, the result is the store.
pub fn source_for_flag(project: &Project, name: &Name) -> Source {
    if env::var_os(name.as_str()).is_some() {
        Source::Env(name.clone())
    } else if matches!(project.stored(name), Ok(None))
        && let Some(path) = project.dotenv_files_with(name).next()
    {
        Source::Dotenv(DotenvSource::new(path, name.clone()))
    } else {
        Source::Store(None)
    }
}

/// Lets a secret go to `host`, and allows that host.
fn add_secret_host(
    policy: &mut Policy,
    project: &Project,
    name: &Name,
    host: &str,
) -> Result<(), FlagError> {
    let origin = Origin::Flag(format!("--secret {name}@{host}"));
    let pattern = parse_host_pattern(host, Effect::Allow).map_err(|cause| origin.error(cause))?;
    let new_secret = || {
        Secret::new(SecretSpec::new(name.clone()), origin.holding(source_for_flag(project, name)))
    };
    let spec = &mut policy.secrets.entry(name.clone()).or_insert_with(new_secret).spec;
    if host.to_ascii_lowercase().starts_with("http://") {
        spec.plaintext.push(pattern.clone());
    }
    spec.hosts.push(pattern);
    Ok(policy.ensure_allow_rule(&origin, host)?)
}

/// Adds a stored secret, and allows each of its stored hosts.
fn add_stored_secret(policy: &mut Policy, project: &Project, name: &Name) -> Result<(), FlagError> {
    let origin = Origin::Flag(format!("--secret {name}"));
    let entry = stored::entry(project, name, &origin).map_err(|error| origin.error(error))?;
    if entry.hosts.is_empty() {
        return Err(origin.error(StoredSecretError::NoHostsForFlag(name.clone())).into());
    }
    policy.secrets.entry(name.clone()).or_insert_with(|| Secret::stored(name, &origin));
    for host in &entry.hosts {
        policy.ensure_allow_rule(&origin, &host.to_string())?;
    }
    Ok(())
}
