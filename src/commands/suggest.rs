//! `sandbox policy suggest`: the rules that a run lacked.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use lens::{Action, Body, Line, Network, Phase};
use netpolicy::{Effect, Rule};

use super::grants::Grants;
use super::{lens as logs, runs};
use crate::message::{listed, plural, say};
use crate::policy::Policy;
use crate::project::Project;

#[derive(Default)]
struct Need {
    learned: u64,
    blocked: u64,
    lookups: u64,
    reasons: BTreeSet<String>,
}

pub fn suggest(
    project: &Project,
    policy: &Policy,
    run: Option<&str>,
    log: Option<&Path>,
) -> Result<u8> {
    let log = match (run, log) {
        (_, Some(log)) => log.to_owned(),
        (Some(run), _) => logs::find(Some(run))?,
        _ => latest(project)?,
    };
    let (mut needs, mut grants) = (BTreeMap::<String, Need>::new(), Grants::default());
    let mut command = crate::run::allow_command(project, policy);
    logs::read(&log, |Line { event, .. }| match event.body {
        Body::Network(call) => {
            if let Some(rule) = lacking(policy, &call) {
                needs.entry(rule.to_string()).or_default().count(call);
            }
        }
        Body::Run(start) if start.phase == Phase::Start && !policy.named => {
            command = logs::allow_command(&start)
        }
        body => grants.count(body),
    })?;
    let grants = grants.propose(project, policy)?;
    if needs.is_empty() && grants.is_empty() {
        say("that run lacked no rule that the policy could add");
        return Ok(0);
    } else if !grants.is_empty() {
        write!(std::io::stdout(), "{grants}{}", if needs.is_empty() { "" } else { "\n" })?;
        say(
            "the command chose these paths: copy those that you expect into the policy, and trust it",
        );
    }
    if needs.is_empty() {
        return Ok(0);
    }
    let quoted = |rule: &str| lens::escape(&toml_edit::Value::from(rule).to_string()) + ",";
    let width = needs.keys().map(|rule| quoted(rule).len()).max().unwrap_or(0).min(48);
    let lines = needs.iter().map(|(rule, need)| {
        format!("  {:width$}  # {}\n", quoted(rule), lens::escape(&need.remark()))
    });
    write!(std::io::stdout(), "[network]\nallow = [\n{}]\n", lines.collect::<String>())?;
    say(format!(
        "the command chose these, so leave out any that you do not expect. To add them all:\n{command} {}",
        lens::shell_words(&Vec::from_iter(needs.keys()))
    ));
    Ok(0)
}

fn latest(project: &Project) -> Result<PathBuf> {
    let here = project.workspace.as_ref().map(|path| path.to_string_lossy().into_owned());
    let is_here = |run: &_| {
        let start = runs::open(run).ok().and_then(|(_, first)| first).map(|event| event.body);
        matches!(start, Some(Body::Run(start)) if start.workspace == here)
    };
    let run = project.state.runs()?.into_iter().rfind(is_here);
    Ok(run
        .context("this workspace has no runs yet; start one with: sandbox run --learn -- COMMAND")?
        .log)
}

/// The rule that the call asks for, unless the policy has had its word on that by now.
fn lacking(policy: &Policy, call: &Network) -> Option<Rule> {
    let rule = Rule::parse(call.suggestion.as_ref()?, Effect::Allow).ok()?;
    let network = &policy.network;
    let is_allowed =
        network.allow.iter().any(|own| own.covers(&rule) && !rule.opens_more_than(own));
    let is_denied = network.deny.iter().any(|own| own.covers(&rule));
    // A name that a wildcard covers needs its own rule to reach a private address.
    let is_new = !is_allowed || call.of.is_some() && !network.allow.contains(&rule);
    (is_new && !is_denied).then_some(rule)
}

impl Need {
    fn count(&mut self, call: Network) {
        match (call.action, call.protocol.as_str()) {
            (Action::Allowed, _) => self.learned += 1,
            (_, "dns") => self.lookups += call.count.unwrap_or(1),
            _ => self.blocked += call.count.unwrap_or(1),
        }
        if call.of.is_some() {
            self.learned = self.learned.saturating_sub(1);
            self.reasons.extend(call.reason);
        }
    }

    fn remark(&self) -> String {
        let counts = [
            (self.learned, "call", "let through"),
            (self.blocked, "call", "blocked"),
            (self.lookups, "lookup", "with no call"),
        ];
        let counts = counts.into_iter().filter(|(count, ..)| *count > 0);
        let counts = counts.map(|(count, noun, fate)| format!("{} {fate}", plural(count, noun)));
        listed(&Vec::from_iter(counts.chain(self.reasons.iter().cloned())))
    }
}
