//! Decides what a checkpoint leaves out: what can be rebuilt, and what the policy excludes.

use std::ffi::OsStr;
use std::io::Read;
use std::path::{Path, PathBuf};

use common::paths;
use common::state::State;
use ignore::Match;
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::disk::Directory;
use super::entry::LeftOut;
use super::error::{CheckpointError, Result};
use super::paths::shown;

/// Directories that hold only installed packages or a cache.
const REBUILDABLE_NAMES: [&str; 8] = [
    "node_modules",
    "__pycache__",
    "bower_components",
    ".pnpm-store",
    ".parcel-cache",
    ".zig-cache",
    ".next",
    ".nuxt",
];
/// The same for a directory that is known by its parent too.
const REBUILDABLE_ENDINGS: [&str; 3] = [".terraform/providers", ".turbo/cache", ".angular/cache"];

const CACHE_TAG: &str = "CACHEDIR.TAG";
/// The Cache Directory Tagging Specification has every tag start with this.
const CACHE_TAG_SIGNATURE: &[u8; 43] = b"Signature: 8a477f597d28d172789f06886806bc55";
const VENV_MARKER: &str = "pyvenv.cfg";
/// What venv, virtualenv and uv put at the top of an environment. Anything else may be the user's.
const VENV_NAMES: [&str; 12] = [
    VENV_MARKER,
    CACHE_TAG,
    ".gitignore",
    ".lock",
    "bin",
    "etc",
    "include",
    "lib",
    "lib64",
    "local",
    "man",
    "share",
];

pub(super) struct Exclusions {
    patterns: Gitignore,
    /// sandbox's own directories, if they lie in the workspace.
    state: Vec<PathBuf>,
    covers_everything: bool,
    /// Has a file for each directory that got a marker when it was covered already. The store cannot keep
    /// that, because it may be pruned.
    stay_covered: Option<PathBuf>,
}

impl Exclusions {
    /// `patterns` are the policy's `exclude`.
    pub fn new(patterns: &[String], state: &State, workspace: &Path) -> Result<Self> {
        let mut builder = GitignoreBuilder::new(".");
        for pattern in patterns {
            builder.add_line(None, pattern).map_err(CheckpointError::Pattern)?;
        }
        let real = state.reserved_directories.iter().map(|path| paths::resolve_partly(path).0.real);
        let stay_covered = Some(state.private_files(workspace).join("covered"));
        let in_workspace =
            real.filter_map(|path| Some(path.strip_prefix(workspace).ok()?.to_owned()));
        let patterns = if patterns.is_empty() {
            Gitignore::empty()
        } else {
            builder.build().map_err(CheckpointError::Pattern)?
        };
        Ok(Self { patterns, state: in_workspace.collect(), covers_everything: false, stay_covered })
    }

    /// Leaves nothing out.
    pub fn none() -> Self {
        Self {
            patterns: Gitignore::empty(),
            state: Vec::new(),
            covers_everything: true,
            stay_covered: None,
        }
    }

    /// Why a path is left out whatever it holds.
    pub fn by_path(&self, path: &Path, is_directory: bool) -> Option<LeftOut> {
        let path = shown(path);
        if self.state.iter().any(|state| state == path) {
            return Some(LeftOut::State);
        }
        match self.patterns.matched(path, is_directory) {
            Match::Whitelist(_) => None,
            // Half a repository could not be restored. git-lfs can fetch its files again.
            Match::Ignore(_) => (!self.is_in_git(path.parent()?) || path.ends_with(".git/lfs"))
                .then_some(LeftOut::Excluded),
            Match::None => (is_directory && has_rebuildable_name(path) && !self.is_in_git(path))
                .then_some(LeftOut::Rebuildable),
        }
    }

    /// Whether a directory with these entries is left out as a cache or a Python environment. One that
    /// `was_covered` stays covered for good, or a command could mark it first and delete it later.
    pub fn by_content(
        &self,
        directory: &Directory,
        path: &Path,
        names: &[Vec<u8>],
        was_covered: bool,
    ) -> bool {
        let Some(records) =
            self.stay_covered.as_ref().filter(|_| self.is_marked(directory, path, names))
        else {
            return false;
        };
        let record = records.join(blake3::hash(path.as_os_str().as_encoded_bytes()).to_string());
        if was_covered && common::state::create_private(records).is_ok() {
            let _ = std::fs::File::create(&record);
        }
        !was_covered && !record.exists()
    }

    fn is_marked(&self, directory: &Directory, path: &Path, names: &[Vec<u8>]) -> bool {
        let has = |wanted: &str| names.iter().any(|name| name == wanted.as_bytes());
        let is_of_venv = |name: &Vec<u8>| VENV_NAMES.iter().any(|known| name == known.as_bytes());
        let has_signature = || {
            let (tag, mut start) = (directory.open_file(CACHE_TAG.as_ref()), [0; 43]);
            tag.is_ok_and(|mut tag| tag.read_exact(&mut start).is_ok())
                && start == *CACHE_TAG_SIGNATURE
        };
        // `uv venv .` puts a tag beside the user's files.
        let is_marked = match has(VENV_MARKER) {
            true => names.iter().all(is_of_venv),
            false => has(CACHE_TAG) && has_signature(),
        };
        is_marked
            && path.file_name().is_some()
            && !self.is_in_git(path)
            && !self.patterns.matched(path, true).is_whitelist()
    }

    /// In a repository's own directory, the names are those of branches.
    fn is_in_git(&self, path: &Path) -> bool {
        self.covers_everything || path.iter().any(|name| name == ".git")
    }
}

/// Whether a file of this name can make its directory one that is left out.
pub(super) fn is_marker(name: &OsStr) -> bool {
    name == CACHE_TAG || name == VENV_MARKER
}

fn has_rebuildable_name(path: &Path) -> bool {
    let Some(name) = path.file_name() else { return false };
    let is_in_python = || {
        let parent = path.parent().and_then(Path::file_name).unwrap_or_default();
        parent.as_encoded_bytes().starts_with(b"python")
    };
    REBUILDABLE_NAMES.iter().any(|known| name == *known)
        || name == "site-packages" && is_in_python()
        || (name == "providers" || name == "cache")
            && REBUILDABLE_ENDINGS.iter().any(|ending| path.ends_with(ending))
}
