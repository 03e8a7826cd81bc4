//! Opens a workspace's directories and files by descriptor. No symbolic link is ever followed.
//!
//! A command can take the permissions off a file or a directory, and could so keep it out of a
//! checkpoint. So if the user owns an entry, the missing permission is added for as long as it is needed.

use std::ffi::OsStr;
use std::fs::{File, Permissions};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use nix::unistd::Uid;
use rustix::fs::{
    AtFlags, CWD, FileType, Mode, OFlags, RawDir, ResolveFlags, Stat, StatxFlags, fstat, openat,
    openat2, statat, statx,
};
use rustix::io::Errno;

use super::paths::{LINKED_REPOSITORY, Places, parent_of};

/// The permissions that listing a directory takes.
pub(super) const READ: u32 = 0o500;
/// The permissions that changing a directory's entries takes.
pub(super) const WRITE: u32 = 0o700;

const LOCATE: OFlags = OFlags::PATH.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);
const LOCATE_DIRECTORY: OFlags = LOCATE.union(OFlags::DIRECTORY);
/// With `NONBLOCK`, neither a named pipe nor a lease can make an open wait.
const READ_FILE: OFlags = OFlags::NONBLOCK.union(OFlags::NOCTTY).union(OFlags::CLOEXEC);

type Result<T> = rustix::io::Result<T>;

/// A workspace or a private copy. A path in it is relative, or starts with [`LINKED_REPOSITORY`].
pub(super) struct Root {
    pub places: Places,
    files: OwnedFd,
    repository: Option<OwnedFd>,
}

/// A directory on which the user has the permissions that were asked for.
pub(super) struct Directory {
    fd: OwnedFd,
    /// As it was before any permission was added.
    pub stat: Stat,
    /// The mode that it has been given for now.
    lifted_mode: Option<u32>,
}

impl Root {
    /// Opens one directory, by its real path.
    pub fn open(path: &Path) -> Result<Self> {
        Self::open_all(Places { files: path.into(), repository: None })
    }

    /// A repository that is gone is left out, so that the files can still be restored.
    pub fn open_all(mut places: Places) -> Result<Self> {
        let open = |path: &Path| {
            openat2(CWD, path, LOCATE_DIRECTORY, Mode::empty(), ResolveFlags::NO_SYMLINKS)
        };
        let repository = if_present(places.repository.as_deref().map(open).transpose())?.flatten();
        places.repository.take_if(|_| repository.is_none());
        Ok(Self { files: open(&places.files)?, repository, places })
    }

    pub fn has_repository(&self) -> bool {
        self.repository.is_some()
    }

    /// Opens the directory at a path. An empty path is the root itself.
    pub fn directory(&self, path: &Path, needed: u32) -> Result<Directory> {
        let (top, inner) = self.locate(path)?;
        if inner.as_os_str().is_empty() {
            return Directory::new(rustix::io::fcntl_dupfd_cloexec(top, 0)?, needed);
        }
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
        let rules = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
        match openat2(top, inner, LOCATE_DIRECTORY, Mode::empty(), rules) {
            Err(Errno::ACCESS) => self.directory(parent, READ)?.child(name, needed),
            opened => Directory::new(opened?, needed),
        }
    }

    /// The names in the directory at a path. Anything else has none, and so has one that cannot be read.
    pub fn names_in(&self, path: &Path) -> Vec<Vec<u8>> {
        self.directory(path, READ).and_then(|directory| directory.names()).unwrap_or_default()
    }

    /// The status of the entry at a path, or `None` if there is none.
    pub fn stat(&self, path: &Path) -> Result<Option<Stat>> {
        let (Some(parent), Some(name)) = (parent_of(path), path.file_name()) else {
            return if_present(self.locate(path).and_then(|(top, _)| fstat(top)));
        };
        Ok(if_present(self.directory(parent, READ).and_then(|parent| parent.stat_of(name)))?
            .flatten())
    }

    /// When the entry at a path was made, in nanoseconds since 1970, if its file system keeps that.
    pub fn birth_time(&self, path: &Path) -> Option<i64> {
        let parent = self.directory(path.parent()?, READ).ok()?;
        let stat =
            statx(&parent, path.file_name()?, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::BTIME).ok()?;
        let has_it = stat.stx_mask & StatxFlags::BTIME.bits() != 0;
        has_it.then(|| stat.stx_btime.tv_sec * 1_000_000_000 + i64::from(stat.stx_btime.tv_nsec))
    }

    fn locate<'a>(&self, path: &'a Path) -> Result<(&OwnedFd, &'a Path)> {
        if path.is_relative() {
            return Ok((&self.files, path));
        }
        self.repository.as_ref().zip(path.strip_prefix(LINKED_REPOSITORY).ok()).ok_or(Errno::NOENT)
    }
}

impl Directory {
    fn new(fd: OwnedFd, needed: u32) -> Result<Self> {
        let stat = fstat(&fd)?;
        let lifted_mode = lift(fd.as_fd(), &stat, needed);
        Ok(Self { fd, stat, lifted_mode })
    }

    pub fn child(&self, name: &OsStr, needed: u32) -> Result<Self> {
        Self::new(openat(self, name, LOCATE_DIRECTORY, Mode::empty())?, needed)
    }

    pub fn stat_of(&self, name: &OsStr) -> Result<Option<Stat>> {
        if_present(statat(self, name, AtFlags::SYMLINK_NOFOLLOW))
    }

    /// The names of the entries, sorted.
    pub fn names(&self) -> Result<Vec<Vec<u8>>> {
        let fd = openat(self, c".", OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
        let mut buffer = [MaybeUninit::uninit(); 16 << 10];
        let (mut entries, mut names) = (RawDir::new(fd, &mut buffer), Vec::new());
        while let Some(entry) = entries.next() {
            match entry?.file_name().to_bytes() {
                b"." | b".." => {}
                name => names.push(name.to_vec()),
            }
        }
        names.sort_unstable();
        names.dedup();
        Ok(names)
    }

    /// Opens an entry for reading. The caller must check that it is a regular file.
    pub fn open_file(&self, name: &OsStr) -> Result<File> {
        match openat(self, name, READ_FILE | OFlags::NOFOLLOW, Mode::empty()) {
            Err(Errno::ACCESS) => {}
            opened => return opened.map(File::from),
        }
        let located = openat(self, name, LOCATE, Mode::empty())?;
        let stat = fstat(&located)?;
        let is_file = file_type(&stat) == FileType::RegularFile;
        is_file.then(|| lift(located.as_fd(), &stat, 0o400)).flatten().ok_or(Errno::ACCESS)?;
        let opened = openat(CWD, proc_path(located.as_fd()), READ_FILE, Mode::empty());
        let _ = set_mode(located.as_fd(), stat.st_mode);
        opened.map(File::from)
    }

    /// Changes the directory's own mode for good.
    pub fn set_mode(mut self, mode: u32) -> io::Result<()> {
        self.lifted_mode = None;
        set_mode(self.as_fd(), mode)
    }
}

impl AsFd for Directory {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        // A mode that somebody else has set meanwhile stays.
        if let Some(lifted) = self.lifted_mode
            && fstat(&self.fd).is_ok_and(|now| now.st_mode == lifted)
        {
            let _ = set_mode(self.as_fd(), self.stat.st_mode);
        }
    }
}

pub(super) fn file_type(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

/// Turns into `None` the errors which mean that a path leads to no such entry without following a link.
pub(super) fn if_present<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
        result => result.map(Some),
    }
}

/// Whether an error means that the user cannot read an entry, and never could.
pub(super) fn is_out_of_reach(errno: Errno) -> bool {
    matches!(errno, Errno::ACCESS | Errno::PERM | Errno::NOTCONN | Errno::STALE | Errno::NOKEY)
}

/// Adds the `needed` permissions if they are missing, and returns the new mode.
fn lift(fd: BorrowedFd<'_>, stat: &Stat, needed: u32) -> Option<u32> {
    let mode = stat.st_mode | needed;
    let is_needed = mode != stat.st_mode && !Uid::effective().is_root();
    (is_needed && set_mode(fd, mode).is_ok()).then_some(mode)
}

fn set_mode(fd: BorrowedFd<'_>, mode: u32) -> io::Result<()> {
    std::fs::set_permissions(proc_path(fd), Permissions::from_mode(mode & 0o7777))
}

/// Most calls take no descriptor that was opened with `O_PATH`, but they take this path to it.
fn proc_path(fd: BorrowedFd<'_>) -> String {
    format!("/proc/self/fd/{}", fd.as_raw_fd())
}
