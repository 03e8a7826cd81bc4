//! Reads a package tool's settings on the host, but none that a sandbox could have written.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use common::paths;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::error::{QueryError, RegistryError};
use crate::project::Project;
use crate::{host_command, settings};

const MAX_FILE_MEGABYTES: u64 = 1;
/// A settings file with any of these may hold a token. `@` is for a password in a URL.
const TOKEN_SIGNS: [&str; 4] = ["@", "token", "_auth", "_password"];

pub struct Host<'a> {
    pub project: &'a Project,
    /// What the run can write besides the workspace.
    pub writable: &'a [PathBuf],
    /// The files that have been read, and may hold a token.
    pub token_files: Vec<PathBuf>,
}

impl Host<'_> {
    /// Runs a program that prints JSON. It runs in `/`, where no project's settings count.
    pub fn ask<T: DeserializeOwned>(
        &self,
        program: &str,
        arguments: &[&str],
    ) -> Result<T, QueryError> {
        let arguments = Vec::from_iter(arguments.iter().map(|&word| word.into()));
        let mut command =
            host_command::command(self.project, self.writable, Path::new(program), &arguments)?;
        // These would load code from wherever they point.
        command.env_remove("NODE_OPTIONS").env_remove("NODE_PATH");
        let output = command.stdin(Stdio::null()).output()?;
        if !output.status.success() {
            return Err(QueryError::Failed(output.status));
        }
        let answer = serde_json::from_slice(&output.stdout).or(Err(QueryError::NotJson))?;
        serde_json::from_value(answer).or(Err(QueryError::UnexpectedJson))
    }

    /// Parses a TOML file. A missing file gives an empty table.
    pub fn read_toml(&mut self, file: &Path) -> Result<Value, RegistryError> {
        toml::from_str(&self.read(file)?).map_err(|_| RegistryError::NotToml(file.into()))
    }

    /// Reads a settings file, and notes it if it may hold a token. A missing file gives no text.
    pub fn read(&mut self, file: &Path) -> Result<String, RegistryError> {
        let real = self.project.resolve(file, self.writable)?.real;
        if !paths::exists(&real) || real == Path::new("/dev/null") {
            return Ok(String::new());
        }
        if let Some(writable) = self.project.writable_by_a_sandbox(&real, self.writable) {
            let record = self.project.state.writable_record(writable);
            let (file, writable) = (file.into(), writable.into());
            return Err(match paths::exists(&record) {
                true => RegistryError::TaintedByEarlierRun { file, writable, record },
                false => RegistryError::Tainted { file, writable },
            });
        }
        let text = settings::read_text(file, &real, MAX_FILE_MEGABYTES)?;
        if TOKEN_SIGNS.iter().any(|sign| text.contains(sign)) {
            self.token_files.push(real);
        }
        Ok(text)
    }
}

/// The host's variables, without those that are not UTF-8.
pub fn variables() -> BTreeMap<String, String> {
    std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
        .collect()
}
