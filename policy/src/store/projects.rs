//! Which projects a `sandbox secret` command acts on, and what it says about the others.

use std::path::{Path, PathBuf};

use common::text::escape_path;
use secrets::Name;
use secrets::store::Projects;

use super::describe::{named_projects, project_flags, safe_name};
use crate::project::{PathError, Project};

/// The projects that a command's flags name.
pub struct Selection {
    /// From `--project` or `--all-projects`.
    named: Option<Projects>,
    /// From `--add-project`.
    added: Vec<PathBuf>,
    /// The workspace that the command was given in.
    current: Option<PathBuf>,
}

/// Why a command's projects select no secret, or would cost a project its secret.
#[derive(thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum SelectionError {
    #[error(transparent)]
    Path(#[from] PathError),
    #[error("{} is no directory", escape_path(.0))]
    NotADirectory(PathBuf),
    #[error("{} is never a project; for all of them use --all-projects", escape_path(.0))]
    NeverAProject(PathBuf),
    #[error(
        "this directory is no project: change to one, or add --project DIRECTORY or --all-projects"
    )]
    NoProject,
    #[error("nothing is stored under {}; `sandbox secret list` shows what is", safe_name(.0))]
    NothingStored(Name),
    #[error(
        "{name} is not stored for {}; to act on another {name}, add its flags:\n  {}",
        named_projects(.projects),
        Vec::from_iter(.owners.iter().map(project_flags)).join("\n  ")
    )]
    StoredForOthers { name: Name, projects: Projects, owners: Vec<Projects> },
    #[error(
        "another {name} is stored for {}, and would be lost\nto remove it first: sandbox secret rm {name} {}",
        named_projects(.other),
        project_flags(.other)
    )]
    WouldReplaceOther { name: Name, other: Projects },
    #[error(
        "--project replaces a secret's projects, so this would take {name} from {losers}\n\
         to keep them, use --add-project; to take it from them, run this with no other flag, in a project that has it:\n  sandbox secret edit {name} {}",
        project_flags(.after)
    )]
    WouldTakeFromOthers { name: Name, losers: String, after: Projects },
}

/// Prints the message. A derived `Debug` would show a name that [`safe_name`] keeps out of it.
impl std::fmt::Debug for SelectionError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Display::fmt(self, f)
    }
}

type Result<T> = std::result::Result<T, SelectionError>;

/// The projects of the secret that `sandbox secret edit` means.
pub(crate) struct EditTarget {
    pub before: Projects,
    pub after: Projects,
    /// Whether a run in a named project or in the current one gets this secret.
    pub is_in_reach: bool,
}

impl SelectionError {
    /// The error for a name under which `projects` have no secret of their own.
    pub(crate) fn not_stored(name: &Name, projects: &Projects, owners: &[Projects]) -> Self {
        let name = name.clone();
        match owners {
            [] => Self::NothingStored(name),
            _ => Self::StoredForOthers { name, projects: projects.clone(), owners: owners.into() },
        }
    }
}

impl Selection {
    /// For a secret's new scope: `only` and `all` replace its projects, and `added` adds to them.
    pub(crate) fn of_scope(
        project: &Project,
        only: &[PathBuf],
        added: &[PathBuf],
        all: bool,
    ) -> Result<Self> {
        let workspaces = |paths: &[PathBuf]| -> Result<Vec<_>> {
            paths.iter().map(|path| workspace(project, project.resolve_argument(path)?)).collect()
        };
        let (only, added) = (workspaces(only)?, workspaces(added)?);
        Ok(Self { added, ..Self::new(project, all, only) })
    }

    /// For a command that acts on an existing secret. `only` is `--project`, and `all` is
    /// `--all-projects`. A project whose directory is gone can still be named, by the path it had.
    pub fn of_flags(project: &Project, only: &[PathBuf], all: bool) -> Result<Self> {
        let workspace_or_gone = |path: &PathBuf| {
            let real = project.resolve_argument(path)?;
            if real.exists() { workspace(project, real) } else { Ok(real) }
        };
        let only = only.iter().map(workspace_or_gone).collect::<Result<_>>()?;
        Ok(Self::new(project, all, only))
    }

    fn new(project: &Project, all: bool, only: Vec<PathBuf>) -> Self {
        let only = (!only.is_empty()).then(|| Projects::only(only));
        let named = if all { Some(Projects::All) } else { only };
        Self { named, added: Vec::new(), current: project.workspace.clone() }
    }

    /// Whether no flag names a project.
    pub fn is_empty(&self) -> bool {
        self.named.is_none() && self.added.is_empty()
    }

    /// The named projects, or else the current one. Outside any project, that is all projects.
    pub fn named_or_current(&self) -> Projects {
        self.named.clone().unwrap_or_else(|| Projects::of(self.current.as_deref()))
    }

    /// The projects of the secret that a run in the named or the current project gets.
    pub fn pick(&self, name: &Name, owners: &[Projects]) -> Result<Projects> {
        let wanted = self.named_or_current();
        let found = owner_of(&wanted, owners).or(owner_of(&Projects::All, owners));
        found.cloned().ok_or_else(|| SelectionError::not_stored(name, &wanted, owners))
    }

    /// The projects that get a new value.
    pub(crate) fn for_new_value(&self, name: &Name, owners: &[Projects]) -> Result<Projects> {
        let replaced = self.named.clone().unwrap_or_else(|| Projects::only(self.current.clone()));
        let projects = self.with_added(replaced.clone());
        if projects.each().is_empty() {
            return Err(SelectionError::NoProject);
        }
        refuse_overlap(name, &projects, owners.iter().filter(|owner| !owner.overlaps(&replaced)))?;
        Ok(projects)
    }

    /// Finds the secret that `sandbox secret edit` means, and works out its new projects.
    pub(crate) fn for_edit(&self, name: &Name, owners: &[Projects]) -> Result<EditTarget> {
        let current = [Projects::of(self.current.as_deref()), Projects::All];
        let mut candidates = self.named.iter().chain(&current);
        let in_reach = candidates.find_map(|projects| owner_of(projects, owners));
        let before = match (in_reach, owners) {
            (Some(found), _) => found,
            // As in `edit NAME --add-project .`, given in the project that lacks the secret.
            (None, [only]) if !self.is_empty() => only,
            (None, _) => {
                return Err(SelectionError::not_stored(name, &self.named_or_current(), owners));
            }
        };
        let after = self.with_added(self.named.clone().unwrap_or(before.clone()));
        refuse_overlap(name, &after, owners.iter().filter(|owner| *owner != before))?;
        Ok(EditTarget { before: before.clone(), after, is_in_reach: in_reach.is_some() })
    }

    /// Fails if the edit takes the secret from a project, other than the current one and those whose
    /// directories are gone. `--project` also selects a secret, so the user may not have meant that.
    pub(crate) fn refuse_loss(&self, name: &Name, target: &EditTarget) -> Result<()> {
        let EditTarget { before, after, .. } = target;
        let Projects::Only(kept) = after else { return Ok(()) };
        let gone = before.each().into_iter().flatten().filter(|path| !path.exists());
        let unharmed = kept.iter().cloned().chain(gone.map(Path::to_owned));
        match losing_projects(before, &Projects::only(unharmed.chain(self.current.clone()))) {
            Some(losers) => {
                let (name, after) = (name.clone(), after.clone());
                Err(SelectionError::WouldTakeFromOthers { name, losers, after })
            }
            None => Ok(()),
        }
    }

    fn with_added(&self, projects: Projects) -> Projects {
        match projects {
            Projects::All => Projects::All,
            Projects::Only(paths) => Projects::only(paths.into_iter().chain(self.added.clone())),
        }
    }
}

/// Names the projects that lose a secret when its projects change, if any do.
pub fn losing_projects(before: &Projects, after: &Projects) -> Option<String> {
    match (before, after) {
        (_, Projects::All) => None,
        (Projects::All, _) => Some("all other projects".into()),
        (Projects::Only(before), Projects::Only(after)) => {
            let lost = Vec::from_iter(before.iter().filter(|path| !after.contains(path)).cloned());
            (!lost.is_empty()).then(|| named_projects(&Projects::only(lost)))
        }
    }
}

/// Lines that say for which projects `sandbox secret COMMAND` has changed nothing, where the user
/// may expect otherwise. `owners` is from before the change.
pub fn left_unchanged(
    command: &str,
    name: &Name,
    changed: &Projects,
    owners: &[Projects],
) -> String {
    let had_own_secret =
        |workspace: &Option<&Path>| owners.iter().any(|owner| owner.each().contains(workspace));
    let line = |owner: &Projects| {
        let (rest, who) = match (owner, changed) {
            (Projects::All, Projects::Only(_)) if !changed.each().iter().all(had_own_secret) => {
                (Projects::All, "other projects".into())
            }
            (Projects::Only(paths), _) if *changed == Projects::All || owner.overlaps(changed) => {
                let rest = paths.iter().filter(|path| !changed.each().contains(&Some(path)));
                let rest = Projects::only(rest.cloned());
                (rest.clone(), named_projects(&rest))
            }
            _ => return None,
        };
        let command = format!("sandbox secret {command} {name} {}", project_flags(&rest));
        (!rest.each().is_empty())
            .then(|| format!("{name} is unchanged for {who}; to do the same there: {command}\n"))
    };
    owners.iter().filter_map(line).collect()
}

fn owner_of<'a>(projects: &Projects, owners: &'a [Projects]) -> Option<&'a Projects> {
    owners.iter().find(|owner| owner.overlaps(projects))
}

/// Sharing a secret with a project must not replace a secret that this project has of its own.
fn refuse_overlap<'a>(
    name: &Name,
    projects: &Projects,
    mut others: impl Iterator<Item = &'a Projects>,
) -> Result<()> {
    match others.find(|other| other.overlaps(projects)) {
        Some(other) => {
            Err(SelectionError::WouldReplaceOther { name: name.clone(), other: other.clone() })
        }
        None => Ok(()),
    }
}

/// The workspace of a run that starts in the directory `real`.
fn workspace(project: &Project, real: PathBuf) -> Result<PathBuf> {
    if !real.is_dir() {
        return Err(SelectionError::NotADirectory(real));
    }
    project.workspace_of(&real).ok_or(SelectionError::NeverAProject(real))
}
