//! The quick test that lets nearly all reading calls pass without the mediator's lock.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use common::lock;
use launcher::observe::Interest;
use secrets::keyfile;

use crate::key_files::Scope;
use crate::tree::Tree;

/// The names in a repository or a checkout that the mediator has an answer for.
const GIT_NAMES: [&str; 8] = [
    ".gitignore",
    "commondir",
    "config",
    "config.lock",
    "config.worktree",
    "config.worktree.lock",
    "hooks",
    "locked",
];

/// The names of all files that may need an answer.
pub(super) struct Names {
    scope: Arc<Scope>,
    /// Those that no table knows, such as the name of a file that git's config includes.
    added: Mutex<HashSet<OsString>>,
    has_removed_entries: AtomicBool,
}

impl Names {
    pub fn new(scope: Arc<Scope>, tree: &Tree) -> Self {
        let added = scope.names_in_setup(tree).into();
        Self { scope, added, has_removed_entries: AtomicBool::new(false) }
    }

    /// Adds the last name of `path`.
    pub fn add(&self, path: &Path) {
        lock(&self.added).extend(path.file_name().map(OsStr::to_owned));
    }

    /// Adds the last name of `path` if it is a new file of an agent's set-up. The path is made only in a
    /// run that has such a set-up.
    pub fn add_if_of_setup(&self, path: impl FnOnce() -> Option<PathBuf>) {
        let path = (!self.scope.view.setup_roots.is_empty()).then(path).flatten();
        if let Some(path) = path.filter(|path| self.scope.is_of_setup(path)) {
            self.add(&path);
        }
    }

    /// From now on, listings are held too.
    pub fn note_removal(&self) {
        self.has_removed_entries.store(true, Ordering::Relaxed);
    }
}

impl Interest for Names {
    fn in_name(&self, name: &OsStr) -> bool {
        keyfile::is_candidate_name(name)
            || GIT_NAMES.iter().any(|known| name == *known)
            || self.scope.may_hide_name(name)
            || lock(&self.added).contains(name)
    }

    fn in_listings(&self) -> bool {
        self.has_removed_entries.load(Ordering::Relaxed)
    }
}
