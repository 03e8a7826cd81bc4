//! Starts the data door. The door holds the storage's key, so it runs outside the sandbox, with the
//! user's rights.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use approvals::RunContext;
use common::door::{HANDOVER_VERSION, Handover, local_root, named_key_files};
use common::paths;
use common::text::{escape, escape_path};
use gateway::Launch;
use policy::host_command::{self, HostCommandError};
use policy::settings::{ReadError, decode};
use policy::{Origin, Policy, Project};
use workspace::View;

use super::Inputs;

const PROGRAM: &str = "sandbox-door";

/// Why the door cannot be started.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum DoorError {
    #[error("the door needs sandbox-door, which is installed apart from sandbox: {cause}")]
    NoProgram { cause: HostCommandError },
    #[error(transparent)]
    Rules(#[from] ReadError),
    #[error(transparent)]
    Encode(#[from] serde_json::Error),
}

/// What would keep the door from working, or lets the command bypass it.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum DoorWarning {
    #[error("{origin}: {cause}")]
    CannotStart { origin: Origin, cause: DoorError },
    #[error(
        "{origin}: the door does not sign in with {}, as a sandbox can write there: move it",
        escape_path(.path)
    )]
    KeyFileWritable { origin: Origin, path: PathBuf },
    #[error(
        "{origin}: the command can read the root {} itself, past the door's deny and hide_columns\n\
         unless that is meant, add \"{}\" to hide under [filesystem]",
        escape(.root),
        escape_path(.directory)
    )]
    RootVisible { origin: Origin, root: String, directory: PathBuf },
}

/// Returns the function with which the gateway starts the door. `rules` is the path of its rules
/// file.
pub(super) fn launch(
    &Inputs { context, spec, log, .. }: &Inputs<'_>,
    rules: &Path,
) -> Result<Box<Launch>, DoorError> {
    let policy = spec.policy();
    let state_paths = context.project.state.reserved_directories.iter().map(PathBuf::as_path);
    let closed = policy.source_files().chain(policy.dotenv_sources()).chain(log).chain(state_paths);
    let handover = Handover {
        v: HANDOVER_VERSION,
        parent: std::process::id(),
        run: context.run.clone(),
        path: rules.into(),
        text: decode(rules, policy.contents(rules))?.into(),
        closed: closed.map(|path| paths::resolve_partly(path).0.real).collect(),
    };
    let (context, greeting) = (context.clone(), serde_json::to_string(&handover)? + "\n");
    Ok(Box::new(move || {
        let RunContext { project, writable, .. } = &*context;
        let mut command = command(project, writable)?;
        // Ignore a key file that a sandbox could have written, because it can also name the hosts
        // that the door talks to.
        for (name, path) in named_key_files(&project.home.real) {
            let is_tainted = host_command::tainted_by(project, writable, &path).is_some();
            command.env(name, if is_tainted { "/dev/null".into() } else { path });
        }
        launcher::detach(&mut command);
        Ok((command, greeting.clone().into()))
    }))
}

/// Warns of what would keep the door from starting or signing in, and of roots that the agent can
/// read without going through the door.
pub fn warnings(project: &Project, policy: &Policy, view: &View) -> Vec<DoorWarning> {
    let Some(rules) = policy.door() else { return Vec::new() };
    let origin = || rules.origin.clone();
    let missing_program = command(project, &view.writable)
        .err()
        .map(|cause| DoorWarning::CannotStart { origin: origin(), cause });
    let tainted_keys = named_key_files(&project.home.real)
        .filter(|(_, path)| {
            path.exists() && host_command::tainted_by(project, &view.writable, path).is_some()
        })
        .map(|(_, path)| DoorWarning::KeyFileWritable { origin: origin(), path });
    let is_hidden = |directory: &Path| {
        let is_lifted =
            |rule| policy.unhide_for(rule).iter().any(|pattern| pattern.covers(directory));
        policy.hide.iter().any(|rule| rule.hides(directory) && !is_lifted(rule))
    };
    let visible = restricted_roots(project, policy, rules.value).unwrap_or_default().into_iter();
    let visible =
        visible.filter(|(_, directory)| view.access(directory).is_some() && !is_hidden(directory));
    let visible = visible.map(|(root, directory)| DoorWarning::RootVisible {
        origin: origin(),
        root,
        directory,
    });
    missing_program.into_iter().chain(tainted_keys).chain(visible).collect()
}

/// The command for `sandbox-door`: the program beside this binary, or else the one on `PATH`.
fn command(project: &Project, writable: &[PathBuf]) -> Result<Command, DoorError> {
    let beside = env::current_exe().map(|path| path.with_file_name(PROGRAM));
    let program = beside.ok().filter(|path| path.is_file()).unwrap_or(PROGRAM.into());
    host_command::command(project, writable, &program, &["for-sandbox".into()])
        .map_err(|cause| DoorError::NoProgram { cause })
}

/// The name and directory of each enabled local root, if the rules have `deny` or `hide_columns`.
/// Mistakes in the rules file are ignored here, because the door reports them.
fn restricted_roots(
    project: &Project,
    policy: &Policy,
    path: &Path,
) -> Option<Vec<(String, PathBuf)>> {
    let document: toml::Table = decode(path, policy.contents(path)).ok()?.parse().ok()?;
    let has = |key| {
        document.get(key).and_then(toml::Value::as_array).is_some_and(|list| !list.is_empty())
    };
    let roots = document.get("roots").filter(|_| has("deny") || has("hide_columns"))?;
    let local = roots.as_table()?.iter().filter_map(|(name, root)| {
        let text =
            root.get("path").unwrap_or(root).as_str().filter(|text| !text.contains("://"))?;
        let is_open = root.get("enabled").and_then(toml::Value::as_bool) != Some(false);
        is_open.then(|| (name.into(), local_root(path, &project.home.real, text)))
    });
    Some(local.collect())
}
