//! Finds the repository of a linked worktree, without which git does not work there.

use std::path::{Path, PathBuf};

use common::paths::{self, Resolved};
use policy::Project;

use super::layout::{is_git_directory, path_in, subdirectories};
use crate::view::View;
use crate::warning::Warning;

/// The repository that the workspace is a linked worktree of, if it is safe to grant unasked.
///
/// A sandbox can write a `.git` file that names any repository. So that repository must name this
/// workspace in its turn.
pub fn repository(project: &Project) -> Option<Resolved> {
    let workspace = project.workspace.as_ref()?;
    let Resolved { real: metadata, links } = project.resolve(&named_by(workspace)?, &[]).ok()?;
    // The repository is found from the path REPOSITORY/worktrees/NAME. The `commondir` file in that
    // directory could say anything.
    let worktrees = metadata.parent().filter(|parent| parent.ends_with("worktrees"))?;
    let repository = worktrees.parent().filter(|parent| is_git_directory(parent))?;
    // A bare repository often has its checkouts inside it, and granting it would grant those too.
    let mut checkouts =
        subdirectories(worktrees).ok()?.into_iter().filter_map(|path| checkout_of(&path));
    let holds_checkouts = checkouts.any(|checkout| checkout.starts_with(repository));
    // A repository goes on naming a worktree that was deleted, so a sandbox could have made a new one
    // in its place. The link counts only if it is older than any such sandbox, or if each of those
    // could write the repository anyway.
    let is_users_link = paths::exists(&project.state.worktree_record(workspace, repository))
        || workspace.ancestors().all(|path| {
            project
                .state
                .writable_ancestor(path)
                .is_none_or(|written| repository.starts_with(written))
        });
    let is_safe = checkout_of(&metadata)? == *workspace
        && !metadata.starts_with(workspace)
        && !holds_checkouts
        && is_users_link;
    is_safe.then(|| Resolved { real: repository.to_owned(), links })
}

/// Warns that git will fail, if the workspace's `.git` file names a directory that is not visible.
pub fn warning(project: &Project, view: &View) -> Option<Warning> {
    let named = paths::resolve(&named_by(project.workspace.as_ref()?)?).ok()?.real;
    view.access(&named).is_none().then_some(Warning::RepositoryNotVisible(named))
}

/// The checkout that a directory in a repository's `worktrees` belongs to.
pub(crate) fn checkout_of(metadata: &Path) -> Option<PathBuf> {
    let marker = metadata.join(path_in(&metadata.join("gitdir"), "")?);
    Some(paths::resolve(marker.parent()?).ok()?.real)
}

/// The directory that a checkout's `.git` names, if that is a file.
fn named_by(workspace: &Path) -> Option<PathBuf> {
    Some(workspace.join(path_in(&workspace.join(".git"), "gitdir:")?))
}

/// The real path of the directory in which a checkout keeps its index.
pub(crate) fn git_directory(checkout: &Path) -> Option<PathBuf> {
    let real = paths::resolve(&named_by(checkout).unwrap_or(checkout.join(".git"))).ok()?.real;
    real.is_dir().then_some(real)
}
