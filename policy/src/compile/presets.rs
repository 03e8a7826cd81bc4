//! Adds the selected presets to a policy. What the policy says itself has the last word.

use std::ffi::OsString;

use secrets::Name;

use super::credentials::{KeySearch, PresetError, make_exclusive};
use super::registries;
use crate::applied_preset::{AppliedPreset, PresetSummary};
use crate::mcp_offer;
use crate::model::Policy;
use crate::origin::Origin;
use crate::parse::parse;
use crate::presets::{Delivery, Preset};
use crate::project::Project;
use crate::warning::Warning;

/// `command` is the run's. Its arguments can point an agent at another server.
pub fn apply(
    policy: &mut Policy,
    project: &Project,
    command: &[OsString],
) -> Result<(), PresetError> {
    let selected = std::mem::take(&mut policy.selected_presets);
    let mut search = KeySearch::new(project, &selected, command);
    let (mut keyless, mut login_hosts) = (Vec::new(), Vec::new());
    for preset in selected {
        let key = search.add_key(policy, preset, preset)?;
        // A preset's hosts accept only the run's own key, unless the user is to log in inside: the
        // proxy cannot tell such a login from a stranger's key. A key that was left out does not
        // open the hosts, because a project's own files can cause that.
        match &key {
            Some(key) => make_exclusive(policy, preset, Some(key))?,
            None if search.has_left_out(preset) => make_exclusive(policy, preset, None)?,
            None if preset.login.is_some() => login_hosts.extend(preset.key_hosts()),
            None => keyless.push(preset),
        }
        let applied = apply_preset(policy, project, &mut search, preset, key)?;
        policy.presets.push(applied);
    }
    for preset in keyless {
        if !preset.key_hosts().any(|host| login_hosts.contains(&host)) {
            make_exclusive(policy, preset, None)?;
        }
    }
    Ok(())
}

/// Adds all of a preset besides its own key, which the caller has looked for.
fn apply_preset(
    policy: &mut Policy,
    project: &Project,
    search: &mut KeySearch<'_>,
    preset: &'static Preset,
    key: Option<Name>,
) -> Result<AppliedPreset, PresetError> {
    let origin = Origin::Preset(preset.name);
    let (mut hosts, mut keys) = (preset.allow.clone(), Vec::from_iter(key.clone()));
    let credential = key.filter(|key| search.is_for_provider(policy, preset, key));
    for provider in preset.providers() {
        if let Some(key) = add_provider_key(policy, search, preset, provider)? {
            keys.push(key);
            hosts.extend_from_slice(&provider.allow);
        }
    }

    let mut warnings = search.take_warnings();
    if keys.is_empty() && preset.registry.is_none() {
        if !search.has_left_out(preset) {
            hosts.extend(preset.login.iter().flat_map(|login| login.allow.clone()));
            warnings.push(no_key_warning(preset));
        } else if preset.login.is_some() {
            warnings.push(Warning::KeyPreventsLogin { about: &preset.about });
        }
    }
    for rule in &hosts {
        policy.ensure_allow_rule(&origin, rule)?;
    }
    for (name, value) in &preset.env {
        policy.set_default(&origin, name, value)?;
    }
    if let Some(tool) = preset.registry {
        match registries::add(policy, project, tool, &origin, &mut warnings) {
            Ok(added) => (hosts, keys) = (added.hosts, added.tokens),
            // A team's policy must still work for a member who lacks one of its tools.
            Err(cause) => warnings.push(Warning::RegistriesUnknown { about: &preset.about, cause }),
        }
    }
    let mcp_servers = offer_servers(policy, preset, &mut warnings)?;

    let (placeholders, from_env) =
        keys.into_iter().partition(|key| policy.secrets.contains_key(key));
    let disables_builtin_sandbox = preset.disables_builtin_sandbox(policy.nested);
    let summary = PresetSummary {
        preset,
        hosts,
        placeholders,
        from_env,
        disables_builtin_sandbox,
        mcp_servers,
    };
    Ok(AppliedPreset { preset, credential, summary, warnings })
}

/// Gives an agent the key of one of its providers, if the user has such a key.
fn add_provider_key(
    policy: &mut Policy,
    search: &mut KeySearch<'_>,
    agent: &'static Preset,
    provider: &'static Preset,
) -> Result<Option<Name>, PresetError> {
    let Some(key) = search.add_key(policy, agent, provider)? else { return Ok(None) };
    make_exclusive(policy, provider, Some(&key))?;
    // The agent may look for this key under another name than the user has it.
    if let Some(variable) = agent.key_variables.get(provider.name)
        && policy.secrets.contains_key(&key)
    {
        policy.set_default(&Origin::Preset(agent.name), variable, &key.placeholder())?;
    }
    Ok(Some(key))
}

/// Adds the generated file that tells the agent of the run's MCP servers. Returns the names of the
/// servers under `[mcp]` that the agent is told of.
fn offer_servers(
    policy: &mut Policy,
    preset: &'static Preset,
    warnings: &mut Vec<Warning>,
) -> Result<Vec<String>, PresetError> {
    let Some(offer) = preset.mcp.as_ref().filter(|_| !mcp_offer::server_names(policy).is_empty())
    else {
        return Ok(Vec::new());
    };
    let about = &preset.about;
    if let Some(file) = offer.unless.as_ref().filter(|file| file.exists()) {
        warnings.push(Warning::McpManagedByFile { about, file: file.clone() });
        return Ok(Vec::new());
    }
    if let Delivery::Variable(variable) = &offer.by {
        if policy.defines(&parse(variable)?) {
            warnings.push(Warning::McpVariableTaken { about, variable });
            return Ok(Vec::new());
        }
        policy.set_default(&Origin::Preset(preset.name), variable, &offer.path())?;
    }
    let text = mcp_offer::file_text(offer, policy)?;
    policy.generated_files.insert(offer.file.clone(), text);
    Ok(policy.mcp.keys().cloned().collect())
}

fn no_key_warning(preset: &'static Preset) -> Warning {
    let about = &preset.about;
    match (&preset.login, preset.credentials.first()) {
        (Some(login), _) => Warning::LoginInside { about, safer: &login.safer },
        (None, Some(credential)) => Warning::NoKey { about, name: &credential.name },
        (None, None) => Warning::NoProviderKey { about },
    }
}
