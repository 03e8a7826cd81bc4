//! How checkpoints name a path: from the top of the workspace, or from [`LINKED_REPOSITORY`].

use std::path::{Path, PathBuf};

/// Stands for a linked worktree's repository, wherever that lies. No name in the workspace can clash
/// with it, since those paths are relative.
pub(super) const LINKED_REPOSITORY: &str = "/.git";

/// Where the paths of a checkpoint are on the disk. Both are real paths.
#[derive(Clone)]
pub struct Places {
    /// The workspace, or the files of a private copy.
    pub files: PathBuf,
    /// A linked worktree's repository.
    pub repository: Option<PathBuf>,
}

impl Places {
    /// The places in a private copy's directory. Only a copy of a linked worktree has the second.
    pub(super) fn of_copy(directory: &Path) -> Self {
        Self { files: directory.join("files"), repository: Some(directory.join("repository")) }
    }

    /// The real path of what checkpoints call `path`.
    pub(super) fn real(&self, path: &Path) -> PathBuf {
        match self.repository.as_ref().zip(path.strip_prefix(LINKED_REPOSITORY).ok()) {
            Some((repository, inner)) => repository.join(inner),
            None => self.files.join(shown(path)),
        }
    }

    /// What checkpoints call a real path, if it lies in one of these places.
    pub(super) fn name_of(&self, real: &Path) -> Option<PathBuf> {
        let in_repository = || {
            let inner = real.strip_prefix(self.repository.as_ref()?).ok()?;
            Some(Path::new(LINKED_REPOSITORY).iter().chain(inner).collect())
        };
        real.strip_prefix(&self.files).ok().map(Path::to_owned).or_else(in_repository)
    }
}

/// The directory that holds `path`. The top of the workspace has none, nor has that of a linked repository.
pub(super) fn parent_of(path: &Path) -> Option<&Path> {
    path.parent().filter(|_| path != Path::new(LINKED_REPOSITORY))
}

/// The directories above `path`, from the nearest to the top.
pub(super) fn parents_of(path: &Path) -> impl Iterator<Item = &Path> {
    std::iter::successors(parent_of(path), |path| parent_of(path))
}

/// The path as the user sees it. A linked worktree's repository goes by the name `.git`.
pub(super) fn shown(path: &Path) -> &Path {
    path.strip_prefix("/").unwrap_or(path)
}

/// Whether a path lies in a linked worktree's repository.
pub(super) fn is_linked(path: &Path) -> bool {
    path.is_absolute()
}
