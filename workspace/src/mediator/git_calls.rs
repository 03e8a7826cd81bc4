//! The answers about files that have a meaning to git: locks, `.gitignore`, and linked worktrees.

use std::ffi::OsStr;
use std::path::Path;
use std::time::Duration;

use common::paths;
use launcher::observe::{Answer, Entry, FileCall, Interest, Request};
use nix::errno::Errno;
use nix::fcntl::{OFlag, renameat};

use super::error::Result;
use super::files::{Files, Role, Source, StandIn};
use super::look::{Seen, Unmasked, in_memory};
use super::stand_in::Reason;
use crate::git::tracked::Tracking;
use crate::git::worktree;
use crate::key_files::MAX_BYTES;
use crate::tree::{Handle, Identity, errno};
use crate::verdict::Refusal;

/// git holds a config's lock for milliseconds. An older one was left by a git that has died.
const STALE_LOCK_AGE: Duration = Duration::from_secs(5);
const MAX_OWN_LOCKS: usize = 64;
const LOCK_REASON: &[u8] = b"this worktree lies outside the sandbox\n";

/// Whether git, or one of its helpers such as git-lfs, makes the call.
pub(super) fn is_git(call: &FileCall) -> bool {
    call.program.name == "git" || call.program.name.starts_with("git-")
}

impl Files {
    /// Returns `None` for a call that is answered like any other.
    pub(super) fn answer_in_repository(
        &mut self,
        call: &FileCall,
        path: &Path,
    ) -> Result<Option<Answer>> {
        if let Request::Rename { from, .. } | Request::Link(from) = &call.request
            && let Some(source) =
                self.host_path(&from.path).filter(|source| self.is_config_lock(source))
        {
            self.check_own_lock(&self.tree.find(&source)?)?;
        }
        let in_repository = || self.role_in_repository(&path.with_file_name("config")).is_some();
        match path.file_name().and_then(OsStr::to_str) {
            Some("config.lock" | "config.worktree.lock") if self.is_config_lock(path) => {
                self.answer_for_lock(call, path)
            }
            Some("commondir") if call.request.changes() && in_repository() => {
                Err(Refusal::GitWouldFollow.into())
            }
            Some("index") if is_git(call) => self.answer_for_index(call, path),
            Some(".gitignore") if is_git(call) => self.answer_for_ignore_file(call, path),
            Some("locked")
                if call.target.entry == Entry::Missing && self.is_worktree_outside(path) =>
            {
                lock_of_worktree(call)
            }
            Some("config") if is_git(call) && !call.request.changes() => {
                // Every git command starts here, so this is the time to take over the user's new hooks.
                self.look(&path.with_file_name("hooks")).map(|_| None)
            }
            _ => Ok(None),
        }
    }

    /// The file whose status git gets for a stand-in. A file that a filter has changed, as git-crypt's
    /// does, looks unchanged to git only while it has the status that the index records.
    pub(super) fn status_for_git(
        &mut self,
        id: Identity,
        path: &Path,
        entry: Handle,
    ) -> Result<Handle> {
        let Some(stand_in) = self.stand_ins.get(&id) else { return Ok(entry) };
        let is_unchanged = stand_in.source == Source::Committed
            && matches!(self.classifier.tracking(&self.tree, path), Tracking::Blob(blob) if blob.has_status_of(&stand_in.real))
            && stand_in.copy.is_unchanged();
        if is_unchanged { Ok(stand_in.real.try_clone()?) } else { Ok(entry) }
    }

    /// Whether storing a file would put placeholders into git in the place of keys. That includes a
    /// masked file that the command has copied or renamed.
    pub(super) fn is_masked_for_git(&mut self, seen: &Seen, path: &Path) -> bool {
        match seen {
            Seen::StandIn(id, _) => self
                .stand_ins
                .get(id)
                .is_some_and(|found| found.holds_masked && !found.role.is_git()),
            Seen::Unmasked(Unmasked { real, .. }) => {
                self.snapshot_of(real.identity()).is_some_and(|snapshot| snapshot.has_placeholder)
                    && matches!(self.classifier.tracking(&self.tree, path), Tracking::Untracked)
            }
            _ => false,
        }
    }

    /// A stand-in shows what the index has, and follows when git on the host changes that. But a
    /// `git reset` inside must leave the file as it is. To tell the two apart, the mediator puts the
    /// command's new index in place itself.
    fn answer_for_index(&mut self, call: &FileCall, path: &Path) -> Result<Option<Answer>> {
        let Request::Rename { from, flags: 0 } = &call.request else { return Ok(None) };
        let is_from_git =
            |stand_in: &StandIn| stand_in.source != Source::Real && !stand_in.holds_masked;
        let paths = self
            .stand_in_paths
            .iter()
            .filter(|(_, id)| self.stand_ins.get(id).is_some_and(is_from_git));
        let paths = Vec::from_iter(paths.map(|(path, id)| (path.clone(), *id)));
        if paths.is_empty() || self.host_path(&from.path) != Some(path.with_extension("lock")) {
            return Ok(None);
        }
        paths.iter().try_for_each(|(path, id)| self.refresh(*id, path))?;
        let (directory, name) = self.tree.parent(path)?;
        self.file_system.as_command(|| renameat(&directory, "index.lock", &directory, name))?;
        for (path, id) in paths {
            let (role, real) =
                self.stand_in(id).and_then(|found| Ok((found.role, found.real.try_clone()?)))?;
            let Some(object) = self.object_in_index(&path, role) else { continue };
            if object != std::mem::replace(&mut self.stand_in(id)?.object, object.clone())
                && let (content, Source::Committed) =
                    self.render(&path, role, &real, Reason::NewIndex)?
            {
                let stand_in = self.stand_in(id)?;
                stand_in.copy.rebase(&content);
                stand_in.source = Source::Committed;
            }
        }
        Ok(Some(Answer::Done))
    }

    fn is_config_lock(&self, path: &Path) -> bool {
        path.extension().is_some_and(|ending| ending == "lock")
            && self.role_in_repository(&path.with_extension("")) == Some(Role::Config)
    }

    /// git on the host writes its next config into the lock, with the tokens in it, and then renames
    /// it. So the command may use only a lock that it has made itself.
    fn answer_for_lock(&mut self, call: &FileCall, path: &Path) -> Result<Option<Answer>> {
        let (parent, name) = self.tree.parent(path)?;
        let found = parent.find(name);
        let creates = |flags: &OFlag| {
            flags.contains(OFlag::O_CREAT) && (found.is_err() || flags.contains(OFlag::O_EXCL))
        };
        match (&call.request, &found) {
            (Request::Stat | Request::Access, _) => Ok(None),
            (Request::Open { flags, mode }, _) if creates(flags) => {
                let file = Handle::new(parent.create(name, *flags)?)?;
                file.set_mode(mode & 0o777 & !call.umask())?;
                self.git.own_locks.push_front(file.locate_again()?);
                self.git.own_locks.truncate(MAX_OWN_LOCKS);
                Ok(Some(Answer::File(file.into())))
            }
            (Request::Unlink, Ok(lock)) if is_stale(lock) => Ok(None),
            (_, Ok(lock)) => self.check_own_lock(lock).map(|()| None),
            (_, Err(error)) => Err(errno(error).into()),
        }
    }

    fn check_own_lock(&self, lock: &Handle) -> Result<()> {
        match self.git.own_locks.iter().any(|own| own.identity() == lock.identity()) {
            true => Ok(()),
            false => Err(Refusal::LockOfHost.into()),
        }
    }

    /// Adds the directory's masked files to the patterns that git reads, so that none is committed.
    /// git opens the file with `O_NOFOLLOW` only for its patterns, and not to compare or commit it.
    fn answer_for_ignore_file(&mut self, call: &FileCall, path: &Path) -> Result<Option<Answer>> {
        let reads_patterns = matches!(call.request, Request::Open { flags, .. } if flags.contains(OFlag::O_NOFOLLOW));
        if !reads_patterns || call.request.changes() || call.target.entry == Entry::Unreachable {
            return Ok(None);
        }
        let (directory, name) = self.tree.parent(path)?;
        let mut patterns = Vec::new();
        for (name, kind) in directory.entries().into_iter().flatten() {
            if !kind.is_dir()
                && self.names.in_name(&name)
                && let file = path.with_file_name(&name)
                && let seen = self.look(&file)?
                && self.is_masked_for_git(&seen, &file)
            {
                patterns.extend(ignore_pattern(&name));
            }
        }
        if patterns.is_empty() {
            return Ok(None);
        }
        let own =
            directory.find(name).and_then(|file| file.read(16 * MAX_BYTES)).unwrap_or_default();
        Ok(Some(Answer::File(
            in_memory(&[own, patterns].join(&b'\n'))?.open(OFlag::O_RDONLY)?.into(),
        )))
    }

    /// Whether `path` lies in the metadata of a worktree that the host has and the sandbox cannot see.
    fn is_worktree_outside(&self, path: &Path) -> bool {
        let checkout = path
            .parent()
            .filter(|_| self.role_in_repository(&path.with_file_name("config.worktree")).is_some());
        let Some((metadata, checkout)) =
            checkout.and_then(|metadata| Some((metadata, worktree::checkout_of(metadata)?)))
        else {
            return false;
        };
        let marker = checkout.join(".git");
        self.view.access(&marker).is_none()
            && paths::exists(&marker)
            && worktree::git_directory(&checkout).as_deref() == Some(metadata)
    }
}

/// git would take such a worktree for abandoned, and prune it. It leaves a locked one alone.
fn lock_of_worktree(call: &FileCall) -> Result<Option<Answer>> {
    match call.request {
        _ if call.request.changes() => Err(Errno::EBUSY.into()),
        Request::Access => Ok(Some(Answer::Done)),
        _ => Ok(Some(Answer::File(in_memory(LOCK_REASON)?.open(OFlag::O_RDONLY)?.into()))),
    }
}

fn is_stale(lock: &Handle) -> bool {
    lock.changed_at().elapsed().is_ok_and(|age| age >= STALE_LOCK_AGE)
}

/// A line of `.gitignore` for the file of this name beside it.
fn ignore_pattern(name: &OsStr) -> Vec<u8> {
    let escaped = name.as_encoded_bytes().iter().flat_map(|&byte| match byte {
        b'\n' | b'\r' => vec![b'?'],
        b'\\' | b'*' | b'?' | b'[' | b' ' => vec![b'\\', byte],
        _ => vec![byte],
    });
    [b'/'].into_iter().chain(escaped).chain([b'\n']).collect()
}
