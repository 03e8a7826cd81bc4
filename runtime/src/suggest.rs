//! Works out from a run's log which rules and grants its policy lacked.

use std::path::Path;

use common::state::StateError;
use lens::query::ReadError;
use lens::runs::FindError;
use lens::{Body, Phase, runs};
use policy::suggest::MissingRules;
use policy::{Project, RunSpec};
use workspace::ViewError;
use workspace::suggest::MissingGrants;

/// What `sandbox policy suggest` proposes to add to a policy.
pub struct Suggestions {
    /// The network rules, each with the calls that needed it.
    pub rules: MissingRules,
    /// The file grants, as TOML text. Empty if there are none.
    pub grants: String,
    /// What the user types in front of a network rule to add it.
    pub allow_command: String,
}

/// Why nothing can be suggested.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum SuggestError {
    #[error("this workspace has no runs yet; start one with: sandbox run --learn -- COMMAND")]
    NoRuns,
    #[error(transparent)]
    State(#[from] StateError),
    #[error(transparent)]
    Find(#[from] FindError),
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error(transparent)]
    View(#[from] ViewError),
}

/// Reads the file `log`, or else the log of `run`, or else that of the workspace's latest run.
pub fn from_log(
    spec: &RunSpec,
    run: Option<&str>,
    log: Option<&Path>,
) -> Result<Suggestions, SuggestError> {
    let Project { state, workspace, .. } = spec.project();
    let log = match (run, log) {
        (_, Some(log)) => log.to_owned(),
        (Some(run), _) => runs::find_log(state, Some(run))?,
        _ => runs::latest_in(state, workspace.as_deref())?.ok_or(SuggestError::NoRuns)?.log,
    };
    let (mut rules, mut grants) = (MissingRules::default(), MissingGrants::default());
    let mut allow_command = spec.allow_command();
    lens::query::each_event(&log, |event| match event.body {
        Body::Network(call) => rules.count(spec.policy(), event.seq, call),
        Body::Result(outcome) => rules.end_call(outcome.of),
        Body::Run(start) if start.phase == Phase::Start && !spec.policy().is_named => {
            allow_command = runs::allow_command(&start)
        }
        body => grants.count(body),
    })?;
    Ok(Suggestions { rules, grants: grants.propose(spec)?, allow_command })
}
