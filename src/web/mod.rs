//! `sandbox lens --web` and `--html`.

mod allow;
mod approvals;
mod feed;
mod report;
mod server;

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use lens::Reader;
use nix::fcntl::OFlag;

use crate::cli::LensOptions;
use crate::commands::lens::find;
use crate::message::shown;
use crate::paths;
use crate::state::{KnownRun, State};

pub fn dispatch(options: &LensOptions) -> Result<u8> {
    let (state, wanted) = (State::locate()?, options.run.as_deref());
    ensure!(wanted.is_none() || options.log.is_none(), "give one of RUN and --log");
    let run = || chosen(&state, options.log.clone().map_or_else(|| find(wanted), Ok)?);
    if let Some(file) = &options.page.html {
        ensure!(wanted != Some("runs"), "--html shows one run: sandbox lens RUN --html FILE");
        let is_run = |file: &&PathBuf| {
            state.runs().is_ok_and(|runs| runs.iter().any(|run| file.as_os_str() == &*run.id))
        };
        if let Some(id) = file.as_ref().filter(is_run).map(|file| shown(file)) {
            bail!("{id} is a run, and --html takes a file: sandbox lens {id} --html report.html");
        }
        report::write(&run()?, file.as_deref())?;
    } else {
        let has_none = wanted.is_none() && options.log.is_none() && state.runs()?.is_empty();
        let first = (wanted != Some("runs") && !has_none).then(run).transpose()?;
        server::serve(state, first, options.page.port)?;
    }
    Ok(0)
}

/// The run whose log is at `path`.
fn chosen(state: &State, path: PathBuf) -> Result<KnownRun> {
    let read = || -> Result<_> {
        let log = path.canonicalize()?;
        let first = Reader::new(paths::open(&log, OFlag::O_RDONLY)?).next_line()?;
        let starting = state.runs()?.into_iter().rfind(|run| run.log == log);
        let id = first.map(|line| line.event.run).or(starting.map(|run| run.id));
        Ok(KnownRun { id: id.context("it has no events")?, log, is_elsewhere: true })
    };
    read().with_context(|| format!("cannot read {}", shown(&path)))
}
