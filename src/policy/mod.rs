//! The policy of a run: a file, the files it extends, and the flags.

mod approvals;
mod credential;
mod document;
mod door;
pub mod edit;
mod file;
mod flags;
mod lens;
mod limits;
pub mod mcp;
mod mistakes;
mod origin;
mod preset;
mod redact;
mod registry;
mod schema;
mod secret;
mod stored;
pub mod trust;
mod validate;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use secrets::store::Entry;
use secrets::{Interval, Name, Spec};

pub use approvals::Approvals;
pub use file::{Files, decode};
pub use mistakes::check_rule;
pub use origin::{Located, Origin};
pub use redact::Format;
pub use schema::schema;

use crate::cli::PolicyFlags;
use crate::files::{HideRule, PathPattern};
use crate::mcp::server::Served;
use crate::presets::Preset;
use crate::project::{POLICY_FILE, Project};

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
    pub lens: lens::Settings,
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
    pub served: Option<Served>,
    pub redaction: redact::Redaction,
    /// What presets add to the sandbox's own files, by name.
    pub texts: BTreeMap<String, String>,
    /// The files that presets have taken tokens from.
    pub token_files: Vec<PathBuf>,
    pub presets: Vec<preset::Applied>,
    /// The program of an agent that the run starts, as it was typed.
    pub agent: Option<OsString>,
    /// Presets that are yet to be added.
    wanted: Vec<&'static Preset>,
    /// The place of each rule in `network.allow`.
    allow_origins: Vec<Origin>,
}

pub struct Secret {
    pub spec: Spec,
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
    /// Its entry is there once [`Policy::narrow_to_store`] has found it.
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

/// What to do about a workspace's policy that is not trusted as it stands.
#[derive(Clone, Copy, PartialEq)]
pub enum Untrusted {
    /// Ask at a terminal, and fail elsewhere.
    Ask,
    Refuse,
    /// Only for commands that grant nothing.
    Warn,
}

impl Policy {
    pub fn load(project: &Project, flags: &PolicyFlags, untrusted: Untrusted) -> Result<Self> {
        ensure!(
            flags.sha256.is_empty() || flags.file.is_some(),
            "--policy-sha256 pins a named file: add --policy FILE"
        );
        let policy = match (&flags.file, &project.workspace) {
            (Some(file), _) => {
                let path = project.absolute(file, &project.directory);
                Self { named: true, ..Self::from_file(project, &path, Files::new())? }
            }
            (None, Some(workspace)) => {
                trust::load(project, &workspace.join(POLICY_FILE), untrusted)?
            }
            (None, None) => Self::default(),
        };
        policy.check_digests(&flags.sha256)?;
        policy.completed(project, flags)
    }

    /// With the flags and the presets.
    pub fn completed(mut self, project: &Project, flags: &PolicyFlags) -> Result<Self> {
        self.add_flags(project, flags)?;
        self.add_presets(project, &flags.command)?;
        self.validate().map(|()| self)
    }

    /// Where the `write` grants lead.
    pub fn write_places(&self) -> Vec<PathBuf> {
        self.write
            .iter()
            .filter_map(|grant| Some(crate::paths::resolve(&grant.value).ok()?.real))
            .collect()
    }

    /// The files that secrets come from.
    pub fn source_files(&self) -> impl Iterator<Item = &Path> {
        let named = self.secrets.values().filter_map(|secret| match &secret.source.value {
            Source::File(path) => Some(path),
            _ => None,
        });
        named.chain(&self.token_files).map(PathBuf::as_path)
    }

    /// The policy of a named file that is yet to be made.
    pub fn unwritten(file: PathBuf) -> Self {
        Self { file: Some(file), named: true, ..Self::default() }
    }
}
