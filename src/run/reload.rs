//! Gives a run that is under way the network rules that its policy has by now.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use launcher::Access;
use lens::{Body, Phase, Run};
use nix::fcntl::OFlag;
use proxy::{Journal, Proxy};

use crate::cli::PolicyFlags;
use crate::files::View;
use crate::message::{listed, shown};
use crate::paths;
use crate::policy::{Policy, Untrusted};
use crate::project::{POLICY_FILE, Project};

pub struct Reloader<'a> {
    project: &'a Project,
    flags: &'a PolicyFlags,
    /// As the run started with it.
    policy: &'a Policy,
    view: &'a View,
    /// The files of a named policy, kept open so that no other gets their inodes.
    frozen: Vec<File>,
}

impl<'a> Reloader<'a> {
    pub fn new(
        project: &'a Project,
        flags: &'a PolicyFlags,
        policy: &'a Policy,
        view: &'a View,
    ) -> Self {
        let files = policy.files.keys().filter(|_| policy.named);
        let frozen = files.filter_map(|path| paths::open(path, OFlag::O_RDONLY).ok()).collect();
        Self { project, flags, policy, view, frozen }
    }

    /// A named file is the user's word only while the command has had no chance to write it.
    fn load(&self) -> Result<Policy> {
        ensure!(self.policy.served.is_none(), "an MCP server takes its rules from its own run");
        let policy = Policy::load(self.project, self.flags, Untrusted::Refuse)?;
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
        Ok(policy)
    }

    pub fn workspace(&self) -> Option<&PathBuf> {
        self.project.workspace.as_ref()
    }

    /// The workspace's file may be yet to be made.
    pub fn file(&self) -> Option<PathBuf> {
        let usual = || Some(self.project.workspace.as_ref()?.join(POLICY_FILE));
        self.policy.file.clone().or_else(usual)
    }

    /// Returns what has become of it, for the one who asked.
    pub fn reload(&self, proxy: &Proxy, journal: &Journal) -> Result<String> {
        let loaded = self.load();
        let error = loaded.as_ref().err().map(|error| format!("{error:#}"));
        let event = Run { phase: Phase::Reload, error: error.clone(), ..Run::default() };
        journal.record(Body::Run(event)).context("cannot write the log")?;
        let Ok(Policy { network, .. }) = loaded else {
            return Ok(format!("keeps its old rules: {}", error.unwrap_or_default()));
        };
        let first = &self.policy.network;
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
