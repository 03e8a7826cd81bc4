//! Gives a run that is under way the network rules that its policy has by now.

use std::path::PathBuf;

use anyhow::{Context, Result};
use lens::{Body, Phase, Run};
use proxy::{Journal, Proxy};

use crate::cli::PolicyFlags;
use crate::message::listed;
use crate::policy::{Policy, Untrusted};
use crate::project::{POLICY_FILE, Project};

pub struct Reloader<'a> {
    pub project: &'a Project,
    pub flags: &'a PolicyFlags,
    /// As the run started with it.
    pub policy: &'a Policy,
}

impl Reloader<'_> {
    /// The workspace's file may be yet to be made.
    pub fn file(&self) -> Option<PathBuf> {
        let usual = || Some(self.project.workspace.as_ref()?.join(POLICY_FILE));
        self.policy.file.clone().or_else(usual)
    }

    /// Returns what has become of it, for the one who asked.
    pub fn reload(&self, proxy: &Proxy, journal: &Journal) -> Result<String> {
        let loaded = Policy::load(self.project, self.flags, Untrusted::Refuse);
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
            ..first.clone()
        });
        Ok(match &waiting[..] {
            [] => "has the new network rules".into(),
            _ => format!("has the new network rules, but {} needs a new run", listed(&waiting)),
        })
    }
}
