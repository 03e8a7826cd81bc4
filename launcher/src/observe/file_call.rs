//! A held call that acts on a path, and the ways in which the supervisor can answer it.

use std::ffi::{OsStr, OsString};
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::unistd::{Pid, getsid};

use super::notification::{FileOp, ObservedPath, Operation, Program};
use super::tasks;

/// Picks the calls that only read, and are still worth a [`FileCall`]. Such calls are frequent, so
/// these methods must be quick. Every call that changes a path becomes a [`FileCall`].
pub trait Interest {
    /// Whether an entry with this name matters, in any directory.
    fn in_name(&self, name: &OsStr) -> bool;
    /// Whether the listing of any directory matters.
    fn in_listings(&self) -> bool;
}

/// A copy of a held call's arguments, with its paths resolved.
pub struct FileCall {
    /// What the call asks for.
    pub request: Request,
    /// The path. For a rename or a link, it is the new name.
    pub target: ObservedPath,
    /// The symbolic link that the call named, if it follows that link to `target`.
    pub link: Option<PathBuf>,
    /// The program that makes the call.
    pub program: Arc<Program>,
    pub(super) thread: Pid,
}

/// What a [`FileCall`] asks for.
pub enum Request {
    /// To open the file, and perhaps to create it.
    Open {
        /// The flags of `open`.
        flags: OFlag,
        /// The mode of a new file, before the umask is applied.
        mode: u32,
    },
    /// The file's status.
    Stat,
    /// Whether the file exists, or may be used in some way.
    Access,
    /// To set the file's length.
    Truncate(i64),
    /// To set the file's permissions.
    SetMode,
    /// To set the file's permissions through a descriptor, or to set its owner or an extended attribute.
    SetAttributes,
    /// To make a directory.
    MakeDirectory,
    /// To make a symbolic link with this text.
    Symlink(PathBuf),
    /// To make a node, such as a named pipe.
    MakeNode,
    /// To remove anything but a directory.
    Unlink,
    /// To remove an empty directory.
    RemoveDirectory,
    /// To move `from` to the target.
    Rename {
        /// The old name.
        from: ObservedPath,
        /// The flags of `renameat2`.
        flags: u32,
    },
    /// To give this file the target as a further name.
    Link(ObservedPath),
    /// The next entries of a directory.
    List,
}

/// What becomes of a held call.
#[must_use]
pub enum Answer {
    /// The kernel carries it out, and reads its arguments anew.
    Continue,
    /// It fails with this error.
    Fail(Errno),
    /// It succeeds, because the supervisor has done what it asked for.
    Done,
    /// An open gets this descriptor, and a `stat` gets this file's status.
    File(OwnedFd),
    /// A listing leaves out these names.
    Omit(Vec<OsString>),
}

impl FileCall {
    /// The calling thread's umask. If it cannot be read, the result keeps new files private.
    pub fn umask(&self) -> u32 {
        tasks::umask(self.thread).unwrap_or(0o077)
    }

    /// The calling thread's ID on the host.
    pub fn thread(&self) -> Pid {
        self.thread
    }

    /// Whether `/dev/tty` is the same terminal for the caller as for this process.
    pub fn shares_our_terminal(&self) -> bool {
        getsid(Some(self.thread)).is_ok_and(|session| getsid(None) == Ok(session))
    }

    /// Describes the call for the log. A refused call is logged even if no other such call is.
    pub fn operation(&self) -> Operation {
        let op = match self.request {
            _ if !self.request.changes() => FileOp::Read,
            Request::Unlink | Request::RemoveDirectory => FileOp::Remove,
            Request::Rename { .. } => FileOp::Rename,
            _ if self.target.entry.exists() => FileOp::Write,
            _ => FileOp::Create,
        };
        Operation::File { op, target: self.target.clone(), from: None }
    }
}

impl Request {
    /// Whether the call could change a file or a directory.
    pub fn changes(&self) -> bool {
        match self {
            Self::Open { flags, .. } => {
                flags.bits() & super::calls::WRITE_FLAGS != 0 && !flags.contains(OFlag::O_PATH)
            }
            Self::Stat | Self::Access | Self::List => false,
            _ => true,
        }
    }
}
