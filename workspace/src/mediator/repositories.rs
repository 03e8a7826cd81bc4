//! Finds the repositories that the command comes near, and gives each a private config and hooks.
//!
//! A directory that the command turns into a repository is treated the same from the moment that git
//! would recognise it. The host's side of its config then gets only the settings that run nothing.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use launcher::observe::{Entry, FileCall, Request};
use launcher::{MaskKind, MaskMount};
use nix::fcntl::OFlag;
use nix::sys::stat::{Mode, mkdirat};

use super::error::{MediatorError, Result, Stop};
use super::files::{Files, Repository, Role};
use super::look::Seen;
use super::pointers::is_pointer_name;
use super::stand_in::Reason;
use crate::git::carry::{Carried, carry, without_new_worktree};
use crate::git::layout::{REPOSITORY_MARKERS, is_repository};
use crate::git::referenced::{self, Referenced, Site};
use crate::key_files::MAX_BYTES;
use crate::private::nodes;
use crate::tree::{Handle, Identity};
use crate::verdict::Refusal;

/// For this long, a directory that has been checked for a repository is not checked again.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// The entries of a repository's own directory that get private copies.
const PRIVATE_NAMES: [&str; 3] = ["config", "config.worktree", "hooks"];
const MAX_CHECKED: usize = 10_000;

impl Files {
    /// Protects the repositories that a call could read a config of, or change anything in.
    pub(super) fn notice_repositories(&mut self, call: &FileCall, path: &Path) -> Result<()> {
        let (Some(directory), Some(name)) = (path.parent(), path.file_name()) else {
            return Ok(());
        };
        if !call.request.changes() {
            let is_config = name.as_encoded_bytes().starts_with(b"config") || name == "hooks";
            return if is_config { self.check_directories(directory) } else { Ok(()) };
        }
        self.check_directories(directory)?;
        if let Request::Rename { from, .. } | Request::Link(from) = &call.request
            && let Some(source) = self.host_path(&from.path)
        {
            self.check_directories(source.parent().unwrap_or(&source))?;
            if is_pointer_name(&source) {
                self.note_pointer(&source)?;
            }
        }
        let creates =
            !matches!(call.request, Request::Unlink | Request::RemoveDirectory | Request::SetMode);
        if creates
            && call.target.entry == Entry::Missing
            && REPOSITORY_MARKERS.iter().any(|marker| name == *marker)
        {
            let directory = self.tree.find(directory)?;
            if REPOSITORY_MARKERS.iter().all(|marker| name == *marker || directory.has(marker)) {
                self.adopt(path.parent().unwrap_or(path), directory, true)?;
            }
        } else if creates && is_pointer_name(path) {
            self.note_pointer(path)?;
            // With the next call, this may be a checkout whose config names hooks in it.
            self.git.checked.clear();
        }
        Ok(())
    }

    /// Checks `directory`, and each directory above it, for a repository.
    pub(super) fn check_directories(&mut self, directory: &Path) -> Result<()> {
        if self.git.checked_since.elapsed() >= CHECK_INTERVAL
            || self.git.checked.len() >= MAX_CHECKED
        {
            self.git.checked.clear();
            self.git.checked_since = Instant::now();
        }
        let is_new = |above: &&Path| {
            !self.git.checked.contains(above.as_os_str()) && self.host_path(above).is_some()
        };
        let unchecked = Vec::from_iter(directory.ancestors().take_while(is_new));
        for directory in unchecked.iter().rev() {
            if self.tree.may_have(&directory.join(".git"))
                || self.tree.may_have(&directory.join("HEAD"))
            {
                self.protect_site(directory)?;
            }
        }
        self.git
            .checked
            .extend(unchecked.into_iter().map(|directory| directory.as_os_str().to_owned()));
        Ok(())
    }

    /// Protects a checkout or a repository's own directory, and all that its config names.
    pub(super) fn protect_site(&mut self, directory: &Path) -> Result<()> {
        for site in Site::all_at(directory) {
            let repository =
                self.host_path(&site.repository).and_then(|path| self.tree.find(&path).ok());
            if let Some(repository) = repository.filter(is_repository) {
                self.adopt(&site.repository, repository, false)?;
                self.look(&site.git_directory.join("config.worktree"))?;
                // The command could put something else in the place of the repository.
                if is_pointer_name(&site.marker) && site.marker != site.git_directory {
                    self.note_pointer(&site.marker)?;
                }
            }
            let found = referenced::find(&site, &self.git.user_config);
            self.protect_referenced(&site.marker, found)?;
        }
        Ok(())
    }

    /// Gives a stand-in to each of these paths that the command could write. `marker` is a file
    /// whose removal ends the need for that.
    pub(super) fn protect_referenced(
        &mut self,
        marker: &Path,
        found: Vec<(PathBuf, Referenced)>,
    ) -> Result<()> {
        self.git.referenced.retain(|_, (_, site)| site != marker);
        let is_top = |directory: &Path| self.view.writable.iter().any(|top| top == directory);
        let pins_parents = marker.parent().is_none_or(is_top);
        let mut pins = Vec::new();
        for (path, kind) in found {
            let resolved = common::paths::resolve_partly(&path).0;
            let links = resolved.links.into_iter().map(|(link, _)| link);
            pins.extend(links.filter(|link| self.view.is_writable(link)));
            let path = resolved.real;
            if !self.view.is_writable(&path)
                && (kind != Referenced::Config || self.host_path(&path).is_none())
            {
                continue;
            }
            self.names.add(&path);
            self.git.referenced.insert(path.clone(), (kind, marker.into()));
            if matches!(self.look(&path)?, Seen::StandIn(..)) && pins_parents {
                pins.extend(self.view.movable_parents(&path).map(Path::to_owned));
            }
        }
        let pins = pins.into_iter().filter(|path| self.git.pinned.insert(path.clone()));
        let pins = Vec::from_iter(pins.map(|path| MaskMount { kind: MaskKind::Pin, path }));
        if !pins.is_empty() {
            self.file_system.add_masks(&pins).map_err(MediatorError::from)?;
        }
        Ok(())
    }

    /// Whether git on the host would include or run something that lies under `path`.
    pub(super) fn holds_referenced(&self, path: &Path) -> bool {
        let from_here = self.git.referenced.range(path.to_owned()..);
        from_here
            .take_while(|(below, _)| below.starts_with(path))
            .any(|(_, (_, site))| self.tree.may_have(site))
    }

    /// Whether moving a directory would have git on the host use files in it that were never private.
    pub(super) fn would_git_follow_move(&self, from: &Path, to: &Path) -> bool {
        let is_for_worktrees = |path: &Path| {
            path.ends_with("worktrees")
                && self.role_in_repository(&path.with_file_name("config")).is_some()
        };
        self.holds_referenced(to)
            || self.git.pinned.contains(from)
            || to.ancestors().take(2).any(is_for_worktrees)
    }

    /// Whether `directory` is a repository's own, and its config names writable files. If it were
    /// moved, other files would take their place.
    pub(super) fn names_files_beside_it(&self, directory: &Path) -> bool {
        let markers = [directory.to_owned(), directory.join("HEAD")];
        self.git.referenced.values().any(|(_, marker)| markers.contains(marker))
    }

    /// Gives a repository its private config and hooks.
    pub(super) fn adopt(&mut self, path: &Path, directory: Handle, is_own: bool) -> Result<()> {
        let id = directory.identity();
        if self.git.repositories.contains_key(&id) {
            return PRIVATE_NAMES.iter().try_for_each(|name| self.look(&path.join(name)).map(drop));
        }
        let private_paths = private_paths(&directory);
        if is_own {
            refuse_redirections(&directory, &private_paths)?;
            // Such files are either the user's, which must stay whole, or from an earlier run.
            let is_old = |entry: Handle| {
                entry.metadata.created().unwrap_or(entry.changed_at()) < self.started
            };
            if private_paths.iter().any(|path| directory.find(path).is_ok_and(is_old)) {
                return Err(Refusal::DamagedRepository.into());
            }
            // A script for an alias or a filter is usually the user's own.
            let is_users = |path: &Path| {
                self.tree
                    .find(path)
                    .is_ok_and(|file| self.on_host(&file).changed_at() < self.started)
            };
            let is_prepared = |(path, kind): &(PathBuf, Referenced)| {
                self.view.is_writable(path)
                    && self.has_content_on_host(path)
                    && !(*kind == Referenced::Script && is_users(path))
            };
            if referenced::of_user_for_new(path, &self.git.user_config).iter().any(is_prepared) {
                return Err(Refusal::PreparedHooks.into());
            }
        }
        // A mount needs something to cover. If this fails, the mediator makes it when asked to.
        let _ = mkdirat(&directory, "hooks", Mode::from_bits_truncate(0o755));
        self.git.repositories.insert(id, Repository { directory, is_own });
        let protected =
            private_paths.into_iter().try_for_each(|name| match self.look(&path.join(&name))? {
                Seen::StandIn(id, _) if is_own && name.ends_with("hooks") => {
                    self.keep_hooks_private(id)
                }
                Seen::StandIn(id, _) if is_own => self.keep_config_private(id),
                _ => Ok(()),
            });
        protected.inspect_err(|_| drop(self.git.repositories.remove(&id)))
    }

    /// The host never gets the new path of a submodule of the user's. The private config does without it too,
    /// or it would keep that path after an undo or a move outside.
    pub(super) fn submodule_config_without_new_path(
        &self,
        id: Identity,
        text: &[u8],
    ) -> Option<Vec<u8>> {
        let stand_in = self.stand_ins.get(&id).filter(|stand_in| stand_in.role == Role::Config)?;
        let mut names =
            stand_in.path.iter().skip_while(|name| !name.as_encoded_bytes().ends_with(b".git"));
        names.find(|name| *name == "modules")?;
        self.git
            .repositories
            .get(&self.tree.parent(&stand_in.path).ok()?.0.identity())
            .filter(|known| !known.is_own)?;
        without_new_worktree(stand_in.copy.base_config()?, text)
    }

    /// Writes to the host's config those of the command's changes that are carried there.
    pub(super) fn carry_to_host(&mut self, id: Identity) -> Result<()> {
        let stand_in = self.stand_in(id)?;
        let (base, host) = (
            stand_in.copy.base_config().unwrap_or_default().to_vec(),
            stand_in.real.read(MAX_BYTES)?,
        );
        self.carried(id, &base, &host)?.map_or(Ok(()), |text| self.write_hosts_config(id, &text))
    }

    /// Leaves only harmless settings in the host's config of a repository that the command has made.
    fn keep_config_private(&mut self, id: Identity) -> Result<()> {
        let text = self.carried(id, b"", b"")?;
        self.write_hosts_config(id, &text.unwrap_or_default())
    }

    /// The config `host`, with the changes from `base` to the private copy that are carried.
    fn carried(&mut self, id: Identity, base: &[u8], host: &[u8]) -> Result<Option<Vec<u8>>> {
        let stand_in = self.stand_in(id)?;
        let (path, ours) =
            (stand_in.path.clone(), stand_in.copy.handle.read(MAX_BYTES).unwrap_or_default());
        let is_writable = |worktree: &str| {
            let named = common::paths::resolve(&path.with_file_name(worktree));
            named.is_ok_and(|named| self.view.is_writable(&named.real))
        };
        // What the command cannot write, it has not moved.
        let is_checkout = |worktree: &Path| {
            let named = common::paths::resolve_partly(&path.with_file_name(worktree)).0.real;
            !self.view.is_writable(&named) || common::paths::exists(&named.join(".git"))
        };
        Ok(match self.git.repositories.get(&self.tree.parent(&path)?.0.identity()) {
            Some(Repository { is_own: true, .. }) => {
                carry(base, &ours, host, Carried::Harmless(&is_writable))
            }
            Some(_) if path.ends_with("config") => {
                carry(base, &ours, host, Carried::Tracking(&is_checkout))
            }
            _ => None,
        })
    }

    fn write_hosts_config(&mut self, id: Identity, text: &[u8]) -> Result<()> {
        let stand_in = self.stand_in(id)?;
        let (path, real) = (stand_in.path.clone(), stand_in.real.try_clone()?);
        // Replacing the file would take the mount away for a moment.
        common::paths::overwrite_text(&real.open(OFlag::O_WRONLY | OFlag::O_NONBLOCK)?, text)?;
        self.rebase(id, &path, Role::Config, &real)
    }

    /// Takes the hooks of a repository that the command has made off the host.
    fn keep_hooks_private(&mut self, id: Identity) -> Result<()> {
        let stand_in = self.stand_in(id)?;
        let (path, real) = (stand_in.path.clone(), stand_in.real.try_clone()?);
        real.set_mode(0o755)?;
        let mut hooks =
            real.entries()?.filter(|(name, _)| !name.as_encoded_bytes().ends_with(b".sample"));
        hooks
            .try_for_each(|(name, _)| nodes::remove(&real, name.as_ref()))
            .map_err(Stop::unprotected(&path))?;
        self.rebase(id, &path, Role::Hooks, &real)
    }

    /// Call this after a change of our own to the host's file, which the copy has already.
    fn rebase(&mut self, id: Identity, path: &Path, role: Role, real: &Handle) -> Result<()> {
        let (content, source) = self.render(path, role, real, Reason::NewContent)?;
        let stand_in = self.stand_in(id)?;
        stand_in.copy.rebase(&content);
        (stand_in.source, stand_in.stamps) = (source, None);
        Ok(())
    }
}

/// The relative paths in a repository's own directory that get private copies.
fn private_paths(directory: &Handle) -> Vec<PathBuf> {
    let worktrees = directory.find("worktrees").and_then(|worktrees| worktrees.entries());
    let of_worktrees = worktrees
        .into_iter()
        .flatten()
        .map(|(name, _)| Path::new("worktrees").join(name).join("config.worktree"));
    PRIVATE_NAMES.iter().map(PathBuf::from).chain(of_worktrees).collect()
}

/// A directory that would lead git to a config or hooks elsewhere must not become a repository.
fn refuse_redirections(directory: &Handle, private_paths: &[PathBuf]) -> Result<()> {
    // The limits on a private copy apply, and a link has none.
    let cannot_be_copied = |name: &PathBuf| match directory.find(name) {
        Ok(entry) => entry.metadata.is_symlink() || nodes::read(&entry).is_err(),
        Err(error) => error.kind() != ErrorKind::NotFound,
    };
    let hides_worktrees = directory.has("worktrees")
        && directory.find("worktrees").and_then(|found| found.entries()).is_err();
    match private_paths.iter().any(cannot_be_copied)
        || hides_worktrees
        || directory.has("commondir")
    {
        true => Err(Refusal::GitWouldFollow.into()),
        false => Ok(()),
    }
}
