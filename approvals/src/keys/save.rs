//! Saves what the user has submitted on a form: to the run's vault, the store, a `.env` file and the
//! policy, as the form asks.

use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use common::text::{comma_separated, escape_path};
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
use crate::context::RunContext;

/// Gives a run the keys that its agent has asked for, and keeps them for later runs if the user wants.
pub(super) fn save_for_run(
    context: &RunContext,
    form: &Form,
    submission: Submission,
) -> Result<Ending> {
    let keys = context
        .project
        .store()
        .change::<_, anyhow::Error>(|store| Ok(submission.fingerprints(store)?))?;
    let is_kept = submission.keep;
    let (mut notes, entry) = match &form.destination {
        Destination::File(file) => (write_env_file(context, file, &submission)?, None),
        Destination::Store(projects, proposed) => {
            let mut entry = submission.apply(Entry::clone(proposed));
            // Store the places that the user was shown. If the list stayed empty, the policy of a
            // later run could choose others. One entry serves all the names, so they must agree.
            let shown_places = form.places(&form.names[0]);
            if entry.places.is_empty()
                && form.names.iter().all(|name| form.places(name) == shown_places)
            {
                entry.places = shown_places.into();
            }
            (add_to_vault(context, projects, &entry, submission)?, Some(entry))
        }
    };
    if is_kept {
        notes.push(match (add_to_policy(context, &form.names, entry.as_ref()), &entry) {
            (Ok(file), _) => format!("Kept for later runs in {file}."),
            (Err(error), Some(_)) => format!(
                "It is stored, but no policy names it ({error:#}). To use it in a later run: sandbox run --secret {} -- COMMAND",
                form.names[0]
            ),
            (Err(error), None) => format!("This holds for this run, but was not kept for later ones: {error:#}"),
        });
    } else if entry.is_some() {
        notes.push("It is not stored, and is forgotten when this run ends.".into());
    }
    let scope = entry.map(|entry| {
        let (fields, limits) = (json!(entry), &entry.limits);
        json!({
            "hosts": fields["hosts"], "requests": fields["requests"], "in": fields["in"],
            "expires": limits.expires, "max_uses": limits.max_uses, "kept": is_kept,
        })
    });
    Ok(Ending::Saved(Saved { keys, notes, scope }))
}

/// Writes the values to a `.env` file, and records that in the trail. Returns notes for the user.
fn write_env_file(
    context: &RunContext,
    file: &EnvFile,
    submission: &Submission,
) -> Result<Vec<String>> {
    file.write(&submission.values)?;
    let detail = format!("to {}, readable in run {}", escape_path(&file.path), context.run);
    for (name, _) in &submission.values {
        trail::note(&context.project.state, "secret write", name.as_str(), &detail);
    }
    Ok(vec![format!("Written to {}, where the agent can read it.", escape_path(&file.path))])
}

/// Adds the values to the run's vault, and allows their requests. Also stores them if the user keeps
/// them. Returns notes for the user.
fn add_to_vault(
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
        project.store().change(|store| submission.write_to_store(store, projects, entry))?;
    }
    let names = Vec::from_iter(submission.values.iter().map(|(name, _)| name.clone()));
    let change = if submission.keep { "set" } else { "lend" };
    for name in &names {
        manage::note_scope(project, change, name, projects, entry);
    }
    let load = |(name, value)| LoadedSecret {
        spec: SecretSpec {
            hosts: entry.hosts.clone(),
            requests: Some(entry.requests.clone()),
            places: Some(entry.places.clone()).filter(|places: &Vec<Place>| !places.is_empty()),
            ..SecretSpec::new(name)
        },
        value,
        renewal: match submission.keep {
            true => Renewal::Store,
            false => Renewal::ThisRun(Box::new(Mutex::new(entry.clone()))),
        },
    };
    let secrets = submission.values.into_iter().map(load).collect();
    let access = StoreAccess { store, run: run.clone(), project: project.workspace.clone() };
    // Turning on TLS interception for the hosts closes their open tunnels, in which nothing would be
    // scrubbed. The vault calls this before any request can use the values.
    let intercept = || proxy.add_rules(rules, entry.hosts.clone());
    vault.admit(secrets, access, intercept).map_err(anyhow::Error::msg)?;
    env_files.refresh();

    let mut notes =
        Vec::from_iter(names.iter().filter_map(|name| context.policy_limit_warning(name)));
    if notes.is_empty() {
        notes.push(format!(
            "It works now, for {} at {}.",
            comma_separated(&entry.requests),
            comma_separated(&entry.hosts)
        ));
    }
    let limits = describe::limits(&entry.limits);
    if !limits.is_empty() {
        notes.push(format!("Limits: {}.", comma_separated(&limits)));
    }
    notes.extend(names.iter().map(|name| format!("To take it back: sandbox secret revoke {name}")));
    Ok(notes)
}

/// Adds the keys to the run's policy file, for later runs, and returns the file's path. With an
/// `entry` they are secrets of that scope. Without one they are readable values in a `.env` file.
fn add_to_policy(context: &RunContext, names: &[Name], entry: Option<&Entry>) -> Result<String> {
    let file = context.policy_file.as_ref().context("the run has no policy file")?;
    let (rules, mut added) = (entry.map(scope::rules).transpose()?, Vec::new());
    let path = edit::change(&context.project, file.named(), |policy, _, document| {
        for rule in rules.iter().flatten().filter(|rule| !policy.network.allow.contains(rule)) {
            edit::allow(document, &rule.to_string())?;
            added.push(rule.to_string());
        }
        names.iter().try_for_each(|name| match entry {
            Some(entry) => declare_secret(policy, document, name, entry),
            None => add_to_pass(policy, document, name),
        })
    })?;
    let location = format!("in {}", escape_path(&path));
    for rule in &added {
        trail::note(&context.project.state, "allow", rule, &location);
    }
    Ok(escape_path(&path))
}

/// Adds an empty `[secrets.NAME]` table, which takes its value and its scope from the store. If the
/// policy has that secret already, checks that its settings fit the stored entry.
fn declare_secret(
    policy: &Policy,
    document: &mut DocumentMut,
    name: &Name,
    entry: &Entry,
) -> Result<()> {
    if let Some(Secret { spec, source, .. }) = policy.secrets.get(name) {
        let has_host =
            |host| spec.hosts.is_empty() || spec.hosts.iter().any(|pattern| pattern.covers(host));
        let has_request = |request| {
            spec.requests
                .as_ref()
                .is_none_or(|all| all.iter().any(|pattern| pattern.covers(request)))
        };
        ensure!(
            matches!(source.value, Source::Store(_))
                && entry.hosts.iter().all(has_host)
                && entry.requests.iter().all(has_request),
            "the policy gives {name} another source or scope: edit {}",
            source.origin
        );
    } else {
        // An implicit table gets no `[secrets]` header of its own.
        let mut implicit = Table::new();
        implicit.set_implicit(true);
        let secrets = document.entry("secrets").or_insert(Item::Table(implicit));
        let secrets = secrets.as_table_like_mut().context("secrets must be a table")?;
        secrets.insert(name.as_str(), Item::Table(Table::new()));
    }
    Ok(())
}

/// Adds `name` to `pass` under `[env]`, so that later runs can read its value in the `.env` file.
fn add_to_pass(policy: &Policy, document: &mut DocumentMut, name: &Name) -> Result<()> {
    if policy.pass.iter().all(|passed| passed.value != *name) {
        let env = document.entry("env").or_insert(Item::Table(Table::new()));
        let pass = env["pass"].or_insert(toml_edit::value(Array::new()));
        pass.as_array_mut().context("pass must be a list")?.push(name.as_str());
    }
    Ok(())
}

/// Stores what the user has submitted for `sandbox secret set NAME --web`. `changes` are that command's
/// flags, and the choices on the form override them. Returns the stored scope, and the page's result.
pub fn save_to_store(
    project: &Project,
    name: &Name,
    changes: &Changes,
    submission: &Submission,
) -> Result<(Proposed, Saved)> {
    let (stored, keys) = project.store().change(|store| {
        let proposed = changes.propose(Some(store), name)?;
        let stored = Proposed { entry: submission.apply(proposed.entry), ..proposed };
        submission.write_to_store(store, &stored.projects, &stored.entry)?;
        Ok((stored, submission.fingerprints(store)?))
    })?;
    manage::note_scope(project, "set", name, &stored.projects, &stored.entry);
    let host = if stored.entry.hosts.is_empty() { "@HOST" } else { "" };
    let notes = vec![format!("To use it: sandbox run --secret {name}{host} -- COMMAND")];
    Ok((stored, Saved { keys, notes, scope: None }))
}
