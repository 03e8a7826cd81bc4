//! Finds the paths that the mask rules match, and keeps finding them while the run lasts.
//!
//! A mask is a mount on a directory entry. When the host replaces the entry, as editors do, the
//! mount vanishes, and the new file must be masked in its turn.

use std::collections::{BTreeSet, HashMap};
use std::ffi::{OsStr, OsString};
use std::fs::{self, Metadata};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use common::paths::{self, Resolved};
use common::text::escape_path;
use launcher::{MaskKind, MaskMount};
use nix::errno::Errno;
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, WatchDescriptor};
use nix::unistd::Uid;
use policy::{Part, PathPattern, RunSpec};

use crate::anchors::{AnchorLost, Anchors};
use crate::inotify::close_without_waiting;
use crate::masks::{MaskReason, MaskRule, Masks};
use crate::view::View;

/// Turns mask rules into masks. Its descriptor becomes readable when [`Watcher::changes`] may have
/// new ones.
pub struct Watcher {
    view: Arc<View>,
    rules: Vec<MaskRule>,
    unhide: Vec<PathPattern>,
    inotify: Inotify,
    /// For each watch: its directory, and what is looked for there.
    watched: HashMap<WatchDescriptor, BTreeSet<(PathBuf, Cursor)>>,
    /// The device and inode of each writable directory that is granted.
    identities: Vec<(PathBuf, (u64, u64))>,
    anchors: Anchors,
    /// The targets of hidden symbolic links. Each has been given a rule of its own.
    followed: BTreeSet<PathBuf>,
    /// The masks that have not been handed out yet.
    found: Masks,
}

/// Why the protected paths cannot be kept masked. Each of these stops a run.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum WatchError {
    #[error(
        "cannot watch the hidden paths; raise the sysctl fs.inotify.max_user_instances: {cause}"
    )]
    NoInotify { cause: Errno },
    #[error("cannot watch the hidden paths: {cause}")]
    ReadEvents { cause: Errno },
    #[error(
        "cannot watch {} ({cause}): narrow the ** patterns in hide, or raise the sysctl fs.inotify.max_user_watches",
        escape_path(.directory)
    )]
    AddWatch { directory: PathBuf, cause: Errno },
    #[error("cannot look for paths to hide in {}: make it readable", escape_path(.0))]
    Unreadable(PathBuf),
    #[error("cannot look for paths to hide in {}: make it searchable", escape_path(.0))]
    Unsearchable(PathBuf),
    #[error(
        "cannot follow the link {} to hide what it leads to ({cause}): mend or remove it",
        escape_path(.link)
    )]
    BrokenLink { link: PathBuf, cause: io::Error },
    #[error("{} was moved or replaced", escape_path(.0))]
    GrantMoved(PathBuf),
    #[error(transparent)]
    AnchorLost(#[from] AnchorLost),
}

type Result<T> = std::result::Result<T, WatchError>;

/// How far a search has come: a rule, and the part of its pattern that the next name must match.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Cursor {
    rule: usize,
    part: usize,
}

impl Cursor {
    fn next(self) -> Self {
        Self { part: self.part + 1, ..self }
    }
}

impl Watcher {
    /// A watcher that has not looked at any file yet. Call [`Watcher::scan`] next.
    pub fn new(spec: &RunSpec, view: Arc<View>, rules: Vec<MaskRule>) -> Result<Self> {
        let inotify = Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK)
            .map_err(|cause| WatchError::NoInotify { cause })?;
        let directories = view.writable.iter().filter(|path| path.is_dir());
        let identities =
            directories.filter_map(|path| Some((path.clone(), identity(path)?))).collect();
        Ok(Self {
            view,
            rules,
            unhide: spec.policy().unhide.clone(),
            inotify,
            watched: HashMap::new(),
            identities,
            anchors: Anchors::default(),
            followed: BTreeSet::new(),
            found: Masks::new(),
        })
    }

    /// Returns all the masks that are needed now, and starts to watch for more.
    pub fn scan(&mut self) -> Result<Masks> {
        for rule in 0..self.rules.len() {
            self.enter(Path::new("/"), Cursor { rule, part: 0 })?;
        }
        for mount_point in self.view.clone().mounts.keys() {
            self.pin_parents(mount_point);
        }
        Ok(std::mem::take(&mut self.found))
    }

    /// Starts to watch the directories that the sandbox's mounts rest on. Call it once the mounts
    /// are in place.
    pub fn watch_mounts(&mut self) -> Result<()> {
        self.anchors = Anchors::hold(&self.view, &self.inotify)?;
        Ok(())
    }

    /// Fails if a mount has come loose, because nothing on it could be masked any more.
    pub fn check_mounts(&self) -> Result<()> {
        Ok(self.anchors.check()?)
    }

    /// Returns the masks that files which have appeared since the last call need. Does not block.
    pub fn changes(&mut self) -> Result<Masks> {
        let events = match self.inotify.read_events() {
            Err(Errno::EAGAIN) => Vec::new(),
            events => events.map_err(|cause| WatchError::ReadEvents { cause })?,
        };
        let removal = AddWatchFlags::IN_DELETE | AddWatchFlags::IN_MOVED_FROM;
        for event in events {
            if event.mask.contains(AddWatchFlags::IN_Q_OVERFLOW) {
                self.found = self.scan()?;
            } else if event.mask.contains(AddWatchFlags::IN_IGNORED) {
                self.watched.remove(&event.wd);
            } else if event.mask.intersects(removal) {
                // These events only wake the supervisor, for `check_mounts`.
            } else if let Some(name) = event.name {
                self.on_new_entry(event.wd, &name)?;
            }
        }
        Ok(std::mem::take(&mut self.found))
    }

    /// Ends the watching without the wait that dropping would bring.
    pub fn close(self) {
        close_without_waiting(self.inotify);
    }

    fn on_new_entry(&mut self, watch: WatchDescriptor, name: &OsStr) -> Result<()> {
        let Some(searches) = self.watched.get(&watch).cloned() else { return Ok(()) };
        for (directory, cursor) in searches {
            self.check_grants_above(&directory)?;
            self.visit(&directory, name, cursor)?;
        }
        Ok(())
    }

    /// The sandbox keeps a granted directory that the host has moved, but our paths no longer reach it.
    fn check_grants_above(&self, directory: &Path) -> Result<()> {
        let mut above = self.identities.iter().filter(|(grant, _)| directory.starts_with(grant));
        match above.find(|(grant, known)| identity(grant) != Some(*known)) {
            Some((grant, _)) => Err(WatchError::GrantMoved(grant.clone())),
            None => Ok(()),
        }
    }

    /// The parts of a pattern that are still to be matched.
    fn parts_left(&self, cursor: Cursor) -> &[Part] {
        &self.rules[cursor.rule].pattern.0[cursor.part..]
    }

    /// Searches a real directory. It is watched first and listed then, so that no entry is missed.
    fn enter(&mut self, directory: &Path, cursor: Cursor) -> Result<()> {
        let Some(part) = self.parts_left(cursor).first().cloned() else {
            return self.apply_rule(directory, cursor.rule);
        };
        let is_visible = self.view.access(directory).is_some();
        if is_visible && !self.add_watch(directory, cursor)? {
            return Ok(());
        }
        if let Part::Name(name) = part {
            return self.visit(directory, &name, cursor);
        }
        // Outside the mounts, a glob can still match a symbolic link that leads into one.
        if is_visible
            || self.view.host_mounts_under(directory).next().is_some()
            || matches!(part, Part::Glob(_))
        {
            for name in candidate_names(directory, self.parts_left(cursor)) {
                self.visit(directory, &name, cursor)?;
            }
        }
        Ok(())
    }

    /// Returns false if the directory has gone.
    fn add_watch(&mut self, directory: &Path, cursor: Cursor) -> Result<bool> {
        let events = AddWatchFlags::IN_CREATE
            | AddWatchFlags::IN_MOVED_TO
            | AddWatchFlags::IN_ONLYDIR
            | AddWatchFlags::IN_DONT_FOLLOW;
        match self.inotify.add_watch(directory, events) {
            Ok(watch) => {
                self.watched.entry(watch).or_default().insert((directory.into(), cursor));
                Ok(true)
            }
            Err(Errno::ENOENT | Errno::ENOTDIR) => Ok(false),
            // An earlier run could have taken the permissions away, for this one to give them back.
            Err(Errno::EACCES) if belongs_to_user(directory) => {
                Err(WatchError::Unreadable(directory.into()))
            }
            Err(Errno::EACCES) => Ok(true),
            Err(cause) => Err(WatchError::AddWatch { directory: directory.into(), cause }),
        }
    }

    /// Matches one entry of a directory against the next part of a pattern.
    fn visit(&mut self, directory: &Path, name: &OsStr, cursor: Cursor) -> Result<()> {
        if !self.parts_left(cursor)[0].matches(name) {
            return Ok(());
        }
        let path = directory.join(name);
        match path.symlink_metadata() {
            Ok(entry) => self.advance(&path, &entry, cursor),
            Err(error)
                if error.kind() == ErrorKind::PermissionDenied
                    && belongs_to_user(directory)
                    && self.view.access(&path).is_some() =>
            {
                Err(WatchError::Unsearchable(directory.into()))
            }
            Err(_) => Ok(()),
        }
    }

    /// Goes on from an entry that matches the part at `cursor`.
    fn advance(&mut self, path: &Path, entry: &Metadata, cursor: Cursor) -> Result<()> {
        match self.parts_left(cursor) {
            [Part::AnyDepth] if entry.is_symlink() => Ok(()),
            [_] if !entry.is_symlink() && !self.rules[cursor.rule].applies_to(entry) => Ok(()),
            [_] => self.apply_rule(path, cursor.rule),
            // ** matches no directory at all, or this one and perhaps more.
            [Part::AnyDepth, next, ..] => {
                if next.matches(path.file_name().unwrap_or_default()) {
                    self.advance(path, entry, cursor.next())?;
                }
                if entry.is_dir() { self.enter(path, cursor) } else { Ok(()) }
            }
            _ if entry.is_dir() => self.enter(path, cursor.next()),
            _ if entry.is_symlink() => self.enter_through_link(path, cursor.next()),
            _ => Ok(()),
        }
    }

    fn enter_through_link(&mut self, link: &Path, cursor: Cursor) -> Result<()> {
        if let Some(target) = self.follow(link)?.filter(|target| target.real.is_dir()) {
            let found_before = self.found.len();
            self.enter(&target.real, cursor)?;
            if self.found.len() > found_before {
                self.pin_links(&target);
            }
        }
        Ok(())
    }

    /// Where a symbolic link leads. Failing to find out is an error if a sandbox could have caused
    /// the failure.
    fn follow(&self, link: &Path) -> Result<Option<Resolved>> {
        match paths::resolve_partly(link) {
            (target, Ok(())) => Ok(Some(target)),
            (_, Err(cause)) if cause.kind() == ErrorKind::NotADirectory => Ok(None),
            (Resolved { real, .. }, Err(cause))
                if self.view.access(&real).is_some() && belongs_to_user(&real) =>
            {
                Err(WatchError::BrokenLink { link: link.into(), cause })
            }
            _ => Ok(None),
        }
    }

    /// Pins the links on the way to a masked path. If the command pointed one of them elsewhere, the
    /// next run would not mask that path.
    fn pin_links(&mut self, target: &Resolved) {
        for (link, _) in &target.links {
            if self.view.is_writable(link) {
                self.add_mask(MaskKind::Pin, link, MaskReason::LinkToProtected);
            }
        }
    }

    /// Masks a path that the whole pattern of a rule matches.
    fn apply_rule(&mut self, path: &Path, index: usize) -> Result<()> {
        let (rule, view) = (self.rules[index].clone(), self.view.clone());
        let applies = path.metadata().map_or(true, |file| rule.applies_to(&file));
        if !applies || rule.has_exception(path) || rule.is_lifted(&self.unhide, path) {
            return Ok(());
        }
        if view.access(path).is_some() {
            self.add_mask(rule.kind.clone(), path, rule.reason);
        } else if rule.kind == MaskKind::Hide {
            for mount_point in view.host_mounts_under(path) {
                self.add_mask(MaskKind::Hide, mount_point, rule.reason);
            }
        }
        // Hiding only a link would leave the file readable under its own name.
        if rule.kind == MaskKind::Hide
            && path.is_symlink()
            && let Some(target) = self.follow(path)?
        {
            self.pin_links(&target);
            if self.followed.insert(target.real.clone()) {
                self.rules.push(MaskRule { pattern: PathPattern::literal(&target.real), ..rule });
                self.enter(Path::new("/"), Cursor { rule: self.rules.len() - 1, part: 0 })?;
            }
        }
        Ok(())
    }

    fn add_mask(&mut self, kind: MaskKind, path: &Path, reason: MaskReason) {
        self.found.entry(MaskMount { kind: kind.clone(), path: path.to_owned() }).or_insert(reason);
        self.pin_parents(path);
        if kind != MaskKind::Pin {
            for path in self.view.aliases_of(path) {
                self.found.entry(MaskMount { kind: kind.clone(), path }).or_insert(reason);
            }
        }
    }

    /// If the command renamed a directory above a masked path, the next run would miss that path.
    fn pin_parents(&mut self, path: &Path) {
        for parent in self.view.movable_parents(path) {
            let pin = MaskMount { kind: MaskKind::Pin, path: parent.to_owned() };
            self.found.entry(pin).or_insert(MaskReason::HoldsProtected);
        }
    }
}

impl AsFd for Watcher {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.inotify.as_fd()
    }
}

/// The entries of a directory that `parts` could match. The listing gives each entry's type, which
/// rules most of them out without a system call.
fn candidate_names(directory: &Path, parts: &[Part]) -> Vec<OsString> {
    // A final ** neither matches a symbolic link nor follows one, and /etc is mostly links.
    let skips_links = parts.iter().all(|part| matches!(part, Part::AnyDepth));
    let may_match = |entry: &fs::DirEntry| match (entry.file_type(), parts) {
        (Ok(kind), _) if skips_links => !kind.is_symlink(),
        (Ok(kind), [Part::AnyDepth, next, ..]) => kind.is_dir() || next.matches(&entry.file_name()),
        _ => true,
    };
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter(may_match).map(|entry| entry.file_name()).collect()
}

fn identity(path: &Path) -> Option<(u64, u64)> {
    path.symlink_metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()))
}

/// Whether the user owns `path`, so that the command can change its permissions.
fn belongs_to_user(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|metadata| metadata.uid() == Uid::effective().as_raw())
}
