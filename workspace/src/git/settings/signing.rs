//! Lets commits be signed through an SSH agent, and otherwise turns signing off.

use std::path::Path;

use super::host::Host;
use crate::git::config::{self, Setting, is_true};
use crate::git::worktree;
use crate::ssh;
use crate::warning::Warning;

/// The settings that make git sign, as a section and a key.
const SWITCHES: [(&str, &str); 4] =
    [("commit", "gpgsign"), ("tag", "gpgsign"), ("tag", "forcesignannotated"), ("push", "gpgsign")];

/// What the configs have said about signing so far.
#[derive(Default)]
pub struct Signing {
    is_wanted: bool,
    uses_ssh: bool,
}

impl Signing {
    pub fn note(&mut self, Setting { section, key, value, .. }: &Setting) {
        self.is_wanted |= SWITCHES.contains(&(section, key)) && is_true(value);
        self.uses_ssh |= (&**section, key.as_str(), value.as_str()) == ("gpg", "format", "ssh");
    }

    /// Returns overrides in the form `name=value`, because a repository's own config can ask for
    /// signing too. Without them, every commit would fail.
    pub fn overrides(mut self, host: &mut Host<'_>) -> Vec<String> {
        let project = host.project;
        let git_directory = project.workspace.as_deref().and_then(worktree::git_directory);
        let mut key = None;
        if let Some(repository) = host.view.repository.as_ref().or(git_directory.as_ref()) {
            for setting in config::read(&repository.join("config")) {
                self.note(&setting);
                if setting.short_name() == "user.signingkey" {
                    key = Some(project.absolute(setting.value.as_ref(), &project.directory));
                }
            }
        }
        let may_sign = host.policy.ssh.as_ref().is_none_or(|ssh| ssh.may_sign_commits);
        let can_sign = may_sign && ssh::agent_inside(host.view).is_some();
        if !self.is_wanted || self.uses_ssh && can_sign {
            let key = key.and_then(|path| public_key(host, &path));
            return Vec::from_iter(key.map(|key| format!("user.signingkey={key}")));
        }
        if git_directory.is_some() {
            host.view.warnings.push(match self.uses_ssh {
                true => Warning::SigningNeedsSshAgent,
                false => Warning::SigningUnsupported,
            });
        }
        Vec::from(SWITCHES.map(|(section, key)| format!("{section}.{key}=false")))
    }
}

/// The public SSH key for `user.signingkey`, written inline. The setting may name either half of
/// the key. The SSH agent does the signing, so git needs only the public half.
pub fn public_key(host: &Host<'_>, path: &Path) -> Option<String> {
    let is_public = path.extension().is_some_and(|kind| kind == "pub");
    let file = if is_public { path.into() } else { path.with_added_extension("pub") };
    let text = String::from_utf8(host.read(&file).ok()?).ok()?;
    let mut words = text.split_whitespace();
    let (kind, key) = (words.next()?, words.next()?);
    let is_plain =
        |word: &str| word.chars().all(|c| c.is_ascii_alphanumeric() || "+/=@.-".contains(c));
    (key.starts_with("AAAA") && is_plain(kind) && is_plain(key))
        .then(|| format!("key::{kind} {key}"))
}
