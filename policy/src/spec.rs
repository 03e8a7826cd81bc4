//! [`RunSpec`]: the one result of compiling a policy.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use common::POLICY_FILE;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::flags::Flags;
use crate::model::{Files, McpServerRun, Policy};
use crate::presets::{self, Preset};
use crate::project::Project;
use crate::stored::Findings;
use crate::trust::{self, OnUntrusted};

/// Everything that a run is given. Nothing can change it once it is compiled.
pub struct RunSpec {
    project: Project,
    secrets_owner: Project,
    flags: Flags,
    policy: Policy,
    store: Findings,
}

/// The policy file that an answer of "always" is saved in.
#[derive(Clone, Serialize, Deserialize)]
pub struct PolicyFile {
    /// The file's real path. The workspace's own file need not exist yet.
    #[serde(with = "common::any_path")]
    pub path: PathBuf,
    is_named: bool,
}

/// What a run hands to the sandbox of one of its MCP servers. That sandbox reads no policy from the
/// disk, so no file is trusted a second time.
pub struct McpServerInputs {
    /// The `NAME` of `[mcp.NAME]`.
    pub name: String,
    /// The server's command and its arguments.
    pub command: Vec<OsString>,
    /// The main policy file of the run.
    pub file: PathBuf,
    /// The bytes of each policy file, as the run read them.
    pub files: Files,
    /// The paths that the run hides and its policy files do not name.
    pub hidden: Vec<PathBuf>,
    /// The time under which the server's log is filed.
    pub filed: Timestamp,
}

impl RunSpec {
    /// Reads the policy files, checks that they are trusted, adds the flags and presets, and limits
    /// each stored secret to its stored scope. It reads no secret's value.
    pub fn compile(project: Project, flags: Flags, on_untrusted: OnUntrusted<'_>) -> Result<Self> {
        let policy = merge(&project, &flags, on_untrusted)?;
        Ok(Self::finish(project.clone(), project, flags, policy))
    }

    /// Compiles the spec of the sandbox that an MCP server's command runs in. That sandbox has no
    /// workspace, and gets the stored secrets of `owner`, the project that started it.
    pub fn compile_for_mcp_server(owner: Project, inputs: McpServerInputs) -> Result<Self> {
        let McpServerInputs { name, command, file, files, hidden, filed } = inputs;
        let whole = Policy::from_file(&owner, &file, files.clone())?;
        ensure!(whole.files == files, "a policy file has moved since the run began");
        let mut policy = whole.for_server(&name).context("the policy has no such connection")?;
        policy.token_files.extend(hidden);
        policy.agent = command.first().cloned();
        // The key is a relative path, so it is no workspace's. It includes the command, so that
        // another command under the same name gets none of this one's files.
        let mut home_key = OsString::from("mcp ");
        home_key.push(owner.workspace.as_ref().unwrap_or(&owner.directory));
        home_key.push(format!("{command:?}/mcp-{name}"));
        policy.served = Some(McpServerRun { name, home_key: home_key.into(), filed });
        policy.validate()?;
        let project = Project::with_workspace(owner.state.clone(), None)?;
        Ok(Self::finish(
            project,
            owner,
            Flags { command, no_preset: true, ..Flags::default() },
            policy,
        ))
    }

    fn finish(project: Project, secrets_owner: Project, flags: Flags, mut policy: Policy) -> Self {
        let store = policy.narrow_to_store(&secrets_owner);
        Self { project, secrets_owner, flags, policy, store }
    }

    /// Where the run starts, and its workspace.
    pub fn project(&self) -> &Project {
        &self.project
    }

    /// The project whose stored secrets the run gets. Only for an MCP server is it another one.
    pub fn secrets_owner(&self) -> &Project {
        &self.secrets_owner
    }

    /// The flags that it was compiled with.
    pub fn flags(&self) -> &Flags {
        &self.flags
    }

    /// The merged settings.
    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    /// Fails if the store cannot give a secret that the policy needs. This is no error of
    /// [`RunSpec::compile`], because a policy is valid on a machine that lacks its secrets.
    pub fn require_stored_secrets(&self) -> Result<()> {
        self.store.errors.first().map_or(Ok(()), |error| Err(anyhow!("{error:#}")))
    }

    /// Every error that [`RunSpec::require_stored_secrets`] could give.
    pub fn store_errors(&self) -> &[anyhow::Error] {
        &self.store.errors
    }

    /// The settings that are valid, but probably not what the user meant.
    pub fn warnings(&self) -> Vec<String> {
        let policy = &self.policy;
        [
            self.store.warnings.clone(),
            policy.unreachable_secrets(),
            policy.doubtful_rules(),
            policy.connection_warnings(),
        ]
        .concat()
    }

    /// The preset that the command's name has selected.
    pub fn command_preset(&self) -> Option<&'static Preset> {
        command_preset(&self.flags)
    }

    /// The file that the run's rules come from, even if it does not exist yet.
    pub fn policy_path(&self) -> Option<PathBuf> {
        policy_path(&self.project, &self.policy)
    }

    /// The file that approvals may be saved in. A file that is pinned by its hash must not change.
    pub fn editable_file(&self) -> Option<PolicyFile> {
        let path = self.policy_path().filter(|_| self.flags.sha256.is_empty())?;
        Some(PolicyFile { path, is_named: self.policy.named })
    }

    /// What the user types in front of a network rule to add it, such as `sandbox allow`.
    pub fn allow_command(&self) -> String {
        if let Some(served) = &self.policy.served {
            return format!("under [mcp.{}], add to allow:", served.name);
        }
        let named = self.policy.file.as_deref().filter(|_| self.policy.named);
        let named = named.map(|file| file.strip_prefix(&self.project.directory).unwrap_or(file));
        lens::runs::allow_command_for(named, self.project.workspace.is_some())
    }
}

impl PolicyFile {
    /// The path if it was given with `--policy`, or `None` for the workspace's own file.
    pub fn named(&self) -> Option<PathBuf> {
        self.is_named.then(|| self.path.clone())
    }
}

/// Merges files, flags and presets, in that order.
pub(crate) fn merge(
    project: &Project,
    flags: &Flags,
    on_untrusted: OnUntrusted<'_>,
) -> Result<Policy> {
    ensure!(
        flags.sha256.is_empty() || flags.file.is_some(),
        "--policy-sha256 pins a named file: add --policy FILE"
    );
    let mut policy = match (&flags.file, &project.workspace) {
        (Some(file), _) => read_named(project, file)?,
        (None, Some(workspace)) => {
            trust::load(project, &workspace.join(POLICY_FILE), on_untrusted)?
        }
        (None, None) => Policy::default(),
    };
    policy.check_digests(&flags.sha256)?;
    policy.add_flags(project, flags)?;
    command_preset(flags).into_iter().for_each(|preset| policy.want(preset));
    policy.add_presets(project, &flags.command)?;
    policy.validate()?;

    let agent = presets::for_command(&flags.command);
    if policy
        .presets
        .iter()
        .any(|applied| agent.is_some_and(|agent| agent.name == applied.preset.name))
    {
        policy.agent = flags.command.first().cloned();
    }
    policy.network.learn = flags.learn;
    Ok(policy)
}

/// The named file, or else the workspace's, which may be yet to be made.
pub(crate) fn policy_path(project: &Project, policy: &Policy) -> Option<PathBuf> {
    policy.file.clone().or_else(|| Some(project.workspace.as_ref()?.join(POLICY_FILE)))
}

/// A file that the user names needs no trust record.
fn read_named(project: &Project, file: &Path) -> Result<Policy> {
    let path = project.absolute(file, &project.directory);
    Ok(Policy { named: true, ..Policy::from_file(project, &path, Files::new())? })
}

fn command_preset(flags: &Flags) -> Option<&'static Preset> {
    presets::for_command(&flags.command).filter(|_| !flags.no_preset)
}
