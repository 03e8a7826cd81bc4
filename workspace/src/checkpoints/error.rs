//! Why a checkpoint cannot be made, read or restored.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use common::state::StateError;
use common::text::{escape, escape_path};
use lens::table::size;

use super::paths::{LINKED_REPOSITORY, shown};

pub(super) type Result<T> = std::result::Result<T, CheckpointError>;

/// Why a checkpoint cannot be made, read or restored.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum CheckpointError {
    // Making a checkpoint.
    #[error(
        "the workspace holds {}, and checkpoints may take {}M; the largest parts are {}\n\
         under [checkpoints] in sandbox.toml, list what needs no undo in exclude, or raise max_size{}",
        size(*.bytes),
        .max_bytes >> 20,
        with_sizes(.largest),
        if .largest.iter().any(|(path, _)| path == ".git") { "\nof .git, only /.git/lfs or the whole can be excluded" } else { "" }
    )]
    TooLarge { bytes: u64, max_bytes: u64, largest: Vec<(PathBuf, u64)> },
    #[error(
        "{} does not fit into the checkpoints\n\
         under [checkpoints] in sandbox.toml, list it in exclude, or raise max_size",
        escape_path(.0)
    )]
    NoRoom(PathBuf),
    #[error(
        "the disk that holds sandbox's state is full\n\
         delete a file that you do not need, or see `sandbox clean`; XDG_STATE_HOME moves the state to another disk"
    )]
    DiskFull,
    #[error("cannot read {}: {cause}", escape_path(.path))]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("the run has ended")]
    Cancelled,
    #[error("cannot use a pattern of exclude under [checkpoints]: {0}")]
    Pattern(ignore::Error),

    // The store.
    #[error("cannot use the store of checkpoints: {0}")]
    Store(io::Error),
    #[error("cannot use the store of checkpoints: {0}")]
    Database(rusqlite::Error),
    #[error("the store of checkpoints is damaged; to start a new one: sandbox clean checkpoints")]
    Damaged,
    #[error("a newer version of sandbox wrote this project's checkpoints: upgrade sandbox")]
    NewerVersion,
    #[error(transparent)]
    State(#[from] StateError),

    // Finding a run.
    #[error("this project has no runs on record; start one with: sandbox run -- COMMAND")]
    NoRuns,
    #[error("no run of this project is called {}; to list the runs: sandbox lens runs", escape(.0))]
    NoSuchRun(String),
    #[error("several runs start with {}; to list them: sandbox lens runs", escape(.0))]
    Ambiguous(String),
    #[error("run {id} had another workspace; first change to {}", escape(.workspace))]
    OtherWorkspace { id: String, workspace: String },
    #[error("run {0} has no checkpoints: they were off, or the first one could not be made")]
    NotRecorded(String),
    #[error(
        "the checkpoints of run {0} are gone: they have expired, or `sandbox clean` or `sandbox discard` removed them"
    )]
    Expired(String),
    #[error("run {id} has no step {step}; to list its steps: sandbox steps {id}")]
    NoSuchStep { id: String, step: usize },
    #[error("{} is not in the workspace", escape_path(.0))]
    OutsideWorkspace(PathBuf),

    // Restoring.
    #[error("there is no undo to take back")]
    NothingToRedo,
    #[error("{} has changed since the list was made, so nothing was done: try again", escape_path(.0))]
    Stale(PathBuf),
    #[error(
        "cannot write {}: {cause}\nnothing is lost: mend that, and run the same command again",
        escape_path(.path)
    )]
    Unwritable { path: PathBuf, cause: io::Error },

    // Copies.
    #[error(
        "a copy's name has 1 to 64 letters, digits, - and _, and starts with a letter or a digit"
    )]
    BadCopyName,
    #[error("this project has no copy called {name}{}", copies_hint(.others))]
    NoSuchCopy { name: String, others: Vec<String> },
    #[error("a run is using the copy {0}: wait for it, or end it (`sandbox ps` lists the runs)")]
    CopyInUse(String),
    #[error(
        "the checkpoint that this copy was made from is gone, so its changes cannot be told\n\
         its files are in {}/files: take what you need, and discard the copy",
        escape_path(.0)
    )]
    CopyWithoutBase(PathBuf),
    #[error("cannot copy {}: {cause}", escape_path(.path))]
    CannotCopy { path: PathBuf, cause: io::Error },
}

impl From<io::Error> for CheckpointError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => Self::DiskFull,
            _ => Self::Store(error),
        }
    }
}

impl From<rusqlite::Error> for CheckpointError {
    fn from(error: rusqlite::Error) -> Self {
        use rusqlite::ErrorCode::{DatabaseCorrupt, DiskFull, NotADatabase};
        match error.sqlite_error_code() {
            Some(DiskFull) => Self::DiskFull,
            Some(DatabaseCorrupt | NotADatabase) => Self::Damaged,
            _ => Self::Database(error),
        }
    }
}

impl From<postcard::Error> for CheckpointError {
    fn from(_: postcard::Error) -> Self {
        Self::Damaged
    }
}

impl From<serde_json::Error> for CheckpointError {
    fn from(_: serde_json::Error) -> Self {
        Self::Damaged
    }
}

/// Returns a function for `map_err`, which says that a path of the workspace cannot be read.
pub(super) fn unreadable<E: Into<io::Error>>(path: &Path) -> impl FnOnce(E) -> CheckpointError {
    move |cause| CheckpointError::Unreadable {
        path: path
            .strip_prefix(LINKED_REPOSITORY)
            .map_or_else(|_| Path::new(".").join(path), |_| shown(path).into()),
        cause: cause.into(),
    }
}

fn with_sizes(parts: &[(PathBuf, u64)]) -> String {
    let part = |(path, bytes): &(PathBuf, u64)| format!("{} ({})", escape_path(path), size(*bytes));
    Vec::from_iter(parts.iter().map(part)).join(", ")
}

fn copies_hint(others: &[String]) -> String {
    match others {
        [] => "; to make one: sandbox run --copy NAME -- COMMAND".into(),
        _ => format!("; it has {}", others.join(", ")),
    }
}
