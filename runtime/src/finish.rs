//! The last step of a run: check the repositories, close the log, and sum up.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use common::text::{escape_path, shell_words};
use lens::{Journal, Tally};
use netpolicy::{Effect, Rule};
use nix::errno::Errno;
use nix::sys::signal::Signal;
use policy::Project;
use proxy::CallerLookup;
use secrets::Name;
use workspace::checkpoints::Summary;
use workspace::git::GitError;
use workspace::{ChangeKind, FileNotice, PrivateChange, View};

use crate::cgroup::{Cgroup, LimitHit};
use crate::ending::{Ending, FAILURE, KILLED};
use crate::export::Unsent;
use crate::key_hints::UnreadCall;
use crate::log::Unlogged;
use crate::logins;
use crate::mcp::{self, MissingTool};
use crate::observe::Findings;
use crate::prepare::Run;
use crate::request::RunRequest;
use crate::start::StartError;
use crate::strays::Strays;
use crate::supervise::SuperviseError;

/// How a run has ended, and what the user should know about it. Every text in it is redacted.
pub struct Report {
    /// The run's ID.
    pub id: String,
    /// The status to exit with.
    pub status: u8,
    /// Why the status is not the command's own, if it is not.
    pub error: Option<String>,
    /// Whether Ctrl-C ended the command. See [`die_of_ctrl_c`](crate::die_of_ctrl_c).
    pub was_interrupted: bool,
    /// The blocked and the failed calls.
    pub tally: Tally,
    /// The blocked paths, and the files to review.
    pub findings: Findings,
    /// What has changed in the workspace, if the run had checkpoints.
    pub changes: Option<Summary>,
    /// Why the last checkpoint could not be made. The next command that needs it tries again.
    pub checkpoint_error: Option<String>,
    /// The private copy that the command has worked in.
    pub copy: Option<String>,
    /// The key files that were masked.
    pub masked: Vec<PathBuf>,
    /// The hosts that may have got a masked key's placeholder without the proxy seeing it.
    pub unread_calls: Vec<UnreadCall>,
    /// If the command has failed, the masked variables that are databases' URLs.
    pub masked_databases: Vec<Name>,
    /// What the command has changed in its private copies only.
    pub private_changes: Vec<PrivateChange>,
    /// What the command has written beside the project.
    pub strays: Strays,
    /// What else was different from outside.
    pub notices: Vec<FileNotice>,
    /// The secrets that their issuers have replaced, each with whether its source has the new value.
    pub rotated: BTreeMap<Name, bool>,
    /// The limits that the command ran into.
    pub limits_hit: Vec<LimitHit>,
    /// The tools that the policy names, and their servers do not have.
    pub missing_tools: Vec<MissingTool>,
    /// The MCP servers whose own sandboxes have blocked a call.
    pub blocked_servers: Vec<mcp::BlockedServer>,
    /// The events that could not be written to the log.
    pub unlogged: Option<Unlogged>,
    /// The events that did not reach the OTLP collector.
    pub unsent: Option<Unsent>,
    /// What the user types in front of a network rule to add it.
    pub allow_command: String,
    /// What the user types in front of an MCP server's name to log in to it.
    pub login_command: String,
    /// The directory that the command started in.
    pub directory: PathBuf,
}

/// Why a run that has a log does not end with its command's own status.
#[derive(Debug, thiserror::Error)]
pub enum RunError {
    #[error("a call was blocked, and --fail-on-blocked is set")]
    CallBlocked,
    #[error("the command was ended, as its time under [limits] is up")]
    OutOfTime,
    #[error("the command did not end for `sandbox stop`, and was killed")]
    Killed,
    #[error("cannot run {}: {}", escape_path(.program), .errno.desc())]
    NotExecutable { program: PathBuf, errno: Errno },
    #[error("{}: command not found", escape_path(.0))]
    NotFound(PathBuf),
    #[error(
        "{}: command not found\nthe file is there, but the interpreter that it names is not",
        escape_path(.0)
    )]
    NoInterpreter(PathBuf),
    #[error(
        "{}: command not found\nit is on the host, but not visible inside: add {}",
        escape_path(.program),
        read_flags(.directories)
    )]
    NotVisible { program: PathBuf, directories: Vec<PathBuf> },
    /// `earlier` is the error that the run had already ended with, if any.
    #[error(
        "{}moved files that git on the host might have run; they are now {}\nread them, and remove them unless you made them",
        .earlier.as_ref().map(|error| format!("{error}\n")).unwrap_or_default(),
        Vec::from_iter(.moved.iter().map(|path| escape_path(path))).join(", ")
    )]
    SetAside { earlier: Option<Box<Self>>, moved: Vec<PathBuf> },
    #[error(transparent)]
    Git(#[from] GitError),
    #[error(transparent)]
    Start(#[from] StartError),
    #[error(transparent)]
    Supervise(#[from] SuperviseError),
}

impl RunError {
    fn is_from_launcher(&self) -> bool {
        match self {
            Self::Start(error) => error.is_from_launcher(),
            Self::Supervise(error) => error.is_from_launcher(),
            _ => false,
        }
    }
}

pub fn finish(run: Run, ending: Result<Ending, RunError>, request: &RunRequest<'_>) -> Report {
    let Run {
        spec,
        view,
        protections,
        mediator,
        checkpointer,
        stray_finder,
        copy: _copy,
        program,
        cgroup,
        services,
    } = run;
    let (project, id, journal) = (spec.project(), &services.context.run, &services.context.journal);

    let ending = match ending {
        // When memory runs out and all processes are small, the kernel may pick pid 1 to kill. That
        // ends the whole sandbox, and counts as a killed command.
        Err(error)
            if error.is_from_launcher()
                && cgroup.as_ref().is_some_and(Cgroup::ran_out_of_memory) =>
        {
            Ok(Ending::Exited(KILLED))
        }
        ending => ending,
    };
    let mut outcome = mediator.map(|mediator| mediator.finish()).unwrap_or_default();
    let moved = protections.repositories.set_aside(&outcome.unsafe_pointers, &view, id);
    let changes =
        checkpointer.map(|checkpointer| checkpointer.finish(moved.as_deref().unwrap_or_default()));
    let (mut changes, mut checkpoint_error) = match changes.transpose() {
        Ok(changes) => (changes, None),
        Err(error) => (None, Some(error.to_string())),
    };
    let ending = moved.map_err(RunError::from).and_then(|moved| fail_if_moved(ending, moved));
    let was_interrupted = matches!(ending, Ok(Ending::Interrupted));
    let mut tally = journal.tally();
    if let Some(policy) = services.last_policy.get() {
        drop_outdated_advice(&mut tally, policy, &*services.recorder);
    }
    logins::note_details(&spec, &view, &tally);
    let (status, error) = match ending {
        Ok(Ending::Exited(0)) if request.fail_on_blocked && tally.total > tally.stayed_inside => {
            (FAILURE, Some(RunError::CallBlocked))
        }
        Ok(Ending::Exited(status)) => (status, None),
        Ok(Ending::Interrupted) => (128 + Signal::SIGINT as u8, None),
        Ok(Ending::OutOfTime) => (124, Some(RunError::OutOfTime)),
        Ok(Ending::Killed) => (KILLED, Some(RunError::Killed)),
        Ok(Ending::NotStarted(Errno::ENOENT)) => (127, Some(not_found(project, &view, &program))),
        Ok(Ending::NotStarted(errno)) => {
            (126, Some(RunError::NotExecutable { program: program.into(), errno }))
        }
        Err(error) => (FAILURE, Some(error)),
    };
    // The log and the report both take text, because only text can be redacted.
    let mut error = error.map(|error| error.to_string());

    let findings = services.recorder.finish(|path| outcome.has_protected(path));
    let last_event = lens::Run {
        exit: Some(status),
        error: error.clone(),
        review: findings.review.clone(),
        changed: changes
            .as_ref()
            .map(|changes| changes.counts.total() + u64::from(changes.has_changed_git)),
        lost: Some(findings.unreadable).filter(|&count| count > 0),
        ..lens::Run::default()
    };
    let (unlogged, unsent) = services.log.close(&project.state, journal, id, last_event);

    error.iter_mut().chain(&mut checkpoint_error).for_each(|error| journal.redact(error));
    if let Some(Summary { removed_uncovered, changed_excluded, unsaved, outside, .. }) =
        &mut changes
    {
        let paths = removed_uncovered
            .iter_mut()
            .map(|(path, _)| path)
            .chain(changed_excluded)
            .chain(unsaved)
            .chain(outside);
        paths.for_each(|path| redact_path(path, journal));
    }
    let mut unread_calls = services.key_hints.unread_calls(status != 0 && !was_interrupted);
    for UnreadCall { host, key_and_hint } in &mut unread_calls {
        let texts = key_and_hint.iter_mut().flat_map(|(key, hint)| [key, hint]);
        texts.chain([host]).for_each(|text| journal.redact(text));
    }
    let paths = outcome.notices.iter_mut().map(FileNotice::path_mut).chain(&mut outcome.masked);
    paths.for_each(|path| redact_path(path, journal));
    let search = stray_finder.zip(project.workspace.as_ref()).filter(|_| !request.quiet);
    let mut strays =
        search.map(|(finder, workspace)| finder.find(&view, workspace)).unwrap_or_default();
    strays.paths_mut().into_iter().for_each(|path| redact_path(path, journal));
    let limits_hit = cgroup.map(|cgroup| cgroup.limits_hit()).unwrap_or_default();
    Report {
        id: id.clone(),
        status,
        error,
        was_interrupted,
        tally,
        findings,
        changes,
        checkpoint_error,
        copy: spec.flags().copy.clone(),
        masked: outcome.masked,
        unread_calls,
        masked_databases: match status != 0 && !was_interrupted {
            true => services.key_hints.masked_databases(),
            false => Vec::new(),
        },
        private_changes: outcome
            .changes
            .into_iter()
            .map(|change| redacted(change, journal))
            .collect(),
        strays,
        notices: outcome.notices,
        rotated: services.context.vault.rotated(),
        limits_hit,
        blocked_servers: mcp::blocked_servers(&spec.project().state, spec.policy(), services.began),
        missing_tools: mcp::missing_tools(&services.gateway, spec.policy(), journal),
        unlogged,
        unsent,
        allow_command: spec.allow_command(),
        login_command: spec.login_command(),
        directory: project.directory.clone(),
    }
}

/// Takes back the suggested rules that the run has gained meanwhile, or that would now do harm.
fn drop_outdated_advice(tally: &mut Tally, policy: &netpolicy::Policy, callers: &dyn CallerLookup) {
    for (mut call, count) in std::mem::take(&mut tally.calls) {
        let rule = call.suggestion.as_ref().and_then(|text| Rule::parse(text, Effect::Allow).ok());
        let is_rule = |rule: &Rule| policy.allow.contains(rule);
        let has_server = |rule: &Rule| {
            rule.pattern().localhost_port().is_some_and(|port| callers.at_port(port).pid.is_some())
        };
        let outcome = match &rule {
            Some(rule) if is_rule(rule) => Some("it was allowed later in the run"),
            Some(rule) if has_server(rule) => {
                Some("the command also had its own server on that port")
            }
            _ => None,
        };
        if let Some(outcome) = outcome {
            call.suggestion = None;
            call.hint.get_or_insert(outcome.into());
        }
        *tally.calls.entry(call).or_default() += count;
    }
}

/// The command chooses the names of its hooks and settings, so they are redacted like its other text.
fn redacted(
    PrivateChange { mut path, mut kind }: PrivateChange,
    journal: &Journal,
) -> PrivateChange {
    redact_path(&mut path, journal);
    if let ChangeKind::Settings(names) = &mut kind {
        names.iter_mut().for_each(|name| journal.redact(name));
    }
    PrivateChange { path, kind }
}

fn redact_path(path: &mut PathBuf, journal: &Journal) {
    let mut text = path.to_string_lossy().into_owned();
    journal.redact(&mut text);
    *path = text.into();
}

/// Turns any ending into an error if files had to be moved away because git on the host might have
/// run them.
fn fail_if_moved(
    ending: Result<Ending, RunError>,
    moved: Vec<PathBuf>,
) -> Result<Ending, RunError> {
    match moved.is_empty() {
        true => ending,
        false => Err(RunError::SetAside { earlier: ending.err().map(Box::new), moved }),
    }
}

/// Works out why `program` was not found inside, by looking for it on the host.
fn not_found(project: &Project, view: &View, program: &OsStr) -> RunError {
    let on_host = project.program(program).and_then(|path| common::paths::resolve(&path).ok());
    let Some(found) = on_host else { return RunError::NotFound(program.into()) };
    let steps = found.links.iter().map(|(link, _)| link).chain([&found.real]);
    let invisible = steps.filter(|path| {
        view.mount_of(path).is_none() || view.access(path).is_none() && !path.is_dir()
    });
    let directories =
        Vec::from_iter(invisible.filter_map(|path| path.parent()).map(Path::to_owned));
    match directories.is_empty() {
        true => RunError::NoInterpreter(program.into()),
        false => RunError::NotVisible { program: program.into(), directories },
    }
}

/// The flags that make `directories` visible inside.
fn read_flags(directories: &[PathBuf]) -> String {
    let flags = directories.iter().flat_map(|directory| ["--read".into(), escape_path(directory)]);
    shell_words(&Vec::from_iter(flags))
}
