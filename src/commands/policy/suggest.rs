//! `sandbox policy suggest`: the rules that a run lacked.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use common::text::{listed, plural};
use lens::{Body, Phase, runs};
use policy::suggest::{Calls, MissingRules};
use policy::{Project, RunSpec};
use workspace::suggest::Grants;

use crate::output::say;

pub fn suggest(spec: &RunSpec, run: Option<&str>, log: Option<&Path>) -> Result<u8> {
    let Project { state, workspace, .. } = spec.project();
    let no_runs = "this workspace has no runs yet; start one with: sandbox run --learn -- COMMAND";
    let log = match (run, log) {
        (_, Some(log)) => log.to_owned(),
        (Some(run), _) => runs::find_log(state, Some(run))?,
        _ => runs::latest_in(state, workspace.as_deref())?.context(no_runs)?.log,
    };
    let (mut rules, mut grants) = (MissingRules::default(), Grants::default());
    let mut command = spec.allow_command();
    lens::query::each_event(&log, |event| match event.body {
        Body::Network(call) => rules.count(spec.policy(), call),
        Body::Run(start) if start.phase == Phase::Start && !spec.policy().named => {
            command = runs::allow_command(&start)
        }
        body => grants.count(body),
    })?;
    let (MissingRules(needs), grants) = (rules, grants.propose(spec)?);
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
    let quoted =
        |rule: &str| common::text::escape(&serde_json::Value::from(rule).to_string()) + ",";
    let width = needs.keys().map(|rule| quoted(rule).len()).max().unwrap_or(0).min(48);
    let lines = needs.iter().map(|(rule, need)| {
        format!("  {:width$}  # {}\n", quoted(rule), common::text::escape(&remark(need)))
    });
    write!(std::io::stdout(), "[network]\nallow = [\n{}]\n", lines.collect::<String>())?;
    say(format!(
        "the command chose these, so leave out any that you do not expect. To add them all:\n{command} {}",
        common::text::shell_words(&Vec::from_iter(needs.keys()))
    ));
    Ok(0)
}

fn remark(calls: &Calls) -> String {
    let counts = [
        (calls.learned, "call", "let through"),
        (calls.blocked, "call", "blocked"),
        (calls.lookups, "lookup", "with no call"),
    ];
    let counts = counts.into_iter().filter(|(count, ..)| *count > 0);
    let counts = counts.map(|(count, noun, fate)| format!("{} {fate}", plural(count, noun)));
    listed(&Vec::from_iter(counts.chain(calls.reasons.iter().cloned())))
}
