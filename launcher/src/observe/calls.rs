//! The system calls that are watched, and where their arguments are.

use libc::c_long;

use super::{FileEvents, ObserveOptions, Op};

/// Any of these makes an `open` more than a read.
pub const CHANGING: i32 = libc::O_WRONLY | libc::O_RDWR | libc::O_CREAT | libc::O_TRUNC;

/// The size of an internet address. A `sendto` with a shorter one, or with none, is not held up.
pub const SHORTEST_ADDRESS: u32 = 16;

/// The signals that a program may take and work on after. Some programs reset every signal at each
/// start of another, so of the real-time ones only the C library's first four are here.
pub const HANDLED_SIGNALS: [i32; 19] = [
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

/// Each number is the index of an argument.
#[derive(Clone, Copy)]
pub enum Shape {
    /// The list of arguments follows the path.
    Exec(Name),
    /// The flags follow the path.
    Open(Name),
    /// `openat2`, whose flags lie in memory.
    OpenHow,
    #[cfg(target_arch = "x86_64")]
    Creat,
    Change(Op, Name),
    Remove(Name, Removes),
    Pair(Op, Name, Name),
    Symlink(Name),
    Connect,
    Bind,
    SendTo,
    /// These three are no events. We only need to know of them.
    ChangeDirectory,
    SignalAction,
    Trace,
}

/// A path, and the directory that it starts at.
#[derive(Clone, Copy)]
pub struct Name {
    pub directory: Option<usize>,
    pub path: usize,
}

#[derive(Clone, Copy)]
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code, reason = "only unlinkat exists here"))]
pub enum Removes {
    File,
    Directory,
    AsFlagged,
}

pub const fn at(directory: usize) -> Name {
    Name { directory: Some(directory), path: directory + 1 }
}

const fn plain(path: usize) -> Name {
    Name { directory: None, path }
}

/// The most frequent come first, as the filter tries them in this order.
const CALLS: &[(c_long, Shape)] = &[
    (libc::SYS_openat, Shape::Open(at(0))),
    (libc::SYS_sendto, Shape::SendTo),
    (libc::SYS_rt_sigaction, Shape::SignalAction),
    (libc::SYS_openat2, Shape::OpenHow),
    (libc::SYS_execve, Shape::Exec(plain(0))),
    (libc::SYS_execveat, Shape::Exec(at(0))),
    (libc::SYS_mkdirat, Shape::Change(Op::Mkdir, at(0))),
    (libc::SYS_mknodat, Shape::Change(Op::Create, at(0))),
    (libc::SYS_truncate, Shape::Change(Op::Write, plain(0))),
    (libc::SYS_unlinkat, Shape::Remove(at(0), Removes::AsFlagged)),
    (RENAMEAT, Shape::Pair(Op::Rename, at(0), at(2))),
    (libc::SYS_renameat2, Shape::Pair(Op::Rename, at(0), at(2))),
    (libc::SYS_linkat, Shape::Pair(Op::Link, at(0), at(2))),
    (libc::SYS_symlinkat, Shape::Symlink(at(1))),
    (libc::SYS_connect, Shape::Connect),
    (libc::SYS_bind, Shape::Bind),
    (libc::SYS_chdir, Shape::ChangeDirectory),
    (libc::SYS_fchdir, Shape::ChangeDirectory),
    (libc::SYS_ptrace, Shape::Trace),
];

const RENAMEAT: c_long = if cfg!(target_arch = "x86_64") { 264 } else { 38 };

#[cfg(target_arch = "x86_64")]
const OLDER_CALLS: &[(c_long, Shape)] = &[
    (libc::SYS_open, Shape::Open(plain(0))),
    (libc::SYS_creat, Shape::Creat),
    (libc::SYS_mkdir, Shape::Change(Op::Mkdir, plain(0))),
    (libc::SYS_mknod, Shape::Change(Op::Create, plain(0))),
    (libc::SYS_unlink, Shape::Remove(plain(0), Removes::File)),
    (libc::SYS_rmdir, Shape::Remove(plain(0), Removes::Directory)),
    (libc::SYS_rename, Shape::Pair(Op::Rename, plain(0), plain(1))),
    (libc::SYS_link, Shape::Pair(Op::Link, plain(0), plain(1))),
    (libc::SYS_symlink, Shape::Symlink(plain(1))),
];
#[cfg(not(target_arch = "x86_64"))]
const OLDER_CALLS: &[(c_long, Shape)] = &[];

pub fn watched(watch: ObserveOptions) -> impl Iterator<Item = (c_long, Shape)> {
    let is_wanted = move |(_, shape): &(c_long, Shape)| match shape {
        Shape::Exec(_) | Shape::SignalAction | Shape::Trace => watch.is_on(),
        Shape::Connect | Shape::Bind | Shape::SendTo => watch.processes,
        _ => watch.files != FileEvents::Off,
    };
    CALLS.iter().chain(OLDER_CALLS).copied().filter(is_wanted)
}

pub fn shape(number: c_long, watch: ObserveOptions) -> Option<Shape> {
    watched(watch).find(|(own, _)| *own == number).map(|(_, shape)| shape)
}
