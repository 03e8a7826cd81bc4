//! `sandbox lens --summary`: what a run did, what was stopped, and what to change.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use lens::table::{BAD, DIM, columns, shortened, size};
use lens::{Action, Body, Counts, Event, Network, Phase, Review, ToolCall, escape, shell_words};
use serde::Serialize;

use super::{Filter, allow_command, select};
use crate::message::{listed, plural};

const MOST_SHOWN: usize = 10;
/// Of hosts, and of other things that are counted by name. The rest are counted together.
const MOST_NAMES: usize = 10_000;
const OTHERS: &str = "(others)";

#[derive(Default, Serialize)]
struct Host {
    host: String,
    #[serde(flatten)]
    calls: Counts,
    bytes_sent: u64,
    bytes_received: u64,
    secrets: BTreeSet<String>,
    processes: BTreeSet<String>,
}

#[derive(Default)]
struct Tool {
    calls: Counts,
    failed: u64,
    secrets: BTreeSet<String>,
    processes: BTreeSet<String>,
}

type Tally = BTreeMap<String, u64>;

#[derive(Default)]
struct Overview {
    title: Vec<String>,
    workspace: Option<String>,
    hosts: BTreeMap<String, Host>,
    /// The host of each call that has not ended.
    open: HashMap<u64, String>,
    tools: BTreeMap<String, Tool>,
    /// The same for tools.
    open_tools: HashMap<u64, String>,
    programs: Tally,
    files: Tally,
    blocked: Tally,
    allow_command: Option<String>,
    /// The commands that would allow what was blocked.
    rules: BTreeSet<String>,
    lacks_grants: bool,
    review: Vec<Review>,
    lost: u64,
    /// Runs that were killed, or are still going.
    unended: u64,
}

pub fn print(logs: &[PathBuf], filter: &Filter, as_json: bool, out: &mut dyn Write) -> Result<()> {
    let mut overview = Overview::default();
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
    let mut hosts: Vec<_> = std::mem::take(&mut overview.hosts).into_values().collect();
    hosts.sort_by_key(|host| Reverse(host.calls.allowed.saturating_add(host.calls.blocked)));
    if as_json {
        return super::runs::print_json(&hosts, out);
    } else if logs.len() != 1 {
        overview.title = vec![plural(logs.len() as u64, "run")];
    }
    Ok(out.write_all(overview.text(&hosts, logs.len() == 1).as_bytes())?)
}

impl Overview {
    fn add(&mut self, Event { seq, run: id, body, .. }: Event, is_match: bool) {
        match body {
            Body::Run(run) if run.phase == Phase::Start => {
                self.title = vec![id, shortened(shell_words(&run.command), 100)];
                self.allow_command = Some(allow_command(&run));
                self.unended += 1;
                self.workspace = run.workspace;
            }
            Body::Run(run) => {
                self.title.extend(run.exit.map(|status| format!("(exit {status})")));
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
            .extend(call.actor.process.clone().filter(|_| host.processes.len() < MOST_SHOWN));
        let command = self.allow_command.as_deref().unwrap_or("sandbox allow");
        let rule = call.suggestion.as_ref().filter(|_| self.rules.len() < MOST_NAMES);
        self.rules.extend(rule.map(|rule| format!("  {command} {}", shell_words(&[rule]))));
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
        tool.processes.extend(call.actor.process.filter(|_| tool.processes.len() < MOST_SHOWN));
        if call.action == Action::Blocked {
            self.block(format!("tool {name}"), call.reason, call.count);
        } else if self.open_tools.len() < MOST_NAMES {
            self.open_tools.insert(seq, name);
        }
    }

    fn tool_table(&self) -> String {
        let mut tools = Vec::from_iter(&self.tools);
        tools.sort_by_key(|(_, tool)| {
            Reverse(tool.calls.allowed.saturating_add(tool.calls.blocked))
        });
        let rows = tools.into_iter().map(|(name, tool)| {
            let [allowed, blocked, failed] = [tool.calls.allowed, tool.calls.blocked, tool.failed]
                .map(|count| count.to_string());
            let [secrets, processes] =
                [&tool.secrets, &tool.processes].map(|names| listed(&Vec::from_iter(names)));
            [name.clone(), allowed, blocked, failed, secrets, processes]
        });
        columns(["TOOL", "ALLOWED", "BLOCKED", "FAILED", "SECRETS", "PROCESSES"], rows)
    }

    fn block(&mut self, what: String, reason: Option<String>, times: Option<u64>) {
        count(&mut self.blocked, format!("{what} ({})", reason.unwrap_or_default()), times);
    }

    fn short(&self, path: &str) -> String {
        let inside = self.workspace.as_ref().and_then(|top| Path::new(path).strip_prefix(top).ok());
        inside.map_or(path.into(), |path| path.to_string_lossy().into())
    }

    fn text(&self, hosts: &[Host], is_one_run: bool) -> String {
        let mut sections = vec![escape(&self.title.join("  ")) + "\n"];
        let row = |host: &Host| {
            let [allowed, blocked] =
                [host.calls.allowed, host.calls.blocked].map(|count| count.to_string());
            let [secrets, processes] =
                [&host.secrets, &host.processes].map(|names| listed(&Vec::from_iter(names)));
            let [sent, received] = [host.bytes_sent, host.bytes_received].map(size);
            [host.host.clone(), allowed, blocked, sent, received, secrets, processes]
        };
        let headings = ["HOST", "ALLOWED", "BLOCKED", "SENT", "RECEIVED", "SECRETS", "PROCESSES"];
        sections.push(if hosts.is_empty() {
            "No network calls.\n".into()
        } else {
            columns(headings, hosts.iter().map(row))
        });
        sections.extend((!self.tools.is_empty()).then(|| self.tool_table()));

        let totals = [("Programs", &self.programs), ("Files", &self.files)];
        let totals =
            totals.into_iter().filter(|(_, tally)| !tally.is_empty()).map(|(label, tally)| {
                let top = ranked(tally).map(|(name, count)| format!("{} {count}", escape(name)));
                let top: Vec<_> = top.chain(more(tally)).collect();
                format!("{DIM}{label:8}{DIM:#}  {}\n", listed(&top))
            });
        sections.push(totals.collect());

        let stopped =
            ranked(&self.blocked).map(|(what, count)| format!("{count:5}  {}", escape(what)));
        let rest =
            more(&self.blocked).map(|rest| format!("       {rest}; --blocked shows them all"));
        sections.push(section(&format!("{BAD}Blocked{BAD:#}"), stopped.chain(rest)));

        let rules = self.rules.iter().take(MOST_SHOWN).cloned();
        let id = self.title.first().filter(|_| is_one_run).map_or("RUN".into(), |id| escape(id));
        let others = (self.lacks_grants || self.rules.len() > MOST_SHOWN)
            .then(|| format!("  sandbox policy suggest {id}"));
        sections.push(section("To allow what you expected", rules.chain(others)));

        let review = self
            .review
            .iter()
            .map(|file| escape(&format!("  {} ({})", self.short(&file.path), file.reason)));
        sections
            .push(section(&format!("{BAD}Read before they are executed outside{BAD:#}"), review));
        sections.extend(
            (self.lost > 0).then(|| format!("The log lacks {}.\n", plural(self.lost, "event"))),
        );
        sections.extend((self.unended > 0).then(|| {
            let runs = if is_one_run {
                "The run has".into()
            } else {
                format!("{} of the runs have", self.unended)
            };
            format!(
                "{runs} no end in the log, and so no list of files to review: see --kind file.\n"
            )
        }));
        sections.retain(|section| !section.is_empty());
        sections.join("\n")
    }
}

fn section(title: &str, lines: impl Iterator<Item = String>) -> String {
    let lines: String = lines.map(|line| line + "\n").collect();
    if lines.is_empty() { lines } else { format!("{title}\n{lines}") }
}

fn count(tally: &mut Tally, name: String, times: Option<u64>) {
    let total = tally.entry(within_bounds(tally, name)).or_default();
    *total = total.saturating_add(times.unwrap_or(1));
}

fn within_bounds<T>(names: &BTreeMap<String, T>, name: String) -> String {
    if names.len() < MOST_NAMES || names.contains_key(&name) { name } else { OTHERS.into() }
}

fn ranked(tally: &Tally) -> impl Iterator<Item = (&String, &u64)> {
    let mut all = Vec::from_iter(tally);
    all.sort_by_key(|(_, count)| Reverse(**count));
    all.into_iter().take(MOST_SHOWN)
}

fn more(tally: &Tally) -> Option<String> {
    (tally.len() > MOST_SHOWN).then(|| format!("and {} more", tally.len() - MOST_SHOWN))
}
