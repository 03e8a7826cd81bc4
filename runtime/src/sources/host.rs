//! What every source needs of the host: its files and programs, unless a sandbox could have made them.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, io};

use common::{Interval, paths};
use jiff::Timestamp;
use policy::host_command::{self, HostCommandError};
use policy::{PathError, Project};
use zeroize::Zeroizing;

/// How long a cloud's tool may take. It may have to ask for a code.
pub const TOOL_TIMEOUT: Interval = Interval(Duration::from_secs(60));
/// A credential is renewed this long before it expires, so that no request is under way by then.
const MARGIN: Duration = Duration::from_secs(300);
const MAX_FILE_MEGABYTES: u64 = 16;

#[derive(Clone)]
pub struct Host {
    pub project: Project,
    /// What this run's sandbox can write besides the workspace.
    pub writable: Vec<PathBuf>,
}

/// Whether a source is asked before the command starts, or while it runs.
#[derive(Clone, Copy, PartialEq)]
pub enum Occasion {
    /// A program may use the terminal, to ask for a passphrase.
    Start,
    Renewal,
}

impl Host {
    pub fn new(project: &Project, writable: Vec<PathBuf>) -> Self {
        Self { project: project.clone(), writable }
    }

    /// Call it for each start, because a later run may have been allowed to write the program.
    pub fn command(
        &self,
        program: &Path,
        arguments: &[String],
    ) -> Result<Command, HostCommandError> {
        host_command::command(&self.project, &self.writable, program, arguments)
    }

    /// The command of a cloud's tool, which takes code from `settings`, and is written in Python.
    pub fn tool(
        &self,
        name: &str,
        arguments: &[String],
        settings: Vec<PathBuf>,
    ) -> Result<Command, HostCommandError> {
        host_command::refuse_tainted(&self.project, &self.writable, settings)?;
        let mut command = self.command(name.as_ref(), arguments)?;
        for (variable, value) in
            env::vars_os().filter(|(name, _)| name.to_string_lossy().contains("PYTHON"))
        {
            let is_tainted = |path: PathBuf| {
                host_command::tainted_by(&self.project, &self.writable, &path).is_some()
            };
            if env::split_paths(&value).filter(|path| path.is_absolute()).any(is_tainted) {
                command.env_remove(variable);
            }
        }
        Ok(command)
    }

    pub fn real(&self, path: &Path) -> Result<PathBuf, PathError> {
        Ok(self.project.resolve(path, &self.writable)?.real)
    }

    pub fn read<E: From<PathError> + From<io::Error>>(
        &self,
        path: &Path,
    ) -> Result<Zeroizing<Vec<u8>>, E> {
        Ok(paths::read(&self.real(path)?, MAX_FILE_MEGABYTES)?.into())
    }
}

impl Occasion {
    /// During a run the terminal is the command's.
    pub fn prepare(self, command: &mut Command) {
        if self == Self::Renewal {
            launcher::detach(command);
        }
    }
}

/// For how long a credential that expires at this time is used.
pub fn lifetime_until(expiry: Timestamp) -> Duration {
    let left = Duration::try_from(Timestamp::now().duration_until(expiry)).unwrap_or_default();
    left.saturating_sub(MARGIN).max(left / 2).max(Duration::from_secs(1))
}
