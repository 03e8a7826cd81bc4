//! Makes one of the host's paths visible in a [`View`].

use std::io;
use std::path::{Path, PathBuf};

use common::paths::{self, Resolved};
use common::state::StateError;
use common::text::escape_path;
use launcher::{Access, GENERATED_DIR, MountKind};
use policy::{PathError, Project};

use crate::view::{MountReason, View};
use crate::warning::Warning;

/// The directories that a sandbox has its own version of. No path under them can be granted.
pub const NEVER_GRANTED: [&str; 4] = ["/proc", "/dev", "/sys", GENERATED_DIR];

/// Why a path, a socket or a device cannot be granted.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum GrantError {
    #[error(transparent)]
    Path(#[from] PathError),
    #[error(transparent)]
    State(#[from] StateError),
    #[error("{} does not exist: create it, or remove the grant", escape_path(.0))]
    Missing(PathBuf),
    #[error("the whole of / cannot be granted: name the directories that are needed")]
    Root,
    #[error(
        "nothing under {directory} can be granted, as the sandbox has its own; --device grants a device"
    )]
    NeverGranted { directory: &'static str },
    #[error("there is no Unix socket at {}: start its server, or remove the grant", escape_path(.0))]
    NotASocket(PathBuf),
    #[error("name a device, or a directory of them, under /dev")]
    NotUnderDev,
    #[error("{} does not exist: load its driver, or remove the grant", escape_path(.0))]
    MissingDevice(PathBuf),
    #[error("this directory holds no device")]
    NoDevices,
    #[error("cannot reach {}: {cause}", escape_path(.path))]
    UnreachableDevice { path: PathBuf, cause: io::Error },
    #[error(
        "{} cannot be granted: only character devices can, and no terminal, keyboard, disk or memory of the host",
        escape_path(.0)
    )]
    UnsafeDevice(PathBuf),
}

impl View {
    pub(crate) fn grant(
        &mut self,
        project: &Project,
        path: Resolved,
        access: Access,
        reason: MountReason,
    ) -> Result<(), GrantError> {
        let real = &path.real;
        if real.parent().is_none() {
            return Err(GrantError::Root);
        } else if let Some(directory) = NEVER_GRANTED.into_iter().find(|top| real.starts_with(top))
        {
            return Err(GrantError::NeverGranted { directory });
        }
        project.state.refuse_reserved(real)?;
        self.add_grant(path, access, reason);
        Ok(())
    }

    /// As [`View::grant`], for a path that the caller has checked.
    pub(crate) fn add_grant(&mut self, path: Resolved, access: Access, reason: MountReason) {
        self.granted.insert(path.real.clone(), access);
        self.add(path, MountKind::Host(access), reason);
    }

    /// Shows a path that the policy does not name, such as a toolchain, read-only. Returns its real
    /// path. It is left out if it is missing, holds the whole home, or lies behind a symbolic link
    /// that a sandbox could have made.
    pub(crate) fn grant_implicitly(
        &mut self,
        project: &Project,
        path: &Path,
        reason: MountReason,
    ) -> Option<PathBuf> {
        let real = paths::resolve(path).ok()?.real;
        if !paths::exists(&real) || project.home.real.starts_with(&real) {
            return None;
        }
        let is_visible = self.access(&real).is_some();
        let Ok(resolved) = project.resolve(path, &self.writable) else {
            if !is_visible {
                self.warnings.push(Warning::LinkMayBePlanted { path: path.into(), target: real });
            }
            return None;
        };
        if !is_visible {
            self.grant(project, Resolved::direct(real.clone()), Access::Read, reason.clone())
                .ok()?;
        }
        let resolved = self.defer_home_links(project, path, resolved, Access::Read, &reason);
        self.add_links(resolved.links, &reason);
        Some(real)
    }
}
