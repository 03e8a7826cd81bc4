//! `sandbox lens runs`.

use std::io::Write;

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use lens::table::DIM;
use lens::{Body, Counts, Event, Reader, Run};
use nix::fcntl::OFlag;
use serde::Serialize;

use super::lens::{Filter, Pick, select};
use crate::message::say;
use crate::paths;
use crate::state::{KnownRun, State};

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

/// With a filter, it lists the runs that have a matching event.
pub fn list(state: &State, as_json: bool, filter: &Filter, out: &mut dyn Write) -> Result<()> {
    let has_match = |run: &KnownRun| {
        let mut found = false;
        let look = |pick: Option<Pick<'_>>| {
            found |= pick.is_some_and(|pick| pick.is_match || pick.late_call.is_some());
            ensure!(!found, "the rest need not be read");
            Ok(())
        };
        filter.is_empty()
            || !filter.is_after(&run.log)
                && select(&run.log, filter, None, false, look).is_err()
                && found
    };
    // A run whose --log file has been removed or replaced since has nothing left to show.
    let runs = state
        .runs()?
        .into_iter()
        .filter_map(|run| summarise(&run).ok().filter(|_| has_match(&run)));
    let runs: Vec<_> = runs.collect();
    if as_json {
        return print_json(&runs, out);
    } else if runs.is_empty() {
        say("there are no runs to list");
        return Ok(());
    }
    writeln!(out, "{DIM}RUN     STARTED              EXIT     ALLOWED  BLOCKED  COMMAND{DIM:#}")?;
    let zone = TimeZone::system();
    for Summary { run, time, command, running, exit, allowed, blocked, .. } in runs {
        let time = zone.to_datetime(time).strftime("%Y-%m-%d %H:%M:%S");
        let exit = exit
            .map_or(if running { "running" } else { "killed" }.into(), |status| status.to_string());
        writeln!(
            out,
            "{run:6}  {time}  {exit:7}  {allowed:7}  {blocked:7}  {:.100}",
            lens::shell_words(&command)
        )?;
    }
    Ok(())
}

pub fn print_json(runs: &[impl Serialize], out: &mut dyn Write) -> Result<()> {
    runs.iter().try_for_each(|run| {
        Ok(writeln!(out, "{}", lens::json_for_terminals(&serde_json::to_string(run)?))?)
    })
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
