//! `sandbox lens --tree`: each program under the one that started it.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use common::text::{comma_separated, escape, plural, shell_words, truncate_chars};
use lens::query::Filter;
use lens::query::tree::{Node, Tree};
use lens::table::{BAD, DIM};

use crate::output::say;

const MAX_COMMAND_LEN: usize = 100;
/// Deeper programs are not indented further, so that a program that executes itself again and again
/// does not push the text off the screen.
const MAX_INDENT_DEPTH: usize = 24;

/// Prints the tree of each log. With a filter, it shows only the programs that have a matching
/// event, and their ancestors.
pub fn print(logs: &[PathBuf], filter: &Filter, out: &mut dyn Write) -> Result<()> {
    let mut is_empty = true;
    for log in logs {
        let Tree { run, nodes, roots } = Tree::read(log, filter)?;
        if logs.len() > 1 && !roots.is_empty() {
            writeln!(out, "{DIM}run {}{DIM:#}", escape(&run))?;
        }
        is_empty &= roots.is_empty();
        let mut stack: Vec<_> = roots.into_iter().map(|root| (root, String::new(), "")).collect();
        while let Some((index, indent, branch)) = stack.pop() {
            writeln!(out, "{DIM}{indent}{branch}{DIM:#}{}", label(&nodes[index]))?;
            let indent = match branch {
                _ if indent.chars().count() >= 3 * MAX_INDENT_DEPTH => indent,
                "├─ " => indent + "│  ",
                "└─ " => indent + "   ",
                _ => indent,
            };
            // Children are listed newest first, so the first one pushed is printed last.
            let children = nodes[index].children.iter().enumerate();
            stack.extend(children.map(|(position, &child)| {
                (child, indent.clone(), if position == 0 { "└─ " } else { "├─ " })
            }));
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

fn label(node: &Node) -> String {
    let all = [(node.calls, "call"), (node.tools, "tool call"), (node.files, "file event")];
    let blocked_count = all.iter().map(|(counts, _)| counts.blocked).fold(0, u64::saturating_add);
    let done = all
        .into_iter()
        .filter(|(counts, _)| counts.allowed > 0)
        .map(|(counts, noun)| plural(counts.allowed, noun));
    let done: Vec<_> = node.pid.map(|pid| format!("pid {pid}")).into_iter().chain(done).collect();
    let blocked = match (&node.refusal, blocked_count) {
        (Some(reason), _) => format!("  {BAD}Blocked{BAD:#} ({})", escape(reason)),
        (None, 0) => String::new(),
        (None, count) => format!("  {BAD}{count} Blocked{BAD:#}"),
    };
    format!(
        "{}  {DIM}{}{DIM:#}{blocked}",
        truncate_chars(shell_words(&node.command), MAX_COMMAND_LEN),
        comma_separated(&done)
    )
}
