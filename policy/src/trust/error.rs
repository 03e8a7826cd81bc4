//! Why a policy is not trusted, or cannot be.

use std::io;
use std::path::{Path, PathBuf};

use common::state::StateError;
use common::text::{escape_path, shell_words};

use crate::compile::PolicyError;
use crate::project::{PathError, ProjectError};

/// How a policy differs from its trusted copy.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum Problem {
    #[error("is not trusted yet")]
    New,
    #[error("was trusted, and has gone missing")]
    Missing,
    #[error("names a file that has changed since you trusted it")]
    NamedFileChanged,
    #[error("has changed since you trusted it")]
    Changed,
}

/// Why a policy is not trusted, or cannot be.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum TrustError {
    #[error("{} {problem}\n{}", escape_path(.path), .problem.remedy(""))]
    Untrusted { path: PathBuf, problem: Problem },
    #[error(
        "your personal policy {} {problem}, and a sandbox could write there\n{}",
        escape_path(.path),
        .problem.remedy(&policy_flag(.path))
    )]
    PersonalUntrusted { path: PathBuf, problem: Problem },
    #[error("there is no {} to trust", escape_path(.0))]
    NothingToTrust(PathBuf),
    #[error("{} was never trusted, so there is no copy to restore", escape_path(.0))]
    NothingToRestore(PathBuf),
    #[error("cannot restore {}: {cause}", escape_path(.path))]
    CannotRestore { path: PathBuf, cause: io::Error },
    #[error("not trusted, so nothing was run")]
    Declined,
    #[error("{cause}")]
    CannotAsk { cause: io::Error },
    #[error("cannot read {}; remove it, and trust the policy again: {cause}", escape_path(.record))]
    UnreadableRecord { record: PathBuf, cause: io::Error },
    #[error(
        "cannot read {}; remove it, and trust the policy again: a newer version of sandbox wrote it",
        escape_path(.0)
    )]
    NewerRecord(PathBuf),
    #[error("cannot write {}: {cause}", escape_path(.record))]
    UnwritableRecord { record: PathBuf, cause: io::Error },
    #[error(transparent)]
    Policy(#[from] PolicyError),
    #[error(transparent)]
    Path(#[from] PathError),
    #[error(transparent)]
    Project(#[from] ProjectError),
    #[error(transparent)]
    State(#[from] StateError),
}

impl Problem {
    /// `flag` names the policy to the commands, unless it is the workspace's.
    fn remedy(self, flag: &str) -> String {
        match self {
            Self::Missing => {
                format!(
                    "to bring it back: sandbox policy restore{flag}\nto go on without it: sandbox policy trust{flag}"
                )
            }
            _ => format!("read it, then accept it with: sandbox policy trust{flag}"),
        }
    }
}

/// The flag that names the policy at `path`, with a space in front.
pub fn policy_flag(path: &Path) -> String {
    format!(" --policy {}", shell_words(&[path.to_string_lossy()]))
}
