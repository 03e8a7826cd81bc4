//! Says which paths of the workspace a held call is about to change.

use std::path::PathBuf;

use launcher::observe::{Entry, FileCall, ObservedPath, Request};
use nix::fcntl::OFlag;
use serde::{Deserialize, Serialize};

use crate::checkpoints::git_paths::{repository_above, split_reference};
use crate::checkpoints::moves::packed_beside;
use crate::checkpoints::paths::Places;
use crate::view::View;

/// What a call does to a path. Each variant reaches at least as far as those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Reach {
    /// It removes the file of one of git's references. `git gc` does that to every branch, so a file that
    /// is there afterwards may be another checkout's commit.
    Reference,
    /// It changes the entry itself.
    Entry,
    /// It removes a directory. The mediator may remove what is left in it.
    Removal,
    /// It moves a directory from or to the path, and so changes all that is under the path.
    Tree,
}

/// A path that a call is about to change.
pub(super) struct Target {
    /// As checkpoints name it.
    pub path: PathBuf,
    pub reach: Reach,
    /// Whether something is at the path now.
    pub exists: bool,
    /// Whether the call changes an existing file in place, and so under each of the file's names.
    pub is_in_place: bool,
    /// Whether the file could be mapped into memory and written there, which may not change its times.
    pub is_mappable: bool,
}

/// A call that is bound to fail has no target.
pub(super) fn targets(call: &FileCall, view: &View, places: &Places) -> Vec<Target> {
    let target = |observed: &ObservedPath, reach| {
        let path = places.name_of(&view.host_path(&observed.path)?)?;
        let is_reachable = !matches!(observed.entry, Entry::Unreachable | Entry::Unnamed);
        is_reachable.then_some(Target {
            path,
            reach,
            exists: observed.entry.exists(),
            is_in_place: false,
            is_mappable: false,
        })
    };
    let (entry, own) = (call.target.entry, || target(&call.target, Reach::Entry));
    let in_place = |is_mappable| {
        own().map(|own| Target {
            is_in_place: matches!(entry, Entry::File { .. }),
            is_mappable,
            ..own
        })
    };
    let found = match &call.request {
        _ if !call.request.changes() => [None, None],
        Request::Open { .. }
            if matches!(entry, Entry::Pipe | Entry::Special | Entry::Directory) =>
        {
            [None, None]
        }
        Request::Open { flags, .. } => [in_place(flags.contains(OFlag::O_RDWR)), None],
        Request::Truncate(_) | Request::SetMode | Request::SetAttributes => [in_place(false), None],
        Request::MakeDirectory if entry.exists() => [None, None],
        Request::Unlink | Request::RemoveDirectory if !entry.exists() => [None, None],
        Request::Unlink => {
            let is_reference = own().is_some_and(|own| {
                repository_above(&own.path).and(split_reference(&own.path)).is_some()
            });
            [target(&call.target, if is_reference { Reach::Reference } else { Reach::Entry }), None]
        }
        Request::RemoveDirectory => [target(&call.target, Reach::Removal), None],
        Request::Rename { from, .. } if !from.entry.exists() => [None, None],
        Request::Rename { from, flags } => {
            let is_exchanged = flags & nix::libc::RENAME_EXCHANGE != 0 && entry == Entry::Directory;
            let reach = if from.entry == Entry::Directory || is_exchanged {
                Reach::Tree
            } else {
                Reach::Entry
            };
            [target(from, reach), target(&call.target, reach)]
        }
        Request::Link(from) => [target(from, Reach::Entry), own()],
        _ => [own(), None],
    };
    found.into_iter().flatten().collect()
}

/// git locks a reference before it changes that, in its own file or in `packed-refs`. What the change means
/// depends on both, so this returns them for a target that is such a lock.
pub(super) fn behind_lock(lock: &Target) -> Vec<Target> {
    let is_lock = !lock.exists && lock.path.extension().is_some_and(|ending| ending == "lock");
    let reference = is_lock.then(|| lock.path.with_extension(""));
    let both = reference.and_then(|reference| Some([packed_beside(&reference)?, reference]));
    let target = |path| Target {
        path,
        reach: Reach::Entry,
        exists: true,
        is_in_place: false,
        is_mappable: false,
    };
    both.into_iter().flatten().map(target).collect()
}
