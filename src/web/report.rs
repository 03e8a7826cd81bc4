//! `sandbox lens --html`.

use std::fs::{File, Permissions};
use std::io::{self, IsTerminal, Read, Write};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use lens::page::Page;
use nix::fcntl::OFlag;

use super::feed::{Feed, unreadable};
use crate::message::{say, shown};
use crate::paths;
use crate::project::Project;
use crate::state::KnownRun;

pub fn write(run: &KnownRun, file: Option<&Path>) -> Result<()> {
    let file = file.filter(|file| !["-", "/dev/stdout"].map(Path::new).contains(file));
    ensure!(
        file.is_some() || !io::stdout().is_terminal(),
        "a report is for a browser, not a terminal; name a file: sandbox lens --html report.html"
    );
    let batch = Feed::open(run).and_then(|mut feed| feed.batch(u64::MAX, false));
    let Page { html, .. } = Page::report(&batch.with_context(|| unreadable(run))?);
    let Some(file) = file else { return Ok(io::stdout().write_all(html.as_bytes())?) };
    let save = || -> Result<_> {
        // The run may have left a link under the name that its report was going to get.
        let project = Project::find()?;
        let real = project.resolve(&project.absolute(file, &project.directory), &[])?.real;
        ensure!(real != run.log, "it is the log itself: choose another file");
        let file = paths::open(&real, OFlag::O_RDWR | OFlag::O_CREAT)?;
        ensure!(
            is_report_or_empty(&file)?,
            "it is not a sandbox report, so it is left as it is: choose another file"
        );
        // A report shows all that the run did.
        file.set_permissions(Permissions::from_mode(0o600))?;
        file.set_len(0)?;
        Ok(file.write_all_at(html.as_bytes(), 0)?)
    };
    save().with_context(|| format!("cannot write the report to {}", shown(file)))?;
    say(format!("wrote the report of run {} to {}", lens::escape(&run.id), shown(file)));
    Ok(())
}

fn is_report_or_empty(file: &File) -> io::Result<bool> {
    let mut start = Vec::new();
    file.take(4096).read_to_end(&mut start)?;
    let start = String::from_utf8_lossy(&start);
    Ok(start.is_empty()
        || start.starts_with("<!doctype html>")
            && start.contains("\n<title>sandbox lens</title>\n"))
}
