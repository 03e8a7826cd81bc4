//! Answers renames and hard links.
//!
//! The kernel renames nothing from or onto a mount point. So for a stand-in the mediator copies the
//! content, and removes the old name. That is how git and editors save their changes to one.

use std::io::Write;
use std::path::Path;

use launcher::observe::{Answer, Entry, ObservedPath};
use nix::errno::Errno;
use nix::fcntl::{OFlag, RenameFlags, renameat};
use nix::unistd::{UnlinkatFlags, unlinkat};
use secrets::keyfile;

use super::error::Result;
use super::files::{Files, Role};
use super::look::{Seen, Unmasked};
use crate::key_files::Walk;
use crate::private::nodes;
use crate::tree::{Handle, Identity};
use crate::verdict::Refusal;

/// Some key files are known by the directory that they lie in, such as `.aws/credentials`. So this
/// much of a directory is searched before it gets another name.
const LEVELS_BEFORE_RENAME: usize = 2;
const MAX_ENTRIES_BEFORE_RENAME: usize = 1000;

impl Files {
    pub(super) fn rename(
        &mut self,
        from: &ObservedPath,
        flags: u32,
        to: &Path,
        target: Seen,
    ) -> Result<Answer> {
        // From another mount, the kernel refuses it, and the program copies the file.
        let Some(source_path) = self.host_path(&from.path).filter(|path| path != to) else {
            return Ok(Answer::Continue);
        };
        let (source, flags) = (self.look(&source_path)?, RenameFlags::from_bits_retain(flags));
        let is_stand_in = |seen: &Seen| matches!(seen, Seen::StandIn(..) | Seen::Removed(_));
        let target_exists =
            matches!(target, Seen::StandIn(..)) || !is_stand_in(&target) && self.tree.may_have(to);
        match (&source, &target) {
            (Seen::Removed(_), _) => return Err(Errno::ENOENT.into()),
            (Seen::Missing(_, errno), _) => return Err((*errno).into()),
            (Seen::Hidden, _) | (_, Seen::Hidden) => return Err(Errno::EBUSY.into()),
            _ if !from.entry.exists() => return Ok(Answer::Continue),
            _ if flags.contains(RenameFlags::RENAME_NOREPLACE) && target_exists => {
                return Err(Errno::EEXIST.into());
            }
            // File systems need not offer an exchange, so programs can do without.
            _ if flags.contains(RenameFlags::RENAME_EXCHANGE) => {
                let is_plain = matches!((&source, &target), (Seen::Ordinary, Seen::Ordinary))
                    && [&*source_path, to].iter().all(|path| {
                        self.tree.find(path).is_ok_and(|entry| entry.metadata.is_file())
                    });
                return if is_plain { Ok(Answer::Continue) } else { Err(Errno::EINVAL.into()) };
            }
            _ => {}
        }
        match from.entry {
            Entry::Directory => self.rename_directory(&source_path, &source, to, &target),
            Entry::File { .. } => self.rename_file(&source_path, source, to, target),
            _ => {
                let text = self.tree.find(&source_path)?.link_text().unwrap_or_default();
                match target {
                    Seen::StandIn(..) => Err(Refusal::HostKeepsFile.into()),
                    _ if self.holds_referenced(to) => Err(Refusal::GitWouldFollow.into()),
                    Seen::Unmasked(file) => self.make_link(
                        to,
                        Seen::Missing(Role::KeyFile(file.kind), Errno::ENOENT),
                        &text,
                    ),
                    target => self.make_link(to, target, &text),
                }
            }
        }
    }

    pub(super) fn link(&mut self, from: &ObservedPath, to: &Path, target: Seen) -> Result<Answer> {
        let source_path =
            self.host_path(&from.path).filter(|_| matches!(from.entry, Entry::File { .. }));
        let Some(source_path) = source_path else {
            return match self.holds_referenced(to) && !self.tree.may_have(to) {
                true => Err(Refusal::GitWouldFollow.into()),
                false => self.make_other(target),
            };
        };
        // A stand-in lies on a mount of its own, so the kernel refuses to link it.
        let source = match self.look(&source_path)? {
            Seen::Removed(_) => return Err(Errno::ENOENT.into()),
            Seen::Hidden | Seen::StandIn(..) => return Err(Errno::EXDEV.into()),
            source => source,
        };
        match target {
            Seen::Removed(_) => Err(Errno::EXDEV.into()),
            Seen::Missing(role, _) if role.is_git() => Err(Errno::EXDEV.into()),
            target => self.keep_visible(&source_path, &source, to, &target),
        }
    }

    fn rename_file(
        &mut self,
        from: &Path,
        source: Seen,
        to: &Path,
        target: Seen,
    ) -> Result<Answer> {
        let into_stand_in = match target {
            Seen::StandIn(id, _) | Seen::Removed(id) => Some(id),
            Seen::Missing(role, Errno::ENOENT) if role.is_git() => {
                Some(self.create_for_git(to, role)?)
            }
            _ => None,
        };
        let file = match &source {
            Seen::StandIn(_, entry) | Seen::Unmasked(Unmasked { snapshot: Some(entry), .. }) => {
                entry.try_clone()?
            }
            _ if into_stand_in.is_none() => return self.keep_visible(from, &source, to, &target),
            _ => self.tree.find(from)?,
        };
        if into_stand_in.is_none() && !matches!(source, Seen::StandIn(..)) {
            return self.keep_visible(from, &source, to, &target);
        } else if self.tree.parent(from)?.0.is_on_read_only_mount()? {
            return Err(Errno::EROFS.into());
        }
        // For a larger file, `mv` falls back on a copy.
        let bytes = file.read(nodes::MAX_BYTES).map_err(|_| Errno::EXDEV)?;
        match into_stand_in {
            Some(id) => self.save_into(id, to, &bytes, file.mode())?,
            None => self.write_new(to, &bytes, file.mode())?,
        }
        if let Seen::StandIn(_, entry) = source {
            return self.hide(from, entry);
        }
        let (parent, name) = self.tree.parent(from)?;
        self.file_system.as_command(|| unlinkat(&parent, name, UnlinkatFlags::NoRemoveDir))?;
        Ok(Answer::Done)
    }

    /// git holds the config's lock until this rename, so the host's config can be changed safely now.
    fn save_into(&mut self, id: Identity, path: &Path, bytes: &[u8], mode: u32) -> Result<()> {
        let shorter = self.submodule_config_without_new_path(id, bytes);
        self.fill_stand_in(id, path, shorter.as_deref().unwrap_or(bytes), mode)?;
        if self.stand_in(id)?.role == Role::Config {
            self.carry_to_host(id)?;
        }
        self.save(id);
        Ok(())
    }

    /// Puts a file of the command's own at `path`, in one step.
    fn write_new(&mut self, path: &Path, bytes: &[u8], mode: u32) -> Result<()> {
        let (parent, name) = self.tree.parent(path)?;
        let temporary = format!(".sandbox-{}", common::new_id()?);
        let mut file = parent.create(&temporary, OFlag::O_WRONLY)?;
        let moved = (|| -> Result<()> {
            file.write_all(bytes)?;
            let entry = Handle::new(file)?;
            if let Some(kind) = self.kind_of(path) {
                self.classifier.note_own(path, kind, &entry, || true);
            }
            entry.set_mode(mode)?;
            Ok(self.file_system.as_command(|| renameat(&parent, &*temporary, &parent, name))?)
        })();
        if moved.is_err() {
            let _ = unlinkat(&parent, &*temporary, UnlinkatFlags::NoRemoveDir);
        }
        moved
    }

    /// The command can read the source, so there is nothing to mask under its new name.
    fn keep_visible(
        &mut self,
        from: &Path,
        source: &Seen,
        to: &Path,
        target: &Seen,
    ) -> Result<Answer> {
        let (Seen::Missing(Role::KeyFile(kind), _) | Seen::Unmasked(Unmasked { kind, .. })) =
            target
        else {
            return Ok(Answer::Continue);
        };
        let file = self.tree.find(from)?;
        match source {
            Seen::Unmasked(judged) if self.watches.is_being_written(judged.real.identity()) => {}
            Seen::Unmasked(judged) => {
                let is_as_judged =
                    || file.try_clone().is_ok_and(|now| now.has_version(&judged.real.metadata));
                self.classifier.note_own(to, *kind, &file, is_as_judged);
            }
            _ => self.classifier.note_own(to, *kind, &file, || true),
        }
        Ok(Answer::Continue)
    }

    /// A new name for a directory, such as `.kube`, must not mask a file in it that the command can read.
    fn keep_entries_visible(&mut self, from: &Path, to: &Path) -> Result<()> {
        let entries = self.tree.find(from)?.entries().into_iter().flatten();
        for (name, _) in entries.take(MAX_ENTRIES_BEFORE_RENAME).filter(|(_, kind)| kind.is_file())
        {
            let (from, to) = (from.join(&name), to.join(&name));
            if let Some(kind) =
                keyfile::kind_of(&to).filter(|kind| Some(*kind) != keyfile::kind_of(&from))
                && let source @ (Seen::Ordinary | Seen::Unmasked(_)) = self.look(&from)?
            {
                let _ = self.keep_visible(
                    &from,
                    &source,
                    &to,
                    &Seen::Missing(Role::KeyFile(kind), Errno::ENOENT),
                )?;
            }
        }
        Ok(())
    }

    fn rename_directory(
        &mut self,
        from: &Path,
        source: &Seen,
        to: &Path,
        target: &Seen,
    ) -> Result<Answer> {
        if self.names_files_beside_it(from) {
            return Err(Refusal::RepositoryMustStay.into());
        }
        // With this error, `mv` copies the files one by one, and each of them meets the mediator.
        if matches!(source, Seen::StandIn(..))
            || matches!(
                target,
                Seen::StandIn(..) | Seen::Removed(_) | Seen::Missing(Role::Hooks, _)
            )
            || self.would_git_follow_move(from, to)
        {
            return Err(Errno::EXDEV.into());
        }
        let is_covered =
            |path: &Path| self.scope.covers(&self.tree, path) && !self.scope.is_unhidden(path);
        let (mut walk, mut max_entries) = (Walk::default(), usize::MAX);
        match (is_covered(from), is_covered(to)) {
            (true, false) => walk.add(from.into()),
            (true, true) => {
                walk.add_levels(from.into(), LEVELS_BEFORE_RENAME);
                max_entries = MAX_ENTRIES_BEFORE_RENAME;
            }
            (false, _) => {}
        }
        self.search(&mut walk, max_entries)?;
        self.keep_entries_visible(from, to)?;
        self.move_pointers(from, to)?;
        self.git.checked.clear();

        // The mounts move along. Later runs must find the key files at their new paths too.
        let moving = self
            .stand_in_paths
            .range(from.to_owned()..)
            .take_while(|(path, _)| path.starts_with(from));
        let moving = moving.filter(|(path, _)| self.known.contains_key(*path));
        let moving =
            Vec::from_iter(moving.filter_map(|(path, _)| {
                Some((path.clone(), to.join(path.strip_prefix(from).ok()?)))
            }));
        if moving.iter().any(|(_, moved)| self.scope.is_unhidden(moved)) {
            return Err(Errno::EXDEV.into());
        }
        moving.iter().for_each(|(path, moved)| self.remember(moved, path));
        if !moving.is_empty() {
            self.save_known();
        }
        Ok(Answer::Continue)
    }
}
