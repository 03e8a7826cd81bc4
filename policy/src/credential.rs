//! Picks a preset's key, and keeps its hosts from taking anybody else's.

use std::cell::OnceCell;
use std::env;
use std::ffi::OsString;

use anyhow::{Result, anyhow};
use common::text::listed;
use netpolicy::Pattern;
use secrets::{Name, Placeholder, SecretSpec};

use super::{Policy, Program, Secret, Source};
use crate::model::{USUAL_TIMEOUT, is_set};
use crate::origin::Origin;
use crate::presets::redirect::Redirects;
use crate::presets::{Credential, Preset};
use crate::project::Project;

/// The search for the keys of a run's presets and their providers.
pub(crate) struct Search<'a> {
    /// The caller takes them after each preset.
    pub warnings: Vec<String>,
    /// The keys that may be for another server. No preset gets one of these.
    left_out: Vec<Name>,
    project: &'a Project,
    command: &'a [OsString],
    /// The run's presets. The settings of each are read only if one of its keys is at hand.
    presets: Vec<(&'static Preset, OnceCell<Result<Redirects>>)>,
}

impl<'a> Search<'a> {
    pub fn new(project: &'a Project, presets: &[&'static Preset], command: &'a [OsString]) -> Self {
        let presets = presets.iter().map(|&preset| (preset, OnceCell::new())).collect();
        Self { warnings: Vec::new(), left_out: Vec::new(), project, command, presets }
    }

    /// Whether a key that `preset` takes was left out.
    pub fn has_left_out(&self, preset: &'static Preset) -> bool {
        self.left_out.iter().any(|key| takers(preset, key).next().is_some())
    }

    fn leave_out(&mut self, name: &Name, doubt: Doubt) {
        if self.left_out.contains(name) {
            return;
        }
        self.left_out.push(name.clone());
        let why = match doubt {
            Doubt::Redirected(cause) => format!(
                "{cause} is set and the key may be for that server\n\
                 declare it under [secrets.{name}] with its host, and give the agent that address under [env]"
            ),
            Doubt::Unreadable(error) => format!(
                "the agent's settings may name another server for it: {error}\n\
                 mend that, or say where the key goes: --secret {name}@HOST"
            ),
        };
        self.warnings.push(format!("{name} is left out, as {why}"));
    }
}

/// Why a key may not be for its provider's hosts.
enum Doubt {
    /// By this variable or setting.
    Redirected(String),
    Unreadable(String),
}

/// Those of a preset and its providers that take `key`.
fn takers(preset: &'static Preset, key: &Name) -> impl Iterator<Item = &'static Preset> {
    let takes = |own: &&Preset| own.credentials.iter().any(|own| own.name == key.as_str());
    preset.with_providers().filter(takes)
}

impl Policy {
    /// Takes the first that the policy has, else the first in the environment, else in the store.
    /// `preset` is `agent` itself, or one of its providers.
    pub(crate) fn add_credential(
        &mut self,
        search: &mut Search<'_>,
        agent: &Preset,
        preset: &Preset,
    ) -> Result<Option<Name>> {
        let project = search.project;
        let named = preset.credentials.iter().map(|own| Ok((own.name.parse()?, own)));
        let mut all: Vec<(Name, &Credential)> =
            named.collect::<Result<_, &str>>().map_err(anyhow::Error::msg)?;
        all.retain(|(name, _)| !self.withholds(name));
        if let Some((name, _)) = all.iter().find(|(name, _)| self.decides(name)) {
            return Ok(Some(name.clone()));
        }
        let (mut sources, mut is_redirected) = (Vec::new(), false);
        for (name, own) in all.iter().filter(|(name, _)| is_set(name.as_str())) {
            match self.doubt(search, name) {
                Some(doubt) => {
                    search.leave_out(name, doubt);
                    is_redirected = true;
                }
                None => sources.push((name, own, Source::Env(name.clone()))),
            }
        }
        for (name, own) in &all {
            let Some(entry) = project.stored(name)? else {
                if sources.is_empty() && project.is_stored_anywhere(name)? {
                    search.warnings.push(format!(
                        "{name} is stored for other projects only: `sandbox secret edit {name} --add-project .` adds this one"
                    ));
                }
                continue;
            };
            let is_own = |host: &Pattern| {
                own.hosts.iter().any(|own| own.parse().is_ok_and(|own| host.overlaps(&own)))
            };
            if !entry.hosts.is_empty() && !entry.hosts.iter().any(is_own) {
                search.warnings.push(format!(
                    "{name} is left out, as it is stored for {} only",
                    listed(&entry.hosts)
                ));
            } else if let Some(doubt) =
                entry.hosts.is_empty().then(|| self.doubt(search, name)).flatten()
            {
                search.leave_out(name, doubt);
            } else {
                sources.push((name, own, Source::Store(None)));
            }
        }
        // Such a program would print the variable that has just been left out, or that a connection keeps.
        let commands = all
            .iter()
            .filter(|_| !is_redirected && all.len() == preset.credentials.len())
            .filter_map(|(name, own)| Some((name, own, program(project, own)?)));
        let Some((name, own, source)) = sources.into_iter().chain(commands).next() else {
            return Ok(None);
        };
        let place = if agent.key_in_query.contains(&preset.name) {
            "query".into()
        } else {
            format!("header:{}", own.header)
        };
        let spec = SecretSpec {
            hosts: own.hosts.iter().map(|host| host.parse()).collect::<Result<_, _>>()?,
            places: Some(vec![place.parse().map_err(|error| anyhow!("{error}"))?]),
            placeholder: Placeholder::Lookalike,
            ..SecretSpec::new(name.clone())
        };
        self.secrets.insert(
            name.clone(),
            Secret { spec, source: origin_of(preset).holding(source), is_shared: false },
        );
        Ok(Some(name.clone()))
    }

    /// Has `provider`'s hosts refuse every credential but the run's own, unless the policy says otherwise.
    pub(crate) fn make_exclusive(&mut self, provider: &Preset, key: Option<&Name>) -> Result<()> {
        // A real key that [env] lets in would be refused like a stranger's.
        if key.is_some_and(|name| self.secrets.get(name).is_none_or(|secret| secret.is_shared)) {
            return Ok(());
        }
        for host in provider.key_hosts() {
            let host = host.parse()?;
            self.exclusive_hosts.extend((!self.exclusive_hosts.contains(&host)).then_some(host));
        }
        Ok(())
    }

    /// A key that the policy declares or passes may be for a gateway.
    pub(crate) fn is_for_provider(&self, search: &Search<'_>, agent: &Preset, name: &Name) -> bool {
        let is_own = |host: &Pattern| {
            agent.key_hosts().any(|own| own.parse().is_ok_and(|own| host.covers(&own)))
        };
        match self.secrets.get(name).filter(|secret| !secret.spec.hosts.is_empty()) {
            Some(secret) => secret.spec.hosts.iter().any(is_own),
            None => self.doubt(search, name).is_none(),
        }
    }

    /// One preset's doubt holds for all, as they would put the key in the same variable.
    fn doubt(&self, search: &Search<'_>, key: &Name) -> Option<Doubt> {
        search.presets.iter().find_map(|(agent, redirects)| {
            let read = || crate::presets::redirect::read(search.project, agent, search.command);
            takers(agent, key).find_map(|provider| {
                if let Some(variable) = self.redirecting_variable(provider) {
                    return Some(Doubt::Redirected(variable.clone()));
                }
                match redirects.get_or_init(read) {
                    Ok(redirects) => redirects.cause(provider, key.as_str()).map(Doubt::Redirected),
                    Err(error) => Some(Doubt::Unreadable(format!("{error:#}"))),
                }
            })
        })
    }

    fn redirecting_variable<'a>(&self, provider: &'a Preset) -> Option<&'a String> {
        provider.redirected_by.iter().chain(&provider.switched_by).find(|name| {
            let set = self.set.iter().find(|(own, _)| own.as_str() == *name);
            let value = set.map(|(_, text)| text.value.clone()).or_else(|| env::var(name).ok());
            value.is_some_and(|value| provider.is_redirected_by(name, &value))
        })
    }
}

/// Only if it is installed. Where it may be run from is checked with any other secret's command.
fn program(project: &Project, credential: &Credential) -> Option<Source> {
    let (name, arguments) = credential.command.split_first()?;
    project.program(name.as_ref())?;
    Some(Source::Command(Program {
        path: name.into(),
        arguments: arguments.into(),
        refresh: None,
        timeout: USUAL_TIMEOUT,
        optional: true,
    }))
}

pub(crate) fn origin_of(preset: &Preset) -> Origin {
    Origin::Flag(format!("preset {}", preset.name))
}
