//! Lets the command remove a file that has a stand-in, while the host keeps the real one.
//!
//! Such an entry stays where it is. The mediator leaves it out of listings, and says that it does not
//! exist. A directory that holds nothing else can be removed in the same way, so `rm -r` and
//! `git clean` succeed. This lasts until the run ends.

use std::ffi::OsString;
use std::fs::File;
use std::path::{Path, PathBuf};

use launcher::observe::Answer;
use nix::errno::Errno;
use nix::fcntl::AtFlags;
use nix::sys::stat::{Mode, mkdirat};
use nix::unistd::{AccessFlags, UnlinkatFlags, faccessat, unlinkat};

use super::error::Result;
use super::files::{Files, Removed, Role, Source, StandIn};
use super::look::Seen;
use super::notice::FileNotice;
use crate::git::carry;
use crate::private::nodes::{self, Node, Nodes};
use crate::tree::{Handle, Identity};
use crate::verdict::Refusal;

impl Files {
    pub(super) fn unlink(&mut self, path: &Path, seen: Seen) -> Result<Answer> {
        match seen {
            Seen::StandIn(_, entry) if entry.metadata.is_file() => self.hide(path, entry),
            Seen::Removed(_) => Err(Errno::ENOENT.into()),
            Seen::Missing(_, errno) => Err(errno.into()),
            Seen::Hidden => Err(Errno::EBUSY.into()),
            _ => Ok(Answer::Continue),
        }
    }

    pub(super) fn remove_directory(&mut self, path: &Path, seen: Seen) -> Result<Answer> {
        let is_stand_in = matches!(seen, Seen::StandIn(..));
        if let Seen::Removed(_) = seen {
            return Err(Errno::ENOENT.into());
        }
        let Some(directory) = self.tree.find(path).ok().filter(|found| found.metadata.is_dir())
        else {
            return Ok(Answer::Continue);
        };
        let leftovers = self.removed_in(&directory);
        // git tidies up by trying each directory above a file, `.git` included. For a pinned one the
        // kernel would say EBUSY, which looks like a blocked attempt.
        if directory.entries().is_ok_and(|mut entries| entries.nth(leftovers.len()).is_some()) {
            return Err(Errno::ENOTEMPTY.into());
        } else if leftovers.is_empty() && !is_stand_in {
            return Ok(Answer::Continue);
        }
        let is_of_repository = |name: &OsString| self.is_of_repository(&path.join(name));
        if !is_stand_in && leftovers.iter().all(is_of_repository) {
            self.delete_leftovers(path, &directory, &leftovers)?;
            return Ok(Answer::Continue);
        }
        self.hide(path, directory)
    }

    pub(super) fn make_directory(&mut self, path: &Path, seen: Seen) -> Result<Answer> {
        match seen {
            Seen::Removed(id) if self.removed[&id].entry.metadata.is_dir() => {
                self.removed.remove(&id);
                Ok(Answer::Done)
            }
            Seen::Removed(_) => Err(Refusal::HostKeepsFile.into()),
            Seen::Missing(Role::Hooks, Errno::ENOENT) => {
                let (parent, name) = self.tree.parent(path)?;
                mkdirat(parent, name, Mode::from_bits_truncate(0o755))?;
                self.look(path).map(|_| Answer::Done)
            }
            _ => Ok(Answer::Continue),
        }
    }

    pub(super) fn list(&mut self, path: &Path) -> Result<Answer> {
        let omitted = self.tree.find(path).map(|directory| self.removed_in(&directory));
        Ok(omitted.ok().filter(|names| !names.is_empty()).map_or(Answer::Continue, Answer::Omit))
    }

    /// Whether the command has removed `entry`. A directory is back if the host has added a file to it.
    pub(super) fn is_removed(&self, entry: &Handle) -> bool {
        let holds_only_removed = || {
            let removed = self.removed_in(entry).len();
            entry.entries().is_ok_and(|mut entries| entries.nth(removed).is_none())
        };
        self.removed.contains_key(&entry.identity())
            && (!entry.metadata.is_dir() || holds_only_removed())
    }

    /// Nothing can be made in a directory that the command has removed.
    pub(super) fn check_parent_exists(&self, path: &Path) -> Result<()> {
        let is_removed =
            || self.tree.parent(path).is_ok_and(|(parent, _)| self.is_removed(&parent));
        if !self.removed.is_empty() && is_removed() { Err(Errno::ENOENT.into()) } else { Ok(()) }
    }

    /// Takes `entry` out of the sandbox's sight.
    pub(super) fn hide(&mut self, path: &Path, entry: Handle) -> Result<Answer> {
        let (parent, name) = self.tree.parent(path)?;
        if parent.is_on_read_only_mount()? {
            return Err(Errno::EROFS.into());
        }
        faccessat(&parent, ".", AccessFlags::W_OK, AtFlags::AT_EACCESS)?;
        self.names.add(path);
        self.names.note_removal();
        let removed = Removed { parent: parent.identity(), name: name.into(), entry };
        self.removed.insert(removed.entry.identity(), removed);
        Ok(Answer::Done)
    }

    fn removed_in(&self, directory: &Handle) -> Vec<OsString> {
        let is_still_there = |(id, removed): &(&Identity, &Removed)| {
            removed.parent == directory.identity()
                && directory
                    .find(&removed.name)
                    .is_ok_and(|now| now.identity() == **id && self.is_removed(&now))
        };
        self.removed
            .iter()
            .filter(is_still_there)
            .map(|(_, removed)| removed.name.clone())
            .collect()
    }

    /// Whether `path` is the config or the hooks in a repository's own directory.
    fn is_of_repository(&self, path: &Path) -> bool {
        self.role_in_repository(path).is_some()
    }

    /// To move a repository to another mount, `mv` copies it and deletes it. The copy has masked tokens,
    /// and its hooks are private. So whatever a new clone would not have is kept in the state directory.
    fn back_up(&mut self, path: &Path, directory: &Handle, names: &[OsString]) -> Result<()> {
        let (mut kept, mut has_tokens) = (Nodes::new(), false);
        for name in names {
            let StandIn { real, source, .. } = self.stand_in(directory.find(name)?.identity())?;
            has_tokens |= *source == Source::Masked;
            let found = nodes::read(real)?.into_iter();
            kept.extend(
                found.map(|(inner, node)| {
                    (Path::new(name).join(inner).components().collect(), node)
                }),
            );
        }
        let is_unique = |(path, node): (&PathBuf, &Node)| match node {
            Node::File { bytes, .. } if !path.starts_with("hooks") => {
                !carry::is_all_harmless(bytes)
            }
            Node::Directory => false,
            _ => path.extension().is_none_or(|ending| ending != "sample"),
        };
        if has_tokens || kept.iter().any(is_unique) {
            let backup = self.view.private_files.join("deleted").join(common::new_id()?);
            common::state::create_private(&backup).map_err(|_| Errno::EIO)?;
            let top = Handle::new(File::open(&backup)?)?;
            kept.iter().try_for_each(|(path, node)| nodes::write(&top, path, Some(node)))?;
            self.notices.push(FileNotice::RepositoryDeleted { repository: path.into(), backup });
        }
        Ok(())
    }

    /// The command has deleted all the rest of a repository, so its config and hooks go too. Otherwise
    /// the next repository at this path would get them.
    fn delete_leftovers(
        &mut self,
        path: &Path,
        directory: &Handle,
        names: &[OsString],
    ) -> Result<()> {
        let (parent, name) = self.tree.parent(path)?;
        // The kernel says first whether the directory is pinned, as the workspace's `.git` is.
        match self.file_system.as_command(|| unlinkat(&parent, name, UnlinkatFlags::RemoveDir)) {
            Err(Errno::ENOTEMPTY) => {}
            result => return Err(result.err().unwrap_or(Errno::ENOENT).into()),
        }
        self.back_up(path, directory, names)?;
        for name in names {
            let id = directory.find(name)?.identity();
            let stand_in = self.stand_in(id)?;
            if stand_in.real.metadata.is_dir() {
                let real = &stand_in.real;
                real.entries()?.try_for_each(|(name, _)| nodes::remove(real, name.as_ref()))?;
            }
            let _ = stand_in.copy.forget();
            // From outside the sandbox's namespace, this also takes the mount away.
            let kind = if stand_in.role == Role::Hooks {
                UnlinkatFlags::RemoveDir
            } else {
                UnlinkatFlags::NoRemoveDir
            };
            unlinkat(directory, name.as_os_str(), kind)?;
            self.drop_stand_in(id);
            self.changed.remove(&path.join(name));
        }
        self.git.repositories.remove(&directory.identity());
        Ok(())
    }
}
