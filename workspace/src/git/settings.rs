//! git's settings inside: the user's identity and habits, and nothing that could hold a token.

use std::path::Path;

use common::paths;
use launcher::GENERATED_DIR;
use policy::Project;

use super::config::{self, Setting, is_true, values};
use super::worktree;
use crate::ssh;
use crate::view::View;

/// Its name among the sandbox's own files.
pub const FILE: &str = "gitconfig";
/// A new branch is made and pushed without a write to the repository's config, and the worktrees
/// that are not visible inside are not taken to be gone.
const OURS: &str = "[include]\npath = /etc/gitconfig\n[push]\ndefault = current\n\
    [branch]\nautoSetupMerge = false\n[gc]\nworktreePruneExpire = never\n";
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
const MOST_FILES: usize = 32;

struct Copier<'a> {
    project: &'a Project,
    view: &'a mut View,
    files: usize,
    signs: bool,
    with_ssh: bool,
}

impl View {
    pub(crate) fn add_git_settings(&mut self, project: &Project) {
        let (xdg, home) = (&project.state.config, &project.state.home);
        let named = paths::from_variable("GIT_CONFIG_GLOBAL");
        let files =
            named.map_or(vec![xdg.join("git/config"), home.join(".gitconfig")], |file| vec![file]);
        let mut copier = Copier { project, view: self, files: 0, signs: false, with_ssh: false };
        // What the user ignores everywhere must not be committed from inside.
        let mut text =
            format!("[core]\nexcludesFile = {}\n", copier.ignore_file(&xdg.join("git/ignore")));
        text.extend(files.iter().map(|file| copier.copy(file, true)));
        let (mut signs, mut with_ssh, mut key) = (copier.signs, copier.with_ssh, None);
        let repository = project.workspace.as_deref().and_then(worktree::git_directory);
        if let Some(config) =
            copier.view.repository.as_ref().or(repository.as_ref()).map(|own| own.join("config"))
        {
            signs |= ["commit", "tag"]
                .iter()
                .flat_map(|section| values(&config, section, "gpgsign"))
                .any(|value| is_true(&value));
            with_ssh |= values(&config, "gpg", "format").contains(&"ssh".into());
            key = values(&config, "user", "signingkey").pop().and_then(|path| {
                copier.public_key(&project.absolute(path.as_ref(), &project.directory))
            });
        }
        let stops_signing = signs && !(with_ssh && ssh::granted_agent(self).is_some());
        self.git_overrides = match stops_signing {
            true => Some("'commit.gpgsign=false' 'tag.gpgsign=false'".into()),
            false => key.map(|key| format!("'user.signingkey={key}'")),
        };
        if stops_signing && repository.is_some() {
            self.warnings.push(format!(
                "commits inside are not signed: {}",
                if with_ssh {
                    "--socket \"$SSH_AUTH_SOCK\" lets the command use your SSH keys"
                } else {
                    "only SSH signing works there"
                }
            ));
        }
        self.texts.insert(FILE.into(), OURS.to_owned() + &text);
    }
}

impl Copier<'_> {
    /// Returns the settings of `file` that go inside. Each include gets a copy of its own, so that
    /// git inside evaluates its condition. `is_users` is false below a file that a sandbox could write.
    fn copy(&mut self, file: &Path, is_users: bool) -> String {
        let real = paths::resolve_partly(file).0.real;
        let is_users =
            is_users && self.project.writable_by_a_sandbox(&real, &self.view.writable).is_none();
        let copy =
            config::parse(self.read(file).unwrap_or_default().as_bytes()).and_then(|settings| {
                let carried =
                    settings.into_iter().filter_map(|setting| self.carry(setting, file, is_users));
                config::write(&Vec::from_iter(carried))
            });
        copy.unwrap_or_else(|| {
            let file = common::text::shown(file);
            self.view.warnings.push(format!(
                "{file} is not a valid git config, so git inside does not get its settings"
            ));
            String::new()
        })
    }

    /// Returns a setting of `file` as it is inside, if it goes there.
    fn carry(&mut self, setting: Setting, file: &Path, is_users: bool) -> Option<Setting> {
        let Setting { section, subsection, key, value } = &setting;
        let name = format!("{section}.{key}");
        let path = self.project.absolute(Path::new(value), file.parent().unwrap_or(file));
        // The condition of an include can be a URL with a token in it.
        let may_hold_token =
            subsection.as_ref().is_some_and(|text| text.contains("://") && text.contains('@'));
        let value = match name.as_str() {
            "include.path" | "includeif.path" if !may_hold_token && self.files < MOST_FILES => {
                self.files += 1;
                let copy_name = format!("{FILE}-{}", self.files);
                let text = self.copy(&path, is_users);
                self.view.texts.insert(copy_name.clone(), text);
                format!("{GENERATED_DIR}/{copy_name}")
            }
            _ if subsection.is_some() => return None,
            // A file that a sandbox could write must not pick just any other file for us to copy.
            "core.excludesfile"
                if is_users
                    || value.ends_with("ignore")
                    || value.ends_with(".gitignore_global") =>
            {
                self.ignore_file(&path)
            }
            "user.signingkey" => self.public_key(&path).unwrap_or(value.clone()),
            name if CARRIED.contains(&name) => value.clone(),
            _ => return None,
        };
        self.signs |= key == "gpgsign" && is_true(&value);
        self.with_ssh |= name == "gpg.format" && value == "ssh";
        Some(Setting { value, ..setting })
    }

    /// Returns the copy's path inside.
    fn ignore_file(&mut self, file: &Path) -> String {
        let name = format!("gitignore-{}", self.view.texts.len());
        self.view.texts.insert(name.clone(), self.read(file).unwrap_or_default());
        format!("{GENERATED_DIR}/{name}")
    }

    /// The agent signs, so the public half is enough, whichever half the setting names.
    fn public_key(&self, path: &Path) -> Option<String> {
        let is_public = path.extension().is_some_and(|kind| kind == "pub");
        let text =
            self.read(&if is_public { path.into() } else { path.with_added_extension("pub") })?;
        let mut words = text.split_whitespace();
        let (kind, key) = (words.next()?, words.next()?);
        let is_plain = |word: &str| {
            word.chars().all(|own| own.is_ascii_alphanumeric() || "+/=@.-".contains(own))
        };
        (key.starts_with("AAAA") && is_plain(kind) && is_plain(key))
            .then(|| format!("key::{kind} {key}"))
    }

    fn read(&self, file: &Path) -> Option<String> {
        let real = self.project.resolve(file, &self.view.writable).ok()?.real;
        Some(String::from_utf8_lossy(&paths::read(&real, 1).ok()?).into())
    }
}
