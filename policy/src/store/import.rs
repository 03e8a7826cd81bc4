//! `sandbox secret import`: stores the values of a `.env` file, all in one step.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use common::paths;
use common::text::shown;
use lens::trail;
use secrets::dotenv::{self, Assignment};
use secrets::store::Store;
use secrets::{Name, Place, Value};

use super::changes::{Changes, Proposed};
use super::manage::check;
use super::projects::called;
use crate::project::Project;

const MOST_MEGABYTES: u64 = 1;

/// With `names`, only those are stored, and one that cannot be is an error.
pub fn import(
    project: &Project,
    file: &Path,
    names: &[Name],
    replace: bool,
    changes: &Changes,
    mut on_skip: impl FnMut(&str, anyhow::Error),
) -> Result<Vec<Name>> {
    let read = || -> Result<_> {
        let real = project.resolve(&project.absolute(file, &project.directory), &[])?.real;
        Ok(dotenv::parse(&paths::read(&real, MOST_MEGABYTES)?)?)
    };
    let nothing = || format!("nothing was imported from {}", shown(file));
    let mut assignments = read().with_context(nothing)?;
    if !names.is_empty() {
        assignments.retain(|own| own.name.as_ref().is_some_and(|name| names.contains(name)));
    }
    let is_missing = |name: &&Name| assignments.iter().all(|own| own.name.as_ref() != Some(name));
    if let Some(name) = names.iter().find(is_missing) {
        bail!("{}: it does not set {}", nothing(), called(name));
    }
    ensure!(!assignments.is_empty(), "{}: it sets no variable", nothing());

    let stored = project.store().change(|store| {
        let mut stored = Vec::new();
        for assignment in &assignments {
            // A stray line of a key can look like a name.
            let name = assignment.name.as_ref().filter(|name| name.is_conventional());
            let subject = format!(
                "line {}{}",
                assignment.line,
                name.map(|name| format!(" ({name})")).unwrap_or_default()
            );
            match put(store, assignment, replace, changes)? {
                Ok(name) => stored.push(name),
                Err(why) if names.is_empty() => on_skip(&subject, why),
                Err(why) => bail!("{}: {subject}: {why}", nothing()),
            }
        }
        Ok(stored)
    })?;
    for name in &stored {
        trail::note(
            &project.state,
            "secret import",
            name.as_str(),
            &format!("from {}", shown(file)),
        );
    }
    ensure!(!stored.is_empty(), nothing());
    Ok(stored.into_iter().cloned().collect())
}

/// The inner error is about this assignment alone.
fn put<'a>(
    store: &Store,
    assignment: &'a Assignment,
    replace: bool,
    changes: &Changes,
) -> Result<Result<&'a Name>> {
    let Some(name) = &assignment.name else {
        return Ok(Err(anyhow!("no variable can have its name")));
    };
    let proposed = changes.propose(Some(store), name)?;
    if proposed.replaces() && !replace {
        return Ok(Err(anyhow!("it is stored already; --replace replaces the value")));
    } else if assignment.refers_to_another() {
        return Ok(Err(anyhow!(
            "it refers to another variable; store the result with `sandbox secret set`"
        )));
    }
    let Proposed { projects, mut entry, .. } = proposed;
    let value = Value::new(assignment.value.as_bytes()).map_err(Into::into).and_then(|value| {
        value.check_untouched()?;
        if entry.places.is_empty() && value.fits(Place::usual(name)).is_err() {
            entry.places = vec![Place::Body];
        }
        check(name, &entry.places, &value).map(|()| value)
    });
    Ok(match value {
        Ok(value) => store.set(name, &projects, &entry, &value).map(|()| Ok(name))?,
        Err(why) => Err(why),
    })
}
