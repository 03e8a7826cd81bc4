//! Resolves a path as the kernel will for the command, without ever leaving the sandbox's root.

use std::ffi::OsString;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Component, Path, PathBuf};

use common::in_root::locate;
use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag, ResolveFlag, open, readlink, readlinkat};
use nix::sys::stat::{FileStat, Mode, fstat, fstatat};
use nix::unistd::Pid;

use super::notification::{Entry, ObservedPath};
use super::tasks::Task;

/// The kernel's limit on the symbolic links in one path.
const MAX_LINKS: usize = 40;
/// The values of `e_machine` in the 32-bit programs that the kernel runs itself. Others go to an emulator.
const MACHINES_32: &[u16] =
    if cfg!(target_arch = "x86_64") { &[libc::EM_386, libc::EM_X86_64] } else { &[libc::EM_ARM] };

/// What a system call does with a symbolic link at the end of its path.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum FinalLink {
    Follow,
    /// The call acts on the link itself.
    Keep,
}

/// Resolves paths within one root.
pub(super) struct PathResolver {
    root: OwnedFd,
    cache: Option<CachedDirectory>,
}

/// The parent directory of the last call's path. The next call is most often in the same directory.
struct CachedDirectory {
    thread: Pid,
    dir_fd: i32,
    as_written: PathBuf,
    /// If the path started at a descriptor: that descriptor's link in `/proc`, and the link's target
    /// at the time. We are not told when a descriptor is reused, so the link is read again each time.
    proc_link: Option<(OwnedFd, PathBuf)>,
    real: PathBuf,
    fd: OwnedFd,
}

impl PathResolver {
    pub fn new(root: OwnedFd) -> Self {
        Self { root, cache: None }
    }

    /// Call this when a directory, or a thread's working directory, may have changed.
    pub fn clear_cache(&mut self) {
        self.cache = None;
    }

    /// Resolves `path`, which if relative starts at the task's descriptor `dir_fd`. Returns `None` if
    /// that descriptor cannot be read.
    pub fn resolve(
        &mut self,
        task: &Task,
        dir_fd: i32,
        path: &Path,
        final_link: FinalLink,
    ) -> Option<ObservedPath> {
        // The fast way needs one `stat`, but cannot follow a link at the end.
        if let (Ok(cached), Some(name)) = (self.parent(task, dir_fd, path), path.file_name()) {
            let entry = entry_of(fstatat(&cached.fd, name, AtFlags::AT_SYMLINK_NOFOLLOW));
            if entry != Entry::Link || final_link == FinalLink::Keep {
                return Some(ObservedPath { path: cached.real.join(name), entry });
            }
        }
        let base = if path.is_absolute() { PathBuf::new() } else { task.path_of(dir_fd)? };
        Some(self.walk(task, &base.join(path), final_link))
    }

    /// Resolves the symbolic link at a real path.
    pub fn follow(&self, task: &Task, link: &Path) -> ObservedPath {
        self.walk(task, link, FinalLink::Follow)
    }

    /// A quick test that is false for nearly every path whose last name is no symbolic link.
    pub fn may_end_in_link(&mut self, task: &Task, dir_fd: i32, path: &Path) -> bool {
        let Some(name) = path.file_name() else { return false };
        match self.parent(task, dir_fd, path) {
            Ok(cached) => {
                entry_of(fstatat(&cached.fd, name, AtFlags::AT_SYMLINK_NOFOLLOW)) == Entry::Link
            }
            Err(errno) => matches!(errno, Errno::ELOOP | Errno::EAGAIN),
        }
    }

    /// Whether the file at a real path is a program for this processor's 32-bit mode.
    pub fn is_32_bit(&self, path: &Path) -> bool {
        let read_header = || {
            let file =
                locate(&self.root, path, OFlag::empty(), ResolveFlag::RESOLVE_NO_SYMLINKS).ok()?;
            // The command may have put a pipe there by now.
            matches!(entry_of(fstat(&file)), Entry::File { .. }).then_some(())?;
            let flags = OFlag::O_RDONLY | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC;
            let file =
                open(&*format!("/proc/self/fd/{}", file.as_raw_fd()), flags, Mode::empty()).ok()?;
            let mut header = [0; 20];
            nix::unistd::read(file, &mut header).ok().map(|_| header)
        };
        read_header().is_some_and(|header| {
            let machine = u16::from_le_bytes([header[18], header[19]]);
            header.starts_with(b"\x7fELF\x01") && MACHINES_32.contains(&machine)
        })
    }

    /// Whether a real path's directory is the same for a task, which may have mounts of its own.
    pub fn is_same_for(&self, task: &Task, path: &Path) -> bool {
        let flags = OFlag::O_PATH | OFlag::O_CLOEXEC;
        let identity = |root: &OwnedFd| {
            let directory = locate(root, path.parent()?, flags, ResolveFlag::RESOLVE_NO_SYMLINKS);
            directory.and_then(fstat).ok().map(|status| (status.st_dev, status.st_ino))
        };
        open(&*format!("/proc/{}/root", task.thread), flags, Mode::empty())
            .is_ok_and(|root| identity(&root) == identity(&self.root))
    }

    /// The device of the file system that a path is on, or would be made on, among a task's own mounts.
    pub fn device_for(task: &Task, path: &Path) -> Option<u64> {
        let flags = OFlag::O_PATH | OFlag::O_CLOEXEC;
        let root = open(&*format!("/proc/{}/root", task.thread), flags, Mode::empty()).ok()?;
        let status = |path| locate(&root, path, flags, ResolveFlag::empty()).and_then(fstat).ok();
        // The entry may be a mount of its own.
        Some(status(path).or_else(|| status(path.parent()?))?.st_dev)
    }

    /// The directory that holds a path's last name. ELOOP means that only [`Self::walk`] can find it.
    fn parent(&mut self, task: &Task, dir_fd: i32, path: &Path) -> nix::Result<&CachedDirectory> {
        let dir_fd = if path.is_absolute() { libc::AT_FDCWD } else { dir_fd };
        let directory = path.parent().ok_or(Errno::EINVAL)?;
        let cached = match self.cache.take() {
            Some(cached) if cached.matches(task, dir_fd, directory) => cached,
            _ => self.open_directory(task, dir_fd, directory)?,
        };
        Ok(self.cache.insert(cached))
    }

    fn open_directory(
        &self,
        task: &Task,
        dir_fd: i32,
        directory: &Path,
    ) -> nix::Result<CachedDirectory> {
        let (thread, flags) = (task.thread, OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC);
        let (base, proc_link) = match dir_fd {
            _ if directory.is_absolute() => (PathBuf::new(), None),
            libc::AT_FDCWD => (task.path_of(dir_fd).ok_or(Errno::ESRCH)?, None),
            _ => {
                let link = open(&*format!("/proc/{thread}/fd/{dir_fd}"), flags, Mode::empty())
                    .or(Err(Errno::ELOOP))?;
                let base = PathBuf::from(readlinkat(&link, "")?);
                (base.clone(), Some((link, base)))
            }
        };
        let absolute = base.join(directory);
        let (fd, real) = match self.open(&absolute, OFlag::O_DIRECTORY) {
            Err(Errno::ELOOP) => self.open_through_links(&absolute).or(Err(Errno::ELOOP))?,
            opened => (opened?, normalize(&absolute)),
        };
        Ok(CachedDirectory { thread, dir_fd, as_written: directory.into(), proc_link, real, fd })
    }

    /// Also returns the directory's real path. It fails on `/proc/self`, which means nothing to a
    /// process outside the sandbox.
    fn open_through_links(&self, directory: &Path) -> nix::Result<(OwnedFd, PathBuf)> {
        let fd =
            locate(&self.root, directory, OFlag::O_DIRECTORY, ResolveFlag::RESOLVE_NO_MAGICLINKS)?;
        let real = PathBuf::from(readlink(&*format!("/proc/self/fd/{}", fd.as_raw_fd()))?);
        // The kernel names it from the top of its mount namespace, which is meant to be our root.
        self.open(&real, OFlag::O_DIRECTORY).map(|fd| (fd, real))
    }

    /// Resolves an absolute path one component at a time, and follows links by reading them.
    fn walk(&self, task: &Task, path: &Path, final_link: FinalLink) -> ObservedPath {
        let reversed = |path: &Path| path.iter().rev().map(OsString::from).collect::<Vec<_>>();
        let mut remaining = reversed(path);
        let mut links_followed = 0;
        // Where a final link in /proc pointed, as that of a descriptor does.
        let mut proc_link_target = None;
        let mut current = ObservedPath { path: "/".into(), entry: Entry::Directory };
        while let Some(mut name) = remaining.pop() {
            // These two links would otherwise be read as the supervisor.
            if current.path == Path::new("/proc") && (name == "self" || name == "thread-self") {
                name = task.process.pid.to_string().into();
            }
            current.path = normalize(&current.path.join(name));
            let fd = self.open(&current.path, OFlag::O_NOFOLLOW);
            current.entry = entry_of(fd.as_ref().map_err(|errno| *errno).and_then(fstat));

            let is_last = remaining.is_empty();
            let must_follow =
                current.entry == Entry::Link && (final_link == FinalLink::Follow || !is_last);
            let link = fd.ok().filter(|_| must_follow && links_followed < MAX_LINKS);
            if let Some(target) = link.and_then(|fd| readlinkat(fd, "").ok()).map(PathBuf::from) {
                if is_last && current.path.starts_with("/proc") {
                    proc_link_target = Some(target.clone());
                }
                links_followed += 1;
                remaining.extend(reversed(&target));
                current.path.pop();
            } else if must_follow || current.entry != Entry::Directory && !is_last {
                current.path.extend(remaining.drain(..).rev());
                current =
                    ObservedPath { path: normalize(&current.path), entry: Entry::Unreachable };
            }
        }
        match proc_link_target {
            Some(path) if !current.entry.exists() => ObservedPath { path, entry: Entry::Unnamed },
            _ => current,
        }
    }

    fn open(&self, path: &Path, flags: OFlag) -> nix::Result<OwnedFd> {
        locate(&self.root, path, flags, ResolveFlag::RESOLVE_NO_SYMLINKS)
    }
}

impl CachedDirectory {
    fn matches(&self, task: &Task, dir_fd: i32, directory: &Path) -> bool {
        let is_unchanged = |(link, target): &(OwnedFd, PathBuf)| {
            readlinkat(link, "").is_ok_and(|now| now == target.as_os_str())
        };
        self.thread == task.thread
            && self.dir_fd == dir_fd
            && self.as_written.as_os_str() == directory.as_os_str()
            && self.proc_link.as_ref().is_none_or(is_unchanged)
    }
}

fn entry_of(status: nix::Result<FileStat>) -> Entry {
    match status.map(|status| (status.st_mode & libc::S_IFMT, status.st_mode)) {
        Ok((libc::S_IFREG, mode)) => Entry::File { is_executable: mode & 0o111 != 0 },
        Ok((libc::S_IFDIR, _)) => Entry::Directory,
        Ok((libc::S_IFLNK, _)) => Entry::Link,
        Ok((libc::S_IFIFO, _)) => Entry::Pipe,
        Ok(_) => Entry::Special,
        Err(Errno::ENOENT) => Entry::Missing,
        Err(_) => Entry::Unreachable,
    }
}

/// Removes `.` and `..` from an absolute path that passes through no link.
fn normalize(path: &Path) -> PathBuf {
    let mut normalized = PathBuf::from("/");
    for component in path.components() {
        match component {
            Component::Normal(name) => normalized.push(name),
            Component::ParentDir => drop(normalized.pop()),
            _ => {}
        }
    }
    normalized
}
