//! Decides on each held call.

use std::path::Path;

use launcher::Unprivileged;
use launcher::observe::{Answer, Entry, FileCall, Request};
use nix::errno::Errno;
use nix::fcntl::OFlag;

use super::error::{MediatorError, Result, Stop};
use super::files::{Files, Role};
use super::git_calls::is_git;
use super::look::{Seen, Unmasked, in_memory};
use crate::git::referenced::Referenced;
use crate::verdict::{Obstacle, Refusal, Verdict};

/// The mediator's answer to a call.
pub struct Decision {
    /// What the command gets.
    pub answer: Answer,
    /// What the log says of the call.
    pub logging: Logging,
}

/// What the log says of a call that the mediator has seen.
pub enum Logging {
    /// The mounts explain what becomes of the call.
    ByMounts,
    /// This verdict.
    Verdict(Verdict),
    /// Nothing, because the call fails as it would outside.
    Nothing,
}

impl Files {
    pub(super) fn decide(
        &mut self,
        call: &FileCall,
    ) -> std::result::Result<Decision, MediatorError> {
        // The mounts decide on attributes: the caller has the file open, or has looked at it before.
        let path = self
            .host_path(&call.target.path)
            .filter(|_| !matches!(call.request, Request::SetAttributes));
        let Some(path) = path else {
            return Ok(Decision { answer: Answer::Continue, logging: Logging::ByMounts });
        };
        let answer = Unprivileged::enter()
            .map_err(Stop::from)
            .and_then(|_unprivileged| self.answer(call, &path));
        // `mv` copies what it cannot rename. Other programs give up, so the user must be told why.
        let gives_up = matches!(call.request, Request::Rename { .. }) && call.program.name != "mv";
        let answer = match answer {
            Err(Stop::Fails(Errno::EXDEV)) if gives_up => Err(Refusal::CannotMove.into()),
            answer => answer,
        };
        let (answer, logging) = match answer {
            Ok(answer) if self.is_private(&path) => {
                (answer, Logging::Verdict(Verdict::AllowedPrivately))
            }
            Ok(answer) => (answer, Logging::ByMounts),
            Err(Stop::Fails(errno @ (Errno::ENOTEMPTY | Errno::EXDEV))) => {
                (Answer::Fail(errno), Logging::Nothing)
            }
            Err(Stop::Fails(errno)) => (Answer::Fail(errno), Logging::ByMounts),
            Err(Stop::Refused(refusal)) => {
                let (obstacle, needs) = (Obstacle::Refused(refusal), refusal.needs());
                (
                    Answer::Fail(refusal.errno()),
                    Logging::Verdict(Verdict::Blocked { obstacle, needs }),
                )
            }
            Err(Stop::Fatal(error)) => return Err(error),
        };
        Ok(Decision { answer, logging })
    }

    /// The host's real path for a path inside, if it lies in the workspace or a granted directory.
    pub(super) fn host_path(&self, path: &Path) -> Option<std::path::PathBuf> {
        let path = self.view.host_path(path)?;
        (self.scope.root_of(&path).is_some() || self.view.is_writable(&path)).then_some(path)
    }

    fn answer(&mut self, call: &FileCall, path: &Path) -> Result<Answer> {
        if let Request::List = call.request {
            return self.list(path);
        } else if call.request.changes()
            && matches!(call.target.entry, Entry::Unreachable | Entry::Unnamed)
        {
            return Ok(Answer::Continue);
        }
        if let Some(link) = call.link.as_deref().and_then(|link| self.host_path(link)) {
            self.note_link(&link, path);
        }
        self.notice_repositories(call, path)?;
        if let Some(answer) = self.answer_in_repository(call, path)? {
            return Ok(answer);
        }
        let seen = self.look(path)?;
        if call.request.changes() {
            self.check_parent_exists(path)?;
        } else if call.target.entry == Entry::Unreachable
            && !matches!(seen, Seen::Ordinary | Seen::Missing(..))
        {
            // The path is one like `missing/../.env`.
            return Err(Errno::ENOENT.into());
        }
        match &call.request {
            // This link leads to what git on the host would run, so a mount holds it in place.
            Request::Unlink | Request::Rename { .. }
                if call.target.entry == Entry::Link && self.git.pinned.contains(path) =>
            {
                Err(Refusal::GitWouldFollow.into())
            }
            Request::Open { flags, mode } => self.open(call, path, seen, *flags, *mode),
            Request::Stat => self.stat(call, path, seen),
            Request::Access | Request::SetMode if matches!(seen, Seen::Removed(_)) => {
                Err(Errno::ENOENT.into())
            }
            // A file that needs a stand-in has one by now, so the mounts do the rest.
            Request::Access | Request::SetMode | Request::SetAttributes | Request::List => {
                Ok(Answer::Continue)
            }
            Request::Truncate(len) => self.truncate(call, path, seen, *len),
            Request::Unlink => self.unlink(path, seen),
            Request::RemoveDirectory => self.remove_directory(path, seen),
            Request::MakeDirectory => self.make_directory(path, seen),
            Request::Symlink(text) => self.make_link(path, seen, text),
            Request::MakeNode => self.make_other(seen),
            Request::Rename { from, flags } => self.rename(from, *flags, path, seen),
            Request::Link(from) => self.link(from, path, seen),
        }
    }

    /// `stat` describes the file that `open` would give.
    fn stat(&mut self, call: &FileCall, path: &Path, seen: Seen) -> Result<Answer> {
        Ok(match seen {
            Seen::Removed(_) => return Err(Errno::ENOENT.into()),
            Seen::Missing(_, errno) => return Err(errno.into()),
            Seen::Hidden => Answer::File(in_memory(b"")?.into()),
            Seen::StandIn(id, entry) if is_git(call) => {
                Answer::File(self.status_for_git(id, path, entry)?.into())
            }
            Seen::StandIn(_, entry) => Answer::File(entry.into()),
            // git records the inode in the index, which git on the host reads too.
            Seen::Unmasked(Unmasked { snapshot: Some(file), .. }) if !is_git(call) => {
                Answer::File(file.into())
            }
            Seen::Unmasked(_) | Seen::Ordinary => Answer::Continue,
        })
    }

    fn truncate(&mut self, call: &FileCall, path: &Path, seen: Seen, len: i64) -> Result<Answer> {
        match self.open(call, path, seen, OFlag::O_WRONLY, 0)? {
            Answer::File(file) => Ok(nix::unistd::ftruncate(file, len).map(|()| Answer::Done)?),
            answer => Ok(answer),
        }
    }

    pub(super) fn make_link(&mut self, path: &Path, seen: Seen, text: &Path) -> Result<Answer> {
        if matches!(seen, Seen::Ordinary)
            && !self.tree.may_have(path)
            && self.holds_referenced(path)
        {
            return Err(Refusal::GitWouldFollow.into());
        } else if matches!(seen, Seen::Missing(Role::KeyFile(kind), _) if !kind.is_common_name()) {
            self.classifier.note_own_link(path, text);
        }
        self.make_other(seen)
    }

    /// A stand-in can only be a regular file or a directory.
    pub(super) fn make_other(&mut self, seen: Seen) -> Result<Answer> {
        match seen {
            Seen::Removed(_) => Err(Refusal::HostKeepsFile.into()),
            Seen::Missing(role, _) if role.is_git() => Err(Refusal::GitWouldFollow.into()),
            _ => Ok(Answer::Continue),
        }
    }

    /// Whether what the command does at `path` stays in a private copy.
    pub(super) fn is_private(&self, path: &Path) -> bool {
        let is_private_directory = |directory: &Path| {
            let is_hooks = directory.ends_with("hooks")
                || matches!(self.git.referenced.get(directory), Some((Referenced::Hooks, _)));
            is_hooks && self.stand_in_paths.contains_key(directory)
        };
        self.stand_in_paths.contains_key(path) || path.ancestors().skip(1).any(is_private_directory)
    }
}
