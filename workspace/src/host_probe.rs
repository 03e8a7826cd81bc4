//! Looks on the host for a path that the command has chosen.
//!
//! The command could spell a secret into such a path. So no name is looked up on a file system that
//! could send it to another machine.

use std::ffi::OsString;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{OFlag, open, openat, readlinkat};
use nix::sys::stat::Mode;
use nix::sys::statfs::fstatfs;
use nix::unistd::{AccessFlags, access};

/// The magic numbers of autofs, both kinds of AFS, and FUSE.
const FORWARDING_FILE_SYSTEMS: [u32; 4] = [0x0187, 0x5346_414f, 0x6b41_4653, 0x6573_5546];
const MAX_LINKS: usize = 40;

/// Whether the user may not write or create `path` on the host either, so that no grant would help.
/// Package managers try each directory from `/` down, to find a place for their store.
pub fn fails_outside_too(path: &Path) -> bool {
    let is_unwritable = |fd: OwnedFd| {
        access(&*format!("/proc/self/fd/{}", fd.as_raw_fd()), AccessFlags::W_OK).is_err()
    };
    let found = find(path).ok().or_else(|| find(path.parent()?).ok());
    found.flatten().is_some_and(is_unwritable)
}

/// Whether the host has something at `path`, or it cannot safely be asked.
pub fn may_exist(path: &Path) -> bool {
    find(path).is_ok()
}

/// Follows `path` one name at a time. Gives `None` where it enters a file system that must not be asked.
fn find(path: &Path) -> nix::Result<Option<OwnedFd>> {
    let flags = OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
    let last_name_first = |path: &Path| Vec::from_iter(path.iter().rev().map(OsString::from));
    let mut current = open("/", flags, Mode::empty())?;
    let (mut names, mut links) = (last_name_first(path), 0);
    while let Some(name) = names.pop() {
        if FORWARDING_FILE_SYSTEMS.contains(&(fstatfs(&current)?.filesystem_type().0 as u32)) {
            return Ok(None);
        }
        let next = openat(&current, &*name, flags, Mode::empty())?;
        match readlinkat(&next, "") {
            Ok(_) if links == MAX_LINKS => return Err(Errno::ELOOP),
            Ok(target) => {
                links += 1;
                names.extend(last_name_first(target.as_ref()));
            }
            Err(_) => current = next,
        }
    }
    Ok(Some(current))
}
