//! `sandbox ps` and `sandbox stop`, the commands for runs that are under way.

use std::io::Write;

use anyhow::Result;
use common::state::State;
use common::text::{escape, shell_words};
use lens::runs::Summary;
use lens::table::DIM;

use crate::output::{Format, local_time, print_json, say};

pub fn ps(format: Format) -> Result<u8> {
    let runs = runtime::live::list(&State::locate()?)?;
    let mut out = anstream::stdout().lock();
    if format == Format::Json {
        print_json(&runs, &mut out)?;
    } else if runs.is_empty() {
        say("no sandbox is running");
    } else {
        print_table(&runs, &mut out)?;
    }
    Ok(0)
}

pub fn stop(id_prefix: &str) -> Result<u8> {
    let id = runtime::live::stop(&State::locate()?, id_prefix)?;
    say(format!("stopped {id}"));
    Ok(0)
}

fn print_table(runs: &[Summary], out: &mut impl Write) -> Result<()> {
    const HEADING: &str = "WORKSPACE";
    let workspace = |run: &Summary| escape(run.workspace.as_deref().unwrap_or("-"));
    let width =
        runs.iter().map(|run| workspace(run).chars().count()).fold(HEADING.len(), usize::max);
    writeln!(
        out,
        "{DIM}RUN     STARTED              ALLOWED  BLOCKED  {HEADING:width$}  COMMAND{DIM:#}"
    )?;
    for summary @ Summary { run, time, command, allowed, blocked, .. } in runs {
        let (time, workspace, command) =
            (local_time(*time), workspace(summary), shell_words(command));
        writeln!(
            out,
            "{run:6}  {time}  {allowed:7}  {blocked:7}  {workspace:width$}  {command:.100}"
        )?;
    }
    Ok(())
}
