//! `sandbox lens --html`.

use std::io::{self, IsTerminal, Write};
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
        let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_TRUNC;
        Ok(paths::open(&real, flags)?.write_all(html.as_bytes())?)
    };
    save().with_context(|| format!("cannot write the report to {}", shown(file)))?;
    say(format!("wrote the report of run {} to {}", lens::escape(&run.id), shown(file)));
    Ok(())
}
