//! The Allow button. The log says what is added and where; the page only says what it has shown.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use common::state::State;
use common::text::shown;
use common::{POLICY_FILE, paths};
use lens::runs::{self, KnownRun};
use lens::{Body, Event};
use netpolicy::{Effect, Rule};
use policy::trust::OnUntrusted;
use policy::{Flags, Project, RunSpec, edit};
use serde::Deserialize;

#[derive(Deserialize)]
pub struct Order {
    pub run: String,
    seq: u64,
    rule: String,
    file: PathBuf,
}

/// The rules that a page offers for a run.
#[derive(Deserialize)]
pub struct Offers {
    pub run: String,
    rules: Vec<String>,
}

/// The policy file that a run had.
struct PolicyOfRun {
    project: Project,
    file: PathBuf,
    /// `None` for the workspace's own file, which must be trusted even if the run had named it.
    named: Option<PathBuf>,
}

pub fn carry_out(state: &State, run: &KnownRun, order: Order) -> Result<Vec<String>> {
    let (mut reader, first) = runs::open(run)?;
    let PolicyOfRun { project, file, named } = PolicyOfRun::find(state, first)?;
    let suggestion = loop {
        let event = reader.next_line()?.context("the log has no such call")?.event;
        match event.body {
            Body::Network(call) if event.seq == order.seq => break call.suggestion,
            _ => {}
        }
    };
    let rule = suggestion.context("no rule would allow this call")?;
    ensure!(
        rule == order.rule && file == order.file,
        "the log has another rule or file than the page showed: load the page again"
    );
    edit::add_rules(&project, named, &[rule])
}

/// Those of the rules that the run's policy covers by now, each with whether it covers it fully. A
/// wildcard does not, as it reaches no private address. A policy that cannot be used covers none.
pub fn in_force(state: &State, run: &KnownRun, offers: Offers) -> Vec<(String, bool)> {
    let load = || {
        let PolicyOfRun { project, named, .. } = PolicyOfRun::find(state, runs::open(run)?.1)?;
        RunSpec::compile(project, Flags::with_file(named), OnUntrusted::Refuse)
    };
    let Ok(spec) = load() else { return Vec::new() };
    let network = &spec.policy().network;
    let covered = |text: String| {
        let rule = Rule::parse(&text, Effect::Allow).ok()?;
        let allowing = network.allow.iter().filter(|allow| allow.covers(&rule));
        let is_full = allowing.map(|allow| !rule.opens_more_than(allow)).max()?;
        (!network.deny.iter().any(|deny| deny.covers(&rule))).then_some((text, is_full))
    };
    offers.rules.into_iter().filter_map(covered).collect()
}

impl PolicyOfRun {
    /// `first` is the log's first event.
    fn find(state: &State, first: Option<Event>) -> Result<Self> {
        let Some(Body::Run(start)) = first.map(|event| event.body) else {
            bail!("the log does not say which policy the run had: use `sandbox allow`");
        };
        ensure!(
            !start.pinned,
            "the run's policy is pinned by its hash, which any change would break"
        );
        let workspace = start.workspace.map(PathBuf::from);
        let usual = workspace.as_ref().map(|workspace| workspace.join(POLICY_FILE));
        let file = start.policy.map(PathBuf::from).or(usual.clone());
        let file = file.context("the run had no workspace and no policy file: use --allow")?;
        let named = (Some(&file) != usual.as_ref()).then(|| file.clone());
        for path in named.iter().chain(&workspace) {
            let is_same =
                path.is_absolute() && paths::resolve(path)?.real == *path && path.exists();
            ensure!(is_same, "{} has moved since the run: use `sandbox allow`", shown(path));
        }
        Ok(Self { project: Project::with_workspace(state.clone(), workspace)?, file, named })
    }
}
