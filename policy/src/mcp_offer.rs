//! Tells an agent of the run's MCP servers.
//!
//! The servers are listed in a generated file, which ends with the run. They cannot go into the
//! agent's own settings, because runs with different policies share a private home.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use common::mcp::BUILTIN;
use launcher::GENERATED_DIR;
use netpolicy::Host;
use serde_json::{Map, Value};

use crate::applied_preset::AppliedPreset;
use crate::mcp::Connection;
use crate::model::Policy;
use crate::presets::{Delivery, McpOffer, Preset, agent_in};
use crate::warning::Warning;

/// The agent waits this much longer than the gateway, because the user may be fetching a key.
const EXTRA_TIMEOUT: Duration = Duration::from_secs(30 * 60);

/// Returns the command with the arguments that tell its agent of the servers and disable its built-in
/// sandbox. Also returns a warning for each agent that needs the first, and is not the command itself.
pub fn add_to_command(policy: &Policy, command: &[OsString]) -> (Vec<OsString>, Vec<Warning>) {
    let (mut words, mut warnings) = (command.to_vec(), Vec::new());
    let agent = agent_in(command);
    for (name, offer) in offers(policy) {
        let Delivery::Argument(template) = &offer.by else { continue };
        let argument =
            |text: &str| template.replace("{path}", &offer.path()).replace("{text}", text);
        match agent.filter(|(preset, _)| preset.name == name) {
            Some((_, index)) => {
                words.insert(index + 1, argument(&policy.generated_files[&offer.file]).into());
            }
            None if policy.mcp.is_empty() => {}
            None => warnings.push(Warning::McpArgumentNotPassed {
                agent: name,
                argument: argument(&format!("\"$(cat {})\"", offer.path())),
            }),
        }
    }
    if let Some((preset, index)) = agent
        && let Some(argument) = preset.argument_unless_nested.as_ref().filter(|_| !policy.nested)
        && policy.presets.iter().any(|applied| applied.preset.name == preset.name)
    {
        words.insert(index + 1, argument.into());
    }
    (words, warnings)
}

/// Each offer that the run makes, with the name of its preset.
pub fn offers(policy: &Policy) -> impl Iterator<Item = (&'static str, &'static McpOffer)> {
    policy
        .presets
        .iter()
        .filter_map(|applied| Some((applied.preset.name, applied.preset.mcp.as_ref()?)))
        .filter(|(_, offer)| policy.generated_files.contains_key(&offer.file))
}

/// The two symbolic links, each with its target, that lead from `link` to the generated files.
///
/// The first link stays in the private home after the run. The second is under `/run` and does not,
/// so the first leads nowhere in a run that makes no offer.
pub fn links(preset_name: &str, link: PathBuf) -> [(PathBuf, PathBuf); 2] {
    let between = Path::new("/run").join(format!("sandbox-{preset_name}"));
    [(link, between.clone()), (between, GENERATED_DIR.into())]
}

/// The gateway's names for the servers that the agent of `preset` gets.
pub(crate) fn server_names<'a>(policy: &'a Policy, preset: &Preset) -> Vec<&'a str> {
    let builtin = policy.approvals.builtin_tools.then_some(BUILTIN);
    let is_for_it = |connection: &Connection| {
        connection.from_agent.as_ref().is_none_or(|own| own.preset.name == preset.name)
    };
    let names = policy.mcp.iter().filter(|(_, connection)| is_for_it(connection));
    names.map(|(name, _)| name.as_str()).chain(builtin).collect()
}

/// The text of the generated file that lists the servers.
pub(crate) fn file_text(
    offer: &McpOffer,
    policy: &Policy,
    preset: &Preset,
) -> Result<String, toml::ser::Error> {
    let entries = server_names(policy, preset).into_iter().map(|name| entry(offer, policy, name));
    let servers = Value::from_iter(entries);
    if offer.file.ends_with(".toml") {
        return Ok(format!("{}={}", offer.table, toml::Value::try_from(&servers)?));
    }
    let fields = offer.beside.clone().into_iter().chain([(offer.table.clone(), servers)]);
    Ok(format!("{:#}", Value::from_iter(fields)))
}

/// The entry of each of the user's own servers that the agent gets, after the names that lead to it.
pub fn own_servers(policy: &Policy, applied: &AppliedPreset) -> Vec<([String; 2], Value)> {
    let Some(offer) = &applied.preset.mcp else { return Vec::new() };
    let names = applied.summary.mcp_servers.iter();
    let own = names.filter(|name| policy.mcp[*name].from_agent.is_some());
    let entries = own.map(|name| entry(offer, policy, name));
    entries.map(|(name, entry)| ([offer.table.clone(), name], entry)).collect()
}

/// The name under which the agent knows a server, and the server's entry.
fn entry(offer: &McpOffer, policy: &Policy, name: &str) -> (String, Value) {
    let mut entry = server_entry(offer, policy, name);
    let Some(own) = policy.mcp.get(name).and_then(|connection| connection.from_agent.as_ref())
    else {
        return (name.into(), entry.into());
    };
    // The agent goes on deciding about its own server's tools, under the name that its permissions use.
    entry.retain(|field, _| !offer.keep.contains(field));
    entry.extend(own.kept.clone());
    (own.name.clone(), entry.into())
}

/// Fills in the preset's template for one server.
fn server_entry(offer: &McpOffer, policy: &Policy, name: &str) -> Map<String, Value> {
    let timeout = policy.mcp.get(name).map(|connection| connection.timeout.0).unwrap_or_default();
    let seconds = (policy.approvals.timeout.0 + timeout + EXTRA_TIMEOUT).as_secs();
    let path = if name == BUILTIN { "" } else { name };
    Map::from_iter(offer.server.clone().into_iter().map(|(key, value)| match value.as_str() {
        Some("{url}") => (key, format!("http://{}/{path}", Host::GATEWAY).into()),
        Some("{seconds}") => (key, seconds.into()),
        Some("{milliseconds}") => (key, (seconds * 1000).into()),
        _ => (key, value),
    }))
}
