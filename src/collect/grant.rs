//! Carries out what a person has approved for a run.

use anyhow::{Context as _, Result, ensure};
use secrets::store::Entry;
use secrets::{Ledger, Name, Place, Spec};
use toml_edit::{Array, DocumentMut, Item, Table};

use super::env_file::EnvFile;
use super::form::{Destination, Form};
use super::review::Approval;
use super::scope;
use super::server::Ending;
use crate::commands::secret::{self, report};
use crate::message::{listed, shown};
use crate::policy::{Policy, Secret, Source, edit};
use crate::tools::Context;
use crate::trail;

pub fn grant(context: &Context, form: &Form, approval: Approval) -> Result<Ending> {
    let keys = context.project.state.change_store(|store| approval.fingerprints(store))?;
    let (names, wants_keeping) = (&form.names, approval.keep);
    let (mut notes, entry) = match &form.destination {
        Destination::File(file) => (write(context, file, &approval)?, None),
        Destination::Store(proposed) => {
            let mut entry = approval.apply(Entry::clone(proposed));
            // Left empty, they would be up to the policy of a later run.
            if entry.places.is_empty()
                && names.iter().all(|own| form.places(own) == form.places(&names[0]))
            {
                entry.places = form.places(&names[0]).into();
            }
            (store(context, &entry, approval)?, Some(entry))
        }
    };
    notes.extend(wants_keeping.then(|| match keep(context, names, entry.as_ref()) {
        Ok(file) => format!("Kept for later runs in {file}."),
        Err(error) => {
            format!("This holds for this run, but was not kept for later ones: {error:#}")
        }
    }));
    Ok(Ending::Saved(keys, notes))
}

fn write(context: &Context, file: &EnvFile, approval: &Approval) -> Result<Vec<String>> {
    file.write(&approval.values)?;
    let detail = format!("to {}, readable in run {}", shown(&file.path), context.run);
    for (name, _) in &approval.values {
        trail::note(&context.project.state, "secret write", name.as_str(), &detail);
    }
    Ok(vec![format!("Written to {}, where the agent can read it.", shown(&file.path))])
}

fn store(context: &Context, entry: &Entry, approval: Approval) -> Result<Vec<String>> {
    let Context { project, vault, run, covers, .. } = context;
    let proxy = context.proxy.upgrade().context("the run has ended")?;
    let rules = scope::rules(entry)?;
    let store = project.state.open_store()?.context("the store has just been removed")?;
    project.state.change_store(|store| approval.store(store, entry))?;
    approval.values.iter().for_each(|(name, _)| secret::note(project, "set", name, entry));
    let revoke = |(name, _): &(Name, _)| format!("To take it back: sandbox secret revoke {name}");
    let revoke = Vec::from_iter(approval.values.iter().map(revoke));
    let spec = |name| Spec {
        hosts: entry.hosts.clone(),
        requests: Some(entry.requests.clone()),
        places: Some(entry.places.clone()).filter(|places: &Vec<Place>| !places.is_empty()),
        ..Spec::new(name)
    };
    let secrets = approval.values.into_iter().map(|(name, value)| (spec(name), value)).collect();
    let ledger = Ledger { store, run: run.clone(), project: project.workspace.clone() };
    // Inspecting the hosts ends the connections that they have, on which nothing is scrubbed.
    let open = || proxy.add_rules(rules, entry.hosts.clone());
    vault.admit(secrets, ledger, open).map_err(anyhow::Error::msg)?;
    covers.refresh();
    let limits = Some(report::limits(&entry.limits)).filter(|limits| !limits.is_empty());
    let limits = limits.map(|limits| format!("Limits: {}.", listed(&limits)));
    let works =
        format!("It works now, for {} at {}.", listed(&entry.requests), listed(&entry.hosts));
    Ok([works].into_iter().chain(limits).chain(revoke).collect())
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
    if let Some(Secret { spec, source }) = policy.secrets.get(name) {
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
