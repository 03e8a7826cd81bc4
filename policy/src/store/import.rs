//! `sandbox secret import`: stores the values of a `.env` file, all in one transaction.

use std::fmt;
use std::path::{Path, PathBuf};

use common::paths;
use common::text::escape_path;
use lens::trail;
use secrets::dotenv::{self, Assignment};
use secrets::store::Store;
use secrets::{Name, Place, Value};

use super::changes::{Changes, Proposed, ScopeError};
use super::describe::safe_name;
use super::manage::{ValueError, check_value};
use crate::parse::ParseError;
use crate::project::{PathError, Project};
use crate::store_dir::{Aborted, StoreError};

const MAX_FILE_MEGABYTES: u64 = 1;

/// What to do with a variable whose name is stored already.
#[derive(Clone, Copy, PartialEq)]
pub enum IfStored {
    /// Keep the stored value.
    Skip,
    /// Replace it, as `--replace` asks.
    Replace,
}

/// Why nothing was imported.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum ImportError {
    #[error("nothing was imported from {}: {cause}", escape_path(.file))]
    Unreadable { file: PathBuf, cause: PathError },
    #[error("nothing was imported from {}: {cause}", escape_path(.file))]
    Malformed { file: PathBuf, cause: ParseError },
    #[error("nothing was imported from {}: it does not set {safe_name}", escape_path(.file))]
    NameNotSet { file: PathBuf, safe_name: String },
    #[error("nothing was imported from {}: it sets no variable", escape_path(.0))]
    NoVariables(PathBuf),
    #[error("nothing was imported from {}: {skipped}", escape_path(.file))]
    NamedVariableSkipped { file: PathBuf, skipped: Skipped },
    #[error("nothing was imported from {}", escape_path(.0))]
    AllSkipped(PathBuf),
    #[error(transparent)]
    Scope(#[from] ScopeError),
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// A line of the file that was not stored. It is displayed as `line 3 (NAME): reason`.
#[derive(Debug)]
pub struct Skipped {
    line: usize,
    /// Only a name that is written as names usually are. A stray line of a key can look like a name.
    name: Option<Name>,
    reason: SkipReason,
}

/// Why a line was not stored.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum SkipReason {
    #[error("no variable can have its name")]
    InvalidName,
    #[error("it is stored already; --replace replaces the value")]
    AlreadyStored,
    #[error("it refers to another variable; store the result with `sandbox secret set`")]
    RefersToVariable,
    #[error(transparent)]
    Value(#[from] ValueError),
}

/// Stores the variables of `file` with the scope that `changes` gives, and returns their names.
///
/// With no `names`, all variables are stored, and `on_skip` is told of each that cannot be. With
/// `names`, only those are stored, and if one cannot be, none is.
pub fn import(
    project: &Project,
    file: &Path,
    names: &[Name],
    if_stored: IfStored,
    changes: &Changes,
    mut on_skip: impl FnMut(Skipped),
) -> Result<Vec<Name>, ImportError> {
    let assignments = read_assignments(project, file, names)?;
    let stored = project.store().change(|store| {
        let mut stored = Vec::new();
        for assignment in &assignments {
            match store_assignment(store, assignment, if_stored, changes)? {
                Ok(name) => stored.push(name.clone()),
                Err(reason) if names.is_empty() => on_skip(Skipped::new(assignment, reason)),
                Err(reason) => {
                    let (file, skipped) = (file.into(), Skipped::new(assignment, reason));
                    return Err(Aborted::Refused(ImportError::NamedVariableSkipped {
                        file,
                        skipped,
                    }));
                }
            }
        }
        Ok(stored)
    })?;
    for name in &stored {
        let detail = format!("from {}", escape_path(file));
        trail::note(&project.state, "secret import", name.as_str(), &detail);
    }
    if stored.is_empty() { Err(ImportError::AllSkipped(file.into())) } else { Ok(stored) }
}

/// The assignments to `names`, or all of the file's if there are no `names`.
fn read_assignments(
    project: &Project,
    file: &Path,
    names: &[Name],
) -> Result<Vec<Assignment>, ImportError> {
    let bytes = project
        .resolve_argument(file)
        .and_then(|real| Ok(paths::read(&real, MAX_FILE_MEGABYTES)?))
        .map_err(|cause| ImportError::Unreadable { file: file.into(), cause })?;
    let mut assignments = dotenv::parse(&bytes).map_err(|cause| ImportError::Malformed {
        file: file.into(),
        cause: ParseError::new(cause),
    })?;

    let sets = |assignment: &Assignment, name: &Name| assignment.name.as_ref() == Some(name);
    if !names.is_empty() {
        assignments.retain(|assignment| names.iter().any(|name| sets(assignment, name)));
    }
    let is_set = |name: &Name| assignments.iter().any(|assignment| sets(assignment, name));
    if let Some(name) = names.iter().find(|name| !is_set(name)) {
        Err(ImportError::NameNotSet { file: file.into(), safe_name: safe_name(name).into() })
    } else if assignments.is_empty() {
        Err(ImportError::NoVariables(file.into()))
    } else {
        Ok(assignments)
    }
}

/// The outer error ends the whole import. The inner one is about this assignment alone.
fn store_assignment<'a>(
    store: &Store,
    assignment: &'a Assignment,
    if_stored: IfStored,
    changes: &Changes,
) -> Result<Result<&'a Name, SkipReason>, Aborted<ImportError>> {
    let Some(name) = &assignment.name else { return Ok(Err(SkipReason::InvalidName)) };
    let proposed = changes.propose::<ImportError>(Some(store), name)?;
    if proposed.replaces() && if_stored == IfStored::Skip {
        return Ok(Err(SkipReason::AlreadyStored));
    } else if assignment.refers_to_another() {
        return Ok(Err(SkipReason::RefersToVariable));
    }
    let Proposed { projects, mut entry, .. } = proposed;
    match checked_value(name, assignment, &mut entry.places) {
        Ok(value) => store.set(name, &projects, &entry, &value)?,
        Err(error) => return Ok(Err(error.into())),
    }
    Ok(Ok(name))
}

/// A value that no header can hold, such as a PEM key, gets the body as its place if it has none.
fn checked_value(
    name: &Name,
    assignment: &Assignment,
    places: &mut Vec<Place>,
) -> Result<Value, ValueError> {
    let value = Value::new(assignment.value.as_bytes()).map_err(ValueError::unfit)?;
    value.check_untouched().map_err(ValueError::unfit)?;
    if places.is_empty() && value.fits(Place::defaults_for(name)).is_err() {
        places.push(Place::Body);
    }
    check_value(name, places, &value)?;
    Ok(value)
}

impl Skipped {
    fn new(assignment: &Assignment, reason: SkipReason) -> Self {
        let name = assignment.name.clone().filter(Name::is_conventional);
        Self { line: assignment.line, name, reason }
    }
}

impl fmt::Display for Skipped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.name {
            Some(name) => write!(f, "line {} ({name}): {}", self.line, self.reason),
            None => write!(f, "line {}: {}", self.line, self.reason),
        }
    }
}
