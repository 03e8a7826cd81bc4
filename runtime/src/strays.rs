//! Finds the *stray files* of a run: those that the command wrote beside the project, where the
//! write succeeds but does not reach the host's directory of that name.
//!
//! It searches the sandbox's own tree after the last process has ended, so it does not depend on
//! which events the policy logs. It reads only names and times, and follows no symbolic link.

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use common::{in_root, paths};
use launcher::{FileSystem, MountKind};
use nix::dir::Dir;
use nix::fcntl::{AtFlags, OFlag, ResolveFlag};
use nix::sys::stat::{FileStat, Mode, SFlag, fstatat};
use nix::sys::time::TimeSpec;
use nix::time::ClockId;
use workspace::View;

/// How many entries of one stray directory are searched for a change, nearest first.
const MAX_SEARCHED_EACH: usize = 10_000;
/// How many entries are looked at in all, so that no command can keep its run from ending.
const MAX_SEARCHED: usize = 200_000;
/// A path that ends in one of these is a cache.
const CACHES: [&str; 3] = ["__pycache__", "go/pkg", "node_modules"];
/// The directories of the home in which programs keep their own files.
const PROGRAM_DIRECTORIES: [&str; 5] =
    [".cache", ".config", ".local", ".local/share", ".local/state"];
/// How the names start that agents and common tools leave directly in `/tmp`.
const TEMPORARY_PREFIXES: [&str; 12] = [
    "bun-",
    "claude",
    "codex",
    "gemini",
    "go-build",
    "hsperfdata_",
    "jest",
    "node-",
    "opencode",
    "pytest-of-",
    "tmp",
    "v8-",
];

/// A stray file, or a directory with stray files in it.
pub struct Stray {
    /// Its path inside, which is where the user would look for it.
    pub path: PathBuf,
    /// Where it lies on the host. `None` if it has ended with the run.
    pub kept_at: Option<PathBuf>,
    /// Whether the host has something of its own at `path`.
    pub host_has_path: bool,
    /// Whether it is a directory with a `.git`, whose config and hooks are the command's.
    pub has_git: bool,
}

/// What is needed to find a run's stray files at its end.
pub struct StrayFinder {
    file_system: Arc<FileSystem>,
    started: TimeSpec,
}

struct Search<'a> {
    finder: &'a StrayFinder,
    view: &'a View,
    workspace: &'a Path,
    /// The directories that exist inside to lead to a mount.
    above_mounts: Vec<PathBuf>,
    entries_left: usize,
    found: Vec<Stray>,
}

/// The private home, or a directory such as `/tmp`.
struct Area<'a> {
    top: &'a Path,
    on_host: Option<&'a Path>,
}

impl StrayFinder {
    /// Call it before the command starts.
    pub fn new(file_system: Arc<FileSystem>) -> nix::Result<Self> {
        // Files get their times from this clock, which lags behind the precise one.
        Ok(Self { file_system, started: ClockId::CLOCK_REALTIME_COARSE.now()? })
    }

    /// Searches the private home, and the temporary directory that holds `workspace`, if one does.
    pub fn find(&self, view: &View, workspace: &Path) -> Vec<Stray> {
        let mounts = Vec::from_iter(view.mounts().map(|(mount, _)| mount));
        let parents = mounts.iter().flat_map(|mount| mount.path.ancestors().skip(1));
        let mut above_mounts = Vec::from_iter(parents.map(Path::to_owned));
        above_mounts.sort();
        let mut search = Search {
            finder: self,
            view,
            workspace,
            above_mounts,
            entries_left: MAX_SEARCHED,
            found: Vec::new(),
        };
        let around = workspace.parent().and_then(|parent| view.mount_of(parent));
        for mount in &mounts {
            let on_host = match &mount.kind {
                MountKind::Private(on_host) => Some(on_host.as_path()),
                MountKind::Scratch if around.is_some_and(|(top, ..)| top == mount.path) => None,
                _ => continue,
            };
            search.directory(&Area { top: &mount.path, on_host }, &mount.path);
        }
        search.found.sort_by(|left, right| left.path.cmp(&right.path));
        search.found
    }

    fn locate(&self, directory: &Path) -> nix::Result<OwnedFd> {
        let root = self.file_system.root();
        in_root::locate(root, directory, OFlag::O_DIRECTORY, ResolveFlag::RESOLVE_NO_SYMLINKS)
    }

    fn has_changed(&self, status: &FileStat) -> bool {
        // Unlike the time of modification, this one is not kept by `tar` or `cp -p`.
        TimeSpec::new(status.st_ctime, status.st_ctime_nsec) >= self.started
    }
}

impl Search<'_> {
    /// Adds the strays in a directory that the sandbox has made, and in those below it.
    fn directory(&mut self, area: &Area<'_>, directory: &Path) {
        for (path, status) in self.entries(directory) {
            if self.view.mount_of(&path).is_none_or(|(top, ..)| top != area.top) {
                continue;
            }
            let is_routine = area.is_routine(&path);
            if self.above_mounts.binary_search(&path).is_ok() {
                if !is_routine || self.workspace.starts_with(&path) {
                    self.directory(area, &path);
                }
            } else if !is_routine && self.holds_change(&path, &status) {
                let below_top = path.strip_prefix(area.top).unwrap_or(&path);
                let has_git = self.finder.locate(&path).is_ok_and(|directory| {
                    fstatat(directory, ".git", AtFlags::AT_SYMLINK_NOFOLLOW).is_ok()
                });
                self.found.push(Stray {
                    kept_at: area.on_host.map(|on_host| on_host.join(below_top)),
                    host_has_path: paths::exists(&path),
                    has_git,
                    path,
                });
            }
        }
    }

    /// Whether the run has written this file, or a file in this directory. Empty directories do not
    /// count, as another run's mount points look the same.
    fn holds_change(&mut self, path: &Path, status: &FileStat) -> bool {
        let stop_at = self.entries_left.saturating_sub(MAX_SEARCHED_EACH);
        let mut queue = VecDeque::from([(path.to_owned(), *status)]);
        while let Some((path, status)) = queue.pop_front() {
            match SFlag::from_bits_truncate(status.st_mode) & SFlag::S_IFMT {
                _ if CACHES.iter().any(|cache| path.ends_with(cache)) => {}
                SFlag::S_IFDIR if self.entries_left > stop_at => queue.extend(self.entries(&path)),
                SFlag::S_IFREG | SFlag::S_IFLNK if self.finder.has_changed(&status) => return true,
                _ => {}
            }
        }
        false
    }

    /// A directory that cannot be read has no entries.
    fn entries(&mut self, directory: &Path) -> Vec<(PathBuf, FileStat)> {
        let flags = OFlag::O_RDONLY | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC;
        let Ok(located) = self.finder.locate(directory) else { return Vec::new() };
        let Ok(listing) = Dir::openat(&located, ".", flags, Mode::empty()) else {
            return Vec::new();
        };
        let names = listing.into_iter().map_while(Result::ok);
        let names =
            names.map(|entry| OsString::from(OsStr::from_bytes(entry.file_name().to_bytes())));
        let names = names.filter(|name| name != "." && name != "..").take(self.entries_left);
        let entries = Vec::from_iter(names.filter_map(|name| {
            let status = fstatat(&located, name.as_os_str(), AtFlags::AT_SYMLINK_NOFOLLOW).ok()?;
            Some((directory.join(name), status))
        }));
        self.entries_left -= entries.len();
        entries
    }
}

impl Area<'_> {
    /// Whether programs write such an entry for themselves, so that no user would look for it.
    fn is_routine(&self, path: &Path) -> bool {
        let parent = path.parent().and_then(|parent| parent.strip_prefix(self.top).ok());
        let (Some(parent), Some(name)) = (parent, path.file_name()) else { return false };
        let starts_with = |prefix: &&str| name.as_bytes().starts_with(prefix.as_bytes());
        match (parent.as_os_str().is_empty(), self.on_host) {
            (true, Some(_)) => starts_with(&"."),
            (true, None) => starts_with(&".") || TEMPORARY_PREFIXES.iter().any(starts_with),
            (false, Some(_)) => PROGRAM_DIRECTORIES.iter().any(|known| parent == Path::new(known)),
            (false, None) => false,
        }
    }
}
