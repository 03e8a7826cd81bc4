//! `sandbox lens --html`: a run's report as one HTML file.

use std::fs::{File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use common::paths;
use common::text::escape_path;
use lens::runs::KnownRun;
use nix::fcntl::OFlag;
use policy::Project;

use super::feed::{Feed, unreadable};

/// Returns one self-contained page that shows a run.
pub fn report_html(run: &KnownRun) -> Result<String> {
    let batch = Feed::open(run).and_then(|mut feed| feed.batch(u64::MAX, false));
    Ok(crate::pages::report(&batch.with_context(|| unreadable(run))?).html)
}

/// Writes a run's report to `file`. It replaces an earlier report, and no other file.
pub fn save_report(run: &KnownRun, file: &Path) -> Result<()> {
    let html = report_html(run)?;
    let save = || -> Result<_> {
        // The agent may have left a symbolic link at this path, to make us overwrite another file.
        let project = Project::find()?;
        let real = project.resolve(&project.absolute(file, &project.directory), &[])?.real;
        ensure!(real != run.log, "it is the log itself: choose another file");
        let file = paths::open(&real, OFlag::O_RDWR | OFlag::O_CREAT)?;
        ensure!(
            is_report_or_empty(&file)?,
            "it is not a sandbox report, so it is left as it is: choose another file"
        );
        // A report shows all that the run did, so only the user may read it.
        file.set_permissions(Permissions::from_mode(0o600))?;
        file.set_len(0)?;
        Ok(file.write_all_at(html.as_bytes(), 0)?)
    };
    save().with_context(|| format!("cannot write the report to {}", escape_path(file)))
}

fn is_report_or_empty(file: &File) -> io::Result<bool> {
    let mut start = Vec::new();
    file.take(4096).read_to_end(&mut start)?;
    let start = String::from_utf8_lossy(&start);
    Ok(start.is_empty()
        || start.starts_with("<!doctype html>")
            && start.contains("\n<title>sandbox lens</title>\n"))
}
