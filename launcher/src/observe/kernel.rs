//! Wrappers for the observer's system calls that `nix` does not have.

use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use libc::{seccomp_notif, seccomp_notif_resp};
use nix::errno::Errno;
use nix::unistd::Pid;

use crate::sys::owned;

const STATX_BYTES: usize = 256;

/// Waits for the next held call.
pub(super) fn receive(listener: BorrowedFd<'_>) -> nix::Result<seccomp_notif> {
    // SAFETY: all zeroes is a valid seccomp_notif, and the request names that type's size.
    unsafe {
        let mut call: seccomp_notif = std::mem::zeroed();
        let request = libc::SECCOMP_IOCTL_NOTIF_RECV;
        Errno::result(libc::ioctl(listener.as_raw_fd(), request, &raw mut call)).map(|_| call)
    }
}

/// Lets a held call go on unchanged.
pub(super) fn proceed(listener: BorrowedFd<'_>, id: u64) -> nix::Result<()> {
    let flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
    send(listener, seccomp_notif_resp { id, val: 0, error: 0, flags })
}

/// Ends a held call with this result. The kernel does not carry it out.
pub(super) fn finish(
    listener: BorrowedFd<'_>,
    id: u64,
    result: nix::Result<i64>,
) -> nix::Result<()> {
    let error = result.err().map_or(0, |errno| -(errno as i32));
    send(listener, seccomp_notif_resp { id, val: result.unwrap_or(0), error, flags: 0 })
}

/// Gives the process of a held call a copy of `file`, and returns the copy's number.
///
/// `SECCOMP_ADDFD_FLAG_SEND` would also end the call. But if a signal then stopped the supervisor,
/// the call could return 0 with no descriptor added.
pub(super) fn add_descriptor(
    listener: BorrowedFd<'_>,
    id: u64,
    file: BorrowedFd<'_>,
    close_on_exec: bool,
) -> nix::Result<i64> {
    let newfd_flags = if close_on_exec { libc::O_CLOEXEC as u32 } else { 0 };
    let srcfd = file.as_raw_fd() as u32;
    let addition = libc::seccomp_notif_addfd { id, flags: 0, srcfd, newfd: 0, newfd_flags };
    let (fd, request) = (listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ADDFD);
    // SAFETY: the request reads one seccomp_notif_addfd.
    until_done(|| unsafe { libc::ioctl(fd, request, &raw const addition) }).map(i64::from)
}

/// Fails if the thread that made a held call has died.
pub(super) fn check_still_held(listener: BorrowedFd<'_>, id: u64) -> nix::Result<()> {
    let (fd, request) = (listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ID_VALID);
    // SAFETY: the request reads one 64-bit number.
    until_done(|| unsafe { libc::ioctl(fd, request, &raw const id) }).map(drop)
}

/// The bytes that `fstat` writes for a file.
pub(super) fn raw_stat(file: BorrowedFd<'_>) -> nix::Result<[u8; size_of::<libc::stat>()]> {
    let mut status = [0u8; size_of::<libc::stat>()];
    // SAFETY: on both architectures, the C library's `struct stat` is the kernel's.
    let result = unsafe { libc::syscall(libc::SYS_fstat, file.as_raw_fd(), status.as_mut_ptr()) };
    Errno::result(result).map(|_| status)
}

/// The bytes that `statx` writes for a file.
pub(super) fn raw_statx(file: BorrowedFd<'_>, mask: u32) -> nix::Result<[u8; STATX_BYTES]> {
    let mut status = [0u8; STATX_BYTES];
    let (fd, path, flags) = (file.as_raw_fd(), c"".as_ptr(), libc::AT_EMPTY_PATH);
    // SAFETY: the path is a C string, and `status` has the fixed size of `struct statx`.
    let result =
        unsafe { libc::syscall(libc::SYS_statx, fd, path, flags, mask, status.as_mut_ptr()) };
    Errno::result(result).map(|_| status)
}

/// The bytes that `getdents64` writes into a buffer of `len` bytes.
pub(super) fn raw_entries(directory: BorrowedFd<'_>, len: usize) -> nix::Result<Vec<u8>> {
    let (fd, mut entries) = (directory.as_raw_fd(), vec![0u8; len]);
    // SAFETY: `entries` has room for `len` bytes.
    let result = unsafe { libc::syscall(libc::SYS_getdents64, fd, entries.as_mut_ptr(), len) };
    entries.truncate(Errno::result(result)? as usize);
    Ok(entries)
}

fn send(listener: BorrowedFd<'_>, answer: seccomp_notif_resp) -> nix::Result<()> {
    let (fd, request) = (listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND);
    // SAFETY: the request reads one seccomp_notif_resp.
    until_done(|| unsafe { libc::ioctl(fd, request, &raw const answer) }).map(drop)
}

/// Repeats a request that a signal has interrupted.
fn until_done(mut request: impl FnMut() -> i32) -> nix::Result<i32> {
    loop {
        match Errno::result(request()) {
            Err(Errno::EINTR) => {}
            other => return other,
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
