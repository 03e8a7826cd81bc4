//! The mounts of a sandbox, worked out from a policy.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use launcher::{Access, Mount, MountKind, OWN_FILES};

use super::alias::Linked;
use super::{PathPattern, git};
use crate::mcp::bridge;
use crate::message::shown;
use crate::paths::{self, Resolved};
use crate::policy::Policy;
use crate::project::Project;

/// Those that exist are visible, read-only.
pub(super) const SYSTEM: [&str; 16] = [
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/libx32",
    "/etc",
    "/opt",
    "/nix/store",
    "/nix/var/nix/profiles",
    "/gnu/store",
    "/run/current-system",
    "/var/lib/ca-certificates",
    "/sys/devices/system/cpu",
    "/sys/devices/system/node",
];
pub const SYSTEM_GRANT: &str = "system";
/// First on `PATH` inside.
pub const OWN_PROGRAMS: &str = "/.sandbox/bin";
pub(super) const SCRATCH: [&str; 3] = ["/tmp", "/var/tmp", "/run"];
pub const NEVER_GRANTED: [&str; 4] = ["/proc", "/dev", "/sys", OWN_FILES];

pub struct View {
    /// Each with the reason why it is there.
    pub(super) mounts: BTreeMap<PathBuf, (MountKind, String)>,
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
    pub(super) linked: Vec<Linked>,
    /// `$HOME` inside.
    pub home: PathBuf,
    /// Where the private home lies on the host.
    pub private_home: PathBuf,
}

impl View {
    pub fn new(project: &Project, policy: &Policy) -> Result<Self> {
        let key = policy.served.as_ref().map(|own| &own.home_key).or(project.workspace.as_ref());
        let private_home = project.state.private_home(key.unwrap_or(&project.directory));
        let home = match project.home.real.parent() {
            Some(_) => project.home.clone(),
            None => Resolved::direct("/home/sandbox"),
        };
        let mut view = Self {
            mounts: BTreeMap::new(),
            granted: BTreeMap::new(),
            writable: Vec::new(),
            repository: None,
            credentials: Vec::new(),
            instructions: Vec::new(),
            program: None,
            texts: policy.texts.clone(),
            replaced: Vec::new(),
            git_overrides: None,
            warnings: Vec::new(),
            linked: Vec::new(),
            home: if home.links.is_empty() {
                home.real.clone()
            } else {
                project.state.home.clone()
            },
            private_home: private_home.clone(),
        };
        for path in SYSTEM {
            let found =
                paths::resolve(Path::new(path)).ok().filter(|found| paths::exists(&found.real));
            found
                .into_iter()
                .for_each(|found| view.add(found, MountKind::Host(Access::Read), SYSTEM_GRANT));
        }
        for path in SCRATCH {
            view.add(Resolved::direct(path), MountKind::Scratch, "ends with the run");
        }
        view.add(home, MountKind::Private(private_home), "private home");
        if let Some(workspace) = &project.workspace {
            let place = Resolved::direct(workspace.clone());
            view.grant(project, place, Access::Write, "workspace").map_err(|error| {
                error.context(format!("{} cannot be the workspace", shown(workspace)))
            })?;
        }

        let to_write = policy.write_places();
        // In this order, so that `read` can freeze the workspace, and `write` wins over `read`.
        for (grants, access) in [(&policy.read, Access::Read), (&policy.write, Access::Write)] {
            for grant in grants {
                grant.try_map(|path| {
                    let found = project.resolve(path, &to_write)?;
                    ensure!(
                        paths::exists(&found.real),
                        "{} does not exist: create it, or remove the grant",
                        shown(&found.real)
                    );
                    let why = grant.origin.place();
                    let found = view.unlinked(project, path, found, access, &why);
                    view.grant(project, found, access, &why)
                })?;
            }
        }
        // It is as writable as the worktree, unless the policy has its own word on it.
        if let Some(repository) =
            git::worktree::repository(project).filter(|found| view.access(&found.real).is_none())
            && let Some(access) = project.workspace.as_ref().and_then(|path| view.access(path))
        {
            view.repository = Some(repository.real.clone());
            view.grant(project, repository, access, "the worktree's repository")?;
        }
        view.writable = view
            .granted
            .iter()
            .filter(|(_, access)| **access == Access::Write)
            .map(|(path, _)| path.clone())
            .collect();
        view.add_special(project, policy)?;
        view.add_tools(project, policy)?;
        view.add_ssh(project, policy);
        view.add_git_settings(project);
        view.add_aliases();
        view.add_key_stores(project);
        view.add_gateway(policy)?;
        view.drop_needless();
        Ok(view)
    }

    fn add_gateway(&mut self, policy: &Policy) -> Result<()> {
        if policy.served.is_some() {
            // Any of a server's grants may be a workspace.
            self.instructions.extend(policy.read.iter().flat_map(|own| own.value.canonicalize()));
            return Ok(());
        }
        let program = std::env::current_exe().context("cannot find the sandbox program")?;
        let program = MountKind::Alias(program, Access::Read);
        self.add(
            Resolved::direct(Path::new(OWN_PROGRAMS).join("sandbox")),
            program,
            "for `sandbox mcp`",
        );
        self.texts.insert(bridge::ADDRESS_FILE.into(), bridge::address(&policy.network));
        Ok(())
    }

    /// Shows a path that nobody has asked for, read-only, and returns its real place. It stays out if
    /// it is missing, holds the whole home, or lies behind a link that a sandbox could have made.
    pub(super) fn offer(&mut self, project: &Project, path: &Path, why: &str) -> Option<PathBuf> {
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

    pub(super) fn leave_out(&mut self, path: &Path, real: &Path, cause: &str) {
        self.warnings.push(format!(
            "{} is left out, as {cause}\nif you made that link yourself: {}",
            shown(path),
            lens::shell_words(&["--read", &real.to_string_lossy()])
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

    fn grant(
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
    pub(super) fn add(&mut self, found: Resolved, kind: MountKind, why: &str) {
        self.add_links(found.links, why);
        self.mounts.insert(found.real, (kind, why.to_owned()));
    }

    pub(super) fn add_links(&mut self, links: Vec<(PathBuf, PathBuf)>, why: &str) {
        for (link, target) in links {
            self.mounts.entry(link).or_insert((MountKind::Link(target), why.to_owned()));
        }
    }

    /// Drops what the mount above already gives. Each mount boundary makes `rename` fail across it.
    fn drop_needless(&mut self) {
        for (path, (kind, why)) in std::mem::take(&mut self.mounts) {
            let needless = match (self.mount_of(&path).map(|(_, above, _)| above), &kind) {
                (Some(MountKind::Host(_) | MountKind::Alias(..)), MountKind::Link(_)) => true,
                (Some(MountKind::Host(_)), MountKind::Scratch) => !paths::exists(&path),
                (Some(above @ MountKind::Host(_)), own) => above == own,
                _ => false,
            };
            if !needless {
                self.mounts.insert(path, (kind, why));
            }
        }
    }
}
