//! Watches what the command runs, writes and connects, with seccomp's user notification.
//!
//! Every call goes on as it was made. The command can change an argument after we have read it,
//! so nothing here may ever decide anything.

pub(crate) mod calls;
mod decode;
mod kernel;
mod memory;
mod place;
mod shield;
mod tasks;

use std::ffi::OsString;
use std::fs;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use nix::errno::Errno;
use nix::fcntl::{OFlag, open};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::stat::Mode;
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

pub use place::{Entry, ObservedPath};

use crate::Error;
use crate::error::Step;

pub(crate) const STEP: &str = "watch processes and files";

/// What is watched. With nothing, no call is held up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ObserveOptions {
    pub processes: bool,
    pub files: FileEvents,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum FileEvents {
    #[default]
    Off,
    Writes,
    All,
}

/// The supervisor's end. Watched calls wait until it has seen them, and fail once it is dropped.
pub struct Observer {
    listener: OwnedFd,
    decoder: decode::Decoder,
}

/// A call that waits.
pub struct Pending<'a> {
    listener: BorrowedFd<'a>,
    id: u64,
    sighting: Option<Notification>,
}

pub enum Notification {
    Seen(ObservedProcess, Operation),
    /// A call whose process or arguments could not be read.
    Unreadable,
}

#[derive(Clone)]
pub struct ObservedProcess {
    /// As the sandbox numbers it.
    pub pid: u32,
    pub program: Arc<Program>,
}

/// One execution of a program, shared by the processes that fork from it.
#[derive(Default)]
pub struct Program {
    pub name: String,
    /// For the caller, to keep the number of its own record of the execution.
    pub record: OnceLock<u64>,
    /// Whether it has a signal handler after which the kernel restarts no call.
    fragile: AtomicBool,
}

pub enum Operation {
    Exec(Exec),
    /// `from` is what is renamed or linked to. A symbolic link's is its text, and is not looked up.
    File {
        op: Op,
        place: ObservedPath,
        from: Option<ObservedPath>,
    },
    /// A socket has got this mark, which its packets carry to the proxy.
    Marked(u32),
    Bound {
        port: u16,
    },
}

pub struct Exec {
    pub place: ObservedPath,
    pub arguments: Vec<OsString>,
    pub truncated: bool,
    pub directory: PathBuf,
    pub parent: Option<u32>,
    pub started: Arc<Program>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Op {
    Read,
    Write,
    Create,
    Mkdir,
    Link,
    Symlink,
    Rename,
    Remove,
}

impl ObserveOptions {
    pub fn is_on(self) -> bool {
        self != Self::default()
    }
}

/// Whether this process can look into those of a sandbox.
pub(crate) fn check_access(init: Pid) -> Result<(), Error> {
    // Under the /proc of another pid namespace, our numbers would name other processes.
    if fs::read_link("/proc/self").step(STEP)? != Pid::this().to_string() {
        return Err(Error::new(STEP, "/proc belongs to another pid namespace"));
    }
    memory::check_access(init).step(STEP).map_err(|error| {
        error.remedy("this machine lets no process read another's memory, as kernel.yama.ptrace_scope = 3 does")
    })
}

impl Observer {
    /// `own_socket` is any socket of the sandbox's network. Call this before any thread starts.
    pub(crate) fn new(
        listener: OwnedFd,
        init: Pid,
        own_socket: BorrowedFd<'_>,
        watch: ObserveOptions,
    ) -> Result<Self, Error> {
        let flags = OFlag::O_PATH | OFlag::O_CLOEXEC;
        let root = open(&*format!("/proc/{init}/root"), flags, Mode::empty()).step(STEP)?;
        shield::prepare().step(STEP)?;
        // Before Linux 6.6, each call costs two wake-ups across cores.
        let _ = kernel::wake_on_the_same_core(listener.as_fd());
        let network = kernel::network_of(own_socket).step(STEP)?;
        Ok(Self { listener, decoder: decode::Decoder::new(root, init, network, watch) })
    }

    /// Waits for the next call. Before Linux 6.11 it goes on waiting when the sandbox has ended.
    pub fn next_call(&mut self) -> io::Result<Option<Pending<'_>>> {
        let listener = self.listener.as_fd();
        loop {
            match kernel::receive(listener) {
                Ok(call) => {
                    let sighting = self.decoder.decode(&call);
                    return Ok(Some(Pending { listener, id: call.id, sighting }));
                }
                Err(Errno::EINTR) => {}
                // The caller has gone, or everybody has.
                Err(Errno::ENOENT) => {
                    let mut state = [PollFd::new(listener, PollFlags::POLLIN)];
                    let _ = poll(&mut state, PollTimeout::ZERO);
                    if state[0].revents().is_some_and(|state| state.contains(PollFlags::POLLHUP)) {
                        return Ok(None);
                    }
                }
                Err(errno) => return Err(errno.into()),
            }
        }
    }
}

impl Pending<'_> {
    /// Lets the call go on. Had its process died meanwhile, its number could have passed to one of
    /// the host's, so then nothing that was read counts.
    pub fn proceed(self) -> Option<Notification> {
        kernel::proceed(self.listener, self.id).ok().and(self.sighting)
    }
}
