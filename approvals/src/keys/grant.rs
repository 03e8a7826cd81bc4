//! Carries out what a person has approved for a run.

use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use common::text::{listed, shown};
use lens::trail;
use policy::store::{Changes, Proposed, describe, manage};
use policy::{Policy, Project, Secret, Source, edit};
use secrets::store::{Entry, Projects};
use secrets::{LoadedSecret, Name, Place, Renewal, SecretSpec, StoreAccess};
use serde_json::json;
use toml_edit::{Array, DocumentMut, Item, Table};

use super::env_file::EnvFile;
use super::form::{Destination, Form};
use super::page::{Ending, Saved};
use super::review::Submission;
use super::scope;
use crate::RunContext;

pub fn grant(context: &RunContext, form: &Form, submission: Submission) -> Result<Ending> {
    let keys = context.project.store().change(|store| submission.fingerprints(store))?;
    let (names, is_kept) = (&form.names, submission.keep);
    let (mut notes, entry) = match &form.destination {
        Destination::File(file) => (write(context, file, &submission)?, None),
        Destination::Store(projects, proposed) => {
            let mut entry = submission.apply(Entry::clone(proposed));
            // Left empty, they would be up to the policy of a later run.
            if entry.places.is_empty()
                && names.iter().all(|own| form.places(own) == form.places(&names[0]))
            {
                entry.places = form.places(&names[0]).into();
            }
            (admit(context, projects, &entry, submission)?, Some(entry))
        }
    };
    if is_kept {
        notes.push(match (keep(context, names, entry.as_ref()), &entry) {
            (Ok(file), _) => format!("Kept for later runs in {file}."),
            (Err(error), Some(_)) => format!(
                "It is stored, but no policy names it ({error:#}). To use it in a later run: sandbox run --secret {} -- COMMAND",
                names[0]
            ),
            (Err(error), None) => format!("This holds for this run, but was not kept for later ones: {error:#}"),
        });
    } else if entry.is_some() {
        notes.push("It is not stored, and is forgotten when this run ends.".into());
    }
    let scope = entry.map(|entry| {
        let (texts, limits) = (json!(entry), &entry.limits);
        json!({
            "hosts": texts["hosts"], "requests": texts["requests"], "in": texts["in"],
            "expires": limits.expires, "max_uses": limits.max_uses, "kept": is_kept,
        })
    });
    Ok(Ending::Saved(Saved { keys, notes, scope }))
}

fn write(context: &RunContext, file: &EnvFile, submission: &Submission) -> Result<Vec<String>> {
    file.write(&submission.values)?;
    let detail = format!("to {}, readable in run {}", shown(&file.path), context.run);
    for (name, _) in &submission.values {
        trail::note(&context.project.state, "secret write", name.as_str(), &detail);
    }
    Ok(vec![format!("Written to {}, where the agent can read it.", shown(&file.path))])
}

/// Gives the run the values, and stores them if the person keeps them.
fn admit(
    context: &RunContext,
    projects: &Projects,
    entry: &Entry,
    submission: Submission,
) -> Result<Vec<String>> {
    let RunContext { project, vault, run, env_files, .. } = context;
    let proxy = context.proxy.upgrade().context("the run has ended")?;
    let rules = scope::rules(entry)?;
    let store = project.store().open()?.context("the store has just been removed")?;
    if submission.keep {
        project.store().change(|store| submission.store(store, projects, entry))?;
    }
    let names = Vec::from_iter(submission.values.iter().map(|(name, _)| name.clone()));
    let change = if submission.keep { "set" } else { "lend" };
    names.iter().for_each(|name| manage::note(project, change, name, projects, entry));
    let deposit = |(name, value)| LoadedSecret {
        spec: SecretSpec {
            hosts: entry.hosts.clone(),
            requests: Some(entry.requests.clone()),
            places: Some(entry.places.clone()).filter(|places: &Vec<Place>| !places.is_empty()),
            ..SecretSpec::new(name)
        },
        value,
        supply: match submission.keep {
            true => Renewal::Store,
            false => Renewal::ThisRun(Box::new(Mutex::new(entry.clone()))),
        },
    };
    let deposits = submission.values.into_iter().map(deposit).collect();
    let ledger = StoreAccess { store, run: run.clone(), project: project.workspace.clone() };
    // Inspecting the hosts ends the connections that they have, on which nothing is scrubbed.
    let open = || proxy.add_rules(rules, entry.hosts.clone());
    vault.admit(deposits, ledger, open).map_err(anyhow::Error::msg)?;
    env_files.refresh();

    let mut notes = Vec::from_iter(names.iter().filter_map(|name| context.ended_by_policy(name)));
    if notes.is_empty() {
        notes.push(format!(
            "It works now, for {} at {}.",
            listed(&entry.requests),
            listed(&entry.hosts)
        ));
    }
    let limits = Some(describe::limits(&entry.limits)).filter(|limits| !limits.is_empty());
    notes.extend(limits.map(|limits| format!("Limits: {}.", listed(&limits))));
    notes.extend(names.iter().map(|name| format!("To take it back: sandbox secret revoke {name}")));
    Ok(notes)
}

/// Without an entry, the names are of readable values. Returns the policy file's path.
fn keep(context: &RunContext, names: &[Name], entry: Option<&Entry>) -> Result<String> {
    let file = context.policy_file.as_ref().context("the run has no policy file")?;
    let (rules, mut added) = (entry.map(scope::rules).transpose()?, Vec::new());
    let path = edit::change(&context.project, file.named(), |policy, _, document| {
        for rule in rules.iter().flatten().filter(|rule| !policy.network.allow.contains(rule)) {
            edit::allow(document, &rule.to_string())?;
            added.push(rule.to_string());
        }
        names.iter().try_for_each(|name| match entry {
            Some(entry) => declare(policy, document, name, entry),
            None => pass(policy, document, name),
        })
    })?;
    let place = format!("in {}", shown(&path));
    added.iter().for_each(|rule| trail::note(&context.project.state, "allow", rule, &place));
    Ok(shown(&path))
}

/// An empty table takes its scope from the store.
fn declare(policy: &Policy, document: &mut DocumentMut, name: &Name, entry: &Entry) -> Result<()> {
    if let Some(Secret { spec, source, .. }) = policy.secrets.get(name) {
        let has_host =
            |host| spec.hosts.is_empty() || spec.hosts.iter().any(|own| own.covers(host));
        let has_request = |request| {
            spec.requests.as_ref().is_none_or(|all| all.iter().any(|own| own.covers(request)))
        };
        ensure!(
            matches!(source.value, Source::Store(_))
                && entry.hosts.iter().all(has_host)
                && entry.requests.iter().all(has_request),
            "the policy gives {name} another source or scope: edit {}",
            source.origin.place()
        );
    } else {
        let mut implied = Table::new();
        implied.set_implicit(true);
        let secrets = document.entry("secrets").or_insert(Item::Table(implied));
        let secrets = secrets.as_table_like_mut().context("secrets must be a table")?;
        secrets.insert(name.as_str(), Item::Table(Table::new()));
    }
    Ok(())
}

fn pass(policy: &Policy, document: &mut DocumentMut, name: &Name) -> Result<()> {
    if policy.pass.iter().all(|own| own.value != *name) {
        let env = document.entry("env").or_insert(Item::Table(Table::new()));
        let pass = env["pass"].or_insert(toml_edit::value(Array::new()));
        pass.as_array_mut().context("pass must be a list")?.push(name.as_str());
    }
    Ok(())
}

/// Stores what the user has entered for `sandbox secret set NAME --web`.
pub fn store(
    project: &Project,
    name: &Name,
    changes: &Changes,
    submission: &Submission,
) -> Result<(Proposed, Saved)> {
    let (stored, keys) = project.store().change(|store| {
        let proposed = changes.propose(Some(store), name)?;
        let stored = Proposed { entry: submission.apply(proposed.entry), ..proposed };
        submission.store(store, &stored.projects, &stored.entry)?;
        Ok((stored, submission.fingerprints(store)?))
    })?;
    manage::note(project, "set", name, &stored.projects, &stored.entry);
    let host = if stored.entry.hosts.is_empty() { "@HOST" } else { "" };
    let notes = vec![format!("To use it: sandbox run --secret {name}{host} -- COMMAND")];
    Ok((stored, Saved { keys, notes, scope: None }))
}
