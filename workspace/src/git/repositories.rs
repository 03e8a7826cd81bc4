//! Finds the files of a repository that git on the host would run, or take commands from.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use common::paths;
use common::text::shown;
use launcher::Access;

use super::layout::{check_readable, is_git_directory, path_in, subdirectories};
use super::{config, worktree};
use crate::view::View;

/// How deep submodules, and the directories in their names, are followed.
const DEEPEST: usize = 16;
/// Directories of a repository that are large, or are searched in their own right.
const GITS_OWN: [&str; 6] = ["lfs", "logs", "modules", "objects", "refs", "worktrees"];

/// The repositories at the top of a run's writable paths, as they are at its start.
#[derive(Default)]
pub struct Repositories {
    /// What git runs, or learns from what to run.
    pub frozen: BTreeSet<PathBuf>,
    /// The same, where it does not exist. Nothing can be mounted there without making a file.
    pub forbidden: BTreeSet<PathBuf>,
}

struct Search<'a> {
    view: &'a View,
    found: Repositories,
    /// Repositories name each other in circles.
    seen: BTreeSet<PathBuf>,
}

impl Repositories {
    pub fn find(view: &View) -> Result<Self> {
        let mut search = Search { view, found: Self::default(), seen: BTreeSet::new() };
        for top in &view.writable {
            check_readable(top)?;
            // It can look like both: a repository may track files called HEAD and objects.
            search.checkout(top, DEEPEST)?;
            if is_git_directory(top) {
                search.directory(top, DEEPEST)?;
            }
        }
        Ok(search.found)
    }
}

impl Search<'_> {
    /// A directory that may have a `.git`, with its submodules.
    fn checkout(&mut self, place: &Path, depth: usize) -> Result<()> {
        let (Some(place), Some(depth)) = (self.writable(place), depth.checked_sub(1)) else {
            return Ok(());
        };
        let marker = place.join(".git");
        check_readable(&place)?;
        if !paths::exists(&marker) || !self.seen.insert(place.join(".gitmodules")) {
            return Ok(());
        }
        if marker.is_symlink() || !marker.is_dir() {
            self.found.frozen.insert(marker.clone());
        }
        let named = path_in(&marker, "gitdir:").map_or(marker, |path| place.join(path));
        if let Some(directory) = self.writable(&named) {
            check_readable(&directory)?;
            if is_git_directory(&directory) {
                self.directory(&directory, depth)?;
            }
            // Once `.git` is spoilt, git would take the directory above it for a bare repository.
            self.found
                .forbidden
                .extend(Some(place.join("HEAD")).filter(|path| !paths::exists(path)));
        }
        config::submodule_paths(&place.join(".gitmodules"))
            .iter()
            .try_for_each(|path| self.checkout(&place.join(path), depth))
    }

    /// A repository's own directory.
    fn directory(&mut self, directory: &Path, depth: usize) -> Result<()> {
        if !self.seen.insert(directory.to_owned()) {
            return Ok(());
        }
        let redirect = directory.join("commondir");
        ensure!(
            !paths::exists(&redirect),
            "{} makes git take its config and hooks from elsewhere, and git puts none there\n\
             a sandbox may have left it: remove it before you run git",
            shown(&redirect)
        );
        self.protect(directory, &["config", "config.worktree", "hooks", "commondir"]);
        for checkout in config::values(&directory.join("config"), "core", "worktree") {
            self.checkout(&directory.join(checkout), depth)?;
        }
        for own in subdirectories(&directory.join("worktrees"))? {
            match worktree::checkout_of(&own).and_then(|checkout| self.writable(&checkout)) {
                Some(checkout) => {
                    self.protect(&own, &["config.worktree", "commondir", "gitdir"]);
                    self.checkout(&checkout, depth)?;
                    self.modules(&own.join("modules"), depth)?;
                }
                // Inside it looks abandoned, and `git worktree prune` would delete its index.
                None => drop(self.found.frozen.insert(own)),
            }
        }
        self.modules(&directory.join("modules"), depth)
    }

    /// A submodule is known by its config, which no earlier run can have taken away.
    fn modules(&mut self, directory: &Path, depth: usize) -> Result<()> {
        let Some(depth) = depth.checked_sub(1) else { return Ok(()) };
        let is_module = |directory: &Path| directory.join("config").is_file();
        // An earlier run can have put a config into a directory that is only part of a name, so the
        // search goes on within a submodule too.
        let is_gits = |path: &PathBuf| {
            is_module(directory) && GITS_OWN.iter().any(|name| path.ends_with(name))
        };
        for module in subdirectories(directory)?.into_iter().filter(|path| !is_gits(path)) {
            if is_module(&module) {
                self.directory(&module, depth)?;
            }
            self.modules(&module, depth)?;
        }
        Ok(())
    }

    fn protect(&mut self, directory: &Path, names: &[&str]) {
        let Repositories { frozen, forbidden } = &mut self.found;
        for path in names.iter().map(|name| directory.join(name)) {
            if paths::exists(&path) { &mut *frozen } else { &mut *forbidden }.insert(path);
        }
    }

    /// Where a path leads, if that is a directory that this run can write.
    fn writable(&self, path: &Path) -> Option<PathBuf> {
        let real = paths::resolve(path).ok()?.real;
        (self.view.access(&real) == Some(Access::Write) && real.is_dir()).then_some(real)
    }
}
