//! What the user is told before a run starts.

use secrets::Vault;

use crate::files::View;
use crate::files::git::worktree;
use crate::message::{say, warn};
use crate::policy::Policy;
use crate::presets::Preset;
use crate::project::Project;

const LEARNING: &str = "with --learn, the command can send what it reads to any public host";
const NESTED: &str =
    "with nested = true, Landlock's file rules are off, and git's config and hooks can be replaced";

/// `chosen` is the one that the command's name has picked.
pub fn presets(policy: &Policy, chosen: Option<&Preset>) {
    for own in &policy.presets {
        let is_chosen = chosen.is_some_and(|chosen| chosen.name == own.preset.name);
        let undo = if is_chosen { " (--no-preset turns it off)" } else { "" };
        say(format!("preset {}{undo}: {}", own.preset.name, own.summary));
        own.warnings.iter().for_each(warn);
    }
}

/// A full-screen agent will cover all that is printed later.
pub fn approvals(policy: &Policy, unattended: bool) {
    match (policy.network.ask, crate::approvals::is_unattended(unattended)) {
        (true, true) => say("this run is unattended, so an unlisted host is blocked at once"),
        (true, false) => {
            say("calls to unlisted hosts will wait for your answer: sandbox approve --watch")
        }
        (false, _) => {}
    }
}

/// `found` are those that came up while the run was prepared.
pub fn warnings(
    project: &Project,
    policy: &Policy,
    view: &View,
    vaults: [&Vault; 2],
    found: Vec<String>,
) {
    found.iter().chain(&policy.unreachable_secrets()).chain(&view.warnings).for_each(warn);
    policy.doubtful_rules().into_iter().for_each(warn);
    policy.connection_warnings().into_iter().for_each(warn);
    crate::mcp::server::warnings(project, policy, &view.writable).into_iter().for_each(warn);
    crate::mcp::door::warnings(project, policy, view).into_iter().for_each(warn);
    for name in vaults.into_iter().flat_map(Vault::short) {
        warn(format!("{name} has under 8 characters, so it is not taken out of the log"));
    }
    for name in vaults.into_iter().flat_map(Vault::common) {
        warn(format!(
            "{name} is a well-known password or very short, so a response loses it only after a label such as password="
        ));
    }
    worktree::warning(project, view).into_iter().for_each(warn);
    policy
        .network
        .learn
        .then_some(LEARNING)
        .into_iter()
        .chain(policy.nested.then_some(NESTED))
        .for_each(warn);
}
