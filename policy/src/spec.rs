//! [`RunSpec`]: the one result of compiling a policy.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use common::POLICY_FILE;
use common::text::shell_words;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::compile::stored::{self, StoreFindings};
use crate::compile::{self, FlagError, PolicyError, StoredSecretError, connections, lint};
use crate::flags::Flags;
use crate::model::{Files, McpServerRun, PersonalFiles, Policy};
use crate::origin::ErrorAt;
use crate::presets::{self, Preset};
use crate::project::{Project, ProjectError};
use crate::trust::{self, OnUntrusted, TrustError};
use crate::warning::Warning;
use crate::{file, personal};

/// Everything that a run is given. Nothing can change it once it is compiled.
pub struct RunSpec {
    project: Project,
    secrets_owner: Project,
    flags: Flags,
    policy: Policy,
    store: StoreFindings,
}

/// Why no [`RunSpec`] can be compiled.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum SpecError {
    #[error(transparent)]
    Policy(#[from] PolicyError),
    #[error(transparent)]
    Flag(#[from] FlagError),
    #[error(transparent)]
    Trust(#[from] TrustError),
    #[error(transparent)]
    Project(#[from] ProjectError),
    #[error("a policy file has moved since the run began")]
    FileMoved,
    #[error("the policy has no such connection")]
    NoSuchConnection,
}

/// The policy file that an answer of "always" is saved in.
#[derive(Clone, Serialize, Deserialize)]
pub struct PolicyFile {
    /// The file's real path. The workspace's own file need not exist yet.
    #[serde(with = "common::any_path")]
    pub path: PathBuf,
    /// Whether the file was given with `--policy`.
    is_named: bool,
}

/// What a run hands to the sandbox of one of its MCP servers. That sandbox reads no policy from the
/// disk, so no file is trusted a second time.
pub struct McpServerInputs {
    /// The `NAME` of `[mcp.NAME]`.
    pub name: String,
    /// The server's command and its arguments.
    pub command: Vec<OsString>,
    /// The main file of the project's policy, if there is one.
    pub file: Option<PathBuf>,
    /// The bytes of each of that policy's files, as the run read them.
    pub files: Files,
    /// The personal policy, as the run read it.
    pub personal: Option<PersonalFiles>,
    /// For a server from an agent's settings: the agent's preset, and the server's name there.
    pub from_agent: Option<(String, String)>,
    /// The paths that the run hides and its policy files do not name.
    pub hidden: Vec<PathBuf>,
    /// The time in the name of the server's log file.
    pub log_time: Timestamp,
}

impl RunSpec {
    /// Reads the policy files, checks that they are trusted, adds the flags and presets, and limits
    /// each stored secret to its stored scope. It keeps no secret's value.
    pub fn compile(
        project: Project,
        flags: Flags,
        on_untrusted: OnUntrusted<'_>,
    ) -> Result<Self, SpecError> {
        let _users_files = launcher::UsersFiles::enter();
        let policy = merge(&project, &flags, on_untrusted)?;
        Ok(Self::finish(project.clone(), project, flags, policy))
    }

    /// Compiles the spec of the sandbox that an MCP server's command runs in. That sandbox has no
    /// workspace, and gets the stored secrets of `owner`, the project that started it.
    pub fn compile_for_mcp_server(
        owner: Project,
        inputs: McpServerInputs,
    ) -> Result<Self, SpecError> {
        let McpServerInputs { name, command, file, files, personal, from_agent, hidden, log_time } =
            inputs;
        let mut whole = load_known(&owner, personal, file.as_deref(), files)?;
        // The settings are read again, so that no key is handed over. They count only as they were accepted.
        if let Some((preset, name)) = &from_agent {
            let preset = presets::named(preset).ok_or(SpecError::NoSuchConnection)?;
            compile::presets::add_agent_server(&mut whole, &owner, preset, name);
        }
        let mut policy =
            connections::policy_for_server(whole, &name).ok_or(SpecError::NoSuchConnection)?;
        compile::presets::apply(&mut policy, &owner, &Flags::default())
            .map_err(PolicyError::from)?;
        policy.token_files.extend(hidden);
        policy.agent = command.first().cloned();
        // The private home's identifier is a relative path, so it cannot equal a workspace. It has the
        // command in it, so that another command under the same name gets none of this one's files.
        let mut home_key = OsString::from("mcp ");
        home_key.push(owner.workspace.as_ref().unwrap_or(&owner.directory));
        home_key.push(format!("{command:?}/mcp-{name}"));
        policy.mcp_server_run =
            Some(McpServerRun { name, from_agent, home_key: home_key.into(), log_time });
        compile::settle_hosts(&mut policy, &owner)?;
        compile::validate(&policy)?;

        let project = Project::with_workspace(owner.state.clone(), None)?;
        let flags = Flags { command, no_preset: true, ..Flags::default() };
        Ok(Self::finish(project, owner, flags, policy))
    }

    fn finish(project: Project, secrets_owner: Project, flags: Flags, mut policy: Policy) -> Self {
        let store = stored::narrow_to_store(&mut policy, &secrets_owner);
        Self { project, secrets_owner, flags, policy, store }
    }

    /// Where the run starts, and its workspace.
    pub fn project(&self) -> &Project {
        &self.project
    }

    /// The project whose stored secrets the run gets. It differs from [`RunSpec::project`] only in
    /// the run of an MCP server.
    pub fn secrets_owner(&self) -> &Project {
        &self.secrets_owner
    }

    /// The flags that the spec was compiled with.
    pub fn flags(&self) -> &Flags {
        &self.flags
    }

    /// The merged settings.
    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    /// Fails if the store cannot give a secret that the policy needs. This is no error of
    /// [`RunSpec::compile`], because a policy is valid on a machine that lacks its secrets.
    pub fn require_stored_secrets(&self) -> Result<(), ErrorAt<StoredSecretError>> {
        self.store.errors.first().cloned().map_or(Ok(()), Err)
    }

    /// Every error that [`RunSpec::require_stored_secrets`] could give.
    pub fn store_errors(&self) -> &[ErrorAt<StoredSecretError>] {
        &self.store.errors
    }

    /// The settings that are valid, but probably not what the user meant. Each applied preset has
    /// warnings of its own.
    pub fn warnings(&self) -> Vec<Warning> {
        let mut warnings = self.store.warnings.clone();
        let state = &self.project.state;
        if !self.flags.sha256.is_empty()
            && !self.flags.no_personal_policy
            && personal::may_exist(state)
        {
            warnings.push(Warning::PersonalPolicyLeftOut(state.personal_policy()));
        }
        warnings.extend(lint::unreachable_secrets(&self.policy));
        warnings.extend(lint::mistaken_rules(&self.policy));
        warnings.extend(lint::connections(&self.policy));
        warnings
    }

    /// A warning for each allow rule and each grant that has no effect. Only `sandbox policy check` asks for these.
    pub fn ineffective_rules(&self) -> Vec<Warning> {
        let missing = self.policy.missing_grants.iter().cloned();
        let missing =
            missing.map(|grant| Warning::GrantMissing { origin: grant.origin, path: grant.value });
        lint::ineffective_rules(&self.policy).into_iter().chain(missing).collect()
    }

    /// The real paths of the personal policy's files, which no run may change, whether it uses them
    /// or not.
    pub fn personal_files(&self) -> Vec<PathBuf> {
        let state = &self.project.state;
        match &self.policy.personal {
            Some(personal) => personal.files.keys().cloned().collect(),
            None if self.flags.use_personal_policy() => Vec::new(),
            None => [vec![personal::locate(state).real], trust::personal_files(state)].concat(),
        }
    }

    /// The preset that the command's name has selected.
    pub fn command_preset(&self) -> Option<&'static Preset> {
        presets::for_command(&self.flags.command).filter(|_| !self.flags.no_preset)
    }

    /// The file that the run's rules come from, even if it does not exist yet.
    pub fn policy_path(&self) -> Option<PathBuf> {
        policy_path(&self.project, &self.policy)
    }

    /// Whether a change to the policy file at the real path `file` bears on this run's rules.
    pub fn depends_on(&self, file: &Path) -> bool {
        let follows_personal =
            self.flags.use_personal_policy() && self.policy.mcp_server_run.is_none();
        self.policy_path().is_some_and(|path| path == file)
            || follows_personal && personal::is_at(&self.project.state, file)
    }

    /// The file that approvals may be saved in. A file that is pinned by its hash must not change.
    pub fn editable_file(&self) -> Option<PolicyFile> {
        let path = self.policy_path().filter(|_| self.flags.sha256.is_empty())?;
        Some(PolicyFile { path, is_named: self.policy.is_named })
    }

    /// The command with which the user can add a network rule, such as `sandbox allow`.
    pub fn allow_command(&self) -> String {
        if let Some(server) = &self.policy.mcp_server_run {
            return server.allow_command();
        }
        lens::runs::allow_command_for(self.named_file(), self.project.workspace.is_some())
    }

    /// What the user types in front of an MCP server's name, to log in to it.
    pub fn login_command(&self) -> String {
        match self.named_file() {
            Some(file) => shell_words(&["sandbox", "login", "--policy", &file.to_string_lossy()]),
            None => "sandbox login".into(),
        }
    }

    /// The file of `--policy`, as the user would type it.
    fn named_file(&self) -> Option<&Path> {
        let file = self.policy.file.as_deref().filter(|_| self.policy.is_named)?;
        Some(file.strip_prefix(&self.project.directory).unwrap_or(file))
    }
}

impl PolicyFile {
    /// The path if it was given with `--policy`, or `None` for the workspace's own file.
    pub fn named(&self) -> Option<PathBuf> {
        self.is_named.then(|| self.path.clone())
    }
}

/// Merges the personal policy, the project's, the flags and the presets, in that order.
pub(crate) fn merge(
    project: &Project,
    flags: &Flags,
    on_untrusted: OnUntrusted<'_>,
) -> Result<Policy, SpecError> {
    if !flags.sha256.is_empty() && flags.file.is_none() {
        return Err(FlagError::DigestWithoutFile.into());
    }
    let mut policy = match (&flags.file, &project.workspace) {
        (Some(file), _) => load_named(project, file)?,
        (None, Some(workspace)) => {
            trust::load(project, &workspace.join(POLICY_FILE), on_untrusted)?
        }
        (None, None) => Policy::empty(),
    };
    if flags.use_personal_policy()
        && let Some(personal) = trust::load_personal(project, on_untrusted)?.personal
    {
        let Policy { file, files, is_named, .. } = policy;
        policy =
            Policy { is_named, ..load_known(project, Some(personal), file.as_deref(), files)? };
    }
    compile::flags::apply(&mut policy, project, flags)?;
    file::yield_to_project(&mut policy);
    if let Some(server) = &flags.login {
        for preset in presets::agents().filter(|_| flags.use_personal_policy()) {
            compile::presets::add_agent_server(&mut policy, project, preset, server);
        }
        compile::flags::narrow_to_login(&mut policy, server)?;
    }
    let agent = presets::for_command(&flags.command);
    if let Some(agent) = agent.filter(|_| !flags.no_preset) {
        policy.select_preset(agent);
    }
    compile::presets::apply(&mut policy, project, flags).map_err(PolicyError::from)?;
    compile::settle_hosts(&mut policy, project)?;
    compile::validate(&policy)?;

    // With --no-preset, the agent's preset can still be in force through `extends` or --preset.
    if let Some(agent) = agent
        && policy.presets.iter().any(|applied| applied.preset.name == agent.name)
    {
        policy.agent = flags.command.first().cloned();
    }
    Ok(policy)
}

/// Loads both policies from bytes that have been read and trusted already.
fn load_known(
    project: &Project,
    personal: Option<PersonalFiles>,
    file: Option<&Path>,
    files: Files,
) -> Result<Policy, SpecError> {
    let first = personal.as_ref().map(|personal| (personal.file.as_path(), personal.files.clone()));
    let policy = compile::load_both(project, first, file.map(|file| (file, files.clone())))?;
    if policy.files != files || policy.personal != personal {
        return Err(SpecError::FileMoved);
    }
    Ok(policy)
}

/// The named file, or else the workspace's, which need not exist yet.
pub(crate) fn policy_path(project: &Project, policy: &Policy) -> Option<PathBuf> {
    policy.file.clone().or_else(|| Some(project.workspace.as_ref()?.join(POLICY_FILE)))
}

/// A file that the user names needs no trust record.
fn load_named(project: &Project, file: &Path) -> Result<Policy, PolicyError> {
    let path = project.absolute(file, &project.directory);
    Ok(Policy { is_named: true, ..compile::load(project, &path, Files::new())? })
}
