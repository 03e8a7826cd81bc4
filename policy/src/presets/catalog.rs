//! The format of the files in `presets/`, and the presets that are built in.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use launcher::GENERATED_DIR;
use serde::Deserialize;
use serde_json::Value;

use super::login::Login;
use super::setup::{Conversations, Copied, Moved, SettingsFile};
use crate::project::Project;

macro_rules! texts {
    ($($name:literal)*) => { [$(($name, include_str!(concat!("../../../presets/", $name, ".toml")))),*] };
}

/// The name and the text of each preset.
const TEXTS: &[(&str, &str)] = &texts!(
    "aider" "anthropic" "aws" "cargo" "claude" "codex" "deepseek" "gcloud" "gemini" "github" "google" "groq" "mistral"
    "npm" "openai" "opencode" "opencode-api" "openrouter" "pip" "xai"
);

/// One file of `presets/`.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Preset {
    /// The file's name without `.toml`, as `--preset` takes it.
    #[serde(skip)]
    pub name: &'static str,
    /// What messages call the agent or the service, such as "Claude Code".
    pub about: String,
    /// The name of the agent's program, and then that of its package. Keep them on one line,
    /// because the presets' texts are searched for a command before any is parsed.
    pub(crate) commands: Vec<String>,
    /// Network rules.
    pub(crate) allow: Vec<String>,
    /// The package tool whose settings on the host name the hosts and the tokens.
    pub(crate) registry: Option<PackageTool>,
    /// For an agent that works with several services: their presets. Each is added if the user has
    /// its key.
    providers: Vec<String>,
    /// By provider, the only variable that the agent takes that provider's key from.
    pub(crate) key_variables: BTreeMap<String, String>,
    /// The providers whose key the agent puts in the query, and not in the provider's usual header.
    pub(crate) key_in_query: Vec<String>,
    /// The keys that the program accepts, in the order that it prefers them. A run gets one.
    pub(crate) credentials: Vec<Credential>,
    /// What else a user can do who has no key for any provider.
    pub(crate) without_key: Option<String>,
    /// The programs that the agent downloads if they are not on `PATH`. It cannot do that inside.
    pub(crate) downloads: Vec<Download>,
    /// Variables that hold the service's address. If one names another server, the user's key is
    /// probably meant for that server.
    base_url_variables: Vec<String>,
    /// Variables that make the program use another service when they are true.
    backend_switch_variables: Vec<String>,
    /// The agent whose settings files can send its key to another server too.
    pub(crate) agent: Option<Agent>,
    /// How the user logs in inside, if there is no key.
    pub login: Option<Login>,
    /// The cloud whose credentials, buckets and services the preset adds.
    pub(crate) cloud: Option<CloudProvider>,
    /// Variables that hold no secret and are copied from outside, unless the policy or a preset defines them.
    pub(crate) pass: Vec<String>,
    /// Variables to set, unless the policy defines them.
    pub(crate) env: BTreeMap<String, String>,
    /// How git reaches the service.
    pub git: Option<GitServer>,
    /// Whether `env` disables the agent's built-in sandbox, which could not start inside this one.
    disables_inner_sandbox: bool,
    /// The agent's own directory, relative to the home.
    pub directory: PathBuf,
    /// The variables with which the user can move that directory on the host.
    moved: Vec<Moved>,
    /// The entries of the host's `directory` that are visible, read-only, with their tokens masked. An
    /// entry that starts with `~/` lies elsewhere in the home. `NAME/*` shows the entries of `NAME` one
    /// by one, and leaves `NAME` itself writable. `*.md` shows those with that ending.
    pub show: Vec<String>,
    /// More such entries, which hold only what the agent has downloaded. No token is looked for there,
    /// except in key files.
    pub show_downloads: Vec<String>,
    /// The entries that are known to stay out, each with what to tell the user.
    pub not_shown: BTreeMap<String, String>,
    /// The directories that the agent writes to, so that it gets copies of the user's files there.
    pub copies: Vec<Copied>,
    /// The names of the instruction files that the agent reads in a project, and in `directory`.
    pub instructions: Vec<String>,
    /// Whether the agent also reads them in each directory above the project.
    pub reads_instructions_above: bool,
    /// Where the agent keeps its conversations.
    pub conversations: Option<Conversations>,
    /// An argument that disables the agent's built-in sandbox, and outranks a project's settings.
    pub(crate) argument_unless_nested: Option<String>,
    /// The agent's settings files in the private home.
    pub settings: Vec<SettingsFile>,
    /// How the agent learns of the run's MCP servers.
    pub(crate) mcp: Option<McpOffer>,
}

/// A key that a program accepts.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Credential {
    /// The variable that holds the key.
    pub name: String,
    /// The hosts that may get the key.
    pub hosts: Vec<String>,
    /// The headers that may carry the key.
    pub headers: Vec<String>,
    /// A program that prints the key. It is run if no key is in the environment or the store.
    #[serde(default)]
    pub command: Vec<String>,
}

/// A program that an agent needs.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Download {
    pub program: String,
    /// The system's package that has it.
    pub package: String,
    /// Where the agent keeps its own copy, from the home.
    pub to: PathBuf,
}

/// A service that git reaches over HTTPS, with the preset's key.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GitServer {
    /// The scheme and the host, with no `/` after them.
    pub url: String,
    /// The starts of other URLs of the service. git replaces each with `url` and a `/`.
    pub instead_of: Vec<String>,
    /// The credential helper for `url`. The key's placeholder replaces `{placeholder}`.
    pub helper: String,
}

/// A cloud that `compile/clouds.rs` knows.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CloudProvider {
    Aws,
    Google,
}

/// A package tool whose settings can be read. Each has a module in `registry/`.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PackageTool {
    Cargo,
    Npm,
    Pip,
}

/// An agent whose settings can be read. Each has a module in `redirect/`.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Agent {
    Aider,
    Claude,
    Codex,
    Gemini,
    Opencode,
}

/// The generated file that lists the run's MCP servers in an agent's own format.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct McpOffer {
    /// The generated file's name. The file is JSON, or one line of TOML if its name says so.
    pub(crate) file: String,
    /// The key that holds the servers by name.
    pub(crate) table: String,
    /// The other keys of a JSON file.
    #[serde(default)]
    pub(crate) beside: BTreeMap<String, Value>,
    /// The entry of one server. The values `{url}`, `{seconds}` and `{milliseconds}` are filled in.
    pub(crate) server: BTreeMap<String, Value>,
    /// The fields of a server in the user's own settings that go into its entry as they are.
    #[serde(default)]
    pub(crate) keep: Vec<String>,
    /// How such a server's settings refer to variables.
    #[serde(default)]
    pub(crate) expansion: Expansion,
    /// How the agent gets the file.
    pub by: Delivery,
    /// If the host has this file, no offer is made, because the agent would refuse to start with it.
    pub(crate) unless: Option<PathBuf>,
}

/// The references that an agent expands in the settings of an MCP server.
#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Expansion {
    #[default]
    None,
    /// `${NAME}` and `${NAME:-default}`
    Braces,
    /// Those, and `$NAME`
    Dollar,
    /// `{env:NAME}` and `{file:PATH}`
    Tags,
}

/// How an agent gets the file that lists the MCP servers.
#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Delivery {
    /// In its first argument. The file's path replaces `{path}`, and its text replaces `{text}`.
    Argument(String),
    /// In a variable that holds the file's path.
    Variable(String),
    /// Through a symbolic link from this path in the home to the file's directory.
    Link(PathBuf),
}

/// A name is not that of a preset.
#[derive(Debug, thiserror::Error)]
#[error("no preset has this name; there are {}", names().join(", "))]
pub struct UnknownPreset;

impl Preset {
    /// Whether the preset disables the agent's built-in sandbox under this value of `nested`.
    pub(crate) fn disables_builtin_sandbox(&self, nested: bool) -> bool {
        self.disables_inner_sandbox
            || !nested && self.settings.iter().any(|file| !file.unless_nested.is_empty())
    }

    /// Where the host has the file that the agent finds inside at `from_home`.
    pub fn on_host(&self, project: &Project, from_home: &Path) -> PathBuf {
        super::setup::on_host(project, &self.moved, from_home)
    }

    /// Whether the variable `name` holds one of the preset's keys, or says where they go.
    pub fn decides_on_key(&self, name: &str) -> bool {
        self.credentials.iter().any(|credential| credential.name == name)
            || self.redirecting_variables().any(|variable| variable == name)
    }

    /// The hosts that may get one of the preset's keys.
    pub(crate) fn key_hosts(&self) -> impl Iterator<Item = &String> {
        self.credentials.iter().flat_map(|credential| &credential.hosts)
    }

    /// Whether a URL or a host's name leads to one of the [key hosts](Self::key_hosts).
    pub(crate) fn is_key_host(&self, address: &str) -> bool {
        let authority =
            address.trim().trim_start_matches("https://").split('/').next().unwrap_or_default();
        self.key_hosts().any(|host| host.eq_ignore_ascii_case(authority.trim_end_matches(":443")))
    }

    /// The variables that can send the preset's key to another server.
    pub(crate) fn redirecting_variables(&self) -> impl Iterator<Item = &String> {
        self.base_url_variables.iter().chain(&self.backend_switch_variables)
    }

    /// Whether the variable `name` sends the key to another server when it holds `value`.
    pub(crate) fn is_redirected_by(&self, name: &String, value: &str) -> bool {
        if self.backend_switch_variables.contains(name) {
            return ["1", "true", "yes", "on"].contains(&&*value.trim().to_lowercase());
        }
        self.base_url_variables.contains(name)
            && !value.trim().is_empty()
            && !self.is_key_host(value)
    }

    pub(crate) fn providers(&self) -> impl Iterator<Item = &'static Self> {
        self.providers.iter().filter_map(|name| named(name))
    }

    /// This preset, and then each of its providers.
    pub(crate) fn with_providers(&'static self) -> impl Iterator<Item = &'static Self> {
        [self].into_iter().chain(self.providers())
    }
}

impl McpOffer {
    /// The generated file's path inside the sandbox.
    pub(crate) fn path(&self) -> String {
        format!("{GENERATED_DIR}/{}", self.file)
    }
}

pub fn names() -> Vec<&'static str> {
    TEXTS.iter().map(|(name, _)| *name).collect()
}

pub fn named(name: &str) -> Option<&'static Preset> {
    names().iter().position(|known| *known == name).map(parsed)
}

/// The presets of agents.
pub fn agents() -> impl Iterator<Item = &'static Preset> {
    names().into_iter().filter_map(named).filter(|preset| preset.agent.is_some())
}

/// Each preset that has a `[login]`, with that.
pub fn with_login() -> impl Iterator<Item = (&'static Preset, &'static Login)> {
    names()
        .into_iter()
        .filter_map(named)
        .filter_map(|preset| Some((preset, preset.login.as_ref()?)))
}

/// The presets that have `word` on their `commands` line. This searches the text, so that a run of
/// any other command parses no preset.
pub fn mentioning(word: &str) -> impl Iterator<Item = &'static Preset> {
    let quoted = format!("\"{word}\"");
    let mentions_word = move |&index: &usize| {
        let commands = TEXTS[index].1.lines().find(|line| line.starts_with("commands ="));
        commands.is_some_and(|line| line.contains(&quoted))
    };
    (0..TEXTS.len()).filter(mentions_word).map(parsed)
}

fn parsed(index: usize) -> &'static Preset {
    static PARSED: [OnceLock<Preset>; TEXTS.len()] = [const { OnceLock::new() }; TEXTS.len()];
    let (name, text) = TEXTS[index];
    PARSED[index]
        .get_or_init(|| Preset { name, ..toml::from_str(text).expect("a test reads every preset") })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_preset_parses_and_names_only_presets_that_exist() {
        for name in names() {
            let preset = named(name).unwrap();
            assert_eq!(preset.providers().count(), preset.providers.len(), "{name}");
            for command in &preset.commands {
                assert!(mentioning(command).any(|found| found.name == name), "{command}");
            }
        }
    }
}
