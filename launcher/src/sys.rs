//! The system calls that `nix` does not wrap.

use std::ffi::{CStr, c_long};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::ptr::null;

use nix::errno::Errno;
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::Pid;

pub const CAP_DAC_OVERRIDE: u32 = 1;
pub const CAP_SETPCAP: u32 = 8;
pub const CAP_NET_ADMIN: u32 = 12;
pub const CAP_SYS_ADMIN: u32 = 21;

pub const READ_ONLY: u64 = libc::MOUNT_ATTR_RDONLY;
pub const NO_SUID: u64 = libc::MOUNT_ATTR_NOSUID;
pub const NO_DEVICES: u64 = libc::MOUNT_ATTR_NODEV;
pub const NO_EXEC: u64 = libc::MOUNT_ATTR_NOEXEC;

/// Forks into new namespaces. The parent gets the child's pid and pidfd.
///
/// # Safety
/// The process has one thread, and the child ends in `execve` or `_exit`.
pub unsafe fn fork_into(namespaces: i32) -> nix::Result<Option<(Pid, OwnedFd)>> {
    let mut pidfd: RawFd = -1;
    let flags = c_long::from(namespaces | libc::CLONE_PIDFD | libc::SIGCHLD);
    // SAFETY: with no new stack this is a fork. The pidfd's place is the third argument on both
    // architectures, and the caller vouches for the child.
    let pid =
        unsafe { libc::syscall(libc::SYS_clone, flags, 0usize, &raw mut pidfd, 0usize, 0usize) };
    Ok(match Errno::result(pid)? {
        0 => None,
        // SAFETY: CLONE_PIDFD has made this descriptor for the parent alone.
        pid => Some((Pid::from_raw(pid as i32), unsafe { OwnedFd::from_raw_fd(pidfd) })),
    })
}

/// Leaves `keep` as descriptor 3, to outlive an `execve` that closes all above it.
pub fn inherit_only(keep: RawFd) -> nix::Result<()> {
    // SAFETY: neither call touches memory. The caller is about to execute, and so never again uses
    // what descriptor 3 was.
    unsafe {
        Errno::result(libc::dup2(keep, 3))?;
        Errno::result(libc::syscall(libc::SYS_close_range, 3, !0u32, libc::CLOSE_RANGE_CLOEXEC))?;
        Errno::result(libc::fcntl(3, libc::F_SETFD, 0)).map(drop)
    }
}

/// Makes a file system that is not attached anywhere yet.
pub fn new_mount(kind: &CStr, options: &[(&CStr, &CStr)], attributes: u64) -> nix::Result<OwnedFd> {
    const SET_STRING: u32 = 1;
    const CREATE: u32 = 6;
    // SAFETY: each pointer is null or a C string that outlives its call, and fsopen and fsmount
    // return new descriptors.
    unsafe {
        let context = owned(libc::syscall(libc::SYS_fsopen, kind.as_ptr(), 1))?;
        let fd = context.as_raw_fd();
        for (key, value) in options {
            let (key, value) = (key.as_ptr(), value.as_ptr());
            Errno::result(libc::syscall(libc::SYS_fsconfig, fd, SET_STRING, key, value, 0))?;
        }
        Errno::result(libc::syscall(
            libc::SYS_fsconfig,
            fd,
            CREATE,
            null::<u8>(),
            null::<u8>(),
            0,
        ))?;
        owned(libc::syscall(libc::SYS_fsmount, fd, 1, attributes))
    }
}

/// Copies the mounts at and under `source` with more restrictions, not attached anywhere yet.
pub fn copy_tree(source: impl AsFd, attributes: u64) -> nix::Result<OwnedFd> {
    const CLONE: i32 = 1;
    let flags = CLONE | libc::O_CLOEXEC | libc::AT_EMPTY_PATH | libc::AT_RECURSIVE;
    let source = source.as_fd().as_raw_fd();
    // SAFETY: the path is a C string, and open_tree returns a new descriptor.
    let tree = unsafe { owned(libc::syscall(libc::SYS_open_tree, source, c"".as_ptr(), flags)) }?;
    set_attributes(&tree, attributes, libc::AT_RECURSIVE)?;
    Ok(tree)
}

/// Makes one mount read-only, and not those under it.
pub fn seal(mount: impl AsFd) -> nix::Result<()> {
    set_attributes(mount, READ_ONLY, 0)
}

pub fn attach(mount: impl AsFd, target: impl AsFd) -> nix::Result<()> {
    const BOTH_PATHS_EMPTY: u32 = 0x04 | 0x40;
    let (from, to, empty) = (mount.as_fd().as_raw_fd(), target.as_fd().as_raw_fd(), c"".as_ptr());
    // SAFETY: both paths are C strings.
    let result =
        unsafe { libc::syscall(libc::SYS_move_mount, from, empty, to, empty, BOTH_PATHS_EMPTY) };
    Errno::result(result).map(drop)
}

/// Keeps these capabilities across `execve`, which takes all from a user who is not root.
pub fn keep_capabilities(capabilities: &[u32]) -> nix::Result<()> {
    set_capabilities(capabilities.iter().map(|capability| 1 << capability).sum())?;
    capabilities.iter().try_for_each(|&capability| {
        prctl(libc::PR_CAP_AMBIENT, libc::PR_CAP_AMBIENT_RAISE as u64, capability.into())
    })
}

/// Gives up every capability for good: with an empty bounding set, not even uid 0 regains one.
pub fn drop_capabilities() -> nix::Result<()> {
    for capability in 0.. {
        match prctl(libc::PR_CAPBSET_DROP, capability, 0) {
            Err(Errno::EINVAL) => break,
            other => other?,
        }
    }
    set_capabilities(0)
}

/// The highest Landlock ABI that the kernel has.
pub fn landlock_abi() -> nix::Result<i32> {
    // SAFETY: with the version flag, the kernel reads no attributes.
    let abi = unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, null::<u8>(), 0usize, 1) };
    Errno::result(abi).map(|abi| abi as i32)
}

/// With `listens`, it returns the descriptor that the filter's notifications come to.
pub fn load_seccomp(
    program: &mut [libc::sock_filter],
    listens: bool,
) -> nix::Result<Option<OwnedFd>> {
    let program = libc::sock_fprog { len: program.len() as u16, filter: program.as_mut_ptr() };
    let flags =
        libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    let (mode, flags) = (libc::SECCOMP_SET_MODE_FILTER, if listens { flags } else { 0 });
    // SAFETY: `program` points at `len` instructions, which the kernel copies. With these flags the
    // result is a new descriptor.
    unsafe {
        let result = libc::syscall(libc::SYS_seccomp, mode, flags, &raw const program);
        if listens { owned(result).map(Some) } else { Errno::result(result).map(|_| None) }
    }
}

/// For a program that starts while a sandbox runs: it gets no terminal, a group of its own, and
/// none of the supervisor's blocked signals.
pub fn detach(command: &mut std::process::Command) {
    let prepare = || Ok(nix::unistd::setsid().and_then(|_| SigSet::empty().thread_set_mask())?);
    // SAFETY: both calls are async-signal-safe, and nothing is allocated.
    unsafe { std::os::unix::process::CommandExt::pre_exec(command, prepare) };
}

/// Takes a blocked signal if it is pending, and gives its sender: 0 for one outside the namespace.
pub fn take_pending(signal: Signal) -> Option<i32> {
    let (set, now) = (SigSet::from(signal), libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: all zeroes is a valid siginfo_t, each pointer is to a live value of its type, and the
    // kernel fills or zeroes the sender's field.
    unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        (libc::sigtimedwait(set.as_ref(), &mut info, &now) > 0).then(|| info.si_pid())
    }
}

/// Reaps one child that has ended or stopped, and gives its raw status. `nix` would lose the
/// status of one that a real-time signal has killed.
pub fn reap(flags: i32) -> Option<(u32, i32)> {
    let mut status = 0;
    // SAFETY: `status` is a live integer.
    let pid = unsafe { libc::waitpid(-1, &mut status, flags | libc::__WALL) };
    (pid > 0).then_some((pid as u32, status))
}

fn set_attributes(mount: impl AsFd, attributes: u64, flags: i32) -> nix::Result<()> {
    let change =
        libc::mount_attr { attr_set: attributes, attr_clr: 0, propagation: 0, userns_fd: 0 };
    let (fd, flags) = (mount.as_fd().as_raw_fd(), flags | libc::AT_EMPTY_PATH);
    let (path, size) = (c"".as_ptr(), size_of_val(&change));
    // SAFETY: the path is a C string, and `size` is the size of `change`.
    let result =
        unsafe { libc::syscall(libc::SYS_mount_setattr, fd, path, flags, &raw const change, size) };
    Errno::result(result).map(drop)
}

/// Sets the effective, permitted and inheritable sets to these of the first 32 capabilities.
fn set_capabilities(mask: u32) -> nix::Result<()> {
    let (header, sets) = ([0x2008_0522u32, 0], [mask, mask, mask, 0, 0, 0]);
    // SAFETY: version 3 reads a header of two words and two sets of three.
    Errno::result(unsafe { libc::syscall(libc::SYS_capset, header.as_ptr(), sets.as_ptr()) })
        .map(drop)
}

fn prctl(option: i32, first: u64, second: u64) -> nix::Result<()> {
    // SAFETY: the options used in this file take numbers, not pointers.
    Errno::result(unsafe { libc::prctl(option, first, second, 0u64, 0u64) }).map(drop)
}

/// # Safety
/// `result` comes from a call that returns a new descriptor.
pub unsafe fn owned(result: c_long) -> nix::Result<OwnedFd> {
    // SAFETY: nothing else owns a new descriptor.
    Errno::result(result).map(|fd| unsafe { OwnedFd::from_raw_fd(fd as RawFd) })
}

/// How many bytes a TCP socket has been given and may yet have to send. Any other descriptor gives 0.
///
/// Bytes that are sent and not acknowledged count too, unless they are few. The end of nearly every
/// TLS connection leaves a few, and waiting for those would delay each run's end by a round trip.
pub fn unsent_bytes(socket: RawFd) -> u64 {
    const FEW: u64 = 1024;
    /// From `linux/sockios.h`.
    const SIOCOUTQNSD: libc::Ioctl = 0x894b;
    let ask = |request| {
        let mut count: libc::c_int = 0;
        // SAFETY: both requests change nothing, and write one int.
        unsafe { libc::ioctl(socket, request, &raw mut count) };
        count.try_into().unwrap_or(0)
    };
    match ask(libc::TIOCOUTQ) {
        1..=FEW => ask(SIOCOUTQNSD),
        unacknowledged => unacknowledged,
    }
}
