//! Finds the checkpoints, the run and the paths that a command is about.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use common::text::{escape, truncate_chars};
use policy::Project;
use workspace::checkpoints::{Changes, CheckpointError, History, Run, Selection};

const MAX_TITLE_CHARS: usize = 60;

/// `run` is the ID that the user has typed, if any.
pub fn history(run: Option<&str>) -> Result<History> {
    Ok(History::open(Project::find()?, run, crate::progress::show)?)
}

pub fn run(history: &History, prefix: Option<&str>) -> Result<Run> {
    history.find(prefix).map_err(|error| match error {
        CheckpointError::NoSuchRun(name)
            if Path::new(&name).exists() || name.contains(['/', '.']) =>
        {
            anyhow!("no run is called {}; to name a path, put -- before it", escape(&name))
        }
        error => error.into(),
    })
}

/// Follows "has changed nothing", if something has changed that checkpoints leave out.
pub fn covered(changes: &Changes) -> &'static str {
    if changes.uncovered.is_empty() { "" } else { " that checkpoints keep" }
}

pub fn selection(
    history: &History,
    step: Option<usize>,
    paths: &[PathBuf],
    all: bool,
) -> Result<Selection> {
    let paths = paths.iter().map(|path| history.relative(path)).collect::<Result<_, _>>()?;
    Ok(Selection { step, paths, all })
}

/// Names a run, or a step of it, as in `step 2 of run k3x9ab (claude)`.
pub fn name(run: &Run, step: Option<usize>) -> String {
    let step = step.map(|step| format!("step {step} of ")).unwrap_or_default();
    let place = run.copy().map(|name| format!(" in the copy {name}")).unwrap_or_default();
    format!("{step}run {} ({}){place}", run.id(), truncate_chars(run.title(), MAX_TITLE_CHARS))
}

/// A line that offers `sandbox COMMAND` for the latest earlier run that has changed something.
pub fn earlier_hint(history: &History, run: &Run, command: &str) -> Result<String> {
    let earlier = history.earlier_with_changes(run)?;
    Ok(earlier
        .map(|id| format!("\nfor the last earlier run that changed files: sandbox {command} {id}"))
        .unwrap_or_default())
}
