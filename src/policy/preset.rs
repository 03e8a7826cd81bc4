//! Adds presets to a policy. What the policy says itself has the last word.

use std::env;

use anyhow::{Result, anyhow};
use netpolicy::Pattern;
use secrets::{Name, Placeholder, Spec};

use super::secret::USUAL_TIMEOUT;
use super::{Origin, Policy, Program, Secret, Source};
use crate::message::{listed, shown};
use crate::presets::offer::{self, Way};
use crate::presets::{self, Credential, Preset};
use crate::project::Project;

pub struct Applied {
    pub preset: &'static Preset,
    /// The variable that the program finds its provider's key in, or its placeholder.
    pub credential: Option<Name>,
    /// What it has added, for the user.
    pub summary: String,
    pub warnings: Vec<String>,
}

impl Policy {
    pub(super) fn want(&mut self, preset: &'static Preset) {
        if !self.wanted.iter().any(|own| own.name == preset.name) {
            self.wanted.push(preset);
        }
    }

    pub(super) fn add_presets(&mut self, project: &Project) -> Result<()> {
        for preset in std::mem::take(&mut self.wanted) {
            let origin = origin_of(preset);
            let (mut warnings, mut hosts) = (Vec::new(), preset.allow.clone());
            let key = self.add_credential(project, preset, preset, &mut warnings)?;
            let mut keys = Vec::from_iter(key.clone());
            let credential = key.filter(|name| self.is_for_provider(project, preset, name));
            for name in &preset.providers {
                let provider = presets::named(name)?;
                if let Some(key) = self.add_credential(project, preset, provider, &mut warnings)? {
                    let other = preset
                        .key_variables
                        .get(name)
                        .map(String::as_str)
                        .filter(|_| self.secrets.contains_key(&key));
                    self.set_unless_decided(&origin, other.into_iter().zip([&key.placeholder()]))?;
                    keys.push(key);
                    hosts.extend_from_slice(&provider.allow);
                }
            }
            if keys.is_empty() && preset.registry.is_none() {
                hosts.extend(preset.login.iter().flat_map(|login| login.allow.clone()));
                warnings.push(without_key(preset));
            }
            hosts.iter().try_for_each(|rule| self.allow_once(&origin.holding(rule)))?;
            self.set_unless_decided(
                &origin,
                preset.env.iter().map(|(name, value)| (name.as_str(), value)),
            )?;
            // A team's policy still works for a member who lacks one of its tools.
            match preset
                .registry
                .map(|tool| self.add_registries(project, tool, &origin, &mut warnings))
            {
                Some(Ok(found)) => (hosts, keys) = found,
                Some(Err(error)) => {
                    warnings.push(format!("none of {} is allowed: {error:#}", preset.about))
                }
                None => {}
            }
            let is_offered = self.offer_servers(preset, &mut warnings)?;
            let servers = Vec::from_iter(self.mcp.keys().filter(|_| is_offered));
            let verb = if preset.registry.is_some() { "fetches from" } else { "allows" };
            let (hidden, own): (Vec<_>, _) =
                keys.iter().partition(|name| self.secrets.contains_key(name));
            let parts = [
                (!hosts.is_empty()).then(|| format!("{verb} {}", listed(&hosts))),
                (!hidden.is_empty()).then(|| format!("a placeholder in {}", listed(&hidden))),
                (!own.is_empty()).then(|| format!("{} as [env] gives it", listed(&own))),
                preset.turns_sandbox_off(self.nested).then(|| "its own sandbox is off".into()),
                (!servers.is_empty()).then(|| format!("tools from {}", listed(&servers))),
            ];
            let parts: Vec<_> = parts.into_iter().flatten().collect();
            let summary = if parts.is_empty() { "allows nothing".into() } else { parts.join("; ") };
            self.presets.push(Applied { preset, credential, summary, warnings });
        }
        Ok(())
    }

    /// Returns whether the agent is told of any MCP server.
    fn offer_servers(&mut self, preset: &Preset, warnings: &mut Vec<String>) -> Result<bool> {
        let Some(offer) = preset.mcp.as_ref().filter(|_| !offer::servers(self).is_empty()) else {
            return Ok(false);
        };
        let obstacle = match (&offer.by, &offer.unless) {
            (_, Some(file)) if file.exists() => format!("{} decides on them", shown(file)),
            (Way::Variable(name), _) if name.parse().is_ok_and(|name| self.decides(&name)) => {
                format!("the policy has its own {name}")
            }
            (way, _) => {
                if let Way::Variable(name) = way {
                    self.set_unless_decided(
                        &origin_of(preset),
                        [(&**name, &offer.path())].into_iter(),
                    )?;
                }
                self.texts.insert(offer.file.clone(), offer.text(self)?);
                return Ok(true);
            }
        };
        warnings.push(format!(
            "{} is not told of the run's MCP servers, as {obstacle}\n\
             add each there as http://mcp.sandbox.internal/NAME, and the built-in one with no NAME",
            preset.about
        ));
        Ok(false)
    }

    /// Takes the first that the policy has, else the first in the environment, else in the store.
    fn add_credential(
        &mut self,
        project: &Project,
        agent: &Preset,
        preset: &Preset,
        warnings: &mut Vec<String>,
    ) -> Result<Option<Name>> {
        let named = preset.credentials.iter().map(|own| Ok((own.name.parse()?, own)));
        let mut all: Vec<(Name, &Credential)> =
            named.collect::<Result<_, &str>>().map_err(anyhow::Error::msg)?;
        all.retain(|(name, _)| !self.withholds(name));
        if let Some((name, _)) = all.iter().find(|(name, _)| self.decides(name)) {
            return Ok(Some(name.clone()));
        }
        let mut sources = Vec::new();
        let mut is_redirected = false;
        for (name, own) in all.iter().filter(|(name, _)| is_set(name.as_str())) {
            match self.redirection(project, agent, preset) {
                Some(cause) => {
                    is_redirected = true;
                    warnings.push(format!(
                        "{name} is left out, as {cause} is set and the key may be for that server\n\
                         declare it under [secrets.{name}] with its host, and give the agent that address under [env]"
                    ));
                }
                None => sources.push((name, own, Source::Env(name.clone()))),
            }
        }
        for (name, own) in &all {
            let Some(Some(entry)) = project.state.read_store(|store| store.entry(name))? else {
                continue;
            };
            let is_own = |host: &Pattern| {
                own.hosts.iter().any(|own| own.parse().is_ok_and(|own| host.overlaps(&own)))
            };
            if !entry.hosts.is_empty() && !entry.hosts.iter().any(is_own) {
                warnings.push(format!(
                    "{name} is left out, as it is stored for {} only",
                    listed(&entry.hosts)
                ));
            } else if entry.admits(project.workspace.as_deref()) {
                sources.push((name, own, Source::Store(None)));
            } else if sources.is_empty() {
                warnings.push(format!(
                    "{name} is stored for other projects only: `sandbox secret edit {name} --add-project .` adds this one"
                ));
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
        let spec = Spec {
            hosts: own.hosts.iter().map(|host| host.parse()).collect::<Result<_, _>>()?,
            places: Some(vec![place.parse().map_err(|error| anyhow!("{error}"))?]),
            placeholder: Placeholder::Lookalike,
            ..Spec::new(name.clone())
        };
        self.secrets
            .insert(name.clone(), Secret { spec, source: origin_of(preset).holding(source) });
        Ok(Some(name.clone()))
    }

    /// The variable or the setting that sends `agent` to some other server than `provider`'s.
    fn redirection(&self, project: &Project, agent: &Preset, provider: &Preset) -> Option<String> {
        let value = |name: &String| {
            let own = self.set.iter().find(|(own, _)| own.as_str() == name);
            own.map(|(_, text)| text.value.clone()).or_else(|| env::var(name).ok())
        };
        let variables =
            provider.redirected_by.iter().filter_map(|name| Some((name.clone(), value(name)?)));
        let mut all = variables.chain(presets::addresses(project, agent, provider));
        all.find(|(_, address)| !provider.is_own(address)).map(|(cause, _)| cause)
    }

    /// A key that the policy declares or passes may be for a gateway.
    fn is_for_provider(&self, project: &Project, preset: &Preset, name: &Name) -> bool {
        let is_own = |host: &Pattern| {
            preset.allow.iter().any(|own| own.parse().is_ok_and(|own| host.covers(&own)))
        };
        match self.secrets.get(name).filter(|secret| !secret.spec.hosts.is_empty()) {
            Some(secret) => secret.spec.hosts.iter().any(is_own),
            None => self.redirection(project, preset, preset).is_none(),
        }
    }

    pub(super) fn set_unless_decided<'a>(
        &mut self,
        origin: &Origin,
        variables: impl Iterator<Item = (&'a str, &'a String)>,
    ) -> Result<()> {
        for (name, value) in variables {
            let name: Name = name.parse().map_err(|error| anyhow!("{name}: {error}"))?;
            if !self.decides(&name) {
                self.set.insert(name, origin.holding(value.clone()));
            }
        }
        Ok(())
    }

    /// Whether it says what this variable holds inside.
    pub(super) fn decides(&self, name: &Name) -> bool {
        self.secrets.contains_key(name)
            || self.set.contains_key(name)
            || self.pass.iter().any(|own| own.value == *name) && is_set(name.as_str())
    }
}

fn origin_of(preset: &Preset) -> Origin {
    Origin::Flag(format!("preset {}", preset.name))
}

fn is_set(variable: &str) -> bool {
    env::var_os(variable).is_some_and(|value| !value.is_empty())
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

fn without_key(preset: &Preset) -> String {
    let about = &preset.about;
    match (&preset.login, preset.credentials.first()) {
        (Some(login), _) => format!(
            "no key for {about}, so you can log in inside, where the agent can read that login\nsafer: {}",
            login.safer
        ),
        (None, Some(Credential { name, .. })) => {
            format!("no key for {about}: export {name}, or run `sandbox secret set {name}`")
        }
        (None, None) => format!(
            "no key for {about}: export your provider's, such as OPENAI_API_KEY, or store it with `sandbox secret set`"
        ),
    }
}
