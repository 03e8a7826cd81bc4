//! Finds the paths that guards match, and keeps finding them while the run lasts.
//!
//! A cover is a mount on a directory entry. When the host replaces the entry, as editors do, the
//! mount vanishes, and the new file must be covered in its turn.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsStr;
use std::fs::{self, Metadata};
use std::io::ErrorKind;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use common::paths::{self, Resolved};
use common::text::shown;
use launcher::{Access, MaskKind, MaskMount};
use nix::errno::Errno;
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, WatchDescriptor};
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use nix::unistd::Uid;
use policy::{Part, PathPattern, RunSpec};

use super::anchors::Anchors;
use super::{Guard, View};
use crate::masks::Masks;

/// A directory, a guard's index, and how many parts of its pattern lead to that directory.
type Position = (PathBuf, usize, usize);

pub struct Watcher {
    view: Arc<View>,
    guards: Vec<Guard>,
    unhide: Vec<PathPattern>,
    inotify: Inotify,
    watched: HashMap<WatchDescriptor, BTreeSet<Position>>,
    /// The device and inode of each granted directory.
    identities: Vec<(PathBuf, (u64, u64))>,
    anchors: Anchors,
    followed: BTreeSet<PathBuf>,
    found: Masks,
    /// For each file called `config`: how often its lock has been made, less how often it has then
    /// taken the file's place.
    unused_locks: BTreeMap<PathBuf, i64>,
}

impl Watcher {
    pub fn new(spec: &RunSpec, view: Arc<View>, guards: Vec<Guard>) -> Result<Self> {
        let inotify = Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK).context(
            "cannot watch the hidden paths; raise the sysctl fs.inotify.max_user_instances",
        )?;
        let directories = view.writable.iter().filter(|path| path.is_dir());
        let identities =
            directories.filter_map(|path| Some((path.clone(), identity(path)?))).collect();
        let (watched, anchors, followed, found, unused_locks) = Default::default();
        Ok(Self {
            view,
            guards,
            unhide: spec.policy().unhide.clone(),
            inotify,
            watched,
            identities,
            anchors,
            followed,
            found,
            unused_locks,
        })
    }

    /// All the covers that are needed now.
    pub fn scan(&mut self) -> Result<Masks> {
        for guard in 0..self.guards.len() {
            self.enter(Path::new("/"), guard, 0)?;
        }
        for (mount, _) in self.view.clone().mounts() {
            self.pin_parents(&mount.path);
        }
        Ok(std::mem::take(&mut self.found))
    }

    /// Starts to watch the sandbox's mounts too, once they are in place.
    pub fn watch_mounts(&mut self) -> Result<()> {
        Anchors::hold(&self.view, &self.inotify).map(|anchors| self.anchors = anchors)
    }

    /// Fails if a mount has come loose, as nothing on it could be covered any more.
    pub fn check_mounts(&self) -> Result<()> {
        self.anchors.check()
    }

    /// The covers that changes on the host may have made necessary.
    pub fn changes(&mut self) -> Result<Masks> {
        let events = match self.inotify.read_events() {
            Err(Errno::EAGAIN) => Vec::new(),
            events => events.context("cannot watch the hidden paths")?,
        };
        for event in events {
            if event.mask.contains(AddWatchFlags::IN_Q_OVERFLOW) {
                self.found = self.scan()?;
            } else if event.mask.contains(AddWatchFlags::IN_IGNORED) {
                self.watched.remove(&event.wd);
            } else if event.mask.intersects(AddWatchFlags::IN_DELETE | AddWatchFlags::IN_MOVED_FROM)
            {
                // These only wake the supervisor, for `check_mounts`.
            } else if let (Some(name), Some(positions)) = (event.name, self.watched.get(&event.wd))
            {
                if let (Some((directory, ..)), Some(own @ ("config" | "config.lock"))) =
                    (positions.first(), name.to_str())
                {
                    *self.unused_locks.entry(directory.join("config")).or_default() +=
                        if own == "config" { -1 } else { 1 };
                }
                for (directory, guard, at) in positions.clone() {
                    // The sandbox keeps a directory that has moved, but our paths no longer reach it.
                    for (path, known) in
                        self.identities.iter().filter(|(path, _)| directory.starts_with(path))
                    {
                        ensure!(
                            identity(path) == Some(*known),
                            "{} was moved or replaced",
                            shown(path)
                        );
                    }
                    self.consider(&directory, &name, guard, at)?;
                }
            }
        }
        Ok(std::mem::take(&mut self.found))
    }

    /// The config files that git has tried to change, and could not.
    pub fn refused_configs(&mut self) -> Vec<PathBuf> {
        let _ = self.changes();
        self.unused_locks
            .iter()
            .filter(|(_, count)| **count > 0)
            .map(|(path, _)| path.clone())
            .collect()
    }

    /// Ends the watching without the wait that dropping would bring: the last close of an inotify
    /// descriptor sleeps for up to 20 ms. So the descriptor is posted to a socket along with that
    /// socket itself, and the last close falls to the kernel's collector of such cycles.
    pub fn close(self) {
        let Ok((sender, receiver)) = UnixDatagram::pair() else { return };
        let fds = [self.inotify.as_fd().as_raw_fd(), receiver.as_raw_fd()];
        let rights = [ControlMessage::ScmRights(&fds)];
        let _ = sendmsg::<()>(sender.as_raw_fd(), &[], &rights, MsgFlags::empty(), None);
        // In this order: the sender's end is what wakes the collector.
        drop((self, receiver, sender));
    }

    /// Watches a real directory, and then looks at what is in it, so that nothing is missed.
    fn enter(&mut self, directory: &Path, guard: usize, at: usize) -> Result<()> {
        let Some(part) = self.guards[guard].pattern.0.get(at).cloned() else {
            return self.hit(directory, guard);
        };
        let visible = self.view.access(directory).is_some();
        if visible {
            let events =
                AddWatchFlags::IN_CREATE | AddWatchFlags::IN_MOVED_TO | AddWatchFlags::IN_ONLYDIR;
            match self.inotify.add_watch(directory, events | AddWatchFlags::IN_DONT_FOLLOW) {
                Ok(watch) => drop(self.watched.entry(watch).or_default().insert((
                    directory.into(),
                    guard,
                    at,
                ))),
                Err(Errno::ENOENT | Errno::ENOTDIR) => return Ok(()),
                // Its owner could have taken the permissions away for now, to give them back inside.
                Err(Errno::EACCES) if is_ours(directory) => {
                    bail!("cannot look for paths to hide in {}: make it readable", shown(directory))
                }
                Err(Errno::EACCES) => {}
                Err(errno) => bail!(
                    "cannot watch {} ({errno}): narrow the ** patterns in hide, or raise the sysctl fs.inotify.max_user_watches",
                    shown(directory)
                ),
            }
        }
        if let Part::Name(name) = part {
            return self.consider(directory, &name, guard, at);
        }
        if visible
            || self.view.host_mounts_under(directory).next().is_some()
            || matches!(part, Part::Glob(_))
        {
            // A final ** neither matches a link nor follows one, and /etc is mostly links.
            let parts = &self.guards[guard].pattern.0[at..];
            let skips_links = parts.iter().all(|part| matches!(part, Part::AnyDepth));
            let may_match = |entry: &fs::DirEntry| match (entry.file_type(), parts) {
                (Ok(kind), _) if skips_links => !kind.is_symlink(),
                (Ok(kind), [Part::AnyDepth, next, ..]) => {
                    kind.is_dir() || next.matches(&entry.file_name())
                }
                _ => true,
            };
            let entries = fs::read_dir(directory).into_iter().flatten().flatten();
            for name in Vec::from_iter(entries.filter(may_match).map(|entry| entry.file_name())) {
                self.consider(directory, &name, guard, at)?;
            }
        }
        Ok(())
    }

    /// Matches one entry of a directory against the pattern's part `at`.
    fn consider(&mut self, directory: &Path, name: &OsStr, guard: usize, at: usize) -> Result<()> {
        if !self.guards[guard].pattern.0[at].matches(name) {
            return Ok(());
        }
        let path = directory.join(name);
        match path.symlink_metadata() {
            Ok(entry) => self.matched(&path, &entry, guard, at),
            Err(error)
                if error.kind() == ErrorKind::PermissionDenied
                    && is_ours(directory)
                    && self.view.access(&path).is_some() =>
            {
                bail!("cannot look for paths to hide in {}: make it searchable", shown(directory))
            }
            Err(_) => Ok(()),
        }
    }

    /// Goes on from an entry that matches the pattern's part `at`.
    fn matched(&mut self, path: &Path, entry: &Metadata, guard: usize, at: usize) -> Result<()> {
        let parts = &self.guards[guard].pattern.0;
        match (at + 1 == parts.len(), matches!(parts[at], Part::AnyDepth)) {
            (true, true) if entry.is_symlink() => Ok(()),
            (true, _) if !entry.is_symlink() && !self.guards[guard].applies_to(entry) => Ok(()),
            (true, _) => self.hit(path, guard),
            (false, true) => {
                if parts[at + 1].matches(path.file_name().unwrap_or_default()) {
                    self.matched(path, entry, guard, at + 1)?;
                }
                if entry.is_dir() { self.enter(path, guard, at) } else { Ok(()) }
            }
            (false, false) if entry.is_dir() => self.enter(path, guard, at + 1),
            (false, false) if entry.is_symlink() => {
                let Some(target) = self.follow(path)?.filter(|target| target.real.is_dir()) else {
                    return Ok(());
                };
                let found_before = self.found.len();
                self.enter(&target.real, guard, at + 1)?;
                if self.found.len() > found_before {
                    self.pin_links(&target);
                }
                Ok(())
            }
            (false, false) => Ok(()),
        }
    }

    /// Where a link leads. Not knowing is an error if a sandbox could have brought it about.
    fn follow(&self, link: &Path) -> Result<Option<Resolved>> {
        match paths::resolve_partly(link) {
            (target, Ok(())) => Ok(Some(target)),
            (_, Err(error)) if error.kind() == ErrorKind::NotADirectory => Ok(None),
            (way, Err(error)) if self.view.access(&way.real).is_some() && is_ours(&way.real) => {
                bail!(
                    "cannot follow the link {} to hide what it leads to ({error}): mend or remove it",
                    shown(link)
                )
            }
            _ => Ok(None),
        }
    }

    /// Pointed elsewhere, any of them would leave the target bare in the next run.
    fn pin_links(&mut self, target: &Resolved) {
        for (link, _) in &target.links {
            if self.view.access(link) == Some(Access::Write) {
                self.add(MaskKind::Pin, link, "it leads to a protected path");
            }
        }
    }

    fn hit(&mut self, path: &Path, index: usize) -> Result<()> {
        let guard = self.guards[index].clone();
        let applies = path.metadata().map_or(true, |file| guard.applies_to(&file));
        if !applies
            || guard.excepts(path)
            || guard.liftable && self.unhide.iter().any(|pattern| pattern.takes_in(path))
        {
            return Ok(());
        }
        let view = self.view.clone();
        if view.access(path).is_some() {
            self.add(guard.kind.clone(), path, guard.why);
        } else if guard.kind == MaskKind::Hide {
            view.host_mounts_under(path)
                .for_each(|mount| self.add(MaskKind::Hide, mount, guard.why));
        }
        // Hiding a link's name alone would leave the file readable under its own.
        if guard.kind == MaskKind::Hide
            && path.is_symlink()
            && let Some(target) = self.follow(path)?
        {
            self.pin_links(&target);
            if self.followed.insert(target.real.clone()) {
                self.guards.push(Guard { pattern: PathPattern::literal(&target.real), ..guard });
                self.enter(Path::new("/"), self.guards.len() - 1, 0)?;
            }
        }
        Ok(())
    }

    fn add(&mut self, kind: MaskKind, path: &Path, why: &'static str) {
        self.found.entry(MaskMount { kind: kind.clone(), path: path.to_owned() }).or_insert(why);
        self.pin_parents(path);
        for path in self.view.clone().aliases_of(path).filter(|_| kind != MaskKind::Pin) {
            self.found.entry(MaskMount { kind: kind.clone(), path }).or_insert(why);
        }
    }

    fn pin_parents(&mut self, path: &Path) {
        for parent in self.view.clone().movable_parents(path) {
            let cover = MaskMount { kind: MaskKind::Pin, path: parent.to_owned() };
            self.found.entry(cover).or_insert("it holds a protected path");
        }
    }
}

impl AsFd for Watcher {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.inotify.as_fd()
    }
}

fn identity(path: &Path) -> Option<(u64, u64)> {
    path.symlink_metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()))
}

fn is_ours(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|metadata| metadata.uid() == Uid::effective().as_raw())
}
