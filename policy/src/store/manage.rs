//! Sets, edits, revokes and removes stored secrets. Each change is recorded in the trail.

use std::error::Error;
use std::path::Path;

use common::control::{self, ControlError};
use jiff::Timestamp;
use lens::trail;
use secrets::store::{Entry, Projects, Store};
use secrets::{Name, Place, Value};

use super::changes::{Changes, Proposed, ScopeError};
use super::describe::{self, named_projects};
use super::projects::{EditTarget, Selection, SelectionError};
use crate::parse::ParseError;
use crate::project::Project;
use crate::store_dir::{Aborted, StoreError};

/// What to tell a user who may have put a secret's value on the command line.
pub const NO_VALUES_HINT: &str = "give one name and no value: an argument shows in your shell's history and in ps\n\
                                  `sandbox secret set NAME` asks for the value, or reads it from standard input";

/// Why a stored secret was not changed.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum ManageError {
    #[error("that looks like a key, and not like a name such as API_TOKEN\n{NO_VALUES_HINT}")]
    NameLooksLikeKey,
    #[error("{name} was not changed: {cause}")]
    ValueDoesNotFit { name: Name, cause: ValueError },
    #[error(transparent)]
    Scope(#[from] ScopeError),
    #[error(transparent)]
    Selection(#[from] SelectionError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Control(#[from] ControlError),
}

/// Why a value cannot be stored. No message quotes the value.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum ValueError {
    #[error(transparent)]
    Unfit(ParseError),
    #[error("{0} (--in body)")]
    OnlyFitsBody(ParseError),
}

impl ValueError {
    pub(crate) fn unfit(cause: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self::Unfit(ParseError::new(cause))
    }
}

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

/// Works out what [`set`] would do, so that a wrong name or flag is reported before the user types
/// a key.
pub fn propose(project: &Project, name: &Name, changes: &Changes) -> Result<Proposed, ManageError> {
    if name.looks_like_a_key() {
        return Err(ManageError::NameLooksLikeKey);
    }
    let store = project.store();
    changes.propose(store.open()?.as_ref(), name).map_err(|aborted| store.error_of(aborted))
}

/// Stores a value that has passed [`check_value`].
pub fn set(
    project: &Project,
    name: &Name,
    changes: &Changes,
    value: &Value,
) -> Result<Proposed, ManageError> {
    let stored = project.store().change::<_, ManageError>(|store| {
        let proposed = changes.propose(Some(store), name)?;
        store.set(name, &proposed.projects, &proposed.entry, value)?;
        Ok(proposed)
    })?;
    note_scope(project, "set", name, &stored.projects, &stored.entry);
    Ok(stored)
}

/// Changes a secret's scope, limits or projects, and keeps its value.
pub fn edit(project: &Project, name: &Name, changes: &Changes) -> Result<Edited, ManageError> {
    require_store(project, name)?;
    let edited = project.store().change(|store| edit_in(store, name, changes))?;
    note_scope(project, "edit", name, &edited.after, &edited.entry);
    Ok(edited)
}

fn edit_in(store: &Store, name: &Name, changes: &Changes) -> Result<Edited, Aborted<ManageError>> {
    let target = changes.projects.for_edit(name, &store.owners(name)?).map_err(Aborted::refused)?;
    // Taking a secret from other projects is plainly meant only if it is all that the command does,
    // and a named project or the current one has the secret.
    if !(changes.is_only_of_projects() && target.is_in_reach) {
        changes.projects.refuse_loss(name, &target).map_err(Aborted::refused)?;
    }
    let EditTarget { before, after, .. } = target;
    let Some(mut stored) = store.find(name, before.each()[0])? else {
        return Err(Aborted::refused(SelectionError::NothingStored(name.clone())));
    };
    stored.entry = changes.apply(stored.entry, &after).map_err(Aborted::refused)?;
    if let Err(cause) = check_value(name, &stored.entry.places, &store.value(&stored)?) {
        return Err(Aborted::Refused(ManageError::ValueDoesNotFit { name: name.clone(), cause }));
    }
    store.edit(&stored)?;
    store.assign(&stored, &after)?;
    Ok(Edited { before, after, entry: stored.entry })
}

/// The projects that `revoke` and `rm` act on. A login is one account's, so with no flag that is all who
/// share it. Anything else is taken only from the current project.
pub fn projects_meant(project: &Project, name: &Name, selection: &Selection) -> Projects {
    let owners =
        project.store().read(|store| store.owners(name)).ok().flatten().unwrap_or_default();
    let of_login =
        selection.pick(name, &owners).ok().filter(|_| name.is_issued() && selection.is_empty());
    of_login.unwrap_or_else(|| selection.named_or_current())
}

/// Blocks these projects' use of a secret, in running sandboxes too. The value stays in the store,
/// so that responses are still scrubbed of it.
pub fn revoke(project: &Project, name: &Name, projects: &Projects) -> Result<Revoked, ManageError> {
    let in_store = match project.store().exists() {
        true => project.store().change(|store| revoke_in(store, name, projects)),
        false => Ok((Vec::new(), false)),
    };
    // The store's error waits until here: a store that cannot be used must not keep a key that a
    // run holds in memory from being revoked.
    let workspaces: Vec<&Path> = projects.each().into_iter().flatten().collect();
    let runs = control::revoke(&project.state, name.as_str(), &workspaces)?;
    let (owners, in_store) = in_store?;
    if !in_store && runs.is_empty() {
        return Err(SelectionError::not_stored(name, projects, &owners).into());
    }
    if name.is_issued() {
        project.store().read(Store::note_token_change)?;
    }
    note_projects(project, "revoke", name, projects);
    Ok(Revoked { in_store, runs, owners })
}

/// Returns the owners from before the change, and whether any secret was revoked.
fn revoke_in(
    store: &Store,
    name: &Name,
    projects: &Projects,
) -> Result<(Vec<Projects>, bool), Aborted<StoreError>> {
    let (owners, mut is_revoked) = (store.owners(name)?, false);
    for workspace in projects.each() {
        let Some(mut stored) = store.separate(name, workspace)? else { continue };
        stored.entry.revoked.get_or_insert(Timestamp::now());
        store.edit(&stored)?;
        is_revoked = true;
    }
    Ok((owners, is_revoked))
}

/// Removes these projects' secret. Returns the projects of each secret with this name, from before
/// the removal.
pub fn remove(
    project: &Project,
    name: &Name,
    projects: &Projects,
) -> Result<Vec<Projects>, ManageError> {
    require_store(project, name)?;
    let owners = project.store().change::<_, ManageError>(|store| {
        let owners = store.owners(name)?;
        for single in projects.each().into_iter().map(Projects::of) {
            if !owners.iter().any(|owner| owner.overlaps(&single)) {
                return Err(Aborted::refused(SelectionError::not_stored(name, &single, &owners)));
            }
        }
        store.remove(name, projects)?;
        Ok(owners)
    })?;
    if name.is_issued() {
        project.store().read(Store::note_token_change)?;
    }
    note_projects(project, "rm", name, projects);
    Ok(owners)
}

/// Fails if a value cannot be stored for `places`. A stored value is scrubbed from logs and messages
/// too, so it must also be long enough not to occur there by chance.
pub fn check_value(name: &Name, places: &[Place], value: &Value) -> Result<(), ValueError> {
    value.check_distinctive().map_err(ValueError::unfit)?;
    let places = if places.is_empty() { Place::defaults_for(name) } else { places };
    value.fits(places).map_err(|cause| ValueError::OnlyFitsBody(ParseError::new(cause)))
}

/// Records in the trail that `change`, such as `set`, has given a secret this scope.
pub fn note_scope(
    project: &Project,
    change: &str,
    name: &Name,
    projects: &Projects,
    entry: &Entry,
) {
    let detail = describe::details(projects, entry).map(|(label, text)| format!("{label} {text}"));
    trail::note(&project.state, &format!("secret {change}"), name.as_str(), &detail.join("; "));
}

fn note_projects(project: &Project, change: &str, name: &Name, projects: &Projects) {
    let detail = format!("for {}", named_projects(projects));
    trail::note(&project.state, &format!("secret {change}"), name.as_str(), &detail);
}

/// Without this check, a command on a secret that does not exist would create an empty store.
fn require_store(project: &Project, name: &Name) -> Result<(), SelectionError> {
    if project.store().exists() { Ok(()) } else { Err(SelectionError::NothingStored(name.clone())) }
}
