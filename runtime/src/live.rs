//! Reaches the runs that are under way, for `sandbox ps`, `sandbox stop` and `sandbox publish`.

use common::control::{self, ControlError, LiveRun};
use common::state::State;
use lens::runs::{self, Summary};

use crate::publish::{Port, PortsAnswer};

/// Why a run has not done what it was asked.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum LiveError {
    #[error("no sandbox is running")]
    NoRun,
    #[error("several sandboxes are running: name one of {}, as in `sandbox publish {port} {}`", .ids.join(", "), .ids[0])]
    SeveralRuns { port: u16, ids: Vec<String> },
    #[error("run {id}: {answer}")]
    Refused { id: String, answer: String },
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
pub fn stop(state: &State, prefix: &str) -> Result<String, LiveError> {
    let id = find(state, prefix)?;
    reach(state, &id)?.stop()?;
    Ok(id)
}

/// A run's ID, and its servers and published ports.
pub struct RunPorts {
    /// The run's ID.
    pub run: String,
    /// Its ports, or why they are not known.
    pub ports: Result<Vec<Port>, LiveError>,
}

/// The ports of each run that is under way.
pub fn ports(state: &State) -> Result<Vec<RunPorts>, ControlError> {
    let of_run = |run: String| RunPorts { ports: ask_for_ports(state, &run, None), run };
    Ok(control::live_ids(state)?.into_iter().map(of_run).collect())
}

/// Publishes a port of the run whose ID starts with `prefix`, and returns that ID. Without a prefix, it is the
/// only run, or else the only one with a server on that port.
pub fn publish(
    state: &State,
    port: u16,
    prefix: Option<&str>,
) -> Result<(String, Port), LiveError> {
    let id = prefix.map_or_else(|| run_with_server(state, port), |prefix| find(state, prefix))?;
    match ask_for_ports(state, &id, Some(port))?.into_iter().find(|found| found.inside == port) {
        Some(published) => Ok((id, published)),
        None => Err(ControlError::NoAnswer(id).into()),
    }
}

fn run_with_server(state: &State, port: u16) -> Result<String, LiveError> {
    let ids = control::live_ids(state)?;
    let has_server = |id: &&String| {
        let is_it = |found: &Port| found.inside == port && found.is_listening;
        ids.len() == 1 || ask_for_ports(state, id, None).is_ok_and(|ports| ports.iter().any(is_it))
    };
    match &Vec::from_iter(ids.iter().filter(has_server).cloned())[..] {
        [id] => Ok(id.clone()),
        [] if ids.is_empty() => Err(LiveError::NoRun),
        [] => Err(LiveError::SeveralRuns { port, ids }),
        several => Err(LiveError::SeveralRuns { port, ids: several.into() }),
    }
}

fn ask_for_ports(state: &State, id: &str, publish: Option<u16>) -> Result<Vec<Port>, LiveError> {
    let text = reach(state, id)?.ports(publish).unwrap_or_else(|| "gave no answer".into());
    let answer: PortsAnswer =
        serde_json::from_str(&text).unwrap_or_else(|_| Err(format!("it {text}")));
    answer.map_err(|answer| LiveError::Refused { id: id.into(), answer })
}

/// The ID of the one run that starts with `prefix`.
pub fn find(state: &State, prefix: &str) -> Result<String, LiveError> {
    let mut ids = control::live_ids(state)?;
    ids.retain(|id| !prefix.is_empty() && id.starts_with(prefix));
    match &ids[..] {
        [id] => Ok(id.clone()),
        [] => Err(LiveError::NoSuchRun { prefix: prefix.into() }),
        _ => Err(LiveError::Ambiguous { prefix: prefix.into(), ids }),
    }
}

fn reach(state: &State, id: &str) -> Result<LiveRun, ControlError> {
    LiveRun::reach(state, id).map_err(|cause| ControlError::Unreachable { id: id.into(), cause })
}
