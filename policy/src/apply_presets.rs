//! Adds presets to a policy. What the policy says itself has the last word.

use std::ffi::OsString;

use anyhow::Result;
use common::text::{listed, shown};

use super::Policy;
use super::credential::Search;
use crate::credential::origin_of;
use crate::model::AppliedPreset;
use crate::offer;
use crate::presets::{self, Credential, Preset, Way};
use crate::project::Project;

impl Policy {
    pub(crate) fn add_presets(&mut self, project: &Project, command: &[OsString]) -> Result<()> {
        let wanted = std::mem::take(&mut self.wanted);
        let mut search = Search::new(project, &wanted, command);
        let (mut keyless, mut login_hosts) = (Vec::new(), Vec::new());
        for preset in wanted {
            let (origin, mut hosts) = (origin_of(preset), preset.allow.clone());
            let key = self.add_credential(&mut search, preset, preset)?;
            let mut keys = Vec::from_iter(key.clone());
            // A login that is made inside cannot be told from a stranger's key. A project's files can
            // have a key left out, so that must not open the hosts.
            match &key {
                Some(key) => self.make_exclusive(preset, Some(key))?,
                None if search.has_left_out(preset) => self.make_exclusive(preset, None)?,
                None if preset.login.is_some() => login_hosts.extend(preset.key_hosts()),
                None => keyless.push(preset),
            }
            let credential = key.filter(|name| self.is_for_provider(&search, preset, name));
            for name in &preset.providers {
                let provider = presets::named(name)?;
                if let Some(key) = self.add_credential(&mut search, preset, provider)? {
                    self.make_exclusive(provider, Some(&key))?;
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
            let mut warnings = std::mem::take(&mut search.warnings);
            if keys.is_empty() && preset.registry.is_none() {
                if !search.has_left_out(preset) {
                    hosts.extend(preset.login.iter().flat_map(|login| login.allow.clone()));
                    warnings.push(without_key(preset));
                } else if preset.login.is_some() {
                    warnings.push(format!(
                        "to log in to {} inside instead, unset that key, or remove it from the store",
                        preset.about
                    ));
                }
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
            self.presets.push(AppliedPreset { preset, credential, summary, warnings });
        }
        keyless.retain(|preset| !preset.key_hosts().any(|host| login_hosts.contains(&host)));
        keyless.into_iter().try_for_each(|preset| self.make_exclusive(preset, None))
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
