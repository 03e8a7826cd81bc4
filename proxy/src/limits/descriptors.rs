//! Keeps traffic from taking the last file descriptors, which the supervisor needs to mask a path
//! or to hear `sandbox stop`.
//!
//! The kernel gives out the lowest free number, so a new descriptor tells how many are in use.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use nix::sys::resource::{Resource, getrlimit};

use super::exceeded::LimitExceeded;

/// How many descriptors are kept for the supervisor. As many again are kept for the connections
/// that are open already.
const RESERVED: u64 = 32;

/// Checks that a new descriptor may be kept, when no open connection depends on it.
pub(crate) fn check_optional(new: &impl AsFd) -> io::Result<()> {
    check_leaves_free(new, 2 * RESERVED)
}

/// Checks that a new descriptor may be kept, when an open connection needs it.
pub(crate) fn check_needed(new: &impl AsFd) -> io::Result<()> {
    check_leaves_free(new, RESERVED)
}

/// Like [`check_needed`], for a descriptor that a library is about to open.
pub(crate) fn check_next() -> io::Result<()> {
    check_needed(&spare().ok_or_else(shortage)?)
}

/// A descriptor whose only use is to free its number when it is closed.
pub(crate) fn spare() -> Option<OwnedFd> {
    io::stderr().as_fd().try_clone_to_owned().ok()
}

fn check_leaves_free(new: &impl AsFd, count: u64) -> io::Result<()> {
    let (limit, _) = getrlimit(Resource::RLIMIT_NOFILE)?;
    if new.as_fd().as_raw_fd() as u64 + count < limit { Ok(()) } else { Err(shortage()) }
}

fn shortage() -> io::Error {
    io::Error::other(LimitExceeded::Descriptors)
}
