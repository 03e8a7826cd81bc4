//! Commands for the runs that are under way.

use std::io::Write;

use anyhow::{Context, Result, bail};
use common::control::{self, LiveRun};
use common::state::State;
use jiff::tz::TimeZone;
use lens::runs::{self, Summary};
use lens::table::DIM;

use crate::output::say;

pub fn ps(json: bool) -> Result<u8> {
    let state = State::locate()?;
    let ids = control::live_ids(&state)?;
    let live = runs::list(&state)?.into_iter().filter(|run| ids.contains(&run.id));
    // A run goes on when its --log file is removed.
    let unknown = |id: &str| Summary { run: id.into(), running: true, ..Summary::default() };
    let live: Vec<_> =
        live.map(|run| runs::summarise(&run).unwrap_or_else(|_| unknown(&run.id))).collect();
    let mut out = anstream::stdout().lock();
    if json {
        crate::output::print_json(&live, &mut out)?;
    } else if live.is_empty() {
        say("no sandbox is running");
    } else {
        let place = |run: &Summary| common::text::escape(run.workspace.as_deref().unwrap_or("-"));
        let width = live.iter().map(|run| place(run).chars().count()).fold(9, usize::max);
        writeln!(
            out,
            "{DIM}RUN     STARTED              ALLOWED  BLOCKED  {:width$}  COMMAND{DIM:#}",
            "WORKSPACE"
        )?;
        for summary @ Summary { run, time, command, allowed, blocked, .. } in &live {
            let time = TimeZone::system().to_datetime(*time).strftime("%Y-%m-%d %H:%M:%S");
            let (place, command) = (place(summary), common::text::shell_words(command));
            writeln!(
                out,
                "{run:6}  {time}  {allowed:7}  {blocked:7}  {place:width$}  {command:.100}"
            )?;
        }
    }
    Ok(0)
}

pub fn stop(start: &str) -> Result<u8> {
    let state = State::locate()?;
    let mut ids = control::live_ids(&state)?;
    ids.retain(|id| !start.is_empty() && id.starts_with(start));
    let id = match &ids[..] {
        [id] => id,
        [] => bail!(
            "no running sandbox has an id that starts with {start:?}; `sandbox ps` lists them"
        ),
        _ => bail!("{start:?} could be any of {}: give more of the id", ids.join(", ")),
    };
    LiveRun::reach(&state, id).with_context(|| format!("cannot reach run {id}"))?.stop()?;
    say(format!("stopped {id}"));
    Ok(0)
}
