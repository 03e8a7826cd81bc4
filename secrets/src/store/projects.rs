//! Which projects a stored secret is for.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

/// The projects that may use a secret.
#[derive(Clone, Debug, PartialEq)]
pub enum Projects {
    /// Every project that has no secret of that name itself.
    All,
    /// The real paths of their workspaces, sorted.
    Only(Vec<PathBuf>),
}

impl Projects {
    /// The projects with these workspaces.
    pub fn only(workspaces: impl IntoIterator<Item = PathBuf>) -> Self {
        let mut workspaces = Vec::from_iter(workspaces);
        workspaces.sort();
        workspaces.dedup();
        Self::Only(workspaces)
    }

    /// The project with this workspace, or all projects for `None`.
    pub fn of(workspace: Option<&Path>) -> Self {
        workspace.map_or(Self::All, |path| Self::Only(vec![path.into()]))
    }

    /// Lists the workspaces. [`Projects::All`] gives a single `None`.
    pub fn each(&self) -> Vec<Option<&Path>> {
        match self {
            Self::All => vec![None],
            Self::Only(paths) => paths.iter().map(|path| Some(path.as_path())).collect(),
        }
    }

    /// True if the two have a workspace in common, or both are [`Projects::All`].
    pub fn overlaps(&self, other: &Self) -> bool {
        self.each().iter().any(|workspace| other.each().contains(workspace))
    }

    /// The reverse of [`project_key`], for all the rows of one secret.
    pub(super) fn from_keys(keys: Vec<Vec<u8>>) -> Self {
        match keys.iter().any(Vec::is_empty) {
            true => Self::All,
            false => Self::only(keys.into_iter().map(|key| OsString::from_vec(key).into())),
        }
    }
}

/// What the `project` column holds: the bytes of a workspace's path, or none for all projects.
pub(super) fn project_key(workspace: Option<&Path>) -> &[u8] {
    workspace.map_or(b"", |path| path.as_os_str().as_bytes())
}
