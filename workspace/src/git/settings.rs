//! git's settings inside: the user's identity and habits, and nothing that could hold a token.

use std::path::Path;

use common::paths;
use launcher::GENERATED_DIR;
use policy::Project;

use super::config::{self, Setting, is_true, values};
use super::worktree;
use crate::ssh;
use crate::view::View;
use crate::warning::Warning;

/// The name of the generated file that git inside reads as its system config.
pub const FILE: &str = "gitconfig";
/// The start of that file. With these settings a new branch is made and pushed without a write to
/// the repository's read-only config, and git does not prune the worktrees that it cannot see.
const BASE_CONFIG: &str = "[include]\npath = /etc/gitconfig\n[push]\ndefault = current\n\
    [branch]\nautoSetupMerge = false\n[gc]\nworktreePruneExpire = never\n";
/// The settings that are copied from the user's config.
const CARRIED: [&str; 12] = [
    "commit.gpgsign",
    "core.autocrlf",
    "core.eol",
    "gpg.format",
    "init.defaultbranch",
    "merge.conflictstyle",
    "pull.ff",
    "pull.rebase",
    "tag.gpgsign",
    "user.email",
    "user.name",
    "user.signingkey",
];
const MAX_INCLUDES: usize = 32;
const MAX_FILE_MEGABYTES: u64 = 1;

/// Copies the user's git config, and the files that it includes, into generated files.
struct Copier<'a> {
    project: &'a Project,
    view: &'a mut View,
    /// How many included files have been copied.
    includes: usize,
    /// Whether any config asks for signed commits or tags.
    signs: bool,
    /// Whether any config sets `gpg.format = ssh`.
    signs_with_ssh: bool,
}

/// Who could have written a config file.
#[derive(Clone, Copy, PartialEq)]
enum Author {
    User,
    /// A sandbox could write this file, or a file that includes it.
    PerhapsSandbox,
}

pub(crate) fn add(view: &mut View, project: &Project) {
    let (xdg, home) = (&project.state.config, &project.state.home);
    let files = match paths::from_variable("GIT_CONFIG_GLOBAL") {
        Some(file) => vec![file],
        None => vec![xdg.join("git/config"), home.join(".gitconfig")],
    };
    let mut copier = Copier { project, view, includes: 0, signs: false, signs_with_ssh: false };
    // What the user ignores everywhere must not be committed from inside.
    let ignore_file = copier.copy_ignore_file(&xdg.join("git/ignore"));
    let mut text = format!("{BASE_CONFIG}[core]\nexcludesFile = {ignore_file}\n");
    text.extend(files.iter().map(|file| copier.copy(file, Author::User)));
    copier.set_up_signing();
    view.generated_files.insert(FILE.into(), text);
}

impl Copier<'_> {
    /// Signing works inside only through a granted SSH agent. Otherwise it is turned off, so that
    /// commits do not fail. A repository's own config can ask for it too, hence the overrides.
    fn set_up_signing(&mut self) {
        let project = self.project;
        let git_directory = project.workspace.as_deref().and_then(worktree::git_directory);
        let mut key = None;
        if let Some(repository) = self.view.repository.as_ref().or(git_directory.as_ref()) {
            let config = repository.join("config");
            let signs =
                |section| values(&config, section, "gpgsign").iter().any(|value| is_true(value));
            self.signs |= signs("commit") || signs("tag");
            self.signs_with_ssh |= values(&config, "gpg", "format").contains(&"ssh".into());
            key = values(&config, "user", "signingkey").pop().and_then(|path| {
                self.public_key(&project.absolute(path.as_ref(), &project.directory))
            });
        }
        if !self.signs || self.signs_with_ssh && ssh::granted_agent(self.view).is_some() {
            self.view.git_overrides = key.map(|key| format!("'user.signingkey={key}'"));
            return;
        }
        self.view.git_overrides = Some("'commit.gpgsign=false' 'tag.gpgsign=false'".into());
        if git_directory.is_some() {
            self.view.warnings.push(match self.signs_with_ssh {
                true => Warning::SigningNeedsSshAgent,
                false => Warning::SigningUnsupported,
            });
        }
    }

    /// Returns the text of the settings of `file` that go inside. Each included file gets a copy of
    /// its own, so that git inside evaluates the condition of an `includeIf`.
    fn copy(&mut self, file: &Path, mut author: Author) -> String {
        let real = paths::resolve_partly(file).0.real;
        if self.project.writable_by_a_sandbox(&real, &self.view.writable).is_some() {
            author = Author::PerhapsSandbox;
        }
        let copy =
            config::parse(self.read(file).unwrap_or_default().as_bytes()).and_then(|settings| {
                let carried =
                    settings.into_iter().filter_map(|setting| self.carry(setting, file, author));
                config::write(&Vec::from_iter(carried))
            });
        copy.unwrap_or_else(|| {
            self.view.warnings.push(Warning::InvalidGitConfig(file.into()));
            String::new()
        })
    }

    /// Returns a setting of `file` as it is inside, if it goes there.
    fn carry(&mut self, setting: Setting, file: &Path, author: Author) -> Option<Setting> {
        let Setting { section, subsection, key, value } = &setting;
        let name = format!("{section}.{key}");
        let path = self.project.absolute(Path::new(value), file.parent().unwrap_or(file));
        // The condition of an include can be a URL with a token in it.
        let may_hold_token =
            subsection.as_ref().is_some_and(|text| text.contains("://") && text.contains('@'));
        let value = match name.as_str() {
            "include.path" | "includeif.path"
                if !may_hold_token && self.includes < MAX_INCLUDES =>
            {
                self.includes += 1;
                let copy_name = format!("{FILE}-{}", self.includes);
                let text = self.copy(&path, author);
                self.view.generated_files.insert(copy_name.clone(), text);
                format!("{GENERATED_DIR}/{copy_name}")
            }
            _ if subsection.is_some() => return None,
            // A file that a sandbox could write must not pick just any other file for us to copy.
            "core.excludesfile"
                if author == Author::User
                    || value.ends_with("ignore")
                    || value.ends_with(".gitignore_global") =>
            {
                self.copy_ignore_file(&path)
            }
            "user.signingkey" => self.public_key(&path).unwrap_or(value.clone()),
            name if CARRIED.contains(&name) => value.clone(),
            _ => return None,
        };
        self.signs |= key == "gpgsign" && is_true(&value);
        self.signs_with_ssh |= name == "gpg.format" && value == "ssh";
        Some(Setting { value, ..setting })
    }

    /// Copies a file of ignore patterns, and returns the copy's path inside.
    fn copy_ignore_file(&mut self, file: &Path) -> String {
        let name = format!("gitignore-{}", self.view.generated_files.len());
        self.view.generated_files.insert(name.clone(), self.read(file).unwrap_or_default());
        format!("{GENERATED_DIR}/{name}")
    }

    /// The public SSH key for `user.signingkey`, written inline. The setting may name either half of
    /// the key. The SSH agent does the signing, so git needs only the public half.
    fn public_key(&self, path: &Path) -> Option<String> {
        let is_public = path.extension().is_some_and(|kind| kind == "pub");
        let text =
            self.read(&if is_public { path.into() } else { path.with_added_extension("pub") })?;
        let mut words = text.split_whitespace();
        let (kind, key) = (words.next()?, words.next()?);
        let is_plain =
            |word: &str| word.chars().all(|c| c.is_ascii_alphanumeric() || "+/=@.-".contains(c));
        (key.starts_with("AAAA") && is_plain(kind) && is_plain(key))
            .then(|| format!("key::{kind} {key}"))
    }

    fn read(&self, file: &Path) -> Option<String> {
        let real = self.project.resolve(file, &self.view.writable).ok()?.real;
        Some(String::from_utf8_lossy(&paths::read(&real, MAX_FILE_MEGABYTES).ok()?).into())
    }
}
