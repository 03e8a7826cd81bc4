//! Gives stand-ins to the files that no call has asked for yet.
//!
//! An ordinary program meets the mediator before it reaches a file. A hostile one can change a path
//! after the mediator has read it, and then only a mount is in its way. So a thread walks the tree
//! once the command has started, and from then on follows the changes that inotify reports.

use std::ffi::OsStr;
use std::fs::FileType;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use common::{lock, paths};
use launcher::Unprivileged;
use launcher::observe::Interest;
use nix::sys::epoll::EpollEvent;
use policy::RunSpec;

use super::error::{MediatorError, Result, only_fatal};
use super::files::Files;
use super::interest::Names;
use super::look::Seen;
use crate::git::Repositories;
use crate::git::referenced;
use crate::key_files::{Step, Walk};
use crate::tree::Tree;

/// How much is searched before the command starts, in the directories that it starts in.
const MAX_ENTRIES_AT_START: usize = 200;
/// A short run waits for this much of the walk, so that in a small project its count is complete.
const MIN_ENTRIES_AT_END: usize = 1000;
/// Entering a directory takes about as long as this many entries do.
const ENTRIES_PER_DIRECTORY: usize = 15;
/// Events gather for this long, so that a build does not wake the thread for each file.
const BATCH_INTERVAL: Duration = Duration::from_millis(10);
const TICK_IN_MILLISECONDS: u16 = 250;
/// The walk of an ordinary project ends within this time. A longer one goes on in slices, with pauses
/// that leave nine tenths of a core to the command.
const FULL_SPEED_TIME: Duration = Duration::from_millis(100);
const WALK_SLICE: Duration = Duration::from_millis(2);
const PAUSE_PER_SLICE: u32 = 9;
/// A tree that is too large to watch is walked again, for at most a fiftieth of the time.
const PAUSE_PER_WALK: u32 = 50;
const MIN_PAUSE: Duration = Duration::from_secs(10);

/// The progress of the walk. Its lock is taken before that of [`Files`].
pub(super) struct Index {
    tree: Arc<Tree>,
    names: Arc<Names>,
    tops: Vec<PathBuf>,
    walk: Walk,
    entry_count: usize,
    is_finished: bool,
}

/// The body of the index's thread.
pub(super) fn keep(
    index: &Mutex<Index>,
    files: &Mutex<Files>,
    is_ending: &AtomicBool,
) -> std::result::Result<(), MediatorError> {
    let waiter =
        lock(files).watches.waiter().map_err(|cause| MediatorError::NoInotify { cause })?;
    let (mut busy, mut next_walk) = (Duration::ZERO, None);
    loop {
        let began = Instant::now();
        let mut is_walking = true;
        while is_walking
            && (busy + began.elapsed() < FULL_SPEED_TIME || began.elapsed() < WALK_SLICE)
        {
            if is_ending.load(Ordering::Relaxed) {
                return Ok(());
            }
            is_walking = lock(index).step(files)?;
        }
        busy += began.elapsed();
        if is_walking {
            std::thread::sleep(began.elapsed().min(2 * WALK_SLICE) * PAUSE_PER_SLICE);
        } else {
            next_walk.get_or_insert(Instant::now() + MIN_PAUSE.max(busy * PAUSE_PER_WALK));
            let _ = waiter.wait(&mut [EpollEvent::empty()], TICK_IN_MILLISECONDS);
            std::thread::sleep(BATCH_INTERVAL);
        }

        let mut index = lock(index);
        if index.is_finished {
            return Ok(());
        }
        index.follow_events(files)?;
        if next_walk.is_some_and(|due| due <= Instant::now()) {
            if std::mem::take(&mut lock(files).watches.is_incomplete) {
                index.restart();
            }
            (busy, next_walk) = (Duration::ZERO, None);
        }
    }
}

/// Ends the index's work.
pub(super) fn finish(index: &Mutex<Index>, files: &Mutex<Files>) {
    let mut index = lock(index);
    while index.entry_count < MIN_ENTRIES_AT_END && index.step(files).unwrap_or(false) {}
    index.is_finished = true;
}

impl Index {
    /// Goes on to the next entry. Returns false at the end of the walk.
    pub fn step(&mut self, files: &Mutex<Files>) -> std::result::Result<bool, MediatorError> {
        // A few entries at a time, so that the end of the run need not wait for the lock.
        for _ in 0..16 {
            let Some(step) = self.walk.next(&self.tree).filter(|_| !self.is_finished) else {
                return Ok(false);
            };
            self.entry_count +=
                if let Step::Directory(..) = step { ENTRIES_PER_DIRECTORY } else { 1 };
            if let Step::Entry(name, _) = &step {
                self.names.add_if_of_setup(|| Some(self.walk.path_of(name)));
            }
            if !matches!(&step, Step::Entry(name, _) if !is_worth_a_look(&self.names, name)) {
                let _unprivileged = Unprivileged::enter();
                only_fatal(lock(files).take_step(&self.walk, step))?;
            }
        }
        Ok(true)
    }

    fn restart(&mut self) {
        self.tops.iter().for_each(|top| self.walk.add(top.clone()));
    }

    fn follow_events(&mut self, files: &Mutex<Files>) -> std::result::Result<(), MediatorError> {
        let _unprivileged = Unprivileged::enter();
        let changes = {
            let files = &mut *lock(files);
            files.watches.read_events();
            files.finish_writes(false);
            std::mem::take(&mut files.watches.waiting)
        };
        for changed in changes {
            self.names.add_if_of_setup(|| lock(files).watches.path_of(&changed));
            if self.is_finished
                || !changed.is_directory && !is_worth_a_look(&self.names, &changed.name)
            {
                continue;
            }
            let files = &mut *lock(files);
            let Some(path) = files.watches.path_of(&changed) else { continue };
            if changed.is_directory && files.scope.covers(&self.tree, &path) {
                self.walk.add(path.clone());
            }
            only_fatal(files.examine(&path, None))?;
        }
        Ok(())
    }
}

impl Files {
    /// Protects what is known without a walk: the repositories at the top, the key files of earlier
    /// runs, and the directories that the command starts in.
    pub(super) fn prepare(
        &mut self,
        spec: &RunSpec,
        repositories: &Repositories,
    ) -> std::result::Result<Index, MediatorError> {
        let _unprivileged = Unprivileged::enter();
        for path in &repositories.directories {
            only_fatal(
                self.tree
                    .find(path)
                    .map_err(Into::into)
                    .and_then(|found| self.adopt(path, found, false)),
            )?;
        }
        for path in &repositories.worktrees {
            only_fatal(self.look(&path.join("config.worktree")))?;
        }
        only_fatal(repositories.pointers.iter().try_for_each(|path| self.note_pointer(path)))?;
        only_fatal(
            self.protect_referenced(Path::new("/"), referenced::of_user(&self.git.user_config)),
        )?;
        for path in &repositories.checkouts {
            only_fatal(self.check_directories(path))?;
        }
        self.load_known();
        for source in spec.policy().dotenv_sources() {
            self.remember(source, Path::new("/.env"));
        }
        // No walk comes to a file of an agent's set-up that is mounted by itself.
        let single_files = self.view.setup_roots.iter().filter(|root| root.is_file());
        for path in Vec::from_iter(self.known.keys().chain(single_files).cloned()) {
            only_fatal(self.look(&path))?;
        }

        let (tops, mut walk) = (self.scope.tops(&self.tree), Walk::default());
        let way_down =
            spec.project().directory.ancestors().filter(|path| self.scope.covers(&self.tree, path));
        let first =
            std::collections::BTreeSet::from_iter(way_down.chain(
                tops.iter().map(PathBuf::as_path).filter(|top| !self.scope.is_of_setup(top)),
            ));
        first.into_iter().for_each(|directory| walk.add_levels(directory.into(), 1));
        only_fatal(self.search(&mut walk, MAX_ENTRIES_AT_START))?;

        let (tree, names) = (self.tree.clone(), self.names.clone());
        let mut index =
            Index { tree, names, tops, walk: Walk::default(), entry_count: 0, is_finished: false };
        index.restart();
        Ok(index)
    }

    /// Goes through a walk at once, as far as `max_entries`.
    pub(super) fn search(&mut self, walk: &mut Walk, max_entries: usize) -> Result<()> {
        for _ in 0..max_entries {
            match walk.next(&self.tree) {
                Some(Step::Directory(..)) => {}
                Some(step) => only_fatal(self.take_step(walk, step))?,
                None => break,
            }
        }
        Ok(())
    }

    fn take_step(&mut self, walk: &Walk, step: Step) -> Result<()> {
        match step {
            Step::Directory(path, directory) => {
                self.watches.add_directory(&path, &directory, false)
            }
            Step::Entry(name, kind) if is_worth_a_look(&self.names, &name) => {
                self.examine(&walk.path_of(&name), Some(kind))?;
            }
            Step::Entry(..) => {}
        }
        Ok(())
    }

    /// Does for one entry what a call on it would bring about.
    fn examine(&mut self, path: &Path, kind: Option<FileType>) -> Result<()> {
        let directory = path.parent().unwrap_or(path);
        if path.ends_with(".git") || path.ends_with("HEAD") || path.ends_with("config") {
            self.check_directories(directory)?;
        }
        if kind.is_none_or(|kind| kind.is_symlink()) && self.kind_of(path).is_some() {
            let target = paths::resolve(path)?.real;
            if target != path {
                self.note_link(path, &target);
                return self.look(&target).map(drop);
            }
        }
        if let Seen::Missing(..) | Seen::Unmasked(_) = self.look(path)? {
            self.retire_at(path);
        }
        Ok(())
    }
}

fn is_worth_a_look(names: &Names, name: &OsStr) -> bool {
    name == ".git" || name == "HEAD" || names.in_name(name)
}
