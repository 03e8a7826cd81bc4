//! Grants in the home that lead through a symbolic link, as dotfiles often do.
//!
//! Such a link is not made again in the private home. It would stay there after the run, and a link
//! at `~/.cargo` would lead all writes under it to the host's directory. Instead the link's target
//! is mounted a second time, at the path as it was written. That mount is an *alias*, and each mask
//! on the target is applied to it too.

use std::path::{Path, PathBuf};

use common::paths::Resolved;
use launcher::{Access, MountKind};
use policy::Project;

use crate::view::{MountReason, PendingAlias, View};

impl View {
    /// If `path` lies in the home and leads through a link, this leaves its links to
    /// [`Self::add_aliases`], and returns `resolved` without them.
    pub(crate) fn defer_home_links(
        &mut self,
        project: &Project,
        path: &Path,
        resolved: Resolved,
        access: Access,
        reason: &MountReason,
    ) -> Resolved {
        let rest = path.strip_prefix(&project.state.home).or(path.strip_prefix(&project.home.real));
        let rest = rest.ok().filter(|rest| !rest.iter().any(|name| name == ".."));
        let in_home = rest.map(|rest| project.home.real.join(rest));
        let Some(path) = in_home.filter(|path| *path != resolved.real) else { return resolved };
        let (target, reason) = (resolved.clone(), reason.clone());
        self.pending_aliases.push(PendingAlias { path, target, access, reason });
        Resolved::direct(resolved.real)
    }

    /// Mounts each pending alias. Where an alias is not possible, the links are made after all.
    pub(crate) fn add_aliases(&mut self) {
        let mut pending = std::mem::take(&mut self.pending_aliases);
        // Parents first, and of two grants for one path, the writable one first.
        pending.sort_by(|a, b| a.path.cmp(&b.path).then(b.access.cmp(&a.access)));
        let mut as_links = Vec::new();
        for alias in pending {
            if self.can_mount(&alias) {
                let kind = MountKind::Alias(alias.target.real, alias.access);
                self.add(Resolved::direct(alias.path), kind, alias.reason);
            } else {
                as_links.push(alias);
            }
        }
        for PendingAlias { target: Resolved { mut links, .. }, reason, .. } in as_links {
            links.retain(|(link, _)| self.mounts_under(link).next().is_none());
            self.add_links(links, &reason);
        }
    }

    /// An alias lies in the private home, or makes a part of a read-only alias writable.
    fn can_mount(&self, PendingAlias { path, target, access, .. }: &PendingAlias) -> bool {
        // A second mount would show the host's files that the private home or /tmp lies over.
        let would_reveal = self
            .mounts_under(&target.real)
            .any(|(_, kind)| matches!(kind, MountKind::Private(_) | MountKind::Scratch));
        let is_needed = match self.mount_of(path) {
            Some((_, MountKind::Private(_), _)) => true,
            Some((above, MountKind::Alias(source, access_above), _)) => {
                access_above < access
                    && path.strip_prefix(above).is_ok_and(|rest| source.join(rest) == target.real)
            }
            _ => false,
        };
        is_needed && !would_reveal
    }

    /// The other paths inside at which the host's file at the real `path` appears.
    pub(crate) fn aliases_of<'a>(&'a self, path: &'a Path) -> impl Iterator<Item = PathBuf> {
        self.mounts.iter().filter_map(move |(mount_point, (kind, _))| match kind {
            MountKind::Alias(source, _) if source.starts_with(path) => Some(mount_point.clone()),
            MountKind::Alias(source, _) => Some(mount_point.join(path.strip_prefix(source).ok()?)),
            _ => None,
        })
    }
}
