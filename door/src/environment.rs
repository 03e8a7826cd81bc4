//! What the door takes from its environment: the user's directories, and its token's variable.

use std::path::PathBuf;

use etcetera::base_strategy::Xdg;
use etcetera::{BaseStrategy, HomeDirError};

/// The variable that holds a lasting token for `serve --port`.
pub const TOKEN_VARIABLE: &str = "SANDBOX_DOOR_TOKEN";

#[derive(Debug, thiserror::Error)]
pub enum DirectoryError {
    #[error(transparent)]
    NoHome(#[from] HomeDirError),
    #[error("there is no directory for state")]
    NoStateDirectory,
}

pub fn home() -> Result<PathBuf, DirectoryError> {
    let home = etcetera::home_dir()?;
    Ok(home.canonicalize().unwrap_or(home))
}

/// Sandbox's state directory, which no sandboxed command can see.
pub fn state_directory() -> Result<PathBuf, DirectoryError> {
    Ok(Xdg::new()?.state_dir().ok_or(DirectoryError::NoStateDirectory)?.join("sandbox"))
}

/// The paths that an agent may not read even if a root contains them: the files that the door signs
/// in with, and the state directory.
pub fn private_paths() -> Result<Vec<PathBuf>, DirectoryError> {
    let paths = common::door::key_files(&home()?).into_iter().chain([state_directory()?]);
    Ok(paths.map(|path| path.canonicalize().unwrap_or(path)).collect())
}
