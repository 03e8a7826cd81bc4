//! Says what a sandbox could do with a path, for `sandbox policy test`.

use std::path::Path;

use common::paths;
use launcher::{Access, MaskKind, MountKind};
use policy::Policy;
use policy::explain::Verdict;

use crate::guard::Guard;
use crate::masks::Masks;
use crate::view::View;

/// Decides on a real path. `found` are the masks for what exists now, and `guards` cover the rest.
pub fn path(policy: &Policy, view: &View, guards: &[Guard], found: &Masks, path: &Path) -> Verdict {
    let covered = |kind| {
        found
            .iter()
            .find(|(cover, _)| cover.kind == kind && path.starts_with(&cover.path))
            .map(|(_, why)| *why)
    };
    let lifted = policy.unhide.iter().any(|pattern| pattern.takes_in(path));
    let would_hide = |guard: &&Guard| guard.would_hide(path) && !(guard.liftable && lifted);
    let hidden = covered(MaskKind::Hide).or(guards
        .iter()
        .find(would_hide)
        .filter(|_| !paths::exists(path))
        .map(|guard| guard.why));
    match (view.mount_of(path), hidden, covered(MaskKind::ReadOnly)) {
        (Some((_, MountKind::Host(_), _)), Some(why), _) => {
            Verdict::Blocked(format!("hidden: {why}"))
        }
        (Some((_, MountKind::Host(_), _)), _, Some(why)) => {
            Verdict::Allowed(format!("read-only: {why}"))
        }
        (Some((_, MountKind::Host(Access::Read), why)), ..) => {
            Verdict::Allowed(format!("read-only: {why}"))
        }
        (Some((_, MountKind::Host(Access::Write), why)), ..) => {
            Verdict::Allowed(format!("read and write: {why}"))
        }
        (Some((_, MountKind::Socket, why)), ..) => Verdict::Allowed(format!("connect: {why}")),
        (Some((_, MountKind::Device, why)), ..) => {
            Verdict::Allowed(format!("read and write: {why}"))
        }
        (Some((place, ..)), ..) => Verdict::Blocked(format!(
            "no grant covers it; the sandbox has its own {}",
            place.display()
        )),
        (None, ..) => Verdict::Blocked("no grant covers it".into()),
    }
}
