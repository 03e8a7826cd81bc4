//! Makes, lists and removes private copies.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use common::paths;
use common::state::{self, State};
use policy::CheckpointSettings;

use super::duplicate::duplicate;
use crate::checkpoints::disk::Root;
use crate::checkpoints::entry;
use crate::checkpoints::error::{CheckpointError, Result, unreadable};
use crate::checkpoints::exclusions::Exclusions;
use crate::checkpoints::history::History;
use crate::checkpoints::paths::Places;
use crate::checkpoints::progress::{OnProgress, Progress, Task};
use crate::checkpoints::removal::remove_tree;
use crate::checkpoints::snapshot::Source;
use crate::checkpoints::store::{CopyInfo, Store};
use crate::key_files::known;

const MAX_NAME_LEN: usize = 64;

/// A copy that is ready for a run. It cannot be applied or discarded while this exists.
pub struct CopyInUse {
    /// Each of the copy's directories, with the real path at which it must appear.
    pub mounts: Vec<(PathBuf, PathBuf)>,
    /// Whether the copy has just been made.
    pub is_new: bool,
    /// What a new copy lacks, because the user cannot read it.
    pub unreadable: Vec<PathBuf>,
    _lock: File,
}

/// Makes the copy `name` of a workspace, unless it exists. `repository` is that of a linked worktree.
pub fn prepare_copy(
    state: &State,
    (workspace, repository): (&Path, Option<&Path>),
    name: &str,
    settings: &CheckpointSettings,
    on_progress: OnProgress,
) -> Result<CopyInUse> {
    check_name(name)?;
    let (directory, (store, _shared)) =
        (state.copy(workspace, name), Store::open(state, workspace)?);
    let (lock, mut made) = (lock_file(&directory)?, None);
    let existing =
        || Ok::<_, CheckpointError>(store.copy_info(name)?.filter(|_| directory.is_dir()));
    let info = loop {
        lock.lock_shared()?;
        if let Some(info) = existing()? {
            break info;
        }
        lock.unlock()?;
        // Another run may be about to make it, and then keeps it locked.
        if lock.try_lock().is_err() {
            std::thread::sleep(Duration::from_millis(20));
        } else if existing()?.is_none() {
            let maker = Maker { state, workspace, repository, name, settings, store: &store };
            made = Some(maker.make(&Progress::new(on_progress))?);
        }
    };
    let Places { files, repository } = Places::of_copy(&directory);
    let mounts = [(files, workspace.to_owned())]
        .into_iter()
        .chain(repository.zip(info.repository))
        .collect();
    Ok(CopyInUse {
        mounts,
        is_new: made.is_some(),
        unreadable: made.unwrap_or_default(),
        _lock: lock,
    })
}

struct Maker<'a> {
    state: &'a State,
    workspace: &'a Path,
    repository: Option<&'a Path>,
    name: &'a str,
    settings: &'a CheckpointSettings,
    store: &'a Store,
}

impl Maker<'_> {
    /// The copy gets its name only when it is complete.
    fn make(&self, progress: &Progress) -> Result<Vec<PathBuf>> {
        let directory = self.state.copy(self.workspace, self.name);
        if directory.exists() {
            return Err(CheckpointError::CopyWithoutBase(directory));
        }
        let (unfinished, _waiting) =
            (directory.with_extension("new"), progress.wait_for(Task::Copying));
        remove_tree(&unfinished)?;
        state::create_private(&unfinished)?;
        let unreadable =
            self.fill(&unfinished, progress).inspect_err(|_| drop(remove_tree(&unfinished)))?;
        Ok(fs::rename(unfinished, directory).map(|()| unreadable)?)
    }

    fn fill(&self, directory: &Path, progress: &Progress) -> Result<Vec<PathBuf>> {
        let Self { state, workspace, repository, name, settings, store } = *self;
        let open =
            |places: &Places| Root::open_all(places.clone()).map_err(unreadable(&places.files));
        let users = Places { files: workspace.into(), repository: repository.map(Path::to_owned) };
        let (exclusions, head) =
            (Exclusions::new(&settings.exclude, state, workspace)?, store.head(None)?);
        let original = Source { store, root: &open(&users)?, exclusions: &exclusions, progress };
        let (time, places) = (entry::now(), Places::of_copy(directory));
        original.check_size(head.as_ref(), settings.max_bytes)?;
        progress.restart(None);
        let unreadable = duplicate(original.root, &places, &exclusions, progress)?;
        // The copy is read, and not the original, which the user may have changed meanwhile.
        let copy = Source { root: &open(&places)?, ..original };
        let base = copy.snapshot(head.as_ref(), settings.max_bytes)?.checkpoint;
        store.forget_copy(name)?;
        store.set_head(Some(name), &base)?;
        let (repository, exclude) = (users.repository, settings.exclude.clone());
        store.set_copy_info(
            name,
            &CopyInfo { time, base, applied: Vec::new(), repository, exclude },
        )?;
        store.sync()?;
        // The files that have been masked are masked in the copy from the start.
        known::merge(&state.private_files(workspace), &directory.join("private"))?;
        Ok(unreadable)
    }
}

impl History {
    /// Removes a copy, with the checkpoints of the runs in it.
    pub fn discard(&self, name: &str) -> Result<()> {
        self.check_copy(name)?;
        remove_copy(&self.project.state.copy(&self.workspace, name))?;
        self.store.forget_copy(name)
    }

    /// Fails unless the project has the copy `name`.
    pub(super) fn check_copy(&self, name: &str) -> Result<()> {
        let others = copy_names(&self.project.state, &self.workspace);
        let exists = others.iter().any(|other| other == name);
        exists
            .then_some(())
            .ok_or_else(|| CheckpointError::NoSuchCopy { name: common::text::escape(name), others })
    }
}

/// The names of a workspace's copies, sorted.
pub fn copy_names(state: &State, workspace: &Path) -> Vec<String> {
    let all = paths::entries(state.copies(workspace));
    let mut names =
        Vec::from_iter(all.filter_map(|path| Some(path.file_name()?.to_str()?.to_owned())));
    names.retain(|name| check_name(name).is_ok());
    names.sort();
    names
}

/// Removes the copy in `directory`, unless a run is using it.
pub fn remove_copy(directory: &Path) -> Result<()> {
    let (_alone, leftovers) = (own(directory)?, directory.with_extension("new"));
    remove_tree(&leftovers)?;
    // Half a copy must not pass for one in which the command has deleted files.
    if directory.exists() {
        fs::rename(directory, &leftovers)?;
    }
    Ok(remove_tree(&leftovers)?)
}

/// Locks the copy in `directory` against runs, or fails if one is using it.
pub(super) fn own(directory: &Path) -> Result<File> {
    let (lock, name) =
        (lock_file(directory)?, directory.file_name().unwrap_or_default().to_string_lossy());
    lock.try_lock().map(|()| lock).map_err(|_| CheckpointError::CopyInUse(name.into()))
}

fn lock_file(directory: &Path) -> Result<File> {
    state::create_private(directory.parent().unwrap_or(directory))?;
    Ok(File::options().create(true).append(true).open(directory.with_extension("lock"))?)
}

/// The name is also part of a path and of a branch's name.
fn check_name(name: &str) -> Result<()> {
    let is_valid = name.len() <= MAX_NAME_LEN
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    is_valid.then_some(()).ok_or(CheckpointError::BadCopyName)
}
