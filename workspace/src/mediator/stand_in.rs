//! Makes the stand-ins, and has each follow the host's file beneath it.

use std::io;
use std::path::{Path, PathBuf};

use launcher::Access;
use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit};
use nix::unistd::{UnlinkatFlags, unlinkat};
use secrets::keyfile::{self, Kind};

use super::error::{MediatorError, Result, Stop, only_fatal};
use super::files::{Files, Role, Source, StandIn};
use super::look::Seen;
use super::notice::FileNotice;
use crate::git::tracked::Tracking;
use crate::key_files::{Content, MAX_BYTES};
use crate::private::nodes::{self, Node, Nodes};
use crate::private::{Conflicts, PrivateCopy, Record};
use crate::tree::{Handle, Identity, Stamp};

/// Each costs a mount and two descriptors.
const MAX_STAND_INS: usize = 10_000;
/// What the rest of the supervisor needs at least.
const SPARE_DESCRIPTORS: u64 = 400;

/// Why a file is rendered.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reason {
    /// It is new to the mediator, or has changed.
    NewContent,
    /// It is known to hold hidden keys, and only its entry in git's index has changed.
    NewIndex,
}

impl Files {
    /// Mounts a private copy over `real`, which is at `path`.
    pub(super) fn add_stand_in(&mut self, path: &Path, role: Role, real: Handle) -> Result<Seen> {
        if self.is_finished {
            return Err(Errno::ESRCH.into());
        }
        self.retire_at(path);
        self.make_room(path)?;
        let (parent, name) = self.tree.parent(path)?;
        let stamps = stamps_of(&real);
        let object = self.object_in_index(path, role).flatten();
        let (content, source) = self.render(path, role, &real, Reason::NewContent)?;
        let record = Record::new(&self.view.private_files, &parent, name);
        self.copy_count += 1;
        let is_config = matches!(role, Role::Config | Role::Included);
        let copy = PrivateCopy::new(
            &self.copies,
            self.copy_count.to_string(),
            &content,
            is_config,
            record,
        );
        let copy = copy.map_err(Stop::unprotected(path))?;
        let id = copy.handle.identity();
        let (hosts_object, holds_masked) = (object.clone(), source == Source::Masked);
        let stand_in = StandIn {
            role,
            path: path.into(),
            real,
            copy,
            stamps,
            source,
            object,
            hosts_object,
            holds_masked,
            was_read: false,
        };
        stand_in.copy_times();
        self.mount(&stand_in).map_err(Stop::unprotected(path))?;

        // If the host has replaced the file meanwhile, the copy still answers this one call.
        let mounted = self.tree.find(path).ok().filter(|entry| entry.identity() == id);
        let entry = mounted.map_or_else(|| stand_in.copy.handle.try_clone(), Ok)?;
        self.stand_ins.insert(id, stand_in);
        self.note_path(id, path);
        self.watches.add_directory(path.parent().unwrap_or(path), &parent, true);
        if is_config {
            self.git.checked.clear();
        }
        Ok(Seen::StandIn(id, entry))
    }

    /// Brings a stand-in up to date with the host's file, and with git's index.
    pub(super) fn refresh(&mut self, id: Identity, path: &Path) -> Result<()> {
        if self.stand_in(id)?.path != path {
            self.note_path(id, path);
        }
        let Some(mut stand_in) = self.stand_ins.remove(&id) else { return Ok(()) };
        let result = self.follow_host(&mut stand_in);
        self.stand_ins.insert(id, stand_in);
        result
    }

    /// Renders every stand-in again, whether its file has changed or not.
    pub(super) fn refresh_all(&mut self) -> std::result::Result<(), MediatorError> {
        self.snapshots.clear();
        self.stand_ins.values_mut().for_each(|stand_in| stand_in.stamps = None);
        let paths = Vec::from_iter(self.stand_in_paths.keys().cloned());
        paths.iter().try_for_each(|path| only_fatal(self.look(path)))
    }

    pub(super) fn stand_in(&mut self, id: Identity) -> Result<&mut StandIn> {
        self.stand_ins.get_mut(&id).ok_or(Errno::ESTALE.into())
    }

    /// Keeps a stand-in's changes for later runs.
    pub(super) fn save(&mut self, id: Identity) {
        let Some(stand_in) = self.stand_ins.get_mut(&id) else { return };
        let saved = stand_in.copy.save();
        if saved.is_err() {
            self.notices.push(FileNotice::NotSaved(stand_in.path.clone()));
        }
        if saved.unwrap_or(true) {
            self.changed.insert(stand_in.path.clone());
        }
    }

    /// Call this when the file at `path` is no longer the one that a stand-in was made for. The
    /// stand-in is dropped if its file has been deleted, and not merely renamed.
    pub(super) fn retire_at(&mut self, path: &Path) {
        let Some(id) = self.stand_in_paths.remove(path) else { return };
        self.save(id);
        match self.stand_ins.get(&id).map(|stand_in| stand_in.real.current_path()) {
            Some(Some(moved)) if moved != path => self.note_path(id, &moved),
            _ => self.drop_stand_in(id),
        }
    }

    /// Deleting the copy tells a program that watches the file inside, as the host's change would.
    pub(super) fn drop_stand_in(&mut self, id: Identity) {
        let Some(stand_in) = self.stand_ins.remove(&id) else { return };
        self.stand_in_paths.retain(|_, known| *known != id);
        self.removed.remove(&id);
        if unlinkat(&self.copies, &*stand_in.copy.name, UnlinkatFlags::NoRemoveDir).is_err() {
            let _ = nodes::remove(&self.copies, stand_in.copy.name.as_ref());
        }
    }

    /// The content that the sandbox is to see for the host's `real`.
    pub(super) fn render(
        &mut self,
        path: &Path,
        role: Role,
        real: &Handle,
        reason: Reason,
    ) -> Result<(Nodes, Source)> {
        if role == Role::Hooks {
            return Ok((self.render_directory(path, real), Source::Real));
        }
        let kind =
            role.kind().or_else(|| self.kind_of(path)).filter(|_| !self.scope.is_unhidden(path));
        let bytes = real.read(if kind.is_some() { MAX_BYTES } else { nodes::MAX_BYTES }).ok();
        let content = match kind {
            // Neither git's index nor an earlier run has any say in what a repository's config shows.
            Some(kind) if role == Role::Config => {
                self.mask_config(path, kind, real, bytes.as_deref())
            }
            Some(kind) if reason == Reason::NewIndex => {
                self.classifier.committed_or_masked(&self.tree, path, kind, real, bytes.as_deref())
            }
            Some(kind) => self.classifier.classify(&self.tree, path, kind, real, bytes.as_deref()),
            None => Content::Real,
        };
        let (bytes, source) = match content {
            Content::Real => (bytes.unwrap_or_default(), Source::Real),
            Content::Masked(masked) => (masked, Source::Masked),
            Content::Committed(committed) => (committed, Source::Committed),
        };
        Ok((nodes::of_file(bytes, real.mode()), source))
    }

    fn mask_config(&self, path: &Path, kind: Kind, real: &Handle, bytes: Option<&[u8]>) -> Content {
        match self.classifier.holds_keys(path, kind, real, bytes) {
            true => Content::Masked(self.classifier.mask(path, kind, real, bytes)),
            false => Content::Real,
        }
    }

    /// A directory that cannot be read is shown empty.
    fn render_directory(&mut self, top: &Path, real: &Handle) -> Nodes {
        let mut content =
            nodes::read(real).unwrap_or(Nodes::from([(PathBuf::new(), Node::Directory)]));
        for (path, node) in &mut content {
            let path = top.join(path);
            if let Node::File { bytes, .. } = node {
                if self.scope.hides(&path) {
                    bytes.clear();
                } else if let Some(kind) =
                    keyfile::kind_of(&path).filter(|_| !self.scope.is_unhidden(&path))
                {
                    *bytes = self.classifier.mask(&path, kind, real, Some(bytes));
                }
            }
        }
        content
    }

    /// The ID that git's index has for a file, if it has one. `None` if that cannot be said now.
    pub(super) fn object_in_index(&mut self, path: &Path, role: Role) -> Option<Option<Vec<u8>>> {
        if matches!(role, Role::Config | Role::Hooks) {
            return Some(None);
        }
        match self.classifier.tracking(&self.tree, path) {
            Tracking::Blob(blob) => Some(Some(blob.id().into())),
            Tracking::Untracked => Some(None),
            Tracking::Unsettled => None,
        }
    }

    fn follow_host(&mut self, stand_in: &mut StandIn) -> Result<()> {
        let (path, role) = (stand_in.path.clone(), stand_in.role);
        stand_in.real.update()?;
        let stamps = stamps_of(&stand_in.real);
        let has_changed = stamps.is_none() || stamps != stand_in.stamps;
        if !has_changed && stand_in.source == Source::Real {
            return Ok(());
        }
        let new_object = self.object_in_index(&path, role).filter(|now| *now != stand_in.object);
        if !has_changed && new_object.is_none() {
            return Ok(());
        } else if let Some(object) = new_object {
            (stand_in.hosts_object, stand_in.object) = (object.clone(), object);
        }
        let (reason, conflicts) = match has_changed {
            true => (Reason::NewContent, Conflicts::HostWins),
            // Outside, a change to the index alone leaves the edits in a file as they are.
            false => (Reason::NewIndex, Conflicts::CommandWins),
        };
        let (content, source) = self.render(&path, role, &stand_in.real, reason)?;
        let has_followed =
            stand_in.copy.follow(&content, conflicts).map_err(Stop::unprotected(&path))?;
        (stand_in.stamps, stand_in.source) = (stamps, source);
        if has_followed {
            stand_in.holds_masked = source == Source::Masked;
            stand_in.copy_times();
            if role.is_git() {
                self.git.checked.clear();
            }
        }
        Ok(())
    }

    pub(super) fn note_path(&mut self, id: Identity, path: &Path) {
        let own_kind = self.kind_of(path);
        let Some(stand_in) = self.stand_ins.get_mut(&id) else { return };
        let (before, role) = (std::mem::replace(&mut stand_in.path, path.into()), stand_in.role);
        if self.stand_in_paths.get(&before) == Some(&id) {
            self.stand_in_paths.remove(&before);
        }
        self.stand_in_paths.insert(path.into(), id);
        match (role, own_kind) {
            // A tool on the host, such as `sed -i`, has put its temporary file in the place of another.
            (Role::KeyFile(old), Some(new)) if old.is_temporary() && !new.is_temporary() => {
                (stand_in.role, stand_in.stamps) = (Role::KeyFile(new), None);
                self.remember(path, path)
            }
            (Role::KeyFile(old), None) if old.is_temporary() => self.names.add(path),
            (Role::KeyFile(_), _) => self.remember(path, &before),
            _ => self.names.add(path),
        }
    }

    fn make_room(&mut self, path: &Path) -> std::result::Result<(), MediatorError> {
        let (descriptors, _) = getrlimit(Resource::RLIMIT_NOFILE).unwrap_or_default();
        let max =
            MAX_STAND_INS.min((descriptors.saturating_sub(SPARE_DESCRIPTORS) / 2).max(16) as usize);
        if self.stand_ins.len() >= max {
            let gone = self
                .stand_ins
                .iter()
                .filter(|(_, stand_in)| stand_in.real.current_path().is_none());
            Vec::from_iter(gone.map(|(id, _)| *id))
                .into_iter()
                .for_each(|id| self.drop_stand_in(id));
        }
        match self.stand_ins.len() < max {
            true => Ok(()),
            false => Err(MediatorError::TooMany { path: path.into(), max }),
        }
    }

    /// Mounts the copy at the file's own path, and at each other path where the sandbox has that file.
    fn mount(&self, StandIn { path, real, copy, .. }: &StandIn) -> io::Result<()> {
        let aliases = self.view.aliases_of(path).filter_map(|alias| self.tree.find(&alias).ok());
        let aliases = Vec::from_iter(aliases.filter(|alias| alias.identity() == real.identity()));
        for target in aliases.iter().chain([real]) {
            let access = if target.is_on_read_only_mount()? { Access::Read } else { Access::Write };
            match self.file_system.mount(&copy.handle, target, access) {
                // The host has removed or replaced the file.
                Ok(()) | Err(Errno::ENOENT) => {}
                Err(errno) => return Err(errno.into()),
            }
        }
        Ok(())
    }
}

impl StandIn {
    /// Build tools compare times, so a copy must not look newer than its file. But committed content
    /// keeps a time of its own: git writes that into the index, and git on the host must not take
    /// the user's edited file for unchanged.
    fn copy_times(&self) {
        if self.source != Source::Committed {
            let _ = self.copy.handle.copy_times_of(&self.real);
        }
    }
}

fn stamps_of(real: &Handle) -> Option<Vec<Stamp>> {
    nodes::locate(real).ok()?.iter().map(|(_, entry)| entry.stamp()).collect()
}
