//! What is valid, but probably not what the user meant.

use std::path::PathBuf;
use std::sync::Arc;

use common::text::{comma_separated, escape_path};
use netpolicy::{HostName, Pattern, Rule, Target};
use secrets::Name;

use crate::origin::Origin;
use crate::presets::redirect::RedirectError;
use crate::presets::registry::RegistryError;
use crate::rule_mistake::RuleMistake;
use crate::settings::ReadError;
use crate::store::describe::Unusable;

/// Something that the user should know about a policy. No warning stops a run.
#[derive(Clone, Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum Warning {
    // The personal policy.
    #[error("your personal policy {} is left out, as --policy-sha256 pins the policy", escape_path(.0))]
    PersonalPolicyLeftOut(PathBuf),
    #[error("{origin}: {} does not exist on this machine, so it is not granted", escape_path(.path))]
    GrantMissing { origin: Origin, path: PathBuf },

    // Network rules.
    #[error("{origin}: {mistake}")]
    MistakenRule { origin: Origin, mistake: RuleMistake },
    #[error("{origin}: \"{rule}\" has no effect: deny has \"{deny}\"")]
    RuleDenied { origin: Origin, rule: Rule, deny: Rule },
    #[error("{origin}: \"{rule}\" has no effect: \"{broader}\" already allows all of it")]
    RuleRedundant { origin: Origin, rule: Rule, broader: Rule },

    // Secrets.
    #[error(
        "{origin}: no rule allows {host}, so {name} cannot reach it: add it to allow under [network]"
    )]
    SecretHostNotAllowed { origin: Origin, name: Name, host: Pattern },
    #[error(
        "your variable {0} is used, and not the stored {0} with its scope and limits: unset it to use that"
    )]
    VariableShadowsStore(Name),
    #[error(
        "{origin}: {name} is not stored for all of {}: a policy cannot widen a stored secret; see `sandbox secret show {name}`",
        comma_separated(.excess)
    )]
    WiderThanStored { origin: Origin, name: Name, excess: Vec<String> },
    #[error("{origin}: {unusable}")]
    StoredSecretUnusable { origin: Origin, unusable: Unusable },
    #[error(
        "{origin}: the policy picks the address of {host}, and no public CA need vouch for it: {name} goes to whoever is there"
    )]
    PinnedHostUnverified { origin: Origin, name: Name, host: HostName },

    // MCP connections.
    #[error("{origin}: nothing of {server} is picked: add tools = {{ NAME = \"allow\" }}")]
    EmptyAllowlist { origin: Origin, server: String },
    #[error(
        "{origin}: the command can reach {target} itself, without the secret of {server} but past its tools: add it to deny under [network]"
    )]
    ServerReachableDirectly { origin: Origin, server: String, target: Target },
    #[error("{origin}: {name} is not stored for {target}, so {server} cannot get it")]
    SecretNotForServer { origin: Origin, server: String, name: Name, target: Target },
    #[error("{origin}: {server} can reach no host of {name}: add one to its allow")]
    ServerCannotUseSecret { origin: Origin, server: String, name: Name },

    // The keys of presets. `about` is the name of an agent or a service, such as "Claude Code".
    #[error("{} is granted, so the command can read your login to {about}\nto keep it outside, remove that grant and log in once inside", escape_path(.file))]
    LoginGranted { about: &'static str, file: PathBuf },
    #[error(
        "the preset {preset} allows no host by itself: name buckets or services under [{preset}] in the policy, or add --allow HOST"
    )]
    NothingOfCloud { preset: &'static str },
    #[error(
        "your AWS credentials are left out, as AWS_ENDPOINT_URL or your profile's endpoint_url is not a URL: correct it, or set endpoint under [aws]"
    )]
    BadAwsEndpoint,
    #[error("no key for {about}: export {name}, or run `sandbox secret set {name}`")]
    NoKey { about: &'static str, name: &'static str },
    #[error(
        "no key for {about}: export your provider's, such as OPENAI_API_KEY, or store it with `sandbox secret set`{}",
        String::from_iter(.otherwise.map(|hint| format!("\n{hint}")))
    )]
    NoProviderKey { about: &'static str, otherwise: Option<&'static str> },
    #[error(
        "{about} needs {program}, and cannot download it inside: install the package {package} outside"
    )]
    ProgramNeeded { about: &'static str, program: &'static str, package: &'static str },
    #[error("to log in to {about} inside instead, unset that key, or remove it from the store")]
    KeyPreventsLogin { about: &'static str },
    #[error(
        "{name} is left out, as {setting} is set and the key may be for that server\n\
         declare it under [secrets.{name}] with its host, and give the agent that address under [env]"
    )]
    KeyRedirected { name: Name, setting: String },
    #[error(
        "{name} is left out, as the agent's settings may name another server for it: {cause}\n\
         mend that, or say where the key goes: --secret {name}@HOST"
    )]
    KeyMayBeRedirected { name: Name, cause: Arc<RedirectError> },
    #[error(
        "{0} is stored for other projects only: `sandbox secret edit {0} --add-project .` adds this one"
    )]
    KeyOfOtherProjects(Name),
    #[error("{name} is left out, as it is stored for {} only", comma_separated(.hosts))]
    KeyOfOtherHosts { name: Name, hosts: Vec<Pattern> },

    // Package registries.
    #[error("none of {about} is allowed: {cause}")]
    RegistriesUnknown { about: &'static str, cause: Arc<RegistryError> },
    #[error("{name} goes to {host} over plain HTTP, as it does outside")]
    TokenOverPlainHttp { name: Name, host: Pattern },

    // Telling an agent of the run's MCP servers.
    #[error(
        "{about} is not told of the run's MCP servers, as {} decides on them\n{ADD_BY_HAND}",
        escape_path(.file)
    )]
    McpManagedByFile { about: &'static str, file: PathBuf },
    #[error(
        "{about} is not told of the run's MCP servers, as the policy has its own {variable}\n{ADD_BY_HAND}"
    )]
    McpVariableTaken { about: &'static str, variable: &'static str },
    #[error(
        "sandbox does not start {agent} itself, so it cannot give {agent} the run's MCP servers\n\
         to get them, start it inside as: {agent} {argument}"
    )]
    McpArgumentNotPassed { agent: &'static str, argument: String },

    // `sandbox init`.
    #[error("{0}")]
    LockFileUnreadable(Arc<ReadError>),
    #[error("the lock files name {found} hosts, of which {offered} are offered")]
    TooManyLockedHosts { found: usize, offered: usize },
}

const ADD_BY_HAND: &str =
    "add each there as http://mcp.sandbox.internal/NAME, and the built-in one with no NAME";
