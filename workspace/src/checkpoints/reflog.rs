//! Reads from the log of a checkout's `HEAD` where a branch was when the checkout left it.

use std::path::Path;

const SWITCH: &str = "checkout: moving from ";

/// `HEAD` has gone from one commit to another.
struct Line<'a> {
    from: &'a str,
    to: &'a str,
    message: &'a str,
}

/// The commits at which `branch` fits the files, once the log has gone back from `new` to `old`. There are
/// none if the log does not tell, as when git has rewritten or emptied it.
pub(super) fn commits_of<'a>(branch: &Path, [old, new]: [&'a str; 2]) -> Vec<&'a str> {
    if old.is_empty() || new.is_empty() {
        return Vec::new();
    }
    let name = branch.strip_prefix("refs/heads").unwrap_or(branch).display();
    let (leaving, entering) = (format!("{SWITCH}{name} to "), format!(" to {name}"));
    let last = lines(old).last().map(|line| line.to);
    if let Some(added) = new.strip_prefix(old) {
        let Some(left) = lines(added).find(|line| line.message.starts_with(&leaving)) else {
            return Vec::new();
        };
        // The undo may take back commits that came before the switch.
        let first = lines(added).next().map(|line| line.from);
        return [left.from].into_iter().chain(first).chain(last).collect();
    }
    // A redo puts lines back.
    let removed = old.strip_prefix(new).unwrap_or_default();
    let enters =
        |line: Line<'_>| line.message.starts_with(SWITCH) && line.message.ends_with(&entering);
    Vec::from_iter(last.filter(|_| lines(removed).any(enters)))
}

fn lines(log: &str) -> impl Iterator<Item = Line<'_>> {
    log.lines().filter_map(|line| {
        let (head, message) = line.split_once('\t').unwrap_or((line, ""));
        let mut words = head.split(' ');
        Some(Line { from: words.next()?, to: words.next()?, message })
    })
}
