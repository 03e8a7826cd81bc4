//! Why the mediator refuses a call that would succeed outside.

use std::fmt;

use lens::Need;
use nix::errno::Errno;

/// A reason to refuse a call. It is displayed in the log and in the summary.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Refusal {
    /// git has tried to read a masked file that it does not track.
    GitReadsMasked,
    /// The new entry would lead git on the host to a config or hooks of the command's.
    GitWouldFollow,
    /// The call is on the lock of a config that git on the host is changing.
    LockOfHost,
    /// Only a regular file can take the place of a file that has a stand-in.
    HostKeepsFile,
    /// A directory is to be renamed from or to a place where a file has a stand-in, or needs one.
    CannotMove,
    /// The directory of a repository is to be renamed, and its config names files in the checkout.
    RepositoryMustStay,
    /// The new entry would turn a directory into a repository, with a config from before the run.
    DamagedRepository,
    /// The new entry would turn a directory into a repository, and the user's global config would then
    /// have git run files that are in it already.
    PreparedHooks,
}

impl Refusal {
    /// The error that the command gets.
    pub(crate) fn errno(self) -> Errno {
        match self {
            Self::GitReadsMasked
            | Self::GitWouldFollow
            | Self::PreparedHooks
            | Self::LockOfHost => Errno::EACCES,
            Self::HostKeepsFile | Self::RepositoryMustStay | Self::DamagedRepository => {
                Errno::EPERM
            }
            Self::CannotMove => Errno::EXDEV,
        }
    }

    /// The kind of grant that would allow the call, if one would.
    pub(crate) fn needs(self) -> Option<Need> {
        (self == Self::GitReadsMasked).then_some(Need::Unhide)
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::GitReadsMasked => "git must not store a masked key file: add it outside",
            Self::GitWouldFollow => "git on the host would take a config or hooks from there",
            Self::LockOfHost => "git outside is changing this config: try again",
            Self::CannotMove => {
                "the move involves protected hooks, settings or keys: do it outside"
            }
            Self::RepositoryMustStay => {
                "its config names hooks or files beside it: move it outside"
            }
            Self::DamagedRepository => {
                "it would put an old git config into effect: repair that repository outside"
            }
            Self::PreparedHooks => {
                "your global git config would run hooks or scripts that are there already: read them, and make the repository outside"
            }
            Self::HostKeepsFile => {
                "the host keeps its protected file there, so it cannot become another type of entry"
            }
        })
    }
}
