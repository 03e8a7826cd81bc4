//! `sandbox lens`: finds the logs, and picks the view.

mod filter;
mod overview;
mod select;
mod timeline;
mod tree;
mod verify;

use std::fs::File;
use std::io::{BufWriter, Write, stdout};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use lens::{Line, Reader, Run};
use proxy::Endpoint;

use super::runs;
use crate::cli::LensOptions;
use crate::export::Exporter;
use crate::message::{plural, say, shown};
use crate::project::{POLICY_FILE, Project};
use crate::state::{KnownRun, State};
pub use filter::Filter;
pub use select::{Pick, select};

pub fn dispatch(options: &LensOptions) -> Result<u8> {
    let filter = Filter::new(&options.filters)?;
    let is_one_view = options.follow || options.summary || options.tree || options.otlp.is_some();
    match (options.run.as_deref(), options.verified.as_deref()) {
        (Some("verify"), run) => {
            let is_plain = !(is_one_view || options.json) && filter.is_empty();
            ensure!(
                is_plain,
                "verify checks whole logs, and takes only RUN, --log, --all and --hash"
            );
            return verify::verify(run, options);
        }
        (_, Some(_)) => bail!("name one run, or take them all with --all"),
        _ if options.hash.is_some() => bail!("--hash belongs to: sandbox lens verify"),
        (Some("runs"), _) => {
            ensure!(
                !is_one_view && options.log.is_none(),
                "that shows one run: sandbox lens RUN, with the same flags"
            );
            return styled(|out| runs::list(&State::locate()?, options.json, &filter, out));
        }
        (Some(_), _) => {
            ensure!(!options.all && options.log.is_none(), "give one of RUN, --log and --all")
        }
        _ => {}
    }
    let logs = match &options.log {
        Some(log) => vec![log.clone()],
        None if options.all => all(&filter)?,
        None => vec![find(options.run.as_deref())?],
    };
    if let Some(endpoint) = &options.otlp {
        ensure!(filter.is_empty(), "--otlp sends whole runs, and takes no filter");
        export(&logs, endpoint)
    } else if options.summary {
        styled(|out| overview::print(&logs, &filter, options.json, out))
    } else if options.tree {
        styled(|out| tree::print(&logs, &filter, out))
    } else {
        let mut out = BufWriter::with_capacity(64 << 10, stdout().lock());
        timeline::print(&logs, &filter, options, &mut out).map(|()| 0)
    }
}

pub fn find(wanted: Option<&str>) -> Result<PathBuf> {
    let run = known(wanted)?;
    runs::open(&run)
        .with_context(|| format!("cannot read the log of run {}, {}", run.id, shown(&run.log)))?;
    Ok(run.log)
}

/// Calls `show` for each event.
pub(super) fn read(path: &Path, mut show: impl FnMut(Line)) -> Result<()> {
    let mut reader = open(path)?;
    while let Some(line) = reader.next_line().with_context(|| unreadable(path))? {
        show(line);
    }
    Ok(())
}

/// What to type in front of a rule, to add it to the policy that a run had.
pub(super) fn allow_command(start: &Run) -> String {
    let usual = start.workspace.as_ref().map(|top| format!("{top}/{POLICY_FILE}"));
    let named = start.policy.as_ref().filter(|file| Some(*file) != usual.as_ref());
    crate::run::allow_command_for(named.map(Path::new), usual.is_some())
}

fn known(wanted: Option<&str>) -> Result<KnownRun> {
    let mut known = State::locate()?.runs()?;
    known.retain(|run| run.id.starts_with(wanted.unwrap_or_default()));
    match (wanted, known.pop(), known.is_empty()) {
        (None, Some(run), _) | (_, Some(run), true) => Ok(run),
        (None, ..) => bail!("there are no runs yet; start one with: sandbox run -- COMMAND"),
        (Some(id), None, _) => bail!("no run is called {id}; to list them: sandbox lens runs"),
        (Some(id), ..) => bail!("several runs start with {id}; to list them: sandbox lens runs"),
    }
}

/// A run whose `--log` file has been removed or replaced since has nothing left to show.
fn all(filter: &Filter) -> Result<Vec<PathBuf>> {
    let runs = State::locate()?.runs()?.into_iter();
    let runs = runs.filter(|run| !filter.is_after(&run.log));
    Ok(runs.filter(|run| !run.is_elsewhere || runs::open(run).is_ok()).map(|run| run.log).collect())
}

fn open(path: &Path) -> Result<Reader> {
    File::open(path).map(Reader::new).with_context(|| unreadable(path))
}

fn unreadable(path: &Path) -> String {
    format!("cannot read {}", shown(path))
}

/// Keeps the styles only for a terminal that wants them.
fn styled(print: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<u8> {
    let mut out = BufWriter::new(anstream::stdout().lock());
    print(&mut out)?;
    Ok(out.flush().map(|()| 0)?)
}

fn export(logs: &[PathBuf], endpoint: &Endpoint) -> Result<u8> {
    let roots = crate::run::host_roots(&Project::find()?, &[])?;
    let mut sent = 0;
    for log in logs {
        let file = File::open(log).with_context(|| unreadable(log))?;
        let mut exporter = Exporter::new(endpoint.clone(), true, &roots, file)?;
        sent += exporter
            .send_all()
            .with_context(|| format!("cannot send all of {} to {endpoint}", shown(log)))?;
    }
    say(format!("sent {} to {endpoint}", plural(sent, "event")));
    Ok(0)
}
