//! The state directory, `$XDG_STATE_HOME/sandbox`, which holds all that is kept between runs.
//!
//! No sandbox can see the directory. Below, `KEY` is a hash of a path.
//!
//! ```text
//! runs/TIME-ID.jsonl   a run's log, or a link to its --log file
//! approvals/ID.json    a question that waits for a person
//! checkpoints/KEY/     a project's checkpoints
//! copies/KEY/NAME/     a private copy of a project
//! door/KEY.json        the usage counters for a data door's rules file
//! homes/NAME-KEY/      a project's private home
//! live/ID              the socket of a run that is under way
//! markers/KEY          the .git or policy file that marked a workspace's top when a nested run began
//! private/KEY/         a project's changes to private copies, and which key files are its own
//! programs             what the programs on PATH need inside; only a cache
//! reserve              room that is given up when the disk is full, so that a run can still be undone
//! scrubbed/KEY/        the URLs, as hashes, from which a project got scrubbed content
//! secrets/             the secret store
//! servers/KEY.json     whether an MCP server from an agent's settings may be offered
//! setups/KEY/          what a private home has been given of an agent's set-up, and what the user has been told
//! trail/               changes by the user, and each log's last hash
//! trust/KEY.json       the trusted copy of a policy
//! worktrees/KEY        a linked worktree whose main repository was made visible
//! writable/KEY         a path that some sandbox could write
//! ```

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use etcetera::BaseStrategy;
use etcetera::base_strategy::Xdg;

use crate::paths::{self, Resolved};
use crate::text::escape_path;

/// Why the state directory cannot be used.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum StateError {
    #[error("cannot find your home directory: set HOME")]
    NoHome,
    #[error("cannot keep state in {} (XDG_STATE_HOME sets another place): {cause}", escape_path(.path))]
    Unusable { path: PathBuf, cause: io::Error },
    #[error("{} holds sandbox's own state, which is never visible inside", escape_path(.0))]
    NeverVisible(PathBuf),
}

type Result<T> = std::result::Result<T, StateError>;

/// The user's home, and the directory in which sandbox keeps its state.
#[derive(Clone)]
pub struct State {
    /// The user's home directory, as `$HOME` spells it.
    pub home: PathBuf,
    /// `$XDG_CONFIG_HOME`, where other programs keep the user's settings.
    pub config: PathBuf,
    /// The state directory. It need not exist yet.
    pub directory: Resolved,
    /// Every directory in which sandbox keeps or may keep something, with and without the XDG
    /// variables.
    pub reserved_directories: Vec<PathBuf>,
}

impl State {
    /// Finds the directories from `$HOME` and the XDG variables. It creates nothing.
    pub fn locate() -> Result<Self> {
        let xdg = Xdg::new().map_err(|_| StateError::NoHome)?;
        let home = std::path::absolute(xdg.home_dir()).map_err(|_| StateError::NoHome)?;
        let state = xdg.state_dir().unwrap_or_else(|| xdg.data_dir());
        let state = std::path::absolute(&state).map_err(unusable(&state))?;
        let defaults = [".local/state", ".local/share", ".config"].map(|base| home.join(base));
        let bases = [state.clone(), xdg.data_dir(), xdg.config_dir()].into_iter().chain(defaults);
        let mut reserved_directories: Vec<_> = bases.map(|base| base.join("sandbox")).collect();
        reserved_directories.sort();
        reserved_directories.dedup();
        let directory = paths::resolve(&state.join("sandbox")).map_err(unusable(&state))?;
        Ok(Self { home, config: xdg.config_dir(), directory, reserved_directories })
    }

    /// The path of the user's personal policy, as it is written. The file need not exist.
    pub fn personal_policy(&self) -> PathBuf {
        self.config.join("sandbox/policy.toml")
    }

    /// The directories in which a personal policy is looked for, with and without `$XDG_CONFIG_HOME`.
    pub fn settings_directories(&self) -> [PathBuf; 2] {
        [self.config.join("sandbox"), self.home.join(".config/sandbox")]
    }

    /// The directory that a workspace's sandboxes get as their home.
    pub fn private_home(&self, workspace: &Path) -> PathBuf {
        let name = workspace.file_name().unwrap_or_default().to_string_lossy();
        let name: String = name.chars().filter(char::is_ascii_alphanumeric).take(32).collect();
        self.private_homes().join(format!("{name}-{}", key(workspace)))
    }

    /// The directory of all private homes.
    pub fn private_homes(&self) -> PathBuf {
        self.subdirectory("homes")
    }

    /// The directory of a workspace's checkpoints.
    pub fn checkpoints(&self, workspace: &Path) -> PathBuf {
        self.all_checkpoints().join(key(workspace))
    }

    /// The directory of all workspaces' checkpoints.
    pub fn all_checkpoints(&self) -> PathBuf {
        self.subdirectory("checkpoints")
    }

    /// The directory of a workspace's private copies. It has the same name as that of its checkpoints.
    pub fn copies(&self, workspace: &Path) -> PathBuf {
        self.all_copies().join(key(workspace))
    }

    /// The directory of a workspace's private copy `name`.
    pub fn copy(&self, workspace: &Path, name: &str) -> PathBuf {
        self.copies(workspace).join(name)
    }

    /// The directory of all workspaces' private copies.
    pub fn all_copies(&self) -> PathBuf {
        self.subdirectory("copies")
    }

    /// Fails if the real path lies in one of [`reserved_directories`](Self::reserved_directories), which no grant may
    /// reach into.
    pub fn refuse_reserved(&self, real: &Path) -> Result<()> {
        let mut directories =
            self.reserved_directories.iter().filter_map(|path| paths::resolve(path).ok());
        match directories.find(|directory| real.starts_with(&directory.real)) {
            Some(directory) => Err(StateError::NeverVisible(directory.real)),
            None => Ok(()),
        }
    }

    /// The directory that keeps what a workspace's sandboxes have changed in their private copies of
    /// key files and of git's config and hooks.
    pub fn private_files(&self, workspace: &Path) -> PathBuf {
        self.subdirectory("private").join(key(workspace))
    }

    /// The directory that notes the URLs from which a workspace got scrubbed content.
    pub fn scrub_records(&self, workspace: &Path) -> PathBuf {
        self.subdirectory("scrubbed").join(key(workspace))
    }

    /// The file with the user's answer about the MCP server that `identity` describes.
    pub fn server_consent(&self, identity: &str) -> PathBuf {
        self.subdirectory("servers").join(key(identity.as_ref()) + ".json")
    }

    /// The directory that notes what a private home has been given of the user's set-up for agents.
    pub fn setup_records(&self, private_home: &Path) -> PathBuf {
        self.subdirectory("setups").join(key(private_home))
    }

    /// The file whose existence says that a private home was searched for the logins of earlier releases.
    pub fn searched_home_record(&self, private_home: &Path) -> PathBuf {
        self.subdirectory("searched").join(key(private_home))
    }

    /// Creates that file.
    pub fn remember_searched_home(&self, private_home: &Path) -> Result<()> {
        remember(&self.searched_home_record(private_home), private_home)
    }

    /// The file that holds the trusted copy of the policy file `policy`.
    pub fn trust_record(&self, policy: &Path) -> PathBuf {
        self.subdirectory("trust").join(key(policy) + ".json")
    }

    /// Records permanently that a sandbox could write `path`, and so could have left anything there.
    ///
    /// It also creates the [settings directories](Self::settings_directories) that lie under `path`. Only
    /// a directory that exists can be masked, and the sandbox must not be the one to create it.
    pub fn remember_writable(&self, path: &Path) -> Result<()> {
        let settings =
            self.settings_directories().into_iter().flat_map(|path| paths::resolve(&path));
        for directory in settings.filter(|directory| directory.real.starts_with(path)) {
            create_private(&directory.real)?;
        }
        remember(&self.writable_record(path), path)
    }

    /// The file that [`remember_writable`](Self::remember_writable) creates for `path`.
    pub fn writable_record(&self, path: &Path) -> PathBuf {
        self.writable_records().join(key(path))
    }

    /// The directory of those files. Each holds its path.
    pub fn writable_records(&self) -> PathBuf {
        self.subdirectory("writable")
    }

    /// Records that `workspace` was a linked git worktree of `repository` before any sandbox could
    /// have forged that link.
    pub fn remember_worktree(&self, workspace: &Path, repository: &Path) -> Result<()> {
        remember(&self.worktree_record(workspace, repository), workspace)
    }

    /// Records a *marker*, which is a `.git` or a policy file that shows where a workspace starts,
    /// and which a sandbox could have removed.
    pub fn remember_marker(&self, path: &Path) -> Result<()> {
        remember(&self.subdirectory("markers").join(key(path)), path)
    }

    /// Whether [`remember_marker`](Self::remember_marker) has recorded `path`.
    pub fn had_marker(&self, path: &Path) -> bool {
        paths::exists(&self.subdirectory("markers").join(key(path)))
    }

    /// The file that [`remember_worktree`](Self::remember_worktree) creates for these two paths.
    pub fn worktree_record(&self, workspace: &Path, repository: &Path) -> PathBuf {
        self.subdirectory("worktrees").join(key(workspace) + &key(repository))
    }

    /// Returns the nearest path at or above `path` that some sandbox could write: a recorded one,
    /// or a private home.
    pub fn writable_ancestor<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        let (records, homes) = (self.writable_records(), self.private_homes());
        path.ancestors().find(|ancestor| {
            ancestor.parent() == Some(&homes) || paths::exists(&records.join(key(ancestor)))
        })
    }

    /// Whether each sandbox that could write `path` could write `other` too.
    pub fn all_writers_reached(&self, path: &Path, other: &Path) -> bool {
        let mut written = path.ancestors().filter_map(|above| self.writable_ancestor(above));
        written.all(|written| other.starts_with(written))
    }

    /// The file that caches what the programs on `PATH` need inside.
    pub fn program_cache(&self) -> PathBuf {
        self.subdirectory("programs")
    }

    /// The file that caches what `program`, a package tool, has said of its registries.
    pub fn registry_cache(&self, program: &str) -> PathBuf {
        self.subdirectory("registries").join(program)
    }

    /// The directory of the runs' logs.
    pub fn run_logs(&self) -> PathBuf {
        self.subdirectory("runs")
    }

    /// The directory of the trail, which records the user's changes and the last hash of each log.
    pub fn trail(&self) -> PathBuf {
        self.subdirectory("trail")
    }

    /// The directory of the control sockets of the runs that are under way.
    pub fn live_runs(&self) -> PathBuf {
        self.subdirectory("live")
    }

    /// The directory of the questions that wait for a person.
    pub fn approvals(&self) -> PathBuf {
        self.subdirectory("approvals")
    }

    /// The directory of the secret store. It exists once something has been stored.
    pub fn secret_store(&self) -> PathBuf {
        self.subdirectory("secrets")
    }

    fn subdirectory(&self, name: &str) -> PathBuf {
        self.directory.real.join(name)
    }
}

/// Creates a directory and its missing parents, with access for the user alone.
pub fn create_private(directory: &Path) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(directory).map_err(unusable(directory))
}

/// Creates the file `record`. Only its existence matters; it holds `path` for a person who looks.
fn remember(record: &Path, path: &Path) -> Result<()> {
    if !paths::exists(record) {
        create_private(record.parent().unwrap_or(record))?;
        fs::write(record, path.as_os_str().as_bytes()).map_err(unusable(record))?;
    }
    Ok(())
}

/// Returns a function for `map_err`, which says that `path` in the state directory cannot be read
/// or written.
pub fn unusable(path: &Path) -> impl FnOnce(io::Error) -> StateError {
    move |cause| StateError::Unusable { path: path.into(), cause }
}

/// The first 128 bits of a path's SHA-256, in hex.
pub fn key(path: &Path) -> String {
    let digest = ring::digest::digest(&ring::digest::SHA256, path.as_os_str().as_bytes());
    hex::encode(&digest.as_ref()[..16])
}
