//! Wrappers for the observer's system calls that `nix` does not have.

use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use libc::{seccomp_notif, seccomp_notif_resp};
use nix::errno::Errno;
use nix::unistd::Pid;

use crate::sys::owned;

/// Waits for the next held call.
pub(super) fn receive(listener: BorrowedFd<'_>) -> nix::Result<seccomp_notif> {
    // SAFETY: all zeroes is a valid seccomp_notif, and the request names that type's size.
    unsafe {
        let mut call: seccomp_notif = std::mem::zeroed();
        let request = libc::SECCOMP_IOCTL_NOTIF_RECV;
        Errno::result(libc::ioctl(listener.as_raw_fd(), request, &raw mut call)).map(|_| call)
    }
}

/// Lets a held call go on unchanged. This is the only answer that the observer ever gives.
pub(super) fn proceed(listener: BorrowedFd<'_>, id: u64) -> nix::Result<()> {
    let flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
    let answer = seccomp_notif_resp { id, val: 0, error: 0, flags };
    let (fd, request) = (listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND);
    loop {
        // SAFETY: the request reads one seccomp_notif_resp.
        match Errno::result(unsafe { libc::ioctl(fd, request, &raw const answer) }) {
            Err(Errno::EINTR) => {}
            other => return other.map(drop),
        }
    }
}

/// Has the kernel run the observer on the calling thread's core, and then the thread on the
/// observer's.
pub(super) fn wake_on_the_same_core(listener: BorrowedFd<'_>) -> nix::Result<()> {
    const SYNC_WAKE_UP: u64 = 1;
    let (fd, request) = (listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS);
    // SAFETY: the request takes a number.
    Errno::result(unsafe { libc::ioctl(fd, request, SYNC_WAKE_UP) }).map(drop)
}

/// Returns a copy of another process's descriptor.
pub(super) fn copy_descriptor(process: Pid, fd: i32) -> nix::Result<OwnedFd> {
    // SAFETY: both calls take numbers, and return new descriptors.
    unsafe {
        let process = owned(libc::syscall(libc::SYS_pidfd_open, process.as_raw(), 0))?;
        owned(libc::syscall(libc::SYS_pidfd_getfd, process.as_raw_fd(), fd, 0))
    }
}

/// Returns the number that identifies a socket's network namespace.
pub(super) fn netns_cookie(socket: BorrowedFd<'_>) -> nix::Result<u64> {
    let (mut cookie, mut size, fd) = (0u64, 8, socket.as_raw_fd());
    let value = (&raw mut cookie).cast();
    // SAFETY: `value` has room for `size` bytes.
    let result =
        unsafe { libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_NETNS_COOKIE, value, &mut size) };
    Errno::result(result).map(|_| cookie)
}
