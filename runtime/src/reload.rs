//! Gives a run that is under way the network rules that its policy has by now.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use common::paths;
use common::text::{listed, shown};
use launcher::Access;
use lens::{Body, Journal, Phase, Run};
use nix::fcntl::OFlag;
use policy::RunSpec;
use policy::trust::OnUntrusted;
use proxy::Proxy;
use workspace::View;

/// Reads a run's policy again when `sandbox allow` or `sandbox policy trust` has changed it.
pub struct Reloader {
    /// As the run started with it.
    spec: Arc<RunSpec>,
    view: Arc<View>,
    /// The files of a named policy, kept open so that no other gets their inodes.
    frozen: Vec<File>,
}

impl Reloader {
    pub fn new(spec: Arc<RunSpec>, view: Arc<View>) -> Self {
        let policy = spec.policy();
        let files = policy.files.keys().filter(|_| policy.named);
        let frozen = files.filter_map(|path| paths::open(path, OFlag::O_RDONLY).ok()).collect();
        Self { spec, view, frozen }
    }

    /// A named file is the user's word only while the command has had no chance to write it.
    fn load(&self) -> Result<netpolicy::Policy> {
        ensure!(
            self.spec.policy().served.is_none(),
            "an MCP server takes its rules from its own run"
        );
        let (project, flags) = (self.spec.project().clone(), self.spec.flags().clone());
        let spec = RunSpec::compile(project, flags, OnUntrusted::Refuse)?;
        let policy = spec.policy();
        let identity = |file: io::Result<Metadata>| file.ok().map(|file| (file.dev(), file.ino()));
        for path in policy
            .files
            .keys()
            .filter(|path| policy.named && self.view.access(path) == Some(Access::Write))
        {
            ensure!(
                self.frozen.iter().any(|own| identity(own.metadata()) == identity(path.metadata())),
                "{} is not the file that the run began with, so the command may have written to it: check it",
                shown(path)
            );
        }
        Ok(policy.network.clone())
    }

    /// Whether `file` is the run's policy file.
    pub fn reads(&self, file: &Path) -> bool {
        self.spec.policy_path().is_some_and(|path| path == file)
    }

    /// Returns what has become of it, for the one who asked.
    pub fn reload(&self, proxy: &Proxy, journal: &Journal) -> Result<String> {
        let loaded = self.load();
        let error = loaded.as_ref().err().map(|error| format!("{error:#}"));
        let event = Run { phase: Phase::Reload, error: error.clone(), ..Run::default() };
        journal.record(Body::Run(event)).context("cannot write the log")?;
        let Ok(network) = loaded else {
            return Ok(format!("keeps its old rules: {}", error.unwrap_or_default()));
        };
        let first = &self.spec.policy().network;
        // Which loopback ports lead out is in the kernel's ruleset, and that is fixed.
        let waiting = Vec::from_iter(&network.localhost_ports() - &first.localhost_ports());
        let waiting: Vec<_> = waiting.iter().map(|port| format!("localhost:{port}")).collect();
        proxy.set_policy(netpolicy::Policy {
            allow: network.allow,
            deny: network.deny,
            inspect: network.inspect,
            pins: network.pins,
            ask: network.ask,
            ..first.clone()
        });
        Ok(match &waiting[..] {
            [] => "has the new network rules; all else needs a new run".into(),
            _ => format!("has the new network rules, but {} needs a new run", listed(&waiting)),
        })
    }
}
