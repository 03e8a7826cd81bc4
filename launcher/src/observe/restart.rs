//! Keeps a signal from failing a system call that only the observer has held up.
//!
//! Once the observer has received a notification, no signal but SIGKILL disturbs the calling thread.
//! In the microseconds before that, a signal does interrupt the call. If the program's handler lacks
//! `SA_RESTART`, then `mkdir` or `open` fails with EINTR, which no program expects.
//!
//! So the threads of a program with such a handler are traced with ptrace. They stop only for
//! signals, and at each stop the tracer has the kernel restart the interrupted call.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, SyncSender, TryRecvError, sync_channel};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use common::lock;
use nix::sys::signal::{SigSet, Signal, kill};
use nix::unistd::{Pid, gettid};

use super::options::ObserveOptions;
use crate::sys;

/// How long nothing is traced after a debugger in the sandbox has asked to attach.
const DEBUGGER_GRACE_PERIOD: Duration = Duration::from_secs(1);

/// For each thread, its last call if that call can block by itself, as `connect` can. A signal may
/// rightly interrupt such a call once it has begun, so the call must not be restarted then.
type BlockingCalls = Mutex<HashMap<Pid, CallIdentity>>;

/// Traces threads on request, and restarts their interrupted calls.
pub(super) struct SyscallRestarter {
    options: ObserveOptions,
    tracer: Option<Tracer>,
    blocking_calls: Arc<BlockingCalls>,
    yielded_at: Option<Instant>,
}

/// The supervisor's thread that makes all ptrace requests. Dropping this value and waking that
/// thread ends it.
struct Tracer {
    thread: Pid,
    /// Takes the threads to trace.
    requests: SyncSender<Pid>,
    /// Gives the tracer's own ID, and then each thread that it has tried to attach to.
    replies: Receiver<Pid>,
}

/// Enough of a call to tell it from the same thread's next call.
#[derive(PartialEq)]
struct CallIdentity {
    number: i64,
    /// What the first argument refers to, as a descriptor. A descriptor's number can be reused.
    file: Option<PathBuf>,
    second_argument: u64,
}

/// Call this before any thread starts. The tracer waits for SIGCHLD, and any thread that did not
/// block that signal could receive it and discard it.
pub(super) fn block_sigchld() -> nix::Result<()> {
    SigSet::from(Signal::SIGCHLD).thread_block()
}

impl SyscallRestarter {
    pub fn new(options: ObserveOptions) -> Self {
        Self { options, tracer: None, blocking_calls: Arc::default(), yielded_at: None }
    }

    /// Starts tracing a thread. If that fails, a signal can interrupt the thread's calls, just as it
    /// can on a network file system.
    pub fn trace(&mut self, thread: Pid) {
        let is_yielding =
            self.yielded_at.is_some_and(|time| time.elapsed() < DEBUGGER_GRACE_PERIOD);
        if is_yielding || !cfg!(target_arch = "x86_64") {
            return;
        }
        if self.tracer.is_none() {
            self.tracer = Tracer::spawn(self.options, self.blocking_calls.clone());
        }
        if let Some(tracer) = &self.tracer
            && tracer.requests.send(thread).is_ok()
        {
            wake_tracer();
            let _ = tracer.replies.recv();
        }
    }

    /// Stops all tracing for a while, because a thread can have only one tracer. When our tracer
    /// ends, the kernel detaches every thread that it has traced.
    pub fn yield_to_debugger(&mut self) {
        let start = *self.yielded_at.insert(Instant::now());
        let Some(thread) = self.tracer.take().map(|tracer| tracer.thread) else { return };
        wake_tracer();
        let entry = format!("/proc/self/task/{thread}");
        while Path::new(&entry).exists() && start.elapsed() < DEBUGGER_GRACE_PERIOD {
            std::thread::sleep(Duration::from_micros(100));
        }
    }

    /// Notes that a thread has made a new call, so its last one is over.
    pub fn note_new_call(&self, thread: Pid) {
        lock(&self.blocking_calls).remove(&thread);
    }

    /// Notes that a thread's call is about to begin, and can block. `arguments` are its first two.
    pub fn note_blocking_call(&self, thread: Pid, number: i64, arguments: [u64; 2]) {
        lock(&self.blocking_calls).insert(thread, CallIdentity::of(thread, number, arguments));
    }
}

impl Drop for SyscallRestarter {
    fn drop(&mut self) {
        self.yield_to_debugger();
    }
}

impl Tracer {
    fn spawn(options: ObserveOptions, blocking_calls: Arc<BlockingCalls>) -> Option<Self> {
        let (requests, request_receiver) = sync_channel(1);
        let (reply_sender, replies) = sync_channel(1);
        let run = move || {
            let _ = reply_sender.send(gettid());
            while SigSet::from(Signal::SIGCHLD).wait().is_ok() {
                match request_receiver.try_recv() {
                    Ok(thread) => {
                        ptrace(libc::PTRACE_SEIZE as _, thread, libc::PTRACE_O_TRACEEXEC);
                        let _ = reply_sender.send(thread);
                    }
                    Err(TryRecvError::Empty) => {}
                    Err(TryRecvError::Disconnected) => return,
                }
                while let Some((thread, status)) = sys::reap(libc::WNOHANG | libc::__WNOTHREAD) {
                    resume(thread, status, options, &blocking_calls);
                }
            }
        };
        std::thread::Builder::new().spawn(run).ok()?;
        Some(Self { thread: replies.recv().ok()?, requests, replies })
    }
}

impl CallIdentity {
    fn of(thread: Pid, number: i64, [fd, second_argument]: [u64; 2]) -> Self {
        let file = std::fs::read_link(format!("/proc/{thread}/fd/{}", fd as i32)).ok();
        Self { number, file, second_argument }
    }
}

fn wake_tracer() {
    let _ = kill(Pid::this(), Signal::SIGCHLD);
}

/// Lets a stopped thread go on as it would have without a tracer. `status` is its wait status.
fn resume(thread: Pid, status: i32, options: ObserveOptions, blocking_calls: &BlockingCalls) {
    if !libc::WIFSTOPPED(status) {
        lock(blocking_calls).remove(&thread);
        return;
    }
    let ptrace_event = status >> 16;
    match (ptrace_event, libc::WSTOPSIG(status)) {
        // A signal is about to be delivered.
        (0, signal) => {
            restart_observed_call(thread, options, blocking_calls);
            ptrace(libc::PTRACE_CONT as _, thread, signal);
        }
        // The new program has none of the old one's handlers.
        (libc::PTRACE_EVENT_EXEC, _) => ptrace(libc::PTRACE_DETACH as _, thread, 0),
        (_, libc::SIGTRAP) => ptrace(libc::PTRACE_CONT as _, thread, 0),
        // Job control has stopped the thread, so it stays stopped until SIGCONT.
        _ => ptrace(libc::PTRACE_LISTEN as _, thread, 0),
    }
}

/// If a signal has interrupted a call that was only waiting for the observer, has the kernel make
/// that call again after the handler.
#[cfg(target_arch = "x86_64")]
fn restart_observed_call(thread: Pid, options: ObserveOptions, blocking_calls: &BlockingCalls) {
    use nix::sys::ptrace::{getregs, setregs};

    use super::calls::{self, Shape};

    /// The kernel's internal result for "restart if the handler has `SA_RESTART`".
    const ERESTARTSYS: u64 = -512i64 as u64;
    /// The kernel's internal result for "always restart".
    const ERESTARTNOINTR: u64 = -513i64 as u64;

    let Ok(registers) = getregs(thread) else { return };
    let number = registers.orig_rax as i64;
    // This repeats the seccomp filter's tests, for the calls that could also block by themselves.
    let is_observed = match calls::shape(number, options) {
        Some(Shape::SendTo) => registers.r9 as u32 >= calls::MIN_INET_ADDRESS_LEN,
        Some(Shape::File(shape)) => {
            let arguments = [registers.rdi, registers.rsi, registers.rdx, registers.r10];
            calls::exempting_flags(shape)
                .is_none_or(|(index, flags)| arguments[index] as i32 & flags == 0)
        }
        shape => shape.is_some(),
    };
    let current = || CallIdentity::of(thread, number, [registers.rdi, registers.rsi]);
    let has_begun = || lock(blocking_calls).get(&thread).is_some_and(|last| *last == current());
    if is_observed && registers.rax == ERESTARTSYS && !has_begun() {
        let _ = setregs(thread, libc::user_regs_struct { rax: ERESTARTNOINTR, ..registers });
    }
}

/// On other architectures, the kernel has decided about the restart before it stops for a tracer.
#[cfg(not(target_arch = "x86_64"))]
fn restart_observed_call(_: Pid, _: ObserveOptions, _: &BlockingCalls) {}

/// A failure is ignored. It means that the thread has just been killed, or has a tracer inside the
/// sandbox.
fn ptrace(request: libc::c_long, thread: Pid, data: i32) {
    // SAFETY: the requests used in this file take a number, and no address.
    unsafe { libc::syscall(libc::SYS_ptrace, request, thread.as_raw(), 0usize, data as usize) };
}
