//! Works out from a held system call's arguments what the call is about to attempt.

use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::sys::socket::{setsockopt, sockopt};
use nix::unistd::Pid;

use super::call::{Call, Unreadable};
use super::calls::{self, FileShape, PathArgument, Shape};
use super::decode_file::{self, FileDecoder};
use super::file_call::{FileCall, Interest};
use super::kernel;
use super::notification::{Entry, Exec, Notification, ObservedProcess, Operation, Program};
use super::options::{FileEvents, ObserveOptions};
use super::reply::ResultForm;
use super::resolve::{FinalLink, PathResolver};
use super::restart::SyscallRestarter;
use super::tasks::Tasks;

/// How long the cached facts about a thread or a directory are trusted.
const CACHE_LIFETIME: Duration = Duration::from_millis(100);

/// Decodes the calls of one sandbox, and keeps what it has learned from earlier calls.
pub(super) struct Decoder {
    options: ObserveOptions,
    tasks: Tasks,
    resolver: PathResolver,
    restarter: SyscallRestarter,
    /// Identifies the sandbox's network namespace.
    netns_cookie: u64,
    /// Whether a process may have mounts of its own, in which a path means another file.
    nested: bool,
    last_mark: u32,
    caches_cleared_at: Instant,
}

/// All that has been read of a held call.
#[derive(Default)]
pub(super) struct Description {
    /// `None` if the call is not worth an event.
    pub notification: Option<Notification>,
    pub on_file: Option<(ObservedProcess, FileCall)>,
    pub form: ResultForm,
    pub effect: Effect,
}

/// What a held call can do to files.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Effect {
    #[default]
    None,
    /// It could change a file. If it is meant to, the [`FileCall`] says which.
    Change,
    /// It could change a file, and its path could not be read or means another file to the caller.
    /// In that case, this may have the device of that file's file system.
    UnknownChange(Option<u64>),
}

/// `Ok(None)` is a call that is not worth an event, such as one that is bound to fail.
type Decoded = Result<Option<Operation>, Unreadable>;

impl Decoder {
    /// `root` is the sandbox's root directory, and `init` its pid 1.
    pub fn new(
        root: OwnedFd,
        init: Pid,
        netns_cookie: u64,
        options: ObserveOptions,
        nested: bool,
    ) -> Self {
        Self {
            options,
            tasks: Tasks::new(init),
            resolver: PathResolver::new(root),
            restarter: SyscallRestarter::new(options),
            netns_cookie,
            nested,
            last_mark: 0,
            caches_cleared_at: Instant::now(),
        }
    }

    /// Reads a held call's arguments.
    pub fn decode(&mut self, held: &libc::seccomp_notif, interest: &dyn Interest) -> Description {
        if self.caches_cleared_at.elapsed() > CACHE_LIFETIME {
            self.caches_cleared_at = Instant::now();
            self.tasks.clear_thread_cache();
            self.resolver.clear_cache();
        }
        let number = held.data.nr.into();
        let Some(shape) = calls::shape(number, self.options) else { return Description::default() };
        let thread = Pid::from_raw(held.pid as i32);
        let effect = if calls::may_change_files(shape, &held.data.args) {
            Effect::Change
        } else {
            Effect::None
        };
        let Some(task) = self.tasks.get(thread).cloned() else {
            return Description {
                effect,
                notification: self.unreadable(shape, held),
                ..Default::default()
            };
        };
        self.restarter.note_new_call(thread);
        let mut call = Call::new(task, held.data.args);
        call.may_block = matches!(shape, Shape::Connect | Shape::SendTo);
        let decoded = self.operation(shape, &mut call, interest);

        // An exec resets the program's handlers.
        if call.task.process.program.has_interrupting_handler() && !matches!(shape, Shape::Exec(_))
        {
            self.protect_from_signals(number, &call);
        }
        let Call { task, form, on_file, .. } = call;
        let (on_file, foreign) = match on_file {
            Some(call) if self.nested && !self.resolver.is_same_for(&task, &call.target.path) => {
                (None, Some(call))
            }
            on_file => (on_file, None),
        };
        let effect = match foreign.filter(|call| call.request.changes()) {
            Some(call) => Effect::UnknownChange(PathResolver::device_for(&task, &call.target.path)),
            // For a descriptor, that means that it is not open.
            None if matches!(shape, Shape::File(FileShape::Attributes(None))) => effect,
            None if decoded.is_err() && effect == Effect::Change => Effect::UnknownChange(None),
            None => effect,
        };
        let process = task.process;
        if process.pid == 1 {
            return Description::default();
        }
        let notification = match decoded {
            Ok(operation) => {
                operation.map(|operation| Notification::Seen(process.clone(), operation))
            }
            Err(Unreadable) => self.unreadable(shape, held),
        };
        Description {
            notification,
            on_file: on_file.map(|on_file| (process, on_file)),
            form,
            effect,
        }
    }

    /// Reports a call that could not be read, unless it would have had no event anyway.
    fn unreadable(&self, shape: Shape, held: &libc::seccomp_notif) -> Option<Notification> {
        let is_logged = match (shape, self.options.files) {
            (Shape::File(FileShape::Stat(_) | FileShape::Access(_) | FileShape::List), _)
            | (Shape::File(FileShape::Attributes(_)), _)
            | (Shape::File(_), FileEvents::Off) => false,
            (Shape::File(FileShape::Open(path)), FileEvents::Writes) => {
                held.data.args[path.index + 1] as i32 & calls::WRITE_FLAGS != 0
            }
            _ => true,
        };
        is_logged.then_some(Notification::Unreadable)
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

    fn operation(&mut self, shape: Shape, call: &mut Call, interest: &dyn Interest) -> Decoded {
        match shape {
            Shape::Exec(path) => self.exec(call, path, interest),
            Shape::File(shape) => {
                call.on_file = self.file_decoder(call, interest).decode(shape)?;
                let describe = |on_file| decode_file::operation(on_file, self.options.files);
                Ok(call.on_file.as_ref().and_then(describe))
            }
            Shape::Connect => Ok(call.inet_port(1).and_then(|_| self.mark_socket(call))),
            Shape::SendTo => Ok(call.inet_port(4).and_then(|_| self.mark_socket(call))),
            Shape::Bind => Ok(call.inet_port(1).and_then(|port| match port {
                // Port 0 means a client. It may send with `sendmsg`, which is not observed, so its
                // socket is marked now.
                0 => self.mark_socket(call),
                port => Some(Operation::Bound { port }),
            })),
            Shape::ChangeDirectory(path) => {
                // Entering a directory that is to appear removed must fail.
                let look = |path| self.file_decoder(call, interest).decode(FileShape::Access(path));
                call.on_file = path.map(look).and_then(|decoded| decoded.ok().flatten());
                self.resolver.clear_cache();
                Ok(None)
            }
            Shape::RestrictSelf => {
                self.tasks
                    .set_program(&call.task, call.task.process.program.with_own_landlock().into());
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

    fn exec(&mut self, call: &mut Call, path: PathArgument, interest: &dyn Interest) -> Decoded {
        let as_written = call.memory.c_string(call.arguments[path.index]).ok_or(Unreadable)?;
        let mut target = self.file_decoder(call, interest).resolve(path, FinalLink::Follow)?;
        let name = Path::new(&as_written).file_name().or(target.path.file_name());
        let mut started = Program::named(name.unwrap_or_default().to_string_lossy().into());
        started.has_own_landlock = call.task.process.program.has_own_landlock;
        let (arguments, truncated) = call.argv(path.index + 1);
        let started = Arc::new(started.started_by(&call.task.process.program, &arguments));
        let directory = call.task.path_of(libc::AT_FDCWD).unwrap_or_default();
        let parent = self.tasks.parent_pid(&call.task);
        if matches!(target.entry, Entry::File { is_executable: true } | Entry::Unnamed) {
            self.tasks.set_program(&call.task, started.clone());
        }
        if target.entry == (Entry::File { is_executable: true })
            && self.resolver.is_32_bit(&target.path)
        {
            target.entry = Entry::Program32;
        }
        Ok(Some(Operation::Exec(Exec { target, arguments, truncated, directory, parent, started })))
    }

    fn file_decoder<'a>(
        &'a mut self,
        call: &'a mut Call,
        interest: &'a dyn Interest,
    ) -> FileDecoder<'a> {
        FileDecoder { call, resolver: &mut self.resolver, interest, events: self.options.files }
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

#[cfg(test)]
mod tests;
