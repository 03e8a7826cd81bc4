//! Lists what the state directory holds, and frees it, for `sandbox clean`.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use common::paths;
use common::state::State;
use lens::runs;
use serde::Serialize;

use super::copies::{copy_names, remove_copy};
use super::error::{CheckpointError, Result};
use super::removal::{disk_usage, remove_tree};
use super::store::{Store, use_reserve_if_full};

/// The sorts of things that take room in the state directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Sort {
    /// A project's store of checkpoints.
    Checkpoints,
    /// A private copy.
    Copies,
    /// A project's private home.
    Homes,
    /// The logs of all runs that have ended.
    Logs,
}

/// Something that can be freed.
pub struct Holding {
    /// What it is.
    pub sort: Sort,
    /// The workspace that it belongs to, if that is known.
    pub project: Option<PathBuf>,
    /// The name of a copy.
    pub name: Option<String>,
    /// Where it is.
    pub path: PathBuf,
    /// How much of the disk it takes.
    pub bytes: u64,
}

/// Lists all that can be freed, by sort.
pub fn holdings(state: &State) -> Vec<Holding> {
    let known = paths::entries(state.writable_records())
        .chain(paths::entries(state.all_checkpoints()).map(|store| store.join("workspace")));
    let known = BTreeSet::from_iter(
        known.filter_map(|file| Some(PathBuf::from(OsString::from_vec(std::fs::read(file).ok()?)))),
    );
    let places = |project: &PathBuf| {
        [state.checkpoints(project), state.private_home(project), state.copies(project)]
    };
    let projects = BTreeMap::from_iter(
        known.iter().flat_map(|project| places(project).map(|place| (place, project))),
    );
    let holding = |sort, path: PathBuf, owner: &Path| Holding {
        sort,
        project: projects.get(owner).map(|project| (*project).clone()),
        name: path
            .file_stem()
            .filter(|_| sort == Sort::Copies)
            .map(|name| name.to_string_lossy().into()),
        bytes: disk_usage(&path),
        path,
    };
    let mut all = Vec::new();
    for (sort, directory) in
        [(Sort::Checkpoints, state.all_checkpoints()), (Sort::Homes, state.private_homes())]
    {
        all.extend(paths::entries(directory).map(|path| holding(sort, path.clone(), &path)));
    }
    for of_project in paths::entries(state.all_copies()) {
        all.extend(
            paths::entries(&of_project)
                .filter(|path| path.is_dir())
                .map(|path| holding(Sort::Copies, path, &of_project)),
        );
    }
    all.push(holding(Sort::Logs, state.run_logs(), Path::new("")));
    all.retain(|holding| {
        paths::entries(&holding.path).any(|entry| !entry.ends_with("lock"))
            || holding.sort == Sort::Homes
    });
    all.sort_by(|a, b| (a.sort, &a.project, &a.name).cmp(&(b.sort, &b.project, &b.name)));
    all
}

impl Holding {
    /// Frees it, as far as no run is using it. Returns how many bytes are left.
    pub fn free(&self, state: &State) -> Result<u64> {
        match (self.sort, &self.project) {
            (Sort::Logs, _) => runs::remove_finished(state)?,
            (Sort::Copies, project) => match remove_copy(&self.path.with_extension("")) {
                Err(CheckpointError::CopyInUse(_)) => {}
                removed => {
                    removed?;
                    let store =
                        project.iter().filter_map(|project| Store::open(state, project).ok());
                    let mut names = store.zip(&self.name);
                    names.try_for_each(|((store, _shared), name)| store.forget_copy(name))?;
                }
            },
            (Sort::Homes, project) if is_in_use(state, project.as_deref())? => {}
            (Sort::Homes, _) => remove_tree(&self.path)?,
            (Sort::Checkpoints, None) => _ = Store::delete(&self.path)?,
            (Sort::Checkpoints, Some(project)) => {
                // A copy cannot be applied without the checkpoint that it was made from.
                let is_needed = !copy_names(state, project).is_empty()
                    || paths::entries(self.path.join("journals")).next().is_some();
                if is_needed || !Store::delete(&self.path)? {
                    use_reserve_if_full(state);
                    match Store::open(state, project)
                        .map(|(store, _shared)| store)
                        .and_then(|store| store.clear())
                    {
                        Err(CheckpointError::Damaged) => Store::delete(&self.path)?,
                        cleared => cleared?,
                    };
                }
            }
        }
        Ok(disk_usage(&self.path))
    }
}

/// Whether a run under way may be using a private home. One whose project is not known may be an MCP server's.
fn is_in_use(state: &State, project: Option<&Path>) -> Result<bool> {
    let live = runs::list(state)?
        .into_iter()
        .filter(runs::is_under_way)
        .filter_map(|run| runs::summarise(&run).ok());
    let mut workspaces = live.map(|run| run.workspace);
    Ok(workspaces.any(|workspace| {
        project
            .zip(workspace)
            .is_none_or(|(project, workspace)| project.to_string_lossy() == workspace)
    }))
}
