//! Where the personal policy lies. It is the user's own file, and applies to all their projects.
//!
//! Two guards keep a sandbox from widening it. Every run masks its files. And wherever a sandbox
//! could have written, the files count only as the user has trusted them.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use common::paths::{self, Resolved};
use common::state::State;

/// Where the personal policy's path leads. The file need not exist.
///
/// Any link is followed, since the file is often kept in a repository of dotfiles. If a link cannot
/// be followed, the result is the path as it is written, which then cannot be read.
pub fn locate(state: &State) -> Resolved {
    match paths::resolve_partly(&state.personal_policy()) {
        (resolved, Ok(())) => resolved,
        (resolved, Err(_)) => Resolved { real: state.personal_policy(), ..resolved },
    }
}

/// Whether the absolute `path` leads to the personal policy.
pub fn is_at(state: &State, path: &Path) -> bool {
    paths::resolve(path).is_ok_and(|path| path.real == locate(state).real)
}

/// Whether the user may have a personal policy. A dangling link counts, and so does a directory that
/// cannot be searched: a run must not go on without the file's restrictions.
pub(crate) fn may_exist(state: &State) -> bool {
    use std::io::ErrorKind::{NotADirectory, NotFound};
    let is_absent = |path: PathBuf| {
        path.symlink_metadata().is_err_and(|error| matches!(error.kind(), NotFound | NotADirectory))
    };
    let file = state.personal_policy();
    let has_dangling_directory =
        || file.parent().is_some_and(|parent| parent.is_symlink() && !parent.exists());
    !is_absent(file.clone()) || has_dangling_directory()
}

/// Whether some sandbox could have changed, removed or redirected the policy that lies at `location`
/// and is made of `files`. That includes a commit in its repository, which the user may have merged. It counts too if
/// `XDG_CONFIG_HOME` points into the workspace, as the policy may then have come with a clone.
///
/// Call this after the files have been read. A run records what it can write before its command starts.
pub(crate) fn was_exposed(
    state: &State,
    workspace: Option<&Path>,
    location: &Resolved,
    files: &[&PathBuf],
) -> bool {
    let links = location.links.iter().map(|(link, _)| link);
    let has_hard_link = |path: &PathBuf| path.metadata().is_ok_and(|file| file.nlink() > 1);
    let mut all = links.chain([&location.real]).chain(files.iter().copied());
    let is_writable = |path: &Path| state.writable_ancestor(path).is_some();
    let is_exposed = |path: &PathBuf| is_writable(path) || is_in_written_repository(state, path);
    let is_workspace = |path: &Path| path.canonicalize().is_ok_and(|real| workspace == Some(&real));
    all.any(is_exposed)
        || files.iter().copied().any(has_hard_link)
        || state.personal_policy().ancestors().any(is_workspace)
}

/// Whether a sandbox could have committed to a repository above `path`, as from a linked worktree.
pub(crate) fn is_in_written_repository(state: &State, path: &Path) -> bool {
    path.ancestors().any(|directory| state.writable_ancestor(&directory.join(".git")).is_some())
}
