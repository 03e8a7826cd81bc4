//! Finds the user's key for a preset, and keeps the preset's hosts from accepting anybody else's.
//!
//! A key in `ANTHROPIC_API_KEY` need not be Anthropic's: if the user points the agent at a gateway,
//! it is the gateway's, and must not go to Anthropic. Such a key is *left out* of the run.

use std::cell::OnceCell;
use std::env;
use std::ffi::OsString;
use std::sync::Arc;

use netpolicy::Pattern;
use secrets::{Name, Placeholder, SecretSpec};

use crate::model::Policy;
use crate::origin::{ErrorAt, Origin};
use crate::parse::{ParseError, parse};
use crate::presets::redirect::{self, RedirectError, Redirects};
use crate::presets::{Credential, Preset};
use crate::project::Project;
use crate::secret::{Program, Secret, Source};
use crate::store_dir::StoreError;
use crate::system::nonempty_variable;
use crate::warning::Warning;

/// Why a preset cannot be applied. All but `Store` mean a mistake in the preset's own file.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum PresetError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    InvalidValue(#[from] ParseError),
    #[error(transparent)]
    InvalidRule(#[from] ErrorAt<ParseError>),
    #[error(transparent)]
    InvalidOffer(#[from] toml::ser::Error),
}

/// The search for the keys of a run's presets and of their providers.
pub struct KeySearch<'a> {
    project: &'a Project,
    command: &'a [OsString],
    presets: Vec<PresetSettings>,
    /// The keys that may be for another server. No preset gets one of these.
    left_out: Vec<Name>,
    warnings: Vec<Warning>,
}

/// One of the run's presets, and what its agent's settings on the host say. Those are read only if
/// one of the agent's keys is found.
struct PresetSettings {
    preset: &'static Preset,
    redirects: OnceCell<Result<Redirects, Arc<RedirectError>>>,
}

/// Why a key may not be meant for its provider's hosts.
enum Doubt {
    /// This variable or setting names another server.
    Redirected(String),
    /// The agent's settings cannot be read.
    Unreadable(Arc<RedirectError>),
}

/// One of the variables that a preset can take its key from.
struct Candidate {
    name: Name,
    credential: &'static Credential,
}

impl<'a> KeySearch<'a> {
    pub fn new(project: &'a Project, presets: &[&'static Preset], command: &'a [OsString]) -> Self {
        let unread = |&preset| PresetSettings { preset, redirects: OnceCell::new() };
        let presets = presets.iter().map(unread).collect();
        Self { project, command, presets, left_out: Vec::new(), warnings: Vec::new() }
    }

    /// The warnings that have come up since the last call.
    pub fn take_warnings(&mut self) -> Vec<Warning> {
        std::mem::take(&mut self.warnings)
    }

    /// Whether a key that `preset` or one of its providers would take was left out.
    pub fn has_left_out(&self, preset: &'static Preset) -> bool {
        self.left_out.iter().any(|key| presets_taking(preset, key).next().is_some())
    }

    /// Finds a key for `provider`, which is `agent` itself or one of its providers, and returns the
    /// key's name. A key that the policy defines comes first. Otherwise a secret is added, from the
    /// environment, else from the store, else from a program such as `gh auth token`.
    pub fn add_key(
        &mut self,
        policy: &mut Policy,
        agent: &Preset,
        provider: &'static Preset,
    ) -> Result<Option<Name>, PresetError> {
        let mut candidates = Vec::new();
        for credential in &provider.credentials {
            candidates.push(Candidate { name: parse(&credential.name)?, credential });
        }
        candidates.retain(|candidate| !policy.withholds(&candidate.name));
        if let Some(defined) = candidates.iter().find(|candidate| policy.defines(&candidate.name)) {
            return Ok(Some(defined.name.clone()));
        }

        // A program would print the very key that an MCP connection withholds, or that is left out.
        let mut may_run_program = candidates.len() == provider.credentials.len();
        // Every candidate is checked even after a find, so that each doubtful key is left out.
        let mut found = None;
        for candidate @ Candidate { name, .. } in &candidates {
            if nonempty_variable(name.as_str()).is_none() {
                continue;
            } else if self.leave_out_if_in_doubt(policy, name) {
                may_run_program = false;
            } else {
                found.get_or_insert((candidate, Source::Env(name.clone())));
            }
        }
        for candidate @ Candidate { name, credential } in &candidates {
            if let Some(entry) = self.project.stored(name)? {
                if self.accepts_stored(policy, name, credential, entry.hosts) {
                    found.get_or_insert((candidate, Source::Store(None)));
                }
            } else if found.is_none() && self.project.is_stored_anywhere(name)? {
                self.warnings.push(Warning::KeyOfOtherProjects(name.clone()));
            }
        }
        if found.is_none() && may_run_program {
            let with_program = |candidate| Some((candidate, self.program(candidate)?));
            found = candidates.iter().find_map(with_program);
        }

        let Some((candidate, source)) = found else { return Ok(None) };
        let source = Origin::Preset(provider.name).holding(source);
        let secret = Secret::new(candidate.spec(agent, provider)?, source);
        policy.secrets.insert(candidate.name.clone(), secret);
        Ok(Some(candidate.name.clone()))
    }

    /// Whether a key is meant for the agent's own provider. A key that the policy declares or passes
    /// in may be for a gateway.
    pub fn is_for_provider(&self, policy: &Policy, agent: &Preset, name: &Name) -> bool {
        let covers_key_host = |host: &Pattern| {
            agent.key_hosts().flat_map(|text| text.parse()).any(|key_host| host.covers(&key_host))
        };
        match policy.secrets.get(name).filter(|secret| !secret.spec.hosts.is_empty()) {
            Some(secret) => secret.spec.hosts.iter().any(covers_key_host),
            None => self.doubt(policy, name).is_none(),
        }
    }

    /// Whether a key that is stored for `hosts` can serve as `credential`. Stored hosts settle whose
    /// key it is. With none, the agent's settings decide.
    fn accepts_stored(
        &mut self,
        policy: &Policy,
        name: &Name,
        credential: &Credential,
        hosts: Vec<Pattern>,
    ) -> bool {
        if hosts.is_empty() {
            return !self.leave_out_if_in_doubt(policy, name);
        }
        let mut key_hosts = credential.hosts.iter().flat_map(|text| text.parse());
        let overlaps = key_hosts.any(|key_host| hosts.iter().any(|host| host.overlaps(&key_host)));
        if !overlaps {
            self.warnings.push(Warning::KeyOfOtherHosts { name: name.clone(), hosts });
        }
        overlaps
    }

    /// Returns true if the key is left out. The user is warned once for each key.
    fn leave_out_if_in_doubt(&mut self, policy: &Policy, name: &Name) -> bool {
        let Some(doubt) = self.doubt(policy, name) else { return false };
        if !self.left_out.contains(name) {
            let name = name.clone();
            self.left_out.push(name.clone());
            self.warnings.push(match doubt {
                Doubt::Redirected(setting) => Warning::KeyRedirected { name, setting },
                Doubt::Unreadable(cause) => Warning::KeyMayBeRedirected { name, cause },
            });
        }
        true
    }

    /// A doubt from any of the run's presets holds for all of them, because they would put the key
    /// in the same variable.
    fn doubt(&self, policy: &Policy, key: &Name) -> Option<Doubt> {
        self.presets.iter().find_map(|PresetSettings { preset, redirects }| {
            let read = || redirect::read(self.project, preset, self.command).map_err(Arc::new);
            presets_taking(preset, key).find_map(|provider| {
                if let Some(variable) = redirecting_variable(policy, provider) {
                    return Some(Doubt::Redirected(variable.clone()));
                }
                match redirects.get_or_init(read) {
                    Ok(redirects) => redirects.cause(provider, key.as_str()).map(Doubt::Redirected),
                    Err(error) => Some(Doubt::Unreadable(error.clone())),
                }
            })
        })
    }

    /// The program that prints the key, if it is installed. Whether it is safe to run is checked
    /// later, as for any secret's command.
    fn program(&self, candidate: &Candidate) -> Option<Source> {
        let (name, arguments) = candidate.credential.command.split_first()?;
        self.project.program(name.as_ref())?;
        Some(Source::Command(Program { optional: true, ..Program::new(name.into(), arguments) }))
    }
}

impl Candidate {
    /// The key goes only to its provider's hosts, and only where the agent puts it.
    fn spec(&self, agent: &Preset, provider: &Preset) -> Result<SecretSpec, ParseError> {
        let places = match agent.key_in_query.iter().any(|name| name == provider.name) {
            true => vec![parse("query")?],
            false => {
                let headers = self.credential.headers.iter();
                headers.map(|name| parse(&format!("header:{name}"))).collect::<Result<_, _>>()?
            }
        };
        Ok(SecretSpec {
            hosts: self
                .credential
                .hosts
                .iter()
                .map(|host| parse(host))
                .collect::<Result<_, _>>()?,
            places: Some(places),
            placeholder: Placeholder::Lookalike,
            ..SecretSpec::new(self.name.clone())
        })
    }
}

/// Makes the hosts of `provider` refuse every credential but the run's own `key`, unless the policy
/// says `exclusive = false` for that key.
pub fn make_exclusive(
    policy: &mut Policy,
    provider: &Preset,
    key: Option<&Name>,
) -> Result<(), ParseError> {
    // A key that is no secret is a real key that [env] lets in. It would be refused like a stranger's.
    if key.is_some_and(|name| policy.secrets.get(name).is_none_or(|secret| secret.is_shared)) {
        return Ok(());
    }
    for host in provider.key_hosts() {
        let host = parse(host)?;
        if !policy.exclusive_hosts.contains(&host) {
            policy.exclusive_hosts.push(host);
        }
    }
    Ok(())
}

/// Those of a preset and its providers that take a key from the variable `key`.
fn presets_taking(preset: &'static Preset, key: &Name) -> impl Iterator<Item = &'static Preset> {
    let is_key = |credential: &Credential| credential.name == key.as_str();
    preset.with_providers().filter(move |preset| preset.credentials.iter().any(is_key))
}

/// A variable, set under `[env]` or else on the host, that sends `provider`'s key to another server.
fn redirecting_variable<'a>(policy: &Policy, provider: &'a Preset) -> Option<&'a String> {
    provider.redirecting_variables().find(|variable| {
        let in_policy = policy.set.iter().find(|(name, _)| name.as_str() == *variable);
        let value =
            in_policy.map(|(_, text)| text.value.clone()).or_else(|| env::var(variable).ok());
        value.is_some_and(|value| provider.is_redirected_by(variable, &value))
    })
}
