//! The part of the summary that names the files which the command wrote beside the project.

use std::path::Path;

use common::text::{escape_path, shell_words};
use runtime::{FileNotice, Report, Stray};

use crate::output::{say, some_paths};

const MAX_SHOWN: usize = 5;

/// Says where each file really is, and how to get it.
pub fn print(Report { strays, notices, .. }: &Report) {
    let worktrees = Vec::from_iter(notices.iter().filter_map(|notice| match notice {
        FileNotice::WorktreeOnlyInside(path) => Some(path),
        _ => None,
    }));
    for worktree in worktrees.iter().take(MAX_SHOWN) {
        say(describe_worktree(worktree, strays));
    }
    let others = Vec::from_iter(strays.iter().filter(|stray| !worktrees.contains(&&stray.path)));
    let (shown, rest) = others.split_at(others.len().min(MAX_SHOWN));
    for stray in shown {
        say(describe(stray, worktrees.iter().any(|path| path.starts_with(&stray.path))));
    }
    if !rest.is_empty() {
        let paths = Vec::from_iter(rest.iter().map(|stray| stray.path.clone()));
        say(format!("also written only in the sandbox: {}", some_paths(&paths)));
    }
    if let Some(Stray { path, host_has_path, .. }) = strays.first() {
        let first = if *host_has_path { "" } else { "create it, and " };
        say(format!(
            "to let a run write to the real {}, {first}add: --write {}",
            escape_path(path),
            quoted(path)
        ));
    }
}

fn describe(Stray { path, kept_at, host_has_path, has_git }: &Stray, has_worktree: bool) -> String {
    let name = escape_path(path);
    let yours = if *host_has_path { "; yours is unchanged" } else { "" };
    let Some(kept_at) = kept_at else {
        return format!(
            "{name} was written in a temporary directory of the sandbox, and is gone{yours}"
        );
    };
    let (from, to) = (quoted(kept_at), quoted(path));
    // Neither command follows a link that the command has planted, or replaces a file.
    let next = match (host_has_path, *has_git || has_worktree) {
        (true, _) => format!("to compare: diff -ru --no-dereference {to} {from}"),
        (false, false) => format!("to get it: cp -aiT {from} {to}"),
        (false, true) => format!(
            "it is at {from}\ngit would run the command's config and hooks there, so read those first"
        ),
    };
    format!("{name} was written in the sandbox's private home, not in yours{yours}\n{next}")
}

/// The repository lists the worktree at a path that the host lacks, so its branch counts as in use.
fn describe_worktree(path: &Path, strays: &[Stray]) -> String {
    let kept_at = strays.iter().find_map(|stray| {
        let below = path.strip_prefix(&stray.path).ok()?;
        Some(stray.kept_at.as_ref()?.iter().chain(below).collect::<std::path::PathBuf>())
    });
    let files = kept_at.map(|kept_at| format!("\nits files are at {}", quoted(&kept_at)));
    format!(
        "the worktree {} exists only in the sandbox, so you have its commits but not its files{}\n\
         to free its branch: git worktree prune\n\
         to check it out then: git worktree add {} BRANCH",
        escape_path(path),
        files.unwrap_or_default(),
        quoted(path)
    )
}

fn quoted(path: &Path) -> String {
    shell_words(&[path.to_string_lossy()])
}
