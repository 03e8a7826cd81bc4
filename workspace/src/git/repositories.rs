//! Finds the repositories that are protected before the command starts: those at the top of the
//! writable paths, with their submodules and linked worktrees. The mediator finds all others.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use common::paths;
use policy::Project;

use super::error::GitError;
use super::layout::{check_readable, is_git_directory, path_in, subdirectories};
use super::referenced::{self, Site, UserConfig};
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
    /// The repositories' own directories, whose config and hooks get private copies.
    pub(crate) directories: BTreeSet<PathBuf>,
    /// The directories in which those keep their linked worktrees' state.
    pub(crate) worktrees: BTreeSet<PathBuf>,
    /// The checkouts and the bare repositories, whose configs may name further files to protect.
    pub(crate) checkouts: BTreeSet<PathBuf>,
    /// The `.git` and `commondir` files that git rewrites or removes in ordinary work. They are
    /// checked when the run ends.
    pub(crate) pointers: BTreeSet<PathBuf>,
    /// The other files that tell git where a repository is. They are made read-only.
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
                search.found.checkouts.insert(top.clone());
                search.search_directory(top, MAX_DEPTH)?;
            }
        }
        Ok(search.found)
    }

    /// The writable paths of these repositories that get private copies.
    pub fn private_paths(&self, project: &Project, view: &View) -> BTreeSet<PathBuf> {
        let user_config = UserConfig::read(project);
        let own = self
            .directories
            .iter()
            .flat_map(|directory| ["config", "hooks"].map(|name| directory.join(name)));
        let sites = self.checkouts.iter().flat_map(|checkout| Site::all_at(checkout));
        let named = sites
            .flat_map(|site| referenced::find(&site, &user_config))
            .chain(referenced::of_user(&user_config));
        let real =
            own.chain(named.map(|(path, _)| path)).map(|path| paths::resolve_partly(&path).0.real);
        real.filter(|path| view.is_writable(path)).collect()
    }

    fn note_pointer(&mut self, path: PathBuf, must_stay: bool) {
        let set = if must_stay { &mut self.frozen } else { &mut self.pointers };
        set.insert(path);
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
        let is_top = self.view.writable.contains(&checkout);
        if marker.is_symlink() || !marker.is_dir() {
            self.found.note_pointer(marker.clone(), is_top);
        }
        self.found.checkouts.insert(checkout.clone());
        let named = path_in(&marker, "gitdir:").map_or(marker, |path| checkout.join(path));
        if let Some(directory) = self.writable(&named) {
            check_readable(&directory)?;
            if is_git_directory(&directory) {
                self.search_directory(&directory, depth)?;
            }
            // If the command damaged `.git` and made a HEAD here, git would take the checkout itself
            // for a bare repository, with a config that the command has written.
            let head = checkout.join("HEAD");
            if is_top && !paths::exists(&head) {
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
        self.found.directories.insert(directory.to_owned());
        // A submodule's directory must stay free to be moved and removed.
        if directory.iter().any(|name| name == "modules") && depth < MAX_DEPTH - 1 {
            self.found.pointers.insert(redirect);
        } else {
            self.found.forbidden.insert(redirect);
        }
        for checkout in config::possible_values(&directory.join("config"), "core", "worktree") {
            self.search_checkout(&directory.join(checkout), depth)?;
        }
        for metadata in subdirectories(&directory.join("worktrees"))? {
            let checkout = worktree::checkout_of(&metadata);
            let writable = checkout.as_ref().and_then(|checkout| self.writable(checkout));
            // The command may remove a worktree that it can write, and prune one that is gone.
            let must_stay = match &writable {
                Some(checkout) => self.view.writable.contains(checkout),
                None => checkout.is_some_and(|checkout| paths::exists(&checkout.join(".git"))),
            };
            self.found.note_pointer(metadata.join("commondir"), must_stay);
            if must_stay {
                self.found.frozen.insert(metadata.join("gitdir"));
            }
            self.found.worktrees.insert(metadata.clone());
            if let Some(checkout) = writable {
                self.search_checkout(&checkout, depth)?;
            }
            self.search_modules(&metadata.join("modules"), depth)?;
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

    /// Where a path leads, if that is a directory that this run can write.
    fn writable(&self, path: &Path) -> Option<PathBuf> {
        let real = paths::resolve(path).ok()?.real;
        (self.view.is_writable(&real) && real.is_dir()).then_some(real)
    }
}
