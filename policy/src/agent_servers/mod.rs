//! The MCP servers in the user's own settings for an agent, which the gateway offers once the user has agreed.
//!
//! `definition.rs` reads one server in any agent's format, and `keys.rs` takes its keys out. `consent.rs` keeps
//! the user's answers. `compile/agent_servers.rs` turns each accepted server into a connection.

mod consent;
mod definition;
mod keys;
mod modules;
mod runners;
mod unusable;

use std::fmt;
use std::path::{Path, PathBuf};

use common::text::{comma_separated, escape, shell_words};
use netpolicy::Rule;
use serde_json::Value;

use crate::presets::Preset;
use crate::presets::setup::HostSettings;
use crate::project::Project;

pub use consent::{Consent, ConsentError};
pub(crate) use definition::{Definition, Transport};
pub use unusable::Unusable;

/// One server in the user's settings.
pub struct AgentServer {
    /// Its name there.
    pub name: String,
    /// The settings file.
    pub file: PathBuf,
    /// What sandbox would do with it, or why it cannot be offered.
    pub offer: Result<Offer, Unusable>,
}

/// A server that the gateway can offer. It is displayed as what the user would agree to.
pub struct Offer {
    pub(crate) definition: Definition,
    /// The user's answer so far.
    pub consent: Consent,
}

/// Reads the servers that the agent of `preset` would start outside, in this project.
pub(crate) fn find(
    project: &Project,
    preset: &'static Preset,
    files: &[HostSettings],
) -> Vec<AgentServer> {
    let Some(format) = &preset.mcp else { return Vec::new() };
    let mut servers = Vec::<AgentServer>::new();
    for (rules, HostSettings { path, table, .. }) in preset.settings.iter().zip(files) {
        let Some(table) = table.as_ref().ok().filter(|_| rules.has_servers) else { continue };
        let of_project = |directory: &Path| {
            let projects = table.get(rules.by_project.as_ref()?)?;
            Some((
                projects.get(directory.to_str()?)?.get(&format.table)?,
                Some(directory.to_owned()),
            ))
        };
        let own =
            of_project(&project.directory).or_else(|| of_project(project.workspace.as_ref()?));
        for (entries, scope) in
            table.get(&format.table).map(|all| (all, None)).into_iter().chain(own)
        {
            for (name, entry) in entries.as_object().into_iter().flatten() {
                servers.retain(|earlier| earlier.name != *name);
                if entry["enabled"] != Value::Bool(false) {
                    let offer =
                        Definition::read(project, format, name, entry, path).map(|definition| {
                            Offer {
                                consent: Consent::read(
                                    &project.state,
                                    preset,
                                    name,
                                    scope.as_deref(),
                                    &definition,
                                ),
                                definition,
                            }
                        });
                    servers.push(AgentServer { name: name.clone(), file: path.clone(), offer });
                }
            }
        }
    }
    servers
}

impl Offer {
    /// Whether the server is a command that runs in a sandbox of its own, and so has its own network rules.
    pub fn has_own_sandbox(&self) -> bool {
        matches!(self.definition.transport, Transport::Local { .. })
            && !self.definition.keys.is_empty()
    }

    /// The files of an accepted server that runs in the agent's sandbox.
    pub fn files_for_agent(&self) -> &[PathBuf] {
        let is_inside = self.consent.is_accepted() == Some(true) && !self.has_own_sandbox();
        if is_inside { &self.definition.read } else { &[] }
    }

    /// The hosts that the server's settings name, and those that the user has added.
    pub(crate) fn hosts(&self) -> Vec<Rule> {
        self.definition.hosts.iter().cloned().chain(self.consent.added_rules()).collect()
    }
}

impl fmt::Display for Offer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Definition { transport, keys, packages, read, .. } = &self.definition;
        let without_keys = |text: &str| {
            keys.iter()
                .rev()
                .fold(text.to_owned(), |text, key| text.replace(&key.name.placeholder(), "<key>"))
        };
        let mut parts = Vec::new();
        match transport {
            Transport::Remote { url, .. } => writeln!(f, "{}", escape(&without_keys(url)))?,
            Transport::Local { words, variables } => {
                let settings = variables.iter().map(|(name, value)| format!("{name}={value}"));
                writeln!(
                    f,
                    "{}",
                    shell_words(&Vec::from_iter(
                        settings.chain(words.clone()).map(|word| without_keys(&word))
                    ))
                )?;
                let (place, who) = match self.has_own_sandbox() {
                    true => ("runs in a sandbox of its own", "it"),
                    false => ("runs in the agent's sandbox", "it and the agent"),
                };
                let mut rights =
                    Vec::from_iter(listed("reach", self.hosts().iter().map(Rule::to_string)));
                rights.extend(
                    packages
                        .iter()
                        .map(|preset| format!("fetch from {}'s registries", preset.name)),
                );
                rights.extend(listed(
                    "read",
                    read.iter().map(|path| common::text::escape_path(path)),
                ));
                parts.push(place.to_owned());
                parts.extend(
                    (!rights.is_empty()).then(|| format!("{who} may {}", rights.join(", and "))),
                );
            }
        }
        let variables =
            Vec::from_iter(keys.iter().filter_map(|key| key.source.as_deref()).map(escape));
        parts.push(match (keys.is_empty(), variables.is_empty()) {
            (true, _) => "it has no key".into(),
            (false, true) => "its key stays outside".into(),
            (false, false) => {
                format!("its key, from {}, stays outside", comma_separated(&variables))
            }
        });
        f.write_str(&parts.join("; "))
    }
}

/// A verb and its objects, if there are any.
fn listed(verb: &str, objects: impl Iterator<Item = String>) -> Option<String> {
    let objects = Vec::from_iter(objects);
    (!objects.is_empty()).then(|| format!("{verb} {}", objects.join(", ")))
}
