//! Finds and opens the logs that a query reads.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use common::state::{State, StateError};
use common::text::escape_path;

use super::filter::Filter;
use crate::event::Event;
use crate::reader::Reader;
use crate::runs;

/// A log cannot be opened, or holds a line that is no event.
#[derive(Debug, thiserror::Error)]
#[error("cannot read {}: {cause}", escape_path(.path))]
pub struct ReadError {
    path: PathBuf,
    cause: io::Error,
}

/// Returns a function for `map_err`, which says that the log at `path` cannot be read.
pub(super) fn unreadable(path: &Path) -> impl FnOnce(io::Error) -> ReadError {
    move |cause| ReadError { path: path.into(), cause }
}

/// Opens a log, which may be a pipe.
pub fn open(path: &Path) -> Result<Reader, ReadError> {
    File::open(path).map(Reader::new).map_err(unreadable(path))
}

/// Calls `visit` for each event of a log.
pub fn each_event(path: &Path, mut visit: impl FnMut(Event)) -> Result<(), ReadError> {
    let mut reader = open(path)?;
    while let Some(line) = reader.next_line().map_err(unreadable(path))? {
        visit(line.event);
    }
    Ok(())
}

/// Returns the logs of all the runs that are kept, oldest first. It leaves out a log that is too old
/// for the filter, and a `--log` file that has since been removed or replaced.
pub fn logs_of_all_runs(state: &State, filter: &Filter) -> Result<Vec<PathBuf>, StateError> {
    let runs = runs::list(state)?.into_iter().filter(|run| !filter.starts_after(&run.log));
    Ok(runs.filter(|run| !run.is_elsewhere || runs::open(run).is_ok()).map(|run| run.log).collect())
}
