//! Finds the dotenv file from which `--secret NAME@HOST` takes a value.

use std::path::{Path, PathBuf};

use common::paths;
use secrets::{Name, dotenv};

use crate::project::Project;

/// In the order in which loaders prefer them.
const FILE_NAMES: [&str; 2] = [".env.local", ".env"];
/// A larger dotenv file gives no secret.
pub const MAX_DOTENV_MEGABYTES: u64 = 1;

impl Project {
    /// The dotenv files that `--secret` looks in, with the preferred one first. They need not exist.
    pub fn dotenv_files(&self) -> Vec<PathBuf> {
        let top = self.workspace.iter().filter(|top| **top != self.directory);
        let directories = [&self.directory].into_iter().chain(top);
        directories.flat_map(|directory| FILE_NAMES.map(|name| directory.join(name))).collect()
    }

    /// Those of [`Project::dotenv_files`] that give `variable` a value.
    pub fn dotenv_files_with(&self, variable: &Name) -> impl Iterator<Item = PathBuf> {
        self.dotenv_files().into_iter().filter(|file| sets(file, variable))
    }
}

/// No symbolic link is followed: a sandbox could have aimed one at another project's file.
fn sets(file: &Path, variable: &Name) -> bool {
    let Ok(bytes) = paths::read(file, MAX_DOTENV_MEGABYTES) else { return false };
    match dotenv::parse(&bytes) {
        Ok(lines) => {
            lines.iter().any(|line| line.name.as_ref() == Some(variable) && !line.value.is_empty())
        }
        // A broken file that mentions the variable counts, so that the user is told of its fault.
        // Without its zero bytes, UTF-16 can be searched too.
        Err(_) => String::from_utf8_lossy(&bytes).replace('\0', "").contains(variable.as_str()),
    }
}
