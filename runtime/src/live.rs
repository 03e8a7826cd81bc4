//! Lists and stops the runs that are under way, for `sandbox ps` and `sandbox stop`.

use anyhow::{Context, Result, bail};
use common::control::{self, LiveRun};
use common::state::State;
use lens::runs::{self, Summary};

/// Sums up each run that is under way.
pub fn list(state: &State) -> Result<Vec<Summary>> {
    let ids = control::live_ids(state)?;
    let live = runs::list(state)?.into_iter().filter(|run| ids.contains(&run.id));
    // A run goes on when its `--log` file is removed, and then only its ID is known.
    let unknown = |id: &str| Summary { run: id.into(), running: true, ..Summary::default() };
    Ok(live.map(|run| runs::summarise(&run).unwrap_or_else(|_| unknown(&run.id))).collect())
}

/// Stops the one run whose ID starts with `prefix`, waits for its end, and returns its ID.
pub fn stop(state: &State, prefix: &str) -> Result<String> {
    let mut ids = control::live_ids(state)?;
    ids.retain(|id| !prefix.is_empty() && id.starts_with(prefix));
    let id = match &ids[..] {
        [id] => id,
        [] => bail!(
            "no running sandbox has an id that starts with {prefix:?}; `sandbox ps` lists them"
        ),
        _ => bail!("{prefix:?} could be any of {}: give more of the id", ids.join(", ")),
    };
    LiveRun::reach(state, id).with_context(|| format!("cannot reach run {id}"))?.stop()?;
    Ok(id.clone())
}
