//! The person's side of the queue, for `sandbox approve` and the page.

use anyhow::{Context, Result, bail, ensure};
use common::control::LiveRun;
use common::paths;
use common::state::State;
use common::text::shown;
use lens::trail;
use policy::{Project, edit};
use toml_edit::{Item, Table};

use super::queue::{self, Entry, Reply};
use super::{Answer, Subject};

/// `seen` is the question's count as the person saw it. Returns what there is to tell them.
pub fn answer(state: &State, id: &str, answer: Answer, seen: Option<usize>) -> Result<Vec<String>> {
    let entry = queue::find(state, id)?;
    let (subject, run) = (&entry.question.subject, &entry.run);
    if let (Subject::Secret { link, .. }, Answer::Once | Answer::Always) = (subject, answer) {
        bail!("a key is given on its own page: open {link}");
    }
    queue::put(state, &entry, Reply { answer, seen: seen.unwrap_or(entry.count) })?;
    // Any caller wakes the run, which would otherwise look in a moment.
    let _ = LiveRun::reach(state, run);
    Ok(match answer {
        Answer::Deny => vec![format!("denied: run {run} may not {subject}")],
        Answer::Once => {
            let later = entry.count.saturating_sub(seen.unwrap_or(entry.count));
            let rest = (later > 0 && matches!(subject, Subject::Host { .. }))
                .then(|| format!("not allowed, as it came later: {later} of its {} calls; what still waits gets a new question", entry.count));
            [format!("run {run} may {subject}, this once")].into_iter().chain(rest).collect()
        }
        Answer::Always => keep(state, &entry).unwrap_or_else(|error| {
            vec![format!("run {run} may {subject} until it ends, but no later run: {error:#}")]
        }),
    })
}

fn keep(state: &State, entry: &Entry) -> Result<Vec<String>> {
    let file = entry.policy.as_ref().context("it has no policy file that may be changed")?;
    for path in file.named().iter().chain(&entry.workspace) {
        let is_same = paths::resolve(path)?.real == *path && path.exists();
        ensure!(is_same, "{} has moved since the run began", shown(path));
    }
    let project = Project::with_workspace(state.clone(), entry.workspace.clone())?;
    match &entry.question.subject {
        Subject::Host { rule } => {
            edit::add_rules(&project, file.named(), std::slice::from_ref(rule))
        }
        Subject::Tool { server, tool, .. } => {
            let path = edit::change(&project, file.named(), |_, _, document| {
                let mut implied = Table::new();
                implied.set_implicit(true);
                let servers = document.entry("mcp").or_insert(Item::Table(implied));
                let own = servers[server].or_insert(Item::Table(Table::new()));
                let word = &mut own["tools"][tool];
                let decor = word.as_value().map(|old| old.decor().clone()).unwrap_or_default();
                *word = toml_edit::value("allow");
                word.as_value_mut().into_iter().for_each(|new| *new.decor_mut() = decor.clone());
                Ok(())
            })?;
            let (what, place) = (format!("{tool} of {server}"), format!("in {}", shown(&path)));
            trail::note(state, "allow", &what, &place);
            Ok(vec![format!("allowed {what} {place}")])
        }
        Subject::Secret { .. } => Ok(Vec::new()),
    }
}
