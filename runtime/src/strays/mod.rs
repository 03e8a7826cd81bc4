//! Finds the *stray files* of a run: those that the command wrote beside the project, where the
//! write succeeds but does not reach the host's directory of that name.
//!
//! It searches the sandbox's own tree after the last process has ended, so it does not depend on
//! which events the policy logs. It reads only names, times and the targets of symbolic links, and
//! follows no link.

mod hazard;

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use common::{in_root, paths};
use launcher::{FileSystem, MountKind};
use nix::dir::Dir;
use nix::fcntl::{AtFlags, OFlag, ResolveFlag, readlinkat};
use nix::sys::stat::{FileStat, Mode, SFlag, fstatat};
use nix::sys::time::TimeSpec;
use nix::time::ClockId;
use workspace::View;

pub use hazard::Hazard;

/// How many entries of one directory are listed, and after how many the search of one stray ends.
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

/// The result of the search.
#[derive(Default)]
pub struct Strays {
    /// Sorted by path.
    pub found: Vec<Stray>,
    /// The directories that may hold more, as they are too large or cannot be read.
    pub cut_short: Vec<PathBuf>,
}

/// A stray file, or a directory with stray files in it.
pub struct Stray {
    /// Its path inside, which is where the user would look for it.
    pub path: PathBuf,
    /// Where it lies on the host. `None` if it has ended with the run.
    pub kept_at: Option<PathBuf>,
    /// Whether the host has something of its own at `path`.
    pub host_has_path: bool,
    /// Why the user should not simply copy it or grant its path.
    pub hazard: Option<Hazard>,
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
    /// Whether entries were left out since this was last cleared.
    is_cut_short: bool,
    strays: Strays,
}

#[derive(Clone)]
struct Entry {
    path: PathBuf,
    status: FileStat,
    /// Whether the run has renamed this directory, or one above the entry.
    is_moved: bool,
}

/// The private home, or a directory such as `/tmp`.
struct Area<'a> {
    top: &'a Path,
    on_host: Option<&'a Path>,
}

impl Strays {
    /// Every path that the summary may show.
    pub(crate) fn paths_mut(&mut self) -> Vec<&mut PathBuf> {
        let mut paths = Vec::from_iter(&mut self.cut_short);
        for stray in &mut self.found {
            paths.extend(stray.kept_at.iter_mut().chain([&mut stray.path]));
            if let Some(Hazard::Link { path, target }) = &mut stray.hazard {
                paths.extend([path, target]);
            }
        }
        paths
    }
}

impl StrayFinder {
    /// Call it before the command starts.
    pub fn new(file_system: Arc<FileSystem>) -> nix::Result<Self> {
        // Files get their times from this clock, which lags behind the precise one.
        Ok(Self { file_system, started: ClockId::CLOCK_REALTIME_COARSE.now()? })
    }

    /// Searches the private home, and the temporary directory that holds `workspace`, if one does.
    pub fn find(&self, view: &View, workspace: &Path) -> Strays {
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
            is_cut_short: false,
            strays: Strays::default(),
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
        search.strays.found.sort_by(|left, right| left.path.cmp(&right.path));
        search.strays
    }

    fn locate(&self, directory: &Path) -> nix::Result<OwnedFd> {
        let root = self.file_system.root();
        in_root::locate(root, directory, OFlag::O_DIRECTORY, ResolveFlag::RESOLVE_NO_SYMLINKS)
    }

    fn has_changed(&self, status: &FileStat) -> bool {
        // Unlike the time of modification, this one is not kept by `tar` or `cp -p`.
        TimeSpec::new(status.st_ctime, status.st_ctime_nsec) >= self.started
    }

    /// A rename changes a directory's status, and not its time of modification.
    fn has_moved(&self, status: &FileStat) -> bool {
        self.has_changed(status)
            && TimeSpec::new(status.st_mtime, status.st_mtime_nsec) < self.started
    }

    fn has_git(&self, directory: &Path) -> bool {
        self.locate(directory)
            .is_ok_and(|directory| fstatat(directory, ".git", AtFlags::AT_SYMLINK_NOFOLLOW).is_ok())
    }

    /// The hazard of one entry of the stray at `top`.
    fn hazard_of(&self, entry: &Entry, top: &Path) -> Option<Hazard> {
        let (directory, name) = (entry.path.parent()?, entry.path.file_name()?);
        if entry.kind() != SFlag::S_IFLNK || name == ".git" {
            // A bare repository has no `.git`.
            return (name == ".git" || name == "HEAD").then_some(Hazard::Repository);
        }
        let Ok(target) = self.locate(directory).and_then(|found| readlinkat(found, name)) else {
            return Some(Hazard::Unknown);
        };
        Hazard::of_link(top, &entry.path, target.into())
    }
}

impl Search<'_> {
    /// Adds the strays in a directory that the host has too, and in those below it.
    fn directory(&mut self, area: &Area<'_>, directory: &Path) {
        self.is_cut_short = false;
        let entries = self.entries(directory, false);
        self.strays.cut_short.extend(self.is_cut_short.then(|| directory.to_owned()));
        for entry in entries {
            let path = &entry.path;
            if self.view.mount_of(path).is_none_or(|(top, ..)| top != area.top) {
                continue;
            }
            let is_routine = area.is_routine(path);
            if self.above_mounts.binary_search(path).is_ok() {
                if !is_routine || self.workspace.starts_with(path) {
                    self.directory(area, path);
                }
            } else if is_routine || entry.is_cache() {
                continue;
            } else if self.is_on_both_sides(&entry) {
                self.directory(area, path);
            } else if self.holds_change(&entry) {
                let below_top = path.strip_prefix(area.top).unwrap_or(path);
                let hazard =
                    self.hazard_in(&entry).or_else(|| Hazard::of_place(area.top, below_top));
                self.strays.found.push(Stray {
                    path: path.clone(),
                    kept_at: area.on_host.map(|on_host| on_host.join(below_top)),
                    host_has_path: paths::exists(path),
                    hazard,
                });
            } else if self.is_cut_short {
                self.strays.cut_short.push(entry.path);
            }
        }
    }

    /// Whether the host has such a directory too. A repository, or what was moved here, is one stray.
    fn is_on_both_sides(&self, entry: &Entry) -> bool {
        entry.kind() == SFlag::S_IFDIR
            && !entry.is_moved
            && entry.path.symlink_metadata().is_ok_and(|on_host| on_host.is_dir())
            && !self.finder.has_git(&entry.path)
    }

    /// Whether the run has written or moved this file, or a file in this directory. Empty directories
    /// do not count, as another run's mount points look the same.
    fn holds_change(&mut self, top: &Entry) -> bool {
        let finder = self.finder;
        let is_change = |entry: &Entry| {
            [SFlag::S_IFREG, SFlag::S_IFLNK].contains(&entry.kind())
                && (entry.is_moved || finder.has_changed(&entry.status))
        };
        self.find_in(top, Entry::is_cache, |entry| is_change(entry).then_some(())).is_some()
    }

    /// Caches are searched too, since a copy would have them.
    fn hazard_in(&mut self, top: &Entry) -> Option<Hazard> {
        let finder = self.finder;
        let found = self.find_in(top, |_| false, |entry| finder.hazard_of(entry, &top.path));
        found.or(self.is_cut_short.then_some(Hazard::Unknown))
    }

    /// The first result of `test` for `top` and what is under it, nearest first.
    fn find_in<T>(
        &mut self,
        top: &Entry,
        is_skipped: fn(&Entry) -> bool,
        test: impl Fn(&Entry) -> Option<T>,
    ) -> Option<T> {
        self.is_cut_short = false;
        let stop_at = self.entries_left.saturating_sub(MAX_SEARCHED_EACH);
        let mut queue = VecDeque::from([top.clone()]);
        while let Some(entry) = queue.pop_front() {
            match entry.kind() {
                _ if is_skipped(&entry) => {}
                _ if let Some(found) = test(&entry) => return Some(found),
                SFlag::S_IFDIR if self.entries_left <= stop_at => self.is_cut_short = true,
                SFlag::S_IFDIR => queue.extend(self.entries(&entry.path, entry.is_moved)),
                _ => {}
            }
        }
        None
    }

    /// The newest come first.
    fn entries(&mut self, directory: &Path, is_moved: bool) -> Vec<Entry> {
        let mut entries = Vec::new();
        let mut list = || {
            let located = self.finder.locate(directory)?;
            let flags = OFlag::O_RDONLY | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC;
            for item in Dir::openat(&located, ".", flags, Mode::empty())? {
                let name = OsString::from(OsStr::from_bytes(item?.file_name().to_bytes()));
                if name == "." || name == ".." {
                    continue;
                } else if entries.len() == self.entries_left.min(MAX_SEARCHED_EACH) {
                    return Ok(false);
                }
                let status = fstatat(&located, name.as_os_str(), AtFlags::AT_SYMLINK_NOFOLLOW)?;
                let is_moved = is_moved || self.finder.has_moved(&status);
                entries.push(Entry { path: directory.join(name), status, is_moved });
            }
            nix::Result::Ok(true)
        };
        self.is_cut_short |= list() != Ok(true);
        self.entries_left -= entries.len();
        entries.sort_by_key(|entry| Reverse((entry.status.st_ctime, entry.status.st_ctime_nsec)));
        entries
    }
}

impl Entry {
    fn kind(&self) -> SFlag {
        SFlag::from_bits_truncate(self.status.st_mode) & SFlag::S_IFMT
    }

    fn is_cache(&self) -> bool {
        CACHES.iter().any(|cache| self.path.ends_with(cache))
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
