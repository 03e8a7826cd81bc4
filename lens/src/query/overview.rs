//! Totals for `sandbox lens --summary`: what runs did, and what was blocked.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use common::text::shell_words;
use serde::Serialize;

use super::filter::Filter;
use super::logs::ReadError;
use super::select::Selector;
use crate::event::{Action, Body, Counts, Event, Network, Outcome, Phase, Review, Run, ToolCall};
use crate::runs::allow_command;

/// How many programs are named for one host or tool.
const MAX_PROCESSES: usize = 10;
/// How many hosts, tools or other names are counted one by one. The rest are counted together, as
/// [`OTHERS`].
const MAX_NAMES: usize = 10_000;

const OTHERS: &str = "(others)";

/// The totals for one host. The field names are those of `--summary --json`.
#[derive(Default, Serialize)]
pub struct Host {
    /// The host name or address.
    pub host: String,
    /// The calls to the host.
    #[serde(flatten)]
    pub calls: Counts,
    /// The bytes sent to the host.
    pub bytes_sent: u64,
    /// The bytes received from the host.
    pub bytes_received: u64,
    /// The secrets that were sent to the host.
    pub secrets: BTreeSet<String>,
    /// The first few programs that called the host.
    pub processes: BTreeSet<String>,
}

/// The totals for one tool.
#[derive(Default)]
pub struct Tool {
    /// The calls of the tool.
    pub calls: Counts,
    /// How many of the allowed calls ended in an error.
    pub failed: u64,
    /// The secrets of the tool's connection.
    pub secrets: BTreeSet<String>,
    /// The first few programs that called the tool.
    pub processes: BTreeSet<String>,
}

/// How often each name has occurred.
pub type CountsByName = BTreeMap<String, u64>;

/// The totals of one run or several.
#[derive(Default)]
pub struct Overview {
    /// The ID of the last run that was read.
    pub run: Option<String>,
    /// The command of the last run that was read.
    pub command: Vec<String>,
    /// The last exit status that was read.
    pub exit: Option<u8>,
    /// The workspace, if only one log was read.
    pub workspace: Option<String>,
    /// The totals for each host.
    pub hosts: BTreeMap<String, Host>,
    /// The host of each network call that has not ended, by `seq`.
    open_calls: HashMap<u64, String>,
    /// The totals for each tool, by `server/tool`.
    pub tools: BTreeMap<String, Tool>,
    /// The tool of each tool call that has not ended, by `seq`.
    open_tools: HashMap<u64, String>,
    /// How often each program was executed.
    pub programs: CountsByName,
    /// How many file events of each `op` were allowed.
    pub files: CountsByName,
    /// How often each thing was blocked, by a description that includes the reason.
    pub blocked: CountsByName,
    allow_command: Option<String>,
    /// The commands that would allow the blocked network calls.
    pub rules: BTreeSet<String>,
    /// Whether a file or a program was blocked that a grant would allow.
    pub lacks_grants: bool,
    /// The files that the runs have left for the host to execute.
    pub review: Vec<Review>,
    /// How many events the runs failed to log.
    pub lost: u64,
    /// How many runs were killed, or are still going.
    pub unended: u64,
}

impl Overview {
    /// Adds up the events of `logs` that pass the filter.
    pub fn read(logs: &[PathBuf], filter: &Filter) -> Result<Self, ReadError> {
        let mut overview = Self::default();
        for log in logs {
            // Every `run` event is needed, and only those have a phase.
            let mut selector = Selector::open(log, filter)?.including("phase");
            while let Some(mut candidate) = selector.next_candidate()? {
                if let Some(call) = candidate.late_call.take() {
                    overview.add(call.event, true);
                }
                if candidate.is_match || candidate.is_follow_up || candidate.header.kind == "run" {
                    overview.add(candidate.event()?, candidate.is_match);
                }
            }
            overview.open_calls.clear();
            overview.open_tools.clear();
            if logs.len() > 1 {
                overview.workspace = None;
            }
        }
        Ok(overview)
    }

    /// The hosts, with the most often called first.
    pub fn hosts_by_calls(&self) -> Vec<&Host> {
        let mut hosts = Vec::from_iter(self.hosts.values());
        hosts.sort_by_key(|host| Reverse(host.calls.allowed.saturating_add(host.calls.blocked)));
        hosts
    }

    /// An event that is no match can still start or end a run, or end or overrule a call.
    fn add(&mut self, Event { seq, run: id, body, .. }: Event, is_match: bool) {
        match body {
            Body::Run(run) => self.add_run(id, run, is_match),
            Body::Network(call) => self.add_network_call(seq, call, is_match),
            Body::Tool(call) => self.add_tool_call(seq, call, is_match),
            Body::Result(outcome) => self.add_result(outcome),
            Body::Process(exec) if exec.action == Action::Allowed => {
                count(&mut self.programs, exec.actor.process.unwrap_or(exec.path), None);
            }
            Body::File(file) if file.action == Action::Allowed => {
                count(&mut self.files, file.op, None);
            }
            Body::Process(exec) => {
                self.lacks_grants |= exec.needs.is_some();
                let what = format!("exec {}", self.relative_path(&exec.path));
                self.add_blocked(what, exec.reason, exec.count);
            }
            Body::File(file) => {
                self.lacks_grants |= file.needs.is_some();
                let what = format!("{} {}", file.op, self.relative_path(&file.path));
                self.add_blocked(what, file.reason, file.count);
            }
            Body::Other => {}
        }
    }

    fn add_run(&mut self, id: String, run: Run, is_match: bool) {
        if run.phase == Phase::Start {
            self.allow_command = Some(allow_command(&run));
            self.run = Some(id);
            self.command = run.command;
            self.workspace = run.workspace;
            self.unended += 1;
            return;
        }
        if run.phase == Phase::End {
            self.unended = self.unended.saturating_sub(1);
        }
        if is_match {
            self.review.extend(run.review);
        }
        self.exit = run.exit.or(self.exit);
        self.lost = self.lost.saturating_add(run.lost.unwrap_or(0));
    }

    fn add_result(&mut self, outcome: Outcome) {
        let tool = self.open_tools.remove(&outcome.of).and_then(|name| self.tools.get_mut(&name));
        if let Some(tool) = tool {
            tool.failed += u64::from(outcome.error.is_some());
        }
        let host = self.open_calls.remove(&outcome.of).and_then(|name| self.hosts.get_mut(&name));
        if let Some(host) = host {
            host.bytes_sent = host.bytes_sent.saturating_add(outcome.bytes_sent);
            host.bytes_received = host.bytes_received.saturating_add(outcome.bytes_received);
            host.secrets.extend(outcome.secrets);
        }
    }

    fn add_network_call(&mut self, seq: u64, call: Network, is_match: bool) {
        let overruled = call.of.and_then(|of| self.open_calls.remove(&of));
        if let Some(host) = overruled.and_then(|name| self.hosts.get_mut(&name)) {
            host.calls.allowed -= 1;
        }
        if !is_match {
            return;
        }
        let name = name_or_others(&self.hosts, call.host.clone().unwrap_or("(unknown)".into()));
        let host = self
            .hosts
            .entry(name.clone())
            .or_insert_with(|| Host { host: name.clone(), ..Host::default() });
        host.calls.add(call.action, call.count, None);
        host.secrets.extend(call.secrets.iter().cloned());
        if host.processes.len() < MAX_PROCESSES {
            host.processes.extend(call.actor.process.clone());
        }
        if let Some(rule) = &call.suggestion
            && self.rules.len() < MAX_NAMES
        {
            let command = self.allow_command.as_deref().unwrap_or("sandbox allow");
            self.rules.insert(format!("{command} {}", shell_words(&[rule])));
        }
        if call.action == Action::Blocked {
            self.add_blocked(
                format!("{} {}", call.protocol, call.place()),
                call.reason,
                call.count,
            );
        } else if self.open_calls.len() < MAX_NAMES {
            self.open_calls.insert(seq, name);
        }
    }

    fn add_tool_call(&mut self, seq: u64, call: ToolCall, is_match: bool) {
        let overruled = call.of.and_then(|of| self.open_tools.remove(&of));
        if let Some(tool) = overruled.and_then(|name| self.tools.get_mut(&name)) {
            tool.calls.allowed -= 1;
        }
        if !is_match {
            return;
        }
        let name = name_or_others(&self.tools, call.name());
        let tool = self.tools.entry(name.clone()).or_default();
        tool.calls.add(call.action, call.count, None);
        tool.secrets.extend(call.secrets);
        if tool.processes.len() < MAX_PROCESSES {
            tool.processes.extend(call.actor.process);
        }
        if call.action == Action::Blocked {
            self.add_blocked(format!("tool {name}"), call.reason, call.count);
        } else if self.open_tools.len() < MAX_NAMES {
            self.open_tools.insert(seq, name);
        }
    }

    fn add_blocked(&mut self, what: String, reason: Option<String>, times: Option<u64>) {
        count(&mut self.blocked, format!("{what} ({})", reason.unwrap_or_default()), times);
    }

    /// Makes a path relative if it lies in the workspace.
    pub fn relative_path(&self, path: &str) -> String {
        let inside = self.workspace.as_ref().and_then(|top| Path::new(path).strip_prefix(top).ok());
        inside.map_or(path.into(), |path| path.to_string_lossy().into())
    }
}

fn count(counts: &mut CountsByName, name: String, times: Option<u64>) {
    let total = counts.entry(name_or_others(counts, name)).or_default();
    *total = total.saturating_add(times.unwrap_or(1));
}

/// Returns the key under which to count `name`, so that the map stays within [`MAX_NAMES`].
fn name_or_others<T>(names: &BTreeMap<String, T>, name: String) -> String {
    if names.len() < MAX_NAMES || names.contains_key(&name) { name } else { OTHERS.into() }
}
