//! `sandbox lens --tree`: each program under the one that started it.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use lens::table::{BAD, DIM};
use lens::{Action, Body, Counts, escape, shell_words};

use super::{Filter, Pick, select};
use crate::message::{listed, plural, say};

const LONGEST_COMMAND: usize = 100;
/// A program that executes itself again and again must not push the rest off the screen.
const DEEPEST: usize = 24;

#[derive(Default)]
struct Node {
    seq: u64,
    parent: Option<usize>,
    pid: Option<u32>,
    command: String,
    refusal: Option<String>,
    calls: Counts,
    tools: Counts,
    files: Counts,
    is_shown: bool,
    children: Vec<usize>,
}

/// With a filter, it shows the programs that have a matching event, and those above them.
pub fn print(logs: &[PathBuf], filter: &Filter, out: &mut dyn Write) -> Result<()> {
    let mut is_empty = true;
    for log in logs {
        let (run, mut nodes) = read(log, filter)?;
        let mut roots = Vec::new();
        for index in (0..nodes.len()).rev() {
            match nodes[index].parent {
                _ if !nodes[index].is_shown => {}
                Some(parent) => {
                    nodes[parent].is_shown = true;
                    nodes[parent].children.push(index);
                }
                None => roots.push(index),
            }
        }
        if logs.len() > 1 && !roots.is_empty() {
            writeln!(out, "{DIM}run {}{DIM:#}", escape(&run))?;
        }
        is_empty &= roots.is_empty();
        let mut left: Vec<_> = roots.into_iter().map(|root| (root, String::new(), "")).collect();
        while let Some((index, indent, branch)) = left.pop() {
            writeln!(out, "{DIM}{indent}{branch}{DIM:#}{}", nodes[index].label())?;
            let indent = match branch {
                _ if indent.chars().count() >= 3 * DEEPEST => indent,
                "├─ " => indent + "│  ",
                "└─ " => indent + "   ",
                _ => indent,
            };
            let children = nodes[index].children.iter().enumerate();
            left.extend(
                children.map(|(at, &child)| {
                    (child, indent.clone(), if at == 0 { "└─ " } else { "├─ " })
                }),
            );
        }
    }
    if is_empty {
        say(if filter.is_empty() {
            "no programs were logged"
        } else {
            "no program has an event that matches"
        });
    }
    Ok(())
}

fn read(log: &Path, filter: &Filter) -> Result<(String, Vec<Node>)> {
    let (mut run, mut nodes) = (String::new(), Vec::<Node>::new());
    select(log, filter, Some("process"), false, |pick| {
        let Some(pick @ Pick { glance, is_match, .. }) = pick else { return Ok(()) };
        let by = glance.by.or(pick.late_call.as_ref().and_then(|call| call.0.body.actor()?.by));
        let doer = by.and_then(|by| nodes.binary_search_by_key(&by, |node| node.seq).ok());
        if glance.kind == "process"
            && let Body::Process(exec) = pick.event()?.body
        {
            run.clone_from(&glance.run);
            let words = if exec.command.is_empty() { vec![exec.path] } else { exec.command };
            let command = lens::table::shortened(shell_words(&words), LONGEST_COMMAND);
            let (seq, pid, refusal) = (glance.seq, glance.pid, exec.reason);
            nodes.push(Node {
                seq,
                parent: doer,
                pid,
                command,
                refusal,
                is_shown: is_match,
                ..Node::default()
            });
        } else if let Some(node) =
            doer.filter(|_| is_match || pick.late_call.is_some()).map(|at| &mut nodes[at])
        {
            let counts = match &*glance.kind {
                "file" => &mut node.files,
                "tool" => &mut node.tools,
                _ => &mut node.calls,
            };
            counts.add(
                glance.action.unwrap_or(Action::Allowed),
                glance.count,
                glance.of.filter(|_| is_match && pick.is_sequel),
            );
            node.is_shown = true;
        }
        Ok(())
    })?;
    Ok((run, nodes))
}

impl Node {
    fn label(&self) -> String {
        let all = [(self.calls, "call"), (self.tools, "tool call"), (self.files, "file event")];
        let stopped = all.iter().map(|(counts, _)| counts.blocked).fold(0, u64::saturating_add);
        let done = all
            .into_iter()
            .filter(|(counts, _)| counts.allowed > 0)
            .map(|(counts, noun)| plural(counts.allowed, noun));
        let done: Vec<_> =
            self.pid.map(|pid| format!("pid {pid}")).into_iter().chain(done).collect();
        let blocked = match (&self.refusal, stopped) {
            (Some(reason), _) => format!("  {BAD}Blocked{BAD:#} ({})", escape(reason)),
            (None, 0) => String::new(),
            (None, count) => format!("  {BAD}{count} Blocked{BAD:#}"),
        };
        format!("{}  {DIM}{}{DIM:#}{blocked}", self.command, listed(&done))
    }
}
