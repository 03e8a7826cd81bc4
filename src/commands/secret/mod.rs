//! `sandbox secret`. No command here prints a value, or takes one as an argument.

mod import;
mod prompt;
pub mod report;
mod scope;
mod web;

use std::io::{IsTerminal, Write, stdin};

use anyhow::{Context, Result, anyhow, ensure};
use jiff::Timestamp;
use secrets::store::{Entry, Store};
use secrets::{Name, Place, Value};

use crate::cli::{SecretCommand, SecretName};
use crate::message::warn;
use crate::project::Project;
use crate::trail;
use scope::Changes;

pub fn dispatch(command: &SecretCommand) -> Result<u8> {
    let project = Project::find()?;
    let report = match command {
        SecretCommand::Set { name, scope, web } => {
            set(&project, &parse(name)?, &Changes::parse(&project, scope)?, *web)
        }
        SecretCommand::Edit { name, scope } => {
            edit(&project, &parse(name)?, &Changes::parse(&project, scope)?)
        }
        SecretCommand::List { json } => report::list(&project, *json),
        SecretCommand::Show { name, json } => report::show(&project, &parse(name)?, *json),
        SecretCommand::Revoke { name } => revoke(&project, &parse(name)?),
        SecretCommand::Rm { name } => remove(&project, &parse(name)?),
        SecretCommand::Import { file, names, replace, scope } => {
            let names: Vec<_> = names.iter().map(|text| name_of(text)).collect::<Result<_>>()?;
            import::import(&project, file, &names, *replace, &Changes::parse(&project, scope)?)
        }
    };
    anstream::stdout().write_all(report?.as_bytes())?;
    Ok(0)
}

fn set(project: &Project, name: &Name, changes: &Changes, on_a_page: bool) -> Result<String> {
    ensure!(
        !name.looks_like_a_key(),
        "that looks like a key, and not like a name such as API_TOKEN\n{NO_VALUES}"
    );
    // Nobody should type a key, and then hear that a flag is missing.
    let known = project.state.read_store(|store| store.entry(name))?.flatten();
    let proposed = changes.apply(project, known)?;
    if on_a_page {
        return web::set(project, name, changes, proposed);
    }
    let places = proposed.places;
    let value = read_value(name).and_then(|value| check(name, &places, &value).map(|()| value));
    let value = value.with_context(|| format!("the value for {} was not stored", called(name)))?;
    let entry = project.state.change_store(|store| {
        let entry = renewed(changes.apply(project, store.entry(name)?)?);
        store.set(name, &entry, &value)?;
        Ok(entry)
    })?;
    note(project, "set", name, &entry);
    if value.is_quoted() {
        warn("the value is in quotes, and they are stored as part of it");
    }
    warn_if_unusable(name, &entry);
    Ok(format!("stored {name}\n{}", report::details(&entry)))
}

fn edit(project: &Project, name: &Name, changes: &Changes) -> Result<String> {
    ensure!(
        !changes.is_empty(),
        "name something to change, such as --host; `sandbox secret edit --help` lists it all"
    );
    let entry = change_entry(project, name, |store, entry| {
        *entry = changes.apply(project, Some(entry.clone()))?;
        check(name, &entry.places, &store.value(name)?)
            .with_context(|| format!("{name} was not changed"))
    })?;
    note(project, "edit", name, &entry);
    warn_if_unusable(name, &entry);
    Ok(format!("changed {name}\n{}", report::details(&entry)))
}

/// The value stays, so that responses are still scrubbed of it.
fn revoke(project: &Project, name: &Name) -> Result<String> {
    change_entry(project, name, |_, entry| {
        entry.revoked.get_or_insert(Timestamp::now());
        Ok(())
    })?;
    trail::note(&project.state, "secret revoke", name.as_str(), "");
    Ok(format!(
        "revoked {name}: the store gives it to no sandbox until it is set again\nits issuer still accepts it, and any copy in a variable or a file still works\n"
    ))
}

fn remove(project: &Project, name: &Name) -> Result<String> {
    ensure!(project.state.has_store(), absent(name));
    project
        .state
        .change_store(|store| store.remove(name)?.then_some(()).ok_or_else(|| absent(name)))?;
    trail::note(&project.state, "secret rm", name.as_str(), "");
    Ok(format!("removed {name}\n"))
}

/// Puts a secret's new scope in the trail.
pub fn note(project: &Project, change: &str, name: &Name, entry: &Entry) {
    let details = anstream::adapter::strip_str(&report::details(entry)).to_string();
    let lines = details.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "));
    let detail = lines.collect::<Vec<_>>().join("; ");
    trail::note(&project.state, &format!("secret {change}"), name.as_str(), &detail);
}

fn change_entry(
    project: &Project,
    name: &Name,
    change: impl FnOnce(&Store, &mut Entry) -> Result<()>,
) -> Result<Entry> {
    ensure!(project.state.has_store(), absent(name));
    project.state.change_store(|store| {
        let mut entry = store.entry(name)?.ok_or_else(|| absent(name))?;
        change(store, &mut entry)?;
        store.edit(name, &entry)?;
        Ok(entry)
    })
}

fn read_value(name: &Name) -> Result<Value> {
    match stdin().is_terminal() {
        true => Ok(Value::new(&prompt::hidden(&format!("Value for {name} (hidden): "))?)?),
        false => Ok(Value::from_file(stdin())?),
    }
}

/// A stored value is scrubbed from logs and messages too, so it must be distinctive.
fn check(name: &Name, places: &[Place], value: &Value) -> Result<()> {
    value.check_distinctive()?;
    let places = if places.is_empty() { Place::usual(name) } else { places };
    value.fits(places).map_err(|error| anyhow!("{error} (--in body)"))
}

/// The entry for a new value.
pub fn renewed(entry: Entry) -> Entry {
    Entry { set: Timestamp::now(), revoked: None, ..entry }
}

fn warn_if_unusable(name: &Name, entry: &Entry) {
    if let Err(words) = entry.check(Timestamp::now()) {
        let remedy = match entry.revoked {
            Some(_) => "set it again to lift that",
            None => "--expires, --max-uses and --rate change its limits",
        };
        warn(format!("{name} {words}; {remedy}"));
    }
}

fn parse(given: &SecretName) -> Result<Name> {
    ensure!(given.extra.is_empty(), NO_VALUES);
    name_of(&given.name)
}

fn name_of(text: &str) -> Result<Name> {
    ensure!(!text.contains('='), NO_VALUES);
    text.parse().map_err(|error| anyhow!("expected a secret's name, such as API_TOKEN: {error}"))
}

const NO_VALUES: &str = "give one name and no value: an argument shows in your shell's history and in ps\n\
                         `sandbox secret set NAME` asks for the value, or reads it from standard input";

/// A name that nothing is stored under is repeated only if it cannot be a key.
fn called(name: &Name) -> &str {
    if name.is_conventional() { name.as_str() } else { "that name" }
}

fn absent(name: &Name) -> anyhow::Error {
    anyhow!("nothing is stored under {}; `sandbox secret list` shows what is", called(name))
}
