//! `sandbox policy suggest`: the rules that a run lacked.

use std::io::Write;
use std::path::Path;

use anyhow::Result;
use common::text::{comma_separated, plural};
use policy::RunSpec;
use policy::suggest::{Calls, MissingRules};
use runtime::suggest::Suggestions;

use crate::output::say;

pub fn suggest(spec: &RunSpec, run: Option<&str>, log: Option<&Path>) -> Result<u8> {
    let Suggestions { rules: MissingRules { rules, .. }, grants, allow_command } =
        runtime::suggest::from_log(spec, run, log)?;
    if rules.is_empty() && grants.is_empty() {
        say("that run lacked no rule that the policy could add");
        return Ok(0);
    } else if !grants.is_empty() {
        write!(std::io::stdout(), "{grants}{}", if rules.is_empty() { "" } else { "\n" })?;
        say(
            "the command chose these paths: copy those that you expect into the policy, and trust it",
        );
    }
    if rules.is_empty() {
        return Ok(0);
    }
    let quoted =
        |rule: &str| common::text::escape(&serde_json::Value::from(rule).to_string()) + ",";
    let width = rules.keys().map(|rule| quoted(rule).len()).max().unwrap_or(0).min(48);
    let lines = rules.iter().map(|(rule, calls)| {
        format!("  {:width$}  # {}\n", quoted(rule), common::text::escape(&remark(calls)))
    });
    write!(std::io::stdout(), "[network]\nallow = [\n{}]\n", lines.collect::<String>())?;
    say(format!(
        "the command chose these, so leave out any that you do not expect. To add them all:\n{allow_command} {}",
        common::text::shell_words(&Vec::from_iter(rules.keys()))
    ));
    Ok(0)
}

/// The comment beside a suggested rule, which says what happened to its calls.
fn remark(calls: &Calls) -> String {
    let counts = [
        (calls.learned, "call", "let through"),
        (calls.blocked, "call", "blocked"),
        (calls.lookups, "lookup", "with no call"),
    ];
    let counts = counts.into_iter().filter(|(count, ..)| *count > 0);
    let counts = counts.map(|(count, noun, fate)| format!("{} {fate}", plural(count, noun)));
    comma_separated(&Vec::from_iter(counts.chain(calls.reasons.iter().cloned())))
}
