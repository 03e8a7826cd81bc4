//! `sandbox lens runs`: lists the runs whose logs are kept.

use std::io::Write;

use anyhow::Result;
use common::state::State;
use lens::query::{self, Filter};
use lens::runs::Summary;
use lens::table::DIM;

use crate::output::{Format, local_time, print_json, say};

/// Prints a line for each run. With a filter, it lists only the runs that have a matching event.
pub fn list(state: &State, format: Format, filter: &Filter, out: &mut dyn Write) -> Result<()> {
    let runs = query::summaries(state, filter)?;
    if format == Format::Json {
        return print_json(&runs, out);
    } else if runs.is_empty() {
        say("there are no runs to list");
        return Ok(());
    }
    writeln!(out, "{DIM}RUN     STARTED              EXIT     ALLOWED  BLOCKED  COMMAND{DIM:#}")?;
    for Summary { run, time, command, running, exit, allowed, blocked, .. } in runs {
        let time = local_time(time);
        let exit = exit
            .map_or(if running { "running" } else { "killed" }.into(), |status| status.to_string());
        writeln!(
            out,
            "{run:6}  {time}  {exit:7}  {allowed:7}  {blocked:7}  {:.100}",
            common::text::shell_words(&command)
        )?;
    }
    Ok(())
}
