//! Answers an open of a file that concerns the mediator.
//!
//! The mediator opens such a file itself. If it let the call through, the kernel would look the path up
//! again, and by then an editor could have saved a new file there.

use std::path::Path;

use launcher::observe::{Answer, FileCall};
use nix::errno::Errno;
use nix::fcntl::OFlag;
use secrets::keyfile::Kind;

use super::error::{Result, Stop};
use super::files::{Files, Role};
use super::git_calls::is_git;
use super::look::{Seen, Unmasked, in_memory};
use crate::key_files::MAX_BYTES;
use crate::private::nodes;
use crate::tree::{Handle, Identity};
use crate::verdict::Refusal;

const WRITES: OFlag = OFlag::O_WRONLY.union(OFlag::O_RDWR).union(OFlag::O_TRUNC);
const EXCLUSIVE: OFlag = OFlag::O_CREAT.union(OFlag::O_EXCL);

impl Files {
    pub(super) fn open(
        &mut self,
        call: &FileCall,
        path: &Path,
        seen: Seen,
        flags: OFlag,
        mode: u32,
    ) -> Result<Answer> {
        // Such a descriptor can neither read nor write, and the kernel lets us hand in none.
        if flags.contains(OFlag::O_PATH) {
            return if let Seen::Removed(_) = seen {
                Err(Errno::ENOENT.into())
            } else {
                Ok(Answer::Continue)
            };
        }
        let mode = || mode & 0o777 & !call.umask();
        let has_own_rules = call.program.has_own_landlock;
        match seen {
            Seen::Ordinary => Ok(Answer::Continue),
            _ if is_git(call)
                && !flags.intersects(WRITES)
                && self.is_masked_for_git(&seen, path) =>
            {
                Err(Refusal::GitReadsMasked.into())
            }
            // Only the kernel knows what the process's own rules allow. A read of what may hold a key
            // is still answered here, since no key may show.
            Seen::Unmasked(Unmasked { snapshot: None, .. })
                if has_own_rules && !call.request.changes() =>
            {
                Ok(Answer::Continue)
            }
            Seen::StandIn(..) if has_own_rules && flags.intersects(WRITES) => Ok(Answer::Continue),
            Seen::Missing(Role::KeyFile(_), _) | Seen::Unmasked(_)
                if has_own_rules && call.request.changes() =>
            {
                self.watches.expect_write(path);
                Ok(Answer::Continue)
            }
            Seen::Missing(role, Errno::ENOENT) if flags.contains(OFlag::O_CREAT) => {
                match self.create(path, role, flags, mode()) {
                    // The host has made the file just now.
                    Err(Stop::Fails(Errno::EEXIST)) if !flags.contains(EXCLUSIVE) => {
                        let seen = self.look(path)?;
                        self.open(call, path, seen, flags - OFlag::O_CREAT, 0)
                    }
                    result => result,
                }
            }
            Seen::Missing(_, errno) => Err(errno.into()),
            Seen::Removed(id) if flags.contains(OFlag::O_CREAT) => {
                let entry = self.fill_stand_in(id, path, b"", 0o600)?;
                // git cannot read masked content, so what it writes has none.
                self.stand_in(id)?.holds_masked &= !is_git(call);
                let file = entry.open(flags)?;
                entry.set_mode(mode())?;
                Ok(Answer::File(file.into()))
            }
            Seen::Removed(_) => Err(Errno::ENOENT.into()),
            _ if flags.contains(EXCLUSIVE) => Err(Errno::EEXIST.into()),
            Seen::Hidden if flags.intersects(WRITES) => Err(Errno::EROFS.into()),
            Seen::Hidden => opened(&in_memory(b"")?, flags),
            Seen::StandIn(id, entry) => self.open_stand_in(call, id, &entry, flags),
            Seen::Unmasked(file) if flags.intersects(WRITES) => {
                self.open_for_writing(path, file, flags)
            }
            Seen::Unmasked(Unmasked { real, snapshot, .. }) => {
                opened(&snapshot.unwrap_or(real), flags)
            }
        }
    }

    /// Gives a stand-in this content, and makes it visible if the command had removed it.
    pub(super) fn fill_stand_in(
        &mut self,
        id: Identity,
        path: &Path,
        bytes: &[u8],
        mode: u32,
    ) -> Result<Handle> {
        let entry = self.tree.find(path)?;
        if !self.stand_ins.contains_key(&id) || !entry.metadata.is_file() {
            return Err(Refusal::HostKeepsFile.into());
        } else if entry.is_on_read_only_mount()? {
            return Err(Errno::EROFS.into());
        }
        let copy = &self.stand_in(id)?.copy.handle;
        nodes::write(copy, Path::new(""), nodes::of_file(bytes.into(), mode).values().next())?;
        self.removed.remove(&id);
        if entry.identity() == id {
            Ok(entry)
        } else {
            Ok(self.stand_in(id)?.copy.handle.try_clone()?)
        }
    }

    /// A mount needs something to cover, so the host gets an empty file, which git takes for none.
    pub(super) fn create_for_git(&mut self, path: &Path, role: Role) -> Result<Identity> {
        if role == Role::Hooks {
            return Err(Refusal::GitWouldFollow.into());
        }
        let (parent, name) = self.tree.parent(path)?;
        parent.create(name, OFlag::O_RDONLY)?;
        match self.look(path)? {
            Seen::StandIn(id, _) => Ok(id),
            _ => Err(Errno::EAGAIN.into()),
        }
    }

    fn create(&mut self, path: &Path, role: Role, flags: OFlag, mode: u32) -> Result<Answer> {
        let Role::KeyFile(kind) = role else {
            let id = self.create_for_git(path, role)?;
            let entry = self.fill_stand_in(id, path, b"", 0o600)?;
            let file = entry.open(flags)?;
            entry.set_mode(mode)?;
            return Ok(Answer::File(file.into()));
        };
        let (parent, name) = self.tree.parent(path)?;
        let file = parent.create(name, flags)?;
        // The watch must not hold the file open for writing, or the command's close would go unseen.
        let entry = Handle::new(file.try_clone()?)?.locate_again()?;
        self.begin_write(entry.try_clone()?, path, kind, flags - OFlag::O_APPEND);
        entry.set_mode(mode)?;
        Ok(Answer::File(file.into()))
    }

    fn open_stand_in(
        &mut self,
        call: &FileCall,
        id: Identity,
        entry: &Handle,
        flags: OFlag,
    ) -> Result<Answer> {
        let stand_in = self.stand_in(id)?;
        stand_in.was_read |= !flags.intersects(WRITES);
        match stand_in.role {
            Role::Hooks => Ok(Answer::Continue),
            _ if flags.intersects(WRITES) => opened(entry, flags),
            // git replaces a config in one step, and we do it in place. So no reader may have it open.
            Role::Config | Role::Included if is_git(call) => {
                let snapshot = in_memory(&entry.read(MAX_BYTES)?)?;
                snapshot.set_mode(entry.mode())?;
                opened(&snapshot, flags)
            }
            _ => opened(entry, flags),
        }
    }

    fn open_for_writing(&mut self, path: &Path, file: Unmasked, flags: OFlag) -> Result<Answer> {
        let Unmasked { kind, real, .. } = file;
        let answer = opened(&real, flags)?;
        let has_keys =
            || self.classifier.holds_keys(path, kind, &real, real.read(MAX_BYTES).ok().as_deref());
        // A file with keys is only written here if it is the command's own, or if git has it.
        let flags = if flags.contains(OFlag::O_APPEND) && has_keys() {
            flags - OFlag::O_APPEND
        } else {
            flags
        };
        self.begin_write(real, path, kind, flags);
        Ok(answer)
    }

    fn begin_write(&mut self, file: Handle, path: &Path, kind: Kind, flags: OFlag) {
        if flags.intersects(OFlag::O_WRONLY | OFlag::O_RDWR) {
            self.watches.begin_write(file, path, kind, flags.contains(OFlag::O_APPEND));
        }
    }
}

/// Opens `entry` as the command has asked. A lease on the file cannot make the mediator wait.
fn opened(entry: &Handle, flags: OFlag) -> Result<Answer> {
    let file = entry.open(flags | OFlag::O_NONBLOCK)?;
    nix::fcntl::fcntl(&file, nix::fcntl::FcntlArg::F_SETFL(flags))?;
    Ok(Answer::File(file.into()))
}
