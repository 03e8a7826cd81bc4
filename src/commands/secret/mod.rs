//! `sandbox secret`. No command here prints a value, or takes one as an argument.

mod import;
mod projects;
mod prompt;
pub mod report;
mod scope;
mod web;

use std::io::{IsTerminal, Write, stdin};

use anyhow::{Context, Result, anyhow, ensure};
use jiff::Timestamp;
use secrets::store::{Entry, Projects};
use secrets::{Name, Place, Value};

use crate::cli::{SecretCommand, SecretName};
use crate::message::warn;
use crate::project::Project;
use crate::{control, trail};
use projects::{Selection, described, left_unchanged, losers, not_stored};
use scope::{Changes, Proposed};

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
        SecretCommand::Show { name, whose, json } => {
            report::show(&project, &parse(name)?, &Selection::of_flags(&project, whose)?, *json)
        }
        SecretCommand::Revoke { name, whose } => revoke(
            &project,
            &parse(name)?,
            &Selection::of_flags(&project, whose)?.named_or_current(),
        ),
        SecretCommand::Rm { name, whose } => remove(
            &project,
            &parse(name)?,
            &Selection::of_flags(&project, whose)?.named_or_current(),
        ),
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
    let store = project.state.open_store()?;
    let proposed =
        changes.propose(store.as_ref(), name).map_err(|error| project.state.blame(error))?;
    drop(store);
    if on_a_page {
        return web::set(project, name, changes, proposed);
    }
    let places = proposed.entry.places;
    let value = read_value(name).and_then(|value| check(name, &places, &value).map(|()| value));
    let value = value.with_context(|| format!("the value for {} was not stored", called(name)))?;
    let stored = project.state.change_store(|store| {
        let proposed = changes.propose(Some(store), name)?;
        store.set(name, &proposed.projects, &proposed.entry, &value)?;
        Ok(proposed)
    })?;
    if value.is_quoted() {
        warn("the value is in quotes, and they are stored as part of it");
    }
    Ok(format!("stored {name}\n{}", announce(project, name, &stored)))
}

/// Puts a value that has just been set in the trail, and returns what to tell the user of it.
fn announce(project: &Project, name: &Name, stored: &Proposed) -> String {
    let Proposed { projects, entry, owners } = stored;
    note(project, "set", name, projects, entry);
    warn_if_unusable(name, entry);
    report::details(projects, entry) + &left_unchanged("set", name, projects, owners)
}

fn edit(project: &Project, name: &Name, changes: &Changes) -> Result<String> {
    ensure!(
        !changes.is_empty(),
        "name something to change, such as --host; `sandbox secret edit --help` lists it all"
    );
    ensure!(project.state.has_store(), absent(name));
    let (picked, projects, entry) = project.state.change_store(|store| {
        let owners = store.owners(name)?;
        let [picked, projects] =
            changes.projects.edit(name, &owners, changes.is_only_of_projects())?;
        let mut stored = store.find(name, picked.each()[0])?.ok_or_else(|| absent(name))?;
        stored.entry = changes.apply(stored.entry, &projects)?;
        check(name, &stored.entry.places, &store.value(&stored)?)
            .with_context(|| format!("{name} was not changed"))?;
        store.edit(&stored).and_then(|()| store.assign(&stored, &projects))?;
        Ok((picked, projects, stored.entry))
    })?;
    note(project, "edit", name, &projects, &entry);
    warn_if_unusable(name, &entry);
    let title = match changes.is_only_of_projects() && picked == projects {
        true => format!("{name} is unchanged: it is for {} already", described(&projects)),
        false => format!("changed {name}"),
    };
    let lost = losers(&picked, &projects).map(|losers| format!("{name} is taken from {losers}\n"));
    Ok(format!("{title}\n{}{}", report::details(&projects, &entry), lost.unwrap_or_default()))
}

/// The value stays, so that responses are still scrubbed of it.
fn revoke(project: &Project, name: &Name, projects: &Projects) -> Result<String> {
    let in_store = project.state.has_store().then(|| {
        project.state.change_store(|store| {
            let (owners, mut revoked) = (store.owners(name)?, false);
            for workspace in projects.each() {
                let Some(mut stored) = store.separate(name, workspace)? else { continue };
                stored.entry.revoked.get_or_insert(Timestamp::now());
                store.edit(&stored)?;
                revoked = true;
            }
            Ok((owners, revoked))
        })
    });
    // A store that cannot be used must not keep a run's own key from being revoked.
    let runs = control::revoke(&project.state, name, projects)?;
    let (owners, revoked) = in_store.transpose()?.unwrap_or_default();
    ensure!(revoked || !runs.is_empty(), not_stored(name, projects, &owners));
    let whom = described(projects);
    trail::note(&project.state, "secret revoke", name.as_str(), &format!("for {whom}"));
    let lines = [
        revoked.then(|| format!("revoked {name} for {whom}, until it is set again\n")),
        Some(String::from_iter(runs.iter().map(|answer| format!("{answer}\n")))),
        revoked.then(|| left_unchanged("revoke", name, projects, &owners)),
        Some(
            "its issuer still accepts it, and any copy in a variable or a file still works\n"
                .into(),
        ),
    ];
    Ok(lines.into_iter().flatten().collect())
}

fn remove(project: &Project, name: &Name, projects: &Projects) -> Result<String> {
    ensure!(project.state.has_store(), absent(name));
    let owners = project.state.change_store(|store| {
        let owners = store.owners(name)?;
        for one in projects.each().into_iter().map(Projects::of) {
            ensure!(
                owners.iter().any(|owner| owner.overlaps(&one)),
                not_stored(name, &one, &owners)
            );
        }
        store.remove(name, projects)?;
        Ok(owners)
    })?;
    let whom = described(projects);
    trail::note(&project.state, "secret rm", name.as_str(), &format!("for {whom}"));
    let fallback = (*projects != Projects::All && owners.contains(&Projects::All))
        .then(|| format!("runs there now get the {name} that is stored for all projects\n"));
    let others = left_unchanged("rm", name, projects, &owners);
    Ok(format!("removed {name} for {whom}\n{}{others}", fallback.unwrap_or_default()))
}

/// Puts a secret's new scope in the trail.
pub fn note(project: &Project, change: &str, name: &Name, projects: &Projects, entry: &Entry) {
    let details = anstream::adapter::strip_str(&report::details(projects, entry)).to_string();
    let lines = details.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "));
    let detail = lines.collect::<Vec<_>>().join("; ");
    trail::note(&project.state, &format!("secret {change}"), name.as_str(), &detail);
}

fn read_value(name: &Name) -> Result<Value> {
    let value = match stdin().is_terminal() {
        true => Value::new(&prompt::hidden(&format!("Value for {name} (hidden): "))?)?,
        false => Value::from_file(stdin())?,
    };
    Ok(value.check_untouched().map(|()| value)?)
}

/// A stored value is scrubbed from logs and messages too, so it must be distinctive.
fn check(name: &Name, places: &[Place], value: &Value) -> Result<()> {
    value.check_distinctive()?;
    let places = if places.is_empty() { Place::usual(name) } else { places };
    value.fits(places).map_err(|error| anyhow!("{error} (--in body)"))
}

fn warn_if_unusable(name: &Name, entry: &Entry) {
    report::unusable(name, entry).into_iter().for_each(warn);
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
    not_stored(name, &Projects::All, &[])
}
