//! Keeps track of the `.git` and `commondir` files that the command could have changed, and checks
//! them when the run ends. `git/pointers.rs` says why they matter.

use std::path::{Path, PathBuf};

use super::error::{MediatorError, Result};
use super::files::Files;
use crate::git::layout::path_in;
use crate::git::pointers;
use crate::git::referenced::{self, Site};
use crate::private::nodes::{self, Node};
use crate::tree::{Handle, Identity};

const MAX_POINTERS: usize = 10_000;

/// Whether git would follow a file of this name to a repository.
pub(super) fn is_pointer_name(path: &Path) -> bool {
    path.ends_with(".git") || path.ends_with("commondir")
}

impl Files {
    /// Call this before the command changes the pointer at `path`, or creates it.
    pub(super) fn note_pointer(&mut self, path: &Path) -> Result<()> {
        match self.git.pointers.contains_key(path) {
            true => Ok(()),
            false => self.add_pointer(path.into(), self.site_of(path).map(|(_, id)| id)),
        }
    }

    /// Call this before a directory is renamed.
    pub(super) fn move_pointers(&mut self, from: &Path, to: &Path) -> Result<()> {
        let below = self.git.pointers.range(from.to_owned()..);
        let moved =
            below.map_while(|(path, first)| Some((to.join(path.strip_prefix(from).ok()?), *first)));
        Vec::from_iter(moved)
            .into_iter()
            .try_for_each(|(path, first)| self.add_pointer(path, first))
    }

    /// Returns the pointers that would have git on the host act on a file of the command's, and the others.
    pub(super) fn check_pointers(&mut self) -> (Vec<PathBuf>, Vec<PathBuf>) {
        let repositories = self.git.repositories.values();
        let repositories =
            Vec::from_iter(repositories.filter_map(|known| known.directory.current_path()));
        self.git.pointers.keys().cloned().partition(|path| {
            let new_site =
                self.site_of(path).filter(|(_, id)| Some(*id) != self.git.pointers[path]);
            pointers::is_unsafe(path, &self.view, &repositories)
                || new_site.is_some_and(|(site, _)| self.has_prepared_files(&site))
        })
    }

    /// The worktrees that the command has made outside the workspace and the grants.
    pub(super) fn worktrees_only_inside(&self) -> impl Iterator<Item = PathBuf> {
        let is_new = |path: &&PathBuf| {
            self.tree.find(path).is_ok_and(|file| file.changed_at() >= self.started)
        };
        let new =
            self.git.pointers.keys().filter(|path| path.ends_with("commondir")).filter(is_new);
        let markers = new.filter_map(|path| path_in(&path.with_file_name("gitdir"), ""));
        let markers = markers.filter(|marker| {
            marker.is_absolute() && self.host_path(marker).is_none() && self.tree.may_have(marker)
        });
        markers.filter_map(|marker| Some(marker.parent()?.to_owned()))
    }

    fn add_pointer(&mut self, path: PathBuf, repository: Option<Identity>) -> Result<()> {
        if self.git.pointers.len() >= MAX_POINTERS {
            self.git.pointers.retain(|path, _| self.tree.may_have(path));
        }
        if self.git.pointers.len() >= MAX_POINTERS {
            return Err(MediatorError::TooMany { path, max: MAX_POINTERS }.into());
        }
        self.git.pointers.insert(path, repository);
        Ok(())
    }

    /// The checkout that the pointer `.git` marks, and the repository that it leads to.
    fn site_of(&self, pointer: &Path) -> Option<(Site, Identity)> {
        let sites = Site::all_at(pointer.parent()?);
        let site = sites
            .into_iter()
            .find(|site| site.marker == pointer && site.git_directory != pointer)?;
        let repository = self.tree.find(&site.repository).ok()?.identity();
        Some((site, repository))
    }

    /// A relative `core.hooksPath` holds in each checkout. So the command could write hooks into a
    /// directory first, and then make it a checkout.
    fn has_prepared_files(&self, site: &Site) -> bool {
        let tops = referenced::tops(site, &self.git.user_config);
        let named = referenced::find(site, &self.git.user_config).into_iter();
        named
            .filter(|(path, _)| tops.iter().any(|top| path.starts_with(top)))
            .any(|(path, _)| self.has_content_on_host(&path))
    }

    /// Whether the host has anything but empty files and directories at `path`.
    pub(super) fn has_content_on_host(&self, path: &Path) -> bool {
        let Ok(entry) = self.tree.find(path) else { return path.exists() };
        if !self.stand_ins.contains_key(&entry.identity()) && entry.is_on_device_of(&self.copies) {
            return false;
        }
        let is_empty = |node: &Node| match node {
            Node::File { bytes, .. } => bytes.is_empty(),
            node => *node == Node::Directory,
        };
        !nodes::read(self.on_host(&entry)).is_ok_and(|nodes| nodes.values().all(is_empty))
    }

    /// The host's file behind a stand-in, or else `entry` itself.
    pub(super) fn on_host<'a>(&'a self, entry: &'a Handle) -> &'a Handle {
        self.stand_ins.get(&entry.identity()).map_or(entry, |stand_in| &stand_in.real)
    }
}
