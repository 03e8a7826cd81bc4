//! Turns the observer's notifications into events about programs and files.
//!
//! The *listener* thread reads each paused system call, answers it as the mediator decides, and
//! queues a notification. The *writer* thread works out the verdicts, redacts the events and logs them, so
//! that the command does not wait for that work.

mod delayed;
mod findings;
mod host_sockets;
mod writer;

use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::thread::{self, Thread};
use std::time::Duration;

use common::lock;
use launcher::Sandbox;
use launcher::observe::{
    Answer, Notification, ObserveOptions, ObservedPath, Observer, Operation, PendingCall,
};
use launcher::stage::Networked;
use lens::{Actor, FillLevel, Journal};
use policy::Policy;
use proxy::CallerLookup;
use workspace::checkpoints::{CheckpointError, Checkpointer};
use workspace::verdict::Verdict;
use workspace::{Decision, Logging, Masks, Mediator, MediatorError, View};

use crate::checkpoints::Stopped;
use crate::request::RunRequest;
use crate::warning::{OBSERVER_OFF_HINT, Warning};
use delayed::EVENT_BYTES;
use host_sockets::HostSocket;
use writer::{Writer, actor};

pub use findings::{BlockedPath, Findings, Verb};

/// How long notifications gather before the writer logs them.
const BATCH_INTERVAL: Duration = Duration::from_millis(8);
/// When the queue holds about this much, the listener writes it out itself, so the command waits.
const MAX_QUEUED_BYTES: u64 = 128 << 10;
/// How long a command has to make a missing directory, before its first try counts as blocked.
const RETRY_WINDOW: Duration = Duration::from_millis(500);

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
    /// Lower for a small log, because the queue must fit into the room that a full log keeps free.
    max_queued_bytes: u64,
    queue: Mutex<Queue>,
    state: Mutex<Writer>,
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
        let max_queued_bytes = MAX_QUEUED_BYTES.min(max_size / 256);
        let state = Writer::new(journal.clone(), view, options, max_queued_bytes).into();
        Arc::new(Self {
            journal,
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
        state.log_due_events(Duration::ZERO);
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
    fn write_queued(&self) -> MutexGuard<'_, Writer> {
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
            state.handle(notification, verdict);
        }
        state.log_due_events(RETRY_WINDOW);
        state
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
