//! The Allow button. The log says what is added and where; the page only says what it has shown.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use lens::Body;
use serde::Deserialize;

use crate::commands::{allow, runs};
use crate::message::shown;
use crate::paths;
use crate::project::{POLICY_FILE, Project};
use crate::state::{KnownRun, State};

#[derive(Deserialize)]
pub struct Order {
    pub run: String,
    seq: u64,
    rule: String,
    file: PathBuf,
}

pub fn carry_out(state: &State, run: &KnownRun, order: Order) -> Result<Vec<String>> {
    let (mut reader, first) = runs::open(run)?;
    let Some(Body::Run(start)) = first.map(|event| event.body) else {
        bail!("the log does not say which policy the run had: use `sandbox allow`");
    };
    let suggestion = loop {
        let event = reader.next_line()?.context("the log has no such call")?.event;
        match event.body {
            Body::Network(call) if event.seq == order.seq => break call.suggestion,
            _ => {}
        }
    };
    let rule = suggestion.context("no rule would allow this call")?;
    let workspace = start.workspace.map(PathBuf::from);
    let usual = workspace.as_ref().map(|workspace| workspace.join(POLICY_FILE));
    let file = start.policy.map(PathBuf::from).or(usual.clone());
    let file = file.context("the run had no workspace and no policy file: use --allow")?;
    ensure!(
        rule == order.rule && file == order.file,
        "the log has another rule or file than the page showed: load the page again"
    );

    // The workspace's own file must be trusted, even if the run had named it.
    let named = (Some(&file) != usual.as_ref()).then_some(file);
    for path in named.iter().chain(&workspace) {
        let is_same = path.is_absolute() && paths::resolve(path)?.real == *path && path.exists();
        ensure!(is_same, "{} has moved since the run: use `sandbox allow`", shown(path));
    }
    allow::add(&Project::with_workspace(state.clone(), workspace)?, named, &[rule])
}
