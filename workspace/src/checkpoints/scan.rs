//! Reads a tree from the disk into the store.
//!
//! The previous checkpoint serves as a cache, as the index does for git. A file whose status is
//! unchanged is not read, and a directory whose status is unchanged is not listed.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use common::lock;
use rayon::prelude::*;
use rustix::fs::{FileType, Stat, fstat, readlinkat};
use rustix::io::Errno;
use secrets::keyfile;

use super::disk::{self, Directory, Root, file_type, if_present, is_out_of_reach};
use super::entry::{self, Checkpoint, Entry, Hash, LeftOut, Listing, Node, Status};
use super::error::{CheckpointError, Result, unreadable};
use super::exclusions::Exclusions;
use super::paths::{LINKED_REPOSITORY, shown};
use super::progress::Progress;
use super::store::{LARGE_BYTES, SEAL_BYTES, Store, copy_content};

const MAX_DEPTH: usize = 256;
/// The kernel takes no path of 4,096 bytes or more.
const MAX_PATH_BYTES: usize = 4000;
const MAX_THREADS: usize = 8;
/// A thread that waits for others takes on more directories, each with a depth of its own.
const STACK_BYTES: usize = 64 << 20;
/// How often an entry is looked at again, if something else keeps taking its place.
const MAX_ATTEMPTS: usize = 100;
/// About what the store spends on an entry besides its content.
const ENTRY_BYTES: u64 = 200;
const MAX_KEY_FILE_BYTES: u64 = 16 << 20;
const MAX_LEFT_OUT: usize = 100;

/// The latest state of the paths that have changed since a checkpoint. `None` is a removed entry.
pub(super) type Overlay = BTreeMap<PathBuf, Option<Entry>>;

/// What a scan does with contents that the store lacks.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Saving {
    /// It saves them all, or fails with `NoRoom`.
    All,
    /// The same, except for the files that an earlier scan had no room for.
    AllButKnown,
    /// It saves those that there is room for.
    IfRoom,
    /// It only measures them.
    Nothing,
}

pub(super) struct Scanner<'a> {
    pub store: &'a Store,
    pub exclusions: &'a Exclusions,
    pub progress: &'a Progress,
    pub overlay: &'a Overlay,
    pub saving: Saving,
    /// How many more bytes may be added to the store.
    pub room: &'a AtomicU64,
    /// Whether the store is taken to be empty, so that nothing is looked up in it.
    pub is_first: bool,
    pub found: Found,
}

/// What a scan has come across.
#[derive(Default)]
pub(super) struct Found {
    /// The size of all that is covered, by the first name of its path.
    pub bytes: Mutex<BTreeMap<PathBuf, u64>>,
    pub left_out: Mutex<Vec<(PathBuf, LeftOut)>>,
}

impl Found {
    pub fn total_bytes(&self) -> u64 {
        lock(&self.bytes).values().fold(0, |sum, bytes| sum.saturating_add(*bytes))
    }
}

impl Scanner<'_> {
    /// Scans all of a root.
    pub fn root(&self, root: &Root, previous: Option<&Checkpoint>) -> Result<Checkpoint> {
        let top = |path: &str| {
            self.top(root, path.as_ref(), previous.and_then(|old| old.top_of(path.as_ref())))
        };
        let files = top("")?;
        let repository = root.has_repository().then(|| top(LINKED_REPOSITORY)).transpose()?;
        Ok(Checkpoint { files, repository })
    }

    /// Scans a top directory, on several threads.
    fn top(&self, root: &Root, path: &Path, previous: Option<&Entry>) -> Result<Entry> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let directory = root.directory(path, disk::READ).map_err(unreadable(path))?;
        let scan = || self.directory(&directory, path, previous);
        let pool = rayon::ThreadPoolBuilder::new().num_threads(cores.min(MAX_THREADS));
        let scanned = pool
            .stack_size(STACK_BYTES)
            .build_scoped(|thread| thread.run(), |pool| pool.install(scan));
        // The user's limit on processes may allow no further thread.
        let entry = scanned.unwrap_or_else(|_| scan())?;
        if entry.is_directory() { Ok(entry) } else { Err(unreadable(path)(Errno::ACCESS)) }
    }

    /// Scans one entry of `parent`, with all that is under it.
    pub fn entry(
        &self,
        parent: &Directory,
        path: &Path,
        previous: Option<&Entry>,
    ) -> Result<Option<Entry>> {
        let name = path.file_name().unwrap_or_default();
        for _ in 0..MAX_ATTEMPTS {
            let scanned = match parent.stat_of(name) {
                Ok(None) => return Ok(None),
                Ok(Some(stat)) => self.existing(parent, path, &stat, previous),
                Err(errno) => Err(unreadable(path)(errno)),
            };
            let entry = match scanned {
                Ok(None) => continue,
                Ok(Some(entry)) => entry,
                Err(CheckpointError::Unreadable { cause, .. })
                    if Errno::from_io_error(&cause).is_some_and(is_out_of_reach) =>
                {
                    Entry::left_out(LeftOut::Unreadable)
                }
                Err(error) => return Err(error),
            };
            if let Some(reason) = entry.left_out_as().filter(|_| !path.ends_with("__pycache__")) {
                let mut left_out = lock(&self.found.left_out);
                let has_room = left_out.len() < MAX_LEFT_OUT;
                left_out.extend(has_room.then(|| (shown(path).to_owned(), reason)));
            }
            return Ok(Some(entry));
        }
        Err(unreadable(path)(Errno::BUSY))
    }

    /// Like [`Scanner::entry`], but it does not look into a directory.
    pub fn shallow(
        &self,
        root: &Root,
        path: &Path,
        previous: Option<&Entry>,
    ) -> Result<Option<Entry>> {
        match root.stat(path) {
            Ok(None) => Ok(None),
            Ok(Some(stat)) if file_type(&stat) == FileType::Directory => {
                Ok(Some(Entry::new(Node::Directory(Hash::default()), &stat)))
            }
            Ok(Some(_)) => {
                let parent = root.directory(path.parent().unwrap_or(path), disk::READ);
                self.entry(&parent.map_err(unreadable(path))?, path, previous)
            }
            Err(errno) if is_out_of_reach(errno) => Ok(Some(Entry::left_out(LeftOut::Unreadable))),
            Err(errno) => Err(unreadable(path)(errno)),
        }
    }

    /// Returns `None` if something else has taken the entry's place meanwhile.
    fn existing(
        &self,
        parent: &Directory,
        path: &Path,
        stat: &Stat,
        previous: Option<&Entry>,
    ) -> Result<Option<Entry>> {
        let (name, kind) = (path.file_name().unwrap_or_default(), file_type(stat));
        let is_directory = kind == FileType::Directory;
        if let Some(reason) = self.exclusions.by_path(path, is_directory) {
            return Ok(Some(Entry::left_out(reason)));
        } else if is_directory {
            if path.as_os_str().len() > MAX_PATH_BYTES - 256 || path.iter().count() > MAX_DEPTH {
                return Ok(Some(Entry::left_out(LeftOut::TooDeep)));
            }
            let directory = if_present(parent.child(name, disk::READ)).map_err(unreadable(path))?;
            return directory
                .map(|directory| self.directory(&directory, path, previous))
                .transpose();
        }
        let cached = self.overlay.get(path).map_or(previous, Option::as_ref);
        let is_usable = |cached: &&Entry| {
            cached.status.still_holds(&Status::of(stat))
                && (self.saving != Saving::All || !cached.is_unsaved())
        };
        if let Some(cached) = cached.filter(is_usable) {
            return Ok(Some(cached.clone()));
        }
        let node = match kind {
            FileType::RegularFile => return self.file(parent, path, stat),
            FileType::Symlink => match readlinkat(parent, name, Vec::new()) {
                Err(Errno::NOENT | Errno::INVAL) => return Ok(None),
                text => Node::Link(text.map_err(unreadable(path))?.into_bytes()),
            },
            FileType::Fifo => Node::Pipe,
            FileType::Socket => Node::Socket,
            _ => return Ok(Some(Entry::left_out(LeftOut::Device))),
        };
        Ok(Some(Entry::new(node, stat)))
    }

    fn directory(
        &self,
        directory: &Directory,
        path: &Path,
        previous: Option<&Entry>,
    ) -> Result<Entry> {
        let (old, status) = (self.store.listing(previous)?, Status::of(&directory.stat));
        let is_unchanged =
            previous.is_some_and(|entry| entry.is_directory() && entry.status.still_holds(&status));
        let names = match is_unchanged {
            true => old.iter().map(|(name, _)| name.clone()).collect(),
            false => if_present(directory.names()).map_err(unreadable(path))?.unwrap_or_default(),
        };
        if self.exclusions.by_content(directory, path, &names, !old.is_empty()) {
            return Ok(Entry::left_out(LeftOut::Rebuildable));
        }
        let scan = |name: Vec<u8>| {
            let text = OsStr::from_bytes(&name);
            let found = self.entry(directory, &path.join(text), entry::find(&old, text));
            found.map(|entry| entry.map(|entry| (name, entry))).transpose()
        };
        let listing: Listing = match rayon::current_thread_index() {
            Some(_) => names.into_par_iter().filter_map(scan).collect::<Result<_>>(),
            None => names.into_iter().filter_map(scan).collect(),
        }?;
        self.count(path, &listing)?;
        let hash = match previous.and_then(Entry::listing) {
            Some(hash) if listing == old => *hash,
            _ if self.saving == Saving::Nothing => Hash::default(),
            _ => self.store.put(postcard::to_stdvec(&listing)?)?,
        };
        Ok(Entry { status, ..Entry::new(Node::Directory(hash), &directory.stat) })
    }

    fn count(&self, path: &Path, listing: &Listing) -> Result<()> {
        let size = |entry: &Entry| entry.file_len().saturating_add(ENTRY_BYTES);
        let mut sizes = lock(&self.found.bytes);
        let mut add = |top: &OsStr, bytes| {
            let sum = sizes.entry(top.into()).or_default();
            *sum = sum.saturating_add(bytes);
        };
        match shown(path).iter().next() {
            Some(top) => add(
                top,
                listing.iter().fold(0, |sum: u64, (_, entry)| sum.saturating_add(size(entry))),
            ),
            None => {
                listing.iter().for_each(|(name, entry)| add(OsStr::from_bytes(name), size(entry)))
            }
        }
        drop(sizes);
        self.progress.advance(listing.len() as u64, 0)
    }

    fn file(&self, parent: &Directory, path: &Path, stat: &Stat) -> Result<Option<Entry>> {
        if self.saving == Saving::Nothing {
            self.progress.advance(0, 0)?;
            let len = stat.st_size as u64;
            // `room` counts down by what a real scan would have to read.
            let _ = self.room.try_update(Relaxed, Relaxed, |room| Some(room.saturating_sub(len)));
            return Ok(Some(Entry::new(Node::File { len, content: None }, stat)));
        }
        let Some(file) = self.open(parent, path)? else { return Ok(None) };
        let stat = fstat(&file).map_err(unreadable(path))?;
        if file_type(&stat) != FileType::RegularFile {
            return Ok(None);
        }
        // The status is taken before the content, so that a change in between is found next time.
        let entry = Entry::new(Node::Pipe, &stat);
        let len = entry.status.len;
        // Only the database is encrypted.
        let is_key_file = || {
            len < MAX_KEY_FILE_BYTES
                && keyfile::kind_of(path).is_some_and(|kind| !kind.is_common_name())
        };
        let saved = if len < LARGE_BYTES || is_key_file() {
            self.small(&file, path, len)
        } else {
            self.large(&file, path, len)
        };
        let node = match saved {
            Ok((hash, len)) => Node::File { len, content: Some(hash) },
            Err(CheckpointError::NoRoom(_) | CheckpointError::DiskFull)
                if self.saving == Saving::IfRoom =>
            {
                Node::File { len, content: None }
            }
            Err(error) => return Err(error),
        };
        Ok(Some(Entry { node, ..entry }))
    }

    /// A lease would let the command keep a file out of the checkpoint, so this waits until the kernel
    /// has broken it.
    fn open(&self, parent: &Directory, path: &Path) -> Result<Option<File>> {
        loop {
            match parent.open_file(path.file_name().unwrap_or_default()) {
                Err(Errno::WOULDBLOCK) => std::thread::sleep(Duration::from_millis(20)),
                Err(Errno::NXIO) => return Ok(None),
                opened => return if_present(opened).map_err(unreadable(path)),
            }
            self.progress.advance(0, 0)?;
        }
    }

    fn small(&self, file: &File, path: &Path, len: u64) -> Result<(Hash, u64)> {
        let mut bytes = Vec::with_capacity(len as usize + SEAL_BYTES);
        file.take(len).read_to_end(&mut bytes).map_err(unreadable(path))?;
        let (hash, len) = (blake3::hash(&bytes).into(), bytes.len() as u64);
        if self.is_first || !self.store.has_small(&hash)? {
            self.take_room(path, len, 0)?;
            self.store.put_hashed(hash, bytes)?;
        }
        self.progress.advance(0, len).map(|()| (hash, len))
    }

    fn large(&self, file: &File, path: &Path, len: u64) -> Result<(Hash, u64)> {
        // A file that was only moved or touched needs no copy.
        if !self.is_first && self.store.has_large_of_len(len) {
            let (hash, len) = copy_content(file, None, len, self.progress)?;
            if self.store.has_large(&hash, len) {
                return Ok((hash, len));
            }
        }
        // The last of the room is for source files.
        let spare = if self.saving == Saving::IfRoom { len / 8 } else { 0 };
        self.take_room(path, len, spare)?;
        self.store.put_large(file, len, self.progress)
    }

    fn take_room(&self, path: &Path, bytes: u64, spare: u64) -> Result<()> {
        let take = |room: u64| room.checked_sub(bytes).filter(|left| *left >= spare);
        let taken = self.room.try_update(Relaxed, Relaxed, take);
        taken.map(drop).map_err(|_| CheckpointError::NoRoom(path.into()))
    }
}
