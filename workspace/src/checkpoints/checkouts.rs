//! The checkouts of a repository: the main one, and its linked worktrees. They share its branches, so an
//! undo or an apply in one must not pull a branch away from under another.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::git_paths::repository_above;
use super::paths::{LINKED_REPOSITORY, Places};
use crate::git::layout::{path_in, subdirectories};
use crate::git::worktree::checkout_of;

/// What all checkouts share of a repository's own directory. The rest belongs to the main checkout.
const SHARED_PARTS: [&str; 8] =
    ["config", "info", "lfs", "logs/refs", "objects", "packed-refs", "refs", "worktrees"];

pub(super) struct Checkout {
    /// The directory with its `HEAD` and its index.
    pub directory: PathBuf,
    /// Whether its files are in the workspace.
    pub is_here: bool,
    /// The branch that it is on, and any that it is rebasing or bisecting.
    pub branches: Vec<PathBuf>,
    /// When it last switched branches, in nanoseconds since 1970.
    pub switched: i64,
}

/// Reads the checkouts of each repository once.
pub(super) struct Checkouts {
    places: Places,
    /// The real path of the workspace, which the worktrees in a private copy name too.
    workspace: PathBuf,
    known: HashMap<PathBuf, Vec<Checkout>>,
}

impl Checkouts {
    pub fn new(places: Places, workspace: &Path) -> Self {
        Self { places, workspace: workspace.into(), known: HashMap::new() }
    }

    /// The first is the main checkout. For a bare repository, that is on no branch.
    pub fn of(&mut self, repository: &Path) -> &[Checkout] {
        let Self { places, workspace, known } = self;
        known.entry(repository.into()).or_insert_with(|| {
            // A submodule of the workspace has its repository under that worktree's own directory.
            let is_main_here = repository.is_relative()
                || repository.starts_with(Path::new(LINKED_REPOSITORY).join("worktrees"));
            let mut all = vec![read(repository.into(), &places.real(repository), is_main_here)];
            let worktrees = repository.join("worktrees");
            for real in subdirectories(&places.real(&worktrees)).unwrap_or_default() {
                let is_here = checkout_of(&real).is_some_and(|top| {
                    top.starts_with(&*workspace) || top.starts_with(&places.files)
                });
                all.push(read(
                    worktrees.join(real.file_name().unwrap_or_default()),
                    &real,
                    is_here,
                ));
            }
            all
        })
    }

    /// Whether `path` lies in a repository that has a checkout outside the workspace.
    pub fn is_shared(&mut self, path: &Path) -> bool {
        repository_above(path)
            .is_some_and(|repository| self.of(&repository).iter().any(|checkout| !checkout.is_here))
    }

    /// Whether a change to `path` can hold work from a checkout outside the workspace.
    pub fn concerns_others(&mut self, path: &Path) -> bool {
        let Some(repository) = repository_above(path).filter(|_| self.is_shared(path)) else {
            return false;
        };
        let is_shared_part =
            SHARED_PARTS.iter().any(|part| path.starts_with(repository.join(part)));
        let is_own = |checkout: &Checkout| {
            path.starts_with(&checkout.directory)
                && !(checkout.directory == repository && is_shared_part)
        };
        !self.of(&repository).iter().any(|checkout| checkout.is_here && is_own(checkout))
    }
}

fn read(directory: PathBuf, real: &Path, is_here: bool) -> Checkout {
    let name_in = |file: &str, prefix| path_in(&real.join(file), prefix);
    let branches = [
        name_in("HEAD", "ref:"),
        name_in("rebase-merge/head-name", ""),
        name_in("rebase-apply/head-name", ""),
        name_in("BISECT_START", "").map(|short| Path::new("refs/heads").join(short)),
    ];
    let has_files = common::paths::exists(&real.join("index"));
    let head = real.join("HEAD").symlink_metadata();
    Checkout {
        directory,
        is_here,
        branches: branches.into_iter().flatten().filter(|_| has_files).collect(),
        switched: head.map_or(0, |head| head.ctime() * 1_000_000_000 + head.ctime_nsec()),
    }
}
