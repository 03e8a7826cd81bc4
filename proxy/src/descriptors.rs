//! Keeps traffic from taking the last file descriptors, which the supervisor needs to cover a path
//! or to hear `sandbox stop`.
//!
//! The kernel gives out the lowest free number, so a new descriptor tells how many are in use.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use nix::sys::resource::{Resource, getrlimit};

/// For the supervisor. As many again are for the connections that are open already.
const RESERVE: u64 = 32;

pub(crate) const SHORTAGE: &str =
    "file descriptors have run out: raise their hard limit (ulimit -Hn)";

/// Whether a new descriptor that no open connection depends on may be kept.
pub(crate) fn check_optional(new: &impl AsFd) -> io::Result<()> {
    leaves(new, 2 * RESERVE)
}

/// Whether one that was just made for an open connection may be kept.
pub(crate) fn check(new: &impl AsFd) -> io::Result<()> {
    leaves(new, RESERVE)
}

/// The same ahead of time, for those that a library makes.
pub(crate) fn check_next() -> io::Result<()> {
    check(&spare().ok_or_else(|| io::Error::other(SHORTAGE))?)
}

/// One that is good for nothing but to be closed.
pub(crate) fn spare() -> Option<OwnedFd> {
    io::stderr().as_fd().try_clone_to_owned().ok()
}

fn leaves(new: &impl AsFd, reserve: u64) -> io::Result<()> {
    let (most, _) = getrlimit(Resource::RLIMIT_NOFILE)?;
    match new.as_fd().as_raw_fd() as u64 + reserve < most {
        true => Ok(()),
        false => Err(io::Error::other(SHORTAGE)),
    }
}
