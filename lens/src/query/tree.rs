//! The programs of a run, each under the one that started it.

use std::path::Path;

use anyhow::Result;

use super::filter::Filter;
use super::select::{Pick, select};
use crate::event::{Action, Body, Counts};

/// The programs that have a matching event, and their ancestors.
pub struct Tree {
    /// The run's ID.
    pub run: String,
    /// Every program of the run, in the order of their starts.
    pub nodes: Vec<Node>,
    /// Indexes into `nodes` of the programs with no parent, latest first.
    pub roots: Vec<usize>,
}

#[derive(Default)]
pub struct Node {
    seq: u64,
    parent: Option<usize>,
    pub pid: Option<u32>,
    pub command: Vec<String>,
    pub refusal: Option<String>,
    pub calls: Counts,
    pub tools: Counts,
    pub files: Counts,
    is_shown: bool,
    pub children: Vec<usize>,
}

impl Tree {
    /// Reads one run's log.
    pub fn read(log: &Path, filter: &Filter) -> Result<Self> {
        let (run, mut nodes) = read_nodes(log, filter)?;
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
        Ok(Self { run, nodes, roots })
    }
}

fn read_nodes(log: &Path, filter: &Filter) -> Result<(String, Vec<Node>)> {
    let (mut run, mut nodes) = (String::new(), Vec::<Node>::new());
    select(log, filter, Some("process"), false, |pick| {
        let Some(pick @ Pick { glance, is_match, .. }) = pick else { return Ok(()) };
        let by = glance.by.or(pick.late_call.as_ref().and_then(|call| call.0.body.actor()?.by));
        let doer = by.and_then(|by| nodes.binary_search_by_key(&by, |node| node.seq).ok());
        if glance.kind == "process"
            && let Body::Process(exec) = pick.event()?.body
        {
            run.clone_from(&glance.run);
            let command = if exec.command.is_empty() { vec![exec.path] } else { exec.command };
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
