//! Totals for `sandbox lens --summary`: what runs did, and what was blocked.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Serialize;

use super::filter::Filter;
use super::select::select;
use crate::event::{Action, Body, Counts, Event, Network, Phase, Review, ToolCall};
use crate::runs::allow_command;

/// How many programs are named for one host or tool.
const MAX_PROCESSES: usize = 10;
/// Of hosts, and of other things that are counted by name. The rest are counted together.
const MOST_NAMES: usize = 10_000;

const OTHERS: &str = "(others)";

#[derive(Default, Serialize)]
pub struct Host {
    pub host: String,
    #[serde(flatten)]
    pub calls: Counts,
    pub bytes_sent: u64,
    pub bytes_received: u64,
    pub secrets: BTreeSet<String>,
    pub processes: BTreeSet<String>,
}

#[derive(Default)]
pub struct Tool {
    pub calls: Counts,
    pub failed: u64,
    pub secrets: BTreeSet<String>,
    pub processes: BTreeSet<String>,
}

pub type Tally = BTreeMap<String, u64>;

#[derive(Default)]
pub struct Overview {
    /// The ID of the last run that was read.
    pub run: Option<String>,
    pub command: Vec<String>,
    pub exit: Option<u8>,
    pub workspace: Option<String>,
    pub hosts: BTreeMap<String, Host>,
    /// The host of each call that has not ended.
    open: HashMap<u64, String>,
    pub tools: BTreeMap<String, Tool>,
    /// The same for tools.
    open_tools: HashMap<u64, String>,
    pub programs: Tally,
    pub files: Tally,
    pub blocked: Tally,
    allow_command: Option<String>,
    /// The commands that would allow what was blocked.
    pub rules: BTreeSet<String>,
    pub lacks_grants: bool,
    pub review: Vec<Review>,
    pub lost: u64,
    /// Runs that were killed, or are still going.
    pub unended: u64,
}

impl Overview {
    /// Adds up the events of `logs` that pass the filter.
    pub fn read(logs: &[PathBuf], filter: &Filter) -> Result<Self> {
        let mut overview = Self::default();
        for log in logs {
            select(log, filter, Some("phase"), false, |pick| {
                let Some(mut pick) = pick else { return Ok(()) };
                pick.late_call.take().into_iter().for_each(|call| overview.add(call.0, true));
                if pick.is_match || pick.is_sequel || pick.glance.kind == "run" {
                    overview.add(pick.event()?, pick.is_match);
                }
                Ok(())
            })?;
            overview.open.clear();
            overview.open_tools.clear();
            overview.workspace = overview.workspace.filter(|_| logs.len() == 1);
        }
        Ok(overview)
    }

    /// The hosts, with the most often called first.
    pub fn hosts_by_calls(&self) -> Vec<&Host> {
        let mut hosts = Vec::from_iter(self.hosts.values());
        hosts.sort_by_key(|host| Reverse(host.calls.allowed.saturating_add(host.calls.blocked)));
        hosts
    }

    fn add(&mut self, Event { seq, run: id, body, .. }: Event, is_match: bool) {
        match body {
            Body::Run(run) if run.phase == Phase::Start => {
                (self.run, self.command) = (Some(id), run.command.clone());
                self.allow_command = Some(allow_command(&run));
                self.unended += 1;
                self.workspace = run.workspace;
            }
            Body::Run(run) => {
                self.exit = run.exit.or(self.exit);
                self.unended = self.unended.saturating_sub((run.phase == Phase::End).into());
                self.review.extend(run.review.into_iter().filter(|_| is_match));
                self.lost = self.lost.saturating_add(run.lost.unwrap_or(0));
            }
            Body::Network(call) => self.call(seq, call, is_match),
            Body::Tool(call) => self.tool_call(seq, call, is_match),
            Body::Result(outcome) => {
                let tool = self.open_tools.remove(&outcome.of);
                if let Some(tool) = tool.and_then(|name| self.tools.get_mut(&name)) {
                    tool.failed += u64::from(outcome.error.is_some());
                }
                let host = self.open.remove(&outcome.of).and_then(|name| self.hosts.get_mut(&name));
                let Some(host) = host else { return };
                host.bytes_sent = host.bytes_sent.saturating_add(outcome.bytes_sent);
                host.bytes_received = host.bytes_received.saturating_add(outcome.bytes_received);
                host.secrets.extend(outcome.secrets);
            }
            Body::Process(exec) if exec.action == Action::Allowed => {
                count(&mut self.programs, exec.actor.process.unwrap_or(exec.path), None);
            }
            Body::File(file) if file.action == Action::Allowed => {
                count(&mut self.files, file.op, None)
            }
            Body::Process(exec) => {
                self.lacks_grants |= exec.needs.is_some();
                self.block(format!("exec {}", self.short(&exec.path)), exec.reason, exec.count);
            }
            Body::File(file) => {
                self.lacks_grants |= file.needs.is_some();
                self.block(
                    format!("{} {}", file.op, self.short(&file.path)),
                    file.reason,
                    file.count,
                );
            }
            Body::Other => {}
        }
    }

    fn call(&mut self, seq: u64, call: Network, is_match: bool) {
        let overruled = call.of.and_then(|of| self.open.remove(&of));
        if let Some(host) = overruled.and_then(|name| self.hosts.get_mut(&name)) {
            host.calls.allowed -= 1;
        }
        if !is_match {
            return;
        }
        let name = within_bounds(&self.hosts, call.host.clone().unwrap_or("(unknown)".into()));
        let host = self
            .hosts
            .entry(name.clone())
            .or_insert_with(|| Host { host: name.clone(), ..Host::default() });
        host.calls.add(call.action, call.count, None);
        host.secrets.extend(call.secrets.iter().cloned());
        host.processes
            .extend(call.actor.process.clone().filter(|_| host.processes.len() < MAX_PROCESSES));
        let command = self.allow_command.as_deref().unwrap_or("sandbox allow");
        let rule = call.suggestion.as_ref().filter(|_| self.rules.len() < MOST_NAMES);
        self.rules
            .extend(rule.map(|rule| format!("{command} {}", common::text::shell_words(&[rule]))));
        match call.action {
            Action::Allowed if self.open.len() < MOST_NAMES => drop(self.open.insert(seq, name)),
            Action::Allowed => {}
            Action::Blocked => {
                self.block(format!("{} {}", call.protocol, call.place()), call.reason, call.count)
            }
        }
    }

    fn tool_call(&mut self, seq: u64, call: ToolCall, is_match: bool) {
        let overruled = call.of.and_then(|of| self.open_tools.remove(&of));
        if let Some(tool) = overruled.and_then(|name| self.tools.get_mut(&name)) {
            tool.calls.allowed -= 1;
        }
        if !is_match {
            return;
        }
        let name = within_bounds(&self.tools, call.name());
        let tool = self.tools.entry(name.clone()).or_default();
        tool.calls.add(call.action, call.count, None);
        tool.secrets.extend(call.secrets);
        tool.processes.extend(call.actor.process.filter(|_| tool.processes.len() < MAX_PROCESSES));
        if call.action == Action::Blocked {
            self.block(format!("tool {name}"), call.reason, call.count);
        } else if self.open_tools.len() < MOST_NAMES {
            self.open_tools.insert(seq, name);
        }
    }

    fn block(&mut self, what: String, reason: Option<String>, times: Option<u64>) {
        count(&mut self.blocked, format!("{what} ({})", reason.unwrap_or_default()), times);
    }

    pub fn short(&self, path: &str) -> String {
        let inside = self.workspace.as_ref().and_then(|top| Path::new(path).strip_prefix(top).ok());
        inside.map_or(path.into(), |path| path.to_string_lossy().into())
    }
}

fn count(tally: &mut Tally, name: String, times: Option<u64>) {
    let total = tally.entry(within_bounds(tally, name)).or_default();
    *total = total.saturating_add(times.unwrap_or(1));
}

fn within_bounds<T>(names: &BTreeMap<String, T>, name: String) -> String {
    if names.len() < MOST_NAMES || names.contains_key(&name) { name } else { OTHERS.into() }
}
