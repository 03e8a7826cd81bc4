//! The door's own paths.

use std::path::PathBuf;

use anyhow::{Context, Result};
use etcetera::BaseStrategy;
use etcetera::base_strategy::Xdg;

pub fn home() -> Result<PathBuf> {
    let home = etcetera::home_dir()?;
    Ok(home.canonicalize().unwrap_or(home))
}

/// Sandbox's, which no sandbox sees.
pub fn state() -> Result<PathBuf> {
    Ok(Xdg::new()?.state_dir().context("there is no directory for state")?.join("sandbox"))
}

/// What no root may open.
pub fn own() -> Result<Vec<PathBuf>> {
    let all = common::door::key_files(&home()?).into_iter().chain([state()?]);
    Ok(all.map(|path| path.canonicalize().unwrap_or(path)).collect())
}
