//! Follows a path as the sandbox's kernel will, without ever leaving the sandbox's root.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::{Component, Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag, OpenHow, ResolveFlag, open, openat2, readlinkat};
use nix::sys::stat::{FileStat, Mode, fstat, fstatat};
use nix::unistd::Pid;

use super::tasks::Task;

const MOST_LINKS: usize = 40;

/// Where a path leads inside, and what is there before the call.
#[derive(Clone, Debug)]
pub struct ObservedPath {
    pub path: PathBuf,
    pub entry: Entry,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Entry {
    File {
        is_executable: bool,
    },
    Directory,
    Link,
    Pipe,
    /// A device or a socket.
    Special,
    /// Reached through `/proc`, and in no directory inside, as a file in memory is.
    Unnamed,
    Missing,
    /// So is its directory, or it cannot be entered.
    Unreachable,
}

pub struct Places {
    root: OwnedFd,
    recent: Option<Recent>,
}

/// The directory of the last call. The next is most often in the same one.
struct Recent {
    thread: Pid,
    start: i32,
    as_written: PathBuf,
    /// We hear of no change to a descriptor. So for one: its link in `/proc`, and what that said.
    link: Option<(OwnedFd, PathBuf)>,
    real: PathBuf,
    fd: OwnedFd,
}

impl Entry {
    pub fn exists(self) -> bool {
        !matches!(self, Self::Missing | Self::Unreachable)
    }

    fn of(status: nix::Result<FileStat>) -> Self {
        match status.map(|status| (status.st_mode & libc::S_IFMT, status.st_mode)) {
            Ok((libc::S_IFREG, mode)) => Self::File { is_executable: mode & 0o111 != 0 },
            Ok((libc::S_IFDIR, _)) => Self::Directory,
            Ok((libc::S_IFLNK, _)) => Self::Link,
            Ok((libc::S_IFIFO, _)) => Self::Pipe,
            Ok(_) => Self::Special,
            Err(Errno::ENOENT) => Self::Missing,
            Err(_) => Self::Unreachable,
        }
    }
}

impl Places {
    pub fn new(root: OwnedFd) -> Self {
        Self { root, recent: None }
    }

    /// For when a directory, or a working directory, may have changed.
    pub fn forget(&mut self) {
        self.recent = None;
    }

    /// `follows` is about a link at the path's end.
    pub fn locate(
        &mut self,
        task: &Task,
        start: i32,
        path: &Path,
        follows: bool,
    ) -> Option<ObservedPath> {
        let start = if path.is_absolute() { libc::AT_FDCWD } else { start };
        if let Some((directory, name)) = path.parent().zip(path.file_name()) {
            let is_same = |own: &Recent| {
                (own.thread, own.start, own.as_written.as_os_str())
                    == (task.thread, start, directory.as_os_str())
                    && own.link.as_ref().is_none_or(|(link, was)| {
                        readlinkat(link, "").is_ok_and(|now| now == was.as_os_str())
                    })
            };
            self.recent =
                self.recent.take().filter(is_same).or_else(|| self.enter(task, start, directory));
            if let Some(recent) = &self.recent {
                let entry = Entry::of(fstatat(&recent.fd, name, AtFlags::AT_SYMLINK_NOFOLLOW));
                if !(follows && entry == Entry::Link) {
                    return Some(ObservedPath { path: recent.real.join(name), entry });
                }
            }
        }
        let start = if path.is_absolute() { PathBuf::new() } else { task.path_of(start)? };
        Some(self.walk(task, &start.join(path), follows))
    }

    /// Only for a directory that no link leads to.
    fn enter(&self, task: &Task, start: i32, directory: &Path) -> Option<Recent> {
        let (thread, flags) = (task.thread, OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC);
        let (base, link) = match start {
            _ if directory.is_absolute() => (PathBuf::new(), None),
            libc::AT_FDCWD => (task.path_of(start)?, None),
            _ => {
                let link =
                    open(&*format!("/proc/{thread}/fd/{start}"), flags, Mode::empty()).ok()?;
                let base = PathBuf::from(readlinkat(&link, "").ok()?);
                (base.clone(), Some((link, base)))
            }
        };
        let whole = base.join(directory);
        let fd = self.open(&whole, OFlag::O_DIRECTORY).ok()?;
        Some(Recent { thread, start, as_written: directory.into(), link, real: tidy(&whole), fd })
    }

    fn walk(&self, task: &Task, path: &Path, follows: bool) -> ObservedPath {
        let backwards = |path: &Path| path.iter().rev().map(OsString::from).collect::<Vec<_>>();
        let (mut left, mut links, mut descriptor) = (backwards(path), 0, None);
        let mut place = ObservedPath { path: "/".into(), entry: Entry::Directory };
        while let Some(mut name) = left.pop() {
            if place.path == Path::new("/proc") && (name == "self" || name == "thread-self") {
                name = task.doer.pid.to_string().into();
            }
            place.path = tidy(&place.path.join(name));
            let fd = self.open(&place.path, OFlag::O_NOFOLLOW);
            place.entry = Entry::of(fd.as_ref().map_err(|errno| *errno).and_then(fstat));
            let is_followed = place.entry == Entry::Link && (follows || !left.is_empty());
            let target = fd.ok().filter(|_| is_followed && links < MOST_LINKS);
            if let Some(target) = target.and_then(|fd| readlinkat(fd, "").ok()).map(PathBuf::from) {
                if left.is_empty() && place.path.starts_with("/proc") {
                    descriptor = Some(target.clone());
                }
                links += 1;
                left.extend(backwards(&target));
                place.path.pop();
            } else if is_followed || place.entry != Entry::Directory && !left.is_empty() {
                place.path.extend(left.drain(..).rev());
                place = ObservedPath { path: tidy(&place.path), entry: Entry::Unreachable };
            }
        }
        let unnamed = descriptor.filter(|_| !place.entry.exists());
        unnamed.map_or(place, |path| ObservedPath { path, entry: Entry::Unnamed })
    }

    fn open(&self, path: &Path, flags: OFlag) -> nix::Result<OwnedFd> {
        let how = OpenHow::new().flags(flags | OFlag::O_PATH | OFlag::O_CLOEXEC);
        let resolve = ResolveFlag::RESOLVE_IN_ROOT | ResolveFlag::RESOLVE_NO_SYMLINKS;
        openat2(&self.root, path, how.resolve(resolve))
    }
}

/// Takes `.` and `..` out of a path that passes through no link.
fn tidy(path: &Path) -> PathBuf {
    let mut tidied = PathBuf::from("/");
    for part in path.components() {
        match part {
            Component::Normal(name) => tidied.push(name),
            Component::ParentDir => drop(tidied.pop()),
            _ => {}
        }
    }
    tidied
}
