//! Checks that git will have the objects that the restored references and indexes name.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::plan::Action;
use super::planner::Planner;
use crate::checkpoints::entry::Entry;
use crate::checkpoints::error::Result;
use crate::checkpoints::git_paths::{is_index, is_object, repository_of_checkout, split_reference};
use crate::checkpoints::merge::text_of;
use crate::checkpoints::references::{self, PACKED, is_object_id};
use crate::checkpoints::stash;
use crate::git::{index, objects};

impl Planner<'_> {
    /// Whether an action on a path for which `is_in` holds brings back the name of an object that is gone.
    pub(super) fn needs_missing_object(&self, is_in: &dyn Fn(&Path) -> bool) -> Result<bool> {
        let mut needed = BTreeMap::<&Path, BTreeSet<String>>::new();
        for (path, Action { now, to, .. }) in &self.actions {
            if is_in(path)
                && !is_object(path)
                && let Some((repository, named)) = self.objects_named(path, to.as_ref())?
            {
                let known = self.objects_named(path, now.as_ref())?.map(|(_, known)| known);
                needed.entry(repository).or_default().extend(&named - &known.unwrap_or_default());
            }
        }
        for (repository, mut ids) in needed {
            let directory = repository.join("objects");
            // A repository that comes back whole has all that it had.
            if ids.is_empty() || !self.exists(&directory) {
                continue;
            }
            objects::remove_present(&self.root.places.real(repository), &mut ids);
            let restored = |path: &Path| self.actions.get(path)?.to.as_ref()?.content();
            ids.retain(|id| restored(&directory.join(&id[..2]).join(&id[2..])).is_none());
            let packs = directory.join("pack");
            let indexes = self.actions.keys().filter(|path| {
                path.starts_with(&packs) && path.extension().is_some_and(|ending| ending == "idx")
            });
            for content in indexes.filter_map(|path| restored(path)) {
                objects::remove_packed(self.store.open_content(content)?, &mut ids);
            }
            if !ids.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// A partial clone fetches the contents of files when it needs them.
    fn is_partial_clone(&self, repository: &Path) -> bool {
        let names = self.root.names_in(&repository.join("objects/pack"));
        names.iter().any(|name| name.ends_with(b".promisor"))
    }

    /// If git reads IDs from `path`: its repository, and the IDs in the version `file`.
    fn objects_named<'p>(
        &self,
        path: &'p Path,
        file: Option<&Entry>,
    ) -> Result<Option<(&'p Path, BTreeSet<String>)>> {
        let directory = path.parent().unwrap_or(path);
        let (repository, mut ids) = match split_reference(path) {
            Some((repository, _)) => {
                (repository, BTreeSet::from_iter(references::loose(self.store, file)?))
            }
            None if path.ends_with(stash::LOG) => {
                let log = text_of(self.store, file)?.unwrap_or_default();
                let ids = stash::ids(&log).into_iter().map(str::to_owned).collect();
                (path.ancestors().nth(3).unwrap_or(path), ids)
            }
            None if path.ends_with(PACKED) => {
                (directory, references::packed(self.store, file)?.into_values().collect())
            }
            None if path.ends_with("HEAD") => (
                repository_of_checkout(directory),
                BTreeSet::from_iter(references::loose(self.store, file)?),
            ),
            None if is_index(path) && !self.is_partial_clone(repository_of_checkout(directory)) => {
                let file =
                    file.and_then(Entry::content).map(|content| self.store.open_content(content));
                let ids = file.transpose()?.and_then(index::staged_files);
                (repository_of_checkout(directory), ids.unwrap_or_default())
            }
            None => return Ok(None),
        };
        ids.retain(|id| is_object_id(id));
        Ok(Some((repository, ids)))
    }
}
