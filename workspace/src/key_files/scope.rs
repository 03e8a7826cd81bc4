//! Says where key files are looked for: in the workspace and the granted directories, except among
//! installed dependencies and where `unhide` lifts the protection.

use std::collections::{BTreeMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use launcher::MaskKind;
use policy::{PathPattern, RunSpec};
use secrets::keyfile::{self, Kind};

use crate::masks::{MaskReason, MaskRule};
use crate::tree::{Handle, Tree};
use crate::view::View;

/// Packages ship keys for their tests, and none of those is the user's.
const DEPENDENCY_DIRECTORIES: [&str; 7] = [
    "node_modules",
    "site-packages",
    "dist-packages",
    "bower_components",
    ".pnpm-store",
    ".cargo/registry",
    "pkg/mod",
];
/// A directory called `vendor` holds dependencies if Composer, Go or Bundler has left one of these.
const VENDOR_MARKERS: [&str; 3] = ["autoload.php", "modules.txt", "bundle"];
/// In git's own directories the names are those of branches, such as `fix/server.key`.
const GIT_DATA_DIRECTORIES: [&str; 5] = ["objects", "refs", "logs", "lfs", "rr-cache"];

/// A file with a token may have these after its name.
const COPY_ENDINGS: [&str; 6] = ["~", ".bak", ".off", ".old", ".orig", ".txt"];

/// The paths at which a file can be a key file. All paths here are the host's real paths.
pub(crate) struct Scope {
    pub view: Arc<View>,
    /// The directories that are searched. The value is false for a granted file: whoever grants a
    /// file by name wants it read. That is not so of a file of an agent's set-up.
    roots: BTreeMap<PathBuf, bool>,
    unhide: Vec<PathPattern>,
    /// The rules that hide a file whole, and so take precedence over masking it.
    hiding_rules: Vec<MaskRule>,
}

impl Scope {
    pub fn new(spec: &RunSpec, view: Arc<View>, rules: &[MaskRule]) -> Self {
        let roots = view
            .key_file_roots
            .iter()
            .map(|path| (path.clone(), path.is_dir() || view.setup_roots.contains(path)))
            .collect();
        let is_hiding = |rule: &&MaskRule| {
            use MaskReason::{MayHoldToken, PersonalHide, PolicyHide, SecretSource};
            rule.kind == MaskKind::Hide
                && matches!(rule.reason, PolicyHide | PersonalHide | SecretSource | MayHoldToken)
        };
        let hiding_rules = rules.iter().filter(is_hiding).cloned().collect();
        Self { view, roots, unhide: spec.policy().unhide.clone(), hiding_rules }
    }

    /// The directories at which a search starts. None lies under another, unless the search of that
    /// other would skip it.
    pub fn tops(&self, tree: &Tree) -> Vec<PathBuf> {
        let directories = self.roots.iter().filter(|(_, is_directory)| **is_directory);
        let is_top = |path: &&PathBuf| path.parent().is_none_or(|above| !self.covers(tree, above));
        directories.map(|(path, _)| path).filter(is_top).cloned().collect()
    }

    /// The workspace or the granted directory that `path` lies in, if it is visible there.
    pub fn root_of(&self, path: &Path) -> Option<&Path> {
        let (root, is_directory) =
            path.ancestors().find_map(|path| self.roots.get_key_value(path))?;
        (*is_directory && self.view.access(path).is_some()).then_some(root)
    }

    /// The kind of key file that the name of `path` suggests, if key files are masked there.
    pub fn kind_of(&self, tree: &Tree, path: &Path) -> Option<Kind> {
        let is_of_setup = self.is_of_setup(path);
        // A file called `credentials` may be a bare token, in which its usual syntax finds no key.
        let masks_it = |kind: Kind| !kind.is_common_name() && finds_key(kind, path);
        let kind = match keyfile::kind_of(path) {
            named if !is_of_setup => named,
            named if is_bare_token(path) && !named.is_some_and(masks_it) => Some(Kind::AGENT_TOKEN),
            Some(kind) if suits_setup(kind, path, path) => Some(kind),
            _ => Some(Kind::AGENT_TEXT),
        };
        kind.filter(|_| self.covers(tree, path) && !self.is_unhidden(path))
    }

    /// Whether `path` is a part of the user's set-up for an agent, where any file can hold a token.
    pub fn is_of_setup(&self, path: &Path) -> bool {
        let roots = &self.view.setup_roots;
        !roots.is_empty()
            && self.root_of(path).is_some_and(|root| roots.contains(root))
            && !path.iter().any(|name| name == ".git")
    }

    /// The names of all files in that set-up.
    pub fn names_in_setup(&self, tree: &Tree) -> HashSet<OsString> {
        let roots = &self.view.setup_roots;
        let mut names =
            HashSet::from_iter(roots.iter().filter_map(|root| root.file_name()).map(Into::into));
        let mut directories = Vec::from_iter(roots.iter().cloned());
        while let Some(directory) = directories.pop() {
            for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
                if !entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    names.insert(entry.file_name());
                } else if entry.file_name() != ".git" && !is_skipped(tree, &entry.path()) {
                    directories.push(entry.path());
                }
            }
        }
        names
    }

    /// Whether `path` lies in a searched directory, and not among installed dependencies.
    pub fn covers(&self, tree: &Tree, path: &Path) -> bool {
        let Some(root) = self.root_of(path) else { return false };
        let mut below_root = path.ancestors().take_while(|ancestor| *ancestor != root);
        !below_root.any(|directory| is_skipped(tree, directory))
    }

    /// Password managers serve `.env` files through named pipes, so those count too.
    pub fn can_be_masked(kind: Kind, entry: &Handle) -> bool {
        entry.metadata.is_file() || kind.is_dotenv() && entry.metadata.file_type().is_fifo()
    }

    pub fn is_unhidden(&self, path: &Path) -> bool {
        self.unhide.iter().any(|pattern| pattern.covers(path))
    }

    /// A quick test: whether a rule could hide a file of this name.
    pub fn may_hide_name(&self, name: &OsStr) -> bool {
        self.hiding_rules.iter().any(|rule| rule.pattern.0.last().is_some_and(|p| p.matches(name)))
    }

    /// Whether a rule hides the file at `path`.
    pub fn hides(&self, path: &Path) -> bool {
        let hides = |rule: &MaskRule| rule.would_hide(path) && !rule.is_lifted(&self.unhide, path);
        self.hiding_rules.iter().any(hides)
    }
}

/// Whether the set-up's file at `path` is to be read as the `kind` that `name` suggests, and not as any text.
/// A common name such as `rotate-key` may be a script's. And the kind of every JSON file finds fewer keys.
pub(crate) fn suits_setup(kind: Kind, name: &Path, path: &Path) -> bool {
    !kind.is_common_name()
        || name.extension().is_none_or(|end| end != "json") && finds_key(kind, path)
}

fn finds_key(kind: Kind, path: &Path) -> bool {
    common::paths::read(path, 1).is_ok_and(|bytes| keyfile::keys_in(kind, &bytes).is_some())
}

/// Whether a file is one word that is a token, by a name such as `.chat-token` or by its looks. A word of only
/// hexadecimal digits is more often a commit.
fn is_bare_token(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let name = COPY_ENDINGS.iter().fold(&*name, |name, ending| name.trim_end_matches(ending));
    let is_named = keyfile::is_secret_name(name.rsplit('.').next().unwrap_or(name));
    let has_no_ending = !name.trim_start_matches('.').contains('.');
    let is_token = |bytes: Vec<u8>| {
        let text = String::from_utf8_lossy(bytes.trim_ascii());
        let is_hash = text.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
        let is_assignment = text.trim_end_matches('=').contains('=');
        !text.contains(char::is_whitespace)
            && (is_named || !is_assignment && !is_hash && keyfile::has_token(&text))
    };
    (is_named || has_no_ending) && common::paths::read(path, 1).is_ok_and(is_token)
}

/// Whether no key file is looked for under `directory`.
pub(super) fn is_skipped(tree: &Tree, directory: &Path) -> bool {
    let Some(name) = directory.file_name() else { return false };
    let is_in_git = || {
        directory.iter().any(|name| name.as_encoded_bytes().ends_with(b".git"))
            && tree.may_have(&directory.with_file_name("HEAD"))
    };
    DEPENDENCY_DIRECTORIES.iter().any(|ending| directory.ends_with(ending))
        || name == "vendor"
            && VENDOR_MARKERS.iter().any(|file| tree.may_have(&directory.join(file)))
        || GIT_DATA_DIRECTORIES.iter().any(|data| name == *data) && is_in_git()
}
