//! Reads from the log of a checkout's `HEAD` where a branch was when the checkout left it.

use std::collections::HashSet;
use std::path::Path;

/// `HEAD` has gone from one commit to another.
struct Line<'a> {
    from: &'a str,
    to: &'a str,
    message: &'a str,
}

/// The commits at which `branch` fits the files, once the log has gone back from `new` to `old`. There are
/// none if the log does not tell.
pub(super) fn commits_of<'a>(branch: &Path, [old, new]: [&'a str; 2]) -> Vec<&'a str> {
    let name = branch.strip_prefix("refs/heads").unwrap_or(branch).display();
    let (leaving, entering) = (format!("checkout: moving from {name} to "), format!(" to {name}"));
    let (added, removed) = (lines_only_in(new, old), lines_only_in(old, new));
    let enters = |line: &Line<'_>| {
        line.message.starts_with("checkout: moving from ") && line.message.ends_with(&entering)
    };
    match added.iter().find(|line| line.message.starts_with(&leaving)) {
        // The undo may take back commits that came before the switch.
        Some(line) => vec![added[0].from, line.from],
        // A redo puts lines back. A log that comes back whole may lag behind its branch.
        None if added.is_empty() && !new.is_empty() && removed.iter().any(enters) => {
            Vec::from_iter(removed.last().map(|line| line.to))
        }
        None => Vec::new(),
    }
}

fn lines_only_in<'a>(log: &'a str, other: &str) -> Vec<Line<'a>> {
    let other = HashSet::<&str>::from_iter(other.lines());
    let parse = |line: &'a str| {
        let (head, message) = line.split_once('\t').unwrap_or((line, ""));
        let mut words = head.split(' ');
        Some(Line { from: words.next()?, to: words.next()?, message })
    };
    log.lines().filter(|line| !other.contains(line)).filter_map(parse).collect()
}
