//! Looks up stored secrets, for `sandbox secret list` and `show`. Nothing here reads a value.

use jiff::Timestamp;
use secrets::Name;
use secrets::store::{self, Attempt, Entry, Projects};

use super::projects::{Selection, SelectionError};
use crate::project::Project;
use crate::store_dir::StoreError;

/// One stored secret, and how it has been used.
pub struct History {
    /// The projects that get it.
    pub projects: Projects,
    /// Its scope and limits.
    pub entry: Entry,
    /// The recorded attempts to use it.
    pub attempts: Vec<Attempt>,
}

impl History {
    /// When it was last allowed to be used, if the recorded attempts reach back that far.
    pub fn last_used(&self) -> Option<Timestamp> {
        self.attempts
            .iter()
            .filter(|attempt| attempt.reason.is_none())
            .map(|attempt| attempt.time)
            .max()
    }
}

/// A fault in the store that does not keep the other secrets from being listed.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum ListWarning {
    #[error(transparent)]
    UnusableKey(StoreError),
    #[error(transparent)]
    UnreadableSecret(store::Error),
}

/// Why a secret cannot be shown.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum HistoryError {
    #[error(transparent)]
    Selection(#[from] SelectionError),
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// Lists every secret that can be read.
pub fn list(
    project: &Project,
    warn: impl Fn(ListWarning),
) -> Result<Vec<(Name, History)>, StoreError> {
    let all = project.store().read(|store| {
        if let Err(error) = store.check_key() {
            warn(ListWarning::UnusableKey(project.store().error(error)));
        }
        let mut all = Vec::new();
        for name in store.names()? {
            for projects in store.owners(&name)? {
                match store.find(&name, projects.each()[0]) {
                    Ok(found) => all.extend(found.map(|stored| {
                        let attempts = store.attempts(&stored).unwrap_or_default();
                        (stored.name, History { projects, entry: stored.entry, attempts })
                    })),
                    Err(error) => warn(ListWarning::UnreadableSecret(error)),
                }
            }
        }
        Ok(all)
    })?;
    Ok(all.unwrap_or_default())
}

/// Finds the secret that the selected projects get. If no flag names a project and only one secret
/// has this name, that secret is meant, whichever projects it is for.
pub fn history(
    project: &Project,
    name: &Name,
    selection: &Selection,
) -> Result<History, HistoryError> {
    let owners = project.store().read(|store| store.owners(name))?.unwrap_or_default();
    let projects = match &owners[..] {
        [only] if selection.is_empty() => only.clone(),
        _ => selection.pick(name, &owners)?,
    };
    let found = project.store().read(|store| {
        let found = store.find(name, projects.each()[0])?;
        found.map(|stored| Ok((store.attempts(&stored)?, stored.entry))).transpose()
    })?;
    let (attempts, entry) =
        found.flatten().ok_or_else(|| SelectionError::NothingStored(name.clone()))?;
    Ok(History { projects, entry, attempts })
}
