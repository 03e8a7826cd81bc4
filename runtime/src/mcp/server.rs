//! Starts an MCP server's `command` in a sandbox of its own, as a child `sandbox run`.
//!
//! The parent run sends the policy to the child's standard input, as the bytes that the parent has
//! read. So the child reads no policy file, and no file is trusted a second time.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, stdin};
use std::num::TryFromIntError;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use approvals::RunContext;
use common::state::{State, StateError};
use common::text::escape_path;
use gateway::Launch;
use jiff::{SignedDuration, Timestamp};
use nix::errno::Errno;
use nix::sys::signal::Signal;
use policy::host_command::{self, HostCommandError};
use policy::mcp::Server;
use policy::{
    McpServerInputs, Origin, PersonalFiles, Policy, Project, ProjectError, RunSpec, SpecError,
};
use serde::{Deserialize, Serialize};
use workspace::{NEVER_GRANTED, View};

use super::Inputs;

/// What a run sends to the child run of an MCP server. It travels as JSON, after its length as a
/// big-endian `u32`.
#[derive(Serialize, Deserialize)]
pub struct Handover {
    /// The `NAME` of `[mcp.NAME]`.
    name: String,
    /// The parent supervisor's process ID.
    parent: u32,
    began: Timestamp,
    workspace: Option<OsString>,
    directory: OsString,
    /// The path of the main policy file.
    file: Option<OsString>,
    /// The path and contents of each file that the policy was read from.
    files: SentFiles,
    /// The same two for the personal policy.
    personal: Option<(OsString, SentFiles)>,
    /// For a server from an agent's settings: the agent's preset, and the server's name there.
    from_agent: Option<(String, String)>,
    /// The paths that the parent hides although no hide rule names them: its secrets' source files,
    /// and its `--log` file.
    hidden: Vec<OsString>,
}

/// JSON has no key that is not UTF-8, so this is no map.
type SentFiles = Vec<(OsString, Vec<u8>)>;

/// Why a handover cannot be sent, received or compiled.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum HandoverError {
    #[error("--for-mcp is for sandbox's own use: {cause}")]
    Malformed { cause: serde_json::Error },
    #[error("the run has ended")]
    ParentEnded,
    #[error(transparent)]
    Encode(#[from] serde_json::Error),
    #[error(transparent)]
    TooLarge(#[from] TryFromIntError),
    #[error(transparent)]
    Time(#[from] jiff::Error),
    #[error(transparent)]
    State(#[from] StateError),
    #[error(transparent)]
    Project(#[from] ProjectError),
    #[error(transparent)]
    Spec(#[from] SpecError),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Errno(#[from] Errno),
}

/// A server was not started, because its command is missing or a sandbox could have changed it.
#[derive(Debug, thiserror::Error)]
#[error("its command is refused: {cause}")]
struct CommandRefused {
    cause: HostCommandError,
}

/// What would keep an MCP server's command from working.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum ServerWarning {
    #[error("{origin}: the command of {server} is refused: {cause}")]
    CommandRefused { origin: Origin, server: String, cause: HostCommandError },
    #[error(
        "{origin}: the command of {server} will not see {path}\n\
         add \"{path}\" to read under [mcp.{server}], or its directory if it needs the files there",
        path = escape_path(.argument)
    )]
    ArgumentInvisible { origin: Origin, server: String, argument: PathBuf },
    #[error(
        "your MCP server {server} has a key, so it runs in a sandbox of its own, and will not see {path}\n\
         to show it, describe the server under [mcp.{server}] in the policy, with command, tools and read = [\"{path}\"]",
        path = escape_path(.argument)
    )]
    ArgumentOfOwnInvisible { server: String, argument: PathBuf },
}

impl Handover {
    pub(super) fn new(Inputs { context, spec, log, began, .. }: &Inputs<'_>, name: &str) -> Self {
        let policy = spec.policy();
        let hidden = policy
            .source_files()
            .chain(policy.client_keys())
            .chain(policy.dotenv_sources())
            .chain(*log);
        Self {
            name: name.into(),
            parent: std::process::id(),
            began: *began,
            workspace: context.project.workspace.clone().map(Into::into),
            directory: context.project.directory.clone().into(),
            file: policy.file.clone().map(Into::into),
            files: with_paths_as(policy.files.clone()),
            personal: (policy.personal.clone())
                .map(|personal| (personal.file.into(), with_paths_as(personal.files))),
            from_agent: from_agent(policy, name),
            hidden: hidden.map(Into::into).collect(),
        }
    }

    /// Returns the function with which the gateway starts the server.
    pub(super) fn launch(
        self,
        context: &Arc<RunContext>,
        program: &Path,
        arguments: &[String],
    ) -> Result<Box<Launch>, HandoverError> {
        let text = serde_json::to_vec(&self)?;
        let greeting = [&u32::try_from(text.len())?.to_be_bytes()[..], &text].concat();
        let (context, program, arguments) =
            (context.clone(), program.to_owned(), arguments.to_vec());
        // The program and its arguments are checked at each start, because a run that started later
        // may have been allowed to write them.
        Ok(Box::new(move || {
            let server =
                host_command::command(&context.project, &context.writable, &program, &arguments)
                    .map_err(|cause| CommandRefused { cause })?;
            let mut command = Command::new("/proc/self/exe");
            command.arg0("sandbox").args(["run", "--for-mcp", "--unattended", "--no-preset", "--"]);
            command.arg(server.get_program()).args(server.get_args());
            for (name, value) in server.get_envs() {
                match value {
                    Some(value) => command.env(name, value),
                    None => command.env_remove(name),
                };
            }
            launcher::detach(&mut command);
            Ok((command, greeting.clone()))
        }))
    }

    /// Reads the handover in the child run, and makes the child die with its parent. It reads no
    /// byte beyond the handover, because the rest of standard input is for the server.
    pub fn receive() -> Result<Self, HandoverError> {
        nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
        let (mut input, mut length) = (File::from(stdin().as_fd().try_clone_to_owned()?), [0; 4]);
        let mut text = Vec::new();
        input.read_exact(&mut length)?;
        input.take(u32::from_be_bytes(length).into()).read_to_end(&mut text)?;
        let handover: Self =
            serde_json::from_slice(&text).map_err(|cause| HandoverError::Malformed { cause })?;
        if std::os::unix::process::parent_id() != handover.parent {
            return Err(HandoverError::ParentEnded);
        }
        Ok(handover)
    }

    /// Compiles the spec of the server's sandbox.
    pub fn compile(self, command: &[OsString]) -> Result<RunSpec, HandoverError> {
        let owner = Project::with_workspace(State::locate()?, self.workspace.map(Into::into))?;
        let inputs = McpServerInputs {
            name: self.name,
            command: command.into(),
            file: self.file.map(Into::into),
            files: with_paths_as(self.files),
            personal: (self.personal).map(|(file, files)| PersonalFiles {
                file: file.into(),
                files: with_paths_as(files),
            }),
            from_agent: self.from_agent,
            hidden: self.hidden.into_iter().map(Into::into).collect(),
            log_time: log_time(self.began)?,
        };
        Ok(RunSpec::compile_for_mcp_server(
            Project { directory: self.directory.into(), ..owner },
            inputs,
        )?)
    }
}

/// Converts the paths of files to another type, and keeps their bytes.
fn with_paths_as<A: Into<B>, B, C: FromIterator<(B, Vec<u8>)>>(
    files: impl IntoIterator<Item = (A, Vec<u8>)>,
) -> C {
    files.into_iter().map(|(path, bytes)| (path.into(), bytes)).collect()
}

/// Returns the function with which the gateway starts a server in the sandbox of the run `id`.
pub(super) fn launch_inside(id: &str, words: &[String]) -> Box<Launch> {
    let (id, words) = (id.to_owned(), words.to_vec());
    Box::new(move || {
        let mut command = Command::new("/proc/self/exe");
        command.arg0("sandbox").args(["exec", "--for-mcp", &id, "--"]).args(&words);
        launcher::detach(&mut command);
        Ok((command, Vec::new()))
    })
}

/// The servers' logs are dated just before that of their run, so that it stays the latest run.
pub(super) fn log_time(began: Timestamp) -> Result<Timestamp, jiff::Error> {
    began.checked_sub(SignedDuration::from_micros(1))
}

pub(super) fn from_agent(policy: &Policy, name: &str) -> Option<(String, String)> {
    let own = policy.mcp.get(name)?.from_agent.as_ref()?;
    Some((own.preset.name.into(), own.name.clone()))
}

/// Warns of each server whose command would be refused now, or names a file that its sandbox cannot
/// see.
pub fn warnings(project: &Project, policy: &Policy, writable: &[PathBuf]) -> Vec<ServerWarning> {
    let warnings = policy.mcp.iter().filter_map(|(name, connection)| {
        let server = connection.server.as_ref()?;
        let Server::Command(program, arguments) = &server.value else { return None };
        let (origin, server) = (server.origin.clone(), name.clone());
        Some(match host_command::command(project, writable, program, arguments) {
            Err(cause) => ServerWarning::CommandRefused { origin, server, cause },
            Ok(command) => {
                let argument = invisible_argument(project, policy, name, &command)?.into();
                match connection.from_agent {
                    Some(_) => ServerWarning::ArgumentOfOwnInvisible { server, argument },
                    None => ServerWarning::ArgumentInvisible { origin, server, argument },
                }
            }
        })
    });
    warnings.collect()
}

/// The first argument that is a path on the host, and is not visible in the server's sandbox.
fn invisible_argument<'a>(
    owner: &Project,
    policy: &Policy,
    name: &str,
    command: &'a Command,
) -> Option<&'a Path> {
    let can_be_granted = |path: &&Path| {
        path.is_absolute()
            && path.parent().is_some()
            && !NEVER_GRANTED.iter().any(|directory| path.starts_with(directory))
    };
    let paths = command.get_args().map(Path::new).filter(can_be_granted);
    let mut paths = paths.filter_map(|path| Some((path, path.canonicalize().ok()?))).peekable();
    paths.peek()?;
    let inputs = McpServerInputs {
        name: name.into(),
        command: vec![command.get_program().into()],
        file: policy.file.clone(),
        personal: policy.personal.clone(),
        files: policy.files.clone(),
        from_agent: from_agent(policy, name),
        hidden: Vec::new(),
        log_time: Timestamp::now(),
    };
    let view = View::new(&RunSpec::compile_for_mcp_server(owner.clone(), inputs).ok()?).ok()?;
    // A mount point counts as visible too, because the server has its own `/tmp` and home.
    let is_visible = |real: &Path| {
        view.access(real).is_some()
            || view.mount_of(real).is_some_and(|(mount_point, ..)| mount_point == real)
    };
    paths.find(|(_, real)| !is_visible(real)).map(|(path, _)| path)
}
