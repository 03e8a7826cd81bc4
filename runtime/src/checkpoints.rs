//! Sets up a run's checkpoints and its private copy. `workspace::checkpoints` does the work.

use std::path::Path;
use std::sync::Arc;

use approvals::RunContext;
use launcher::FileSystem;
use policy::{Project, ProjectError, RunSpec, SpecError};
use workspace::View;
use workspace::checkpoints::{
    CheckpointError, Checkpointer, CopyInUse, Places, Settings, prepare_copy,
};

use crate::request::{Notice, RunRequest};

/// A run was stopped, because a checkpoint could not be made.
#[derive(Debug, thiserror::Error)]
#[error(
    "stopped the run{}, as no checkpoint can be made: {cause}\nto run with no undo, add --no-checkpoints",
    if *.has_written { "" } else { " before it changed anything" }
)]
pub struct Stopped {
    cause: Arc<CheckpointError>,
    has_written: bool,
}

/// Why a run cannot have its private copy.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum CopyError {
    #[error("cannot make the copy: {0}")]
    Checkpoint(CheckpointError),
    #[error(transparent)]
    Project(#[from] ProjectError),
    #[error(transparent)]
    Spec(#[from] SpecError),
    #[error(transparent)]
    Launcher(#[from] launcher::Error),
}

impl Stopped {
    pub fn by(checkpointer: &Checkpointer, cause: Arc<CheckpointError>) -> Self {
        Self { cause, has_written: checkpointer.has_written() }
    }
}

/// With `--copy`, makes the copy if it is new, and puts it in the workspace's place for this process.
pub fn enter_copy(request: &RunRequest<'_>) -> Result<Option<CopyInUse>, CopyError> {
    let Some(name) = &request.flags.copy else { return Ok(None) };
    let spec = RunSpec::compile(Project::find()?, request.flags.clone(), request.on_untrusted)?;
    let (project, settings) = (spec.project(), &spec.policy().checkpoints);
    let repository =
        workspace::git::worktree::repository(project).map(|repository| repository.real);
    let roots = (project.require_workspace()?, repository.as_deref());
    let copy = prepare_copy(&project.state, roots, name, settings, request.on_progress)
        .map_err(CopyError::Checkpoint)?;
    if !request.quiet {
        (request.notify)(Notice::InCopy {
            name,
            is_new: copy.is_new,
            unreadable: &copy.unreadable,
        });
    }
    launcher::substitute(&copy.mounts, &project.directory)?;
    Ok(Some(copy))
}

/// The workspace, unless checkpoints are off or the command can write nothing in it.
pub fn covered_workspace<'a>(spec: &'a RunSpec, view: &View) -> Option<&'a Path> {
    let (workspace, policy) = (spec.project().workspace.as_deref()?, spec.policy());
    let is_writable = view.writable.iter().any(|path| path.starts_with(workspace));
    (is_writable && policy.checkpoints.enabled && policy.mcp_server_run.is_none())
        .then_some(workspace)
}

/// Returns `None` if the run has no [`covered_workspace`].
pub fn checkpointer(
    spec: &RunSpec,
    view: &Arc<View>,
    context: &RunContext,
    file_system: &Arc<FileSystem>,
    request: &RunRequest<'_>,
) -> Option<Arc<Checkpointer>> {
    let (project, policy, journal) = (spec.project(), spec.policy(), context.journal.clone());
    let outputs = ["/proc/self/fd/1", "/proc/self/fd/2"]
        .map(Path::new)
        .into_iter()
        .chain(request.log.as_deref());
    let repository = workspace::git::worktree::repository(project)
        .map(|repository| repository.real)
        .filter(|repository| view.writable.iter().any(|path| repository.starts_with(path)));
    let settings = Settings {
        state: project.state.clone(),
        places: Places { files: covered_workspace(spec, view)?.to_owned(), repository },
        copy: spec.flags().copy.clone(),
        policy: policy.checkpoints.clone(),
        run: context.run.clone(),
        command: context.command.clone(),
        keeps_arguments: policy.lens.observe_options().processes,
        outputs: outputs
            .filter_map(|path| path.metadata().ok())
            .filter(|file| file.is_file())
            .collect(),
        redact: Box::new(move |text| journal.redact(text)),
        on_progress: request.on_progress,
    };
    Some(Checkpointer::new(settings, view.clone(), file_system.clone()))
}
