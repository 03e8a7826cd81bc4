//! `sandbox lens --tree`: each program under the one that started it.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use common::text::{escape, listed, plural, shell_words, shortened};
use lens::query::Filter;
use lens::query::tree::{Node, Tree};
use lens::table::{BAD, DIM};

use crate::output::say;

const LONGEST_COMMAND: usize = 100;
/// A program that executes itself again and again must not push the rest off the screen.
const DEEPEST: usize = 24;

/// With a filter, it shows the programs that have a matching event, and those above them.
pub fn print(logs: &[PathBuf], filter: &Filter, out: &mut dyn Write) -> Result<()> {
    let mut is_empty = true;
    for log in logs {
        let Tree { run, nodes, roots } = Tree::read(log, filter)?;
        if logs.len() > 1 && !roots.is_empty() {
            writeln!(out, "{DIM}run {}{DIM:#}", escape(&run))?;
        }
        is_empty &= roots.is_empty();
        let mut left: Vec<_> = roots.into_iter().map(|root| (root, String::new(), "")).collect();
        while let Some((index, indent, branch)) = left.pop() {
            writeln!(out, "{DIM}{indent}{branch}{DIM:#}{}", label(&nodes[index]))?;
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

fn label(node: &Node) -> String {
    let all = [(node.calls, "call"), (node.tools, "tool call"), (node.files, "file event")];
    let stopped = all.iter().map(|(counts, _)| counts.blocked).fold(0, u64::saturating_add);
    let done = all
        .into_iter()
        .filter(|(counts, _)| counts.allowed > 0)
        .map(|(counts, noun)| plural(counts.allowed, noun));
    let done: Vec<_> = node.pid.map(|pid| format!("pid {pid}")).into_iter().chain(done).collect();
    let blocked = match (&node.refusal, stopped) {
        (Some(reason), _) => format!("  {BAD}Blocked{BAD:#} ({})", escape(reason)),
        (None, 0) => String::new(),
        (None, count) => format!("  {BAD}{count} Blocked{BAD:#}"),
    };
    format!(
        "{}  {DIM}{}{DIM:#}{blocked}",
        shortened(shell_words(&node.command), LONGEST_COMMAND),
        listed(&done)
    )
}
