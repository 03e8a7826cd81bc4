//! The mounts of a sandbox, and questions about them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use common::paths::{self, Resolved};
use common::text::shown;
use launcher::{Access, GENERATED_DIR, Mount, MountKind};
use policy::{PathPattern, Project};

pub const SYSTEM_GRANT: &str = "system";
/// First on `PATH` inside.
pub const BIN_DIR: &str = "/.sandbox/bin";
pub const NEVER_GRANTED: [&str; 4] = ["/proc", "/dev", "/sys", GENERATED_DIR];

pub struct View {
    /// Each with the reason why it is there.
    pub(crate) mounts: BTreeMap<PathBuf, (MountKind, String)>,
    /// The workspace and the granted paths.
    pub granted: BTreeMap<PathBuf, Access>,
    pub writable: Vec<PathBuf>,
    /// The one that the workspace is a linked worktree of, if it was granted for that.
    pub repository: Option<PathBuf>,
    /// The files of the visible toolchains that may hold a credential.
    pub credentials: Vec<PathPattern>,
    /// The directories of instructions and skills, where `.env` files are sought.
    pub instructions: Vec<PathBuf>,
    /// The real path of an agent's program, where the way to it as typed is not there inside.
    pub program: Option<PathBuf>,
    /// More of the sandbox's own files, by name.
    pub texts: BTreeMap<String, String>,
    /// The host's files that one of the sandbox's own stands in for.
    pub replaced: Vec<(PathBuf, String)>,
    /// For `GIT_CONFIG_PARAMETERS`, which wins over a repository's own config.
    pub git_overrides: Option<String>,
    pub warnings: Vec<String>,
    pub(crate) linked: Vec<Linked>,
    /// `$HOME` inside.
    pub home: PathBuf,
    /// Where the private home lies on the host.
    pub private_home: PathBuf,
}

/// A path of the home that leads through a symbolic link. See the `alias` module.
pub(crate) struct Linked {
    pub place: PathBuf,
    pub found: Resolved,
    pub access: Access,
    pub why: String,
}

impl View {
    /// Shows a path that nobody has asked for, read-only, and returns its real place. It stays out if
    /// it is missing, holds the whole home, or lies behind a link that a sandbox could have made.
    pub(crate) fn offer(&mut self, project: &Project, path: &Path, why: &str) -> Option<PathBuf> {
        let real = paths::resolve(path).ok()?.real;
        if !paths::exists(&real) || project.home.real.starts_with(&real) {
            return None;
        }
        let is_visible = self.access(&real).is_some();
        let Ok(found) = project.resolve(path, &self.writable) else {
            if !is_visible {
                self.leave_out(path, &real, "a sandbox could have made the link to it");
            }
            return None;
        };
        if !is_visible {
            self.grant(project, Resolved::direct(real.clone()), Access::Read, why).ok()?;
        }
        let found = self.unlinked(project, path, found, Access::Read, why);
        self.add_links(found.links, why);
        Some(real)
    }

    pub(crate) fn leave_out(&mut self, path: &Path, real: &Path, cause: &str) {
        self.warnings.push(format!(
            "{} is left out, as {cause}\nif you made that link yourself: {}",
            shown(path),
            common::text::shell_words(&["--read", &real.to_string_lossy()])
        ));
    }

    /// Whether a path inside leads to the private home.
    pub fn is_private(&self, path: &Path) -> bool {
        matches!(self.mount_of(path), Some((_, MountKind::Private(_), _)))
    }

    /// Parents first, each with its reason.
    pub fn mounts(&self) -> impl Iterator<Item = (Mount, &str)> {
        self.mounts.iter().map(|(path, (kind, why))| {
            (Mount { path: path.clone(), kind: kind.clone() }, why.as_str())
        })
    }

    /// The mount that `path` lies on inside: its place, its kind and its reason.
    pub fn mount_of(&self, path: &Path) -> Option<(&Path, &MountKind, &str)> {
        let (place, (kind, why)) =
            path.ancestors().find_map(|place| self.mounts.get_key_value(place))?;
        Some((place, kind, why))
    }

    /// The access to the host's own file at a real path, before anything is hidden.
    pub fn access(&self, path: &Path) -> Option<Access> {
        match self.mount_of(path)? {
            (_, MountKind::Host(access), _) => Some(*access),
            _ => None,
        }
    }

    /// The host's paths that are mounted at or under `path`.
    pub fn host_mounts_under(&self, path: &Path) -> impl Iterator<Item = &Path> {
        let under = self.mounts.iter().filter(move |(place, (kind, _))| {
            place.starts_with(path) && matches!(kind, MountKind::Host(_))
        });
        under.map(|(place, _)| place.as_path())
    }

    /// The directories above `path` that a sandbox could rename, and so move it out of our sight.
    pub fn movable_parents<'a>(&'a self, path: &'a Path) -> impl Iterator<Item = &'a Path> {
        path.ancestors().skip(1).filter(|parent| {
            let on = self.mount_of(parent).filter(|(place, ..)| place != parent);
            matches!(on, Some((_, MountKind::Host(Access::Write) | MountKind::Private(_), _)))
        })
    }

    pub(crate) fn grant(
        &mut self,
        project: &Project,
        found: Resolved,
        access: Access,
        why: &str,
    ) -> Result<()> {
        let path = &found.real;
        ensure!(
            path.parent().is_some(),
            "the whole of / cannot be granted: name the directories that are needed"
        );
        if let Some(place) = NEVER_GRANTED.iter().find(|place| path.starts_with(place)) {
            bail!(
                "nothing under {place} can be granted, as the sandbox has its own; --device grants a device"
            );
        }
        project.state.refuse_own(path)?;
        self.granted.insert(path.clone(), access);
        self.add(found, MountKind::Host(access), why);
        Ok(())
    }

    /// The host's links on the way are made inside too, so the path works as it was written.
    pub(crate) fn add(&mut self, found: Resolved, kind: MountKind, why: &str) {
        self.add_links(found.links, why);
        self.mounts.insert(found.real, (kind, why.to_owned()));
    }

    pub(crate) fn add_links(&mut self, links: Vec<(PathBuf, PathBuf)>, why: &str) {
        for (link, target) in links {
            self.mounts.entry(link).or_insert((MountKind::Link(target), why.to_owned()));
        }
    }
}
