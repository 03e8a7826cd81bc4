//! Finds the repository that a checkout belongs to, without believing what a sandbox could have forged.

use std::path::{Path, PathBuf};

use common::git::{checkout_of, is_git_directory, named_by};
use common::paths::{self, Resolved};

use crate::project::Project;

/// The repository that `checkout` is a linked worktree of, if the user has made it so.
///
/// A sandbox can write a `.git` file that names any repository. So that repository must name the
/// checkout in its turn.
pub fn repository(project: &Project, checkout: &Path) -> Option<Resolved> {
    let Resolved { real: metadata, links } = project.resolve(&named_by(checkout)?, &[]).ok()?;
    // The repository is found from the path REPOSITORY/worktrees/NAME. The `commondir` file in that
    // directory could say anything.
    let worktrees = metadata.parent().filter(|parent| parent.ends_with("worktrees"))?;
    let repository = worktrees.parent().filter(|parent| is_git_directory(parent))?;
    // A repository goes on naming a worktree that was deleted, so a sandbox could have made a new one
    // in its place. The link counts only if it is older than any such sandbox, or if each of those
    // could write the repository anyway.
    let is_users_link = paths::exists(&project.state.worktree_record(checkout, repository))
        || project.state.all_writers_reached(checkout, repository);
    let is_safe =
        checkout_of(&metadata)? == checkout && !metadata.starts_with(checkout) && is_users_link;
    is_safe.then(|| Resolved { real: repository.to_owned(), links })
}

/// The other checkouts of the repository that `checkout` belongs to. `repository_of` must hold for both
/// sides, so a repository cannot claim a stranger's checkout, nor a checkout a stranger's repository.
pub(crate) fn siblings(project: &Project, checkout: &Path) -> Vec<PathBuf> {
    let Some(repository) = repository_of(project, checkout) else { return Vec::new() };
    let mut linked = Vec::from_iter(paths::entries(repository.join("worktrees")));
    linked.sort();
    let main = repository.parent().map(Path::to_owned);
    let all = main.into_iter().chain(linked.iter().filter_map(|metadata| checkout_of(metadata)));
    all.filter(|other| {
        other != checkout && repository_of(project, other).as_ref() == Some(&repository)
    })
    .collect()
}

/// The real path of the repository of a main or a linked checkout.
fn repository_of(project: &Project, checkout: &Path) -> Option<PathBuf> {
    let own = checkout.join(".git");
    match own.symlink_metadata().ok()?.is_dir() {
        true => Some(own),
        false => repository(project, checkout).map(|repository| repository.real),
    }
}
