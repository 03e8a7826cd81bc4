//! The mediator answers the command's system calls on key files and on git's config and hooks.
//!
//! A mount can only cover a file that exists, and it vanishes when the host replaces that file. So
//! the kernel holds each call on a path until the mediator has looked at it. If the file needs a
//! *stand-in*, which is a private copy mounted over it, the mediator makes one then and there. A
//! thread that keeps an *index* of the tree does the same for the files that nobody has asked for.
//!
//! Read the files in this order:
//!
//! | File | Its job |
//! |---|---|
//! | `files.rs` | The state that all the others share |
//! | `interest.rs` | Lets most reading calls pass, by the last name of their path |
//! | `look.rs` | Says what is at a path, and whether it needs a stand-in |
//! | `stand_in.rs` | Makes stand-ins, and keeps them up to date |
//! | `answer.rs` | Answers each kind of call |
//! | `open.rs`, `remove.rs`, `rename.rs` | The calls that take more than a few lines |
//! | `repositories.rs`, `git_calls.rs` | Finds repositories; the answers that only git gets |
//! | `pointers.rs` | Checks the files that lead git from a checkout to its repository |
//! | `index.rs`, `watches.rs` | The thread, and its inotify watches |
//! | `outcome.rs` | What is saved and reported at the end |

mod answer;
mod error;
mod files;
mod git_calls;
mod index;
mod interest;
mod look;
mod notice;
mod open;
mod outcome;
mod pointers;
mod remove;
mod rename;
mod repositories;
mod stand_in;
mod watches;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;

use common::lock;
use launcher::FileSystem;
use launcher::observe::{FileCall, Interest};
use policy::RunSpec;

use crate::dotenv::EnvFiles;
use crate::protections::Protections;
use crate::view::View;
use files::Files;
use index::Index;
use interest::Names;

pub use answer::{Decision, Logging};
pub use error::MediatorError;
pub use notice::FileNotice;
pub use outcome::{ChangeKind, Outcome, PrivateChange};

/// Protects the key files and the repositories of one run.
pub struct Mediator {
    files: Mutex<Files>,
    names: Arc<Names>,
    index: Mutex<Index>,
    /// Tells the index's thread to stop. Waiting for its lock could take as long as its walk.
    is_ending: AtomicBool,
    /// Why the index's thread has ended, if it has failed.
    failure: OnceLock<Arc<MediatorError>>,
}

impl Mediator {
    /// Makes the stand-ins that can be known without a walk of the tree. Call it before the command
    /// starts.
    pub fn new(
        spec: &RunSpec,
        view: Arc<View>,
        protections: &Protections,
        file_system: Arc<FileSystem>,
        env_files: Arc<EnvFiles>,
    ) -> Result<Arc<Self>, MediatorError> {
        let mut files = Files::new(spec, view, protections, file_system, env_files)?;
        let index = files.prepare(spec, &protections.repositories)?;
        let names = files.names.clone();
        Ok(Arc::new(Self {
            files: files.into(),
            names,
            index: index.into(),
            is_ending: AtomicBool::new(false),
            failure: OnceLock::new(),
        }))
    }

    /// Walks the whole tree now. A run needs this only if it must rely on the mounts alone.
    pub fn index_everything(&self) -> Result<(), MediatorError> {
        while lock(&self.index).step(&self.files)? {}
        Ok(())
    }

    /// Starts the thread that keeps the index. It lasts until [`Mediator::finish`].
    pub fn start_index(self: &Arc<Self>) -> Result<(), MediatorError> {
        let mediator = self.clone();
        let keep_index = move || {
            if let Err(error) = index::keep(&mediator.index, &mediator.files, &mediator.is_ending) {
                let _ = mediator.failure.set(Arc::new(error));
            }
        };
        thread::Builder::new()
            .spawn(keep_index)
            .map(drop)
            .map_err(|cause| MediatorError::Thread { cause })
    }

    /// Picks the calls that the mediator must see.
    pub fn interest(&self) -> &dyn Interest {
        &*self.names
    }

    /// Decides on a held call. An error means that a file cannot be protected, and must stop the run.
    pub fn decide(&self, call: &FileCall) -> Result<Decision, MediatorError> {
        lock(&self.files).decide(call)
    }

    /// Fails if the index can no longer be kept.
    pub fn check(&self) -> Result<(), Arc<MediatorError>> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    /// Masks every key file anew, after a change to the run's secrets.
    pub fn refresh(&self) -> Result<(), MediatorError> {
        lock(&self.files).refresh_all()
    }

    /// Saves the command's private changes, and sums up. Call it when no process is left inside.
    pub fn finish(&self) -> Outcome {
        self.is_ending.store(true, Ordering::Relaxed);
        index::finish(&self.index, &self.files);
        lock(&self.files).finish()
    }
}
