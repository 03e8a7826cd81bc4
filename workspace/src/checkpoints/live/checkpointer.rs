//! Makes a run's first checkpoint in the background, and holds every call that could change a file
//! until that checkpoint is complete.

use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use common::lock;
use common::state::State;
use common::text::{shell_words, truncate_chars};
use launcher::FileSystem;
use launcher::observe::{Answer, FileCall, PendingCall, Program, Request};
use nix::errno::Errno;
use nix::fcntl::{OFlag, openat};
use nix::sys::stat::Mode;
use nix::unistd::Pid;
use policy::CheckpointSettings;

use super::journal::Journal;
use super::recover::recover_killed_runs;
use super::tracker::{SETTLE_TIME, Site, Tracker};
use super::{intent, processes};
use crate::checkpoints::disk::Root;
use crate::checkpoints::entry::Checkpoint;
use crate::checkpoints::error::{CheckpointError, Result, unreadable};
use crate::checkpoints::exclusions::Exclusions;
use crate::checkpoints::paths::{LINKED_REPOSITORY, Places};
use crate::checkpoints::progress::{OnProgress, Progress, Task};
use crate::checkpoints::review::{self, Summary};
use crate::checkpoints::store::{self, Kind, Limits, Record, Store};
use crate::view::View;

/// A command that ends sooner, and writes nothing, shares no core with a checkpoint.
const START_DELAY: Duration = Duration::from_millis(25);
/// How often a thread that waits for the first checkpoint is checked for a signal.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(200);
const MAX_COMMAND_CHARS: usize = 300;

/// What a [`Checkpointer`] is made from.
pub struct Settings {
    /// Where the store is.
    pub state: State,
    /// The workspace, with a linked worktree's repository if the command can write that.
    pub places: Places,
    /// The private copy that is mounted there, if any.
    pub copy: Option<String>,
    /// `[checkpoints]` of the policy.
    pub policy: CheckpointSettings,
    /// The run's ID.
    pub run: String,
    /// The run's command line.
    pub command: Vec<String>,
    /// Whether a step may show the arguments of its programs.
    pub keeps_arguments: bool,
    /// The files that the run's output and its log go to. They change, but neither the command nor the user has edited them.
    pub outputs: Vec<std::fs::Metadata>,
    /// Removes secrets from a text.
    pub redact: Box<dyn Fn(&mut String) + Send + Sync>,
    /// Is told of long work that the command or the user is waiting for.
    pub on_progress: OnProgress,
}

/// Makes the checkpoints of one run.
pub struct Checkpointer {
    settings: Settings,
    view: Arc<View>,
    file_system: Arc<FileSystem>,
    progress: Arc<Progress>,
    /// The device of the file system that holds all the places, if one does.
    device: Option<u64>,
    phase: Mutex<Phase>,
    /// Since when a call has been waiting for its answer, after its paths were noted.
    held_since: Mutex<Option<Instant>>,
    /// Set when the first checkpoint is complete, and a call that could change a file has gone on.
    has_written: AtomicBool,
    /// Set from when the command waits for the first checkpoint until that is on the disk.
    is_hurried: Arc<AtomicBool>,
    /// Whether the first checkpoint is complete or has failed.
    first_is_over: (Mutex<bool>, Condvar),
    failure: OnceLock<Arc<CheckpointError>>,
    thread: OnceLock<Thread>,
}

enum Phase {
    Unstarted,
    Tracking(Box<Tracking>),
    /// The run has ended, or a checkpoint has failed.
    Over,
}

struct Tracking {
    tracker: Tracker,
    /// The first checkpoint, until it has been written to disk.
    unsynced: Option<Checkpoint>,
    /// The program that wrote last, and the spell in which it did.
    last_writer: Option<(Arc<Program>, u64)>,
}

impl Checkpointer {
    /// Reads no file yet.
    pub fn new(mut settings: Settings, view: Arc<View>, file_system: Arc<FileSystem>) -> Arc<Self> {
        let Settings { state, places: Places { files, repository }, policy, .. } = &mut settings;
        let is_excluded = |all: Exclusions| all.by_path(LINKED_REPOSITORY.as_ref(), true).is_some();
        repository
            .take_if(|_| Exclusions::new(&policy.exclude, state, files).is_ok_and(is_excluded));
        let progress = Arc::new(Progress::new(settings.on_progress));
        let (held_since, has_written, is_hurried, first_is_over, failure, thread) =
            Default::default();
        let (Places { files, repository }, device_of) =
            (&settings.places, |path: &Path| Some(path.metadata().ok()?.dev()));
        let device = device_of(files)
            .filter(|device| repository.iter().all(|path| device_of(path) == Some(*device)));
        Arc::new(Self {
            settings,
            view,
            file_system,
            progress,
            device,
            phase: Phase::Unstarted.into(),
            held_since,
            has_written,
            is_hurried,
            first_is_over,
            failure,
            thread,
        })
    }

    /// Makes the first checkpoint now. A run needs this if the command's calls cannot be held.
    pub fn prepare_unobserved(&self) -> std::result::Result<(), Arc<CheckpointError>> {
        let line = self.command_line(&self.settings.command);
        self.with_tracking(|Tracking { tracker, .. }| {
            tracker.go_unobserved().and_then(|()| tracker.note_command(line))
        })
    }

    /// Starts the thread that makes the checkpoints. It lasts until the supervisor exits.
    pub fn start(self: &Arc<Self>) -> std::io::Result<()> {
        let checkpointer = self.clone();
        let thread = thread::Builder::new().spawn(move || checkpointer.work())?;
        self.thread.get_or_init(|| thread.thread().clone()).unpark();
        Ok(())
    }

    /// Returns when a held call may go on. An answer takes the call's place, and changes no file.
    /// After an error, the call must never go on.
    pub fn before_call(
        &self,
        call: &PendingCall<'_>,
    ) -> std::result::Result<Option<Answer>, Arc<CheckpointError>> {
        let (on_file, has_written) =
            (call.on_file().map(|(_, on_file)| on_file), self.has_written.load(SeqCst));
        if !call.may_change_files() {
            return Ok(None);
        } else if let Some(answer) =
            on_file.filter(|_| !has_written).and_then(|call| self.open_device(call))
        {
            return Ok(Some(answer));
        } else if !has_written && !self.wait_for_first_checkpoint(call.thread()) {
            return Ok(Some(Answer::Fail(Errno::EINTR)));
        }
        let targets = on_file.map(|call| intent::targets(call, &self.view, &self.settings.places));
        let targets = targets.unwrap_or_default();
        let is_unknown = call.may_change_unknown_file_on(self.device);
        if has_written && targets.is_empty() && !is_unknown {
            return Ok(None);
        }
        self.with_tracking(|tracking| {
            match on_file {
                Some(call) if tracking.tracker.before_change(targets, call.thread())? => {
                    self.note_writer(tracking, &call.program)?
                }
                None if is_unknown => tracking.tracker.before_unknown_change()?,
                _ => return Ok(()),
            }
            *lock(&self.held_since) = Some(Instant::now());
            Ok(())
        })?;
        self.thread.get().into_iter().for_each(Thread::unpark);
        Ok(None)
    }

    /// Call this when a call has been answered. Until then, its paths must not pass for finished.
    pub fn after_call(&self) {
        let was_long =
            lock(&self.held_since).is_some_and(|since| since.elapsed() > SETTLE_TIME / 4);
        if was_long && let Phase::Tracking(tracking) = &mut *lock(&self.phase) {
            tracking.tracker.after_long_hold();
        }
        *lock(&self.held_since) = None;
    }

    /// Fails if a checkpoint that the command needed could not be made.
    pub fn check(&self) -> std::result::Result<(), Arc<CheckpointError>> {
        self.failure.get().filter(|_| self.has_written()).cloned().map_or(Ok(()), Err)
    }

    /// Whether the command has been let change any file.
    pub fn has_written(&self) -> bool {
        self.has_written.load(SeqCst)
    }

    /// Makes the last checkpoint, and sums the run up. Call it when no process is left inside.
    /// `also_changed` are the real paths that the supervisor has changed for the command.
    pub fn finish(&self, also_changed: &[PathBuf]) -> Result<Summary> {
        self.progress.set_cancelled(!self.has_written());
        let _waiting = self.progress.wait_for(Task::Saving);
        let phase = std::mem::replace(&mut *lock(&self.phase), Phase::Over);
        self.progress.set_cancelled(false);
        let Phase::Tracking(tracking) = phase else { return Ok(Summary::default()) };
        let (mut tracker, Settings { state, places, policy, run, .. }) =
            (tracking.tracker, &self.settings);
        let store = tracker.site.store.clone();
        // What cannot be pruned now is pruned after a later run.
        let prune = || _ = store.enforce(Limits { max_bytes: policy.max_bytes, keep: policy.keep });
        store::use_reserve_if_full(state);
        if !self.has_written() {
            store.skip_tidying();
            // If this fails, the next run finds a killed run that has changed nothing.
            let _ = store.remove_records(&[run]).map(|()| tracker.journal.remove());
            prune();
            return Ok(Summary::default());
        }
        let names = also_changed.iter().filter_map(|path| places.name_of(path));
        let mut summary = match tracker.finish(names.collect())? {
            true => store.share().and_then(|_shared| review::summarise(&store, run))?,
            false => Summary::default(),
        };
        let is_removed =
            |path: &PathBuf| summary.removed_uncovered.iter().any(|(removed, _)| removed == path);
        summary.changed_excluded =
            tracker.changed_excluded.iter().filter(|path| !is_removed(path)).cloned().collect();
        drop(tracker);
        if store.is_untidy() {
            self.progress.during(|| store.tidy());
        }
        prune();
        store::remove_expired_stores(state);
        Ok(summary)
    }

    /// Returns false if the `caller` is told to end meanwhile, as by Ctrl-C. Its handler for that signal
    /// can run only when its call has returned.
    fn wait_for_first_checkpoint(&self, caller: Pid) -> bool {
        let (_waiting, (is_over, changed)) =
            (self.progress.wait_for(Task::Saving), &self.first_is_over);
        self.is_hurried.store(true, SeqCst);
        self.thread.get().into_iter().for_each(Thread::unpark);
        loop {
            let waited =
                changed.wait_timeout_while(lock(is_over), SIGNAL_INTERVAL, |is_over| !*is_over);
            if !waited.is_ok_and(|(_, wait)| wait.timed_out()) {
                return true;
            } else if processes::is_told_to_end(caller) {
                return false;
            }
        }
    }

    /// Runs `work` once the first checkpoint is complete, and then counts the command as having written.
    fn with_tracking(
        &self,
        work: impl FnOnce(&mut Tracking) -> Result<()>,
    ) -> std::result::Result<(), Arc<CheckpointError>> {
        let _waiting = self.progress.wait_for(Task::Saving);
        self.is_hurried.fetch_or(!self.has_written(), SeqCst);
        let mut phase = lock(&self.phase);
        let done = self.tracking(&mut phase).and_then(work);
        let done = done.map_err(|error| self.failure.get_or_init(|| Arc::new(error)).clone());
        done.map(|()| self.has_written.store(true, SeqCst))
    }

    fn tracking<'a>(&self, phase: &'a mut MutexGuard<'_, Phase>) -> Result<&'a mut Tracking> {
        if matches!(**phase, Phase::Unstarted) {
            **phase = Phase::Over;
            **phase = Phase::Tracking(self.first_checkpoint()?.into());
        }
        match &mut **phase {
            Phase::Tracking(tracking) if self.failure.get().is_none() => Ok(tracking),
            _ => Err(CheckpointError::Cancelled),
        }
    }

    fn first_checkpoint(&self) -> Result<Tracking> {
        let Settings { state, places, copy, policy, run, command, .. } = &self.settings;
        let (workspace, kind) = (&places.files, Kind::Run(self.command_line(command)));
        let mut record = Record::new(run.clone(), kind, copy.clone());
        let (mut store, shared) = Store::open(state, workspace)?;
        store.is_hurried = self.is_hurried.clone();
        let root = Root::open_all(places.clone()).map_err(unreadable(workspace))?;
        record.repository = root.places.repository.clone();
        let device = workspace.metadata().map_err(unreadable(workspace))?.dev();
        let outputs = self.settings.outputs.iter().filter(|file| file.dev() == device);
        let site = Site {
            outputs: outputs.map(MetadataExt::ino).collect(),
            store: store.into(),
            root,
            exclusions: Exclusions::new(&policy.exclude, state, workspace)?,
            progress: self.progress.clone(),
            file_system: self.file_system.clone(),
        };
        let store = site.store.clone();
        let snapshot = recover_killed_runs(
            &store,
            (state, workspace),
            |killed| {
                Some(Places { repository: killed.repository.clone(), ..places.clone() })
                    .filter(|_| killed.copy == *copy)
            },
            &self.progress,
        )
        .and_then(|()| store.check_room(0))
        .and_then(|()| {
            site.source().snapshot(store.head(copy.as_deref())?.as_ref(), policy.max_bytes)
        });
        let snapshot = match snapshot {
            Err(CheckpointError::DiskFull) => {
                drop(shared);
                // Give back the room that half a checkpoint has taken.
                store.drop_pending();
                let _ = store.prune(Limits { max_bytes: u64::MAX, keep: None });
                return Err(CheckpointError::DiskFull);
            }
            snapshot => snapshot.inspect_err(|_| store.skip_tidying())?,
        };
        let journal = Journal::take(store.journal_path(run))?.ok_or(CheckpointError::Damaged)?;
        let left_out =
            snapshot.left_out.iter().map(|(path, reason)| (path.to_string_lossy().into(), *reason));
        (record.base, record.exclude, record.left_out) =
            (Some(snapshot.checkpoint.clone()), policy.exclude.clone(), left_out.collect());
        store.save_record(&record, None)?;
        store.renew(policy.keep)?;
        store::keep_reserve(state);
        if !store.has_unsynced() {
            store.set_head(copy.as_deref(), &snapshot.checkpoint)?;
        }
        let room = policy.max_bytes - snapshot.bytes;
        let tracker = Tracker::new(
            site,
            record,
            journal,
            snapshot.checkpoint.clone(),
            room,
            policy.max_bytes,
        );
        Ok(Tracking { tracker, unsynced: Some(snapshot.checkpoint), last_writer: None })
    }

    /// The thread's work. It sleeps while the command is changing nothing.
    fn work(&self) {
        let start = Instant::now();
        while !self.is_hurried.load(SeqCst) && start.elapsed() < START_DELAY {
            thread::park_timeout(START_DELAY.saturating_sub(start.elapsed()));
        }
        let mut phase = lock(&self.phase);
        let mut outcome = self.tracking(&mut phase).map(|_| false);
        *lock(&self.first_is_over.0) = true;
        self.first_is_over.1.notify_all();
        loop {
            // The error is noted under the lock, so that a call that waits for the lock finds it.
            let Ok(has_work) = outcome.map_err(|error| self.failure.set(Arc::new(error))) else {
                return;
            };
            drop(phase);
            if !has_work {
                launcher::allocator::trim();
                thread::park();
            }
            self.sync_first_checkpoint();
            thread::sleep(SETTLE_TIME);
            phase = lock(&self.phase);
            let is_held = lock(&self.held_since).is_some();
            outcome = self
                .tracking(&mut phase)
                .and_then(|tracking| Ok(is_held || tracking.tracker.tick()?));
        }
    }

    /// Once the command writes, the checkpoint may be the only copy of a file. The command does not wait
    /// for the disk.
    fn sync_first_checkpoint(&self) {
        let mut phase = lock(&self.phase);
        let Phase::Tracking(tracking) = &mut *phase else { return };
        if !self.has_written() {
            return;
        }
        let (Some(first), store) = (tracking.unsynced.take(), tracking.tracker.site.store.clone())
        else {
            return;
        };
        drop(phase);
        let needs_head = store.has_unsynced();
        if store.sync().is_ok() && needs_head && matches!(*lock(&self.phase), Phase::Tracking(_)) {
            let _ = store.set_head(self.settings.copy.as_deref(), &first);
        }
        store.tidy();
        self.is_hurried.store(false, SeqCst);
    }

    /// Shells and many other programs open `/dev/null` or `/dev/tty` for writing as they start. The
    /// supervisor opens those itself, so that the command cannot swap the path for another.
    fn open_device(&self, call: &FileCall) -> Option<Answer> {
        let Request::Open { flags, .. } = call.request else { return None };
        let path = &call.target.path;
        let is_same_device = path == Path::new("/dev/null")
            || path == Path::new("/dev/tty") && call.shares_our_terminal();
        if !is_same_device
            || call.program.has_own_landlock
            || flags.intersects(OFlag::O_EXCL | OFlag::O_DIRECTORY | OFlag::O_PATH)
        {
            return None;
        }
        let flags = flags & (OFlag::O_ACCMODE | OFlag::O_APPEND | OFlag::O_NONBLOCK)
            | OFlag::O_NOCTTY
            | OFlag::O_CLOEXEC;
        let opened: nix::Result<OwnedFd> =
            openat(self.file_system.root(), path.strip_prefix("/").ok()?, flags, Mode::empty());
        Some(opened.map_or_else(Answer::Fail, Answer::File))
    }

    /// Lists a program that writes, and the programs that started it, as commands of the step.
    fn note_writer(
        &self,
        Tracking { tracker, last_writer, .. }: &mut Tracking,
        program: &Arc<Program>,
    ) -> Result<()> {
        let spell = tracker.spell_number();
        let is_noted = last_writer
            .as_ref()
            .is_some_and(|(last, then)| Arc::ptr_eq(last, program) && *then == spell);
        if is_noted || !tracker.takes_commands() {
            return Ok(());
        }
        *last_writer = Some((program.clone(), spell));
        // The run's own command started them all, so it is listed only if it writes itself.
        let starters = std::iter::successors(program.started_by.as_ref(), |starter| {
            starter.started_by.as_ref()
        });
        let mut programs = Vec::from_iter(starters.filter(|starter| starter.started_by.is_some()));
        programs.reverse();
        programs.into_iter().chain([program]).try_for_each(|program| {
            let has_arguments = self.settings.keeps_arguments && !program.arguments.is_empty();
            let words = if has_arguments {
                &program.arguments[..]
            } else {
                std::slice::from_ref(&program.name)
            };
            tracker.note_command(self.command_line(words))
        })
    }

    fn command_line(&self, words: &[String]) -> String {
        let mut words = words.to_vec();
        words.iter_mut().for_each(&self.settings.redact);
        truncate_chars(shell_words(&words), MAX_COMMAND_CHARS)
    }
}
