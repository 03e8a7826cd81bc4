//! Reaches files by descriptor, so that no rename and no symbolic link can lead a lookup astray.
//!
//! During a run the root of the [`Tree`] is the sandbox's own. Whatever the supervisor opens through
//! it, the mounts would let the command open too.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File, FileType, Metadata, Permissions};
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use common::in_root::locate;
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, OFlag, ResolveFlag, open, openat};
use nix::sys::stat::{Mode, UtimensatFlags, fstatat, utimensat};
use nix::sys::statvfs::{FsFlags, fstatvfs};
use nix::sys::time::TimeSpec;

/// File times come from a coarse clock, so two changes this close together can get the same time.
pub(crate) const CLOCK_TICK: Duration = Duration::from_millis(50);
const LOCATE: OFlag = OFlag::O_PATH.union(OFlag::O_NOFOLLOW).union(OFlag::O_CLOEXEC);

/// The files under one root directory.
pub(crate) struct Tree {
    root: Handle,
}

/// A file, a directory or a symbolic link that has been located, and not opened for reading.
pub(crate) struct Handle {
    fd: File,
    /// As it was when the entry was located, or at the last [`Handle::update`].
    pub metadata: Metadata,
}

/// A device and an inode number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Identity(u64, u64);

/// Changes whenever a file does. No program can set a file's change time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Stamp {
    identity: Identity,
    len: u64,
    changed: (i64, i64),
}

impl Tree {
    pub fn new(root: BorrowedFd<'_>) -> io::Result<Self> {
        Ok(Self { root: Handle::new(root.try_clone_to_owned()?)? })
    }

    /// The host's own files, for looking at a project without a run.
    pub fn of_host() -> io::Result<Self> {
        Ok(Self { root: Handle::new(open("/", LOCATE, Mode::empty())?)? })
    }

    pub fn root(&self) -> &Handle {
        &self.root
    }

    /// Locates a real path. Its last name may be a symbolic link, which is not followed.
    pub fn find(&self, path: &Path) -> io::Result<Handle> {
        self.root.find(path)
    }

    /// Locates what a path leads to. Symbolic links are followed within the tree.
    pub fn follow(&self, path: &Path) -> io::Result<Handle> {
        Handle::new(locate(&self.root, path, OFlag::empty(), ResolveFlag::RESOLVE_NO_MAGICLINKS)?)
    }

    /// Locates the directory that holds a real path, and returns it with the path's last name.
    pub fn parent<'a>(&self, path: &'a Path) -> io::Result<(Handle, &'a OsStr)> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::EINVAL)?;
        Ok((self.find(parent)?, name))
    }

    /// A quick test, in one system call. Confirm a yes with [`Tree::find`].
    pub fn may_have(&self, path: &Path) -> bool {
        self.root.has(path.strip_prefix("/").unwrap_or(path))
    }
}

impl Handle {
    pub fn new(fd: impl Into<OwnedFd>) -> io::Result<Self> {
        let fd = File::from(fd.into());
        Ok(Self { metadata: fd.metadata()?, fd })
    }

    pub fn try_clone(&self) -> io::Result<Self> {
        Self::new(self.fd.try_clone()?)
    }

    /// A handle on the same entry that does not keep it open for reading or writing.
    pub fn locate_again(&self) -> io::Result<Self> {
        Self::new(self.open(OFlag::O_PATH)?)
    }

    /// Reads the metadata again.
    pub fn update(&mut self) -> io::Result<()> {
        self.metadata = self.fd.metadata()?;
        Ok(())
    }

    /// Locates a path under this directory, and follows no symbolic link.
    pub fn find(&self, path: impl AsRef<Path>) -> io::Result<Self> {
        Self::new(locate(self, path.as_ref(), OFlag::O_NOFOLLOW, ResolveFlag::RESOLVE_NO_SYMLINKS)?)
    }

    /// Whether this directory has an entry of that name.
    pub fn has(&self, name: impl AsRef<Path>) -> bool {
        fstatat(self, name.as_ref(), AtFlags::AT_SYMLINK_NOFOLLOW).is_ok()
    }

    /// Opens this very file, wherever it is now.
    pub fn open(&self, flags: OFlag) -> io::Result<File> {
        let flags = flags - OFlag::O_NOFOLLOW - OFlag::O_CREAT - OFlag::O_EXCL;
        Ok(open(&self.proc_path(), flags | OFlag::O_CLOEXEC, Mode::empty())?.into())
    }

    /// Creates a file with mode 600 in this directory, and fails if the name is taken.
    pub fn create(&self, name: impl AsRef<Path>, flags: OFlag) -> io::Result<File> {
        let flags = flags | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
        Ok(openat(self, name.as_ref(), flags, Mode::S_IRUSR | Mode::S_IWUSR)?.into())
    }

    /// Reads a whole regular file. It fails with `EFBIG` if the file has more than `max` bytes.
    pub fn read(&self, max: u64) -> io::Result<Vec<u8>> {
        if !self.metadata.is_file() {
            return Err(Errno::EINVAL.into());
        }
        let mut bytes = Vec::with_capacity(self.metadata.len().min(max) as usize + 1);
        // With O_NONBLOCK, a lease that the command holds on the file cannot make this wait.
        self.open(OFlag::O_RDONLY | OFlag::O_NONBLOCK)?.take(max + 1).read_to_end(&mut bytes)?;
        if bytes.len() as u64 > max { Err(Errno::EFBIG.into()) } else { Ok(bytes) }
    }

    /// The names in this directory, each with its type.
    pub fn entries(&self) -> io::Result<impl Iterator<Item = (OsString, FileType)> + use<>> {
        let entries = fs::read_dir(self.proc_path())?.map_while(Result::ok);
        Ok(entries.filter_map(|entry| Some((entry.file_name(), entry.file_type().ok()?))))
    }

    /// The text of this symbolic link.
    pub fn link_text(&self) -> io::Result<PathBuf> {
        Ok(nix::fcntl::readlinkat(self, "")?.into())
    }

    pub fn set_mode(&self, mode: u32) -> io::Result<()> {
        fs::set_permissions(self.proc_path(), Permissions::from_mode(mode))
    }

    /// Gives this file the times at which `other` was last read and written.
    pub fn copy_times_of(&self, other: &Self) -> io::Result<()> {
        let accessed = TimeSpec::new(other.metadata.atime(), other.metadata.atime_nsec());
        let modified = TimeSpec::new(other.metadata.mtime(), other.metadata.mtime_nsec());
        Ok(utimensat(
            AT_FDCWD,
            &self.proc_path(),
            &accessed,
            &modified,
            UtimensatFlags::FollowSymlink,
        )?)
    }

    /// The permission bits.
    pub fn mode(&self) -> u32 {
        self.metadata.mode() & 0o777
    }

    pub fn is_on_read_only_mount(&self) -> io::Result<bool> {
        Ok(fstatvfs(self)?.flags().contains(FsFlags::ST_RDONLY))
    }

    /// Where the entry is now, which renames may have changed. `None` if it has been removed.
    pub fn current_path(&self) -> Option<PathBuf> {
        let is_linked = self.fd.metadata().is_ok_and(|metadata| metadata.nlink() > 0);
        fs::read_link(self.proc_path()).ok().filter(|_| is_linked)
    }

    /// A path that leads to this very entry, for calls that take no descriptor.
    pub fn proc_path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.fd.as_raw_fd()).into()
    }

    pub fn identity(&self) -> Identity {
        Identity(self.metadata.dev(), self.metadata.ino())
    }

    pub fn is_on_device_of(&self, other: &Self) -> bool {
        self.metadata.dev() == other.metadata.dev()
    }

    /// Whether `other` is of the same file, with no change between.
    pub fn has_version(&self, other: &Metadata) -> bool {
        let version = |file: &Metadata| (file.dev(), file.ino(), file.ctime(), file.ctime_nsec());
        version(&self.metadata) == version(other)
    }

    /// Whether the file is still as it was when its metadata was read.
    pub fn is_unchanged(&self) -> bool {
        self.fd.metadata().is_ok_and(|now| self.has_version(&now))
    }

    /// When the file or its status was last changed.
    pub fn changed_at(&self) -> SystemTime {
        let (seconds, nanoseconds) = (self.metadata.ctime().max(0), self.metadata.ctime_nsec());
        SystemTime::UNIX_EPOCH + Duration::new(seconds as u64, nanoseconds as u32)
    }

    /// `None` if the file has changed so recently that a further change could leave the stamp as it is.
    pub fn stamp(&self) -> Option<Stamp> {
        let changed = (self.metadata.ctime(), self.metadata.ctime_nsec());
        let is_recent = self.changed_at().elapsed().is_ok_and(|age| age < CLOCK_TICK);
        (!is_recent).then(|| Stamp { identity: self.identity(), len: self.metadata.len(), changed })
    }
}

impl AsFd for Handle {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl From<Handle> for OwnedFd {
    fn from(handle: Handle) -> Self {
        handle.fd.into()
    }
}

/// The error number behind an I/O error.
pub(crate) fn errno(error: &io::Error) -> Errno {
    error.raw_os_error().map_or(Errno::EIO, Errno::from_raw)
}
