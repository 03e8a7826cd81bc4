//! The part of the summary that names the files which the command wrote beside the project.

use std::path::Path;

use common::text::{escape, escape_path, shell_words};
use runtime::{FileNotice, Hazard, Report, Stray, Strays};

use crate::output::{say, some_paths};

const MAX_SHOWN: usize = 5;

/// Says where each file really is, and how to get it.
pub fn print(Report { strays, notices, .. }: &Report) {
    let Strays { found: strays, cut_short } = strays;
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
        say(describe(stray));
    }
    if !rest.is_empty() {
        let paths = Vec::from_iter(rest.iter().map(|stray| stray.path.clone()));
        say(format!("also written only in the sandbox: {}", some_paths(&paths)));
    }
    if !cut_short.is_empty() {
        say(format!(
            "this summary may have missed files that this run wrote in {} (too large to search, or unreadable)",
            some_paths(cut_short)
        ));
    }
    let mut harmless = strays.iter().filter(|stray| stray.hazard.is_none());
    if let Some((stray, word)) = harmless.find_map(|stray| Some((stray, quoted(&stray.path)?))) {
        let first = if stray.host_has_path { "" } else { "create it, and " };
        say(format!(
            "to let a run write to the real {}, {first}add: --write {word}",
            escape_path(&stray.path)
        ));
    }
}

fn describe(Stray { path, kept_at, host_has_path, hazard }: &Stray) -> String {
    let name = escape_path(path);
    let yours = if *host_has_path { "; yours is unchanged" } else { "" };
    let Some(kept_at) = kept_at else {
        return format!(
            "{name} was written in a temporary directory of the sandbox, and is gone{yours}"
        );
    };
    // Neither command follows a link that the command has planted, or replaces a file.
    let next = match quoted(kept_at).zip(quoted(path)) {
        Some((from, to)) if *host_has_path => {
            format!("to compare: diff -ru --no-dereference {to} {from}")
        }
        Some((from, to)) if hazard.is_none() => format!("to get it: cp -aiT {from} {to}"),
        _ => format!("it is {}", place(kept_at)),
    };
    let warning =
        hazard.as_ref().map(|hazard| format!("\n{}", warning(hazard))).unwrap_or_default();
    format!(
        "{name} was written in the sandbox's private home, not in yours{yours}\n{next}{warning}"
    )
}

fn warning(hazard: &Hazard) -> String {
    match hazard {
        Hazard::Repository => {
            "git would run the command's config and hooks there, so read those first".into()
        }
        Hazard::Link { path, target } => format!(
            "{} is a link to {}, so a copy of it would lead to your own files",
            escape_path(path),
            escape_path(target)
        ),
        Hazard::OnPath => {
            "a copy could be on your PATH, where your shell would run it, so read it first".into()
        }
        Hazard::Dotfile => {
            "programs take settings and hooks from dotfiles, so read it first".into()
        }
        Hazard::Unknown => {
            "it was not searched in full, so look for repositories and links before you copy it"
                .into()
        }
    }
}

/// The repository lists the worktree at a path that the host lacks, so its branch counts as in use.
fn describe_worktree(path: &Path, strays: &[Stray]) -> String {
    let kept_at = strays.iter().find_map(|stray| {
        let below = path.strip_prefix(&stray.path).ok()?;
        Some(stray.kept_at.as_ref()?.iter().chain(below).collect::<std::path::PathBuf>())
    });
    let files = kept_at.map(|kept_at| format!("\nits files are {}", place(&kept_at)));
    format!(
        "the worktree {} exists only in the sandbox, so you have its commits but not its files{}\n\
         to free its branch: git worktree prune\n\
         to check it out then: git worktree add {} BRANCH",
        escape_path(path),
        files.unwrap_or_default(),
        quoted(path).unwrap_or("PATH".into())
    )
}

/// Gives the path, or else the nearest directory above it that can be typed.
fn place(path: &Path) -> String {
    match quoted(path) {
        Some(word) => format!("at {word}"),
        None => format!("in {}", path.ancestors().find_map(quoted).unwrap_or_default()),
    }
}

/// `None` if the path cannot be shown as it is, so that a command would name another file.
fn quoted(path: &Path) -> Option<String> {
    // The redaction of the path has replaced invalid UTF-8 already.
    let text = path.to_string_lossy();
    (escape(&text) == text && !text.contains(char::REPLACEMENT_CHARACTER))
        .then(|| shell_words(&[text]))
}
