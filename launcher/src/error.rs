//! The launcher's error: which step failed, why, and the remedy where one is known.

use std::{fmt, io};

use nix::errno::Errno;
use serde::{Deserialize, Serialize};

use crate::channel::ChannelError;
use crate::remedy::{Remedy, Restrictions};
use crate::step::Step;

/// A failed step of the launcher. Its text is `cannot STEP: CAUSE`, with any remedy on the lines
/// below.
///
/// Most steps run in pid 1, which sends its error to the supervisor, so the type is serialisable.
#[derive(Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub struct Error {
    step: Step,
    cause: Cause,
    remedy: Option<Remedy>,
}

/// Why a step failed.
#[derive(Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub(crate) enum Cause {
    /// A system call gave this error number.
    #[error("{}", io::Error::from_raw_os_error(*.0))]
    Os(i32),
    /// The text of a library's error, which cannot be serialised as it is.
    #[error("{0}")]
    Library(String),
    #[error("{}", ChannelError::PeerGone)]
    PeerGone,
    #[error("{}", ChannelError::TooLarge)]
    MessageTooLarge,
    #[error("a descriptor is missing")]
    MissingDescriptor,
    #[error("this process already has several threads")]
    SeveralThreads,
    #[error("it is a directory")]
    StreamIsDirectory,
    #[error("it is a network socket")]
    StreamIsNetworkSocket,
    #[error("unsupported")]
    UnsupportedRuleset,
    #[error("ABI {0} is too old")]
    LandlockTooOld(i32),
    #[error("the kernel enforces only part of them")]
    LandlockPartlyEnforced,
    #[error("no cgroup v2 is delegated, and rlimits do not hold for root")]
    RootIgnoresRlimits,
    #[error("/proc belongs to another pid namespace")]
    ForeignProc,
}

/// Turns the failure of a call into the [`Error`] of a [`Step`].
pub(crate) trait StepContext<T>: Sized {
    /// Names the step that this result belongs to.
    fn step(self, step: Step) -> Result<T, Error> {
        self.step_with(|| step)
    }

    /// As [`step`](Self::step), for a step that holds a path: the path is copied only on failure.
    fn step_with(self, step: impl FnOnce() -> Step) -> Result<T, Error>;
}

impl<T, E: Into<Cause>> StepContext<T> for Result<T, E> {
    fn step_with(self, step: impl FnOnce() -> Step) -> Result<T, Error> {
        self.map_err(|cause| Error::new(step(), cause.into()))
    }
}

impl Error {
    pub(crate) fn new(step: Step, cause: Cause) -> Self {
        Self { step, cause, remedy: None }
    }

    /// Whether a system call failed with one of these error numbers.
    pub(crate) fn has_errno(&self, errnos: &[i32]) -> bool {
        matches!(self.cause, Cause::Os(errno) if errnos.contains(&errno))
    }

    pub(crate) fn with_remedy(self, remedy: Remedy) -> Self {
        Self { remedy: Some(remedy), ..self }
    }

    /// Adds the remedy only if the cause is one of `errnos`.
    pub(crate) fn with_remedy_for(self, errnos: &[i32], remedy: Remedy) -> Self {
        if self.has_errno(errnos) { self.with_remedy(remedy) } else { self }
    }

    /// Looks for what forbids user namespaces on this machine, and adds the remedy for that. It is
    /// for the steps that are the first to need a user namespace or its capabilities.
    pub(crate) fn with_namespace_remedy(self) -> Self {
        let Cause::Os(errno) = self.cause else { return self };
        Self { remedy: Restrictions::read().remedy_for(errno), ..self }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot {}: {}", self.step, self.cause)?;
        match &self.remedy {
            Some(remedy) => write!(f, "\n{remedy}"),
            None => Ok(()),
        }
    }
}

impl From<Errno> for Cause {
    fn from(errno: Errno) -> Self {
        Self::Os(errno as i32)
    }
}

impl From<io::Error> for Cause {
    fn from(error: io::Error) -> Self {
        error.raw_os_error().map_or_else(|| Self::Library(error.to_string()), Self::Os)
    }
}

impl From<landlock::RulesetError> for Cause {
    fn from(error: landlock::RulesetError) -> Self {
        Self::Library(error.to_string())
    }
}

impl From<serde_json::Error> for Cause {
    fn from(error: serde_json::Error) -> Self {
        Self::Library(error.to_string())
    }
}

impl From<ChannelError> for Cause {
    fn from(error: ChannelError) -> Self {
        match error {
            ChannelError::Io(error) => error.into(),
            ChannelError::Encoding(error) => Self::Library(error.to_string()),
            ChannelError::PeerGone => Self::PeerGone,
            ChannelError::TooLarge => Self::MessageTooLarge,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::ffi::OsStr;
    use std::os::unix::ffi::OsStrExt;

    use super::*;

    fn seccomp_error(errno: Errno) -> Error {
        Error::new(Step::LoadSeccomp, errno.into())
            .with_remedy_for(&[libc::EINVAL], Remedy::EnableSeccomp)
    }

    #[test]
    fn a_remedy_follows_only_the_causes_that_it_cures() {
        assert_eq!(
            seccomp_error(Errno::EINVAL).to_string(),
            "cannot load the seccomp filter: Invalid argument (os error 22)\n\
             the kernel needs CONFIG_SECCOMP_FILTER"
        );
        assert_eq!(
            seccomp_error(Errno::EACCES).to_string(),
            "cannot load the seccomp filter: Permission denied (os error 13)"
        );
    }

    #[test]
    fn an_error_about_a_path_that_is_not_utf8_reaches_the_supervisor() {
        let path = OsStr::from_bytes(b"/caf\xe9");
        let sent = Error::new(Step::Mount(path.into()), Errno::ENOTDIR.into());
        let received: Error = postcard::from_bytes(&postcard::to_stdvec(&sent).unwrap()).unwrap();
        assert_eq!(received, sent);
        assert_eq!(
            received.to_string(),
            "cannot mount /caf\u{fffd}: Not a directory (os error 20)"
        );
    }
}
