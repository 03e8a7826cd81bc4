//! Works out from a held system call's arguments what the call is about to attempt.

use std::ffi::OsString;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::sys::socket::{setsockopt, sockopt};
use nix::unistd::Pid;

use super::calls::{self, PathArgument, Removes, Shape, WRITE_FLAGS};
use super::kernel;
use super::memory::Memory;
use super::notification::{Entry, Exec, FileOp, Notification, ObservedPath, Operation, Program};
use super::options::{FileEvents, ObserveOptions};
use super::resolve::{FinalLink, PathResolver};
use super::restart::SyscallRestarter;
use super::tasks::{Task, Tasks};

/// How long the cached facts about a thread or a directory are trusted.
const CACHE_LIFETIME: Duration = Duration::from_millis(100);
/// Reading a program's arguments stops after this many bytes. Each argument is taken whole or not
/// at all, because redaction would not recognise a key that is cut in two.
const MAX_ARGV_BYTES: usize = 64 << 10;

/// Decodes the calls of one sandbox, and keeps what it has learned from earlier calls.
pub(super) struct Decoder {
    options: ObserveOptions,
    tasks: Tasks,
    resolver: PathResolver,
    restarter: SyscallRestarter,
    /// Identifies the sandbox's network namespace.
    netns_cookie: u64,
    last_mark: u32,
    caches_cleared_at: Instant,
}

/// The call that is being decoded.
struct Call {
    task: Task,
    arguments: [u64; 6],
    memory: Memory,
    /// Whether the call can block in the kernel once it goes on.
    may_block: bool,
}

/// The arguments of a call could not be read.
struct Unreadable;

/// `Ok(None)` is a call that is not worth an event, such as one that is bound to fail.
type Decoded = Result<Option<Operation>, Unreadable>;

impl Decoder {
    /// `root` is the sandbox's root directory, and `init` its pid 1.
    pub fn new(root: OwnedFd, init: Pid, netns_cookie: u64, options: ObserveOptions) -> Self {
        Self {
            options,
            tasks: Tasks::new(init),
            resolver: PathResolver::new(root),
            restarter: SyscallRestarter::new(options),
            netns_cookie,
            last_mark: 0,
            caches_cleared_at: Instant::now(),
        }
    }

    /// Describes a held call, or returns `None` if the call is not worth an event.
    pub fn decode(&mut self, held: &libc::seccomp_notif) -> Option<Notification> {
        if self.caches_cleared_at.elapsed() > CACHE_LIFETIME {
            self.caches_cleared_at = Instant::now();
            self.tasks.clear_thread_cache();
            self.resolver.clear_cache();
        }
        let number = held.data.nr.into();
        let shape = calls::shape(number, self.options)?;
        let thread = Pid::from_raw(held.pid as i32);
        let Some(task) = self.tasks.get(thread).cloned() else {
            return Some(Notification::Unreadable);
        };
        self.restarter.note_new_call(thread);
        let may_block = matches!(shape, Shape::Connect | Shape::SendTo);
        let mut call =
            Call { task, arguments: held.data.args, memory: Memory::of(thread), may_block };
        let decoded = self.operation(shape, &mut call);

        // An exec resets the program's handlers.
        if call.task.process.program.has_interrupting_handler() && !matches!(shape, Shape::Exec(_))
        {
            self.protect_from_signals(number, &call);
        }
        let process = call.task.process;
        match decoded {
            _ if process.pid == 1 => None,
            Ok(operation) => operation.map(|operation| Notification::Seen(process, operation)),
            Err(Unreadable) => Some(Notification::Unreadable),
        }
    }

    fn protect_from_signals(&mut self, number: i64, call: &Call) {
        let thread = call.task.thread;
        if call.may_block {
            let arguments = [call.arguments[0], call.arguments[1]];
            self.restarter.note_blocking_call(thread, number, arguments);
        }
        if !call.task.is_traced {
            self.restarter.trace(thread);
            if let Some(task) = self.tasks.get(thread) {
                task.is_traced = true;
            }
        }
    }

    fn operation(&mut self, shape: Shape, call: &mut Call) -> Decoded {
        match shape {
            Shape::Exec(path) => self.exec(call, path),
            Shape::Open(path) => self.open(call, path, call.arguments[path.index + 1] as i32),
            Shape::OpenHow => {
                let flags = call.memory.u64_at(call.arguments[2], 0).ok_or(Unreadable)?;
                self.open(call, calls::at(0), flags as i32)
            }
            #[cfg(target_arch = "x86_64")]
            Shape::Creat => self.open(call, calls::plain(0), libc::O_CREAT | libc::O_WRONLY),
            Shape::Truncate(path) => {
                let target = self.resolve(call, path, FinalLink::Follow)?;
                Ok(Some(Operation::File { op: FileOp::Write, target, from: None }))
            }
            Shape::Create(op, path) => self.create(call, op, path, None),
            Shape::Remove(path, removes) => self.remove(call, path, removes),
            Shape::Rename { from, to } => self.rename(call, from, to),
            Shape::Link { from, to } => {
                // Only linkat has directory arguments, and with them flags.
                let has_flags = from.directory.is_some() && call.arguments[4] as i32 != 0;
                let final_link = if has_flags { FinalLink::Follow } else { FinalLink::Keep };
                let from = self.resolve(call, from, final_link)?;
                self.create(call, FileOp::Link, to, Some(from))
            }
            Shape::Symlink(path) => {
                let text = call.memory.c_string(call.arguments[0]).ok_or(Unreadable)?;
                let from = ObservedPath { path: text.into(), entry: Entry::Unnamed };
                self.create(call, FileOp::Symlink, path, Some(from))
            }
            Shape::Connect => Ok(call.inet_port(1).and_then(|_| self.mark_socket(call))),
            Shape::SendTo => Ok(call.inet_port(4).and_then(|_| self.mark_socket(call))),
            Shape::Bind => Ok(call.inet_port(1).and_then(|port| match port {
                // Port 0 means a client. It may send with `sendmsg`, which is not observed, so its
                // socket is marked now.
                0 => self.mark_socket(call),
                port => Some(Operation::Bound { port }),
            })),
            Shape::ChangeDirectory => {
                self.resolver.clear_cache();
                Ok(None)
            }
            Shape::SignalAction => {
                if call.installs_interrupting_handler() {
                    call.task.process.program.note_interrupting_handler();
                }
                Ok(None)
            }
            Shape::Trace => {
                self.restarter.yield_to_debugger();
                Ok(None)
            }
        }
    }

    fn exec(&mut self, call: &mut Call, path: PathArgument) -> Decoded {
        let as_written = call.memory.c_string(call.arguments[path.index]).ok_or(Unreadable)?;
        // Unless files are observed, we are not told when a working directory changes.
        self.resolver.clear_cache();
        let target = self.resolve(call, path, FinalLink::Follow)?;
        let name = Path::new(&as_written).file_name().or(target.path.file_name());
        let started = Arc::new(Program::named(name.unwrap_or_default().to_string_lossy().into()));
        let (arguments, truncated) = call.argv(path.index + 1);
        let directory = call.task.path_of(libc::AT_FDCWD).unwrap_or_default();
        let parent = self.tasks.parent_pid(&call.task);
        if matches!(target.entry, Entry::File { is_executable: true } | Entry::Unnamed) {
            self.tasks.note_exec(&call.task, started.clone());
        }
        Ok(Some(Operation::Exec(Exec { target, arguments, truncated, directory, parent, started })))
    }

    fn open(&mut self, call: &mut Call, path: PathArgument, flags: i32) -> Decoded {
        let has = |wanted| flags & wanted == wanted;
        let reports_reads = self.options.files == FileEvents::All;
        let is_observed = flags & WRITE_FLAGS != 0 || reports_reads;
        if !is_observed || has(libc::O_PATH) || has(libc::O_TMPFILE) {
            return Ok(None);
        }
        let must_be_new = has(libc::O_CREAT | libc::O_EXCL);
        let final_link =
            if must_be_new || has(libc::O_NOFOLLOW) { FinalLink::Keep } else { FinalLink::Follow };
        let target = self.resolve(call, path, final_link)?;
        let writes = flags & WRITE_FLAGS & !libc::O_CREAT != 0;
        let op = match target.entry {
            Entry::Missing | Entry::Unreachable if has(libc::O_CREAT) => Some(FileOp::Create),
            _ if must_be_new => None,
            Entry::Pipe => {
                call.may_block = true;
                None
            }
            Entry::Link | Entry::Special | Entry::Unnamed => None,
            Entry::Directory if writes => None,
            _ if writes => Some(FileOp::Write),
            _ => reports_reads.then_some(FileOp::Read),
        };
        Ok(op.map(|op| Operation::File { op, target, from: None }))
    }

    /// Decodes a call that makes a new entry, and so is bound to fail if the path exists.
    fn create(
        &mut self,
        call: &mut Call,
        op: FileOp,
        path: PathArgument,
        from: Option<ObservedPath>,
    ) -> Decoded {
        let target = self.resolve(call, path, FinalLink::Keep)?;
        Ok((!target.entry.exists()).then_some(Operation::File { op, target, from }))
    }

    fn remove(&mut self, call: &mut Call, path: PathArgument, removes: Removes) -> Decoded {
        let target = self.resolve_for_removal(call, path)?;
        let removes_directory = match removes {
            Removes::File => false,
            Removes::Directory => true,
            Removes::AsFlagged => call.arguments[2] as i32 & libc::AT_REMOVEDIR != 0,
        };
        let is_wrong_type =
            target.entry.exists() && removes_directory != (target.entry == Entry::Directory);
        Ok((!is_wrong_type).then_some(Operation::File { op: FileOp::Remove, target, from: None }))
    }

    fn rename(&mut self, call: &mut Call, from: PathArgument, to: PathArgument) -> Decoded {
        let from = self.resolve_for_removal(call, from)?;
        let target = self.resolve_for_removal(call, to)?;
        if from.entry == Entry::Directory {
            // Resolving the new name has filled the cache again.
            self.resolver.clear_cache();
        }
        Ok(Some(Operation::File { op: FileOp::Rename, target, from: Some(from) }))
    }

    fn resolve(
        &mut self,
        call: &mut Call,
        argument: PathArgument,
        final_link: FinalLink,
    ) -> Result<ObservedPath, Unreadable> {
        let dir_fd =
            argument.directory.map_or(libc::AT_FDCWD, |index| call.arguments[index] as i32);
        let path = match call.arguments[argument.index] {
            0 => OsString::new(),
            address => call.memory.c_string(address).ok_or(Unreadable)?,
        };
        if path.len() >= libc::PATH_MAX as usize || path.is_empty() && dir_fd < 0 {
            return Ok(ObservedPath { path: PathBuf::new(), entry: Entry::Unreachable });
        }
        if !path.is_empty() {
            let resolved = self.resolver.resolve(&call.task, dir_fd, Path::new(&path), final_link);
            return resolved.ok_or(Unreadable);
        }
        // With AT_EMPTY_PATH, an empty path means the descriptor's own file.
        let path = call.task.path_of(dir_fd).ok_or(Unreadable)?;
        match self.resolver.resolve(&call.task, dir_fd, &path, FinalLink::Keep) {
            Some(named) if named.entry.exists() => Ok(named),
            _ => Ok(ObservedPath { path, entry: Entry::Unnamed }),
        }
    }

    /// Resolves a path whose entry is about to be removed or replaced. If that entry is a directory,
    /// the resolver's cache would go stale.
    fn resolve_for_removal(
        &mut self,
        call: &mut Call,
        path: PathArgument,
    ) -> Result<ObservedPath, Unreadable> {
        let resolved = self.resolve(call, path, FinalLink::Keep)?;
        if resolved.entry == Entry::Directory {
            self.resolver.clear_cache();
        }
        Ok(resolved)
    }

    /// Gives the socket in the call's first argument a new `SO_MARK`, by which the proxy can tell
    /// which process a connection comes from.
    fn mark_socket(&mut self, call: &Call) -> Option<Operation> {
        let socket = kernel::copy_descriptor(call.task.host_pid, call.arguments[0] as i32).ok()?;
        // Never mark a socket of the host's network, where a mark could select a route.
        if kernel::netns_cookie(socket.as_fd()) != Ok(self.netns_cookie) {
            return None;
        }
        self.last_mark = self.last_mark.wrapping_add(1).max(1);
        setsockopt(&socket, sockopt::Mark, &self.last_mark).ok()?;
        Some(Operation::Marked(self.last_mark))
    }
}

impl Call {
    /// The port of the socket address that an argument points to, if that is an IP address.
    fn inet_port(&mut self, index: usize) -> Option<u16> {
        let [family_0, family_1, high, low] = self.memory.array(self.arguments[index])?;
        let family = i32::from(u16::from_ne_bytes([family_0, family_1]));
        matches!(family, libc::AF_INET | libc::AF_INET6).then_some(u16::from_be_bytes([high, low]))
    }

    /// Reads the `argv` that an argument points to. The flag is true if its end is missing.
    fn argv(&mut self, index: usize) -> (Vec<OsString>, bool) {
        let address = self.arguments[index];
        // The pointers get a reader of their own, so that each reader's cached page stays useful.
        let mut pointers = Memory::of(self.task.thread);
        let (mut argv, mut bytes) = (Vec::new(), 0);
        loop {
            let argument = match pointers.u64_at(address, argv.len()) {
                None if address == 0 => return (argv, false),
                Some(0) => return (argv, false),
                Some(pointer) if bytes < MAX_ARGV_BYTES => self.memory.c_string(pointer),
                _ => None,
            };
            let Some(argument) = argument else { return (argv, true) };
            bytes += argument.len() + size_of::<u64>();
            argv.push(argument);
        }
    }

    /// Whether this `rt_sigaction` installs a handler after which the kernel restarts no call.
    fn installs_interrupting_handler(&mut self) -> bool {
        let [handler, flags] = [0, 1].map(|field| self.memory.u64_at(self.arguments[1], field));
        let has_handler = handler.is_some_and(|handler| handler > libc::SIG_IGN as u64);
        // A handler that runs only once, as node's does, is there to end the program.
        let harmless = u64::from((libc::SA_RESTART | libc::SA_RESETHAND) as u32);
        has_handler && flags.is_some_and(|flags| flags & harmless == 0)
    }
}

#[cfg(test)]
mod tests;
