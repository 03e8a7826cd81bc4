//! The table of the system calls that are observed, and of where their arguments are.
//!
//! The seccomp filter and the decoder are both built from this table.

use libc::c_long;

use super::notification::FileOp;
use super::options::{FileEvents, ObserveOptions};

/// The flags that make an `open` more than a read.
pub(crate) const WRITE_FLAGS: i32 = libc::O_WRONLY | libc::O_RDWR | libc::O_CREAT | libc::O_TRUNC;

/// The size of an IPv4 socket address. A `sendto` with a shorter address, or with none, is not held
/// up.
pub(crate) const MIN_INET_ADDRESS_LEN: u32 = 16;

/// The signals that a program may handle and then carry on after. Installing a handler for one is
/// observed.
///
/// Some programs reset every signal each time they start another program, and each reset would be
/// held up. So of the real-time signals, only the C library's first four are here.
pub(crate) const HANDLED_SIGNALS: [i32; 19] = [
    libc::SIGALRM,
    libc::SIGCHLD,
    libc::SIGCONT,
    libc::SIGHUP,
    libc::SIGINT,
    libc::SIGIO,
    libc::SIGPROF,
    libc::SIGQUIT,
    libc::SIGTERM,
    libc::SIGTSTP,
    libc::SIGURG,
    libc::SIGUSR1,
    libc::SIGUSR2,
    libc::SIGVTALRM,
    libc::SIGWINCH,
    34,
    35,
    36,
    37,
];

/// What a system call does, and which of its arguments say what it acts on.
#[derive(Clone, Copy)]
pub(crate) enum Shape {
    /// The next argument after the path is `argv`.
    Exec(PathArgument),
    /// The next argument after the path holds the flags.
    Open(PathArgument),
    /// `openat2`, whose flags lie in memory.
    OpenHow,
    #[cfg(target_arch = "x86_64")]
    Creat,
    Truncate(PathArgument),
    /// `mkdir` or `mknod`.
    Create(FileOp, PathArgument),
    Remove(PathArgument, Removes),
    Rename {
        from: PathArgument,
        to: PathArgument,
    },
    Link {
        from: PathArgument,
        to: PathArgument,
    },
    /// The path is that of the new link. The link's text is the first argument.
    Symlink(PathArgument),
    Connect,
    Bind,
    SendTo,
    /// No event, but the cached working directory goes stale.
    ChangeDirectory,
    /// No event, but the new handler may lack `SA_RESTART`.
    SignalAction,
    /// No event, but a debugger needs our tracer out of its way.
    Trace,
}

/// Where a path is among a call's arguments.
#[derive(Clone, Copy)]
pub(crate) struct PathArgument {
    /// The index of the descriptor at which a relative path starts. `None` means the working
    /// directory.
    pub directory: Option<usize>,
    /// The index of the pointer to the path.
    pub index: usize,
}

/// Which type of entry a call removes.
#[derive(Clone, Copy)]
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code, reason = "only unlinkat exists here"))]
pub(crate) enum Removes {
    File,
    Directory,
    /// A directory with `AT_REMOVEDIR`, and otherwise a file.
    AsFlagged,
}

/// The arguments of an `*at` call: a descriptor at this index, and the path after it.
pub(crate) const fn at(directory: usize) -> PathArgument {
    PathArgument { directory: Some(directory), index: directory + 1 }
}

/// A path at this index, with no descriptor.
pub(crate) const fn plain(index: usize) -> PathArgument {
    PathArgument { directory: None, index }
}

/// The most frequent calls come first, because the filter tries them in this order.
const CALLS: &[(c_long, Shape)] = &[
    (libc::SYS_openat, Shape::Open(at(0))),
    (libc::SYS_sendto, Shape::SendTo),
    (libc::SYS_rt_sigaction, Shape::SignalAction),
    (libc::SYS_openat2, Shape::OpenHow),
    (libc::SYS_execve, Shape::Exec(plain(0))),
    (libc::SYS_execveat, Shape::Exec(at(0))),
    (libc::SYS_mkdirat, Shape::Create(FileOp::Mkdir, at(0))),
    (libc::SYS_mknodat, Shape::Create(FileOp::Create, at(0))),
    (libc::SYS_truncate, Shape::Truncate(plain(0))),
    (libc::SYS_unlinkat, Shape::Remove(at(0), Removes::AsFlagged)),
    (SYS_RENAMEAT, Shape::Rename { from: at(0), to: at(2) }),
    (libc::SYS_renameat2, Shape::Rename { from: at(0), to: at(2) }),
    (libc::SYS_linkat, Shape::Link { from: at(0), to: at(2) }),
    (libc::SYS_symlinkat, Shape::Symlink(at(1))),
    (libc::SYS_connect, Shape::Connect),
    (libc::SYS_bind, Shape::Bind),
    (libc::SYS_chdir, Shape::ChangeDirectory),
    (libc::SYS_fchdir, Shape::ChangeDirectory),
    (libc::SYS_ptrace, Shape::Trace),
];

/// `libc` does not have this number for every target.
const SYS_RENAMEAT: c_long = if cfg!(target_arch = "x86_64") { 264 } else { 38 };

/// The calls that newer architectures have only in their `*at` form.
#[cfg(target_arch = "x86_64")]
const LEGACY_CALLS: &[(c_long, Shape)] = &[
    (libc::SYS_open, Shape::Open(plain(0))),
    (libc::SYS_creat, Shape::Creat),
    (libc::SYS_mkdir, Shape::Create(FileOp::Mkdir, plain(0))),
    (libc::SYS_mknod, Shape::Create(FileOp::Create, plain(0))),
    (libc::SYS_unlink, Shape::Remove(plain(0), Removes::File)),
    (libc::SYS_rmdir, Shape::Remove(plain(0), Removes::Directory)),
    (libc::SYS_rename, Shape::Rename { from: plain(0), to: plain(1) }),
    (libc::SYS_link, Shape::Link { from: plain(0), to: plain(1) }),
    (libc::SYS_symlink, Shape::Symlink(plain(1))),
];
#[cfg(not(target_arch = "x86_64"))]
const LEGACY_CALLS: &[(c_long, Shape)] = &[];

/// The calls that are observed with these options, each with its number.
pub(crate) fn observed(options: ObserveOptions) -> impl Iterator<Item = (c_long, Shape)> {
    let is_wanted = move |(_, shape): &(c_long, Shape)| match shape {
        Shape::Exec(_) | Shape::SignalAction | Shape::Trace => options.is_on(),
        Shape::Connect | Shape::Bind | Shape::SendTo => options.processes,
        _ => options.files != FileEvents::Off,
    };
    CALLS.iter().chain(LEGACY_CALLS).copied().filter(is_wanted)
}

/// The shape of a call, if it is observed with these options.
pub(crate) fn shape(number: c_long, options: ObserveOptions) -> Option<Shape> {
    observed(options).find(|(call, _)| *call == number).map(|(_, shape)| shape)
}
