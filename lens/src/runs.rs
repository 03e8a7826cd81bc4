//! Lists, finds and prunes the runs whose logs this machine keeps, in the state directory's `runs/`.
//!
//! An entry there is a log, or a symbolic link to the file that `--log` named.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use common::state::{self, State, StateError};
use common::text::{escape_path, shell_words};
use common::{POLICY_FILE, paths};
use jiff::Timestamp;
use nix::fcntl::OFlag;
use serde::Serialize;

use crate::event::{Body, Counts, Event, Run};
use crate::reader::Reader;
use crate::retention::Retention;
use crate::trail;

const TIME_IN_NAME: &str = "%Y%m%dT%H%M%S%.6fZ";

/// Why the run that the user has asked for cannot be shown.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum FindError {
    #[error(transparent)]
    State(#[from] StateError),
    #[error("there are no runs yet; start one with: sandbox run -- COMMAND")]
    NoRuns,
    #[error("no run is called {0}; to list them: sandbox lens runs")]
    NoSuchRun(String),
    #[error("several runs start with {0}; to list them: sandbox lens runs")]
    Ambiguous(String),
    #[error("cannot read the log of run {id}, {}: {cause}", escape_path(.log))]
    UnreadableRun { id: String, log: PathBuf, cause: LogError },
    #[error("cannot read {}: {cause}", escape_path(.path))]
    UnreadableFile { path: PathBuf, cause: LogError },
}

/// Why a log cannot be read. The message does not name the log, so the caller should.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum LogError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    State(#[from] StateError),
    #[error("a later run has replaced it")]
    Replaced,
    #[error("it has not started yet")]
    NotStarted,
    #[error("it has no events")]
    NoEvents,
}

/// A run, and where its log is.
#[derive(Clone)]
pub struct KnownRun {
    /// The run's ID.
    pub id: String,
    /// The path of the log itself, not of the link to it.
    pub log: PathBuf,
    /// Whether the log is a `--log` file, which the user or a later run may have removed or replaced.
    pub is_elsewhere: bool,
}

/// One line of `sandbox lens runs`. The field names are those of its `--json` output.
#[derive(Default, Serialize)]
pub struct Summary {
    /// The run's ID.
    pub run: String,
    /// When the run started.
    pub time: Timestamp,
    /// The command and its arguments.
    pub command: Vec<String>,
    /// The run's workspace, if it had one.
    pub workspace: Option<String>,
    /// Whether the run is still going.
    pub running: bool,
    /// The exit status. A run that is still going, or was killed, has none.
    pub exit: Option<u8>,
    /// How many network and tool calls were allowed.
    pub allowed: u64,
    /// How many network and tool calls were blocked.
    pub blocked: u64,
    /// The path of the log.
    pub log: String,
}

/// Returns the path for a new run's log, and creates its directory. The names sort by `start`.
pub fn new_log_path(
    state: &State,
    id: &str,
    retention: Retention,
    start: Timestamp,
) -> Result<PathBuf, StateError> {
    state::create_private(&state.run_logs())?;
    let start = start.strftime(TIME_IN_NAME);
    Ok(state.run_logs().join(format!("{start}{}-{id}.jsonl", retention.name_suffix())))
}

/// The runs whose logs were given the time `start`.
pub fn filed_under(state: &State, start: Timestamp) -> Vec<KnownRun> {
    let prefix = start.strftime(TIME_IN_NAME).to_string();
    let has_time = |entry: &PathBuf| {
        entry.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(prefix.as_bytes()))
    };
    common::paths::entries(state.run_logs()).filter(has_time).filter_map(run_of_entry).collect()
}

/// Lists the runs, oldest first.
pub fn list(state: &State) -> Result<Vec<KnownRun>, StateError> {
    let directory = state.run_logs();
    let read =
        || fs::read_dir(&directory)?.map(|entry| Ok(entry?.path())).collect::<io::Result<_>>();
    let mut entries: Vec<_> = match read() {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        entries => entries.map_err(state::unusable(&directory))?,
    };
    entries.sort();
    Ok(entries.into_iter().filter_map(run_of_entry).collect())
}

fn run_of_entry(entry: PathBuf) -> Option<KnownRun> {
    let (_, id) = entry.file_name()?.to_str()?.strip_suffix(".jsonl")?.rsplit_once('-')?;
    let (id, target) = (id.to_owned(), fs::read_link(&entry).ok());
    Some(KnownRun { id, is_elsewhere: target.is_some(), log: target.unwrap_or(entry) })
}

/// Finds the one run whose ID starts with `prefix`. Without a prefix, it finds the latest run.
pub fn find(state: &State, prefix: Option<&str>) -> Result<KnownRun, FindError> {
    let mut runs = list(state)?;
    let Some(prefix) = prefix else { return runs.pop().ok_or(FindError::NoRuns) };
    runs.retain(|run| run.id.starts_with(prefix));
    if runs.len() > 1 {
        return Err(FindError::Ambiguous(prefix.into()));
    }
    runs.pop().ok_or_else(|| FindError::NoSuchRun(prefix.into()))
}

/// As [`find`], but returns the path of the run's log, and fails if the log cannot be read.
pub fn find_log(state: &State, prefix: Option<&str>) -> Result<PathBuf, FindError> {
    let run = find(state, prefix)?;
    match open(&run) {
        Ok(_) => Ok(run.log),
        Err(cause) => Err(FindError::UnreadableRun { id: run.id, log: run.log, cause }),
    }
}

/// Finds the latest run that had this workspace. The run of `sandbox login` does not count.
pub fn latest_in(state: &State, workspace: Option<&Path>) -> Result<Option<KnownRun>, StateError> {
    let workspace = workspace.map(|path| path.to_string_lossy().into_owned());
    let had_workspace = |run: &KnownRun| match open(run) {
        Ok((_, Some(Event { body: Body::Run(start), .. }))) => {
            start.workspace == workspace && start.login.is_none()
        }
        _ => false,
    };
    Ok(list(state)?.into_iter().rfind(had_workspace))
}

/// Identifies the run whose log is at `path`. The log may come from another machine.
pub fn from_log_file(state: &State, path: PathBuf) -> Result<KnownRun, FindError> {
    let identify = || -> Result<_, LogError> {
        let log = path.canonicalize()?;
        let first = Reader::new(paths::open(&log, OFlag::O_RDONLY)?).next_line()?;
        // A run that is only just starting has an empty log, but is listed already.
        let listed = list(state)?.into_iter().rfind(|run| run.log == log);
        let id = first.map(|line| line.event.run).or(listed.map(|run| run.id));
        Ok(KnownRun { id: id.ok_or(LogError::NoEvents)?, log, is_elsewhere: true })
    };
    identify().map_err(|cause| FindError::UnreadableFile { path, cause })
}

/// Opens the run's log. Returns its first event, and a reader that is just past that event.
pub fn open(run: &KnownRun) -> Result<(Reader, Option<Event>), LogError> {
    let mut reader = Reader::new(paths::open(&run.log, OFlag::O_RDONLY)?);
    let first = reader.next_line()?.map(|line| line.event);
    if first.as_ref().is_some_and(|event| event.run != run.id) {
        return Err(LogError::Replaced);
    }
    Ok((reader, first))
}

/// Sums a run up. For a run that has ended properly, it reads only the first event and the last.
pub fn summarise(run: &KnownRun) -> Result<Summary, LogError> {
    let (mut reader, first) = open(run)?;
    let Some(Event { time, body: Body::Run(Run { command, workspace, .. }), .. }) = first else {
        return Err(LogError::NotStarted);
    };
    let running = reader.is_live()?;
    let (exit, Counts { allowed, blocked }) = match reader.end_event() {
        Some(Run { exit, calls: Some(calls), .. }) => (exit, calls),
        _ => scan_for_exit_and_calls(&mut reader)?,
    };
    let log = run.log.to_string_lossy().into();
    Ok(Summary {
        run: run.id.clone(),
        time,
        command,
        workspace,
        running,
        exit,
        allowed,
        blocked,
        log,
    })
}

fn scan_for_exit_and_calls(reader: &mut Reader) -> io::Result<(Option<u8>, Counts)> {
    let (mut exit, mut calls) = (None, Counts::default());
    while let Some(header) = reader.next_header()? {
        match (&*header.kind, header.action) {
            ("network" | "tool", Some(action)) => calls.add(action, header.count, header.of),
            ("run", _) if let Body::Run(run) = reader.event(&header)?.body => exit = run.exit,
            _ => {}
        }
    }
    Ok((exit, calls))
}

/// What the user types in front of a network rule, to add the rule to the policy that a run had.
/// `start` is the run's first event.
pub fn allow_command(start: &Run) -> String {
    let default = start.workspace.as_ref().map(|workspace| format!("{workspace}/{POLICY_FILE}"));
    let named = start.policy.as_ref().filter(|file| Some(*file) != default.as_ref());
    allow_command_for(named.map(Path::new), default.is_some())
}

/// As [`allow_command`]. `named` is the policy file, if it is not the workspace's own.
pub fn allow_command_for(named: Option<&Path>, has_workspace: bool) -> String {
    match named {
        Some(file) => shell_words(&["sandbox", "allow", "--policy", &file.to_string_lossy()]),
        None if has_workspace => "sandbox allow".into(),
        None => "sandbox run --allow".into(),
    }
}

/// Removes the logs whose retention is over, and the parts of the trail that are no longer needed.
///
/// Of a `--log` file, only the link is removed. What cannot be removed is left for the next time.
pub fn prune(state: &State) {
    let directory = state.run_logs();
    let entries = fs::read_dir(&directory).into_iter().flatten().flatten();
    let mut names: Vec<_> =
        entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort_unstable();
    // Names sort by the run's start. So once a log was created within its period, no later log with
    // the same period can have expired, and those need no `stat`.
    let mut finished_periods = Vec::new();
    names.retain(|name| {
        let period = match Retention::from_log_name(name) {
            Some(Retention::For(period)) if !finished_periods.contains(&period) => period,
            _ => return true,
        };
        let entry = &directory.join(name);
        let Ok(metadata) = entry.symlink_metadata() else { return true };
        let has_expired = |time: io::Result<SystemTime>| {
            time.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > period))
        };
        if has_expired(metadata.modified()) {
            return is_live(entry) || fs::remove_file(entry).is_err();
        }
        if !has_expired(metadata.created()) {
            finished_periods.push(period);
        }
        true
    });
    trail::prune(state, names.first().map(String::as_str));
}

/// Removes the logs of all runs that have ended. Of a `--log` file, only the link is removed.
pub fn remove_finished(state: &State) -> Result<(), StateError> {
    let directory = state.run_logs();
    let ended = paths::entries(&directory).filter(|entry| !is_live(entry));
    let ended =
        Vec::from_iter(ended.filter_map(|entry| Some((run_of_entry(entry.clone())?.id, entry))));
    // Without this entry, `sandbox lens verify` would report each log as removed by somebody.
    let ids = Vec::from_iter(ended.iter().map(|(id, _)| &**id));
    if !ids.is_empty() {
        trail::note_cleaned(state, &ids);
    }
    ended.iter().try_for_each(|(_, entry)| fs::remove_file(entry).map_err(state::unusable(entry)))
}

/// Whether a run is still writing its log.
pub fn is_under_way(run: &KnownRun) -> bool {
    is_live(&run.log)
}

fn is_live(entry: &Path) -> bool {
    let log = fs::read_link(entry).unwrap_or(entry.into());
    let is_locked = |file: File| Reader::new(file).is_live().unwrap_or(true);
    paths::open(&log, OFlag::O_RDONLY).is_ok_and(is_locked)
}
