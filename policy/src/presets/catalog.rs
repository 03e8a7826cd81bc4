//! What known agents and services need, as the files in `presets/` describe it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::OnceLock;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::Value;

macro_rules! texts {
    ($($name:literal)*) => { [$(($name, include_str!(concat!("../../../presets/", $name, ".toml")))),*] };
}

const TEXTS: [(&str, &str); 17] = texts!(
    "aider" "anthropic" "cargo" "claude" "codex" "deepseek" "gemini" "github" "google" "groq" "mistral"
    "npm" "openai" "opencode" "openrouter" "pip" "xai"
);

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Preset {
    #[serde(skip)]
    pub name: String,
    pub about: String,
    /// The names of the agent's program and of its package.
    pub commands: Vec<String>,
    pub allow: Vec<String>,
    /// The tool whose settings name the hosts and the tokens.
    pub registry: Option<Tool>,
    /// Presets that are added if their key is at hand.
    pub providers: Vec<String>,
    /// By provider, the only variable that the agent takes its key from.
    pub key_variables: BTreeMap<String, String>,
    /// The providers whose key the agent puts in the query, and not in their header.
    pub key_in_query: Vec<String>,
    /// Alternatives, in the order that the program itself prefers.
    pub credentials: Vec<Credential>,
    /// Variables that hold an address. If it is another server's, a key beside it is meant for that.
    pub redirected_by: Vec<String>,
    /// Variables that, when they are true, have the key sent to another service.
    pub switched_by: Vec<String>,
    /// Whose settings can do the same.
    pub agent: Option<Agent>,
    /// For when no credential is at hand.
    pub login: Option<Login>,
    pub env: BTreeMap<String, String>,
    /// Whether `env` turns off a sandbox of the agent's own, which could not start.
    pub inner_sandbox: bool,
    /// The agent's own, from the home.
    pub directory: PathBuf,
    /// What is visible of the host's `directory`, read-only. `NAME/*` leaves `NAME` itself writable.
    pub show: Vec<String>,
    pub settings: Vec<Settings>,
    /// How the agent learns of the run's MCP servers.
    pub mcp: Option<Offer>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Credential {
    pub name: String,
    pub hosts: Vec<String>,
    pub header: String,
    /// Prints it, when no alternative is in the environment or the store.
    #[serde(default)]
    pub command: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Login {
    pub allow: Vec<String>,
    pub safer: String,
}

/// A JSON or TOML file of the private home. A dot in a key leads into a table.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub file: PathBuf,
    /// The keys that are copied from the host's file. Any other could hold a credential.
    pub carry: Vec<String>,
    pub set: BTreeMap<String, Value>,
    /// Turns the agent's own sandbox off. With `nested`, these keys are carried instead.
    pub unless_nested: BTreeMap<String, Value>,
    /// Set in a run with a credential, whose name replaces `{credential}`. The last 20 characters of
    /// its placeholder replace `{end}`.
    pub with_key: BTreeMap<String, Value>,
    /// Set in a run with a credential, for good.
    pub after_key: BTreeMap<String, Value>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Tool {
    Cargo,
    Npm,
    Pip,
}

/// An agent whose settings can be read.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Agent {
    Aider,
    Claude,
    Codex,
    Gemini,
    Opencode,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Offer {
    /// Its name among the sandbox's own files. It is JSON, or one line of TOML.
    pub file: String,
    /// The key that holds the servers by name.
    pub(crate) table: String,
    /// What a JSON file has besides.
    #[serde(default)]
    pub(crate) beside: BTreeMap<String, Value>,
    /// One server. The values `{url}`, `{seconds}` and `{milliseconds}` are filled in.
    pub(crate) server: BTreeMap<String, Value>,
    pub by: Way,
    /// A file of the host's with which the agent would refuse to start.
    pub unless: Option<PathBuf>,
}

/// How the agent comes by the file.
#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Way {
    /// Its first argument, in which the file's `{path}` or `{text}` stands.
    Argument(String),
    /// A variable with the file's path.
    Variable(String),
    /// A link from the home to the file's directory.
    Link(PathBuf),
}

impl Preset {
    pub fn turns_sandbox_off(&self, nested: bool) -> bool {
        self.inner_sandbox
            || !nested && self.settings.iter().any(|own| !own.unless_nested.is_empty())
    }

    /// Whether a URL or a host's name leads to one of the hosts that get its key.
    pub fn is_own(&self, address: &str) -> bool {
        let authority =
            address.trim().trim_start_matches("https://").split('/').next().unwrap_or_default();
        self.key_hosts().any(|host| host.eq_ignore_ascii_case(authority.trim_end_matches(":443")))
    }

    /// Whether a variable with this value has the key sent to another server.
    pub fn is_redirected_by(&self, name: &String, value: &str) -> bool {
        match self.switched_by.contains(name) {
            true => ["1", "true", "yes", "on"].contains(&&*value.trim().to_lowercase()),
            false => {
                self.redirected_by.contains(name) && !value.trim().is_empty() && !self.is_own(value)
            }
        }
    }

    /// This preset, and then each of its providers.
    pub fn with_providers(&self) -> impl Iterator<Item = &Self> {
        [self].into_iter().chain(self.providers.iter().filter_map(|name| named(name).ok()))
    }

    pub fn key_hosts(&self) -> impl Iterator<Item = &String> {
        self.credentials.iter().flat_map(|credential| &credential.hosts)
    }
}

pub fn names() -> [&'static str; TEXTS.len()] {
    TEXTS.map(|(name, _)| name)
}

pub fn named(name: &str) -> Result<&'static Preset> {
    let index = names().iter().position(|own| *own == name);
    index
        .map(parsed)
        .with_context(|| format!("no preset has this name; there are {}", names().join(", ")))
}

/// Those that have `word` on the line of their commands, so that most runs parse none.
pub(super) fn mentioning(word: &str) -> impl Iterator<Item = &'static Preset> {
    let quoted = format!("\"{word}\"");
    let commands =
        |index: usize| TEXTS[index].1.lines().find(|line| line.starts_with("commands ="));
    let has_it = move |&index: &usize| commands(index).is_some_and(|line| line.contains(&quoted));
    (0..TEXTS.len()).filter(has_it).map(parsed)
}

fn parsed(index: usize) -> &'static Preset {
    static PARSED: [OnceLock<Preset>; TEXTS.len()] = [const { OnceLock::new() }; TEXTS.len()];
    let (name, text) = TEXTS[index];
    PARSED[index].get_or_init(|| Preset {
        name: name.into(),
        ..toml::from_str(text).expect("a test reads every preset")
    })
}
