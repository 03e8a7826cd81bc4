//! Opens a run's log, and closes it.

use std::fs::File;
use std::io::{self, Seek};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use common::paths;
use common::state::{State, StateError};
use common::text::escape_path;
use lens::{Body, Journal, Log, Reader, Run, trail};
use netpolicy::CaBundle;
use nix::fcntl::OFlag;
use policy::{PathError, Policy, Project};
use workspace::View;

use crate::export::{self, Export, ExportError, Exporter, NamedBy, Unsent};

/// Why a run cannot have its log.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum LogError {
    #[error("cannot write the log to {}: {cause}", escape_path(.path))]
    Open { path: PathBuf, cause: LogFileError },
    #[error(
        "cannot write the log to {}: {cause}\nmake room there, or name another file with --log",
        escape_path(.path)
    )]
    FirstEvent { path: PathBuf, cause: io::Error },
    #[error(transparent)]
    State(#[from] StateError),
    #[error(transparent)]
    Export(#[from] ExportError),
}

/// Why a file cannot take a log.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum LogFileError {
    #[error("another run is writing it: choose another file")]
    InUse,
    #[error("it has a hard link, through which a sandbox could change it: remove it first")]
    HardLinked,
    #[error("it is not a sandbox log, so it is left as it is: choose another file")]
    NotALog,
    #[error(transparent)]
    Path(#[from] PathError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Resolves the path of a `--log` file. It must lead through no link that a sandbox could have
/// made.
pub fn locate(project: &Project, view: &View, path: &Path) -> Result<PathBuf, LogError> {
    let found = project.resolve(&project.absolute(path, &project.directory), &view.writable);
    Ok(found.map_err(cannot_open(path))?.real)
}

/// Where a run's log is stored, and its export to an OTLP collector. The events themselves are
/// written through the [`Journal`].
pub struct RunLog {
    path: PathBuf,
    /// The log's entry in the state directory: the log itself, or a link to the `--log` file.
    state_path: PathBuf,
    /// Set until the export starts, if the run has a collector.
    exporter: Option<Exporter>,
    export: Option<Export>,
    has_begun: bool,
}

/// The events of a run that could not be written to its log.
pub struct Unlogged {
    /// How many there are.
    pub count: u64,
    /// Why the first of them could not be written.
    pub cause: String,
}

/// Creates the log of run `id`, in `log_file` or else in the state directory.
pub fn create(
    state: &State,
    policy: &Policy,
    ca_bundle: &CaBundle,
    id: &str,
    log_file: Option<&Path>,
) -> Result<(Log, RunLog), LogError> {
    let _users_files = launcher::UsersFiles::enter();
    let endpoint = export::endpoint(policy.lens.otlp.as_ref())?;
    let named_by = if export::endpoint(None)?.is_some() { NamedBy::User } else { NamedBy::Policy };
    let time =
        policy.mcp_server_run.as_ref().map_or_else(jiff::Timestamp::now, |served| served.log_time);
    let state_path = lens::runs::new_log_path(state, id, policy.lens.keep, time)?;
    let path = log_file.unwrap_or(&state_path);
    let open = || -> Result<_, LogFileError> {
        let mut file = paths::open(path, OFlag::O_RDWR | OFlag::O_CREAT)?;
        if log_file.is_some() {
            clear_earlier_log(&file)?;
            file.rewind()?;
            std::os::unix::fs::symlink(path, &state_path)?;
        }
        Ok(file)
    };
    let file = open().map_err(cannot_open(path))?;
    let exporter = endpoint
        .map(|endpoint| Exporter::new(endpoint, named_by, ca_bundle, file.try_clone()?))
        .transpose()?;
    let log = Log::new(file, id.to_owned()).map_err(cannot_open(path))?;
    let run_log =
        RunLog { path: path.into(), state_path, exporter, export: None, has_begun: false };
    Ok((log.with_max_bytes(policy.lens.max_size()), run_log))
}

impl RunLog {
    /// Writes the first event. If that fails, the log's entry is removed, so that an empty log is
    /// not taken for the latest run.
    pub fn begin(&mut self, journal: &Journal, start: Run) -> Result<(), LogError> {
        journal.record(Body::Run(start)).map(|_| self.has_begun = true).map_err(|cause| {
            let _ = std::fs::remove_file(&self.state_path);
            LogError::FirstEvent { path: self.path.clone(), cause }
        })
    }

    /// Starts the thread that exports the log. Call it after the signals are blocked, so that the
    /// thread inherits the signal mask.
    pub fn start_export(&mut self) -> Result<(), ExportError> {
        self.export = self.exporter.take().map(Exporter::start).transpose()?;
        Ok(())
    }

    /// Writes the last event, and records the log's last hash in the trail. Returns the events that
    /// the log did not take, and those that the collector did not get.
    pub fn close(
        self,
        state: &State,
        journal: &Journal,
        id: &str,
        end: Run,
    ) -> (Option<Unlogged>, Option<Unsent>) {
        if !self.has_begun {
            return (None, None);
        }
        let seal = journal.close(end);
        let events = seal.events;
        trail::seal(state, id, &self.path, seal);
        // A run that failed early has not started its export.
        let export = self.export.or_else(|| self.exporter?.start().ok());
        let unlogged = journal.tally().unlogged.map(|(count, cause)| Unlogged { count, cause });
        (unlogged, export.and_then(|export| export.finish(events)))
    }
}

/// Empties a `--log` file, unless it is in use or holds anything but a log.
fn clear_earlier_log(file: &File) -> Result<(), LogFileError> {
    let mut reader = Reader::new(file.try_clone()?);
    if reader.is_live()? {
        return Err(LogFileError::InUse);
    }
    // A mask hides only the path of `--log`, and no other link to the file.
    if file.metadata()?.nlink() != 1 {
        return Err(LogFileError::HardLinked);
    }
    let is_log = file.metadata()?.len() == 0 || matches!(reader.next_line(), Ok(Some(_)));
    if !is_log {
        return Err(LogFileError::NotALog);
    }
    file.set_permissions(PermissionsExt::from_mode(0o600))?;
    Ok(file.set_len(0)?)
}

/// Returns a function for `map_err`, which says that `path` cannot take the log.
fn cannot_open<E: Into<LogFileError>>(path: &Path) -> impl FnOnce(E) -> LogError {
    move |cause| LogError::Open { path: path.into(), cause: cause.into() }
}
