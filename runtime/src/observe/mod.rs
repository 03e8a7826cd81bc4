//! Turns the observer's notifications into events about programs and files.
//!
//! The *listener* thread reads each paused system call, answers it as the mediator decides, and
//! queues a notification. The *writer* thread works out the verdicts, redacts the events and logs them, so
//! that the command does not wait for that work.

mod delayed;
mod findings;
mod host_sockets;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use common::lock;
use launcher::Sandbox;
use launcher::observe::{
    Answer, Exec, FileOp, Notification, ObserveOptions, ObservedPath, ObservedProcess, Observer,
    Operation, PendingCall,
};
use launcher::stage::Networked;
use lens::{Action, Actor, Body, FileEvent, FillLevel, Journal, Process};
use policy::Policy;
use proxy::CallerLookup;
use workspace::checkpoints::{CheckpointError, Checkpointer};
use workspace::review::Candidates;
use workspace::verdict::{Judge, Verdict};
use workspace::{Decision, Logging, Masks, Mediator, MediatorError, View, fails_outside_too};

use crate::checkpoints::Stopped;
use crate::request::RunRequest;
use crate::warning::{OBSERVER_OFF_HINT, Warning};
use delayed::{DelayedEvents, EVENT_BYTES};
use host_sockets::HostSocket;

pub use findings::{BlockedPath, Findings, Verb};

/// How long notifications gather before the writer logs them.
const BATCH_INTERVAL: Duration = Duration::from_millis(8);
/// When the queue holds about this much, the listener writes it out itself, so the command waits.
const MAX_QUEUED_BYTES: u64 = 128 << 10;
/// How long a command has to make a missing directory, before its first try counts as blocked.
const RETRY_WINDOW: Duration = Duration::from_millis(500);
/// For how many of the latest sockets the connecting process is remembered.
const MAX_MARKS: usize = 1 << 14;
/// How many blocked paths are kept for the summary.
const MAX_BLOCKED_PATHS: usize = 1000;

/// The policy asks for events that this machine cannot observe.
#[derive(Debug, thiserror::Error)]
#[error("{cause}\nto run with only network calls in the log, {OBSERVER_OFF_HINT}")]
pub struct ObserverRequired {
    cause: launcher::Error,
}

/// Why the observer's threads are not running.
#[derive(Debug, thiserror::Error)]
pub enum ObserverError {
    #[error("cannot start the observer: {cause}")]
    Thread { cause: io::Error },
    #[error("{cause}")]
    Failed { cause: Arc<ListenError> },
}

/// Why the listener has ended. The calls that it holds then fail, so no file is left unprotected.
#[derive(Debug, thiserror::Error)]
pub enum ListenError {
    #[error("the observer has failed: {0}")]
    Kernel(#[from] io::Error),
    #[error("stopped the run, as its files can no longer be protected: {0}")]
    Mediator(#[from] MediatorError),
    #[error(transparent)]
    Checkpoint(Stopped),
}

/// Logs what the observer reports, and tells the proxy which process made a call.
pub struct Recorder {
    journal: Arc<Journal>,
    options: ObserveOptions,
    /// Lower for a small log, because the queue must fit into the room that a full log keeps free.
    max_queued_bytes: u64,
    queue: Mutex<Queue>,
    state: Mutex<WriterState>,
    writer: OnceLock<Thread>,
    /// Why the listener has ended, if it has failed.
    failure: OnceLock<Arc<ListenError>>,
}

/// What the writer has yet to handle.
#[derive(Default)]
struct Queue {
    items: Vec<Item>,
    bytes: u64,
}

enum Item {
    /// With the mediator's verdict, if it has given one.
    Notification(Notification, Option<Verdict>),
    /// New masks, which apply to the verdicts on all later notifications.
    Masks(Masks),
}

/// What is needed to turn notifications into events. The thread that holds its lock does the
/// writing.
struct WriterState {
    judge: Judge,
    /// Each socket's `SO_MARK` and the process that connected it, newest first.
    marks: VecDeque<(u32, ObservedProcess)>,
    /// The process that has bound each port.
    servers: HashMap<u16, ObservedProcess>,
    /// The ports that were bound lately, and when.
    new_ports: BTreeMap<u16, Instant>,
    /// The changed files that may need a review.
    candidates: Candidates,
    findings: Findings,
    delayed: DelayedEvents,
}

/// Returns what the observer should report, or `None` if this machine cannot observe a sandbox.
pub fn options(
    sandbox: &Sandbox<Networked>,
    policy: &Policy,
    request: &RunRequest<'_>,
) -> Result<Option<ObserveOptions>, ObserverRequired> {
    match sandbox.check_observable() {
        Err(error) => continue_without(policy, error, request).map(|()| None),
        Ok(()) => Ok(Some(policy.lens.observe_options())),
    }
}

/// Handles an observer that cannot be set up. The mounts alone then protect the files, and the run
/// goes on with a warning, unless the policy explicitly asks for these events.
pub fn continue_without(
    policy: &Policy,
    cause: launcher::Error,
    request: &RunRequest<'_>,
) -> Result<(), ObserverRequired> {
    if policy.lens.requires_observer() {
        return Err(ObserverRequired { cause });
    }
    request.warn([Warning::NoObserver { cause }]);
    Ok(())
}

impl Recorder {
    /// Creates the recorder, and starts no thread. `max_size` is the log's limit in bytes.
    pub fn new(
        journal: Arc<Journal>,
        view: &View,
        options: ObserveOptions,
        max_size: u64,
    ) -> Arc<Self> {
        let (marks, servers, new_ports, candidates, findings, delayed) = Default::default();
        let state = WriterState {
            judge: Judge::new(view),
            marks,
            servers,
            new_ports,
            candidates,
            findings,
            delayed,
        }
        .into();
        let max_queued_bytes = MAX_QUEUED_BYTES.min(max_size / 256);
        Arc::new(Self {
            journal,
            options,
            max_queued_bytes,
            queue: Mutex::default(),
            state,
            writer: OnceLock::new(),
            failure: OnceLock::new(),
        })
    }

    /// Notes masks that are about to be mounted. It only queues them, because masking must not wait
    /// for the log.
    pub fn note_masks(&self, found: &Masks) {
        lock(&self.queue).items.push(Item::Masks(found.clone()));
    }

    /// Starts the listener and the writer. Both threads last until the supervisor exits.
    pub fn start(
        self: &Arc<Self>,
        mut observer: Observer,
        mediator: Arc<Mediator>,
        checkpointer: Option<Arc<Checkpointer>>,
    ) -> Result<(), ObserverError> {
        let recorder = self.clone();
        let writer = thread::Builder::new().spawn(move || {
            loop {
                thread::park();
                thread::sleep(BATCH_INTERVAL);
                drop(recorder.write_queued());
            }
        });
        let (recorder, writer) =
            (self.clone(), writer.map_err(|cause| ObserverError::Thread { cause })?);
        self.writer.get_or_init(|| writer.thread().clone());
        let listen = move || {
            if let Err(error) =
                recorder.listen(&mut observer, &mediator, checkpointer.as_deref(), writer.thread())
            {
                let _ = recorder.failure.set(Arc::new(error));
            }
        };
        thread::Builder::new()
            .spawn(listen)
            .map(drop)
            .map_err(|cause| ObserverError::Thread { cause })
    }

    /// Wakes the writer if events are held back, and fails if the listener has failed. The
    /// supervisor's loop calls it on each tick.
    pub fn check(&self) -> Result<(), ObserverError> {
        // Only try the lock, because the supervisor's loop must not wait for the log.
        if self.state.try_lock().is_ok_and(|state| !state.delayed.is_empty())
            && let Some(writer) = self.writer.get()
        {
            writer.unpark();
        }
        self.failure
            .get()
            .map_or(Ok(()), |cause| Err(ObserverError::Failed { cause: cause.clone() }))
    }

    /// Takes the ports that were bound at least `min_age` ago. It does not wait for the writer.
    pub fn take_bound_ports(&self, min_age: Duration) -> Vec<u16> {
        let Ok(mut state) = self.state.try_lock() else { return Vec::new() };
        state
            .new_ports
            .extract_if(.., |_, time| time.elapsed() >= min_age)
            .map(|(port, _)| port)
            .collect()
    }

    /// Logs all remaining events, and returns the findings. Call it when no process is left inside.
    /// A file for which `is_protected` holds needs no review.
    pub fn finish(&self, is_protected: impl Fn(&Path) -> bool) -> Findings {
        let state = &mut *self.write_queued();
        self.journal.record_all(self.take_due_events(state, Duration::ZERO));
        let (mut review, review_is_partial) = std::mem::take(&mut state.candidates).confirmed();
        review.retain(|file| !is_protected(file.path.as_ref()));
        review.iter_mut().for_each(|file| self.journal.redact(&mut file.path));
        Findings { review, review_is_partial, ..std::mem::take(&mut state.findings) }
    }

    fn listen(
        &self,
        observer: &mut Observer,
        mediator: &Mediator,
        checkpointer: Option<&Checkpointer>,
        writer: &Thread,
    ) -> Result<(), ListenError> {
        while let Some(call) = observer.next_call(mediator.interest())? {
            // The log is full, so the supervisor is about to end the run. The call stays paused,
            // and a call that never runs needs no event.
            while self.journal.fill() == FillLevel::Critical {
                thread::park();
            }
            if let Some(answer) =
                checkpointer.and_then(|checkpointer| self.wait_for(checkpointer, &call))
            {
                call.answer(answer);
                continue;
            }
            if let Some(socket) = call.missing_socket().and_then(HostSocket::find) {
                // The log has a program's start before its calls.
                drop(self.write_queued());
                socket.log(&self.journal);
            }
            let mut decision = Decision { answer: Answer::Continue, logging: Logging::ByMounts };
            let mut refused = None;
            if let Some((process, file_call)) = call.on_file() {
                decision = mediator.decide(file_call)?;
                // A refusal is logged even if calls of its kind are not.
                if let Logging::Verdict(Verdict::Blocked { .. }) = decision.logging {
                    refused = Some(Notification::Seen(process.clone(), file_call.operation()));
                }
            }
            // Hold the lock while the call continues. A thread that sees the call's effect, as the
            // proxy sees a connection, then finds the notification in the queue.
            let mut queue = lock(&self.queue);
            let notification = call.answer(decision.answer).or(refused);
            checkpointer.iter().for_each(|checkpointer| checkpointer.after_call());
            let Some(notification) = notification else { continue };
            let verdict = match decision.logging {
                Logging::ByMounts => None,
                Logging::Verdict(verdict) => Some(verdict),
                Logging::Nothing => continue,
            };
            let is_first = queue.bytes == 0;
            queue.bytes += event_bytes(&notification);
            queue.items.push(Item::Notification(notification, verdict));
            let is_full = queue.bytes >= self.max_queued_bytes;
            drop(queue);
            if is_full || self.journal.fill() > FillLevel::Normal {
                drop(self.write_queued());
            } else if is_first {
                writer.unpark();
            }
        }
        Ok(())
    }

    /// Holds a call until what it could change is in a checkpoint. If that fails, the call is held until the
    /// supervisor has ended the run, so that the command does not go on after a failed write.
    fn wait_for(&self, checkpointer: &Checkpointer, call: &PendingCall<'_>) -> Option<Answer> {
        checkpointer.before_call(call).unwrap_or_else(|cause| {
            if !matches!(*cause, CheckpointError::Cancelled) {
                let _ = self
                    .failure
                    .set(Arc::new(ListenError::Checkpoint(Stopped::by(checkpointer, cause))));
            }
            loop {
                thread::park();
            }
        })
    }

    /// Handles everything in the queue, and returns the state, which is then up to date.
    fn write_queued(&self) -> MutexGuard<'_, WriterState> {
        let mut state = lock(&self.state);
        let Queue { items, .. } = std::mem::take(&mut *lock(&self.queue));
        for item in items {
            let (notification, verdict) = match item {
                Item::Notification(notification, verdict) => (notification, verdict),
                Item::Masks(found) => {
                    state.judge.add_masks(&found);
                    continue;
                }
            };
            match notification {
                Notification::Unreadable => state.findings.unreadable += 1,
                Notification::Seen(process, Operation::Exec(exec)) => {
                    self.journal.record_all(self.take_due_events(&mut state, Duration::ZERO));
                    self.log_exec(&mut state, &process, exec);
                }
                Notification::Seen(process, Operation::File { op, target, from }) => {
                    let verdict = verdict.or_else(|| state.judge.file(op, &target, from.as_ref()));
                    if let Some(verdict) = verdict {
                        self.queue_file_event(
                            &mut state,
                            &process,
                            op,
                            &target,
                            from.as_ref(),
                            verdict,
                        );
                    }
                }
                Notification::Seen(process, Operation::Marked(mark)) => {
                    state.marks.push_front((mark, process));
                    state.marks.truncate(MAX_MARKS);
                }
                Notification::Seen(process, Operation::Bound { port }) => {
                    state.servers.insert(port, process);
                    state.new_ports.insert(port, Instant::now());
                }
            }
        }
        self.journal.record_all(self.take_due_events(&mut state, RETRY_WINDOW));
        state
    }

    /// Takes the file events that need not be held back any longer, and counts them for the
    /// summary.
    fn take_due_events(&self, state: &mut WriterState, retry_window: Duration) -> Vec<Body> {
        let mut events = Vec::new();
        while let Some((event, verb, verdict)) =
            state.delayed.take(retry_window, self.max_queued_bytes)
        {
            self.tally(state, verb, event.path.as_ref(), &verdict);
            events.push(Body::File(event));
        }
        events
    }

    fn log_exec(&self, state: &mut WriterState, process: &ObservedProcess, exec: Exec) {
        let verdict = state.judge.exec(&exec.target).filter(|_| self.options.processes);
        let Some(verdict) = verdict else { return };
        self.tally(state, Verb::Run, &exec.target.path, &verdict);
        let event = Process {
            action: verdict.action(),
            path: text(&exec.target.path),
            command: exec.arguments.iter().map(|word| word.to_string_lossy().into()).collect(),
            truncated: exec.truncated,
            cwd: text(&exec.directory),
            parent: exec.parent,
            reason: (verdict.action() == Action::Blocked).then(|| verdict.to_string()),
            needs: verdict.needs(),
            count: None,
            actor: Actor { process: Some(exec.started.name.clone()), ..actor(process) },
        };
        let _ =
            self.journal.record(Body::Process(event)).map(|seq| exec.started.event_seq.set(seq));
    }

    fn queue_file_event(
        &self,
        state: &mut WriterState,
        process: &ObservedProcess,
        op: FileOp,
        target: &ObservedPath,
        from: Option<&ObservedPath>,
        verdict: Verdict,
    ) {
        let (name, verb) = match op {
            FileOp::Read => ("read", Verb::Read),
            FileOp::Write => ("write", Verb::Write),
            FileOp::Create => ("create", Verb::Create),
            FileOp::Mkdir => ("mkdir", Verb::Create),
            FileOp::Link => ("link", Verb::Create),
            FileOp::Symlink => ("symlink", Verb::Create),
            FileOp::Rename => ("rename", Verb::Replace),
            FileOp::Remove => ("remove", Verb::Remove),
        };
        let is_allowed = verdict.action() == Action::Allowed;
        if is_allowed && op != FileOp::Read && verdict != Verdict::AllowedPrivately {
            let from =
                from.filter(|_| op != FileOp::Symlink).and_then(|from| state.judge.on_host(from));
            if let Some(host_path) = state.judge.on_host(target) {
                state.candidates.note(op, &host_path, from.as_deref());
            }
        }
        let why = Some(verdict.to_string());
        let (rule, reason) = if is_allowed { (why, None) } else { (None, why) };
        let event = FileEvent {
            action: verdict.action(),
            op: name.into(),
            path: text(&target.path),
            from: from.map(|from| text(&from.path)),
            rule,
            reason,
            needs: verdict.needs(),
            count: None,
            actor: actor(process),
        };
        state.delayed.add(event, verb, verdict);
    }

    /// Keeps the list of blocked paths for the summary up to date.
    fn tally(&self, state: &mut WriterState, verb: Verb, path: &Path, verdict: &Verdict) {
        // Python tries to write a cache beside each module that it loads, and works well without
        // one.
        let is_cache = || path.iter().any(|name| name == "__pycache__");
        let is_routine =
            || is_cache() || matches!(verb, Verb::Write | Verb::Create) && fails_outside_too(path);
        let blocked = &mut state.findings.blocked;
        if verdict.action() == Action::Blocked && blocked.len() < MAX_BLOCKED_PATHS && !is_routine()
        {
            let mut path = text(path);
            self.journal.redact(&mut path);
            blocked.entry(path).or_insert(BlockedPath {
                verb,
                reason: verdict.to_string(),
                needs: verdict.needs(),
            });
        } else if verdict.action() == Action::Allowed && verb == Verb::Create && !blocked.is_empty()
        {
            // A recursive mkdir tries the deepest directory first, and again once its parent is there.
            blocked.remove(&text(path));
        }
    }
}

/// Each lookup first writes the queue, so that the log has a program's start before its calls.
impl CallerLookup for Recorder {
    fn of_mark(&self, mark: u32) -> Actor {
        let state = self.write_queued();
        let found = (mark != 0).then(|| state.marks.iter().find(|(known, _)| *known == mark));
        found.flatten().map(|(_, process)| actor(process)).unwrap_or_default()
    }

    fn at_port(&self, port: u16) -> Actor {
        self.write_queued().servers.get(&port).map(actor).unwrap_or_default()
    }
}

/// The rough size of the event that `notification` will become.
fn event_bytes(notification: &Notification) -> u64 {
    let len = |observed: &ObservedPath| observed.path.as_os_str().len();
    let text_len = match notification {
        Notification::Seen(_, Operation::File { target, from, .. }) => {
            len(target) + from.as_ref().map_or(0, len)
        }
        Notification::Seen(_, Operation::Exec(exec)) => {
            let arguments = exec.arguments.iter().map(|argument| argument.len());
            len(&exec.target) + exec.directory.as_os_str().len() + arguments.sum::<usize>()
        }
        _ => 0,
    };
    EVENT_BYTES + text_len as u64
}

fn actor(ObservedProcess { pid, program }: &ObservedProcess) -> Actor {
    Actor {
        pid: Some(*pid),
        process: Some(program.name.clone()),
        by: program.event_seq.get().copied(),
    }
}

fn text(path: &Path) -> String {
    path.to_string_lossy().into()
}
