//! A copy's files and its repository, as they were made and as they are now.

use std::path::{Path, PathBuf};

use crate::checkpoints::compare::{Lookup, differences};
use crate::checkpoints::entry::{Checkpoint, Entry, is_directory};
use crate::checkpoints::error::Result;
use crate::checkpoints::git_paths::repository_above;
use crate::checkpoints::references::{self, References};
use crate::checkpoints::store::Store;

pub(super) struct Trees<'a> {
    store: &'a Store,
    sides: [Lookup; 2],
}

#[derive(Clone, Copy)]
pub(super) enum Side {
    Base,
    Copy,
}

impl<'a> Trees<'a> {
    pub fn new(store: &'a Store, base: &Checkpoint, copy: &Checkpoint) -> Self {
        Self { store, sides: [base, copy].map(|side| Lookup::new(side.clone())) }
    }

    /// The nearest directory of git's above `path` that both sides have, unless `path` lies in a newer one,
    /// such as that of a submodule which was added in the copy.
    pub fn shared_repository_above(&mut self, path: &Path) -> Result<Option<PathBuf>> {
        let Some(outermost) = repository_above(path) else { return Ok(None) };
        for directory in path.ancestors().take_while(|above| above.starts_with(&outermost)) {
            if self.is_repository(Side::Base, directory)? {
                return Ok(is_directory(self.find(Side::Copy, directory)?.as_ref())
                    .then(|| directory.into()));
            } else if self.is_repository(Side::Copy, directory)? {
                return Ok(None);
            }
        }
        Ok(None)
    }

    pub fn find(&mut self, side: Side, path: &Path) -> Result<Option<Entry>> {
        self.sides[side as usize].find(self.store, path)
    }

    /// The regular files under a directory.
    pub fn files(&mut self, side: Side, directory: &Path) -> Result<Vec<(PathBuf, Entry)>> {
        let all = differences(self.store, directory, None, self.find(side, directory)?.as_ref())?;
        Ok(all
            .into_iter()
            .filter_map(|(path, _, file)| Some((path, file.filter(Entry::is_file)?)))
            .collect())
    }

    pub fn references(&mut self, side: Side, repository: &Path) -> Result<References> {
        let mut all = references::packed(
            self.store,
            self.find(side, &repository.join("packed-refs"))?.as_ref(),
        )?;
        for (path, file) in self.files(side, &repository.join("refs"))? {
            let name = path.strip_prefix(repository).unwrap_or(&path).to_owned();
            all.extend(references::loose(self.store, Some(&file))?.map(|text| (name, text)));
        }
        Ok(all)
    }

    fn is_repository(&mut self, side: Side, directory: &Path) -> Result<bool> {
        let mut has = |name| self.find(side, &directory.join(name)).map(|entry| entry.is_some());
        Ok(has("HEAD")? && (has("commondir")? || has("objects")? && has("refs")?))
    }
}
