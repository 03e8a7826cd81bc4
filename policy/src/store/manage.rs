//! Sets, edits, revokes and removes stored secrets. Each change is recorded in the trail.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use common::control;
use jiff::Timestamp;
use lens::trail;
use secrets::store::{Entry, Projects};
use secrets::{Name, Place, Value};

use super::changes::{Changes, Proposed};
use super::describe;
use super::projects::{absent, described, not_stored};
use crate::project::Project;

/// What [`edit`] has done.
pub struct Edited {
    /// The secret's projects before the change.
    pub before: Projects,
    /// Its projects now.
    pub after: Projects,
    /// Its scope and limits now.
    pub entry: Entry,
}

/// What [`revoke`] has done.
pub struct Revoked {
    /// Whether a stored secret was revoked.
    pub in_store: bool,
    /// The answer of each running sandbox that held a value for that run only.
    pub runs: Vec<String>,
    /// The projects of each secret with this name, before the change.
    pub owners: Vec<Projects>,
}

/// Works out what [`set`] would do, so that a wrong flag is reported before the user types a key.
pub fn propose(project: &Project, name: &Name, changes: &Changes) -> Result<Proposed> {
    changes
        .propose(project.store().open()?.as_ref(), name)
        .map_err(|error| project.store().blame(error))
}

/// Stores a value that has passed [`check`].
pub fn set(project: &Project, name: &Name, changes: &Changes, value: &Value) -> Result<Proposed> {
    let stored = project.store().change(|store| {
        let proposed = changes.propose(Some(store), name)?;
        store.set(name, &proposed.projects, &proposed.entry, value)?;
        Ok(proposed)
    })?;
    note(project, "set", name, &stored.projects, &stored.entry);
    Ok(stored)
}

/// Changes a secret's scope, limits or projects, and keeps its value.
pub fn edit(project: &Project, name: &Name, changes: &Changes) -> Result<Edited> {
    ensure!(project.store().exists(), absent(name));
    let edited = project.store().change(|store| {
        let owners = store.owners(name)?;
        let [before, after] =
            changes.projects.edit(name, &owners, changes.is_only_of_projects())?;
        let mut stored = store.find(name, before.each()[0])?.ok_or_else(|| absent(name))?;
        stored.entry = changes.apply(stored.entry, &after)?;
        check(name, &stored.entry.places, &store.value(&stored)?)
            .with_context(|| format!("{name} was not changed"))?;
        store.edit(&stored).and_then(|()| store.assign(&stored, &after))?;
        Ok(Edited { before, after, entry: stored.entry })
    })?;
    note(project, "edit", name, &edited.after, &edited.entry);
    Ok(edited)
}

/// Blocks these projects' use of a secret, in running sandboxes too. The value stays in the store,
/// so that responses are still scrubbed of it.
pub fn revoke(project: &Project, name: &Name, projects: &Projects) -> Result<Revoked> {
    let in_store = project.store().exists().then(|| {
        project.store().change(|store| {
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
    let workspaces: Vec<&Path> = projects.each().into_iter().flatten().collect();
    let runs = control::revoke(&project.state, name.as_str(), &workspaces)?;
    let (owners, in_store) = in_store.transpose()?.unwrap_or_default();
    ensure!(in_store || !runs.is_empty(), not_stored(name, projects, &owners));
    trail::note(
        &project.state,
        "secret revoke",
        name.as_str(),
        &format!("for {}", described(projects)),
    );
    Ok(Revoked { in_store, runs, owners })
}

/// Removes these projects' secret. Returns the projects of each secret with this name, before that.
pub fn remove(project: &Project, name: &Name, projects: &Projects) -> Result<Vec<Projects>> {
    ensure!(project.store().exists(), absent(name));
    let owners = project.store().change(|store| {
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
    trail::note(
        &project.state,
        "secret rm",
        name.as_str(),
        &format!("for {}", described(projects)),
    );
    Ok(owners)
}

/// Records a secret's new scope in the trail.
pub fn note(project: &Project, change: &str, name: &Name, projects: &Projects, entry: &Entry) {
    let detail = describe::details(projects, entry).map(|(label, text)| format!("{label} {text}"));
    trail::note(&project.state, &format!("secret {change}"), name.as_str(), &detail.join("; "));
}

/// A stored value is scrubbed from logs and messages too, so it must be distinctive.
pub fn check(name: &Name, places: &[Place], value: &Value) -> Result<()> {
    value.check_distinctive()?;
    let places = if places.is_empty() { Place::usual(name) } else { places };
    value.fits(places).map_err(|error| anyhow!("{error} (--in body)"))
}
