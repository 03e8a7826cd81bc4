//! The table of the system calls that are observed, and of where their arguments are.
//!
//! The seccomp filter and the decoder are both built from this table.

use libc::c_long;

use self::FileShape::{
    Access, Attributes, Chmod, Link, List, Mkdir, Mknod, Open, OpenHow, Remove, Rename, Stat,
    Symlink, Truncate,
};
use self::Shape::File;
use super::options::ObserveOptions;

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
    File(FileShape),
    Connect,
    Bind,
    SendTo,
    /// No event, but the cached working directory goes stale.
    ChangeDirectory(Option<PathArgument>),
    /// No event, but the process gets Landlock rules of its own.
    RestrictSelf,
    /// No event, but the new handler may lack `SA_RESTART`.
    SignalAction,
    /// No event, but a debugger needs our tracer out of its way.
    Trace,
}

/// The same for a call that acts on a path.
#[derive(Clone, Copy)]
pub(crate) enum FileShape {
    /// The next arguments after the path hold the flags and the mode.
    Open(PathArgument),
    /// `openat2`, whose flags lie in memory.
    OpenHow,
    #[cfg(target_arch = "x86_64")]
    Creat,
    Stat(StatForm),
    Access(PathArgument),
    /// `getdents64`.
    List,
    Truncate(PathArgument),
    Chmod(PathArgument),
    /// Sets the mode through a descriptor, or the owner or an extended attribute, which can change the mode.
    /// `None` means that the first argument is a descriptor.
    Attributes(Option<PathArgument>),
    Mkdir(PathArgument),
    Mknod(PathArgument),
    Remove(PathArgument, Removes),
    Rename {
        from: PathArgument,
        to: PathArgument,
        has_flags: bool,
    },
    Link {
        from: PathArgument,
        to: PathArgument,
    },
    /// The path is that of the new link. The link's text is the first argument.
    Symlink(PathArgument),
}

/// Which of the `stat` calls it is.
#[derive(Clone, Copy)]
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code, reason = "no plain stat exists here"))]
pub(crate) enum StatForm {
    /// `newfstatat`.
    At,
    /// `statx`.
    Extended,
    /// `stat` or `lstat`, which act as `newfstatat` does with these flags.
    Plain { flags: i32 },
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
    (libc::SYS_openat, File(Open(at(0)))),
    (libc::SYS_newfstatat, File(Stat(StatForm::At))),
    (libc::SYS_statx, File(Stat(StatForm::Extended))),
    (libc::SYS_sendto, Shape::SendTo),
    (libc::SYS_rt_sigaction, Shape::SignalAction),
    (libc::SYS_getdents64, File(List)),
    (libc::SYS_faccessat, File(Access(at(0)))),
    (libc::SYS_faccessat2, File(Access(at(0)))),
    (libc::SYS_openat2, File(OpenHow)),
    (libc::SYS_execve, Shape::Exec(plain(0))),
    (libc::SYS_execveat, Shape::Exec(at(0))),
    (libc::SYS_mkdirat, File(Mkdir(at(0)))),
    (libc::SYS_mknodat, File(Mknod(at(0)))),
    (libc::SYS_truncate, File(Truncate(plain(0)))),
    (libc::SYS_fchmodat, File(Chmod(at(0)))),
    (SYS_FCHMODAT2, File(Chmod(at(0)))),
    (libc::SYS_unlinkat, File(Remove(at(0), Removes::AsFlagged))),
    (SYS_RENAMEAT, File(Rename { from: at(0), to: at(2), has_flags: false })),
    (libc::SYS_renameat2, File(Rename { from: at(0), to: at(2), has_flags: true })),
    (libc::SYS_linkat, File(Link { from: at(0), to: at(2) })),
    (libc::SYS_symlinkat, File(Symlink(at(1)))),
    (libc::SYS_fchmod, File(Attributes(None))),
    (libc::SYS_fsetxattr, File(Attributes(None))),
    (libc::SYS_setxattr, File(Attributes(Some(plain(0))))),
    (libc::SYS_lsetxattr, File(Attributes(Some(plain(0))))),
    (libc::SYS_fchown, File(Attributes(None))),
    (libc::SYS_fchownat, File(Attributes(Some(at(0))))),
    (SYS_SETXATTRAT, File(Attributes(Some(at(0))))),
    (libc::SYS_connect, Shape::Connect),
    (libc::SYS_bind, Shape::Bind),
    (libc::SYS_chdir, Shape::ChangeDirectory(Some(plain(0)))),
    (libc::SYS_fchdir, Shape::ChangeDirectory(None)),
    (libc::SYS_landlock_restrict_self, Shape::RestrictSelf),
    (libc::SYS_ptrace, Shape::Trace),
];

// `libc` does not have these numbers for every target.
const SYS_FCHMODAT2: c_long = 452;
const SYS_SETXATTRAT: c_long = 463;
const SYS_RENAMEAT: c_long = if cfg!(target_arch = "x86_64") { 264 } else { 38 };

/// The calls that newer architectures have only in their `*at` form.
#[cfg(target_arch = "x86_64")]
const LEGACY_CALLS: &[(c_long, Shape)] = &[
    (libc::SYS_open, File(Open(plain(0)))),
    (libc::SYS_stat, File(Stat(StatForm::Plain { flags: 0 }))),
    (libc::SYS_lstat, File(Stat(StatForm::Plain { flags: libc::AT_SYMLINK_NOFOLLOW }))),
    (libc::SYS_access, File(Access(plain(0)))),
    (libc::SYS_creat, File(FileShape::Creat)),
    (libc::SYS_chmod, File(Chmod(plain(0)))),
    (libc::SYS_chown, File(Attributes(Some(plain(0))))),
    (libc::SYS_lchown, File(Attributes(Some(plain(0))))),
    (libc::SYS_mkdir, File(Mkdir(plain(0)))),
    (libc::SYS_mknod, File(Mknod(plain(0)))),
    (libc::SYS_unlink, File(Remove(plain(0), Removes::File))),
    (libc::SYS_rmdir, File(Remove(plain(0), Removes::Directory))),
    (libc::SYS_rename, File(Rename { from: plain(0), to: plain(1), has_flags: false })),
    (libc::SYS_link, File(Link { from: plain(0), to: plain(1) })),
    (libc::SYS_symlink, File(Symlink(plain(1)))),
];
#[cfg(not(target_arch = "x86_64"))]
const LEGACY_CALLS: &[(c_long, Shape)] = &[];

/// The calls that are observed with these options, each with its number.
pub(crate) fn observed(options: ObserveOptions) -> impl Iterator<Item = (c_long, Shape)> {
    let is_wanted = move |(_, shape): &(c_long, Shape)| match shape {
        Shape::Connect | Shape::Bind | Shape::SendTo => options.processes,
        _ => true,
    };
    CALLS.iter().chain(LEGACY_CALLS).copied().filter(is_wanted)
}

/// The shape of a call, if it is observed with these options.
pub(crate) fn shape(number: c_long, options: ObserveOptions) -> Option<Shape> {
    observed(options).find(|(call, _)| *call == number).map(|(_, shape)| shape)
}

/// Whether a call could change the content, the mode or the name of a file. This goes only by the
/// arguments in registers, which the command cannot change once the call is held.
pub(crate) fn may_change_files(shape: Shape, arguments: &[u64; 6]) -> bool {
    match shape {
        File(Open(path)) => {
            let flags = arguments[path.index + 1] as i32;
            flags & WRITE_FLAGS != 0
                && flags & libc::O_PATH == 0
                && flags & libc::O_TMPFILE != libc::O_TMPFILE
        }
        File(Stat(_) | Access(_) | List) => false,
        File(_) => true,
        _ => false,
    }
}

/// For a call that is not held if an argument has certain flags: that argument's index, and the flags.
pub(crate) fn exempting_flags(shape: FileShape) -> Option<(usize, i32)> {
    match shape {
        // This is how C libraries do `fstat`.
        Stat(StatForm::At) => Some((3, libc::AT_EMPTY_PATH)),
        Stat(StatForm::Extended) => Some((2, libc::AT_EMPTY_PATH)),
        _ => None,
    }
}
