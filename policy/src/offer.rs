//! Tells an agent of the run's MCP servers, in a file that ends with the run.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use common::mcp::BUILTIN;
use launcher::GENERATED_DIR;
use netpolicy::Host;
use serde_json::Value;

use crate::model::Policy;
use crate::presets::{Offer, Way, agent_in};

/// The agent waits this much longer than the gateway, as a person may be fetching a key for it.
const SPARE_TIME: Duration = Duration::from_secs(30 * 60);

impl Offer {
    pub fn path(&self) -> String {
        format!("{GENERATED_DIR}/{}", self.file)
    }

    pub fn text(&self, policy: &Policy) -> Result<String> {
        let server = |name: &str| {
            let own = policy.mcp.get(name).map(|own| own.timeout.0).unwrap_or_default();
            let seconds = (policy.approvals.timeout.0 + own + SPARE_TIME).as_secs();
            let path = if name == BUILTIN { "" } else { name };
            let filled = self.server.iter().map(|(key, value)| match value.as_str() {
                Some("{url}") => (key, format!("http://{}/{path}", Host::GATEWAY).into()),
                Some("{seconds}") => (key, seconds.into()),
                Some("{milliseconds}") => (key, (seconds * 1000).into()),
                _ => (key, value.clone()),
            });
            (name.to_owned(), Value::from_iter(filled))
        };
        let servers = Value::from_iter(servers(policy).into_iter().map(server));
        if self.file.ends_with(".toml") {
            let inline = toml::Value::try_from(&servers)?;
            return Ok(format!("{}={inline}", self.table));
        }
        let fields = self.beside.clone().into_iter().chain([(self.table.clone(), servers)]);
        Ok(serde_json::to_string_pretty(&Value::from_iter(fields))?)
    }
}

/// The names that an agent knows them by.
pub fn servers(policy: &Policy) -> Vec<&str> {
    let builtin = policy.approvals.builtin_tools.then_some(BUILTIN);
    policy.mcp.keys().map(String::as_str).chain(builtin).collect()
}

/// Each offer that the run makes, with its preset's name.
pub fn offers(policy: &Policy) -> impl Iterator<Item = (&'static str, &'static Offer)> {
    let all =
        policy.presets.iter().filter_map(|own| Some((&*own.preset.name, own.preset.mcp.as_ref()?)));
    all.filter(|(_, offer)| policy.texts.contains_key(&offer.file))
}

/// The command with its agent's argument, and a warning for each agent that cannot be given one.
pub fn with_servers(policy: &Policy, command: &[OsString]) -> (Vec<OsString>, Vec<String>) {
    let (mut words, mut warnings) = (command.to_vec(), Vec::new());
    let agent = agent_in(command);
    for (name, offer) in offers(policy) {
        let Way::Argument(argument) = &offer.by else { continue };
        let argument = argument.replace("{path}", &offer.path());
        match agent.filter(|(preset, _)| preset.name == name) {
            Some((_, at)) => {
                words.insert(at + 1, argument.replace("{text}", &policy.texts[&offer.file]).into())
            }
            None if policy.mcp.is_empty() => {}
            None => warnings.push(format!(
                "the command is not {name} itself, so {name} is not told of the servers under [mcp]\n\
                 start it inside as: {name} {}",
                argument.replace("{text}", &format!("\"$(cat {})\"", offer.path()))
            )),
        }
    }
    (words, warnings)
}

/// The two links, each with its target, that lead from `link` to the sandbox's own files. The first
/// stays in the private home, and leads nowhere in a run without the second.
pub fn links(name: &str, link: PathBuf) -> [(PathBuf, PathBuf); 2] {
    let between = Path::new("/run").join(format!("sandbox-{name}"));
    [(link, between.clone()), (between, GENERATED_DIR.into())]
}
