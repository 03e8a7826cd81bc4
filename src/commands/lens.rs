//! `sandbox lens`: a run's events, as a table or as JSON.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use lens::table::Table;
use lens::{Action, Body, Event, Line, Network, Outcome, Reader};

use super::runs;
use crate::cli::LensOptions;
use crate::message::{say, shown};
use crate::state::State;

const FOLLOW_INTERVAL: Duration = Duration::from_millis(100);

pub fn dispatch(options: &LensOptions) -> Result<u8> {
    let mut out = BufWriter::new(anstream::stdout().lock());
    if options.run.as_deref() == Some("runs") {
        ensure!(!options.follow, "--follow shows one run: sandbox lens RUN --follow");
        runs::list(&State::locate()?, options, &mut out)?;
    } else {
        let path = options.log.clone().map_or_else(|| find(options.run.as_deref()), Ok)?;
        if options.json {
            print_json(&path, options, &mut out)?
        } else {
            print_table(&path, options, &mut out)?
        }
    }
    out.flush()?;
    Ok(0)
}

pub(super) fn find(wanted: Option<&str>) -> Result<PathBuf> {
    let mut known = State::locate()?.runs()?;
    known.retain(|run| run.id.starts_with(wanted.unwrap_or_default()));
    let run = match (wanted, &known[..]) {
        (None, [.., run]) | (_, [run]) => run,
        (None, _) => bail!("there are no runs yet; start one with: sandbox run -- COMMAND"),
        (Some(id), []) => bail!("no run is called {id}; to list them: sandbox lens runs"),
        (Some(id), _) => bail!("several runs start with {id}; to list them: sandbox lens runs"),
    };
    runs::open(run)
        .with_context(|| format!("cannot read the log of run {}, {}", run.id, shown(&run.log)))?;
    Ok(run.log.clone())
}

/// Calls `show` for each event, and with `None` whenever the end of the file is reached.
pub(super) fn read(
    path: &Path,
    follow: bool,
    mut show: impl FnMut(Option<Line>) -> Result<()>,
) -> Result<()> {
    let context = || format!("cannot read {}", shown(path));
    let mut reader = Reader::new(File::open(path).with_context(context)?);
    loop {
        // Asked first, so that no event is written between the last read and the answer.
        let live = follow && reader.is_live().with_context(context)?;
        while let Some(line) = reader.next_line().with_context(context)? {
            show(Some(line))?;
        }
        show(None)?;
        if !live {
            return Ok(());
        }
        std::thread::sleep(FOLLOW_INTERVAL);
    }
}

fn is_wanted(event: &Event, options: &LensOptions) -> bool {
    !options.blocked || event.body.action() == Some(Action::Blocked)
}

fn print_json(path: &Path, options: &LensOptions, out: &mut impl Write) -> Result<()> {
    read(path, options.follow, |line| match line {
        Some(line) if is_wanted(&line.event, options) => Ok(writeln!(out, "{}", line.json())?),
        Some(_) => Ok(()),
        None => Ok(out.flush()?),
    })
}

fn print_table(path: &Path, options: &LensOptions, out: &mut impl Write) -> Result<()> {
    // A first pass puts each call's result on the call's own row.
    let (mut table, mut outcomes, mut revoked) =
        (Table::default(), HashMap::<u64, Outcome>::new(), HashSet::new());
    let is_file = path.metadata().map_or(true, |file| file.is_file());
    ensure!(is_file, "{} is not a regular file", shown(path));
    read(path, false, |line| {
        let Some(Line { event, .. }) = line.filter(|line| is_wanted(&line.event, options)) else {
            return Ok(());
        };
        table.fit(&event);
        match event.body {
            Body::Result(outcome) => drop(outcomes.insert(outcome.of, outcome)),
            Body::Network(Network { of: Some(seq), .. }) => drop(revoked.insert(seq)),
            _ => {}
        }
        Ok(())
    })?;

    let (mut rows, mut unknown, mut unfinished) = (0, 0, HashMap::new());
    read(path, options.follow, |line| {
        let Some(Line { event, .. }) = line else { return Ok(out.flush()?) };
        unknown += u64::from(matches!(event.body, Body::Other));
        if !is_wanted(&event, options) || revoked.remove(&event.seq) {
            return Ok(());
        }
        let row = match (&event.body, outcomes.remove(&event.seq)) {
            (Body::Result(outcome), _) => unfinished
                .remove(&outcome.of)
                .and_then(|call| table.late_row(&Event { time: event.time, ..call }, outcome)),
            (_, outcome) => {
                if outcome.is_none() && event.body.action() == Some(Action::Allowed) {
                    unfinished.insert(event.seq, event.clone());
                }
                table.row(&event, outcome.as_ref())
            }
        };
        if let Some(row) = row {
            if rows == 0 {
                writeln!(out, "{}", table.headings())?;
            }
            rows += 1;
            writeln!(out, "{row}")?;
        }
        Ok(())
    })?;
    out.flush()?;
    if unknown > 0 {
        say(format!(
            "this version does not know the kind of {unknown} of the events; --json shows them"
        ));
    } else if rows == 0 {
        say(if options.blocked { "nothing was blocked" } else { "the log has no events" });
    }
    Ok(())
}
