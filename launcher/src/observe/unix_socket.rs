//! Recognises a `connect` to a Unix socket that the sandbox does not have.

use std::os::fd::BorrowedFd;
use std::path::PathBuf;

use common::in_root;
use nix::errno::Errno;
use nix::fcntl::{OFlag, ResolveFlag};
use nix::unistd::Pid;

use super::memory::Memory;

/// The absolute path that `call` connects to, if nothing is at that path under `root`.
pub(super) fn missing_path(call: &libc::seccomp_notif, root: BorrowedFd<'_>) -> Option<PathBuf> {
    if i64::from(call.data.nr) != libc::SYS_connect {
        return None;
    }
    let (mut memory, address) = (Memory::of(Pid::from_raw(call.pid as i32)), call.data.args[1]);
    if i32::from(u16::from_ne_bytes(memory.array(address)?)) != libc::AF_UNIX {
        return None;
    }
    let path = PathBuf::from(memory.c_string(address.checked_add(2)?)?);
    let is_missing = path.is_absolute()
        && path.as_os_str().len() < size_of::<libc::sockaddr_un>()
        && matches!(
            in_root::locate(root, &path, OFlag::empty(), ResolveFlag::empty()),
            Err(Errno::ENOENT)
        );
    is_missing.then_some(path)
}
