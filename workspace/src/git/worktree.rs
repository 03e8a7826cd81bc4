//! Finds the repository of a linked worktree, without which git does not work there.

use std::path::{Path, PathBuf};

pub(crate) use common::git::checkout_of;
use common::git::named_by;
use common::paths::{self, Resolved};
use policy::Project;

use super::layout::subdirectories;
use crate::view::View;
use crate::warning::Warning;

/// The repository that the workspace is a linked worktree of, if it is safe to grant unasked.
pub fn repository(project: &Project) -> Option<Resolved> {
    let repository = policy::worktree::repository(project, project.workspace.as_ref()?)?;
    // A bare repository often has its checkouts inside it, and granting it would grant those too.
    let linked = subdirectories(&repository.real.join("worktrees")).ok()?;
    let mut checkouts = linked.iter().filter_map(|path| checkout_of(path));
    let holds_checkouts = checkouts.any(|checkout| checkout.starts_with(&repository.real));
    (!holds_checkouts).then_some(repository)
}

/// Warns that git will fail, if the workspace's `.git` file names a directory that is not visible.
pub fn warning(project: &Project, view: &View) -> Option<Warning> {
    let named = paths::resolve(&named_by(project.workspace.as_ref()?)?).ok()?.real;
    view.access(&named).is_none().then_some(Warning::RepositoryNotVisible(named))
}

/// The real path of the directory in which a checkout keeps its index.
pub(crate) fn git_directory(checkout: &Path) -> Option<PathBuf> {
    let real = paths::resolve(&named_by(checkout).unwrap_or(checkout.join(".git"))).ok()?.real;
    real.is_dir().then_some(real)
}
