//! Finds the files that git on the host would include or run because a config names them.
//!
//! These are read from the host's own configs, never from the command's private ones. The condition
//! of an `includeIf` is not evaluated, since it may hold later.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use common::paths;
use policy::Project;

use super::config::{self, Setting};
use super::layout::{REPOSITORY_MARKERS, path_in};
use super::worktree;

/// git follows includes ten deep. This limits their number.
const MAX_INCLUDES: usize = 100;
const MAX_FILE_MEGABYTES: u64 = 1;
/// The settings whose value is a command line, as `section.key`. So are aliases and `pager.*`.
const COMMANDS: [&str; 19] = [
    "core.askpass",
    "core.editor",
    "core.fsmonitor",
    "core.pager",
    "core.sshcommand",
    "credential.helper",
    "diff.command",
    "diff.external",
    "diff.textconv",
    "difftool.cmd",
    "filter.clean",
    "filter.process",
    "filter.smudge",
    "gpg.program",
    "interactive.difffilter",
    "merge.driver",
    "mergetool.cmd",
    "sequence.editor",
    "trailer.cmd",
];
const INTERPRETERS: [&str; 8] = ["sh", "bash", "zsh", "python", "python3", "node", "ruby", "perl"];
/// The hooks in githooks(5).
const HOOKS: [&str; 28] = [
    "applypatch-msg",
    "commit-msg",
    "fsmonitor-watchman",
    "p4-changelist",
    "p4-post-changelist",
    "p4-pre-submit",
    "p4-prepare-changelist",
    "post-applypatch",
    "post-checkout",
    "post-commit",
    "post-index-change",
    "post-merge",
    "post-receive",
    "post-rewrite",
    "post-update",
    "pre-applypatch",
    "pre-auto-gc",
    "pre-commit",
    "pre-merge-commit",
    "pre-push",
    "pre-rebase",
    "pre-receive",
    "prepare-commit-msg",
    "proc-receive",
    "push-to-checkout",
    "reference-transaction",
    "sendemail-validate",
    "update",
];

/// What git does with a path.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Referenced {
    /// It reads settings from the file.
    Config,
    /// It runs hooks from the directory.
    Hooks,
    /// It runs the file.
    Script,
}

/// A place in which git can be run.
pub(crate) struct Site {
    /// The `.git` or `HEAD` by which git recognises the place.
    pub marker: PathBuf,
    /// The directory in which hooks run: the top of the checkout, if there is one.
    top: PathBuf,
    /// The directory with this checkout's `HEAD` and `config.worktree`.
    pub git_directory: PathBuf,
    /// The directory with the `config` and the hooks. It differs for a linked worktree.
    pub repository: PathBuf,
}

/// What the user's and the system's configs say, which holds in every repository.
pub(crate) struct UserConfig {
    home: PathBuf,
    named: Named,
}

/// What some configs name.
#[derive(Clone, Default)]
struct Named {
    files: BTreeSet<PathBuf>,
    /// The values of `core.hooksPath`.
    hooks: Vec<String>,
    /// The values of `core.worktree`.
    worktrees: Vec<String>,
    /// The words of the commands that could be paths, each with whether it counts even if it is missing.
    words: Vec<(String, bool)>,
}

impl Site {
    /// A directory can be a checkout and a bare repository at once. All paths are real paths.
    pub fn all_at(directory: &Path) -> Vec<Self> {
        let checkout =
            worktree::git_directory(directory).map(|git_directory| (".git", git_directory));
        let is_bare = REPOSITORY_MARKERS.iter().all(|name| paths::exists(&directory.join(name)));
        let bare = is_bare.then(|| ("HEAD", directory.to_owned()));
        let site = |(marker, git_directory): (&str, PathBuf)| {
            let common =
                path_in(&git_directory.join("commondir"), "").map(|path| git_directory.join(path));
            let repository =
                common.and_then(|path| paths::resolve(&path).ok()).map(|path| path.real);
            let repository = repository.unwrap_or(git_directory.clone());
            Self {
                marker: directory.join(marker),
                top: directory.into(),
                git_directory,
                repository,
            }
        };
        checkout.into_iter().chain(bare).map(site).collect()
    }

    fn configs(&self) -> [PathBuf; 2] {
        [self.repository.join("config"), self.git_directory.join("config.worktree")]
    }
}

impl UserConfig {
    pub fn read(project: &Project) -> Self {
        let (home, mut named) = (project.state.home.clone(), Named::default());
        let defaults = [
            "/etc/gitconfig".into(),
            project.state.config.join("git/config"),
            home.join(".gitconfig"),
        ];
        let chosen =
            ["GIT_CONFIG_SYSTEM", "GIT_CONFIG_GLOBAL"].into_iter().filter_map(paths::from_variable);
        defaults.into_iter().chain(chosen).for_each(|file| named.read(file, &home));
        Self { home, named }
    }
}

impl Named {
    fn read(&mut self, file: PathBuf, home: &Path) {
        if self.files.len() >= MAX_INCLUDES || !self.files.insert(file.clone()) {
            return;
        }
        let text =
            paths::resolve(&file).and_then(|file| paths::read(&file.real, MAX_FILE_MEGABYTES));
        for Setting { section, key, value, .. } in
            config::parse(&text.unwrap_or_default()).unwrap_or_default()
        {
            match (&*section, key.as_str()) {
                ("include" | "includeif", "path") => {
                    self.read(absolute(&value, file.parent().unwrap_or(&file), home), home);
                }
                ("core", "hookspath") => self.hooks.push(value),
                ("core", "worktree") => self.worktrees.push(value),
                (section, key) if is_command(section, key, &value) => {
                    let words = value.split(|c: char| c.is_whitespace() || "!\"';".contains(c));
                    let words = Vec::from_iter(words.filter(|word| !word.is_empty()));
                    // An alias often names the files that it works on, and those must stay the user's.
                    let count = match words.first() {
                        _ if section != "alias" => words.len(),
                        Some(program) if INTERPRETERS.contains(program) => 2,
                        _ => 1,
                    };
                    let programs =
                        words.iter().take(count).filter(|word| word.contains(['/', '.']));
                    let is_needed = |word: &str| {
                        section != "alias" && words[0] == word && word.starts_with("./")
                    };
                    self.words.extend(programs.map(|word| (word.to_string(), is_needed(word))));
                }
                _ => {}
            }
        }
    }

    /// `core.worktree` takes the place of the directory that has the `.git`.
    fn tops(&self, site: &Site) -> Vec<PathBuf> {
        let named = self
            .worktrees
            .iter()
            .map(|path| paths::resolve_partly(&site.git_directory.join(path)).0.real);
        [site.top.clone()].into_iter().chain(named.filter(|top| *top != site.top)).collect()
    }

    /// The hooks and the scripts. A relative path starts at `top`.
    fn executed(&self, top: &Path, home: &Path) -> Vec<(PathBuf, Referenced)> {
        let directories =
            self.hooks.iter().filter(|path| !path.is_empty()).map(|path| absolute(path, top, home));
        let scripts = self.words.iter().filter_map(|(word, counts_if_missing)| {
            let path = absolute(word, top, home);
            (path.is_file() || *counts_if_missing && !path.exists()).then_some(path)
        });
        let hooks = directories.flat_map(|directory| hooks_in(&directory, top));
        hooks.chain(scripts.map(|path| (path, Referenced::Script))).collect()
    }
}

/// What the user's own configs name, wherever git is run.
pub(crate) fn of_user(UserConfig { home, named }: &UserConfig) -> Vec<(PathBuf, Referenced)> {
    let files = named.files.iter().map(|file| (file.clone(), Referenced::Config));
    files.chain(named.executed(Path::new("/"), home)).collect()
}

/// What the user's own configs would have git run, by a relative path, in a new repository with the
/// directory `repository`. Its own `hooks` are not among them.
pub(crate) fn of_user_for_new(repository: &Path, user: &UserConfig) -> Vec<(PathBuf, Referenced)> {
    let checkout = repository.parent().filter(|_| repository.ends_with(".git"));
    let named = checkout
        .into_iter()
        .chain([repository])
        .flat_map(|top| user.named.executed(top, &user.home));
    let everywhere = of_user(user);
    let relative = named.filter(|named| !everywhere.contains(named));
    let real = relative.map(|(path, kind)| (paths::resolve_partly(&path).0.real, kind));
    real.filter(|(path, _)| *path != repository.join("hooks")).collect()
}

/// What git would include or run at a site, besides the repository's own config and hooks.
pub(crate) fn find(site: &Site, user: &UserConfig) -> Vec<(PathBuf, Referenced)> {
    let mut named = Named { files: BTreeSet::new(), ..user.named.clone() };
    let own = site.configs();
    own.iter().for_each(|file| named.read(file.clone(), &user.home));
    let included = named.files.iter().filter(|file| !own.contains(file) || file.is_symlink());
    let mut found = Vec::from_iter(included.map(|file| (file.clone(), Referenced::Config)));
    let hooks = site.repository.join("hooks");
    found.extend(
        hooks_in(&hooks, &site.top)
            .into_iter()
            .filter(|(path, _)| *path != hooks || hooks.is_symlink()),
    );
    found.extend(named.tops(site).iter().flat_map(|top| named.executed(top, &user.home)));
    found
}

/// The real paths of the directories in which git may run the hooks of a site.
pub(crate) fn tops(site: &Site, user: &UserConfig) -> Vec<PathBuf> {
    let mut named = Named::default();
    site.configs().into_iter().for_each(|file| named.read(file, &user.home));
    named.tops(site)
}

/// A directory of hooks, and the files that its symbolic links lead to.
fn hooks_in(directory: &Path, top: &Path) -> Vec<(PathBuf, Referenced)> {
    let real = paths::resolve_partly(directory).0.real;
    if top.starts_with(&real) {
        // A private copy of the whole checkout would keep all the command's work from the user.
        return HOOKS.iter().map(|name| (directory.join(name), Referenced::Script)).collect();
    }
    // husky's hooks lie in `_`, and each runs the file of the same name in the directory above.
    let is_husky =
        |above: &&Path| directory.ends_with("_") && !top.starts_with(above) && real.is_dir();
    let directory = directory.parent().filter(is_husky).unwrap_or(directory);
    let links = HOOKS
        .iter()
        .filter_map(|name| Some(directory.join(directory.join(name).read_link().ok()?)));
    let targets = links.filter(|target| !paths::resolve_partly(target).0.real.starts_with(&real));
    [(directory.into(), Referenced::Hooks)]
        .into_iter()
        .chain(targets.map(|path| (path, Referenced::Script)))
        .collect()
}

fn is_command(section: &str, key: &str, value: &str) -> bool {
    section == "alias" && value.starts_with('!')
        || section == "pager"
        || COMMANDS.contains(&format!("{section}.{key}").as_str())
}

fn absolute(value: &str, base: &Path, home: &Path) -> PathBuf {
    Path::new(value).strip_prefix("~").map_or_else(|_| base.join(value), |rest| home.join(rest))
}

/// The hooks and the included files that the text of a repository's config names, as it writes them.
/// Each has whether it counts from the top of the checkout, and not from the config's directory.
pub(crate) fn in_text(text: &[u8]) -> Vec<(PathBuf, bool)> {
    let named = |Setting { section, key, value, .. }| match (&*section, &*key) {
        ("core", "hookspath") => Some((PathBuf::from(value), true)),
        ("include" | "includeif", "path") => Some((PathBuf::from(value), false)),
        _ => None,
    };
    config::parse(text).unwrap_or_default().into_iter().filter_map(named).collect()
}
