//! All that the mediator knows about a run's files. The other modules add the methods.
//!
//! Every path here is a real path of the host's, at which the sandbox has the same file.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use launcher::FileSystem;
use policy::RunSpec;
use secrets::keyfile::Kind;

use super::error::MediatorError;
use super::interest::Names;
use super::notice::FileNotice;
use super::watches::Watches;
use crate::dotenv::EnvFiles;
use crate::git::referenced::{Referenced, UserConfig};
use crate::key_files::{Classifier, Scope};
use crate::private::PrivateCopy;
use crate::protections::Protections;
use crate::tree::{CLOCK_TICK, Handle, Identity, Stamp, Tree};
use crate::view::View;

pub(super) struct Files {
    pub file_system: Arc<FileSystem>,
    /// The files as the sandbox sees them.
    pub tree: Arc<Tree>,
    /// The directory of the private copies.
    pub copies: Handle,
    pub view: Arc<View>,
    pub scope: Arc<Scope>,
    pub names: Arc<Names>,
    pub classifier: Classifier,
    pub watches: Watches,

    /// By the identity of the copy, which is what a lookup of the path finds.
    pub stand_ins: HashMap<Identity, StandIn>,
    /// Where each stand-in was last seen.
    pub stand_in_paths: BTreeMap<PathBuf, Identity>,
    /// How many copies have been made. Each is named by its number.
    pub copy_count: u64,
    /// The paths that are judged as key files whatever their names and places, each with the path
    /// that gives its kind. They are the files that have been masked, and the targets of links.
    pub known: BTreeMap<PathBuf, PathBuf>,
    /// The latest snapshots of files that need no mask. The newest is last.
    pub snapshots: VecDeque<(Identity, Snapshot)>,
    /// The files with common names, such as `package.json`, that were found to hold no key.
    pub harmless: HashSet<Stamp>,
    /// What the command has removed, while the host keeps it.
    pub removed: HashMap<Identity, Removed>,
    pub git: Git,
    /// The paths whose private changes have been saved during this run.
    pub changed: BTreeSet<PathBuf>,
    /// What the user is told at the end, besides the private changes.
    pub notices: Vec<FileNotice>,
    /// A moment before the command's start, by the clock of the files' times.
    pub started: SystemTime,
    /// Set when the run has ended. Nothing is mounted from then on.
    pub is_finished: bool,
}

/// What the mediator knows about repositories.
pub(super) struct Git {
    pub user_config: UserConfig,
    /// Each repository's own directory, by its identity.
    pub repositories: HashMap<Identity, Repository>,
    /// The files that git on the host would include or run, each with the checkout or repository
    /// whose config names it. They need not exist.
    pub referenced: BTreeMap<PathBuf, (Referenced, PathBuf)>,
    /// The directories that have been checked for a repository since `checked_since`.
    pub checked: HashSet<OsString>,
    pub checked_since: Instant,
    /// The latest lock files of configs that the command has made. They are kept open, so that no
    /// lock of the host's can get the same identity.
    pub own_locks: VecDeque<Handle>,
    /// The paths that lead to a referenced file, and have been kept from being renamed.
    pub pinned: HashSet<PathBuf>,
    /// The `.git` and `commondir` files that are checked when the run ends. Each has the repository
    /// that it led to before the command could change it.
    pub pointers: BTreeMap<PathBuf, Option<Identity>>,
}

pub(super) struct Repository {
    /// Kept open, so that no other directory can get its identity.
    pub directory: Handle,
    /// Whether the command has made the repository during this run.
    pub is_own: bool,
}

/// Why a path needs the mediator.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Role {
    /// Its name suggests keys. It gets a stand-in if it holds any.
    KeyFile(Kind),
    /// A repository's `config` or `config.worktree`.
    Config,
    /// A file that a git config includes.
    Included,
    /// A directory of git's hooks.
    Hooks,
    /// A file that git runs.
    Script,
}

/// A private copy that is mounted over a file or a directory of the host's.
pub(super) struct StandIn {
    pub role: Role,
    pub path: PathBuf,
    /// The host's entry beneath the mount.
    pub real: Handle,
    pub copy: PrivateCopy,
    /// The state of `real` when it was last read. `None` makes the next look read it again.
    pub stamps: Option<Vec<Stamp>>,
    pub source: Source,
    /// The file's object in git's index at the last look. `None` if it was not tracked.
    pub object: Option<Vec<u8>>,
    /// What `object` was before the command's git changed the index.
    pub hosts_object: Option<Vec<u8>>,
    /// Whether the copy's content goes back to a masked version, so that git must not store it.
    pub holds_masked: bool,
    /// Whether the command has opened the copy to read it.
    pub was_read: bool,
}

/// Where a stand-in's content comes from.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Source {
    /// The host's file, as it is.
    Real,
    /// The host's file, with its keys masked.
    Masked,
    /// The file's object in git's index.
    Committed,
}

/// A file's content at the moment that it was judged.
pub(super) struct Snapshot {
    pub file: Handle,
    pub stamp: Option<Stamp>,
    pub digest: String,
    /// Whether it has the placeholder of a masked key.
    pub has_placeholder: bool,
}

/// An entry that the sandbox no longer sees.
pub(super) struct Removed {
    /// Kept open, so that no other entry can get its identity.
    pub entry: Handle,
    pub parent: Identity,
    pub name: OsString,
}

impl Files {
    pub fn new(
        spec: &RunSpec,
        view: Arc<View>,
        protections: &Protections,
        file_system: Arc<FileSystem>,
        env_files: Arc<EnvFiles>,
    ) -> Result<Self, MediatorError> {
        let unreachable = |cause| MediatorError::Unreachable { cause };
        let scope = Arc::new(Scope::new(spec, view.clone(), &protections.rules));
        let tree = Arc::new(Tree::new(file_system.root()).map_err(unreachable)?);
        Ok(Self {
            copies: file_system
                .copies()
                .try_clone_to_owned()
                .and_then(Handle::new)
                .map_err(unreachable)?,
            file_system,
            names: Arc::new(Names::new(scope.clone(), &tree)),
            tree,
            scope,
            classifier: Classifier::new(&view.private_files, env_files),
            view,
            watches: Watches::new().map_err(|cause| MediatorError::NoInotify { cause })?,
            stand_ins: HashMap::new(),
            stand_in_paths: BTreeMap::new(),
            copy_count: 0,
            known: BTreeMap::new(),
            snapshots: VecDeque::new(),
            harmless: HashSet::new(),
            removed: HashMap::new(),
            git: Git {
                user_config: UserConfig::read(spec.project()),
                repositories: HashMap::new(),
                referenced: BTreeMap::new(),
                checked: HashSet::new(),
                checked_since: Instant::now(),
                own_locks: VecDeque::new(),
                pinned: HashSet::new(),
                pointers: BTreeMap::new(),
            },
            changed: BTreeSet::new(),
            notices: Vec::new(),
            started: SystemTime::now() - CLOCK_TICK,
            is_finished: false,
        })
    }
}

impl Role {
    /// The kind by which keys are looked for in such a file.
    pub fn kind(self) -> Option<Kind> {
        match self {
            Self::KeyFile(kind) => Some(kind),
            Self::Config | Self::Included => Some(Kind::GIT_CONFIG),
            Self::Hooks | Self::Script => None,
        }
    }

    /// Whether git on the host would act on the file, so that it needs a stand-in whatever it holds.
    pub fn is_git(self) -> bool {
        !matches!(self, Self::KeyFile(_))
    }
}
