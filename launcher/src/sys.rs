//! Wrappers for the system calls that `nix` does not have.

use std::ffi::{CStr, c_long};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null;

use nix::errno::Errno;
use nix::sched::{CloneFlags, clone};
use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;

/// The descriptor that [`inherit_only`] leaves open.
pub(crate) const INHERITED_FD: RawFd = 3;

// Capabilities, from `linux/capability.h`.
pub(crate) const CAP_DAC_OVERRIDE: u32 = 1;
pub(crate) const CAP_SETPCAP: u32 = 8;
pub(crate) const CAP_NET_ADMIN: u32 = 12;
pub(crate) const CAP_SYS_ADMIN: u32 = 21;

// Attributes of a mount.
pub(crate) const READ_ONLY: u64 = libc::MOUNT_ATTR_RDONLY;
pub(crate) const NO_SUID: u64 = libc::MOUNT_ATTR_NOSUID;
pub(crate) const NO_DEVICES: u64 = libc::MOUNT_ATTR_NODEV;
pub(crate) const NO_EXEC: u64 = libc::MOUNT_ATTR_NOEXEC;

/// Forks into new namespaces. The parent gets the child's pid, and the child gets `None`.
///
/// It uses `clone`, because container runtimes often refuse `clone3`.
///
/// # Safety
/// The process must have one thread, and the child must end in `execve` or `_exit`.
pub(crate) unsafe fn fork_into(namespaces: i32) -> nix::Result<Option<Pid>> {
    let flags = c_long::from(namespaces | libc::SIGCHLD);
    // SAFETY: with no new stack this is a fork, and the caller vouches for the child.
    let pid = unsafe { libc::syscall(libc::SYS_clone, flags, 0usize, 0usize, 0usize, 0usize) };
    Ok(Some(Errno::result(pid)? as i32).filter(|&pid| pid != 0).map(Pid::from_raw))
}

/// Runs `work` in a new process that shares this one's memory and descriptors, as a child of `vfork`
/// does. The calling thread waits meanwhile. Returns `None` if the child was killed or has panicked.
///
/// Such a child costs a tenth of one that executes a program, and unlike a thread it may join a user
/// namespace.
pub(crate) fn in_child_process<T>(work: impl FnOnce() -> T) -> nix::Result<Option<T>> {
    const STACK_BYTES: usize = 256 << 10;
    let (mut work, mut result) = (Some(work), None);
    let run = Box::new(|| {
        result = work.take().and_then(|work| catch_unwind(AssertUnwindSafe(work)).ok());
        0
    });
    let flags = CloneFlags::CLONE_VM | CloneFlags::CLONE_VFORK | CloneFlags::CLONE_FILES;
    let mut stack = vec![0; STACK_BYTES];
    // The child is in our process group, and must not get the signals that are meant for us.
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    // SAFETY: this thread is suspended until the child has exited, so the child takes its place in
    // using the closure's captures, the thread-local data and the allocator. Our callers make a few
    // system calls, which need far less than the stack has.
    let child = unsafe { clone(run, &mut stack, flags, None) };
    let ended = child.and_then(|child| waitpid(child, Some(WaitPidFlag::__WALL)));
    mask.thread_set_mask().and(ended).map(|_| result)
}

/// Moves `keep` to [`INHERITED_FD`], and marks every higher descriptor close-on-exec. Call it just
/// before `execve`.
pub(crate) fn inherit_only(keep: RawFd) -> nix::Result<()> {
    // SAFETY: neither call touches memory. The caller is about to execute, and so never again uses
    // the file that `INHERITED_FD` referred to.
    unsafe {
        Errno::result(libc::dup2(keep, INHERITED_FD))?;
        Errno::result(libc::syscall(
            libc::SYS_close_range,
            INHERITED_FD,
            !0u32,
            libc::CLOSE_RANGE_CLOEXEC,
        ))?;
        Errno::result(libc::fcntl(INHERITED_FD, libc::F_SETFD, 0)).map(drop)
    }
}

/// Makes a file system that is not attached anywhere yet.
pub(crate) fn new_mount(
    kind: &CStr,
    options: &[(&CStr, &CStr)],
    attributes: u64,
) -> nix::Result<OwnedFd> {
    const FSOPEN_CLOEXEC: u32 = 1;
    const FSCONFIG_SET_STRING: u32 = 1;
    const FSCONFIG_CMD_CREATE: u32 = 6;
    const FSMOUNT_CLOEXEC: u32 = 1;
    // SAFETY: each pointer is null or a C string that outlives its call, and fsopen and fsmount
    // return new descriptors.
    unsafe {
        let context = owned(libc::syscall(libc::SYS_fsopen, kind.as_ptr(), FSOPEN_CLOEXEC))?;
        let fd = context.as_raw_fd();
        for (key, value) in options {
            let (key, value) = (key.as_ptr(), value.as_ptr());
            Errno::result(libc::syscall(
                libc::SYS_fsconfig,
                fd,
                FSCONFIG_SET_STRING,
                key,
                value,
                0,
            ))?;
        }
        Errno::result(libc::syscall(
            libc::SYS_fsconfig,
            fd,
            FSCONFIG_CMD_CREATE,
            null::<u8>(),
            null::<u8>(),
            0,
        ))?;
        owned(libc::syscall(libc::SYS_fsmount, fd, FSMOUNT_CLOEXEC, attributes))
    }
}

/// Makes a recursive bind mount of `source`, with `attributes` added. It is not attached anywhere
/// yet.
pub(crate) fn copy_tree(source: impl AsFd, attributes: u64) -> nix::Result<OwnedFd> {
    const OPEN_TREE_CLONE: i32 = 1;
    let flags = OPEN_TREE_CLONE | libc::O_CLOEXEC | libc::AT_EMPTY_PATH | libc::AT_RECURSIVE;
    let source = source.as_fd().as_raw_fd();
    // SAFETY: the path is a C string, and open_tree returns a new descriptor.
    let tree = unsafe { owned(libc::syscall(libc::SYS_open_tree, source, c"".as_ptr(), flags)) }?;
    set_attributes(&tree, attributes, libc::AT_RECURSIVE)?;
    Ok(tree)
}

/// Makes one mount read-only, but not the mounts under it.
pub(crate) fn make_read_only(mount: impl AsFd) -> nix::Result<()> {
    set_attributes(mount, READ_ONLY, 0)
}

/// Attaches a detached mount on top of `target`.
pub(crate) fn attach(mount: impl AsFd, target: impl AsFd) -> nix::Result<()> {
    /// `MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH`.
    const BOTH_PATHS_EMPTY: u32 = 0x04 | 0x40;
    let (from, to, empty) = (mount.as_fd().as_raw_fd(), target.as_fd().as_raw_fd(), c"".as_ptr());
    // SAFETY: both paths are C strings.
    let result =
        unsafe { libc::syscall(libc::SYS_move_mount, from, empty, to, empty, BOTH_PATHS_EMPTY) };
    Errno::result(result).map(drop)
}

/// Keeps these capabilities across `execve`, which otherwise takes them all from a user who is not
/// root.
pub(crate) fn keep_capabilities(capabilities: &[u32]) -> nix::Result<()> {
    set_capabilities(capabilities.iter().map(|capability| 1 << capability).sum())?;
    capabilities.iter().try_for_each(|&capability| {
        prctl(libc::PR_CAP_AMBIENT, libc::PR_CAP_AMBIENT_RAISE as u64, capability.into())
    })
}

/// Gives up every capability for good: with an empty bounding set, not even uid 0 regains one.
pub(crate) fn drop_capabilities() -> nix::Result<()> {
    for capability in 0.. {
        match prctl(libc::PR_CAPBSET_DROP, capability, 0) {
            Err(Errno::EINVAL) => break,
            other => other?,
        }
    }
    set_capabilities(0)
}

/// The highest Landlock ABI that the kernel has.
pub(crate) fn landlock_abi() -> nix::Result<i32> {
    const VERSION_FLAG: u32 = 1;
    // SAFETY: with the version flag, the kernel reads no attributes.
    let abi = unsafe {
        libc::syscall(libc::SYS_landlock_create_ruleset, null::<u8>(), 0usize, VERSION_FLAG)
    };
    Errno::result(abi).map(|abi| abi as i32)
}

/// Loads a seccomp filter for this process and its future children.
pub(crate) fn load_seccomp(program: &mut [libc::sock_filter]) -> nix::Result<()> {
    Errno::result(set_seccomp_filter(program, 0)).map(drop)
}

/// As [`load_seccomp`], and returns the descriptor that the filter's notifications come to.
pub(crate) fn load_seccomp_with_listener(
    program: &mut [libc::sock_filter],
) -> nix::Result<OwnedFd> {
    let flags =
        libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    // SAFETY: with these flags, the call returns a new descriptor.
    unsafe { owned(set_seccomp_filter(program, flags)) }
}

fn set_seccomp_filter(program: &mut [libc::sock_filter], flags: libc::c_ulong) -> c_long {
    let program = libc::sock_fprog { len: program.len() as u16, filter: program.as_mut_ptr() };
    let mode = libc::SECCOMP_SET_MODE_FILTER;
    // SAFETY: `program` points at `len` instructions, which the kernel copies.
    unsafe { libc::syscall(libc::SYS_seccomp, mode, flags, &raw const program) }
}

/// Prepares a program that the supervisor starts on the host while a sandbox runs. The program gets
/// a session of its own, with no terminal, and none of the supervisor's blocked signals.
pub fn detach(command: &mut std::process::Command) {
    let prepare = || Ok(nix::unistd::setsid().and_then(|_| SigSet::empty().thread_set_mask())?);
    // SAFETY: both calls are async-signal-safe, and nothing is allocated.
    unsafe { std::os::unix::process::CommandExt::pre_exec(command, prepare) };
}

/// Takes a blocked signal if it is pending, and returns its sender's pid. That is 0 for a sender
/// outside this PID namespace, and for the kernel.
pub(crate) fn take_pending(signal: Signal) -> Option<i32> {
    let (set, now) = (SigSet::from(signal), libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: all zeroes is a valid siginfo_t, each pointer is to a live value of its type, and the
    // kernel fills or zeroes the sender's field.
    unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        (libc::sigtimedwait(set.as_ref(), &mut info, &now) > 0).then(|| info.si_pid())
    }
}

/// Reaps one child that has ended or stopped, and returns its raw wait status. `nix`'s `waitpid`
/// would lose the status of a child that a real-time signal has killed.
pub(crate) fn reap(flags: i32) -> Option<(Pid, i32)> {
    let mut status = 0;
    // SAFETY: `status` is a live integer.
    let pid = unsafe { libc::waitpid(-1, &mut status, flags | libc::__WALL) };
    (pid > 0).then_some((Pid::from_raw(pid), status))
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

/// Sets the effective, permitted and inheritable sets to `mask`, which covers capabilities 0 to 31.
fn set_capabilities(mask: u32) -> nix::Result<()> {
    CapabilitySets([[mask; 3], [0; 3]]).apply()
}

/// A thread's effective, permitted and inheritable sets: for capabilities 0 to 31, then for the rest.
#[derive(Clone, Copy)]
pub(crate) struct CapabilitySets([[u32; 3]; 2]);

impl CapabilitySets {
    /// Version 3 of the interface, and 0 for the calling thread.
    const HEADER: [u32; 2] = [0x2008_0522, 0];

    pub fn of_this_thread() -> nix::Result<Self> {
        let (mut header, mut sets) = (Self::HEADER, [[0; 3]; 2]);
        // SAFETY: version 3 reads a header of two words, and writes two sets of three.
        let result =
            unsafe { libc::syscall(libc::SYS_capget, header.as_mut_ptr(), sets.as_mut_ptr()) };
        Errno::result(result).map(|_| Self(sets))
    }

    pub fn with_none_in_effect(self) -> Self {
        Self(self.0.map(|[_, permitted, inheritable]| [0, permitted, inheritable]))
    }

    /// Gives the calling thread these sets.
    pub fn apply(self) -> nix::Result<()> {
        let header = Self::HEADER;
        // SAFETY: version 3 reads a header of two words and two sets of three.
        Errno::result(unsafe { libc::syscall(libc::SYS_capset, header.as_ptr(), self.0.as_ptr()) })
            .map(drop)
    }
}

fn prctl(option: i32, first: u64, second: u64) -> nix::Result<()> {
    // SAFETY: the options used in this file take numbers, not pointers.
    Errno::result(unsafe { libc::prctl(option, first, second, 0u64, 0u64) }).map(drop)
}

/// Takes ownership of the descriptor that a raw system call has returned.
///
/// # Safety
/// `result` must come from a call that returns a new descriptor.
pub(crate) unsafe fn owned(result: c_long) -> nix::Result<OwnedFd> {
    // SAFETY: nothing else owns a new descriptor.
    Errno::result(result).map(|fd| unsafe { OwnedFd::from_raw_fd(fd as RawFd) })
}

/// Returns how many bytes a TCP socket has been given and may still have to send. Any other
/// descriptor gives 0.
///
/// Bytes that are sent but not acknowledged count too, unless they are few. The end of nearly every
/// TLS connection leaves a few, and waiting for those would delay the end of each run by a round
/// trip.
pub fn unsent_bytes(socket: RawFd) -> u64 {
    const FEW_BYTES: u64 = 1024;
    /// From `linux/sockios.h`.
    const SIOCOUTQNSD: libc::Ioctl = 0x894b;
    let ask = |request| {
        let mut count: libc::c_int = 0;
        // SAFETY: both requests change nothing, and write one int.
        unsafe { libc::ioctl(socket, request, &raw mut count) };
        count.try_into().unwrap_or(0)
    };
    match ask(libc::TIOCOUTQ) {
        1..=FEW_BYTES => ask(SIOCOUTQNSD),
        unacknowledged => unacknowledged,
    }
}
