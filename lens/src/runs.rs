//! The runs that this machine keeps a log of, in `runs/` in the state directory.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};
use common::state::{self, State};
use common::text::shown;
use common::{POLICY_FILE, paths};
use jiff::Timestamp;
use nix::fcntl::OFlag;
use serde::Serialize;

use crate::event::{Body, Counts, Event, Run};
use crate::reader::Reader;
use crate::retention::Retention;

/// An entry of `runs/`.
#[derive(Clone)]
pub struct KnownRun {
    pub id: String,
    pub log: PathBuf,
    /// Whether the log is a `--log` file.
    pub is_elsewhere: bool,
}

#[derive(Default, Serialize)]
pub struct Summary {
    pub run: String,
    pub time: Timestamp,
    pub command: Vec<String>,
    pub workspace: Option<String>,
    pub running: bool,
    pub exit: Option<u8>,
    pub allowed: u64,
    pub blocked: u64,
    pub log: String,
}

/// Returns the path for a new run's log. Names sort by the time of the start.
pub fn new_log_path(state: &State, id: &str, keep: Retention, time: Timestamp) -> Result<PathBuf> {
    state::create_private(&state.run_logs())?;
    let time = time.strftime("%Y%m%dT%H%M%S%.6fZ");
    Ok(state.run_logs().join(format!("{time}{}-{id}.jsonl", keep.suffix())))
}

/// Lists the runs, oldest first.
pub fn list(state: &State) -> Result<Vec<KnownRun>> {
    let directory = state.run_logs();
    let list =
        || fs::read_dir(&directory)?.map(|entry| Ok(entry?.path())).collect::<io::Result<_>>();
    let mut logs: Vec<_> = match list() {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        logs => logs.map_err(state::unusable(&directory))?,
    };
    logs.sort();
    let run = |entry: PathBuf| {
        let id =
            entry.file_name()?.to_str()?.strip_suffix(".jsonl")?.rsplit_once('-')?.1.to_owned();
        let target = fs::read_link(&entry).ok();
        Some(KnownRun { id, is_elsewhere: target.is_some(), log: target.unwrap_or(entry) })
    };
    Ok(logs.into_iter().filter_map(run).collect())
}

/// Finds the run whose ID starts with `wanted`, or the latest run.
pub fn find(state: &State, wanted: Option<&str>) -> Result<KnownRun> {
    let mut known = list(state)?;
    known.retain(|run| run.id.starts_with(wanted.unwrap_or_default()));
    match (wanted, known.pop(), known.is_empty()) {
        (None, Some(run), _) | (_, Some(run), true) => Ok(run),
        (None, ..) => bail!("there are no runs yet; start one with: sandbox run -- COMMAND"),
        (Some(id), None, _) => bail!("no run is called {id}; to list them: sandbox lens runs"),
        (Some(id), ..) => bail!("several runs start with {id}; to list them: sandbox lens runs"),
    }
}

/// As [`find`], but returns the run's log, and fails if that cannot be read.
pub fn find_log(state: &State, wanted: Option<&str>) -> Result<PathBuf> {
    let run = find(state, wanted)?;
    open(&run)
        .with_context(|| format!("cannot read the log of run {}, {}", run.id, shown(&run.log)))?;
    Ok(run.log)
}

/// Finds the latest run that had this workspace.
pub fn latest_in(state: &State, workspace: Option<&Path>) -> Result<Option<KnownRun>> {
    let here = workspace.map(|path| path.to_string_lossy().into_owned());
    let is_here = |run: &_| {
        let start = open(run).ok().and_then(|(_, first)| first).map(|event| event.body);
        matches!(start, Some(Body::Run(start)) if start.workspace == here)
    };
    Ok(list(state)?.into_iter().rfind(is_here))
}

/// Identifies the run whose log is at `path`. The log may come from another machine.
pub fn with_log(state: &State, path: PathBuf) -> Result<KnownRun> {
    let read = || -> Result<_> {
        let log = path.canonicalize()?;
        let first = Reader::new(paths::open(&log, OFlag::O_RDONLY)?).next_line()?;
        let starting = list(state)?.into_iter().rfind(|run| run.log == log);
        let id = first.map(|line| line.event.run).or(starting.map(|run| run.id));
        Ok(KnownRun { id: id.context("it has no events")?, log, is_elsewhere: true })
    };
    read().with_context(|| format!("cannot read {}", shown(&path)))
}

/// A reader of the run's log, and its first event.
pub fn open(run: &KnownRun) -> Result<(Reader, Option<Event>)> {
    let mut reader = Reader::new(paths::open(&run.log, OFlag::O_RDONLY)?);
    let first = reader.next_line()?.map(|line| line.event);
    ensure!(first.as_ref().is_none_or(|event| event.run == run.id), "a later run has replaced it");
    Ok((reader, first))
}

pub fn summarise(run: &KnownRun) -> Result<Summary> {
    let (mut reader, first) = open(run)?;
    let Some(Event { time, body: Body::Run(Run { command, workspace, .. }), .. }) = first else {
        bail!("it has not started yet");
    };
    let (log, running, ending) =
        (run.log.to_string_lossy().into(), reader.is_live()?, reader.ending());
    let (mut exit, counted) = ending.map_or((None, None), |end| (end.exit, end.calls));
    let mut calls = counted.unwrap_or_default();
    while counted.is_none()
        && let Some(glance) = reader.next_glance()?
    {
        match (&*glance.kind, glance.action) {
            ("network" | "tool", Some(action)) => calls.add(action, glance.count, glance.of),
            ("run", _) if let Body::Run(run) = reader.event(&glance)?.body => exit = run.exit,
            _ => {}
        }
    }
    let Counts { allowed, blocked } = calls;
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

/// What to type in front of a rule, to add it to the policy that a run had.
pub fn allow_command(start: &Run) -> String {
    let usual = start.workspace.as_ref().map(|top| format!("{top}/{POLICY_FILE}"));
    let named = start.policy.as_ref().filter(|file| Some(*file) != usual.as_ref());
    allow_command_for(named.map(Path::new), usual.is_some())
}

/// The same, from a policy file that was named, if there is one.
pub fn allow_command_for(named: Option<&Path>, has_workspace: bool) -> String {
    match named {
        Some(file) => {
            common::text::shell_words(&["sandbox", "allow", "--policy", &file.to_string_lossy()])
        }
        None if has_workspace => "sandbox allow".into(),
        None => "sandbox run --allow".into(),
    }
}

/// Of a `--log` file, only the link to it is removed. What cannot be removed is left for next time.
pub fn prune(state: &State) {
    let directory = state.run_logs();
    let entries = fs::read_dir(&directory).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.filter_map(|own| own.file_name().into_string().ok()).collect();
    names.sort_unstable();
    let mut unexpired = Vec::new();
    names.retain(|name| {
        let Some(Retention::For(term)) = Retention::of(name).filter(|own| !unexpired.contains(own))
        else {
            return true;
        };
        let entry = &directory.join(name);
        let Ok(file) = entry.symlink_metadata() else { return true };
        let is_past = |time: io::Result<SystemTime>| {
            time.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > term))
        };
        if is_past(file.modified()) {
            return is_live(entry) || fs::remove_file(entry).is_err();
        }
        // Names sort by the start, so the later logs with this term need no look.
        unexpired.extend((!is_past(file.created())).then_some(Retention::For(term)));
        true
    });
    crate::trail::prune(state, names.first().map(String::as_str));
}

fn is_live(entry: &Path) -> bool {
    let log = fs::read_link(entry).unwrap_or(entry.into());
    let is_locked = |file: File| Reader::new(file).is_live().unwrap_or(true);
    paths::open(&log, OFlag::O_RDONLY).is_ok_and(is_locked)
}
