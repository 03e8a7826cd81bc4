//! What `nested = true` cannot go together with.

use anyhow::{Result, bail, ensure};
use common::text::shown;
use common::{POLICY_FILE, paths};
use launcher::{Access, MaskKind};
use nix::unistd::Uid;
use policy::Project;

use crate::git::Repositories;
use crate::masks::Masks;
use crate::view::View;

/// From a mount namespace of its own, the command can rename a path out from under its cover. So
/// what must stay hidden or unchanged cannot lie where it can write.
pub fn check(view: &View, repositories: &Repositories, covers: &Masks) -> Result<()> {
    ensure!(
        !Uid::effective().is_root(),
        "nested = true needs an ordinary user: no namespace inside could map root"
    );
    for (cover, why) in covers {
        let is_gits = repositories.frozen.contains(&cover.path);
        let matters = match cover.kind {
            MaskKind::Pin => cover.path.is_symlink(),
            MaskKind::Replace(_) => false,
            _ => true,
        };
        let writable =
            cover.path.ancestors().skip(1).find(|place| view.access(place) == Some(Access::Write));
        if let Some(place) = writable.filter(|_| matters && !is_gits) {
            bail!(
                "with nested = true, the command could uncover {} ({why}), as it can write {}\n\
                 move that out of its reach, or remove nested; `sandbox secret import` takes over a .env",
                shown(&cover.path),
                shown(place)
            );
        }
    }
    Ok(())
}

/// Without its marker, the next run would take a directory further up for the workspace.
pub fn remember_workspace(project: &Project) -> Result<()> {
    let markers =
        project.workspace.iter().flat_map(|place| [place.join(".git"), place.join(POLICY_FILE)]);
    markers
        .filter(|path| paths::exists(path))
        .try_for_each(|path| project.state.remember_marker(&path))?;
    Ok(())
}
