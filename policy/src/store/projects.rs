//! Which projects a `sandbox secret` command acts on, and what it says about the others.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use common::text::shown;
use secrets::Name;
use secrets::store::Projects;

use super::describe::listed_projects;
use crate::project::Project;

/// The projects that a command's flags name.
pub struct Selection {
    /// From `--project` or `--all-projects`.
    named: Option<Projects>,
    /// From `--add-project`.
    added: Vec<PathBuf>,
    /// The workspace that the command was given in.
    here: Option<PathBuf>,
}

impl Selection {
    /// For a secret's new scope: `only` and `all` replace its projects, and `added` adds to them.
    pub fn of_scope(
        project: &Project,
        only: &[PathBuf],
        added: &[PathBuf],
        all: bool,
    ) -> Result<Self> {
        let workspaces = |paths: &[PathBuf]| -> Result<Vec<_>> {
            paths.iter().map(|path| workspace(project, &real(project, path)?)).collect()
        };
        let (only, added) = (workspaces(only)?, workspaces(added)?);
        Ok(Self { added, ..Self::new(project, all, only) })
    }

    /// A project whose directory is gone can still be named, by the path that it had.
    pub fn of_flags(project: &Project, only: &[PathBuf], all: bool) -> Result<Self> {
        let one = |path: &PathBuf| {
            let real = real(project, path)?;
            if real.exists() { workspace(project, &real) } else { Ok(real) }
        };
        let only = only.iter().map(one).collect::<Result<_>>()?;
        Ok(Self::new(project, all, only))
    }

    fn new(project: &Project, all: bool, only: Vec<PathBuf>) -> Self {
        let only = (!only.is_empty()).then(|| Projects::only(only));
        let named = all.then_some(Projects::All).or(only);
        Self { named, added: Vec::new(), here: project.workspace.clone() }
    }

    pub fn is_empty(&self) -> bool {
        self.named.is_none() && self.added.is_empty()
    }

    /// Those that were named, else the current one. Outside any project, that is all projects.
    pub fn named_or_current(&self) -> Projects {
        self.named.clone().unwrap_or_else(|| Projects::of(self.here.as_deref()))
    }

    /// The projects that get a new value. `owners` has those of each secret with this name.
    pub fn for_new_value(&self, name: &Name, owners: &[Projects]) -> Result<Projects> {
        let start = self.named.clone().unwrap_or_else(|| Projects::only(self.here.clone()));
        let projects = self.with_added(start.clone());
        ensure!(
            !projects.each().is_empty(),
            "this directory is no project: change to one, or add --project DIRECTORY or --all-projects"
        );
        let mut others = owners.iter().filter(|owner| !owner.overlaps(&start));
        others.try_for_each(|other| refuse_overlap(name, other, &projects)).map(|()| projects)
    }

    /// The projects of the secret that a run in the named project gets, or else one in the current.
    pub fn pick(&self, name: &Name, owners: &[Projects]) -> Result<Projects> {
        let wanted = self.named_or_current();
        let found = owner_of(&wanted, owners).or(owner_of(&Projects::All, owners));
        found.cloned().ok_or_else(|| not_stored(name, &wanted, owners))
    }

    /// The projects of the secret that `edit` means, before the change and after it.
    /// `is_only_change` says that its flags change nothing but the projects.
    pub fn edit(
        &self,
        name: &Name,
        owners: &[Projects],
        is_only_change: bool,
    ) -> Result<[Projects; 2]> {
        let current = [Projects::of(self.here.as_deref()), Projects::All];
        let in_reach = self.named.iter().chain(&current).find_map(|one| owner_of(one, owners));
        let before = match (in_reach, owners) {
            (Some(found), _) => found,
            // As in `edit NAME --add-project .`, given in the project that lacks it.
            (None, [only]) if !self.is_empty() => only,
            (None, _) => return Err(not_stored(name, &self.named_or_current(), owners)),
        };
        let after = self.with_added(self.named.clone().unwrap_or(before.clone()));
        let mut others = owners.iter().filter(|owner| *owner != before);
        others.try_for_each(|other| refuse_overlap(name, other, &after))?;
        // The flag also picks a secret, so it takes one from another project only if that is plainly meant.
        let moved = before.each().into_iter().flatten().filter(|path| !path.exists());
        let unharmed = moved.map(Path::to_owned).chain(self.here.clone());
        let with_current = match &after {
            Projects::Only(paths) => Projects::only(paths.iter().cloned().chain(unharmed)),
            Projects::All => Projects::All,
        };
        if let Some(losers) =
            losers(before, &with_current).filter(|_| !is_only_change || in_reach.is_none())
        {
            bail!(
                "--project replaces a secret's projects, so this would take {name} from {losers}\n\
                 to keep them, use --add-project; to take it from them, run this with no other flag, in a project that has it:\n  sandbox secret edit {name} {}",
                flags(&after)
            );
        }
        Ok([before.clone(), after])
    }

    fn with_added(&self, projects: Projects) -> Projects {
        match projects {
            Projects::All => Projects::All,
            Projects::Only(paths) => Projects::only(paths.into_iter().chain(self.added.clone())),
        }
    }
}

fn owner_of<'a>(projects: &Projects, owners: &'a [Projects]) -> Option<&'a Projects> {
    owners.iter().find(|owner| owner.overlaps(projects))
}

/// Names the projects that lose a secret by this change, if any do.
pub fn losers(before: &Projects, after: &Projects) -> Option<String> {
    match (before, after) {
        (_, Projects::All) => None,
        (Projects::All, _) => Some("all other projects".into()),
        (Projects::Only(before), Projects::Only(after)) => {
            let lost = Vec::from_iter(before.iter().filter(|path| !after.contains(path)).cloned());
            (!lost.is_empty()).then(|| described(&Projects::only(lost)))
        }
    }
}

/// The error for a name that these projects have no secret of their own under.
pub fn not_stored(name: &Name, projects: &Projects, owners: &[Projects]) -> anyhow::Error {
    let others = owners.iter().map(|owner| format!("\n  {}", flags(owner)));
    match owners {
        [] => {
            anyhow!("nothing is stored under {}; `sandbox secret list` shows what is", called(name))
        }
        _ => anyhow!(
            "{name} is not stored for {}; to act on another {name}, add its flags:{}",
            described(projects),
            String::from_iter(others)
        ),
    }
}

/// Says which projects a command has left as they were, where the user may expect otherwise.
/// `owners` is from before the change.
pub fn left_unchanged(
    command: &str,
    name: &Name,
    changed: &Projects,
    owners: &[Projects],
) -> String {
    let has_own = |one: &Option<&Path>| owners.iter().any(|owner| owner.each().contains(one));
    let line = |owner: &Projects| {
        let rest =
            owner.each().into_iter().flatten().filter(|path| !changed.each().contains(&Some(path)));
        let (rest, who) = match (owner, changed) {
            (Projects::All, Projects::Only(_)) if !changed.each().iter().all(has_own) => {
                (Projects::All, "other projects".into())
            }
            (Projects::Only(_), _) if *changed == Projects::All || owner.overlaps(changed) => {
                let rest = Projects::only(rest.map(Path::to_owned));
                (rest.clone(), described(&rest))
            }
            _ => return None,
        };
        let command = format!("sandbox secret {command} {name} {}", flags(&rest));
        (!rest.each().is_empty())
            .then(|| format!("{name} is unchanged for {who}; to do the same there: {command}\n"))
    };
    owners.iter().filter_map(line).collect()
}

pub fn described(projects: &Projects) -> String {
    match projects {
        Projects::All => "all projects".into(),
        Projects::Only(_) => listed_projects(projects),
    }
}

/// The flags that name these projects.
fn flags(projects: &Projects) -> String {
    let flag = |workspace: Option<&Path>| match workspace {
        Some(path) => common::text::shell_words(&["--project", &path.to_string_lossy()]),
        None => "--all-projects".into(),
    };
    projects.each().into_iter().map(flag).collect::<Vec<_>>().join(" ")
}

/// Sharing a secret with a project must not cost that project its own.
fn refuse_overlap(name: &Name, other: &Projects, projects: &Projects) -> Result<()> {
    if other.overlaps(projects) {
        bail!(
            "another {name} is stored for {}, and would be lost\nto remove it first: sandbox secret rm {name} {}",
            described(other),
            flags(other)
        );
    }
    Ok(())
}

fn real(project: &Project, directory: &Path) -> Result<PathBuf> {
    Ok(project.resolve(&project.absolute(directory, &project.directory), &[])?.real)
}

/// The workspace of a run that starts in a real directory.
fn workspace(project: &Project, real: &Path) -> Result<PathBuf> {
    ensure!(real.is_dir(), "{} is no directory", shown(real));
    project.workspace_of(real).with_context(|| {
        format!("{} is never a project; for all of them use --all-projects", shown(real))
    })
}

/// A name that nothing is stored under is repeated only if it cannot be a key.
pub fn called(name: &Name) -> &str {
    if name.is_conventional() { name.as_str() } else { "that name" }
}

pub fn absent(name: &Name) -> anyhow::Error {
    not_stored(name, &Projects::All, &[])
}
