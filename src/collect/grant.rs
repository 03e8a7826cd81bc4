//! Carries out what a person has approved for a run.

use std::sync::Mutex;

use anyhow::{Context as _, Result, ensure};
use secrets::store::{Entry, Projects};
use secrets::{Deposit, Ledger, Name, Place, Spec, Supply};
use serde_json::json;
use toml_edit::{Array, DocumentMut, Item, Table};

use super::env_file::EnvFile;
use super::form::{Destination, Form};
use super::review::Approval;
use super::scope;
use super::server::{Ending, Saved};
use crate::commands::secret::{self, report};
use crate::message::{listed, shown};
use crate::policy::{Policy, Secret, Source, edit};
use crate::tools::Context;
use crate::trail;

pub fn grant(context: &Context, form: &Form, approval: Approval) -> Result<Ending> {
    let keys = context.project.state.change_store(|store| approval.fingerprints(store))?;
    let (names, is_kept) = (&form.names, approval.keep);
    let (mut notes, entry) = match &form.destination {
        Destination::File(file) => (write(context, file, &approval)?, None),
        Destination::Store(projects, proposed) => {
            let mut entry = approval.apply(Entry::clone(proposed));
            // Left empty, they would be up to the policy of a later run.
            if entry.places.is_empty()
                && names.iter().all(|own| form.places(own) == form.places(&names[0]))
            {
                entry.places = form.places(&names[0]).into();
            }
            (admit(context, projects, &entry, approval)?, Some(entry))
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

fn write(context: &Context, file: &EnvFile, approval: &Approval) -> Result<Vec<String>> {
    file.write(&approval.values)?;
    let detail = format!("to {}, readable in run {}", shown(&file.path), context.run);
    for (name, _) in &approval.values {
        trail::note(&context.project.state, "secret write", name.as_str(), &detail);
    }
    Ok(vec![format!("Written to {}, where the agent can read it.", shown(&file.path))])
}

/// Gives the run the values, and stores them if the person keeps them.
fn admit(
    context: &Context,
    projects: &Projects,
    entry: &Entry,
    approval: Approval,
) -> Result<Vec<String>> {
    let Context { project, vault, run, covers, .. } = context;
    let proxy = context.proxy.upgrade().context("the run has ended")?;
    let rules = scope::rules(entry)?;
    let store = project.state.open_store()?.context("the store has just been removed")?;
    if approval.keep {
        project.state.change_store(|store| approval.store(store, projects, entry))?;
    }
    let names = Vec::from_iter(approval.values.iter().map(|(name, _)| name.clone()));
    let change = if approval.keep { "set" } else { "lend" };
    names.iter().for_each(|name| secret::note(project, change, name, projects, entry));
    let deposit = |(name, value)| Deposit {
        spec: Spec {
            hosts: entry.hosts.clone(),
            requests: Some(entry.requests.clone()),
            places: Some(entry.places.clone()).filter(|places: &Vec<Place>| !places.is_empty()),
            ..Spec::new(name)
        },
        value,
        supply: match approval.keep {
            true => Supply::Store,
            false => Supply::ThisRun(Box::new(Mutex::new(entry.clone()))),
        },
    };
    let deposits = approval.values.into_iter().map(deposit).collect();
    let ledger = Ledger { store, run: run.clone(), project: project.workspace.clone() };
    // Inspecting the hosts ends the connections that they have, on which nothing is scrubbed.
    let open = || proxy.add_rules(rules, entry.hosts.clone());
    vault.admit(deposits, ledger, open).map_err(anyhow::Error::msg)?;
    covers.refresh();

    let mut notes = Vec::from_iter(names.iter().filter_map(|name| ended_by_policy(context, name)));
    if notes.is_empty() {
        notes.push(format!(
            "It works now, for {} at {}.",
            listed(&entry.requests),
            listed(&entry.hosts)
        ));
    }
    let limits = Some(report::limits(&entry.limits)).filter(|limits| !limits.is_empty());
    notes.extend(limits.map(|limits| format!("Limits: {}.", listed(&limits))));
    notes.extend(names.iter().map(|name| format!("To take it back: sandbox secret revoke {name}")));
    Ok(notes)
}

/// Says so if the policy's own limits let this run use no value under `name` any more.
pub fn ended_by_policy(context: &Context, name: &Name) -> Option<String> {
    let words = context.vault.check_policy_limits(name).err()?;
    Some(format!(
        "This run cannot use a new value: by its policy, {name} {words}. A new run starts that limit again."
    ))
}

/// Without an entry, the names are of readable values. Returns the policy file's path.
fn keep(context: &Context, names: &[Name], entry: Option<&Entry>) -> Result<String> {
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
