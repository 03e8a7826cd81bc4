//! The settings of a run, once files, presets and flags have been merged.

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, anyhow};
use common::Interval;
use common::door::NAME;
use jiff::Timestamp;
use launcher::observe;
use lens::otlp::Endpoint;
use lens::retention::Retention;
use netpolicy::{Effect, Rule};
use secrets::redact::Rules;
use secrets::store::Entry;
use secrets::{Name, SecretSpec};

use crate::hide::HideRule;
use crate::mcp::{self, Server};
use crate::origin::{Located, Origin};
use crate::pattern::PathPattern;
use crate::presets::Preset;

/// Contents by real path.
pub type Files = BTreeMap<PathBuf, Vec<u8>>;

/// Long enough to type a passphrase or touch a key.
pub(crate) const USUAL_TIMEOUT: Interval = Interval(Duration::from_secs(60));

/// Paths are absolute, and not yet resolved.
#[derive(Default)]
pub struct Policy {
    pub file: Option<PathBuf>,
    /// Whether the file was named with `--policy`, and so needs no trust.
    pub named: bool,
    /// The bytes of every file that was read for it.
    pub files: Files,
    pub read: Vec<Located<PathBuf>>,
    pub write: Vec<Located<PathBuf>>,
    pub sockets: Vec<Located<PathBuf>>,
    pub devices: Vec<Located<PathBuf>>,
    pub limits: launcher::Limits,
    pub lens: LogSettings,
    pub approvals: Approvals,
    pub hide: Vec<HideRule>,
    pub unhide: Vec<PathPattern>,
    pub without_toolchains: bool,
    /// Whether the command may make namespaces and mounts of its own.
    pub nested: bool,
    pub pass: Vec<Located<Name>>,
    pub set: BTreeMap<Name, Located<String>>,
    pub network: netpolicy::Policy,
    /// Keys of `files`.
    pub ca_files: Vec<PathBuf>,
    /// With those that [`Policy::withholds`].
    pub secrets: BTreeMap<Name, Secret>,
    /// The presets' hosts that accept no credential but the run's own.
    pub exclusive_hosts: Vec<netpolicy::Pattern>,
    pub mcp: BTreeMap<String, mcp::Connection>,
    /// Only in the run of a connection's command.
    pub served: Option<McpServerRun>,
    pub redaction: Redaction,
    /// What presets add to the sandbox's own files, by name.
    pub texts: BTreeMap<String, String>,
    /// The files that presets have taken tokens from.
    pub token_files: Vec<PathBuf>,
    pub presets: Vec<AppliedPreset>,
    /// The program of an agent that the run starts, as it was typed.
    pub agent: Option<OsString>,
    /// Presets that are yet to be added.
    pub(crate) wanted: Vec<&'static Preset>,
    /// The place of each rule in `network.allow`.
    pub(crate) allow_origins: Vec<Origin>,
}

pub struct Secret {
    pub spec: SecretSpec,
    pub source: Located<Source>,
    /// Whether the policy says `exclusive = false`, which opens a preset's hosts to other keys.
    pub is_shared: bool,
}

pub enum Source {
    Env(Name),
    File(PathBuf),
    Command(Program),
    /// The value itself, from a package tool's settings.
    Tool(&'static str),
    /// Its entry is there once it has been found in the store.
    Store(Option<Box<Entry>>),
}

#[derive(Clone)]
pub struct Program {
    /// A bare name or an absolute path.
    pub path: PathBuf,
    pub arguments: Vec<String>,
    pub refresh: Option<Interval>,
    pub timeout: Interval,
    /// Whether a run goes on without the secret if this fails.
    pub optional: bool,
}

pub struct AppliedPreset {
    pub preset: &'static Preset,
    /// The variable that the program finds its provider's key in, or its placeholder.
    pub credential: Option<Name>,
    /// What it has added, for the user.
    pub summary: String,
    pub warnings: Vec<String>,
}

#[derive(Clone)]
pub struct Approvals {
    pub timeout: Interval,
    /// Whether a tool marked "ask" may be called when nobody is there to ask.
    pub allows_unattended_tools: bool,
    pub builtin_tools: bool,
}

impl Default for Approvals {
    fn default() -> Self {
        let timeout = Interval(Duration::from_secs(120));
        Self { timeout, allows_unattended_tools: false, builtin_tools: true }
    }
}

#[derive(Default)]
pub struct Redaction {
    pub rules: Rules,
    /// Where each pattern was written. Its text is never shown, as it may be a secret itself.
    pub places: Vec<String>,
    /// How the command's output is redacted, if it is.
    pub output: Option<OutputFormat>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum OutputFormat {
    Text,
    Acp,
}

/// What sets a server's run apart from any other.
pub struct McpServerRun {
    pub name: String,
    /// Stands for a workspace, to pick a private home.
    pub home_key: PathBuf,
    /// Its log is filed just ahead of the first run's, which so stays the latest.
    pub filed: Timestamp,
}

#[derive(Default)]
pub struct LogSettings {
    pub(crate) files: Option<observe::FileEvents>,
    pub(crate) processes: Option<bool>,
    pub(crate) max_size: Option<u64>,
    pub keep: Retention,
    pub otlp: Option<Endpoint>,
}

impl LogSettings {
    pub fn watch(&self) -> observe::ObserveOptions {
        observe::ObserveOptions {
            processes: self.processes.unwrap_or(true),
            files: self.files.unwrap_or(observe::FileEvents::Writes),
        }
    }

    /// Whether the policy itself asks for events that only the observer gives.
    pub fn insists_on_watching(&self) -> bool {
        self.processes == Some(true)
            || self.files.is_some_and(|files| files != observe::FileEvents::Off)
    }

    pub fn max_size(&self) -> u64 {
        self.max_size.unwrap_or(lens::DEFAULT_MAX_BYTES)
    }
}

impl Policy {
    /// Where the `write` grants lead.
    pub fn write_places(&self) -> Vec<PathBuf> {
        self.write
            .iter()
            .filter_map(|grant| Some(common::paths::resolve(&grant.value).ok()?.real))
            .collect()
    }

    /// Adds the certificates of `ca_files` to `bundle`.
    pub fn add_ca_files(&self, bundle: &mut netpolicy::CaBundle) {
        for path in &self.ca_files {
            bundle.add(&self.files[path]);
        }
    }

    /// The files that secrets come from.
    pub fn source_files(&self) -> impl Iterator<Item = &Path> {
        let named = self.secrets.values().filter_map(|secret| match &secret.source.value {
            Source::File(path) => Some(path),
            _ => None,
        });
        named.chain(&self.token_files).map(PathBuf::as_path)
    }

    /// Whether a secret is a connection's, and so kept from the agent altogether.
    pub fn withholds(&self, name: &Name) -> bool {
        self.mcp.values().flat_map(|own| &own.secrets).any(|own| own.value == *name)
    }

    /// The door's rules file.
    pub fn door(&self) -> Option<Located<&PathBuf>> {
        match self.mcp.get(NAME)?.server.as_ref()? {
            Located { value: Server::Door(path), origin } => Some(origin.holding(path)),
            _ => None,
        }
    }

    pub(crate) fn allow(&mut self, rule: &Located<&str>) -> Result<()> {
        self.network.allow.push(rule.try_map(|text| Rule::parse(text, Effect::Allow))?.value);
        self.allow_origins.push(rule.origin.clone());
        Ok(())
    }

    pub(crate) fn allow_once(&mut self, host: &Located<&str>) -> Result<()> {
        match self.network.allow.iter().any(|rule| rule.to_string() == host.value) {
            true => Ok(()),
            false => self.allow(host),
        }
    }

    pub(crate) fn want(&mut self, preset: &'static Preset) {
        if !self.wanted.iter().any(|own| own.name == preset.name) {
            self.wanted.push(preset);
        }
    }

    pub(crate) fn set_unless_decided<'a>(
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
    pub(crate) fn decides(&self, name: &Name) -> bool {
        self.secrets.contains_key(name)
            || self.set.contains_key(name)
            || self.pass.iter().any(|own| own.value == *name) && is_set(name.as_str())
    }
}

pub(crate) fn is_set(variable: &str) -> bool {
    env::var_os(variable).is_some_and(|value| !value.is_empty())
}
