//! Why a repository cannot be protected.

use std::io;
use std::path::PathBuf;

use common::text::escape_path;

/// Why a repository is not safe to run git in, or cannot be checked.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum GitError {
    #[error(
        "cannot look for git's config and hooks in {}: make it readable and searchable",
        escape_path(.0)
    )]
    Unreadable(PathBuf),
    #[error(
        "{} makes git take its config and hooks from elsewhere, and git puts none there\n\
         a sandbox may have left it: remove it before you run git",
        escape_path(.0)
    )]
    StrayCommondir(PathBuf),
    #[error("{} brings the number of submodules to over {max}: remove the entries that you did not add", escape_path(.file))]
    TooManySubmodules { file: PathBuf, max: usize },
    #[error("cannot check {}: if it is there, remove it before you run git: {cause}", escape_path(.path))]
    SetAside { path: PathBuf, cause: io::Error },
}
