//! The files that a run has left for the host to execute unasked, found from its events alone.

use std::collections::BTreeSet;
use std::fs::{File, FileType};
use std::ops::Bound;
use std::path::{Path, PathBuf};

use common::{POLICY_FILE, paths};
use launcher::observe::Op;
use lens::Review;
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat2};

/// For all the paths that are kept or carried along in a run, in bytes.
const BUDGET: usize = 16 << 20;
const MOST_LISTED: usize = 1000;
/// Of all listed paths, which go into one event.
const MOST_BYTES: usize = 128 << 10;

const GIT: &str = "git runs what it says";
const HOOK: &str = "git runs it as a hook";
const SHELL: &str = "a shell runs it";
const EDITOR: &str = "an editor runs what it says";
const AGENT: &str = "an agent runs what it says";
const LINK: &str = "a link in the place of a directory of hooks or settings";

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
    spent: usize,
}

impl Candidates {
    /// A call may yet fail, so none takes a candidate away.
    pub fn note(&mut self, op: Op, path: &Path, from: Option<&Path>) {
        if matches!(op, Op::Mkdir | Op::Remove) || self.spent > BUDGET {
            return;
        }
        if let Some(from) = from.filter(|_| op == Op::Rename) {
            for set in [&mut self.files, &mut self.arrivals] {
                let after = set.range::<Path, _>((Bound::Excluded(from), Bound::Unbounded));
                let moved = after.map_while(|own| Some(path.join(own.strip_prefix(from).ok()?)));
                let moved: Vec<_> = moved.take_while(|own| afford(&mut self.spent, own)).collect();
                set.extend(moved);
            }
        }
        // A hard link is a way to write its source, and a rename can be an exchange.
        for path in [Some(path), from].into_iter().flatten() {
            let is_gits =
                path.iter().rev().take(2).any(|name| GITS_OWN.iter().any(|own| name == *own));
            let is_file = is_gits || known(path).is_some();
            let has_arrived = matches!(op, Op::Rename | Op::Symlink) && may_hold_any(path);
            for (is_one, set) in [(is_file, &mut self.files), (has_arrived, &mut self.arrivals)] {
                if is_one && !set.contains(path) && afford(&mut self.spent, path) {
                    set.insert(path.to_owned());
                }
            }
        }
    }

    /// Those that are there now, and whether some may be missing.
    pub fn confirmed(mut self) -> (Vec<Review>, bool) {
        let mut spent = 0;
        for directory in self.arrivals.iter().filter(|path| kind(path).is_some()) {
            let rests = ends().flat_map(|(_, end)| {
                let cuts = end.match_indices('/').map(move |(at, _)| (&end[..at], &end[at + 1..]));
                cuts.filter(|(start, _)| directory.ends_with(start)).map(|(_, rest)| rest)
            });
            let below =
                rests.chain(GITS_OWN).map(|rest| directory.join(rest.trim_end_matches('/')));
            let within = |path: PathBuf| {
                let holds_any =
                    path.ends_with("hooks") || in_known_directory(&path.join("x")).is_some();
                let is_listed = holds_any && kind(&path).is_some_and(|kind| kind.is_dir());
                is_listed.then(|| paths::entries(path.clone())).into_iter().flatten().chain([path])
            };
            let all = below.chain([directory.clone()]).flat_map(within);
            self.files.extend(all.take_while(|path| afford(&mut spent, path)));
        }
        let review = |path: &PathBuf| {
            let reason = match kind(path)? {
                kind if kind.is_dir() => in_known_directory(path),
                kind if kind.is_symlink() => {
                    known(path).or_else(|| gits(path)).or(leads_to_any(path).then_some(LINK))
                }
                _ => known(path).or_else(|| gits(path)),
            };
            Some(Review { path: path.to_string_lossy().into(), reason: reason?.into() })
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
        let is_partial = self.spent.max(spent) > BUDGET || count < found.len();
        found.truncate(count);
        (found, is_partial)
    }
}

pub fn is_executed_unasked(path: &Path) -> bool {
    known(path).is_some() || may_hold_any(path)
}

fn afford(spent: &mut usize, path: &Path) -> bool {
    *spent += path.as_os_str().len() + 64;
    *spent <= BUDGET
}

/// Nothing is looked at through a link, which the command could have aimed anywhere on the host.
fn kind(path: &Path) -> Option<FileType> {
    let how = OpenHow::new().flags(OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC);
    let file = openat2(AT_FDCWD, path, how.resolve(ResolveFlag::RESOLVE_NO_SYMLINKS)).ok()?;
    File::from(file).metadata().ok().map(|file| file.file_type())
}

fn ends() -> impl Iterator<Item = (&'static str, &'static str)> {
    KNOWN.iter().flat_map(|(reason, ends)| ends.iter().map(move |end| (*reason, *end)))
}

fn known(path: &Path) -> Option<&'static str> {
    let whole = path.as_os_str().as_encoded_bytes();
    let fits =
        |end: &str| whole.strip_suffix(end.as_bytes()).is_some_and(|start| start.ends_with(b"/"));
    let listed = ends().find(|(_, end)| fits(end)).map(|(reason, _)| reason);
    let by_name = || match path.file_name()?.as_encoded_bytes() {
        b".git" => Some(GIT),
        name => name.ends_with(b".code-workspace").then_some(EDITOR),
    };
    listed.or_else(by_name).or_else(|| in_known_directory(path))
}

fn in_known_directory(path: &Path) -> Option<&'static str> {
    let whole = path.as_os_str().as_encoded_bytes();
    // Each of them starts with a dot.
    let starts = (1..whole.len()).filter(|&at| whole[at] == b'.' && whole[at - 1] == b'/');
    let is_in =
        |at: usize, end: &str| end.ends_with('/') && whole[at..].starts_with(end.as_bytes());
    starts
        .into_iter()
        .find_map(|at| ends().find(|(_, end)| is_in(at, end)))
        .map(|(reason, _)| reason)
}

/// Whether a link with this name brings such files along.
fn leads_to_any(link: &Path) -> bool {
    let is_start = |end: &str| end.match_indices('/').any(|(at, _)| link.ends_with(&end[..at]));
    ends().any(|(_, end)| is_start(end))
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
