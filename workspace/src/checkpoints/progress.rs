//! Counts long work, reports it while somebody waits for it, and lets another thread cancel it.

use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use common::lock;

use super::error::{CheckpointError, Result};

/// Shorter work is not reported.
const FIRST_REPORT_DELAY: Duration = Duration::from_millis(700);
const REPORT_INTERVAL: Duration = Duration::from_millis(100);

/// Gets the state of long work about ten times a second, and `None` when that work is over.
pub type OnProgress = fn(Option<Work>);

/// How far some long work has come.
#[derive(Clone, Copy)]
pub struct Work {
    /// What is being done.
    pub task: Task,
    /// How many files are done.
    pub files: u64,
    /// How many bytes are done.
    pub bytes: u64,
    /// How many bytes there are in all, if that is known.
    pub total_bytes: Option<u64>,
}

/// The kinds of long work.
#[derive(Clone, Copy, PartialEq)]
pub enum Task {
    /// Making a checkpoint.
    Saving,
    /// Making a private copy.
    Copying,
    /// Writing files to the workspace.
    Restoring,
}

pub(super) struct Progress {
    on_progress: OnProgress,
    files: AtomicU64,
    bytes: AtomicU64,
    /// 0 if it is not known.
    total_bytes: AtomicU64,
    is_cancelled: AtomicBool,
    wait: Mutex<Option<Wait>>,
}

struct Wait {
    task: Task,
    next_report: Instant,
    was_reported: bool,
}

/// Somebody waits for the work until this is dropped.
pub(super) struct Waiting<'a>(&'a Progress);

impl Progress {
    pub fn new(on_progress: OnProgress) -> Self {
        let (files, bytes, total_bytes, is_cancelled, wait) = Default::default();
        Self { on_progress, files, bytes, total_bytes, is_cancelled, wait }
    }

    pub fn wait_for(&self, task: Task) -> Waiting<'_> {
        let next_report = Instant::now() + FIRST_REPORT_DELAY;
        *lock(&self.wait) = Some(Wait { task, next_report, was_reported: false });
        Waiting(self)
    }

    /// Begins to count anew.
    pub fn restart(&self, total_bytes: Option<u64>) {
        self.files.store(0, Relaxed);
        self.bytes.store(0, Relaxed);
        self.total_bytes.store(total_bytes.unwrap_or(0), Relaxed);
    }

    /// Counts work that is done. It fails if the work has been cancelled.
    pub fn advance(&self, files: u64, bytes: u64) -> Result<()> {
        let files = self.files.fetch_add(files, Relaxed) + files;
        let bytes = self.bytes.fetch_add(bytes, Relaxed).saturating_add(bytes);
        if let Ok(mut wait) = self.wait.try_lock()
            && let Some(wait) = wait.as_mut().filter(|wait| wait.next_report <= Instant::now())
        {
            (wait.next_report, wait.was_reported) = (Instant::now() + REPORT_INTERVAL, true);
            let total_bytes = Some(self.total_bytes.load(Relaxed)).filter(|total| *total > 0);
            (self.on_progress)(Some(Work { task: wait.task, files, bytes, total_bytes }));
        }
        if self.is_cancelled.load(Relaxed) { Err(CheckpointError::Cancelled) } else { Ok(()) }
    }

    /// Goes on reporting during `work`, which counts nothing itself.
    pub fn during(&self, work: impl FnOnce()) {
        let (working, ended) = mpsc::channel::<()>();
        thread::scope(|scope| {
            // Without this thread, the work is done all the same.
            let _ = thread::Builder::new().spawn_scoped(scope, move || {
                while ended.recv_timeout(REPORT_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                    let _ = self.advance(0, 0);
                }
            });
            work();
            drop(working);
        });
    }

    pub fn set_cancelled(&self, is_cancelled: bool) {
        self.is_cancelled.store(is_cancelled, Relaxed);
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        if lock(&self.0.wait).take().is_some_and(|wait| wait.was_reported) {
            (self.0.on_progress)(None);
        }
    }
}
