//! Paths of the home that lead through a link, as dotfiles often do.
//!
//! Made again in the private home, such a link would stay there, and lead the writes for all of
//! `~/.cargo` to the host's. So its target is mounted a second time, at the path as it was written,
//! and gets each of its covers there too.

use std::path::{Path, PathBuf};

use common::paths::Resolved;
use launcher::{Access, MountKind};
use policy::Project;

use super::View;
use crate::view::Linked;

impl View {
    /// Takes the links off a path of the home, and leaves them to [`Self::add_aliases`].
    pub(crate) fn unlinked(
        &mut self,
        project: &Project,
        path: &Path,
        found: Resolved,
        access: Access,
        why: &str,
    ) -> Resolved {
        let rest = path.strip_prefix(&project.state.home).or(path.strip_prefix(&project.home.real));
        let rest = rest.ok().filter(|rest| !rest.iter().any(|name| name == ".."));
        match rest.map(|rest| project.home.real.join(rest)).filter(|place| *place != found.real) {
            Some(place) => {
                self.linked.push(Linked { place, found: found.clone(), access, why: why.into() });
                Resolved::direct(found.real)
            }
            None => found,
        }
    }

    pub(crate) fn add_aliases(&mut self) {
        let mut linked = std::mem::take(&mut self.linked);
        linked.sort_by(|a, b| (&a.place, b.access).cmp(&(&b.place, a.access)));
        linked.retain(|Linked { place, found, access, why }| {
            // The second mount would show what the private home or the sandbox's /tmp lies over.
            let holds_our_own = self.mounts().any(|(mount, _)| {
                mount.path.starts_with(&found.real)
                    && matches!(mount.kind, MountKind::Private(_) | MountKind::Scratch)
            });
            let is_wanted = match self.mount_of(place) {
                Some((_, MountKind::Private(_), _)) => true,
                Some((above, MountKind::Alias(source, own), _)) => {
                    own < access
                        && place
                            .strip_prefix(above)
                            .is_ok_and(|rest| source.join(rest) == found.real)
                }
                _ => false,
            };
            if is_wanted && !holds_our_own {
                let at = Resolved::direct(place.clone());
                self.add(at, MountKind::Alias(found.real.clone(), *access), why);
            }
            !is_wanted || holds_our_own
        });
        for Linked { found: Resolved { mut links, .. }, why, .. } in linked {
            links.retain(|(link, _)| !self.mounts().any(|(mount, _)| mount.path.starts_with(link)));
            self.add_links(links, &why);
        }
    }

    /// The other places inside where the host's file at a real path appears.
    pub fn aliases_of<'a>(&'a self, path: &'a Path) -> impl Iterator<Item = PathBuf> {
        self.mounts.iter().filter_map(move |(place, (kind, _))| match kind {
            MountKind::Alias(source, _) if source.starts_with(path) => Some(place.clone()),
            MountKind::Alias(source, _) => Some(place.join(path.strip_prefix(source).ok()?)),
            _ => None,
        })
    }
}
