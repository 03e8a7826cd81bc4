//! Adds the selected presets to a policy. What the policy says itself has the last word.

use std::path::{Path, PathBuf};

use common::mcp::BUILTIN;
use common::paths;
use secrets::Name;

use super::credentials::{KeySearch, PresetError, make_exclusive};
use super::{agent_servers, clouds, registries};
use crate::agent_servers::find;
use crate::applied_preset::{AppliedPreset, PresetSummary};
use crate::flags::Flags;
use crate::model::Policy;
use crate::origin::Origin;
use crate::parse::parse;
use crate::presets::setup::HostSettings;
use crate::presets::{Delivery, Login, Preset, agent_in};
use crate::project::Project;
use crate::warning::Warning;
use crate::{mcp_offer, system};

/// The command in `flags` can point an agent at another server with its arguments.
pub fn apply(policy: &mut Policy, project: &Project, flags: &Flags) -> Result<(), PresetError> {
    let selected = policy.selected_presets.clone();
    let mut search = KeySearch::new(project, &selected, &flags.command);
    // An agent's MCP server can select one more, to be downloaded with.
    while let Some(&preset) = policy.selected_presets.get(policy.presets.len()) {
        let key = search.add_key(policy, preset, preset)?;
        make_exclusive(policy, preset, key.as_ref())?;
        let applied = apply_preset(policy, project, flags, &mut search, preset, key)?;
        policy.presets.push(applied);
    }
    for preset in std::mem::take(&mut policy.selected_presets) {
        for name in &preset.pass {
            if let Some(value) = system::nonempty_variable(name) {
                policy.set_default(&Origin::Preset(preset.name), name, &value.to_string_lossy())?;
            }
        }
    }
    Ok(())
}

/// Adds the connection `name`, and no other, from the settings of `preset`'s agent.
pub fn add_agent_server(
    policy: &mut Policy,
    project: &Project,
    preset: &'static Preset,
    name: &str,
) {
    let mut servers = find(project, preset, &host_settings(policy, project, preset));
    servers.retain(|server| server.name == name);
    agent_servers::add(policy, preset, &mut servers);
}

fn host_settings(policy: &Policy, project: &Project, preset: &Preset) -> Vec<HostSettings> {
    let writable = policy.writable_paths();
    let paths = preset.settings.iter().map(|settings| preset.on_host(project, &settings.file));
    paths.map(|path| HostSettings::read(project, &writable, path)).collect()
}

/// Adds all of a preset besides its own key, which the caller has looked for.
fn apply_preset(
    policy: &mut Policy,
    project: &Project,
    flags: &Flags,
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
    let mut may_log_in = false;
    if keys.is_empty() && preset.registry.is_none() && preset.cloud.is_none() {
        // A key that was left out does not open the login, because a project's own files can cause that.
        match (&preset.login, search.has_left_out(preset)) {
            (Some(login), false) => {
                hosts.extend_from_slice(&login.allow);
                match granted_login(policy, project, login) {
                    Some(file) => {
                        warnings.push(Warning::LoginGranted { about: &preset.about, file })
                    }
                    None => {
                        add_login(policy, &origin, login)?;
                        may_log_in = true;
                    }
                }
            }
            (Some(_), true) => warnings.push(Warning::KeyPreventsLogin { about: &preset.about }),
            (None, false) => warnings.push(no_key_warning(preset)),
            (None, true) => {}
        }
    }
    let is_the_command =
        agent_in(&flags.command).is_some_and(|(agent, _)| agent.name == preset.name);
    for download in preset.downloads.iter().filter(|_| is_the_command) {
        let (program, package) = (&download.program, &download.package);
        if project.program(program.as_ref()).is_none()
            && !preset.on_host(project, &download.to).join(program).is_file()
        {
            warnings.push(Warning::ProgramNeeded { about: &preset.about, program, package });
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
    if let Some(provider) = preset.cloud {
        let added = clouds::add(policy, project, preset, provider, &mut warnings)?;
        (hosts, keys) = (added.names, added.secrets);
    }
    let host_settings = host_settings(policy, project, preset);
    // Like the personal policy, the user's own servers must not widen a pinned policy.
    let mut servers = if flags.use_personal_policy() {
        find(project, preset, &host_settings)
    } else {
        Vec::new()
    };
    agent_servers::add(policy, preset, &mut servers);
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
    Ok(AppliedPreset { preset, credential, may_log_in, host_settings, servers, summary, warnings })
}

/// The user's own login file, if a grant shows it. Look-alikes in that file would log the user out.
fn granted_login(policy: &Policy, project: &Project, login: &Login) -> Option<PathBuf> {
    let (real, file) = (
        |path: &Path| paths::resolve_partly(path).0.real,
        project.state.home.join(&login.files.first()?.file),
    );
    let mut grants = policy.read.iter().chain(&policy.write);
    grants
        .any(|grant| file.starts_with(&grant.value) || real(&file).starts_with(real(&grant.value)))
        .then_some(file)
}

/// The hosts of a login take its own tokens, and no others.
fn add_login(policy: &mut Policy, origin: &Origin, login: &Login) -> Result<(), PresetError> {
    for host in &login.hosts {
        let host = parse(host)?;
        if !policy.exclusive_hosts.contains(&host) {
            policy.exclusive_hosts.push(host);
        }
    }
    for (name, value) in
        if system::has_browser() { &login.with_browser } else { &login.without_browser }
    {
        policy.set_default(origin, name, value)?;
    }
    Ok(())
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
    let Some(offer) =
        preset.mcp.as_ref().filter(|_| !mcp_offer::server_names(policy, preset).is_empty())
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
    let text = mcp_offer::file_text(offer, policy, preset)?;
    policy.generated_files.insert(offer.file.clone(), text);
    Ok(mcp_offer::server_names(policy, preset)
        .into_iter()
        .filter(|name| *name != BUILTIN)
        .map(Into::into)
        .collect())
}

fn no_key_warning(preset: &'static Preset) -> Warning {
    let about = &preset.about;
    match preset.credentials.first() {
        Some(credential) => Warning::NoKey { about, name: &credential.name },
        None => Warning::NoProviderKey { about, otherwise: preset.without_key.as_deref() },
    }
}
