//! Opens a run's log, and closes it.

use std::fs::File;
use std::io::Seek;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use common::paths;
use common::state::State;
use common::text::shown;
use lens::{Body, Journal, Log, Reader, Run, trail};
use netpolicy::CaBundle;
use nix::fcntl::OFlag;
use policy::{Policy, Project};
use workspace::View;

use crate::export::{self, Export, Exporter, Unsent};

/// The real path of a `--log` file.
pub fn locate(project: &Project, view: &View, path: &Path) -> Result<PathBuf> {
    let found = project.resolve(&project.absolute(path, &project.directory), &view.writable);
    Ok(found.with_context(|| unusable(path))?.real)
}

/// Where a log lies, and who else gets it.
pub struct Record {
    path: PathBuf,
    /// In the state: the log itself, or a link to it.
    entry: PathBuf,
    exporter: Option<Exporter>,
    export: Option<Export>,
    has_begun: bool,
}

pub fn create(
    state: &State,
    policy: &Policy,
    ca_bundle: &CaBundle,
    id: &str,
    chosen: Option<&Path>,
) -> Result<(Log, Record)> {
    let endpoint = export::endpoint(policy.lens.otlp.as_ref())?;
    let is_users = export::endpoint(None)?.is_some();
    let time = policy.served.as_ref().map_or_else(jiff::Timestamp::now, |own| own.filed);
    let entry = lens::runs::new_log_path(state, id, policy.lens.keep, time)?;
    let path = chosen.unwrap_or(&entry);
    let open = || -> Result<_> {
        let mut file = paths::open(path, OFlag::O_RDWR | OFlag::O_CREAT)?;
        if chosen.is_some() {
            clear_earlier_log(&file)?;
            file.rewind()?;
            std::os::unix::fs::symlink(path, &entry)?;
        }
        Ok(file)
    };
    let file = open().with_context(|| unusable(path))?;
    let exporter = endpoint
        .map(|own| Exporter::new(own, is_users, ca_bundle, file.try_clone()?))
        .transpose()?;
    let log = Log::new(file, id.to_owned()).with_context(|| unusable(path))?;
    let record = Record { path: path.into(), entry, exporter, export: None, has_begun: false };
    Ok((log.with_cap(policy.lens.max_size()), record))
}

impl Record {
    /// Writes the first event. Without that, the log must not pass for the latest run's.
    pub fn begin(&mut self, journal: &Journal, start: Run) -> Result<()> {
        journal.record(Body::Run(start)).map(|_| self.has_begun = true).map_err(|error| {
            let _ = std::fs::remove_file(&self.entry);
            anyhow!(
                "{}: {error}\nmake room there, or name another file with --log",
                unusable(&self.path)
            )
        })
    }

    /// The thread inherits the blocked signals.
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
    ) -> (Option<(u64, String)>, Option<Unsent>) {
        if !self.has_begun {
            return (None, None);
        }
        let seal = journal.close(end);
        let events = seal.events;
        trail::seal(state, id, &self.path, seal);
        // A run that failed early has not started its export.
        let export = self.export.or_else(|| self.exporter?.start().ok());
        (journal.tally().unlogged, export.and_then(|export| export.finish(events)))
    }
}

fn clear_earlier_log(file: &File) -> Result<()> {
    let mut reader = Reader::new(file.try_clone()?);
    ensure!(!reader.is_live()?, "another run is writing it: choose another file");
    // Only the name that we were given is hidden.
    ensure!(
        file.metadata()?.nlink() == 1,
        "it has a hard link, through which a sandbox could change it: remove it first"
    );
    let is_log = file.metadata()?.len() == 0 || matches!(reader.next_line(), Ok(Some(_)));
    ensure!(is_log, "it is not a sandbox log, so it is left as it is: choose another file");
    file.set_permissions(PermissionsExt::from_mode(0o600))?;
    Ok(file.set_len(0)?)
}

fn unusable(path: &Path) -> String {
    format!("cannot write the log to {}", shown(path))
}
