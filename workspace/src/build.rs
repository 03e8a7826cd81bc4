//! Works out a sandbox's mounts from its policy.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use common::paths::{self, Resolved};
use common::text::escape_path;
use launcher::{Access, MountKind};
use netpolicy::{Capture, Host};
use policy::system::{SCRATCH, SYSTEM};
use policy::{ErrorAt, PathError, PatternError, Policy, Project, RunSpec};

use crate::grant::GrantError;
use crate::programs::SearchPath;
use crate::view::{BIN_DIR, MountReason, View};
use crate::{client_certificates, devices, git, key_stores, setup, ssh, tools};

/// The sandbox program under the name by which agents open a page.
pub const BROWSER: &str = "/.sandbox/bin/xdg-open";
/// The generated file that tells `sandbox mcp` where the gateway is. It is not a variable, because
/// MCP clients pass few variables to a server.
pub const MCP_ADDRESS_FILE: &str = "mcp-address";

/// Why a sandbox's mounts cannot be worked out.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum ViewError {
    #[error("{} cannot be the workspace: {cause}", escape_path(.path))]
    Workspace { path: PathBuf, cause: GrantError },
    #[error(transparent)]
    Grant(#[from] ErrorAt<GrantError>),
    #[error(transparent)]
    Repository(GrantError),
    #[error(transparent)]
    TokenPattern(#[from] PatternError),
    #[error("cannot find the sandbox program: {cause}")]
    NoProgram { cause: io::Error },
    #[error("cannot name the SSH agent's socket: {cause}")]
    NoRandomness { cause: io::Error },
    #[error(transparent)]
    ClientCertificate(#[from] ErrorAt<PathError>),
}

impl View {
    /// Works out the mounts. It looks at the host's files, and changes none.
    pub fn new(spec: &RunSpec) -> Result<Self, ViewError> {
        let (project, policy) = (spec.project(), spec.policy());
        let mut view = Self::with_system(project, policy);
        if let Some(path) = &project.workspace {
            view.grant(project, Resolved::direct(path), Access::Write, MountReason::Workspace)
                .map_err(|cause| ViewError::Workspace { path: path.clone(), cause })?;
        }
        if let Some((workspace, name)) = project.workspace.as_ref().zip(spec.flags().copy.as_ref())
        {
            view.private_files = project.state.copy(workspace, name).join("private");
        }
        view.add_grants(project, policy)?;
        view.add_worktree_repository(project).map_err(ViewError::Repository)?;
        view.key_file_roots = view.granted.keys().cloned().collect();
        // Nothing that is added from here on is writable.
        let writable = view.granted.iter().filter(|(_, access)| **access == Access::Write);
        view.writable = writable.map(|(path, _)| path.clone()).collect();

        devices::add(&mut view, project, policy)?;
        tools::add(&mut view, project, policy)?;
        let search_path = SearchPath::show(&mut view, project, policy);
        setup::add(&mut view, spec);
        ssh::add(&mut view, project, policy).map_err(|cause| ViewError::NoRandomness { cause })?;
        git::settings::add(&mut view, project, policy);
        view.add_aliases();
        search_path.complete(&mut view, project, policy);
        key_stores::add(&mut view, project);
        client_certificates::add(&mut view, project, policy)?;
        if policy.mcp_server_run.is_none() {
            view.add_own_program(policy)?;
        }
        view.drop_redundant_mounts();
        Ok(view)
    }

    /// The mounts that every sandbox has: the system's directories, `/tmp` and a private home.
    fn with_system(project: &Project, policy: &Policy) -> Self {
        let of_server = policy.mcp_server_run.as_ref().map(|server| &server.home_key);
        let home_key = of_server.or(project.workspace.as_ref()).unwrap_or(&project.directory);
        let private_home = project.state.private_home(home_key);
        // A user whose home is `/` gets another one, as nothing can be mounted over `/`.
        let home = match project.home.real.parent() {
            Some(_) => project.home.clone(),
            None => Resolved::direct("/home/sandbox"),
        };
        let mut view = Self {
            mounts: BTreeMap::new(),
            granted: BTreeMap::new(),
            writable: Vec::new(),
            repository: None,
            token_patterns: Vec::new(),
            tool_variables: Vec::new(),
            stubs: BTreeMap::new(),
            respelt: BTreeMap::new(),
            without_prefix: BTreeSet::new(),
            installs: None,
            key_file_roots: BTreeSet::new(),
            setup_roots: BTreeSet::new(),
            setups: Vec::new(),
            program: None,
            generated_files: policy.generated_files.clone(),
            replaced: Vec::new(),
            ssh_agent: None,
            git_overrides: None,
            warnings: Vec::new(),
            pending_aliases: Vec::new(),
            home: if home.links.is_empty() { &home.real } else { &project.state.home }.clone(),
            private_home: private_home.clone(),
            private_files: project.state.private_files(home_key),
        };
        let system = SYSTEM.into_iter().flat_map(|path| paths::resolve(Path::new(path)));
        for path in system.filter(|path| paths::exists(&path.real)) {
            view.add(path, MountKind::Host(Access::Read), MountReason::System);
        }
        for path in SCRATCH {
            view.add(Resolved::direct(path), MountKind::Scratch, MountReason::Scratch);
        }
        view.add(home, MountKind::Private(private_home), MountReason::PrivateHome);
        view
    }

    /// The grants come after the workspace, so that `read` can make the workspace read-only.
    /// `write` comes last, so that it wins over `read`.
    fn add_grants(
        &mut self,
        project: &Project,
        policy: &Policy,
    ) -> Result<(), ErrorAt<GrantError>> {
        let writable = policy.writable_paths();
        let read = policy.read.iter().map(|grant| (grant, Access::Read));
        for (grant, access) in read.chain(policy.write.iter().map(|grant| (grant, Access::Write))) {
            grant.try_map(|path| {
                let resolved = project.resolve(path, &writable)?;
                if !paths::exists(&resolved.real) {
                    return Err(GrantError::Missing(resolved.real));
                }
                let reason = MountReason::granted_at(&grant.origin);
                let resolved = self.defer_home_links(project, path, resolved, access, &reason);
                self.grant(project, resolved, access, reason)
            })?;
        }
        Ok(())
    }

    /// A linked worktree's repository is as writable as the worktree, unless a grant covers it.
    fn add_worktree_repository(&mut self, project: &Project) -> Result<(), GrantError> {
        if let Some(repository) = git::worktree::repository(project)
            && self.access(&repository.real).is_none()
            && let Some(access) = project.workspace.as_ref().and_then(|path| self.access(path))
        {
            self.repository = Some(repository.real.clone());
            self.grant(project, repository, access, MountReason::WorktreeRepository)?;
        }
        Ok(())
    }

    /// Lets the agent run `sandbox mcp`, and open the page of its login.
    fn add_own_program(&mut self, policy: &Policy) -> Result<(), ViewError> {
        let program = std::env::current_exe().map_err(|cause| ViewError::NoProgram { cause })?;
        let inside = Resolved::direct(Path::new(BIN_DIR).join("sandbox"));
        let kind = MountKind::Alias(program, Access::Read);
        if policy.logins().next().is_some() {
            self.add(Resolved::direct(BROWSER), kind.clone(), MountReason::Browser);
        }
        self.add(inside, kind, MountReason::McpBridge);
        let address = match policy.network.explicit_proxy {
            true => format!("127.0.0.1:{}", Capture::EXPLICIT_PORT),
            false => format!("{}:80", Host::GATEWAY),
        };
        self.generated_files.insert(MCP_ADDRESS_FILE.into(), address);
        Ok(())
    }

    /// Drops each mount that adds nothing to the mount above it, because `rename` fails across every
    /// boundary between mounts.
    fn drop_redundant_mounts(&mut self) {
        for (path, (kind, reason)) in std::mem::take(&mut self.mounts) {
            let is_redundant = match (self.mount_of(&path).map(|(_, above, _)| above), &kind) {
                (Some(MountKind::Host(_) | MountKind::Alias(..)), MountKind::Link(_)) => true,
                (Some(MountKind::Host(_)), MountKind::Scratch) => !paths::exists(&path),
                (Some(above @ MountKind::Host(_)), kind) => above == kind,
                _ => false,
            };
            if !is_redundant {
                self.mounts.insert(path, (kind, reason));
            }
        }
    }
}
