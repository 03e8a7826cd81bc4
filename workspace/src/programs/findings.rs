//! What the programs of one directory need inside. All paths are the host's real paths.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// The result of a scan.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Findings {
    pub roots: Vec<Root>,
    /// The symbolic links outside the roots that lead to them, each with its text.
    pub links: Vec<(PathBuf, PathBuf)>,
    pub missing: Vec<Missing>,
    /// The scripts, and the directories of programs, that are shown without most of the directory above them.
    pub without_prefix: Vec<PathBuf>,
    /// The names of the programs that get special treatment, as far as the directory has them.
    pub notable: Vec<String>,
    /// Whether the programs are a version manager's shims, which choose a version each time.
    pub has_shims: bool,
}

/// A directory or a file that is shown read-only.
#[derive(Clone, Serialize, Deserialize)]
pub struct Root {
    pub path: PathBuf,
    pub contents: Contents,
    /// The files and directories in it that may hold a credential.
    pub hidden: Vec<PathBuf>,
    /// Its files of settings that hold a key, each with its text without the keys.
    pub masked: Vec<(PathBuf, String)>,
}

/// Whose files a root holds. The less they are the user's own, the fewer are searched for tokens.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Contents {
    /// The user's own scripts, and what those load.
    Own,
    /// It is laid out as software is, but the user may have made it.
    Software,
    /// An installer or a package manager has made it.
    Installed,
}

/// A program that cannot be shown.
#[derive(Clone, Serialize, Deserialize)]
pub struct Missing {
    pub name: OsString,
    pub cause: Cause,
    /// What the user would have to grant.
    pub path: PathBuf,
}

/// Why a program cannot be shown.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Cause {
    /// A sandbox could have written the program, or a link on the way to it.
    Writable,
    /// The program is reached through a link that a sandbox could have made, and that leads out of it.
    LinkLeadsOut,
    /// It is a script that seems to hold a token.
    MayHoldToken,
    /// Its directory holds other things too, and has too many programs to show them one by one.
    TooMany,
    /// Only a shell would take it for a program, and it could as well be a document.
    NoInterpreter,
    /// It is a snap, which only snapd can start.
    Snap,
}

/// Changes whenever a file is replaced or written, or a directory gains or loses an entry.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    inode: u64,
    /// The change time, in seconds and nanoseconds.
    pub changed: (i64, i64),
}

impl Stamp {
    /// `None` if nothing is at the path.
    pub fn of(path: &Path) -> Option<Self> {
        let file = path.symlink_metadata().ok()?;
        Some(Self { inode: file.ino(), changed: (file.ctime(), file.ctime_nsec()) })
    }
}

/// The paths that a scan has relied on, each as it was before the scan read it.
#[derive(Default, Serialize, Deserialize)]
pub struct Stamps(pub BTreeMap<PathBuf, Option<Stamp>>);

impl Stamps {
    pub fn add(&mut self, path: &Path) {
        self.0.entry(path.into()).or_insert_with(|| Stamp::of(path));
    }

    pub fn are_current(&self) -> bool {
        self.0.iter().all(|(path, stamp)| Stamp::of(path) == *stamp)
    }
}
