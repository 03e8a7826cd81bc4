//! Saves what the user has submitted on a form: to the run's vault, the store, a `.env` file and the
//! policy, as the form asks.

use std::path::PathBuf;
use std::sync::Mutex;

use common::text::{comma_separated, escape_path};
use lens::trail;
use policy::edit::{self, EditError};
use policy::store::{Changes, Proposed, ScopeError, describe, manage};
use policy::{Aborted, Origin, Policy, Project, Secret, Source, StoreError};
use secrets::store::{Entry, Fingerprint, Projects, Store};
use secrets::{LoadedSecret, Name, Place, Renewal, SecretSpec, StoreAccess, VaultError};
use serde_json::{Value, json};
use toml_edit::{Array, DocumentMut, Item, Table};

use super::env_file::{EnvFile, EnvFileError};
use super::form::{Destination, Form};
use super::review::Submission;
use super::scope::{self, RowError};
use crate::context::RunContext;

/// The result of saving a submission.
pub struct Saved {
    /// Each key's name, and the fingerprint of its value.
    pub keys: Vec<(Name, Fingerprint)>,
    /// Sentences for the user, on what was done and how to undo it.
    pub(super) notes: Vec<String>,
    /// JSON for the agent: where and for how long it can use the keys. `None` for a `.env` file, and
    /// when no agent has asked.
    pub(super) scope: Option<Value>,
}

/// Why the submitted keys were not saved.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum SaveError {
    #[error("{0} has just been stored by another command")]
    StoredMeanwhile(Name),
    #[error("the store has just been removed")]
    StoreRemoved,
    #[error("the run has ended")]
    RunEnded,
    #[error("cannot write {}: {cause}", escape_path(.path))]
    EnvFile { path: PathBuf, cause: EnvFileError },
    #[error(transparent)]
    Rule(#[from] RowError),
    #[error(transparent)]
    Scope(#[from] ScopeError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Vault(#[from] VaultError),
}

/// Why the keys could not be added to the policy for later runs.
#[derive(Debug, thiserror::Error)]
enum NotKept {
    #[error("the run has no policy file")]
    NoPolicyFile,
    #[error("the policy gives {name} another source or scope: edit {origin}")]
    DeclaredDifferently { name: Name, origin: Origin },
    #[error("secrets must be a table")]
    SecretsIsNoTable,
    #[error("pass must be a list")]
    PassIsNoList,
    #[error(transparent)]
    Rule(#[from] RowError),
    #[error(transparent)]
    Edit(#[from] EditError),
}

/// Gives a run the keys that its agent has asked for, and keeps them for later runs if the user wants.
pub(super) fn save_for_run(
    context: &RunContext,
    form: &Form,
    submission: Submission,
) -> Result<Saved, SaveError> {
    let keys = context
        .project
        .store()
        .change::<_, SaveError>(|store| Ok(submission.fingerprints(store)?))?;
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
                "It is stored, but no policy names it ({error}). To use it in a later run: sandbox run --secret {} -- COMMAND",
                form.names[0]
            ),
            (Err(error), None) => format!("This holds for this run, but was not kept for later ones: {error}"),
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
    Ok(Saved { keys, notes, scope })
}

/// Writes the values to a `.env` file, and records that in the trail. Returns notes for the user.
fn write_env_file(
    context: &RunContext,
    file: &EnvFile,
    submission: &Submission,
) -> Result<Vec<String>, SaveError> {
    file.write(&submission.values)
        .map_err(|cause| SaveError::EnvFile { path: file.path.clone(), cause })?;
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
) -> Result<Vec<String>, SaveError> {
    let RunContext { project, vault, run, env_files, .. } = context;
    let proxy = context.proxy.upgrade().ok_or(SaveError::RunEnded)?;
    let rules = scope::rules(entry)?;
    let store = project.store().open()?.ok_or(SaveError::StoreRemoved)?;
    if submission.keep {
        project.store().change(|store| write_to_store(&submission, store, projects, entry))?;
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
    vault.admit(secrets, access, intercept)?;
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
fn add_to_policy(
    context: &RunContext,
    names: &[Name],
    entry: Option<&Entry>,
) -> Result<String, NotKept> {
    let file = context.policy_file.as_ref().ok_or(NotKept::NoPolicyFile)?;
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
) -> Result<(), NotKept> {
    if let Some(Secret { spec, source, .. }) = policy.secrets.get(name) {
        let has_host =
            |host| spec.hosts.is_empty() || spec.hosts.iter().any(|pattern| pattern.covers(host));
        let has_request = |request| {
            spec.requests
                .as_ref()
                .is_none_or(|all| all.iter().any(|pattern| pattern.covers(request)))
        };
        let fits = matches!(source.value, Source::Store(_))
            && entry.hosts.iter().all(has_host)
            && entry.requests.iter().all(has_request);
        if !fits {
            return Err(NotKept::DeclaredDifferently {
                name: name.clone(),
                origin: source.origin.clone(),
            });
        }
    } else {
        // An implicit table gets no `[secrets]` header of its own.
        let mut implicit = Table::new();
        implicit.set_implicit(true);
        let secrets = document.entry("secrets").or_insert(Item::Table(implicit));
        let secrets = secrets.as_table_like_mut().ok_or(NotKept::SecretsIsNoTable)?;
        secrets.insert(name.as_str(), Item::Table(Table::new()));
    }
    Ok(())
}

/// Adds `name` to `pass` under `[env]`, so that later runs can read its value in the `.env` file.
fn add_to_pass(policy: &Policy, document: &mut DocumentMut, name: &Name) -> Result<(), NotKept> {
    if policy.pass.iter().all(|passed| passed.value != *name) {
        let env = document.entry("env").or_insert(Item::Table(Table::new()));
        let pass = env["pass"].or_insert(toml_edit::value(Array::new()));
        pass.as_array_mut().ok_or(NotKept::PassIsNoList)?.push(name.as_str());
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
) -> Result<(Proposed, Saved), SaveError> {
    let (stored, keys) = project.store().change(|store| {
        let proposed = changes.propose(Some(store), name)?;
        let stored = Proposed { entry: submission.apply(proposed.entry), ..proposed };
        write_to_store(submission, store, &stored.projects, &stored.entry)?;
        Ok((stored, submission.fingerprints(store)?))
    })?;
    manage::note_scope(project, "set", name, &stored.projects, &stored.entry);
    let host = if stored.entry.hosts.is_empty() { "@HOST" } else { "" };
    let notes = vec![format!("To use it: sandbox run --secret {name}{host} -- COMMAND")];
    Ok((stored, Saved { keys, notes, scope: None }))
}

/// Stores the submitted values. Call it while the store is locked for a change: it checks again that
/// no value is replaced without the user's consent.
fn write_to_store(
    submission: &Submission,
    store: &Store,
    projects: &Projects,
    entry: &Entry,
) -> Result<(), Aborted<SaveError>> {
    for (name, value) in &submission.values {
        let replaces = store.owners(name)?.iter().any(|owner| owner.overlaps(projects));
        if replaces && !submission.replace.contains(&name.to_string()) {
            return Err(Aborted::Refused(SaveError::StoredMeanwhile(name.clone())));
        }
        store.set(name, projects, entry, value)?;
    }
    Ok(())
}
