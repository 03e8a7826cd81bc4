//! Lists what must be masked within the paths that a sandbox is given.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use common::POLICY_FILE;
use common::paths::{self, Resolved};
use launcher::{Access, MaskKind};
use nix::unistd::Uid;
use policy::{Part, PathPattern, Policy, Project, RunSpec, personal};

use crate::ca_bundle::{CaBundleError, host_bundle_path};
use crate::generated;
use crate::git::{GitError, Repositories};
use crate::masks::{FileFilter, MaskReason, MaskRule};
use crate::view::View;

/// Members of some group can often read these, and the command keeps the user's groups.
const SYSTEM_KEYS: [&str; 4] =
    ["/etc/ssl/private", "/etc/pki/tls/private", "/etc/shadow", "/etc/gshadow"];

/// All that must be hidden or read-only within a sandbox's mounts.
pub struct Protections {
    /// The git repositories that the sandbox can write to.
    pub repositories: Repositories,
    /// The patterns of the protected paths. If several call for the same mask, the first gives the
    /// reason.
    pub rules: Vec<MaskRule>,
}

/// Why the paths to protect cannot be listed.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum ProtectionError {
    #[error(transparent)]
    Git(#[from] GitError),
    #[error(transparent)]
    CaBundle(#[from] CaBundleError),
}

struct RuleList<'a> {
    project: &'a Project,
    policy: &'a Policy,
    view: &'a View,
    rules: Vec<MaskRule>,
}

impl Protections {
    /// Lists the protections of a run. `log` is its `--log` file, which is hidden too.
    pub fn find(spec: &RunSpec, view: &View, log: Option<&Path>) -> Result<Self, ProtectionError> {
        let repositories = Repositories::find(view)?;
        let (project, policy) = (spec.project(), spec.policy());
        let mut list = RuleList { project, policy, view, rules: Vec::new() };
        list.hide_keys_and_state(log);
        for (path, name) in generated::replaced_paths(view) {
            list.add(&path, MaskKind::Replace(name.into()), MaskReason::Generated);
        }
        list.freeze_inputs_of_later_runs()?;
        list.freeze_personal_policy(spec);
        list.freeze_read_grants();
        list.protect_git(&repositories);
        list.pin_workspace_markers();
        list.hide_by_policy();
        list.hide_by_default();
        Ok(Self { repositories, rules: list.rules })
    }
}

impl RuleList<'_> {
    fn add(&mut self, path: &Path, kind: MaskKind, reason: MaskReason) {
        self.rules.push(MaskRule::new(PathPattern::literal(path), kind, reason));
    }

    fn hide_matching(&mut self, pattern: PathPattern, only: FileFilter, reason: MaskReason) {
        self.rules.push(MaskRule { only, ..MaskRule::new(pattern, MaskKind::Hide, reason) });
    }

    /// No setting lifts these masks.
    fn hide_keys_and_state(&mut self, log: Option<&Path>) {
        for path in &self.project.state.reserved_directories {
            match self.settings_in_workspace(path) {
                Some(Resolved { real, links }) => {
                    self.freeze_if_writable(&real, MaskReason::PersonalPolicy);
                    self.pin_links(&links);
                }
                None => self.add(path, MaskKind::Hide, MaskReason::State),
            }
        }
        for (link, _) in &self.project.state.directory.links {
            self.add(link, MaskKind::Pin, MaskReason::LinkToState);
        }
        for path in self.policy.source_files() {
            self.add(path, MaskKind::Hide, MaskReason::SecretSource);
        }
        if let Some(log) = log {
            self.add(log, MaskKind::Hide, MaskReason::Log);
        }
        for path in SYSTEM_KEYS {
            self.add(Path::new(path), MaskKind::Hide, MaskReason::SystemKeys);
        }
    }

    /// Where `path` leads, if it is the personal policy's directory and the workspace is the repository
    /// of dotfiles that holds it. If it were hidden, git inside would commit its removal.
    fn settings_in_workspace(&self, path: &Path) -> Option<Resolved> {
        let (state, workspace) = (&self.project.state, self.project.workspace.as_ref()?);
        state.settings_directories().iter().find(|directory| *directory == path)?;
        paths::resolve(path).ok().filter(|Resolved { real, links }| {
            !links.is_empty() && real.starts_with(workspace) && *real != state.directory.real
        })
    }

    /// The personal policy's directory has its mask, but its files may lie elsewhere.
    fn freeze_personal_policy(&mut self, spec: &RunSpec) {
        let state = &self.project.state;
        for path in spec.personal_files() {
            if state.refuse_reserved(&path).is_ok() {
                self.freeze_if_writable(&path, MaskReason::PersonalPolicy);
            }
        }
        let mut links = personal::locate(state).links;
        links.retain(|(link, _)| state.refuse_reserved(link).is_ok());
        self.pin_links(&links);
    }

    fn pin_links(&mut self, links: &[(PathBuf, PathBuf)]) {
        for (link, _) in links.iter().filter(|(link, _)| self.view.is_writable(link)) {
            self.add(link, MaskKind::Pin, MaskReason::PersonalPolicy);
        }
    }

    /// The files that decide what later runs may do. A workspace's own policy is not among them,
    /// because a change to it needs the user's trust.
    fn freeze_inputs_of_later_runs(&mut self) -> Result<(), CaBundleError> {
        if self.policy.is_named {
            for path in self.policy.files.keys() {
                self.freeze_if_writable(path, MaskReason::PolicyFile);
            }
        }
        if let Ok(program) = std::env::current_exe() {
            self.freeze_if_writable(&program, MaskReason::SandboxProgram);
        }
        if let Some(bundle) = host_bundle_path(self.project, &self.view.writable)? {
            self.freeze_if_writable(&bundle, MaskReason::HostCaBundle);
        }
        for path in &self.policy.database_ca_files {
            if let Ok(resolved) = self.project.resolve(path, &self.view.writable) {
                self.freeze_if_writable(&resolved.real, MaskReason::DatabaseCa);
            }
        }
        Ok(())
    }

    fn freeze_if_writable(&mut self, path: &Path, reason: MaskReason) {
        if self.view.is_writable(path) {
            self.add(path, MaskKind::ReadOnly, reason);
        }
    }

    /// A read-only grant in a writable directory would turn writable if the host replaced the file.
    fn freeze_read_grants(&mut self) {
        let view = self.view;
        for (path, access) in &view.granted {
            if *access == Access::Read
                && path.parent().is_some_and(|parent| view.is_writable(parent))
            {
                self.add(path, MaskKind::ReadOnly, MaskReason::GrantedReadOnly);
            }
        }
    }

    fn protect_git(&mut self, repositories: &Repositories) {
        for path in &repositories.frozen {
            self.add(path, MaskKind::ReadOnly, MaskReason::GitConfig);
        }
        for path in &repositories.forbidden {
            self.add(path, MaskKind::ReadOnly, MaskReason::GitConfigAbsent);
            if let Some(directory) = path.parent() {
                self.add(directory, MaskKind::Pin, MaskReason::GitDirectory);
            }
        }
    }

    /// If these were removed, the next run could take a directory further up for its workspace. A
    /// trusted policy needs no pin, because its trust record marks the workspace.
    fn pin_workspace_markers(&mut self) {
        let Some(workspace) = &self.project.workspace else { return };
        let (policy_file, git) = (workspace.join(POLICY_FILE), workspace.join(".git"));
        let is_trusted = paths::exists(&self.project.state.trust_record(&policy_file));
        if !is_trusted && paths::exists(&policy_file) {
            self.add(&policy_file, MaskKind::Pin, MaskReason::WorkspaceMarker);
        }
        if paths::exists(&git) {
            self.add(&git, MaskKind::Pin, MaskReason::WorkspaceMarker);
        }
    }

    fn hide_by_policy(&mut self) {
        let (view, hide) = (self.view, &self.policy.hide);
        // One list for the project's entries, and one for the personal policy's.
        let mut unhides: [Option<Arc<[PathPattern]>>; 2] = [None, None];
        for (index, entry) in hide.iter().enumerate().filter(|(_, entry)| !entry.is_exception) {
            let grants =
                view.granted.keys().filter(|grant| Some(*grant) != view.repository.as_ref());
            let (patterns, exceptions) = entry.patterns(grants, &hide[index..]);
            let only =
                if entry.only_directories { FileFilter::Directories } else { FileFilter::Any };
            let reason =
                if entry.is_personal { MaskReason::PersonalHide } else { MaskReason::PolicyHide };
            let unhide = unhides[usize::from(entry.is_personal)]
                .get_or_insert_with(|| self.policy.unhide_for(entry).into());
            for pattern in patterns {
                let (exceptions, own_unhide) = (exceptions.clone(), Some(unhide.clone()));
                let rule = MaskRule::new(pattern, MaskKind::Hide, reason);
                self.rules.push(MaskRule { only, exceptions, own_unhide, ..rule });
            }
        }
    }

    fn hide_by_default(&mut self) {
        for pattern in &self.view.token_patterns {
            self.hide_matching(pattern.clone(), FileFilter::Any, MaskReason::MayHoldToken);
        }
        // The command has no capabilities, but as uid 0 it owns what only root should read.
        if Uid::effective().is_root() {
            for directory in ["/etc", "/usr/local/etc"] {
                // The first ** goes down the directories, and the second matches each entry there.
                let pattern = PathPattern::literal(Path::new(directory));
                let pattern = pattern.then(Part::AnyDepth).then(Part::AnyDepth);
                self.hide_matching(pattern, FileFilter::NotWorldReadable, MaskReason::RootOnly);
            }
        }
    }
}
