//! `sandbox lens --html`: a run's report as one HTML file.

use std::fs::{File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};

use common::paths;
use common::text::escape_path;
use lens::runs::KnownRun;
use nix::fcntl::OFlag;
use policy::{PathError, Project, ProjectError};

use super::feed::{Feed, UnreadableLog};

/// Why a report was not saved.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum ReportError {
    #[error("cannot write the report to {}: {cause}", escape_path(.file))]
    Write { file: PathBuf, cause: ReportFileError },
    #[error(transparent)]
    Log(#[from] UnreadableLog),
}

/// Why a file cannot take a report.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum ReportFileError {
    #[error("it is the log itself: choose another file")]
    IsTheLog,
    #[error("it is not a sandbox report, so it is left as it is: choose another file")]
    NotAReport,
    #[error(transparent)]
    Project(#[from] ProjectError),
    #[error(transparent)]
    Path(#[from] PathError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Returns one self-contained page that shows a run.
pub fn report_html(run: &KnownRun) -> Result<String, UnreadableLog> {
    let batch = Feed::open(run).and_then(|mut feed| feed.batch(u64::MAX, false));
    Ok(crate::pages::report(&batch.map_err(|cause| UnreadableLog::new(run, cause))?).html)
}

/// Writes a run's report to `file`. It replaces an earlier report, and no other file.
pub fn save_report(run: &KnownRun, file: &Path) -> Result<(), ReportError> {
    let html = report_html(run)?;
    write_report(&html, run, file).map_err(|cause| ReportError::Write { file: file.into(), cause })
}

fn write_report(html: &str, run: &KnownRun, file: &Path) -> Result<(), ReportFileError> {
    // The agent may have left a symbolic link at this path, to make us overwrite another file.
    let project = Project::find()?;
    let real = project.resolve(&project.absolute(file, &project.directory), &[])?.real;
    if real == run.log {
        return Err(ReportFileError::IsTheLog);
    }
    let file = paths::open(&real, OFlag::O_RDWR | OFlag::O_CREAT)?;
    if !is_report_or_empty(&file)? {
        return Err(ReportFileError::NotAReport);
    }
    // A report shows all that the run did, so only the user may read it.
    file.set_permissions(Permissions::from_mode(0o600))?;
    file.set_len(0)?;
    Ok(file.write_all_at(html.as_bytes(), 0)?)
}

fn is_report_or_empty(file: &File) -> io::Result<bool> {
    let mut start = Vec::new();
    file.take(4096).read_to_end(&mut start)?;
    let start = String::from_utf8_lossy(&start);
    Ok(start.is_empty()
        || start.starts_with("<!doctype html>")
            && start.contains("\n<title>sandbox lens</title>\n"))
}
