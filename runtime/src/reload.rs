//! Applies a changed policy's network rules to a run that is under way.

use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

use common::paths;
use common::text::escape_path;
use launcher::Access;
use lens::{Body, Journal, Phase, Run};
use nix::fcntl::OFlag;
use policy::trust::OnUntrusted;
use policy::{RunSpec, SpecError};
use proxy::{PortConflict, Proxy};
use secrets::Name;
use workspace::View;

/// Reads a run's policy again when `sandbox allow` or `sandbox policy trust` has changed it.
pub struct Reloader {
    /// The spec that the run started with.
    spec: Arc<RunSpec>,
    view: Arc<View>,
    /// The files of a `--policy` policy, as the run started with them. They are kept open, so that
    /// no other file can get their inode numbers.
    original_files: Vec<File>,
}

/// What has become of a reload. The command that asked for it prints this after the run's ID.
pub enum ReloadOutcome {
    /// The new rules are in force, except that these `localhost` ports do not lead to the host.
    Applied {
        conflicts: Vec<PortConflict>,
    },
    Refused(ReloadError),
}

/// Why a run keeps its old rules.
#[derive(Debug, thiserror::Error)]
pub enum ReloadError {
    #[error("an MCP server's sandbox cannot reload its rules")]
    McpServer,
    #[error(
        "{} is not the file that the run began with, so the command may have written to it: check it",
        escape_path(.0)
    )]
    FileReplaced(PathBuf),
    #[error("{0} names a database that it did not when the run began, which needs a new run")]
    OtherDatabase(Name),
    #[error(transparent)]
    Spec(#[from] SpecError),
}

impl Reloader {
    pub fn new(spec: Arc<RunSpec>, view: Arc<View>) -> Self {
        let policy = spec.policy();
        let files = policy.files.keys().filter(|_| policy.is_named);
        let original_files =
            files.filter_map(|path| paths::open(path, OFlag::O_RDONLY).ok()).collect();
        Self { spec, view, original_files }
    }

    /// Compiles the policy again, and returns its network rules.
    ///
    /// A `--policy` file needs no trust record, so it counts only if the command cannot have
    /// written it. The original file is masked read-only, but a file that replaced it was writable
    /// for a moment.
    fn load(&self) -> Result<netpolicy::Policy, ReloadError> {
        if self.spec.policy().mcp_server_run.is_some() {
            return Err(ReloadError::McpServer);
        }
        let (project, flags) = (self.spec.project().clone(), self.spec.flags().clone());
        let spec = RunSpec::compile(project, flags, OnUntrusted::Refuse)?;
        let policy = spec.policy();
        let identity = |file: io::Result<Metadata>| file.ok().map(|file| (file.dev(), file.ino()));
        for path in policy
            .files
            .keys()
            .filter(|path| policy.is_named && self.view.access(path) == Some(Access::Write))
        {
            let is_original = |file: &File| identity(file.metadata()) == identity(path.metadata());
            if !self.original_files.iter().any(is_original) {
                return Err(ReloadError::FileReplaced(path.clone()));
            }
        }
        // A database's URL allows its own host, and only the start of a run checks who has written it.
        for (name, secret) in &policy.secrets {
            let original = self
                .spec
                .policy()
                .secrets
                .get(name)
                .and_then(|secret| secret.spec.database.as_ref());
            if secret
                .spec
                .database
                .as_ref()
                .is_some_and(|now| original.is_none_or(|then| then.target != now.target))
            {
                return Err(ReloadError::OtherDatabase(name.clone()));
            }
        }
        Ok(policy.network.clone())
    }

    /// Whether `file` is the run's policy file, or its personal policy.
    pub fn reads(&self, file: &Path) -> bool {
        self.spec.depends_on(file)
    }

    /// Reloads the network rules, and logs the attempt. Fails only if the log cannot be written.
    pub fn reload(&self, proxy: &Proxy, journal: &Journal) -> io::Result<ReloadOutcome> {
        let loaded = self.load();
        let error = loaded.as_ref().err().map(ToString::to_string);
        journal.record(Body::Run(Run { phase: Phase::Reload, error, ..Run::default() }))?;
        let network = match loaded {
            Ok(network) => network,
            Err(error) => return Ok(ReloadOutcome::Refused(error)),
        };
        let original = &self.spec.policy().network;
        let netpolicy::Policy {
            allow,
            deny,
            inspect,
            pins,
            ask,
            // The file decides these only when a run starts.
            publish: _,
            stand_ins: _,
            learn: _,
            explicit_proxy: _,
            indexes: _,
        } = network;
        let conflicts = proxy.set_policy(netpolicy::Policy {
            allow,
            deny,
            inspect,
            pins,
            ask,
            ..original.clone()
        });
        Ok(ReloadOutcome::Applied { conflicts })
    }
}

impl fmt::Display for ReloadOutcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Applied { conflicts } if conflicts.is_empty() => {
                f.write_str("has the new network rules")
            }
            Self::Applied { conflicts } => {
                let conflicts = Vec::from_iter(conflicts.iter().map(ToString::to_string));
                write!(f, "has the new network rules, but {}", conflicts.join(", and "))
            }
            Self::Refused(error) => write!(f, "keeps its old rules: {error}"),
        }
    }
}
