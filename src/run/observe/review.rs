//! The files that a run has left for the host to execute unasked, found from its events alone.

use std::collections::BTreeSet;
use std::ops::Bound;
use std::path::{Path, PathBuf};

use launcher::observe::Op;
use lens::Review;

use crate::paths;
use crate::project::POLICY_FILE;

const MOST_CANDIDATES: usize = 20_000;
const MOST_LISTED: usize = 1000;
/// Of all listed paths, which go into one event.
const MOST_BYTES: usize = 128 << 10;

const GIT: &str = "git runs what it says";
const HOOK: &str = "git runs it as a hook";
const SHELL: &str = "a shell runs it";
const EDITOR: &str = "an editor runs what it says";
const AGENT: &str = "an agent runs what it says";

/// By the end of their paths. A final `/` stands for all that is in the directory.
const KNOWN: [(&str, &[&str]); 6] = [
    ("it is the policy of later runs, once you trust it", &[POLICY_FILE]),
    (HOOK, &[".githooks/", ".husky/", ".pre-commit-config.yaml", "lefthook.yml", ".lefthook.yml"]),
    (GIT, &[".gitconfig", ".config/git/config"]),
    (
        SHELL,
        &[
            ".envrc",
            ".mise.toml",
            "mise.toml",
            ".bash_profile",
            ".bashrc",
            ".profile",
            ".zprofile",
            ".zshenv",
            ".zshrc",
            ".config/fish/config.fish",
        ],
    ),
    (
        EDITOR,
        &[
            ".vscode/launch.json",
            ".vscode/mcp.json",
            ".vscode/settings.json",
            ".vscode/tasks.json",
            ".devcontainer/devcontainer.json",
            ".devcontainer.json",
            ".dir-locals.el",
            ".exrc",
            ".nvim.lua",
            ".idea/runConfigurations/",
            ".idea/watcherTasks.xml",
            ".idea/workspace.xml",
            ".zed/settings.json",
            ".zed/tasks.json",
        ],
    ),
    (
        AGENT,
        &[
            ".aider.conf.yml",
            ".claude/hooks/",
            ".claude/settings.json",
            ".claude/settings.local.json",
            ".codex/config.toml",
            ".codex/hooks.json",
            ".cursor/hooks.json",
            ".cursor/mcp.json",
            ".gemini/settings.json",
            ".mcp.json",
            ".opencode/plugin/",
            ".opencode/plugins/",
            "opencode.json",
            "opencode.jsonc",
        ],
    ),
];
/// In a repository's own directory, whatever that is called.
const GITS_OWN: [&str; 4] = ["commondir", "config", "config.worktree", "hooks"];

/// Paths of the host.
#[derive(Default)]
pub struct Candidates {
    /// Those that are written, and may be such a file.
    files: BTreeSet<PathBuf>,
    /// Directories that were moved or linked into place, with whatever they held.
    arrivals: BTreeSet<PathBuf>,
    has_overflowed: bool,
}

impl Candidates {
    pub fn note(&mut self, op: Op, path: &Path, from: Option<&Path>) {
        if op == Op::Mkdir {
            return;
        } else if op == Op::Remove {
            self.files.remove(path);
            self.arrivals.remove(path);
            return;
        }
        if let Some(from) = from.filter(|_| op == Op::Rename) {
            [&mut self.files, &mut self.arrivals]
                .into_iter()
                .for_each(|set| carry(set, from, path));
        }
        // A hard link is a way to write its source, and a rename can be an exchange.
        for path in [Some(path), from].into_iter().flatten() {
            let is_gits =
                path.iter().rev().take(2).any(|name| GITS_OWN.iter().any(|own| name == *own));
            let is_file = is_gits || known(path).is_some();
            let has_arrived = matches!(op, Op::Rename | Op::Symlink) && may_hold_any(path);
            if self.files.len() + self.arrivals.len() >= MOST_CANDIDATES {
                self.has_overflowed |= is_file || has_arrived;
                continue;
            }
            self.files.extend(is_file.then(|| path.to_owned()));
            self.arrivals.extend(has_arrived.then(|| path.to_owned()));
        }
    }

    /// Those that are there now, and whether some may be missing.
    pub fn confirmed(mut self) -> (Vec<Review>, bool) {
        for directory in &self.arrivals {
            let rests = ends().flat_map(|(_, end)| {
                let cuts = end.match_indices('/').map(move |(at, _)| (&end[..at], &end[at + 1..]));
                cuts.filter(|(start, _)| directory.ends_with(start)).map(|(_, rest)| rest)
            });
            let below = rests.chain(GITS_OWN).map(|rest| directory.join(rest));
            let is_hooks = directory.ends_with("hooks").then(|| directory.clone());
            for path in below.chain(is_hooks) {
                self.files.extend(paths::entries(path.clone()).take(MOST_LISTED).chain([path]));
            }
        }
        let review = |path: &PathBuf| {
            let reason = known(path)
                .or_else(|| gits(path))
                .filter(|_| paths::exists(path) && !path.is_dir())?;
            Some(Review { path: path.to_string_lossy().into(), reason: reason.into() })
        };
        let mut found: Vec<_> = self.files.iter().filter_map(review).collect();
        // Packages ship such files by the dozen, where no tool looks for them.
        found.sort_by_key(|file| {
            (file.path.contains("/node_modules/"), file.path.matches('/').count())
        });
        let mut bytes = 0;
        let fits = found.iter().take(MOST_LISTED).take_while(|file| {
            bytes += file.path.len();
            bytes < MOST_BYTES
        });
        let count = fits.count();
        let is_partial = self.has_overflowed || count < found.len();
        found.truncate(count);
        (found, is_partial)
    }
}

pub fn is_executed_unasked(path: &Path) -> bool {
    known(path).is_some() || may_hold_any(path)
}

/// What lay under `from` lies under `to` as well, for all that we know.
fn carry(set: &mut BTreeSet<PathBuf>, from: &Path, to: &Path) {
    let after = set.range::<Path, _>((Bound::Excluded(from), Bound::Unbounded));
    let moved: Vec<_> =
        after.map_while(|path| Some(to.join(path.strip_prefix(from).ok()?))).collect();
    let room = MOST_CANDIDATES.saturating_sub(set.len());
    set.extend(moved.into_iter().take(room));
}

fn ends() -> impl Iterator<Item = (&'static str, &'static str)> {
    KNOWN.iter().flat_map(|(reason, ends)| ends.iter().map(move |end| (*reason, *end)))
}

fn known(path: &Path) -> Option<&'static str> {
    let (whole, directory) =
        (path.as_os_str().as_encoded_bytes(), path.parent()?.as_os_str().as_encoded_bytes());
    let fits = |end: &str| {
        let (path, end) = end.strip_suffix('/').map_or((whole, end), |end| (directory, end));
        path.strip_suffix(end.as_bytes()).is_some_and(|start| start.ends_with(b"/"))
    };
    let listed = ends().find(|(_, end)| fits(end)).map(|(reason, _)| reason);
    let by_name = || match path.file_name()?.as_encoded_bytes() {
        b".git" => Some(GIT),
        name => name.ends_with(b".code-workspace").then_some(EDITOR),
    };
    listed.or_else(by_name)
}

fn may_hold_any(directory: &Path) -> bool {
    let name = directory.file_name().unwrap_or_default().to_string_lossy();
    let is_on_the_way = |end: &str| end.rsplit('/').skip(1).any(|part| part == name);
    name.ends_with(".git") || name == "hooks" || ends().any(|(_, end)| is_on_the_way(end))
}

fn gits(path: &Path) -> Option<&'static str> {
    let is_repository = |directory: &Path| {
        directory.as_os_str().as_encoded_bytes().ends_with(b".git")
            || paths::exists(&directory.join("HEAD"))
    };
    let directory = path.parent()?;
    if directory.ends_with("hooks") && is_repository(directory.parent()?) {
        return path.extension().is_none_or(|kind| kind != "sample").then_some(HOOK);
    }
    (GITS_OWN.iter().any(|name| path.ends_with(name)) && is_repository(directory)).then_some(GIT)
}
