//! Follows a path as the sandbox's kernel will, without ever leaving the sandbox's root.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::{Component, Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag, OpenHow, ResolveFlag, openat2, readlinkat};
use nix::sys::stat::{FileStat, fstat, fstatat};
use nix::unistd::Pid;

use super::tasks::Task;

const MOST_LINKS: usize = 40;

/// Where a path leads inside, and what is there before the call.
#[derive(Clone, Debug)]
pub struct Place {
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
    as_written: PathBuf,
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
    pub fn locate(&mut self, task: &Task, start: i32, path: &Path, follows: bool) -> Option<Place> {
        let whole = |path: &Path| match path.is_absolute() {
            true => Some(path.to_owned()),
            false => task.path_of(start).map(|start| start.join(path)),
        };
        if let Some((directory, name)) = path.parent().zip(path.file_name()) {
            // We hear nothing of what becomes of a descriptor.
            let can_be_kept = path.is_absolute() || start == libc::AT_FDCWD;
            let is_same = |own: &Recent| {
                own.thread == task.thread && own.as_written.as_os_str() == directory.as_os_str()
            };
            let recent = match self.recent.take().filter(|own| can_be_kept && is_same(own)) {
                Some(recent) => Some(recent),
                None => {
                    let (real, as_written) = (whole(directory)?, directory.to_owned());
                    let fd = self.open(&real, OFlag::O_DIRECTORY).ok();
                    fd.map(|fd| Recent { thread: task.thread, as_written, real: tidy(&real), fd })
                }
            };
            if let Some(recent) = recent {
                let entry = Entry::of(fstatat(&recent.fd, name, AtFlags::AT_SYMLINK_NOFOLLOW));
                let path = recent.real.join(name);
                self.recent = can_be_kept.then_some(recent);
                if !(follows && entry == Entry::Link) {
                    return Some(Place { path, entry });
                }
            }
        }
        Some(self.walk(task, &whole(path)?, follows))
    }

    fn walk(&self, task: &Task, path: &Path, follows: bool) -> Place {
        let backwards = |path: &Path| path.iter().rev().map(OsString::from).collect::<Vec<_>>();
        let (mut left, mut links, mut descriptor) = (backwards(path), 0, None);
        let mut place = Place { path: "/".into(), entry: Entry::Directory };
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
                place = Place { path: tidy(&place.path), entry: Entry::Unreachable };
            }
        }
        let unnamed = descriptor.filter(|_| !place.entry.exists());
        unnamed.map_or(place, |path| Place { path, entry: Entry::Unnamed })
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
