//! A copy's files and its repository, as they were made and as they are now.

use std::path::{Path, PathBuf};

use super::base::Base;
use crate::checkpoints::compare::{Lookup, differences};
use crate::checkpoints::entry::{Checkpoint, Entry, is_directory};
use crate::checkpoints::error::Result;
use crate::checkpoints::git_paths::repository_above;
use crate::checkpoints::references::{self, PACKED, References};
use crate::checkpoints::store::Store;

pub(super) struct Trees<'a> {
    store: &'a Store,
    base: Base,
    copy: Lookup,
}

#[derive(Clone, Copy)]
pub(super) enum Side {
    Base,
    Copy,
}

impl<'a> Trees<'a> {
    pub fn new(store: &'a Store, base: Base, copy: &Checkpoint) -> Self {
        Self { store, base, copy: Lookup::new(copy.clone()) }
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
        match side {
            Side::Base => {
                let layer = self.base.layer_of(path);
                self.base.layers[layer].find(self.store, path)
            }
            Side::Copy => self.copy.find(self.store, path),
        }
    }

    /// The regular files under a directory of the copy.
    pub fn files(&mut self, directory: &Path) -> Result<Vec<(PathBuf, Entry)>> {
        files(self.store, &mut self.copy, directory)
    }

    pub fn references(&mut self, side: Side, repository: &Path) -> Result<References> {
        if matches!(side, Side::Copy) {
            return references(self.store, &mut self.copy, repository);
        }
        let mut all = References::new();
        for (layer, mut found) in self.earlier_references(repository)?.into_iter().enumerate() {
            found.retain(|name, _| self.base.layer_of(&repository.join(name)) == layer);
            all.append(&mut found);
        }
        Ok(all)
    }

    /// The references in each layer of the base.
    pub fn earlier_references(&mut self, repository: &Path) -> Result<Vec<References>> {
        self.base.layers.iter_mut().map(|layer| references(self.store, layer, repository)).collect()
    }

    fn is_repository(&mut self, side: Side, directory: &Path) -> Result<bool> {
        let mut has = |name| self.find(side, &directory.join(name)).map(|entry| entry.is_some());
        Ok(has("HEAD")? && (has("commondir")? || has("objects")? && has("refs")?))
    }
}

fn files(store: &Store, tree: &mut Lookup, directory: &Path) -> Result<Vec<(PathBuf, Entry)>> {
    let all = differences(store, directory, None, tree.find(store, directory)?.as_ref())?;
    Ok(all
        .into_iter()
        .filter_map(|(path, _, file)| Some((path, file.filter(Entry::is_file)?)))
        .collect())
}

fn references(store: &Store, tree: &mut Lookup, repository: &Path) -> Result<References> {
    let mut all = references::packed(store, tree.find(store, &repository.join(PACKED))?.as_ref())?;
    for (path, file) in files(store, tree, &repository.join("refs"))? {
        let name = path.strip_prefix(repository).unwrap_or(&path).to_owned();
        all.extend(references::loose(store, Some(&file))?.map(|text| (name, text)));
    }
    Ok(all)
}
