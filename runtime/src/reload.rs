//! Applies a changed policy's network rules to a run that is under way.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use common::paths;
use common::text::{comma_separated, escape_path};
use launcher::Access;
use lens::{Body, Journal, Phase, Run};
use nix::fcntl::OFlag;
use policy::RunSpec;
use policy::trust::OnUntrusted;
use proxy::Proxy;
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
    fn load(&self) -> Result<netpolicy::Policy> {
        ensure!(
            self.spec.policy().mcp_server_run.is_none(),
            "an MCP server takes its rules from its own run"
        );
        let (project, flags) = (self.spec.project().clone(), self.spec.flags().clone());
        let spec = RunSpec::compile(project, flags, OnUntrusted::Refuse)?;
        let policy = spec.policy();
        let identity = |file: io::Result<Metadata>| file.ok().map(|file| (file.dev(), file.ino()));
        for path in policy
            .files
            .keys()
            .filter(|path| policy.is_named && self.view.access(path) == Some(Access::Write))
        {
            ensure!(
                self.original_files
                    .iter()
                    .any(|file| identity(file.metadata()) == identity(path.metadata())),
                "{} is not the file that the run began with, so the command may have written to it: check it",
                escape_path(path)
            );
        }
        Ok(policy.network.clone())
    }

    /// Whether `file` is the run's policy file.
    pub fn reads(&self, file: &Path) -> bool {
        self.spec.policy_path().is_some_and(|path| path == file)
    }

    /// Reloads the network rules, and logs that. Returns the answer for the command that asked,
    /// which prints it after the run's ID.
    pub fn reload(&self, proxy: &Proxy, journal: &Journal) -> Result<String> {
        let loaded = self.load();
        let error = loaded.as_ref().err().map(|error| format!("{error:#}"));
        let event = Run { phase: Phase::Reload, error: error.clone(), ..Run::default() };
        journal.record(Body::Run(event)).context("cannot write the log")?;
        let Ok(network) = loaded else {
            return Ok(format!("keeps its old rules: {}", error.unwrap_or_default()));
        };
        let original = &self.spec.policy().network;
        // The `localhost` ports that lead to the host are part of the nftables ruleset, which
        // cannot change during a run.
        let new_ports = Vec::from_iter(&network.localhost_ports() - &original.localhost_ports());
        let new_ports: Vec<_> = new_ports.iter().map(|port| format!("localhost:{port}")).collect();
        proxy.set_policy(netpolicy::Policy {
            allow: network.allow,
            deny: network.deny,
            inspect: network.inspect,
            pins: network.pins,
            ask: network.ask,
            ..original.clone()
        });
        Ok(match &new_ports[..] {
            [] => "has the new network rules; all else needs a new run".into(),
            _ => format!(
                "has the new network rules, but {} needs a new run",
                comma_separated(&new_ports)
            ),
        })
    }
}
