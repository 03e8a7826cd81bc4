//! Says for the log whether the mounts and masks allow a file operation of the command's.
//!
//! The kernel decides, and the observer does not learn its answer. This module only works out what
//! that answer is.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::path::{Path, PathBuf};

use launcher::observe::{Entry, FileOp, ObservedPath};
use launcher::{Access, MaskKind, MountKind};
use lens::{Action, Need};

use crate::host_probe::may_exist;
use crate::masks::{MaskReason, Masks};
pub use crate::refusal::Refusal;
use crate::view::{MountReason, View};

const PACKAGE_DIRECTORIES: [&str; 11] = [
    ".pnpm",
    "Cellar",
    "bin",
    "dist-packages",
    "envs",
    "gems",
    "installs",
    "node_modules",
    "site-packages",
    "toolchains",
    "versions",
];

/// A sandbox's mounts and masks, indexed by path.
pub struct Judge {
    mounts: HashMap<OsString, (MountKind, MountReason)>,
    masks: HashMap<OsString, Vec<(MaskKind, MaskReason)>>,
    /// For each stub's script, the directory of `PATH` whose programs it stands in for.
    stubs: HashMap<PathBuf, PathBuf>,
    /// The scripts, and the directories of programs, whose parent is not visible.
    without_prefix: Vec<PathBuf>,
}

/// What becomes of a file operation. It is displayed as the event's `rule` or `reason`.
#[must_use]
#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    /// Allowed by this mount.
    Allowed(MountReason),
    /// Allowed, because it reads or runs something that the sandbox itself provides.
    AllowedInternally,
    /// Allowed, on a private copy that stands in for the host's file.
    AllowedPrivately,
    /// Blocked.
    Blocked {
        /// What is in the way.
        obstacle: Obstacle,
        /// The kind of grant that would allow the operation, if one would.
        needs: Option<Need>,
    },
    /// A rename or a link is blocked, because of the path that it starts from.
    SourceBlocked(Obstacle),
}

/// What blocks a file operation.
#[derive(Clone, Debug, PartialEq)]
pub enum Obstacle {
    /// No mount shows the host's path.
    NotGranted,
    /// The same, where the sandbox has a writable directory of its own, such as `/tmp`. The command
    /// is free to make the path there and try again.
    MissingFromOwnDirectory,
    /// A mask hides the path.
    Hidden(MaskReason),
    /// A mask makes the path read-only.
    Frozen(MaskReason),
    /// A mask keeps the path from being renamed or removed.
    Pinned(MaskReason),
    /// The path's mount is read-only.
    ReadOnlyMount(MountReason),
    /// The same, where a package manager installs for all projects.
    GlobalInstall(MountReason),
    /// It is the stub of a program in this directory of `PATH`.
    ProgramNotShown(PathBuf),
    /// The program is for the processor's 32-bit mode, whose system calls the filter cannot judge.
    Program32,
    /// The path is the top of a grant, and a mount point cannot be renamed or removed.
    MountPoint,
    /// The mediator has refused the call.
    Refused(Refusal),
}

/// What an operation needs of a path.
#[derive(Clone, Copy, PartialEq)]
enum Intent {
    Read,
    Write,
    Create,
    /// To take the directory entry away.
    Unlink,
    /// To put something at the path, whether it exists or not.
    Replace,
}

impl Judge {
    /// A judge that knows the mounts, and no mask yet.
    pub fn new(view: &View) -> Self {
        let mounts = view.mounts.iter().map(|(path, mount)| (path.into(), mount.clone()));
        let stubs =
            view.stubs.iter().map(|(directory, stubs)| (stubs.script.clone(), directory.clone()));
        let lacks_prefix =
            |path: &&PathBuf| path.parent().is_some_and(|above| view.access(above).is_none());
        let without_prefix = view.without_prefix.iter().filter(lacks_prefix).cloned().collect();
        Self {
            mounts: mounts.collect(),
            masks: HashMap::new(),
            stubs: stubs.collect(),
            without_prefix,
        }
    }

    /// Takes note of masks that have been added to the sandbox.
    pub fn add_masks(&mut self, masks: &Masks) {
        for (mask, reason) in masks {
            let kind = match &mask.kind {
                MaskKind::Show(_) => MaskKind::Hide,
                kind => kind.clone(),
            };
            let at_path = self.masks.entry(mask.path.clone().into()).or_default();
            if !at_path.iter().any(|(known, _)| *known == kind) {
                at_path.push((kind, *reason));
            }
        }
    }

    /// Judges an operation on `target`. `source` is the path that a rename or a link starts from.
    ///
    /// Returns `None` for an operation that fails as it would outside, or is about no ordinary file.
    pub fn file(
        &self,
        op: FileOp,
        target: &ObservedPath,
        source: Option<&ObservedPath>,
    ) -> Option<Verdict> {
        let intent = match op {
            FileOp::Read => Intent::Read,
            FileOp::Write => Intent::Write,
            FileOp::Remove => Intent::Unlink,
            FileOp::Rename => Intent::Replace,
            FileOp::Create | FileOp::Mkdir | FileOp::Link | FileOp::Symlink => Intent::Create,
        };
        let Some(source) = source.filter(|source| source.entry != Entry::Unnamed) else {
            return self.judge(target, intent);
        };
        let source_intent = if op == FileOp::Rename { Intent::Unlink } else { Intent::Read };
        if let Verdict::Blocked { obstacle, .. } = self.judge(source, source_intent)? {
            return Some(Verdict::SourceBlocked(obstacle));
        }
        // Across mounts the operation fails, and the program copies instead.
        let mount_point = |path: &Path| self.mount_of(path).map(|(mount_point, ..)| mount_point);
        let is_within_mount = mount_point(&source.path) == mount_point(&target.path);
        self.judge(target, intent)
            .filter(|verdict| verdict.action() == Action::Blocked || is_within_mount)
    }

    /// Judges the start of a program. Returns `None` if it fails as it would outside.
    pub fn exec(&self, program: &ObservedPath) -> Option<Verdict> {
        if let Some(directory) = self.stubs.get(&program.path) {
            return blocked(Obstacle::ProgramNotShown(directory.clone()), Some(Need::Read));
        }
        let verdict = self.judge(program, Intent::Read);
        match program.entry {
            Entry::Unnamed => Some(Verdict::AllowedInternally),
            Entry::Program32 => blocked(Obstacle::Program32, None),
            Entry::File { is_executable: true } => verdict.or(Some(Verdict::AllowedInternally)),
            _ => verdict.filter(|verdict| verdict.action() == Action::Blocked),
        }
    }

    /// The directory that a program is installed in, if the sandbox has only its programs and libraries.
    pub fn partly_shown(&self, ObservedPath { path, entry }: &ObservedPath) -> Option<PathBuf> {
        let directory = self
            .without_prefix
            .iter()
            .find(|known| *known == path || path.parent() == Some(known))?;
        directory.parent().filter(|_| entry.exists()).map(Into::into)
    }

    /// The host's path of a file in a writable grant.
    pub fn on_host(&self, file: &ObservedPath) -> Option<PathBuf> {
        match self.mount_of(&file.path)? {
            (_, MountKind::Host(Access::Write), _) => Some(file.path.clone()),
            (mount_point, MountKind::Alias(source, Access::Write), _) => {
                Some(source.iter().chain(file.path.strip_prefix(mount_point).ok()?).collect())
            }
            _ => None,
        }
    }

    fn judge(
        &self,
        ObservedPath { path, entry }: &ObservedPath,
        intent: Intent,
    ) -> Option<Verdict> {
        // What is absent is the file, or the directory that it is to be made in.
        let is_absent =
            if intent.creates() { *entry == Entry::Unreachable } else { !entry.exists() };
        let Some((mount_point, kind, reason)) = self.mount_of(path) else {
            return judge_unmounted(path, intent, is_absent);
        };
        let access = match kind {
            MountKind::Host(access) | MountKind::Alias(_, access) => *access,
            MountKind::Link(_) | MountKind::Socket(_) => Access::Read,
            // To clear the way for a socket or a lock, programs remove what may not be there.
            MountKind::Scratch if is_absent && intent == Intent::Unlink => return None,
            _ if is_absent => return ungranted(path, intent, Obstacle::MissingFromOwnDirectory),
            _ => Access::Write,
        };
        match self.strongest_mask(path, *entry, intent) {
            // Under a hidden directory everything is absent. Only what the host has was kept back.
            Some((MaskKind::Hide, _)) if is_absent && !is_on_host(path, intent) => None,
            Some((MaskKind::Hide, mask)) => {
                blocked(Obstacle::Hidden(*mask), mask.suggests_unhide().then_some(Need::Unhide))
            }
            _ if is_absent => None,
            _ if intent == Intent::Read => Some(Verdict::Allowed(reason.clone())),
            Some((MaskKind::Pin, mask)) => blocked(Obstacle::Pinned(*mask), None),
            Some((_, mask)) => blocked(Obstacle::Frozen(*mask), None),
            None if access == Access::Read => {
                let needs = (*reason != MountReason::System).then_some(Need::Write);
                let is_install = matches!(reason, MountReason::System | MountReason::Toolchain)
                    && is_among_packages(path);
                let obstacle =
                    if is_install { Obstacle::GlobalInstall } else { Obstacle::ReadOnlyMount };
                blocked(obstacle(reason.clone()), needs)
            }
            None if mount_point == path && intent.removes_entry() => {
                blocked(Obstacle::MountPoint, None)
            }
            None => Some(Verdict::Allowed(reason.clone())),
        }
    }

    /// The strongest mask that bears on an operation. Of equal ones, it is the outermost. A mask on
    /// a path that no longer exists has gone with its file.
    fn strongest_mask(
        &self,
        path: &Path,
        entry: Entry,
        intent: Intent,
    ) -> Option<&(MaskKind, MaskReason)> {
        let ancestors = path.ancestors().enumerate().skip(if entry.exists() { 0 } else { 1 });
        let masks = ancestors.flat_map(|(height, ancestor)| {
            let pin_applies = height == 0 && intent.removes_entry();
            let masks = self.masks.get(ancestor.as_os_str()).into_iter().flatten();
            masks.filter(move |(kind, _)| *kind != MaskKind::Pin || pin_applies)
        });
        masks.max_by_key(|(kind, _)| kind)
    }

    fn mount_of(&self, path: &Path) -> Option<(&OsStr, &MountKind, &MountReason)> {
        let (mount_point, (kind, reason)) = path
            .ancestors()
            .find_map(|ancestor| self.mounts.get_key_value(ancestor.as_os_str()))?;
        Some((mount_point, kind, reason))
    }
}

/// Judges a path that lies on none of the view's mounts, but in the sandbox's own read-only root.
fn judge_unmounted(path: &Path, intent: Intent, is_absent: bool) -> Option<Verdict> {
    match path.iter().nth(1)?.to_str() {
        _ if path.starts_with("/dev/shm") => {
            (!is_absent).then_some(Verdict::Allowed(MountReason::Scratch))
        }
        Some("dev" | "proc" | "sys") => None,
        _ if is_absent => ungranted(path, intent, Obstacle::NotGranted),
        _ if intent == Intent::Read => Some(Verdict::AllowedInternally),
        _ => blocked(Obstacle::NotGranted, Some(Need::Write)),
    }
}

/// Whether a path lies where package managers put what they install. Python's caches lie there too.
fn is_among_packages(path: &Path) -> bool {
    let has = |names: &[&str]| path.iter().any(|name| names.iter().any(|known| name == *known));
    has(&PACKAGE_DIRECTORIES) && !has(&["__pycache__"])
}

/// Programs look for many files that exist nowhere. Only a file that the host has was kept from them.
fn ungranted(path: &Path, intent: Intent, obstacle: Obstacle) -> Option<Verdict> {
    let need = if intent == Intent::Read { Need::Read } else { Need::Write };
    if is_on_host(path, intent) { blocked(obstacle, Some(need)) } else { None }
}

fn blocked(obstacle: Obstacle, needs: Option<Need>) -> Option<Verdict> {
    Some(Verdict::Blocked { obstacle, needs })
}

/// Whether the host has the file, or the directory that it is to be made in.
fn is_on_host(path: &Path, intent: Intent) -> bool {
    may_exist(path.parent().filter(|_| intent.creates()).unwrap_or(path))
}

impl Intent {
    fn creates(self) -> bool {
        matches!(self, Self::Create | Self::Replace)
    }

    fn removes_entry(self) -> bool {
        matches!(self, Self::Unlink | Self::Replace)
    }
}

impl Verdict {
    /// The `action` of the operation's event.
    pub fn action(&self) -> Action {
        match self {
            Self::Allowed(_) | Self::AllowedInternally | Self::AllowedPrivately => Action::Allowed,
            Self::Blocked { .. } | Self::SourceBlocked(_) => Action::Blocked,
        }
    }

    /// The kind of grant that would allow a blocked operation, if one would.
    pub fn needs(&self) -> Option<Need> {
        match self {
            Self::Blocked { needs, .. } => *needs,
            _ => None,
        }
    }

    /// Whether the operation may turn out not to be blocked, because the command can make the
    /// missing path and try again.
    pub fn is_provisional(&self) -> bool {
        use Obstacle::MissingFromOwnDirectory as Missing;
        matches!(self, Self::Blocked { obstacle: Missing, .. } | Self::SourceBlocked(Missing))
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Allowed(reason) => reason.fmt(f),
            Self::AllowedInternally => f.write_str("the sandbox's own"),
            Self::AllowedPrivately => f.write_str("a private copy"),
            Self::Blocked { obstacle, .. } => obstacle.fmt(f),
            Self::SourceBlocked(obstacle) => write!(f, "its source is {obstacle}"),
        }
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotGranted | Self::MissingFromOwnDirectory => f.write_str("not granted"),
            Self::Hidden(reason) => write!(f, "hidden: {reason}"),
            Self::Frozen(reason) => write!(f, "read-only: {reason}"),
            Self::Pinned(reason) => write!(f, "fixed in place: {reason}"),
            Self::ReadOnlyMount(reason) => write!(f, "read-only: {reason}"),
            Self::GlobalInstall(reason) => write!(
                f,
                "read-only: {reason}; install it outside, or in the project or a virtual environment"
            ),
            Self::ProgramNotShown(directory) => {
                write!(f, "it stands in for a program in {} that is not shown", directory.display())
            }
            Self::Program32 => f.write_str("32-bit programs cannot run inside: use a 64-bit build"),
            Self::Refused(refusal) => refusal.fmt(f),
            Self::MountPoint => f.write_str("fixed in place: it is granted by this name"),
        }
    }
}
