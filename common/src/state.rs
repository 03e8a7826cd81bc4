//! What is kept between runs, under `$XDG_STATE_HOME/sandbox`. No sandbox can see it.
//!
//! ```text
//! runs/TIME-ID.jsonl   a run's log, or a link to its --log file
//! approvals/ID.json    a question that waits for a person
//! door/KEY.json        what the data doors of a rules file have given out
//! homes/NAME-KEY/      a project's private home
//! listings/KEY         which directories of a large workspace held no .env file
//! live/ID              the socket of a run that is under way
//! markers/KEY          what marked a workspace when a nested run began
//! scrubbed/KEY/        the URLs, as hashes, from which a project got scrubbed content
//! secrets/             the secret store
//! trail/               changes by the user, and each log's last hash
//! trust/KEY.json       the trusted copy of a policy
//! worktrees/KEY        a linked worktree that was granted its repository
//! writable/KEY         a path that some sandbox could write
//! ```

use std::io;
//@use
use std::fs::{self, DirBuilder};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use etcetera::BaseStrategy;
use etcetera::base_strategy::Xdg;

use crate::paths::{self, Resolved};
use crate::text::shown;

/// Why the state directory cannot be used.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum StateError {
    #[error("cannot find your home directory: set HOME")]
    NoHome,
    #[error("cannot keep state in {} (XDG_STATE_HOME sets another place): {cause}", shown(.path))]
    Unusable { path: PathBuf, cause: io::Error },
    #[error("{} holds sandbox's own state, which is never visible inside", shown(.0))]
    NeverVisible(PathBuf),
}

type Result<T> = std::result::Result<T, StateError>;

/// The user's home, and the directory in which sandbox keeps its state.
#[derive(Clone)]
pub struct State {
    /// The user's home directory, as `$HOME` spells it.
    pub home: PathBuf,
    /// Where other programs keep the user's settings.
    pub config: PathBuf,
    pub directory: Resolved,
    /// Every place where sandbox keeps or may keep something, with and without the XDG variables.
    pub own_places: Vec<PathBuf>,
}

impl State {
    pub fn locate() -> Result<Self> {
        let xdg = Xdg::new().map_err(|_| StateError::NoHome)?;
        let home = std::path::absolute(xdg.home_dir()).map_err(|_| StateError::NoHome)?;
        let state = xdg.state_dir().unwrap_or_else(|| xdg.data_dir());
        let state = std::path::absolute(&state).map_err(unusable(&state))?;
        let defaults = [".local/state", ".local/share", ".config"].map(|place| home.join(place));
        let bases = [state.clone(), xdg.data_dir(), xdg.config_dir()].into_iter().chain(defaults);
        let mut own_places: Vec<_> = bases.map(|base| base.join("sandbox")).collect();
        own_places.sort();
        own_places.dedup();
        let directory = paths::resolve(&state.join("sandbox")).map_err(unusable(&state))?;
        Ok(Self { home, config: xdg.config_dir(), directory, own_places })
    }

    /// The private home of a workspace.
    pub fn private_home(&self, workspace: &Path) -> PathBuf {
        let name = workspace.file_name().unwrap_or_default().to_string_lossy();
        let name: String = name.chars().filter(char::is_ascii_alphanumeric).take(32).collect();
        self.place("homes").join(format!("{name}-{}", key(workspace)))
    }

    /// No grant reaches into these places.
    pub fn refuse_own(&self, real: &Path) -> Result<()> {
        let mut places = self.own_places.iter().filter_map(|place| paths::resolve(place).ok());
        match places.find(|place| real.starts_with(&place.real)) {
            Some(place) => Err(StateError::NeverVisible(place.real)),
            None => Ok(()),
        }
    }

    pub fn listing_record(&self, directory: &Path) -> PathBuf {
        self.place("listings").join(key(directory))
    }

    pub fn scrub_records(&self, workspace: &Path) -> PathBuf {
        self.place("scrubbed").join(key(workspace))
    }

    pub fn trust_record(&self, policy: &Path) -> PathBuf {
        self.place("trust").join(key(policy) + ".json")
    }

    /// Remembers for good that a sandbox could write `path`, and so could have left anything there.
    pub fn remember_writable(&self, path: &Path) -> Result<()> {
        remember(&self.writable_record(path), path)
    }

    pub fn writable_record(&self, path: &Path) -> PathBuf {
        self.place("writable").join(key(path))
    }

    /// Remembers that the link between the two was there before any sandbox could have made it.
    pub fn remember_worktree(&self, workspace: &Path, repository: &Path) -> Result<()> {
        remember(&self.worktree_record(workspace, repository), workspace)
    }

    /// Remembers a `.git` or a policy file that a sandbox could have removed.
    pub fn remember_marker(&self, path: &Path) -> Result<()> {
        remember(&self.place("markers").join(key(path)), path)
    }

    pub fn had_marker(&self, path: &Path) -> bool {
        paths::exists(&self.place("markers").join(key(path)))
    }

    pub fn worktree_record(&self, workspace: &Path, repository: &Path) -> PathBuf {
        self.place("worktrees").join(key(workspace) + &key(repository))
    }

    /// The place at or above `path` that some sandbox could write.
    pub fn once_writable<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        let (records, homes) = (self.place("writable"), self.place("homes"));
        path.ancestors().find(|place| {
            place.parent() == Some(&homes) || paths::exists(&records.join(key(place)))
        })
    }

    pub fn run_logs(&self) -> PathBuf {
        self.place("runs")
    }

    pub fn trail(&self) -> PathBuf {
        self.place("trail")
    }

    pub fn live_runs(&self) -> PathBuf {
        self.place("live")
    }

    pub fn approvals(&self) -> PathBuf {
        self.place("approvals")
    }

    /// The directory of the secret store. It exists once something has been stored.
    pub fn secret_store(&self) -> PathBuf {
        self.place("secrets")
    }

    fn place(&self, name: &str) -> PathBuf {
        self.directory.real.join(name)
    }
}

pub fn create_private(directory: &Path) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(directory).map_err(unusable(directory))
}

fn remember(record: &Path, path: &Path) -> Result<()> {
    if !paths::exists(record) {
        create_private(record.parent().unwrap_or(record))?;
        fs::write(record, path.as_os_str().as_bytes()).map_err(unusable(record))?;
    }
    Ok(())
}

/// For `map_err`: a path in the state directory cannot be read or written.
pub fn unusable(path: &Path) -> impl FnOnce(io::Error) -> StateError {
    move |cause| StateError::Unusable { path: path.into(), cause }
}

fn key(path: &Path) -> String {
    let digest = ring::digest::digest(&ring::digest::SHA256, path.as_os_str().as_bytes());
    hex::encode(&digest.as_ref()[..16])
}
