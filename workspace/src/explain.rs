//! Says what a sandbox could do with a path, for `sandbox policy test`.

use std::fmt;
use std::path::{Path, PathBuf};

use common::paths;
use launcher::{Access, MaskKind, MountKind};
use policy::Policy;

use crate::key_files::KeyFile;
use crate::masks::{MaskReason, MaskRule, Masks};
use crate::view::{MountReason, View};

/// What a sandbox could do with one of the host's paths. It is displayed with its reason.
#[must_use]
#[derive(Debug, PartialEq)]
pub enum PathVerdict {
    /// It can be read and written.
    Writable(MountReason),
    /// It can be read, because its mount is read-only.
    ReadOnly(MountReason),
    /// It can be read, because a mask makes it read-only.
    Frozen(MaskReason),
    /// It is a socket that can be connected to.
    Socket(MountReason),
    /// It is a key file, whose keys cannot be read.
    Masked(KeyFile),
    /// The sandbox has a private copy of it, because git on the host would run what it says.
    PrivateCopy,
    /// A mask hides it.
    Hidden(MaskReason),
    /// It is not granted, and the sandbox has a mount of its own at this path above it.
    Shadowed(PathBuf),
    /// It is not granted.
    NotGranted,
}

/// Decides on a real path. `masks` are those of the files that exist now, and `rules` say what would
/// happen to a file that does not.
pub fn path(
    policy: &Policy,
    view: &View,
    rules: &[MaskRule],
    masks: &Masks,
    path: &Path,
) -> PathVerdict {
    let masked = |kind| {
        let mask = masks.iter().find(|(mask, _)| mask.kind == kind && path.starts_with(&mask.path));
        mask.map(|(_, reason)| *reason)
    };
    let hidden_once_made = || {
        let hides =
            |rule: &&MaskRule| rule.would_hide(path) && !rule.is_lifted(&policy.unhide, path);
        rules.iter().find(hides).filter(|_| !paths::exists(path)).map(|rule| rule.reason)
    };
    let Some((mount_point, kind, reason)) = view.mount_of(path) else {
        return PathVerdict::NotGranted;
    };
    match kind {
        MountKind::Host(access) => {
            match (masked(MaskKind::Hide).or_else(hidden_once_made), masked(MaskKind::ReadOnly)) {
                (Some(mask), _) => PathVerdict::Hidden(mask),
                (None, Some(mask)) => PathVerdict::Frozen(mask),
                _ if *access == Access::Read => PathVerdict::ReadOnly(reason.clone()),
                _ => PathVerdict::Writable(reason.clone()),
            }
        }
        MountKind::Socket(_) => PathVerdict::Socket(reason.clone()),
        MountKind::Device => PathVerdict::Writable(reason.clone()),
        _ => PathVerdict::Shadowed(mount_point.into()),
    }
}

impl PathVerdict {
    /// Whether the sandbox can reach the host's file at all.
    pub fn is_allowed(&self) -> bool {
        matches!(self, Self::Writable(_) | Self::ReadOnly(_) | Self::Frozen(_) | Self::Socket(_))
    }
}

impl fmt::Display for PathVerdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Writable(reason) => write!(f, "read and write: {reason}"),
            Self::ReadOnly(reason) => write!(f, "read-only: {reason}"),
            Self::Frozen(reason) => write!(f, "read-only: {reason}"),
            Self::Socket(reason) => write!(f, "connect: {reason}"),
            Self::Masked(file) => write!(f, "masked: {file}"),
            Self::PrivateCopy => f.write_str(
                "a private copy: your git outside could run programs that are named here",
            ),
            Self::Hidden(reason) => write!(f, "hidden: {reason}"),
            Self::Shadowed(path) => {
                write!(f, "no grant covers it; the sandbox has its own {}", path.display())
            }
            Self::NotGranted => f.write_str("no grant covers it"),
        }
    }
}
