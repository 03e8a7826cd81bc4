//! Lists a project's key files without a run, for `sandbox policy show` and `sandbox policy test`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

use common::paths;
use policy::RunSpec;
use secrets::keyfile::{self, Kind};

use super::classify::{Classifier, Content};
use super::scope::Scope;
use super::walk::{Step, Walk};
use crate::dotenv::EnvFiles;
use crate::git::layout::is_repository;
use crate::masks::MaskRule;
use crate::tree::Tree;
use crate::view::View;

/// Finds the key files that a run would mask, with the rules that a run uses.
pub struct KeyFiles {
    tree: Tree,
    scope: Scope,
    classifier: Classifier,
}

/// A file whose keys the sandbox cannot read. It is displayed as the reason.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct KeyFile {
    /// What sort of file it is.
    pub kind: Kind,
    /// What the sandbox sees in its place.
    pub shown: Shown,
}

/// What stands in for a key file.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shown {
    /// The same lines, with placeholders for the keys.
    Placeholders,
    /// An empty file.
    Nothing,
    /// The content that git tracks.
    Committed,
}

impl KeyFiles {
    /// Looks at no file yet.
    pub fn new(spec: &RunSpec, view: Arc<View>, rules: &[MaskRule]) -> io::Result<Self> {
        let env_files = Arc::new(EnvFiles::without_secrets(spec.policy()));
        let classifier = Classifier::new(&view.private_files, env_files);
        Ok(Self { tree: Tree::of_host()?, scope: Scope::new(spec, view, rules), classifier })
    }

    /// Walks the workspace and the granted directories.
    pub fn all(&mut self) -> BTreeMap<PathBuf, KeyFile> {
        let (mut walk, mut found) = (Walk::default(), BTreeMap::new());
        self.scope.tops(&self.tree).into_iter().for_each(|top| walk.add(top));
        while let Some(step) = walk.next(&self.tree) {
            if let Step::Entry(name, kind) = step
                && !kind.is_dir()
                && (keyfile::is_candidate_name(&name) || is_config_name(name.as_ref()))
            {
                found.extend(self.at(&walk.path_of(&name)));
            }
        }
        found
    }

    /// The key file at `path`, or behind the symbolic link there, with its real path.
    pub fn at(&mut self, path: &Path) -> Option<(PathBuf, KeyFile)> {
        let entry = self.tree.find(path).ok()?;
        let is_config = is_config_name(path)
            && self.scope.root_of(path).is_some()
            && self.tree.parent(path).is_ok_and(|(directory, _)| is_repository(&directory));
        let kind =
            if is_config { Kind::GIT_CONFIG } else { self.scope.kind_of(&self.tree, path)? };
        let real = paths::resolve(path).ok()?.real;
        let file = self.tree.find(&real).ok().filter(|file| Scope::can_be_masked(kind, file))?;
        if self.classifier.is_own_link(path, &entry)
            || self.scope.root_of(&real).is_none()
            || self.scope.is_unhidden(&real)
            || self.scope.hides(&real)
        {
            return None;
        }
        let bytes = file.read(Classifier::max_bytes(kind)).ok();
        let shown = match self.classifier.classify(&self.tree, &real, kind, &file, bytes.as_deref())
        {
            Content::Real => return None,
            Content::Committed(_) => Shown::Committed,
            Content::Masked(text) if text.is_empty() => Shown::Nothing,
            Content::Masked(_) => Shown::Placeholders,
        };
        Some((real, KeyFile { kind, shown }))
    }
}

fn is_config_name(path: &Path) -> bool {
    path.ends_with("config") || path.ends_with("config.worktree")
}

impl fmt::Display for KeyFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = match self.shown {
            Shown::Placeholders => "its keys are replaced by placeholders",
            Shown::Nothing => "it is empty inside",
            Shown::Committed => "only its committed content is shown",
        };
        write!(f, "{}; {shown}", self.kind)
    }
}
