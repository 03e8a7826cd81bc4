//! The repository that a linked worktree needs.

use std::path::{Path, PathBuf};

use common::paths::{self, Resolved};
use common::text::shown;
use policy::Project;

use super::layout::{is_git_directory, path_in, subdirectories};
use crate::view::View;

/// The repository that the workspace is a linked worktree of, if it is safe to grant unasked. A
/// sandbox can write a `.git` file, so that repository must name this workspace in its turn.
pub fn repository(project: &Project) -> Option<Resolved> {
    let workspace = project.workspace.as_ref()?;
    let Resolved { real: own, links } = project.resolve(&named_by(workspace)?, &[]).ok()?;
    // Its place shows which repository it is part of. Its `commondir` could say anything.
    let worktrees = own.parent().filter(|parent| parent.ends_with("worktrees"))?;
    let common = worktrees.parent().filter(|common| is_git_directory(common))?;
    // A bare repository often has its checkouts inside it.
    let mut checkouts =
        subdirectories(worktrees).ok()?.into_iter().filter_map(|own| checkout_of(&own));
    let holds_checkouts = checkouts.any(|checkout| checkout.starts_with(common));
    // A repository goes on naming a worktree that was deleted, whatever has taken its place since.
    let is_users_link = paths::exists(&project.state.worktree_record(workspace, common))
        || workspace.ancestors().all(|place| {
            project.state.once_writable(place).is_none_or(|written| common.starts_with(written))
        });
    (checkout_of(&own)? == *workspace
        && !own.starts_with(workspace)
        && !holds_checkouts
        && is_users_link)
        .then(|| Resolved { real: common.to_owned(), links })
}

/// Says why git will fail, if the workspace's `.git` leads out of sight.
pub fn warning(project: &Project, view: &View) -> Option<String> {
    let named = paths::resolve(&named_by(project.workspace.as_ref()?)?).ok()?.real;
    view.access(&named).is_none().then(|| {
        format!(
            "git will not work inside, as .git names {}: if that is right, grant its repository with --write",
            shown(&named)
        )
    })
}

/// The checkout that a directory in a repository's `worktrees` is for.
pub(super) fn checkout_of(own: &Path) -> Option<PathBuf> {
    let marker = own.join(path_in(&own.join("gitdir"), "")?);
    Some(paths::resolve(marker.parent()?).ok()?.real)
}

fn named_by(workspace: &Path) -> Option<PathBuf> {
    Some(workspace.join(path_in(&workspace.join(".git"), "gitdir:")?))
}

/// Where a checkout keeps its index.
pub fn git_directory(checkout: &Path) -> Option<PathBuf> {
    let real = paths::resolve(&named_by(checkout).unwrap_or(checkout.join(".git"))).ok()?.real;
    real.is_dir().then_some(real)
}
