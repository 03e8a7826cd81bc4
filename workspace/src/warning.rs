//! What the user should know about a sandbox's files.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use common::text::{comma_separated, escape, escape_path, shell_words};
use policy::presets::setup::HostSettingsError;

use crate::agent_settings::SettingsError;
use crate::left_out::LeftOut;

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
        "{} is left out, as it is a link to neither a skill, a script nor Markdown\n{}",
        escape_path(.path),
        grant_hint(.target)
    )]
    LinkIsNoInstruction { path: PathBuf, target: PathBuf },
    #[error(
        "{} in {} will not run inside, as {why}",
        escape(&first_names(.names)),
        escape_path(.directory)
    )]
    ProgramsMissing { names: Vec<String>, directory: PathBuf, why: String },
    #[error(
        "an earlier run has installed its own {}, which runs inside in place of yours\n\
         to go back to yours: {remove}",
        escape(&first_names(.names))
    )]
    ProgramsReplaced { names: Vec<String>, remove: String },
    #[error(
        "the tools that earlier runs have installed are left off PATH, as their directory cannot be listed\nto start afresh: {remove}"
    )]
    InstallsNotListed { remove: String },
    #[error("the tool versions in {} do not apply inside: {why}", escape_path(.file))]
    VersionsNotCarried { file: PathBuf, why: String },
    #[error("{agent} is not told of the run's MCP servers, as a grant covers {}", escape_path(.link))]
    McpLinkGranted { agent: &'static str, link: PathBuf },

    #[error("{} is granted, so the preset's settings for it do not apply", escape_path(.0))]
    SettingsGranted(PathBuf),
    #[error("your settings in {} stay out, with any hooks and permissions there: {cause}", escape_path(.file))]
    SettingsNotCarried { file: PathBuf, cause: Arc<HostSettingsError> },
    #[error(
        "{about} gets your set-up, except for the following (`sandbox setup {preset}` lists it again)\n{}",
        Vec::from_iter(items.iter().map(|item| format!("- {item}"))).join("\n")
    )]
    SetupLeftOut { preset: &'static str, about: &'static str, items: Vec<LeftOut> },
    #[error("cannot update {}: {cause}\nmend it or remove it", escape_path(.file))]
    SettingsNotUpdated { file: PathBuf, cause: SettingsError },
    #[error("{} was made anew from your settings: {cause}\nthe old one is kept, with the ending .broken", escape_path(.file))]
    SettingsReplaced { file: PathBuf, cause: SettingsError },

    #[error("git inside does not get the settings in {}: {cause}", escape_path(.file))]
    GitConfigNotRead { file: PathBuf, cause: io::Error },
    #[error(
        "git inside does not get your settings, as {} cannot be written: {cause}\nremove it",
        escape_path(.file)
    )]
    GitConfigNotWritten { file: PathBuf, cause: io::Error },
    #[error(
        "git inside does not get {} from {}, as it may hold a token\n\
         if it holds none, set it inside with git config --global",
        escape(.name),
        escape_path(.file)
    )]
    GitSettingMayHoldToken { name: String, file: PathBuf },
    #[error("git inside runs without your {}, as {cause}\n{}", escape(.name), cause.hint(.path))]
    GitPathNotShown { name: String, path: PathBuf, cause: NotShown },
    #[error(
        "git-lfs inside cannot write your lfs.storage, so new large files would not reach it\n\
         to allow it: {}",
        grant_flag("--write", .0)
    )]
    LfsStorageNotWritable(PathBuf),
    #[error("commits inside are not signed: to sign them, set keys and sign = true under [ssh]")]
    SigningNeedsSshAgent,
    #[error(
        "the keys under [ssh] cannot be used, as SSH_AUTH_SOCK names no agent: start ssh-agent, and run ssh-add"
    )]
    NoSshAgent,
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

/// Why a file or a directory that git's config names is not shown inside.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum NotShown {
    #[error("a sandbox could have written that setting")]
    NamedBySandbox,
    #[error("{} may hold a token", escape_path(.0))]
    MayHoldToken(PathBuf),
    #[error("it has too many files to check for tokens")]
    TooManyFiles,
    #[error("{} cannot be read, or is not safe to show unasked", escape_path(.0))]
    Unreachable(PathBuf),
}

impl NotShown {
    /// `named` is the real path of what the config names.
    fn hint(&self, named: &Path) -> String {
        let (condition, path) = match self {
            Self::NamedBySandbox => ("if you wrote it yourself", named),
            Self::MayHoldToken(path) | Self::Unreachable(path) if !path.starts_with(named) => {
                ("if the command may read it", path.as_path())
            }
            _ => ("if the command may read it", named),
        };
        format!("{condition}: {}", grant_flag("--read", path))
    }
}

fn first_names(names: &[String]) -> String {
    match names.split_at_checked(3) {
        Some((first, rest @ [_, ..])) => format!("{} and {} more", first.join(", "), rest.len()),
        _ => names.join(", "),
    }
}

fn grant_hint(target: &Path) -> String {
    format!("if you made that link yourself: {}", grant_flag("--read", target))
}

fn grant_flag(flag: &str, path: &Path) -> String {
    shell_words(&[flag, &path.to_string_lossy()])
}
