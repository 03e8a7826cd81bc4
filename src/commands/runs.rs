//! `sandbox lens runs`.

use std::io::Write;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use lens::table::DIM;
use lens::{Action, Body, Event, Phase, Reader};
use nix::fcntl::OFlag;
use serde::Serialize;

use crate::cli::LensOptions;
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

pub fn list(state: &State, options: &LensOptions, out: &mut impl Write) -> Result<()> {
    // A run whose --log file has been removed or replaced since has nothing left to show.
    let runs = state.runs()?.into_iter().filter_map(|run| summarise(&run).ok());
    let runs: Vec<_> = runs.filter(|run| !options.blocked || run.blocked > 0).collect();
    if options.json {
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

pub fn print_json(runs: &[Summary], out: &mut impl Write) -> Result<()> {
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
    let (mut reader, mut next) = open(run)?;
    ensure!(next.is_some(), "it has not started yet");
    let (log, running) = (run.log.to_string_lossy().into(), reader.is_live()?);
    let mut summary = Summary { run: run.id.clone(), log, running, ..Summary::default() };
    while let Some(event) = next {
        match event.body {
            Body::Run(run) if run.phase == Phase::End => summary.exit = run.exit,
            Body::Run(run) if run.phase == Phase::Start => {
                (summary.time, summary.command, summary.workspace) =
                    (event.time, run.command, run.workspace)
            }
            Body::Network(call) if call.action == Action::Allowed => summary.allowed += 1,
            Body::Network(call) => {
                summary.blocked += call.count.unwrap_or(1);
                summary.allowed = summary.allowed.saturating_sub(call.of.is_some().into());
            }
            _ => {}
        }
        next = reader.next_line()?.map(|line| line.event);
    }
    Ok(summary)
}
