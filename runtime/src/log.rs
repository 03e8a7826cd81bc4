//! Opens a run's log, and closes it.

use std::fs::File;
use std::io::Seek;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use common::paths;
use common::state::State;
use common::text::escape_path;
use lens::{Body, Journal, Log, Reader, Run, trail};
use netpolicy::CaBundle;
use nix::fcntl::OFlag;
use policy::{Policy, Project};
use workspace::View;

use crate::export::{self, Export, Exporter, NamedBy, Unsent};

/// Resolves the path of a `--log` file. It must lead through no link that a sandbox could have
/// made.
pub fn locate(project: &Project, view: &View, path: &Path) -> Result<PathBuf> {
    let found = project.resolve(&project.absolute(path, &project.directory), &view.writable);
    Ok(found.with_context(|| cannot_write(path))?.real)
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
) -> Result<(Log, RunLog)> {
    let endpoint = export::endpoint(policy.lens.otlp.as_ref())?;
    let named_by = if export::endpoint(None)?.is_some() { NamedBy::User } else { NamedBy::Policy };
    let time =
        policy.mcp_server_run.as_ref().map_or_else(jiff::Timestamp::now, |served| served.filed);
    let state_path = lens::runs::new_log_path(state, id, policy.lens.keep, time)?;
    let path = log_file.unwrap_or(&state_path);
    let open = || -> Result<_> {
        let mut file = paths::open(path, OFlag::O_RDWR | OFlag::O_CREAT)?;
        if log_file.is_some() {
            clear_earlier_log(&file)?;
            file.rewind()?;
            std::os::unix::fs::symlink(path, &state_path)?;
        }
        Ok(file)
    };
    let file = open().with_context(|| cannot_write(path))?;
    let exporter = endpoint
        .map(|endpoint| Exporter::new(endpoint, named_by, ca_bundle, file.try_clone()?))
        .transpose()?;
    let log = Log::new(file, id.to_owned()).with_context(|| cannot_write(path))?;
    let run_log =
        RunLog { path: path.into(), state_path, exporter, export: None, has_begun: false };
    Ok((log.with_max_bytes(policy.lens.max_size()), run_log))
}

impl RunLog {
    /// Writes the first event. If that fails, the log's entry is removed, so that an empty log is
    /// not taken for the latest run.
    pub fn begin(&mut self, journal: &Journal, start: Run) -> Result<()> {
        journal.record(Body::Run(start)).map(|_| self.has_begun = true).map_err(|error| {
            let _ = std::fs::remove_file(&self.state_path);
            anyhow!(
                "{}: {error}\nmake room there, or name another file with --log",
                cannot_write(&self.path)
            )
        })
    }

    /// Starts the thread that exports the log. Call it after the signals are blocked, so that the
    /// thread inherits that.
    pub fn start_export(&mut self) -> Result<()> {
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
fn clear_earlier_log(file: &File) -> Result<()> {
    let mut reader = Reader::new(file.try_clone()?);
    ensure!(!reader.is_live()?, "another run is writing it: choose another file");
    // A mask hides only the path that we were given, and no other link to the file.
    ensure!(
        file.metadata()?.nlink() == 1,
        "it has a hard link, through which a sandbox could change it: remove it first"
    );
    let is_log = file.metadata()?.len() == 0 || matches!(reader.next_line(), Ok(Some(_)));
    ensure!(is_log, "it is not a sandbox log, so it is left as it is: choose another file");
    file.set_permissions(PermissionsExt::from_mode(0o600))?;
    Ok(file.set_len(0)?)
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write the log to {}", escape_path(path))
}
