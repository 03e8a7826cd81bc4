//! git's settings inside: the user's identity and habits, and nothing that could hold a token.

use std::path::Path;

use launcher::OWN_FILES;

use super::{values, worktree};
use crate::files::{View, ssh};
use crate::paths;
use crate::project::Project;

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
    pub(in crate::files) fn add_git_settings(&mut self, project: &Project) {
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
            signs |= values(&config, "gpgsign").iter().any(|value| is_true(value));
            with_ssh |= values(&config, "format").contains(&"ssh".into());
            key = values(&config, "signingkey").pop().and_then(|path| {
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
    /// Values stay as they were written. Each include gets a copy of its own, so that git inside
    /// weighs its condition.
    fn copy(&mut self, file: &Path, is_users: bool) -> String {
        let real = paths::resolve_partly(file).0.real;
        let is_users =
            is_users && self.project.writable_by_a_sandbox(&real, &self.view.writable).is_none();
        let text = self.read(file).unwrap_or_default().replace("\r\n", "\n").replace("\\\n", "");
        let (mut copy, mut header) = (String::new(), "");
        for mut line in text.trim_start_matches('\u{feff}').lines().map(str::trim) {
            if let Some(end) = line
                .starts_with('[')
                .then(|| line.find("\"]").map(|at| at + 1).or(line.find(']')))
                .flatten()
            {
                (header, line) = (line[1..end].trim(), line[end + 1..].trim());
            }
            let (key, value) = line
                .split_once('=')
                .map_or((line, "true"), |(key, value)| (key.trim(), value.trim()));
            let (name, bare) = (format!("{header}.{key}").to_lowercase(), bare(value));
            let project = self.project;
            let path = || project.absolute(Path::new(bare), file.parent().unwrap_or(file));
            let value = match name.as_str() {
                name if name.starts_with("include")
                    && name.ends_with(".path")
                    && !(name.contains("://") && name.contains('@'))
                    && self.files < MOST_FILES =>
                {
                    let path = path();
                    self.files += 1;
                    let (own, text) =
                        (format!("{FILE}-{}", self.files), self.copy(&path, is_users));
                    self.view.texts.insert(own.clone(), text);
                    format!("{OWN_FILES}/{own}")
                }
                // A file that a sandbox could write must not pick just any other for us to copy.
                "core.excludesfile"
                    if is_users
                        || bare.ends_with("ignore")
                        || bare.ends_with(".gitignore_global") =>
                {
                    self.ignore_file(&path())
                }
                "user.signingkey" => self.public_key(&path()).unwrap_or(value.into()),
                name if CARRIED.contains(&name) => value.into(),
                _ => continue,
            };
            self.signs |= name.ends_with(".gpgsign") && is_true(bare);
            self.with_ssh |= name == "gpg.format" && bare == "ssh";
            copy += &format!("[{header}]\n{key} = {value}\n");
        }
        copy
    }

    /// Returns the copy's path inside.
    fn ignore_file(&mut self, file: &Path) -> String {
        let name = format!("gitignore-{}", self.view.texts.len());
        self.view.texts.insert(name.clone(), self.read(file).unwrap_or_default());
        format!("{OWN_FILES}/{name}")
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

/// Without its quotes or its comment.
fn bare(value: &str) -> &str {
    let quoted = value.strip_prefix('"').and_then(|rest| rest.split('"').next());
    quoted.or(value.split(['#', ';']).next()).unwrap_or_default().trim()
}

fn is_true(value: &str) -> bool {
    ["true", "yes", "on", "1"].iter().any(|word| value.eq_ignore_ascii_case(word))
}
