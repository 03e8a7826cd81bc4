//! The Allow button, which adds a rule for a blocked call to the run's policy file.
//!
//! The rule and the file are always taken from the run's log. The page sends its own copies only so
//! that the server can check that the user has confirmed the same ones.

use std::io;
use std::path::PathBuf;

use common::state::State;
use common::text::escape_path;
use common::{POLICY_FILE, paths};
use lens::runs::{self, KnownRun, LogError};
use lens::{Body, Event};
use netpolicy::{Effect, Rule};
use policy::edit::{self, EditError};
use policy::trust::OnUntrusted;
use policy::{Flags, Project, ProjectError, RunSpec};
use serde::Deserialize;

/// Why the page cannot add a rule.
#[derive(Debug, thiserror::Error)]
pub(super) enum AllowError {
    #[error("the log has no such call")]
    NoSuchCall,
    #[error("no rule would allow this call")]
    NoSuggestion,
    #[error("the log has another rule or file than the page showed: load the page again")]
    PageIsStale,
    #[error("the log does not say which policy the run had: use `sandbox allow`")]
    UnknownPolicy,
    #[error("the run's policy is pinned by its hash, which any change would break")]
    PinnedPolicy,
    #[error("the run had no workspace and no policy file: use --allow")]
    NoPolicyFile,
    #[error("{} has moved since the run: use `sandbox allow`", escape_path(.0))]
    Moved(PathBuf),
    #[error(transparent)]
    Log(#[from] LogError),
    #[error(transparent)]
    Project(#[from] ProjectError),
    #[error(transparent)]
    Edit(#[from] EditError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// A click on Allow.
#[derive(Deserialize)]
pub(super) struct AllowRequest {
    pub run: String,
    /// The sequence number of the blocked call's event.
    seq: u64,
    rule: String,
    file: PathBuf,
}

/// The rules that the page offers to add for a run.
#[derive(Deserialize)]
pub(super) struct OfferedRules {
    pub run: String,
    rules: Vec<String>,
}

/// The policy file that a run used, or would have used if it had existed.
struct PolicyOfRun {
    project: Project,
    file: PathBuf,
    /// The same path, if it needs `--policy`. It is `None` for the workspace's own file even if the run
    /// named that file, so that the file must be trusted before it is edited.
    named: Option<PathBuf>,
}

/// Adds the rule that the log suggests for the call. Returns the messages for the user.
pub(super) fn add_rule(
    state: &State,
    run: &KnownRun,
    request: AllowRequest,
) -> Result<Vec<String>, AllowError> {
    let (mut reader, first) = runs::open(run)?;
    let PolicyOfRun { project, file, named } = PolicyOfRun::find(state, first)?;
    let suggestion = loop {
        let event = reader.next_line()?.ok_or(AllowError::NoSuchCall)?.event;
        match event.body {
            Body::Network(call) if event.seq == request.seq => break call.suggestion,
            _ => {}
        }
    };
    let rule = suggestion.ok_or(AllowError::NoSuggestion)?;
    if rule != request.rule || file != request.file {
        return Err(AllowError::PageIsStale);
    }
    Ok(edit::add_rules(&project, named, &[rule])?)
}

/// Returns the offered rules that the run's policy file covers now, each with whether it is covered
/// fully. A wildcard covers an exact name only in part, because a wildcard reaches no private address.
/// A policy that cannot be compiled, or is not trusted, covers nothing.
pub(super) fn covered_rules(
    state: &State,
    run: &KnownRun,
    offered: OfferedRules,
) -> Vec<(String, bool)> {
    let load = || {
        let PolicyOfRun { project, named, .. } =
            PolicyOfRun::find(state, runs::open(run).ok()?.1).ok()?;
        RunSpec::compile(project, Flags::with_file(named), OnUntrusted::Refuse).ok()
    };
    let Some(spec) = load() else { return Vec::new() };
    let network = &spec.policy().network;
    let covered = |text: String| {
        let rule = Rule::parse(&text, Effect::Allow).ok()?;
        let allowing = network.allow.iter().filter(|allow| allow.covers(&rule));
        let is_full = allowing.map(|allow| !rule.opens_more_than(allow)).max()?;
        (!network.deny.iter().any(|deny| deny.covers(&rule))).then_some((text, is_full))
    };
    offered.rules.into_iter().filter_map(covered).collect()
}

impl PolicyOfRun {
    /// Finds the file from `first`, the log's first event. Fails if the file may not be edited.
    fn find(state: &State, first: Option<Event>) -> Result<Self, AllowError> {
        let Some(Body::Run(start)) = first.map(|event| event.body) else {
            return Err(AllowError::UnknownPolicy);
        };
        if start.pinned {
            return Err(AllowError::PinnedPolicy);
        }
        let workspace = start.workspace.map(PathBuf::from);
        let default = workspace.as_ref().map(|workspace| workspace.join(POLICY_FILE));
        let file = start.policy.map(PathBuf::from).or(default.clone());
        let file = file.ok_or(AllowError::NoPolicyFile)?;
        let named = (Some(&file) != default.as_ref()).then(|| file.clone());
        // The agent may have put a symbolic link on one of these paths, to redirect the edit.
        for path in named.iter().chain(&workspace) {
            let is_same =
                path.is_absolute() && paths::resolve(path)?.real == *path && path.exists();
            if !is_same {
                return Err(AllowError::Moved(path.clone()));
            }
        }
        Ok(Self { project: Project::with_workspace(state.clone(), workspace)?, file, named })
    }
}
