//! Resolves a path as the kernel will for the command, without ever leaving the sandbox's root.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::{Component, Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag, OpenHow, ResolveFlag, open, openat2, readlinkat};
use nix::sys::stat::{FileStat, Mode, fstat, fstatat};
use nix::unistd::Pid;

use super::notification::{Entry, ObservedPath};
use super::tasks::Task;

/// The kernel's limit on the symbolic links in one path.
const MAX_LINKS: usize = 40;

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
        let dir_fd = if path.is_absolute() { libc::AT_FDCWD } else { dir_fd };
        // The fast way needs one `stat`, but cannot follow links.
        if let Some((directory, name)) = path.parent().zip(path.file_name()) {
            let cached = self.cache.take().filter(|cached| cached.matches(task, dir_fd, directory));
            self.cache = cached.or_else(|| self.open_directory(task, dir_fd, directory));
            if let Some(cached) = &self.cache {
                let entry = entry_of(fstatat(&cached.fd, name, AtFlags::AT_SYMLINK_NOFOLLOW));
                if entry != Entry::Link || final_link == FinalLink::Keep {
                    return Some(ObservedPath { path: cached.real.join(name), entry });
                }
            }
        }
        let base = if path.is_absolute() { PathBuf::new() } else { task.path_of(dir_fd)? };
        Some(self.walk(task, &base.join(path), final_link))
    }

    /// Opens a directory for the cache. It fails if there is a link on the way.
    fn open_directory(
        &self,
        task: &Task,
        dir_fd: i32,
        directory: &Path,
    ) -> Option<CachedDirectory> {
        let (thread, flags) = (task.thread, OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC);
        let (base, proc_link) = match dir_fd {
            _ if directory.is_absolute() => (PathBuf::new(), None),
            libc::AT_FDCWD => (task.path_of(dir_fd)?, None),
            _ => {
                let link =
                    open(&*format!("/proc/{thread}/fd/{dir_fd}"), flags, Mode::empty()).ok()?;
                let base = PathBuf::from(readlinkat(&link, "").ok()?);
                (base.clone(), Some((link, base)))
            }
        };
        let absolute = base.join(directory);
        let fd = self.open(&absolute, OFlag::O_DIRECTORY).ok()?;
        let (as_written, real) = (directory.into(), normalize(&absolute));
        Some(CachedDirectory { thread, dir_fd, as_written, proc_link, real, fd })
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
        let how = OpenHow::new().flags(flags | OFlag::O_PATH | OFlag::O_CLOEXEC);
        let resolve = ResolveFlag::RESOLVE_IN_ROOT | ResolveFlag::RESOLVE_NO_SYMLINKS;
        openat2(&self.root, path, how.resolve(resolve))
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
