//! Says what the sandbox has at a path, and gives a file its stand-in if it needs one.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use launcher::observe::Interest;
use launcher::{MaskKind, MaskMount};
use nix::errno::Errno;
use nix::sys::memfd::{MFdFlags, memfd_create};
use secrets::keyfile::{self, Kind};

use super::error::{MediatorError, Result};
use super::files::{Files, Role, Snapshot};
use crate::git::referenced::Referenced;
use crate::key_files::{Classifier, Content, Scope, suits_setup};
use crate::private::nodes;
use crate::tree::{Handle, Identity, errno};

const MAX_SNAPSHOTS: usize = 16;
const MAX_HARMLESS: usize = 100_000;

/// What the sandbox has at a path.
#[expect(clippy::large_enum_variant, reason = "each value lasts for one call")]
pub(super) enum Seen {
    /// Nothing that concerns the mediator.
    Ordinary,
    /// Nothing, at a path with this role. The error is that of the lookup.
    Missing(Role, Errno),
    /// A file that a rule of the policy hides, and whose mask is not in place yet.
    Hidden,
    /// An entry that the command has removed, and the host keeps.
    Removed(Identity),
    /// A stand-in, and the entry that the sandbox reaches at the path.
    StandIn(Identity, Handle),
    /// The host's own file, whose name suggests keys and which needs no mask.
    Unmasked(Unmasked),
}

pub(super) struct Unmasked {
    pub kind: Kind,
    pub real: Handle,
    /// What the file held when it was judged. `None` if the command is writing it, if it is too large
    /// or has a hard link, or if it has a common name and nothing suggests that it will ever hold a key.
    pub snapshot: Option<Handle>,
}

impl Files {
    pub(super) fn look(&mut self, path: &Path) -> Result<Seen> {
        if !path.file_name().is_some_and(|name| self.names.in_name(name)) {
            return Ok(Seen::Ordinary);
        }
        let role = self.role_of(path);
        let is_hidden = self.scope.hides(path);
        if role.is_none() && !is_hidden && self.removed.is_empty() && self.stand_ins.is_empty() {
            return Ok(Seen::Ordinary);
        }
        let entry = match (self.tree.find(path), role) {
            (Ok(entry), _) => entry,
            (Err(error), Some(role)) => return Ok(Seen::Missing(role, errno(&error))),
            (Err(_), None) => return Ok(Seen::Ordinary),
        };
        let id = entry.identity();
        if self.is_removed(&entry) {
            return Ok(Seen::Removed(id));
        } else if self.stand_ins.contains_key(&id) {
            self.refresh(id, path)?;
            return Ok(Seen::StandIn(id, entry));
        } else if entry.is_on_device_of(&self.copies) || entry.is_on_device_of(self.tree.root()) {
            // It lies in a private directory, or is one of the policy's masks.
            return Ok(Seen::Ordinary);
        } else if is_hidden && entry.metadata.is_file() {
            return Ok(Seen::Hidden);
        }
        match role {
            Some(Role::KeyFile(kind)) if Scope::can_be_masked(kind, &entry) => {
                self.look_at_key_file(path, kind, entry)
            }
            Some(Role::Hooks) if entry.metadata.is_dir() => self.look_at_hooks(path, entry),
            Some(role @ (Role::Config | Role::Included | Role::Script))
                if entry.metadata.is_file() =>
            {
                self.add_stand_in(path, role, entry)
            }
            _ => Ok(Seen::Ordinary),
        }
    }

    /// Makes `target` a key file, if a symbolic link with a key file's name leads to it.
    pub(super) fn note_link(&mut self, link: &Path, target: &Path) {
        let is_key_file = |path| self.kind_of(path).is_some_and(|kind| !kind.is_common_name());
        if is_key_file(link)
            && !is_key_file(target)
            && self.scope.root_of(target).is_some()
            && self.tree.find(link).is_ok_and(|entry| !self.classifier.is_own_link(link, &entry))
        {
            self.remember(target, link);
        }
    }

    /// From now on, the file at `path` is judged as if it were at `judged_as`.
    pub(super) fn remember(&mut self, path: &Path, judged_as: &Path) {
        let judged_as = self.known.get(judged_as).map_or(judged_as, |first| first).to_owned();
        self.names.add(path);
        self.known.insert(path.into(), judged_as);
    }

    /// Takes the files that the command has finished writing for its own.
    pub(super) fn finish_writes(&mut self, has_run_ended: bool) {
        while let Some(mut write) = self.watches.next_finished_write(has_run_ended) {
            let id = write.file.identity();
            if write.file.update().is_ok() && write.can_be_own() {
                let is_still_own = || self.watches.is_undisturbed(id);
                self.classifier.note_own(&write.path, write.kind, &write.file, is_still_own);
            }
            self.watches.end_write(&write.file);
        }
    }

    pub(super) fn role_of(&self, path: &Path) -> Option<Role> {
        let referenced = self.git.referenced.get(path).filter(|(_, site)| self.tree.may_have(site));
        let referenced = referenced.map(|(referenced, _)| match referenced {
            Referenced::Config => Role::Included,
            Referenced::Hooks => Role::Hooks,
            Referenced::Script => Role::Script,
        });
        self.role_in_repository(path)
            .or(referenced)
            .or_else(|| self.kind_of(path).map(Role::KeyFile))
    }

    pub(super) fn kind_of(&self, path: &Path) -> Option<Kind> {
        let by_earlier_name = self.known.get(path).and_then(|earlier| {
            let kind = keyfile::kind_of(earlier)?;
            let holds = !self.scope.is_of_setup(path)
                || earlier != path && suits_setup(kind, earlier, path);
            holds.then_some(kind)
        });
        let kind = by_earlier_name.filter(|_| !self.scope.is_unhidden(path));
        kind.or_else(|| self.scope.kind_of(&self.tree, path))
    }

    pub(super) fn role_in_repository(&self, path: &Path) -> Option<Role> {
        let is_repository = |directory: &Path| {
            let found = self.tree.find(directory);
            found.is_ok_and(|found| self.git.repositories.contains_key(&found.identity()))
        };
        let directory = path.parent()?;
        let is_worktree = || {
            let worktrees = directory.parent().filter(|above| above.ends_with("worktrees"));
            worktrees.and_then(Path::parent).is_some_and(is_repository)
        };
        match path.file_name()?.to_str()? {
            "config" | "config.worktree" if is_repository(directory) => Some(Role::Config),
            "config.worktree" if is_worktree() => Some(Role::Config),
            "hooks" if is_repository(directory) && self.view.is_writable(path) => Some(Role::Hooks),
            _ => None,
        }
    }

    /// Hooks that are too large for a private copy are made read-only.
    fn look_at_hooks(&mut self, path: &Path, real: Handle) -> Result<Seen> {
        if real.is_on_read_only_mount()? {
            return Ok(Seen::Ordinary);
        } else if nodes::read(&real).is_ok() {
            return self.add_stand_in(path, Role::Hooks, real);
        }
        let mask = MaskMount { kind: MaskKind::ReadOnly, path: path.into() };
        self.file_system.add_masks(&[mask]).map_err(MediatorError::from)?;
        Ok(Seen::Ordinary)
    }

    fn look_at_key_file(&mut self, path: &Path, kind: Kind, real: Handle) -> Result<Seen> {
        self.finish_writes(false);
        let (id, stamp) = (real.identity(), real.stamp());
        let is_unsuspected = kind.is_common_name() && !self.known.contains_key(path);
        if self.watches.is_being_written(id)
            || is_unsuspected && stamp.is_some_and(|stamp| self.harmless.contains(&stamp))
        {
            return Ok(Seen::Unmasked(Unmasked { kind, real, snapshot: None }));
        }
        if let Some(snapshot) = self.snapshot_of(id).filter(|s| stamp.is_some() && s.stamp == stamp)
        {
            let snapshot = Some(snapshot.file.try_clone()?);
            return Ok(Seen::Unmasked(Unmasked { kind, real, snapshot }));
        }
        if self.watches.was_write_expected(path, &real) {
            self.classifier.note_own(path, kind, &real, || real.is_unchanged());
        }
        let bytes = real.read(Classifier::max_bytes(kind)).ok();
        let is_being_saved = bytes.as_ref().is_some_and(Vec::is_empty)
            && stamp.is_none()
            && !self.watches.was_just_written(&real);
        if is_unsuspected
            && !is_being_saved
            && !self.classifier.holds_keys(path, kind, &real, bytes.as_deref())
        {
            if self.harmless.len() >= MAX_HARMLESS {
                self.harmless.clear();
            }
            self.harmless.extend(stamp);
            return Ok(Seen::Unmasked(Unmasked { kind, real, snapshot: None }));
        }
        match self.classifier.classify(&self.tree, path, kind, &real, bytes.as_deref()) {
            Content::Real => {
                // `cp` must see that two hard links are one file, or it empties that file.
                let bytes = bytes.filter(|_| real.metadata.nlink() == 1);
                let snapshot = bytes.map(|bytes| self.take_snapshot(&real, &bytes)).transpose()?;
                Ok(Seen::Unmasked(Unmasked { kind, real, snapshot }))
            }
            Content::Committed(_) | Content::Masked(_) => {
                self.add_stand_in(path, Role::KeyFile(kind), real)
            }
        }
    }

    pub(super) fn snapshot_of(&self, real: Identity) -> Option<&Snapshot> {
        self.snapshots.iter().find(|(id, _)| *id == real).map(|(_, snapshot)| snapshot)
    }

    /// A reader gets a snapshot, because the host could write a key into the file while it is open.
    /// The same content keeps the same snapshot, as `cp` compares the inodes from `stat` and `fstat`.
    fn take_snapshot(&mut self, real: &Handle, bytes: &[u8]) -> io::Result<Handle> {
        let has_placeholder = String::from_utf8_lossy(bytes).contains(secrets::MASKED_PREFIX);
        let (id, digest) = (real.identity(), nodes::digest(real.mode(), bytes));
        let earlier = self.snapshots.iter().position(|(known, _)| *known == id);
        let earlier = earlier.and_then(|index| self.snapshots.remove(index));
        let file = match earlier {
            Some((_, earlier)) if earlier.digest == digest => earlier.file,
            _ => in_memory(bytes)?,
        };
        file.set_mode(real.mode())?;
        file.copy_times_of(real)?;
        let result = file.try_clone();
        self.snapshots
            .push_back((id, Snapshot { file, stamp: real.stamp(), digest, has_placeholder }));
        if self.snapshots.len() > MAX_SNAPSHOTS {
            self.snapshots.pop_front();
        }
        result
    }
}

/// A file with this content that is in no directory.
pub(super) fn in_memory(bytes: &[u8]) -> io::Result<Handle> {
    let mut file = File::from(memfd_create("sandbox", MFdFlags::MFD_CLOEXEC)?);
    file.write_all(bytes)?;
    Handle::new(file)
}
