//! Turns a waiting system call into what it is about to do.

use std::ffi::OsString;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use nix::sys::socket::{setsockopt, sockopt};
use nix::unistd::Pid;

use super::calls::{self, CHANGING, Name, Removes, Shape};
use super::memory::Memory;
use super::place::Places;
use super::shield::SyscallRestarter;
use super::tasks::{Task, Tasks};
use super::{
    Entry, Exec, FileEvents, Notification, ObserveOptions, ObservedPath, Op, Operation, Program,
    kernel,
};

/// How long what we know of a thread or a directory is taken to hold.
const FRESH: Duration = Duration::from_millis(100);
/// Of a program's arguments. Each is taken whole or not at all, so that no key is cut in two.
const MOST_BYTES: usize = 64 << 10;

pub struct Decoder {
    watch: ObserveOptions,
    tasks: Tasks,
    places: Places,
    shield: SyscallRestarter,
    network: u64,
    last_mark: u32,
    refreshed: Instant,
}

struct Call {
    task: Task,
    arguments: [u64; 6],
    memory: Memory,
    /// Whether it can block once it goes on.
    may_wait: bool,
}

/// The outer `None` is a call that could not be read, and the inner one a call that is no event.
type Decoded = Option<Option<Operation>>;

impl Decoder {
    pub fn new(root: OwnedFd, init: Pid, network: u64, watch: ObserveOptions) -> Self {
        let (tasks, places, shield) =
            (Tasks::new(init), Places::new(root), SyscallRestarter::new(watch));
        Self { watch, tasks, places, shield, network, last_mark: 0, refreshed: Instant::now() }
    }

    pub fn decode(&mut self, call: &libc::seccomp_notif) -> Option<Notification> {
        if self.refreshed.elapsed() > FRESH {
            self.refreshed = Instant::now();
            self.tasks.forget_threads();
            self.places.forget();
        }
        let shape = calls::shape(call.data.nr.into(), self.watch)?;
        let thread = Pid::from_raw(call.pid as i32);
        let Some(task) = self.tasks.get(thread).cloned() else {
            return Some(Notification::Unreadable);
        };
        self.shield.heard_from(thread);
        let (number, may_wait) =
            (call.data.nr.into(), matches!(shape, Shape::Connect | Shape::SendTo));
        let mut call =
            Call { task, arguments: call.data.args, memory: Memory::of(thread), may_wait };
        let deed = self.deed(shape, &mut call);
        let Task { doer, is_traced, .. } = call.task;
        // After an exec the handlers are gone.
        let is_fragile = doer.program.fragile.load(Relaxed) && !matches!(shape, Shape::Exec(_));
        if is_fragile && call.may_wait {
            self.shield.may_wait(thread, number, [call.arguments[0], call.arguments[1]]);
        }
        if is_fragile && !is_traced {
            self.shield.cover(thread);
            self.tasks.get(thread).into_iter().for_each(|task| task.is_traced = true);
        }
        match deed {
            _ if doer.pid == 1 => None,
            Some(deed) => deed.map(|deed| Notification::Seen(doer, deed)),
            None => Some(Notification::Unreadable),
        }
    }

    fn deed(&mut self, shape: Shape, call: &mut Call) -> Decoded {
        let arguments = call.arguments;
        let file = |op, place, from| Operation::File { op, place, from };
        Some(match shape {
            Shape::Exec(name) => Some(Operation::Exec(self.exec(call, name)?)),
            Shape::Open(name) => self.open(call, name, arguments[name.path + 1] as i32)?,
            Shape::OpenHow => {
                let flags = call.memory.word(arguments[2], 0)? as i32;
                self.open(call, calls::at(0), flags)?
            }
            #[cfg(target_arch = "x86_64")]
            Shape::Creat => {
                let name = Name { directory: None, path: 0 };
                self.open(call, name, libc::O_CREAT | libc::O_WRONLY)?
            }
            Shape::Change(op, name) => {
                let place = self.locate(call, name, op == Op::Write)?;
                (op == Op::Write || !place.entry.exists()).then(|| file(op, place, None))
            }
            Shape::Remove(name, removes) => {
                let place = self.moved(call, name)?;
                let wants_directory = match removes {
                    Removes::AsFlagged => arguments[2] as i32 & libc::AT_REMOVEDIR != 0,
                    other => matches!(other, Removes::Directory),
                };
                let fits = wants_directory == (place.entry == Entry::Directory);
                (fits || !place.entry.exists()).then(|| file(Op::Remove, place, None))
            }
            Shape::Pair(Op::Link, from, to) => {
                let flags = from.directory.map_or(0, |_| arguments[4] as i32);
                let from = self.locate(call, from, flags != 0)?;
                let place = self.locate(call, to, false)?;
                (!place.entry.exists()).then(|| file(Op::Link, place, Some(from)))
            }
            Shape::Pair(op, from, to) => {
                let (from, place) = (self.moved(call, from)?, self.moved(call, to)?);
                if from.entry == Entry::Directory {
                    self.places.forget();
                }
                Some(file(op, place, Some(from)))
            }
            Shape::Symlink(name) => {
                let path = call.memory.text(arguments[0])?.into();
                let (place, from) =
                    (self.locate(call, name, false)?, ObservedPath { path, entry: Entry::Unnamed });
                (!place.entry.exists()).then(|| file(Op::Symlink, place, Some(from)))
            }
            Shape::Connect => internet_port(call, 1).and_then(|_| self.mark(call)),
            Shape::SendTo => internet_port(call, 4).and_then(|_| self.mark(call)),
            // A client binds to no port. Its `sendmsg` is not watched, so it is marked now.
            Shape::Bind => internet_port(call, 1).and_then(|port| match port {
                0 => self.mark(call),
                port => Some(Operation::Bound { port }),
            }),
            Shape::ChangeDirectory => {
                self.places.forget();
                None
            }
            Shape::SignalAction => {
                let [handler, flags] = [0, 1].map(|index| call.memory.word(arguments[1], index));
                let has_handler = handler.is_some_and(|handler| handler > libc::SIG_IGN as u64);
                // A handler that runs once, as node's does, is there to end the program.
                let harmless = u64::from((libc::SA_RESTART | libc::SA_RESETHAND) as u32);
                if has_handler && flags.is_some_and(|flags| flags & harmless == 0) {
                    call.task.doer.program.fragile.store(true, Relaxed);
                }
                None
            }
            Shape::Trace => {
                self.shield.make_way();
                None
            }
        })
    }

    fn exec(&mut self, call: &mut Call, name: Name) -> Option<Exec> {
        let written = PathBuf::from(call.memory.text(call.arguments[name.path])?);
        // Without file events, we hear of no change of directory.
        self.places.forget();
        let place = self.locate(call, name, true)?;
        let own_name = written.file_name().or(place.path.file_name()).unwrap_or_default();
        let name_of_program = own_name.to_string_lossy().into();
        let started = Arc::new(Program { name: name_of_program, ..Program::default() });
        let (arguments, truncated) = words(call, call.arguments[name.path + 1]);
        let directory = call.task.path_of(libc::AT_FDCWD).unwrap_or_default();
        let parent = self.tasks.parent(&call.task);
        if matches!(place.entry, Entry::File { is_executable: true } | Entry::Unnamed) {
            self.tasks.executes(&call.task, started.clone());
        }
        Some(Exec { place, arguments, truncated, directory, parent, started })
    }

    fn open(&mut self, call: &mut Call, name: Name, flags: i32) -> Decoded {
        let has = |wanted| flags & wanted == wanted;
        let is_wanted = flags & CHANGING != 0 || self.watch.files == FileEvents::All;
        if !is_wanted || has(libc::O_PATH) || has(libc::O_TMPFILE) {
            return Some(None);
        }
        let must_be_new = has(libc::O_CREAT | libc::O_EXCL);
        let place = self.locate(call, name, !must_be_new && !has(libc::O_NOFOLLOW))?;
        let writes = flags & CHANGING & !libc::O_CREAT != 0;
        let op = match place.entry {
            Entry::Missing | Entry::Unreachable if has(libc::O_CREAT) => Some(Op::Create),
            _ if must_be_new => None,
            Entry::Pipe => {
                call.may_wait = true;
                None
            }
            Entry::Link | Entry::Special | Entry::Unnamed => None,
            Entry::Directory if writes => None,
            _ if writes => Some(Op::Write),
            _ => (self.watch.files == FileEvents::All).then_some(Op::Read),
        };
        Some(op.map(|op| Operation::File { op, place, from: None }))
    }

    fn locate(&mut self, call: &mut Call, name: Name, follows: bool) -> Option<ObservedPath> {
        let start = name.directory.map_or(libc::AT_FDCWD, |index| call.arguments[index] as i32);
        let path = match call.arguments[name.path] {
            0 => OsString::new(),
            address => call.memory.text(address)?,
        };
        if path.len() >= libc::PATH_MAX as usize || path.is_empty() && start < 0 {
            return Some(ObservedPath { path: PathBuf::new(), entry: Entry::Unreachable });
        } else if !path.is_empty() {
            return self.places.locate(&call.task, start, Path::new(&path), follows);
        }
        // With AT_EMPTY_PATH it means the descriptor's own file.
        let path = call.task.path_of(start)?;
        let named = self.places.locate(&call.task, start, &path, false);
        named
            .filter(|place| place.entry.exists())
            .or(Some(ObservedPath { path, entry: Entry::Unnamed }))
    }

    /// A path that is about to lose what it has.
    fn moved(&mut self, call: &mut Call, name: Name) -> Option<ObservedPath> {
        let place = self.locate(call, name, false)?;
        if place.entry == Entry::Directory {
            self.places.forget();
        }
        Some(place)
    }

    fn mark(&mut self, call: &Call) -> Option<Operation> {
        let socket = kernel::borrow_descriptor(call.task.process, call.arguments[0] as i32).ok()?;
        // On the host's network, a mark could choose a route.
        (kernel::network_of(socket.as_fd()) == Ok(self.network)).then_some(())?;
        self.last_mark = self.last_mark.wrapping_add(1).max(1);
        setsockopt(&socket, sockopt::Mark, &self.last_mark).ok()?;
        Some(Operation::Marked(self.last_mark))
    }
}

/// The port of the socket address in an argument, if it has one.
fn internet_port(call: &mut Call, index: usize) -> Option<u16> {
    let [a, b, high, low] = call.memory.array(call.arguments[index])?;
    let is_internet = [libc::AF_INET, libc::AF_INET6].contains(&u16::from_ne_bytes([a, b]).into());
    is_internet.then_some(u16::from_be_bytes([high, low]))
}

/// A program's arguments, and whether some are missing.
fn words(call: &mut Call, list: u64) -> (Vec<OsString>, bool) {
    let (mut pointers, mut words, mut bytes) = (Memory::of(call.task.thread), Vec::new(), 0);
    loop {
        let word = match pointers.word(list, words.len()) {
            None if list == 0 => return (words, false),
            Some(0) => return (words, false),
            pointer => pointer.filter(|_| bytes < MOST_BYTES).and_then(|at| call.memory.text(at)),
        };
        let Some(word) = word else { return (words, true) };
        bytes += word.len() + 8;
        words.push(word);
    }
}
