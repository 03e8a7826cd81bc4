//! What the observer reports about a system call. It describes an attempt: the call may still fail.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

const MAX_KEPT_ARGUMENT_BYTES: usize = 8 << 10;
const MAX_STARTERS: usize = 16;

/// The report of one system call.
pub enum Notification {
    /// This process is about to attempt this operation.
    Seen(ObservedProcess, Operation),
    /// The call's process or its arguments could not be read.
    Unreadable,
}

/// A process in the sandbox.
#[derive(Clone)]
pub struct ObservedProcess {
    /// The process's ID in the sandbox's PID namespace.
    pub pid: u32,
    /// The program that the process is running.
    pub program: Arc<Program>,
}

/// One execution of a program. The processes that fork from it share this value.
#[derive(Default)]
pub struct Program {
    /// The file name that the program was started by, before any link was followed.
    pub name: String,
    /// The first of its arguments, from `argv[0]` on. None is cut short, so each can be redacted.
    pub arguments: Vec<String>,
    /// The program that has executed this one, if that is known.
    pub started_by: Option<Arc<Program>>,
    /// A slot in which the caller can keep the `seq` of the event that logged this execution.
    pub event_seq: OnceLock<u64>,
    /// Whether the process, or one that started it, has applied Landlock rules of its own. The
    /// supervisor is not bound by those, so it must open no file on the process's behalf.
    pub has_own_landlock: bool,
    has_interrupting_handler: AtomicBool,
}

/// What a system call is about to attempt.
pub enum Operation {
    /// Execute a program.
    Exec(Exec),
    /// Read or change a path.
    File {
        /// What is done to the path.
        op: FileOp,
        /// The path. For a rename or a link, it is the new name.
        target: ObservedPath,
        /// The old name of what is renamed, or what is linked to. For a symbolic link it is the
        /// link's text, which is not resolved.
        from: Option<ObservedPath>,
    },
    /// Use a socket. The observer has given the socket this mark, which its packets carry to the
    /// proxy.
    Marked(u32),
    /// Bind a socket to a port, as a server does.
    Bound {
        /// The port, which is never 0.
        port: u16,
    },
}

/// An attempt to execute a program.
pub struct Exec {
    /// The program's file.
    pub target: ObservedPath,
    /// The arguments, from `argv[0]` on.
    pub arguments: Vec<OsString>,
    /// Whether the last arguments are missing, because they were too long or could not be read.
    pub truncated: bool,
    /// The working directory.
    pub directory: PathBuf,
    /// The ID of the process's parent, in the sandbox's PID namespace.
    pub parent: Option<u32>,
    /// The program that the process will run if the call succeeds.
    pub started: Arc<Program>,
}

/// What is done to a path.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FileOp {
    /// Open it for reading.
    Read,
    /// Open an existing file for writing, or truncate it.
    Write,
    /// Create a file.
    Create,
    /// Create a directory.
    Mkdir,
    /// Create a hard link.
    Link,
    /// Create a symbolic link.
    Symlink,
    /// Move something to it.
    Rename,
    /// Remove a file or a directory.
    Remove,
}

/// Where a path leads in the sandbox, and what is there before the call.
#[derive(Clone, Debug)]
pub struct ObservedPath {
    /// The absolute path, with links followed as the call will follow them.
    pub path: PathBuf,
    /// What is at that path.
    pub entry: Entry,
}

/// What is at a path.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Entry {
    /// A regular file.
    File {
        /// Whether the file's mode has any execute bit.
        is_executable: bool,
    },
    /// A 32-bit program that is about to be executed. The filter kills it at its first system call.
    Program32,
    /// A directory.
    Directory,
    /// A symbolic link that the call does not follow.
    Link,
    /// A named pipe.
    Pipe,
    /// A device or a socket.
    Special,
    /// A file that is reached through a descriptor and is in no directory of the sandbox, such as a
    /// memfd.
    Unnamed,
    /// Nothing, but the parent directory exists.
    Missing,
    /// The parent directory is missing too, or cannot be entered.
    Unreachable,
}

impl Program {
    pub(super) fn named(name: String) -> Self {
        Self { name, ..Self::default() }
    }

    /// Adds what is known of how the program was executed.
    pub(super) fn started_by(mut self, starter: &Arc<Self>, arguments: &[OsString]) -> Self {
        let mut bytes = 0;
        let fitting = arguments.iter().take_while(|argument| {
            bytes += argument.len() + size_of::<String>();
            bytes <= MAX_KEPT_ARGUMENT_BYTES
        });
        self.arguments = fitting.map(|argument| argument.to_string_lossy().into()).collect();
        let chain = std::iter::successors(Some(starter), |program| program.started_by.as_ref());
        let (depth, nearest) =
            (chain.clone().count(), chain.clone().find(|program| !program.arguments.is_empty()));
        // A loop of executions must not make a chain without end.
        self.started_by =
            if depth < MAX_STARTERS { nearest.cloned() } else { starter.started_by.clone() };
        self
    }

    /// The same program, in a process that has applied Landlock rules of its own.
    pub(super) fn with_own_landlock(&self) -> Self {
        Self {
            name: self.name.clone(),
            arguments: self.arguments.clone(),
            started_by: self.started_by.clone(),
            event_seq: self.event_seq.clone(),
            has_own_landlock: true,
            has_interrupting_handler: self.has_interrupting_handler().into(),
        }
    }

    /// Whether the program has a signal handler after which the kernel does not restart a call.
    pub(super) fn has_interrupting_handler(&self) -> bool {
        self.has_interrupting_handler.load(Ordering::Relaxed)
    }

    pub(super) fn note_interrupting_handler(&self) {
        self.has_interrupting_handler.store(true, Ordering::Relaxed);
    }
}

impl Entry {
    /// Whether anything is at the path.
    pub fn exists(self) -> bool {
        !matches!(self, Self::Missing | Self::Unreachable)
    }
}
