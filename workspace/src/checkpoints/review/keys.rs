//! Says which files a diff masks: those with a key file's name, and those that have had one.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use secrets::keyfile::{self, Kind};

use super::changes::{Changes, describe};
use super::net::NetChanges;
use crate::checkpoints::error::Result;
use crate::checkpoints::git_paths::repository_above;
use crate::checkpoints::store::Store;
use crate::key_files::known::Known;

/// Follows key files through renames.
pub struct KeyNames<'a> {
    /// The real path that the others are relative to.
    workspace: &'a Path,
    /// The files that runs have masked whatever their names, such as the target of a link called `.env`.
    known: Known,
    /// The kinds of key file that a path's file has been under earlier names.
    earlier: HashMap<PathBuf, Vec<Kind>>,
}

impl<'a> KeyNames<'a> {
    pub fn new(workspace: &'a Path, known: Known) -> Self {
        Self { workspace, known, earlier: HashMap::new() }
    }

    /// Takes note of the renames among these changes. Call it for each step, in order.
    pub fn follow(&mut self, store: &Store, changes: &NetChanges) -> Result<()> {
        if changes.iter().any(|(path, net)| net.new.is_none() && !self.kinds(path).is_empty()) {
            for file in describe(store, changes, false)?.files {
                let kinds =
                    file.renamed_from.map(|(from, _)| self.kinds(&from)).unwrap_or_default();
                let known = self.earlier.entry(file.path).or_default();
                kinds
                    .into_iter()
                    .for_each(|kind| known.extend((!known.contains(&kind)).then_some(kind)));
            }
        }
        Ok(())
    }

    /// Tells each file how to mask it.
    pub fn mark(&self, mut changes: Changes) -> Changes {
        for file in &mut changes.files {
            let names =
                [&file.path].into_iter().chain(file.renamed_from.as_ref().map(|(from, _)| from));
            file.key_kinds = names.flat_map(|path| self.kinds(path)).collect();
        }
        changes
    }

    fn kinds(&self, path: &Path) -> Vec<Kind> {
        let is_config = repository_above(path).is_some()
            && (path.ends_with("config") || path.ends_with("config.worktree"));
        let real = self.workspace.join(path);
        let own = if is_config {
            Some(Kind::GIT_CONFIG)
        } else {
            keyfile::kind_of(self.known.get(&real).unwrap_or(&real))
        };
        own.into_iter().chain(self.earlier.get(path).into_iter().flatten().copied()).collect()
    }
}
