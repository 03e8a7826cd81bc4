//! The programs of a run, each under the program that started it, for `sandbox lens --tree`.

use std::path::Path;

use super::filter::Filter;
use super::logs::ReadError;
use super::select::{Candidate, Selector};
use crate::event::{Action, Body, Counts, Process};

/// The programs that have an event which passes a filter, and their ancestors.
#[derive(Default)]
pub struct Tree {
    /// The run's ID. It is empty if the run logged no program.
    pub run: String,
    /// Every program of the run, in the order that they started. Those to show are the ones that can
    /// be reached from `roots`.
    pub nodes: Vec<Node>,
    /// Indexes into `nodes` of the programs with no parent, latest first.
    pub roots: Vec<usize>,
}

/// One execution of a program. Its counts cover only the events that pass the filter.
#[derive(Default)]
pub struct Node {
    /// The process's ID in the sandbox.
    pub pid: Option<u32>,
    /// The program's arguments, or its path if it had none.
    pub command: Vec<String>,
    /// Why the program could not be executed, if it was blocked.
    pub refusal: Option<String>,
    /// The program's network calls.
    pub calls: Counts,
    /// The program's tool calls.
    pub tools: Counts,
    /// The program's file events.
    pub files: Counts,
    /// Indexes into [`Tree::nodes`] of the programs that this one started, latest first.
    pub children: Vec<usize>,
    seq: u64,
    parent: Option<usize>,
    is_shown: bool,
}

impl Tree {
    /// Reads one run's log.
    pub fn read(log: &Path, filter: &Filter) -> Result<Self, ReadError> {
        let mut tree = Self::default();
        let mut selector = Selector::open(log, filter)?.including("process");
        while let Some(candidate) = selector.next_candidate()? {
            if candidate.header.kind == "process"
                && let Body::Process(exec) = candidate.event()?.body
            {
                tree.add_program(&candidate, exec);
            } else if candidate.is_match || candidate.late_call.is_some() {
                tree.count_event(&candidate);
            }
        }
        tree.link_shown_nodes();
        Ok(tree)
    }

    fn add_program(&mut self, candidate: &Candidate<'_>, exec: Process) {
        self.run.clone_from(&candidate.header.run);
        self.nodes.push(Node {
            seq: candidate.header.seq,
            parent: self.actor_of(candidate),
            pid: candidate.header.pid,
            command: if exec.command.is_empty() { vec![exec.path] } else { exec.command },
            refusal: exec.reason,
            is_shown: candidate.is_match,
            ..Node::default()
        });
    }

    fn count_event(&mut self, candidate: &Candidate<'_>) {
        let Some(index) = self.actor_of(candidate) else { return };
        let (node, header) = (&mut self.nodes[index], &candidate.header);
        let counts = match &*header.kind {
            "file" => &mut node.files,
            "tool" => &mut node.tools,
            _ => &mut node.calls,
        };
        let overrules = header.of.filter(|_| candidate.is_match && candidate.is_follow_up);
        // A result has no action. Here it stands for its late call, which was allowed.
        counts.add(header.action.unwrap_or(Action::Allowed), header.count, overrules);
        node.is_shown = true;
    }

    /// The index of the program that caused an event.
    fn actor_of(&self, candidate: &Candidate<'_>) -> Option<usize> {
        let of_late_call = || candidate.late_call.as_ref()?.event.body.actor()?.by;
        let seq = candidate.header.by.or_else(of_late_call)?;
        self.nodes.binary_search_by_key(&seq, |node| node.seq).ok()
    }

    /// A parent comes before its children, so one backward pass reaches every ancestor.
    fn link_shown_nodes(&mut self) {
        for index in (0..self.nodes.len()).rev() {
            if !self.nodes[index].is_shown {
                continue;
            }
            match self.nodes[index].parent {
                Some(parent) => {
                    self.nodes[parent].is_shown = true;
                    self.nodes[parent].children.push(index);
                }
                None => self.roots.push(index),
            }
        }
    }
}
