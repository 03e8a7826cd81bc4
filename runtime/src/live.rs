//! Lists and stops the runs that are under way, for `sandbox ps` and `sandbox stop`.

use common::control::{self, ControlError, LiveRun};
use common::state::State;
use lens::runs::{self, Summary};

/// Why no run was stopped.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum StopError {
    #[error("no running sandbox has an id that starts with {prefix:?}; `sandbox ps` lists them")]
    NoSuchRun { prefix: String },
    #[error("{prefix:?} could be any of {}: give more of the id", .ids.join(", "))]
    Ambiguous { prefix: String, ids: Vec<String> },
    #[error(transparent)]
    Control(#[from] ControlError),
}

/// Sums up each run that is under way.
pub fn list(state: &State) -> Result<Vec<Summary>, ControlError> {
    let ids = control::live_ids(state)?;
    let live = runs::list(state)?.into_iter().filter(|run| ids.contains(&run.id));
    // A run goes on when its `--log` file is removed, and then only its ID is known.
    let unknown = |id: &str| Summary { run: id.into(), running: true, ..Summary::default() };
    Ok(live.map(|run| runs::summarise(&run).unwrap_or_else(|_| unknown(&run.id))).collect())
}

/// Stops the one run whose ID starts with `prefix`, waits for its end, and returns its ID.
pub fn stop(state: &State, prefix: &str) -> Result<String, StopError> {
    let mut ids = control::live_ids(state)?;
    ids.retain(|id| !prefix.is_empty() && id.starts_with(prefix));
    let id = match &ids[..] {
        [id] => id,
        [] => return Err(StopError::NoSuchRun { prefix: prefix.into() }),
        _ => return Err(StopError::Ambiguous { prefix: prefix.into(), ids }),
    };
    let unreachable = |cause| ControlError::Unreachable { id: id.clone(), cause };
    LiveRun::reach(state, id).map_err(unreachable)?.stop()?;
    Ok(id.clone())
}
