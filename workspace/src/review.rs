//! Lists the files that a run has added or changed, and that the host would execute unasked: git's
//! hooks, a shell's start-up files, an editor's tasks and the like.
//!
//! They are found from the run's file events, so the workspace is never searched.

use std::collections::BTreeSet;
use std::fmt;
use std::fs::{File, FileType};
use std::ops::Bound;
use std::path::{Path, PathBuf};

use common::{POLICY_FILE, paths};
use launcher::observe::FileOp;
use lens::Review;
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat2};

/// The memory for the paths that are kept during a run. The command chooses how many there are.
const MAX_KEPT_BYTES: usize = 16 << 20;
/// What keeping a path costs besides its own bytes.
const PATH_OVERHEAD_BYTES: usize = 64;
const MAX_LISTED_FILES: usize = 1000;
/// The limit on all listed paths together, which go into one event.
const MAX_LISTED_BYTES: usize = 128 << 10;

/// What on the host would execute a file.
#[derive(Clone, Copy)]
enum Reason {
    Policy,
    GitConfig,
    GitHook,
    Shell,
    Editor,
    Agent,
    /// The path is a symbolic link, and stands where a directory of such files would be.
    LinkToDirectory,
}

/// The ends of the paths of such files. A final `/` stands for all that is in the directory.
const SUFFIXES: [(Reason, &[&str]); 6] = [
    (Reason::Policy, &[POLICY_FILE]),
    (
        Reason::GitHook,
        &[".githooks/", ".husky/", ".pre-commit-config.yaml", "lefthook.yml", ".lefthook.yml"],
    ),
    (Reason::GitConfig, &[".gitconfig", ".config/git/config", "rebase-merge/git-rebase-todo"]),
    (
        Reason::Shell,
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
        Reason::Editor,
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
        Reason::Agent,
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
/// The names of such files in a repository's own directory, whatever that is called.
const GIT_FILES: [&str; 4] = ["commondir", "config", "config.worktree", "hooks"];

/// The host's paths that may need review, collected while a run lasts.
#[derive(Default)]
pub struct Candidates {
    /// The written files whose names are suspicious.
    files: BTreeSet<PathBuf>,
    /// The directories with suspicious names that were moved or linked into place. No event tells
    /// what they hold.
    directories: BTreeSet<PathBuf>,
    budget: Budget,
}

/// Counts the bytes of kept paths against [`MAX_KEPT_BYTES`].
#[derive(Default)]
struct Budget {
    spent: usize,
}

impl Candidates {
    /// Takes note of an allowed operation on `path`. `from` is the source of a rename or a hard
    /// link. The operation may still fail, so nothing is ever taken off the candidates.
    pub fn note(&mut self, op: FileOp, path: &Path, from: Option<&Path>) {
        if matches!(op, FileOp::Mkdir | FileOp::Remove) || self.budget.is_exceeded() {
            return;
        }
        if let (FileOp::Rename, Some(from)) = (op, from) {
            self.budget.copy_subtree(&mut self.files, from, path);
            self.budget.copy_subtree(&mut self.directories, from, path);
        }
        // The source counts too: a hard link is a way to write it, and a rename can be an exchange.
        for path in [path].into_iter().chain(from) {
            let is_git_name = |name| GIT_FILES.iter().any(|git_file| name == *git_file);
            if path.iter().rev().take(2).any(is_git_name) || reason_by_name(path).is_some() {
                self.budget.insert(&mut self.files, path);
            }
            if matches!(op, FileOp::Rename | FileOp::Symlink) && may_hold_any(path) {
                self.budget.insert(&mut self.directories, path);
            }
        }
    }

    /// Looks at the candidates once the run has ended. Returns those that need review, nearest to
    /// the top first, and whether a limit was reached, so that some may be missing.
    pub fn confirmed(mut self) -> (Vec<Review>, bool) {
        let mut budget = Budget::default();
        for directory in &self.directories {
            match file_type(directory) {
                // Nothing is looked at through a link, so only the link itself can be listed.
                Some(kind) if kind.is_symlink() => budget.insert(&mut self.files, directory),
                Some(_) => self
                    .files
                    .extend(candidates_in(directory).take_while(|path| budget.spend(path))),
                None => {}
            }
        }
        let review = |path: &PathBuf| {
            Some(Review { reason: reason(path)?.to_string(), path: path.to_string_lossy().into() })
        };
        let mut found = Vec::from_iter(self.files.iter().filter_map(review));
        // Packages ship such files by the dozen, where no tool looks for them. Those come last.
        found.sort_by_key(|file| {
            (file.path.contains("/node_modules/"), file.path.matches('/').count())
        });

        let mut bytes = 0;
        let listed = found.iter().take(MAX_LISTED_FILES).take_while(|file| {
            bytes += file.path.len();
            bytes < MAX_LISTED_BYTES
        });
        let count = listed.count();
        let is_partial = self.budget.is_exceeded() || budget.is_exceeded() || count < found.len();
        found.truncate(count);
        (found, is_partial)
    }
}

impl Budget {
    /// Returns false if there is no room for `path`.
    fn spend(&mut self, path: &Path) -> bool {
        self.spent += path.as_os_str().len() + PATH_OVERHEAD_BYTES;
        !self.is_exceeded()
    }

    fn is_exceeded(&self) -> bool {
        self.spent > MAX_KEPT_BYTES
    }

    fn insert(&mut self, set: &mut BTreeSet<PathBuf>, path: &Path) {
        if !set.contains(path) && self.spend(path) {
            set.insert(path.to_owned());
        }
    }

    /// For each path under `from`, adds the path that it has after `from` is renamed to `to`.
    fn copy_subtree(&mut self, set: &mut BTreeSet<PathBuf>, from: &Path, to: &Path) {
        let after = set.range::<Path, _>((Bound::Excluded(from), Bound::Unbounded));
        let moved = after.map_while(|path| Some(to.join(path.strip_prefix(from).ok()?)));
        let moved = Vec::from_iter(moved.take_while(|path| self.spend(path)));
        set.extend(moved);
    }
}

/// Whether the host may execute what is at `path` or under it, to judge by its name.
pub(crate) fn is_executed_unasked(path: &Path) -> bool {
    reason_by_name(path).is_some() || may_hold_any(path)
}

/// The paths at and under a moved directory at which such a file could be.
fn candidates_in(directory: &Path) -> impl Iterator<Item = PathBuf> {
    let tails = suffixes().flat_map(move |(_, suffix)| {
        splits(suffix).filter(move |(head, _)| directory.ends_with(head)).map(|(_, tail)| tail)
    });
    let below = tails.chain(GIT_FILES).map(|tail| directory.join(tail.trim_end_matches('/')));
    below.chain([directory.to_owned()]).flat_map(|path| {
        let all_entries_count =
            path.ends_with("hooks") || reason_by_directory(&path.join("x")).is_some();
        let is_listed = all_entries_count && file_type(&path).is_some_and(|kind| kind.is_dir());
        is_listed.then(|| paths::entries(path.clone())).into_iter().flatten().chain([path])
    })
}

/// Why the file that is at `path` now needs review, if it does.
fn reason(path: &Path) -> Option<Reason> {
    let kind = file_type(path)?;
    if kind.is_dir() {
        return reason_by_directory(path);
    }
    let is_link_to_directory = kind.is_symlink() && is_known_directory(path);
    reason_by_name(path)
        .or_else(|| reason_in_repository(path))
        .or(is_link_to_directory.then_some(Reason::LinkToDirectory))
}

/// Follows no symbolic link, because the command could have aimed one anywhere on the host.
fn file_type(path: &Path) -> Option<FileType> {
    let how = OpenHow::new().flags(OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC);
    let file = openat2(AT_FDCWD, path, how.resolve(ResolveFlag::RESOLVE_NO_SYMLINKS)).ok()?;
    File::from(file).metadata().ok().map(|file| file.file_type())
}

fn suffixes() -> impl Iterator<Item = (Reason, &'static str)> {
    SUFFIXES.iter().flat_map(|(reason, suffixes)| suffixes.iter().map(|suffix| (*reason, *suffix)))
}

/// Each way to split a suffix at a slash.
fn splits(suffix: &str) -> impl Iterator<Item = (&str, &str)> {
    suffix.match_indices('/').map(|(index, _)| (&suffix[..index], &suffix[index + 1..]))
}

/// This runs for every write of the command's, so it compares bytes and allocates nothing.
fn reason_by_name(path: &Path) -> Option<Reason> {
    let bytes = path.as_os_str().as_encoded_bytes();
    let has_suffix = |suffix: &str| {
        bytes.strip_suffix(suffix.as_bytes()).is_some_and(|start| start.ends_with(b"/"))
    };
    let listed = suffixes().find(|(_, suffix)| has_suffix(suffix)).map(|(reason, _)| reason);
    let by_last_name = || match path.file_name()?.as_encoded_bytes() {
        b".git" => Some(Reason::GitConfig),
        name => name.ends_with(b".code-workspace").then_some(Reason::Editor),
    };
    listed.or_else(by_last_name).or_else(|| reason_by_directory(path))
}

/// The reason, if `path` lies under one of the directories in [`SUFFIXES`].
fn reason_by_directory(path: &Path) -> Option<Reason> {
    let bytes = path.as_os_str().as_encoded_bytes();
    // The name of each of those directories starts with a dot.
    let mut starts =
        (1..bytes.len()).filter(|&index| bytes[index] == b'.' && bytes[index - 1] == b'/');
    let is_at = |start: usize, suffix: &str| {
        suffix.ends_with('/') && bytes[start..].starts_with(suffix.as_bytes())
    };
    starts
        .find_map(|start| suffixes().find(|(_, suffix)| is_at(start, suffix)))
        .map(|(reason, _)| reason)
}

/// The reason, if `path` is a config or a hook in a directory that git would take for a repository.
fn reason_in_repository(path: &Path) -> Option<Reason> {
    let is_repository = |directory: &Path| {
        directory.as_os_str().as_encoded_bytes().ends_with(b".git")
            || paths::exists(&directory.join("HEAD"))
    };
    let directory = path.parent()?;
    if directory.ends_with("hooks") && is_repository(directory.parent()?) {
        return path
            .extension()
            .is_none_or(|extension| extension != "sample")
            .then_some(Reason::GitHook);
    }
    let is_config = GIT_FILES.iter().any(|name| path.ends_with(name)) && is_repository(directory);
    is_config.then_some(Reason::GitConfig)
}

/// Whether `path` ends as the directory of a suffix does, such as `.vscode` or `.config/git`.
fn is_known_directory(path: &Path) -> bool {
    suffixes().any(|(_, suffix)| splits(suffix).any(|(head, _)| path.ends_with(head)))
}

/// Whether a directory's last name is that of any directory in a suffix, or of one of git's.
fn may_hold_any(directory: &Path) -> bool {
    let name = directory.file_name().unwrap_or_default().to_string_lossy();
    let is_in = |suffix: &str| suffix.rsplit('/').skip(1).any(|part| part == name);
    name.ends_with(".git") || name == "hooks" || suffixes().any(|(_, suffix)| is_in(suffix))
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Policy => "it is the policy of later runs, once you trust it",
            Self::GitConfig => "git runs what it says",
            Self::GitHook => "git runs it as a hook",
            Self::Shell => "a shell runs it",
            Self::Editor => "an editor runs what it says",
            Self::Agent => "an agent runs what it says",
            Self::LinkToDirectory => "a link in the place of a directory of hooks or settings",
        })
    }
}
