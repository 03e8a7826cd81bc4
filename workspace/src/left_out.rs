//! The parts of the user's set-up that an agent does not get.

use std::fmt;
use std::path::{Path, PathBuf};

use common::text::{escape, escape_path, shell_words};
use policy::agent_servers::Unusable;

/// One thing that stays out. It is displayed as one line, with the reason and the remedy.
#[derive(Clone, Debug)]
pub struct LeftOut {
    /// The setting, if only a part of the file stays out.
    pub(crate) setting: Option<String>,
    pub(crate) path: PathBuf,
    pub(crate) why: Why,
}

/// Why a part of the set-up stays out.
#[derive(Clone, Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum Why {
    /// The preset gives the reason.
    #[error("{0}")]
    ByPreset(&'static str),
    #[error(
        "sandbox does not know this setting, and its value could be a key; set it again inside"
    )]
    UnknownSetting,
    #[error("sandbox sets this variable itself")]
    VariableOfSandbox,
    #[error(
        "it is the agent's key or says where that goes; set it in your environment or the policy"
    )]
    VariableOfKey,
    #[error(
        "a token in it is replaced by a placeholder; to make the token work, declare it as a secret"
    )]
    TokenMasked,
    #[error("no grant shows it; to work there: {}", flag("--write", .0))]
    NotGranted(PathBuf),
    #[error("it is neither a script nor an instruction; if it holds no key: {}", flag("--read", .0))]
    NoScript(PathBuf),
    #[error("the file that names it could be from a sandbox or a download; if you wrote it: {}", flag("--read", .0))]
    NamedBySandbox(PathBuf),
    #[error("it cannot be shown safely; if the agent may read all of it: {}", flag("--read", .0))]
    TooWide(PathBuf),
    #[error("it has changed both outside and inside, and the agent keeps its own version")]
    ChangedOnBothSides,
    #[error("{0}")]
    ServerUnusable(Unusable),
    #[error("you have not accepted it; to do so: {}", shell_words(&["sandbox", "setup", agent, name]))]
    ServerNotAccepted { agent: &'static str, name: String },
    #[error("it cannot be copied: {0}")]
    NotCopied(String),
    #[error("the conversations begun outside come in when you start the agent with {0}")]
    NotResumed(&'static str),
}

impl LeftOut {
    pub(crate) fn file(path: impl Into<PathBuf>, why: Why) -> Self {
        Self { setting: None, path: path.into(), why }
    }

    pub(crate) fn setting(name: &str, file: &Path, why: Why) -> Self {
        Self { setting: Some(name.into()), path: file.into(), why }
    }
}

impl fmt::Display for LeftOut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(setting) = &self.setting {
            write!(f, "{} in ", escape(setting))?;
        }
        write!(f, "{}: {}", escape_path(&self.path), self.why)
    }
}

fn flag(name: &str, path: &Path) -> String {
    shell_words(&[name, &path.to_string_lossy()])
}
