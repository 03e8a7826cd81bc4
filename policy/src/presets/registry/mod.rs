//! Finds the package registries that the user's own tools are set to use. No host is built in.

mod cache;
mod cargo;
mod error;
mod host;
mod npm;
mod pip;
mod setup;

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

pub use error::{QueryError, RegistryError};
use host::Host;
pub use setup::CARGO_CONFIG;
pub(crate) use setup::{Setup, Token, Url};

use super::catalog::PackageTool;
use crate::project::Project;

/// Works out what `tool` needs inside. `writable` is what the run can write besides the workspace.
///
/// Each tool is asked once in a process, so that reloading the policy starts no program.
pub(crate) fn setup(
    tool: PackageTool,
    project: &Project,
    writable: &[PathBuf],
) -> Result<&'static Setup, Arc<RegistryError>> {
    static ANSWERS: [OnceLock<Result<Setup, Arc<RegistryError>>>; 3] =
        [const { OnceLock::new() }; 3];
    let answer = ANSWERS[tool as usize].get_or_init(|| {
        let mut host = Host { project, writable, token_files: Vec::new() };
        let setup = match tool {
            PackageTool::Cargo => cargo::setup(&mut host)?,
            PackageTool::Npm => npm::setup(&mut host)?,
            PackageTool::Pip => pip::setup(&mut host)?,
        };
        Ok(Setup { token_files: host.token_files, ..setup })
    });
    answer.as_ref().map_err(Arc::clone)
}
