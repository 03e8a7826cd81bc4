//! Opens the checkpoints of a logged run, and finds the files that the page names in them.

use std::os::unix::ffi::OsStrExt;

use common::state::State;
use lens::Body;
use lens::runs::{self, KnownRun, LogError};
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};
use policy::{Project, ProjectError};
use workspace::checkpoints::{Changes, CheckpointError, FileChange, History, Run, Selection};

const ENCODED_IN_IDS: &AsciiSet = &CONTROLS.add(b'%');

/// Why the page cannot show or undo a run's changes.
#[derive(Debug, thiserror::Error)]
pub enum ChangesError {
    #[error("this log is not of a run of yours, so its checkpoints are not here")]
    ForeignLog,
    #[error("the run had no workspace, so it has no checkpoints")]
    NoWorkspace,
    #[error("that file is not among the changes")]
    NoSuchFile,
    #[error("the latest undo in this project was not of this run; to take it back: sandbox redo")]
    OtherUndo,
    #[error("the files have changed since this list was made, so nothing was done")]
    StalePlan,
    #[error(transparent)]
    Checkpoint(#[from] CheckpointError),
    #[error(transparent)]
    Log(#[from] LogError),
    #[error(transparent)]
    Project(#[from] ProjectError),
}

/// A run with its project's checkpoints. Keep it for one request only, as it holds up their pruning.
pub struct RecordedRun {
    pub(super) history: History,
    pub(super) run: Run,
}

impl RecordedRun {
    /// `logged` must be known to the state directory, since any other log could name any workspace.
    pub fn open(state: &State, logged: &KnownRun) -> Result<Self, ChangesError> {
        let Some(Body::Run(start)) = runs::open(logged)?.1.map(|event| event.body) else {
            return Err(LogError::NotStarted.into());
        };
        let workspace = start.workspace.ok_or(ChangesError::NoWorkspace)?;
        let project = Project::with_workspace(state.clone(), Some(workspace.into()))?;
        let history = History::open(project, None, |_| {})?;
        Ok(Self { run: history.find(Some(&logged.id))?, history })
    }

    /// What one step has changed, or else the whole run.
    pub(super) fn changes(&self, step: Option<usize>) -> Result<Changes, ChangesError> {
        Ok(self.history.changes(&self.run, &Selection { step, ..Selection::default() })?)
    }

    /// Finds a file by its [`file_id`]. It is picked from all the changes, because a selection of its
    /// path alone would not show a rename.
    pub(super) fn file(&self, step: Option<usize>, id: &str) -> Result<FileChange, ChangesError> {
        let mut files = self.changes(step)?.files.into_iter();
        files.find(|file| file_id(file) == id).ok_or(ChangesError::NoSuchFile)
    }
}

/// Names a change exactly. The path alone does not: it may not be UTF-8, and it is listed twice when a
/// link has replaced a file.
pub(super) fn file_id(file: &FileChange) -> String {
    let path = percent_encode(file.path.as_os_str().as_bytes(), ENCODED_IN_IDS);
    format!("{}:{path}", format!("{:?}", file.kind).to_lowercase())
}
