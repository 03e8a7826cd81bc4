//! What the user should know about a sandbox's files.

use std::path::{Path, PathBuf};

use common::text::{comma_separated, escape_path, shell_words};

use crate::agent_settings::SettingsError;

/// Something that is missing inside, or will not work there. No warning stops a run.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum Warning {
    #[error(
        "{} is left out, as a sandbox could have made the link to it\n{}",
        escape_path(.path),
        grant_hint(.target)
    )]
    LinkMayBePlanted { path: PathBuf, target: PathBuf },
    #[error(
        "{} is left out, as it is a link to neither a skill nor Markdown\n{}",
        escape_path(.path),
        grant_hint(.target)
    )]
    LinkIsNoInstruction { path: PathBuf, target: PathBuf },
    #[error("{agent} is not told of the run's MCP servers, as a grant covers {}", escape_path(.link))]
    McpLinkGranted { agent: &'static str, link: PathBuf },

    #[error("{} is granted, so the preset's settings for it do not apply", escape_path(.0))]
    SettingsGranted(PathBuf),
    #[error("your settings in {} stay out: {cause}", escape_path(.file))]
    SettingsNotCarried { file: PathBuf, cause: SettingsError },
    #[error("cannot update {}: {cause}\nmend it or remove it", escape_path(.file))]
    SettingsNotUpdated { file: PathBuf, cause: SettingsError },

    #[error("{} is not a valid git config, so git inside does not get its settings", escape_path(.0))]
    InvalidGitConfig(PathBuf),
    #[error(
        "commits inside are not signed: --socket \"$SSH_AUTH_SOCK\" lets the command use your SSH keys"
    )]
    SigningNeedsSshAgent,
    #[error("commits inside are not signed: only SSH signing works there")]
    SigningUnsupported,
    #[error(
        "git will not work inside, as .git names {}: if that is right, grant its repository with --write",
        escape_path(.0)
    )]
    RepositoryNotVisible(PathBuf),
    #[error(
        "git tracks {}, which is hidden: inside it looks changed, and `git commit -a` would commit that\n\
         list it in unhide under [filesystem], or stop tracking it",
        comma_separated(&Vec::from_iter(.0.iter().map(|path| escape_path(path))))
    )]
    HiddenButTracked(Vec<PathBuf>),
}

fn grant_hint(target: &Path) -> String {
    let flag = shell_words(&["--read", &target.to_string_lossy()]);
    format!("if you made that link yourself: {flag}")
}
