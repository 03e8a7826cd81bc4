//! Why the mediator fails a call, and why it stops a run.

use std::io;
use std::path::{Path, PathBuf};

use common::text::escape_path;
use nix::errno::Errno;

use crate::tree::errno;
use crate::verdict::Refusal;

/// Why key files or git's files can no longer be protected. Each of these stops a run.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum MediatorError {
    #[error("cannot reach the sandbox's files: {cause}")]
    Unreachable { cause: io::Error },
    #[error("cannot watch the key files; raise the sysctl fs.inotify.max_user_instances: {cause}")]
    NoInotify { cause: Errno },
    #[error("cannot start the search for key files: {cause}")]
    Thread { cause: io::Error },
    #[error("cannot put a private copy in the place of {}: {cause}", escape_path(.path))]
    StandIn { path: PathBuf, cause: io::Error },
    #[error(
        "{} brings the key files and git files that need a private copy to over {max}\n\
         list the directories of test keys in unhide under [filesystem], or grant less; a limit under \
         10000 comes from `ulimit -Hn`",
        escape_path(.path)
    )]
    TooMany { path: PathBuf, max: usize },
    #[error(transparent)]
    Launcher(#[from] launcher::Error),
}

/// Why a call does not go on. With `?`, any error of ours fails the call, and never lets it through.
pub(super) enum Stop {
    /// The call fails as it could outside.
    Fails(Errno),
    /// The call fails because of the sandbox, and the log says so.
    Refused(Refusal),
    /// The run must stop.
    Fatal(MediatorError),
}

pub(super) type Result<T> = std::result::Result<T, Stop>;

impl Stop {
    /// For `map_err`: a stand-in could not be made or updated.
    pub fn unprotected(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Fatal(MediatorError::StandIn { path: path.into(), cause })
    }
}

/// For work that no call waits for: keeps only an error that must stop the run.
pub(super) fn only_fatal<T>(result: Result<T>) -> std::result::Result<(), MediatorError> {
    match result {
        Err(Stop::Fatal(error)) => Err(error),
        _ => Ok(()),
    }
}

impl From<Errno> for Stop {
    fn from(errno: Errno) -> Self {
        Self::Fails(errno)
    }
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        Self::Fails(errno(&error))
    }
}

impl From<Refusal> for Stop {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<MediatorError> for Stop {
    fn from(error: MediatorError) -> Self {
        Self::Fatal(error)
    }
}
