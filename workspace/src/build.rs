//! Works out a sandbox's mounts from its policy.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use common::paths::{self, Resolved};
use common::text::shown;
use launcher::{Access, MountKind};
use netpolicy::{Capture, Host};
use policy::system::{SCRATCH, SYSTEM};
use policy::{Policy, RunSpec};

use crate::git;
use crate::view::{BIN_DIR, SYSTEM_GRANT, View};

/// The sandbox's own file that tells `sandbox mcp` where the gateway is. It is no variable, because
/// MCP clients start a server with few of those.
pub const MCP_ADDRESS_FILE: &str = "mcp-address";

impl View {
    pub fn new(spec: &RunSpec) -> Result<Self> {
        let (project, policy) = (spec.project(), spec.policy());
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
            Resolved::direct(Path::new(BIN_DIR).join("sandbox")),
            program,
            "for `sandbox mcp`",
        );
        self.texts.insert(MCP_ADDRESS_FILE.into(), gateway_address(&policy.network));
        Ok(())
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

fn gateway_address(network: &netpolicy::Policy) -> String {
    match network.explicit_proxy {
        true => format!("127.0.0.1:{}", Capture::EXPLICIT_PORT),
        false => format!("{}:80", Host::GATEWAY),
    }
}
