//! Keeps a signal from failing a call that only we have held up.
//!
//! Once we have taken a notification, no signal but SIGKILL disturbs its caller. In the
//! microseconds before, one does, and after a handler without SA_RESTART, `mkdir` or `open` would
//! fail with EINTR, which no program expects. So the threads of a program with such a handler are
//! traced. They stop only for signals, and there we have the kernel make the call again.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, SyncSender, TryRecvError, sync_channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use nix::sys::signal::{SigSet, Signal, kill};
use nix::unistd::{Pid, gettid};

use super::ObserveOptions;
use crate::sys;

/// How long a debugger inside has to attach.
const RIGHT_OF_WAY: Duration = Duration::from_secs(1);

pub struct SyscallRestarter {
    watch: ObserveOptions,
    tracer: Option<Tracer>,
    waiting: Arc<Waiting>,
    gave_way: Option<Instant>,
}

struct Tracer {
    thread: Pid,
    orders: SyncSender<Pid>,
    answers: Receiver<Pid>,
}

/// The threads whose last call can wait in its own right, and so be rightly interrupted.
#[derive(Default)]
struct Waiting(Mutex<HashMap<Pid, Likeness>>);

/// Tells a call from the thread's next: its number, its second argument, and its socket.
#[derive(PartialEq)]
struct Likeness(i64, u64, Option<PathBuf>);

/// The tracer waits for SIGCHLD, which a thread that did not block it would throw away.
pub fn prepare() -> nix::Result<()> {
    SigSet::from(Signal::SIGCHLD).thread_block()
}

impl SyscallRestarter {
    pub fn new(watch: ObserveOptions) -> Self {
        Self { watch, tracer: None, waiting: Arc::default(), gave_way: None }
    }

    /// If this fails, the thread is left as exposed as on a network file system.
    pub fn cover(&mut self, thread: Pid) {
        let is_in_the_way = self.gave_way.is_some_and(|time| time.elapsed() < RIGHT_OF_WAY);
        if is_in_the_way || !cfg!(target_arch = "x86_64") {
            return;
        }
        self.tracer = self.tracer.take().or_else(|| self.start());
        if let Some(tracer) = self.tracer.as_ref().filter(|own| own.orders.send(thread).is_ok()) {
            wake();
            let _ = tracer.answers.recv();
        }
    }

    /// A thread can have one tracer only. When ours ends, the kernel lets go of all it has traced.
    pub fn make_way(&mut self) {
        let now = *self.gave_way.insert(Instant::now());
        let Some(thread) = self.tracer.take().map(|tracer| tracer.thread) else { return };
        wake();
        let entry = format!("/proc/self/task/{thread}");
        while Path::new(&entry).exists() && now.elapsed() < RIGHT_OF_WAY {
            std::thread::sleep(Duration::from_micros(100));
        }
    }

    pub fn heard_from(&self, thread: Pid) {
        self.waiting.lock().remove(&thread);
    }

    pub fn may_wait(&self, thread: Pid, number: i64, arguments: [u64; 2]) {
        self.waiting.lock().insert(thread, Likeness::of(thread, number, arguments));
    }

    fn start(&self) -> Option<Tracer> {
        let ((orders, ordered), (answer, answers)) = (sync_channel(1), sync_channel(1));
        let (watch, waiting) = (self.watch, self.waiting.clone());
        let trace = move || {
            let _ = answer.send(gettid());
            while SigSet::from(Signal::SIGCHLD).wait().is_ok() {
                match ordered.try_recv() {
                    Ok(thread) => {
                        request(libc::PTRACE_SEIZE as _, thread, libc::PTRACE_O_TRACEEXEC);
                        let _ = answer.send(thread);
                    }
                    Err(TryRecvError::Empty) => {}
                    Err(TryRecvError::Disconnected) => return,
                }
                while let Some((thread, status)) = sys::reap(libc::WNOHANG | libc::__WNOTHREAD) {
                    resume(Pid::from_raw(thread as i32), status, watch, &waiting);
                }
            }
        };
        std::thread::Builder::new().spawn(trace).ok()?;
        Some(Tracer { thread: answers.recv().ok()?, orders, answers })
    }
}

impl Drop for SyscallRestarter {
    fn drop(&mut self) {
        self.make_way();
    }
}

impl Waiting {
    fn lock(&self) -> MutexGuard<'_, HashMap<Pid, Likeness>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Likeness {
    fn of(thread: Pid, number: i64, [first, second]: [u64; 2]) -> Self {
        Self(number, second, std::fs::read_link(format!("/proc/{thread}/fd/{}", first as i32)).ok())
    }
}

fn wake() {
    let _ = kill(Pid::this(), Signal::SIGCHLD);
}

/// Has a thread go on as it would have without a tracer.
fn resume(thread: Pid, status: i32, watch: ObserveOptions, waiting: &Waiting) {
    if !libc::WIFSTOPPED(status) {
        waiting.lock().remove(&thread);
        return;
    }
    match (status >> 16, libc::WSTOPSIG(status)) {
        (0, signal) => {
            restart_watched_call(thread, watch, waiting);
            request(libc::PTRACE_CONT as _, thread, signal);
        }
        (libc::PTRACE_EVENT_EXEC, _) => request(libc::PTRACE_DETACH as _, thread, 0),
        (_, libc::SIGTRAP) => request(libc::PTRACE_CONT as _, thread, 0),
        // Job control has stopped it, and is to continue it.
        _ => request(libc::PTRACE_LISTEN as _, thread, 0),
    }
}

#[cfg(target_arch = "x86_64")]
fn restart_watched_call(thread: Pid, watch: ObserveOptions, waiting: &Waiting) {
    use nix::sys::ptrace::{getregs, setregs};

    use super::calls::{self, Shape};

    const RESTART_IF_ASKED: u64 = -512i64 as u64;
    const RESTART_ALWAYS: u64 = -513i64 as u64;
    let Ok(registers) = getregs(thread) else { return };
    let is_watched = match calls::shape(registers.orig_rax as i64, watch) {
        Some(Shape::SendTo) => registers.r9 as u32 >= calls::SHORTEST_ADDRESS,
        // We do not hold up a read, unless all files are watched.
        Some(Shape::Open(name)) if watch.files != super::FileEvents::All => {
            [registers.rsi, registers.rdx][name.path] as i32 & calls::CHANGING != 0
        }
        shape => shape.is_some(),
    };
    let now = || Likeness::of(thread, registers.orig_rax as i64, [registers.rdi, registers.rsi]);
    let has_begun = || waiting.lock().get(&thread).is_some_and(|last| *last == now());
    if is_watched && registers.rax == RESTART_IF_ASKED && !has_begun() {
        let _ = setregs(thread, libc::user_regs_struct { rax: RESTART_ALWAYS, ..registers });
    }
}

/// Here the kernel has settled on the restart before a tracer is asked.
#[cfg(not(target_arch = "x86_64"))]
fn restart_watched_call(_: Pid, _: ObserveOptions, _: &Waiting) {}

/// A failure means that the thread has just been killed, or has a tracer inside.
fn request(request: libc::c_long, thread: Pid, data: i32) {
    // SAFETY: the requests used in this file take a number, and no address.
    unsafe { libc::syscall(libc::SYS_ptrace, request, thread.as_raw(), 0usize, data as usize) };
}
