//! Finds the files of a repository that git on the host would run, or take commands from.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use common::paths;

use super::error::GitError;
use super::layout::{check_readable, is_git_directory, path_in, subdirectories};
use super::{config, worktree};
use crate::view::View;

type Result<T> = std::result::Result<T, GitError>;

/// How deep submodules, and the directories in their names, are followed.
const MAX_DEPTH: usize = 16;
/// How many entries all `.gitmodules` files may have together.
const MAX_SUBMODULES: usize = 5000;
/// A repository's own directories in which no submodule is sought: they are large, or are searched
/// separately.
const INTERNAL_DIRECTORIES: [&str; 6] = ["lfs", "logs", "modules", "objects", "refs", "worktrees"];

/// The repositories at the top of a run's writable paths, as they are at its start.
#[derive(Default)]
pub struct Repositories {
    /// The files and directories that git runs, or that tell it what to run. They are made read-only.
    pub frozen: BTreeSet<PathBuf>,
    /// The paths of the same kind that do not exist. A mask there would have to create a file in the
    /// user's repository, so the run is stopped if one appears.
    pub(crate) forbidden: BTreeSet<PathBuf>,
}

struct Search<'a> {
    view: &'a View,
    found: Repositories,
    /// What has been searched. Repositories can name each other in a cycle.
    seen: BTreeSet<PathBuf>,
    submodule_entries: usize,
}

impl Repositories {
    pub(crate) fn find(view: &View) -> Result<Self> {
        let mut search =
            Search { view, found: Self::default(), seen: BTreeSet::new(), submodule_entries: 0 };
        for top in &view.writable {
            check_readable(top)?;
            // `top` can look like a checkout and like a bare repository at once, because a repository
            // may track files called HEAD and objects.
            search.search_checkout(top, MAX_DEPTH)?;
            if is_git_directory(top) {
                search.search_directory(top, MAX_DEPTH)?;
            }
        }
        Ok(search.found)
    }
}

impl Search<'_> {
    /// Searches a directory that may have a `.git`, and its submodules.
    fn search_checkout(&mut self, checkout: &Path, depth: usize) -> Result<()> {
        let (Some(checkout), Some(depth)) = (self.writable(checkout), depth.checked_sub(1)) else {
            return Ok(());
        };
        let marker = checkout.join(".git");
        check_readable(&checkout)?;
        if !paths::exists(&marker) || !self.seen.insert(checkout.join(".gitmodules")) {
            return Ok(());
        }
        if marker.is_symlink() || !marker.is_dir() {
            self.found.frozen.insert(marker.clone());
        }
        let named = path_in(&marker, "gitdir:").map_or(marker, |path| checkout.join(path));
        if let Some(directory) = self.writable(&named) {
            check_readable(&directory)?;
            if is_git_directory(&directory) {
                self.search_directory(&directory, depth)?;
            }
            // If the command damaged `.git` and made a HEAD here, git would take the checkout itself
            // for a bare repository, with a config that the command has written.
            let head = checkout.join("HEAD");
            if !paths::exists(&head) {
                self.found.forbidden.insert(head);
            }
        }
        let (file, mut seen_inodes) = (checkout.join(".gitmodules"), BTreeSet::new());
        for path in config::possible_values(&file, "submodule", "path") {
            self.submodule_entries += 1;
            if self.submodule_entries > MAX_SUBMODULES {
                return Err(GitError::TooManySubmodules { file, max: MAX_SUBMODULES });
            }
            // Resolving a path through many links is slow, so the kernel first says if it is a new one.
            let path = checkout.join(path);
            let is_new = match path.metadata() {
                Ok(found) => seen_inodes.insert((found.dev(), found.ino())),
                // If it is merely unreadable, the search must say so.
                Err(error) => error.kind() == ErrorKind::PermissionDenied,
            };
            if is_new {
                self.search_checkout(&path, depth)?;
            }
        }
        Ok(())
    }

    /// Searches a repository's own directory, with its linked worktrees and its submodules.
    fn search_directory(&mut self, directory: &Path, depth: usize) -> Result<()> {
        if !self.seen.insert(directory.to_owned()) {
            return Ok(());
        }
        let redirect = directory.join("commondir");
        if paths::exists(&redirect) {
            return Err(GitError::StrayCommondir(redirect));
        }
        self.protect(directory, &["config", "config.worktree", "hooks", "commondir"]);
        for checkout in config::possible_values(&directory.join("config"), "core", "worktree") {
            self.search_checkout(&directory.join(checkout), depth)?;
        }
        for metadata in subdirectories(&directory.join("worktrees"))? {
            match worktree::checkout_of(&metadata).and_then(|checkout| self.writable(&checkout)) {
                Some(checkout) => {
                    self.protect(&metadata, &["config.worktree", "commondir", "gitdir"]);
                    self.search_checkout(&checkout, depth)?;
                    self.search_modules(&metadata.join("modules"), depth)?;
                }
                // Inside, this worktree looks abandoned, and `git worktree prune` would delete its index.
                None => drop(self.found.frozen.insert(metadata)),
            }
        }
        self.search_modules(&directory.join("modules"), depth)
    }

    /// Searches a repository's `modules`. A submodule is recognised by its config, which no earlier
    /// run can have removed.
    fn search_modules(&mut self, directory: &Path, depth: usize) -> Result<()> {
        let Some(depth) = depth.checked_sub(1) else { return Ok(()) };
        let is_module = |directory: &Path| directory.join("config").is_file();
        // A submodule's name can have slashes. An earlier run can have put a config into a directory
        // that is only a part of such a name, so the search goes on within a submodule too.
        let is_internal = |path: &PathBuf| {
            is_module(directory) && INTERNAL_DIRECTORIES.iter().any(|name| path.ends_with(name))
        };
        for module in subdirectories(directory)?.into_iter().filter(|path| !is_internal(path)) {
            if is_module(&module) {
                self.search_directory(&module, depth)?;
            }
            self.search_modules(&module, depth)?;
        }
        Ok(())
    }

    fn protect(&mut self, directory: &Path, names: &[&str]) {
        let Repositories { frozen, forbidden } = &mut self.found;
        for path in names.iter().map(|name| directory.join(name)) {
            let set = if paths::exists(&path) { &mut *frozen } else { &mut *forbidden };
            set.insert(path);
        }
    }

    /// Where a path leads, if that is a directory that this run can write.
    fn writable(&self, path: &Path) -> Option<PathBuf> {
        let real = paths::resolve(path).ok()?.real;
        (self.view.is_writable(&real) && real.is_dir()).then_some(real)
    }
}
