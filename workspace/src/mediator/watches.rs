//! The mediator's inotify watches: on directories for the index, and on the key files that the
//! command has open for writing.

use std::collections::{HashMap, VecDeque};
use std::ffi::OsString;
use std::fs::Metadata;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, WatchDescriptor};
use secrets::keyfile::Kind;

use crate::tree::{CLOCK_TICK, Handle, Identity};

/// All programs of a user share one limit on watches, and editors need many. So beyond this number,
/// only the directories with stand-ins are watched.
const MAX_DIRECTORIES: usize = 2048;
/// With more events waiting than this, they are dropped and the tree is walked again.
const MAX_WAITING_EVENTS: usize = 20_000;

/// Each costs a descriptor. A file that is written beyond this number counts as the host's.
const MAX_WRITES: usize = 128;
const MAX_JUST_WRITTEN: usize = 32;
/// See [`Write::can_be_own`].
const MAX_APPEND_TIME: Duration = Duration::from_secs(1);

pub(super) struct Watches {
    /// `None` once the run has ended.
    pub inotify: Option<Inotify>,
    directories: HashMap<WatchDescriptor, PathBuf>,
    /// Whether some directory has no watch, or some event was lost.
    pub is_incomplete: bool,
    /// The entries that have come, changed or gone, for the index.
    pub waiting: VecDeque<Changed>,
    writes: Vec<Write>,
    /// The latest files that the command has finished writing, as they were then.
    just_written: VecDeque<Metadata>,
    /// The latest opens for writing that were left to the kernel, and so have no watch.
    expected: VecDeque<(PathBuf, SystemTime)>,
}

/// An entry of a watched directory that needs another look.
pub(super) struct Changed {
    pub directory: WatchDescriptor,
    pub name: OsString,
    pub is_directory: bool,
}

/// A key file that the command has opened for writing.
pub(super) struct Write {
    pub file: Handle,
    pub path: PathBuf,
    pub kind: Kind,
    watch: WatchDescriptor,
    began: SystemTime,
    /// Whether the command appends to a file that had no key.
    appends: bool,
    progress: Progress,
}

#[derive(Clone, Copy, PartialEq)]
enum Progress {
    Open,
    Closed,
    /// It was written again after the command had closed it, so the host has done that.
    WrittenByHost,
}

impl Write {
    /// inotify does not say who writes. The longer a program keeps such a file open, the likelier
    /// it is that the user has added a key meanwhile.
    pub fn can_be_own(&self) -> bool {
        let last_write = self.file.metadata.modified().unwrap_or(self.began);
        !self.appends || last_write < self.began + MAX_APPEND_TIME
    }
}

impl Watches {
    pub fn new() -> nix::Result<Self> {
        let inotify = Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK)?;
        let (directories, waiting, writes, just_written, expected) = Default::default();
        Ok(Self {
            inotify: Some(inotify),
            directories,
            is_incomplete: false,
            waiting,
            writes,
            just_written,
            expected,
        })
    }

    /// Watches a directory, if there is room for it or it `has_stand_in`.
    pub fn add_directory(&mut self, path: &Path, directory: &Handle, has_stand_in: bool) {
        let events = AddWatchFlags::IN_CREATE
            | AddWatchFlags::IN_MOVED_TO
            | AddWatchFlags::IN_CLOSE_WRITE
            | AddWatchFlags::IN_DELETE
            | AddWatchFlags::IN_ONLYDIR;
        let has_room = has_stand_in || self.directories.len() < MAX_DIRECTORIES;
        match has_room.then(|| self.add(directory, events)).flatten() {
            Some(watch) => drop(self.directories.insert(watch, path.into())),
            None => self.is_incomplete = true,
        }
    }

    /// Something to wait on for events. Unlike `poll`, it does not keep the inotify instance open, so
    /// a waiting thread cannot be left with the slow last close.
    pub fn waiter(&self) -> nix::Result<Epoll> {
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        let readable = EpollEvent::new(EpollFlags::EPOLLIN, 0);
        self.inotify.iter().try_for_each(|inotify| epoll.add(inotify, readable))?;
        Ok(epoll)
    }

    pub fn path_of(&self, changed: &Changed) -> Option<PathBuf> {
        Some(self.directories.get(&changed.directory)?.join(&changed.name))
    }

    /// Notes that the command is about to get `file` for writing.
    pub fn begin_write(&mut self, file: Handle, path: &Path, kind: Kind, appends: bool) {
        self.writes.retain(|write| write.file.identity() != file.identity());
        if self.writes.len() >= MAX_WRITES {
            let spare = self
                .writes
                .iter()
                .find(|write| write.kind.is_common_name() && !kind.is_common_name());
            let Some(Ok(spare)) = spare.map(|write| write.file.try_clone()) else { return };
            self.end_write(&spare);
        }
        let events = AddWatchFlags::IN_MODIFY | AddWatchFlags::IN_CLOSE_WRITE;
        let watch = self.add(&file, events).or_else(|| {
            // The user's limit is reached, and the index can do without one of its watches.
            let (spare, _) = self.directories.extract_if(|_, _| true).next()?;
            self.is_incomplete = true;
            self.inotify.as_ref()?.rm_watch(spare).ok()?;
            self.add(&file, events)
        });
        let (path, began, progress) = (path.into(), SystemTime::now(), Progress::Open);
        self.writes.extend(watch.map(|watch| Write {
            file,
            path,
            kind,
            watch,
            began,
            appends,
            progress,
        }));
    }

    /// Notes that the kernel is about to open `path` for the command, for writing.
    pub fn expect_write(&mut self, path: &Path) {
        self.expected.push_front((path.into(), SystemTime::now()));
        self.expected.truncate(MAX_WRITES);
    }

    /// Whether the latest change to `file` has come right after such an open.
    pub fn was_write_expected(&self, path: &Path, file: &Handle) -> bool {
        self.expected.iter().any(|(expected, time)| {
            expected == path
                && (*time - CLOCK_TICK..*time + MAX_APPEND_TIME).contains(&file.changed_at())
        })
    }

    /// Whether the latest change to `file` is the command's.
    pub fn was_just_written(&self, file: &Handle) -> bool {
        self.just_written.iter().any(|then| file.has_version(then))
    }

    pub fn is_being_written(&self, file: Identity) -> bool {
        self.writes.iter().any(|write| write.file.identity() == file)
    }

    /// Returns a copy of a write that the command has finished. Follow it with [`Self::end_write`].
    pub fn next_finished_write(&mut self, has_run_ended: bool) -> Option<Write> {
        if self.writes.is_empty() {
            return None;
        }
        self.read_events();
        let write =
            self.writes.iter().find(|write| has_run_ended || write.progress != Progress::Open)?;
        Some(Write { file: write.file.try_clone().ok()?, path: write.path.clone(), ..*write })
    }

    /// Whether the host has left the file alone since the command closed it.
    pub fn is_undisturbed(&mut self, file: Identity) -> bool {
        self.read_events();
        let mut writes = self.writes.iter().filter(|write| write.file.identity() == file);
        writes.all(|write| write.progress != Progress::WrittenByHost)
    }

    pub fn end_write(&mut self, file: &Handle) {
        for write in self.writes.extract_if(.., |write| write.file.identity() == file.identity()) {
            let _ = self.inotify.as_ref().map(|inotify| inotify.rm_watch(write.watch));
            if write.progress == Progress::Closed {
                self.just_written.push_front(file.metadata.clone());
            }
        }
        self.just_written.truncate(MAX_JUST_WRITTEN);
    }

    /// Takes all events from the kernel. Does not block.
    pub fn read_events(&mut self) {
        let Some(inotify) = &self.inotify else { return };
        for event in std::iter::from_fn(|| inotify.read_events().ok()).flatten() {
            if event.mask.contains(AddWatchFlags::IN_Q_OVERFLOW) {
                self.is_incomplete = true;
                // The event of a close may be among those that were lost.
                let open = self.writes.iter_mut().filter(|write| write.progress == Progress::Open);
                open.for_each(|write| write.progress = Progress::Closed);
            } else if event.mask.contains(AddWatchFlags::IN_IGNORED) {
                self.directories.remove(&event.wd);
            } else if let Some(name) = event.name {
                let is_directory = event.mask.contains(AddWatchFlags::IN_ISDIR);
                self.is_incomplete |= self.waiting.len() >= MAX_WAITING_EVENTS;
                self.waiting.truncate(MAX_WAITING_EVENTS);
                self.waiting.push_back(Changed { directory: event.wd, name, is_directory });
            } else if let Some(write) = self.writes.iter_mut().find(|w| w.watch == event.wd) {
                write.progress =
                    match (write.progress, event.mask.contains(AddWatchFlags::IN_MODIFY)) {
                        (Progress::Open, true) => Progress::Open,
                        (Progress::Open | Progress::Closed, false) => Progress::Closed,
                        _ => Progress::WrittenByHost,
                    };
            }
        }
    }

    fn add(&self, entry: &Handle, events: AddWatchFlags) -> Option<WatchDescriptor> {
        self.inotify.as_ref()?.add_watch(&entry.proc_path(), events).ok()
    }
}
