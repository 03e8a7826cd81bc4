//! Finds the directory in which a checkout keeps its index, and opens the files there.
//!
//! A symbolic link to a directory is followed within the [`Tree`]. A link to a file never is. It
//! could lead to a key file that has no mask yet, and if that file's lines were then used as paths,
//! the command could test guesses at them by making directories.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::fcntl::OFlag;

use super::config;
use super::format::id::Algorithm;
use super::format::index::{self, Entry};
use crate::tree::{Handle, Tree};

const MAX_POINTER_BYTES: u64 = 8 << 10;
const MAX_CONFIG_BYTES: u64 = 1 << 20;

/// A checkout's `.git` directory, or the directory that its `.git` file names.
pub(super) struct GitDirectory {
    /// It may pass through `..` and symbolic links.
    pub path: PathBuf,
    pub handle: Handle,
}

impl GitDirectory {
    /// `None` if `checkout` is not the top of a checkout, so that git would look further up.
    pub fn of(tree: &Tree, checkout: &Path) -> io::Result<Option<Self>> {
        let marker = checkout.join(".git");
        if !tree.may_have(&marker) {
            return Ok(None);
        }
        let entry = tree.find(&marker)?;
        if entry.metadata.is_file() {
            return Self::at(tree, checkout.join(path_in(&entry, "gitdir:")?)).map(Some);
        }
        Ok(Some(Self::at(tree, marker)?).filter(|directory| directory.handle.has("HEAD")))
    }

    pub fn at(tree: &Tree, path: PathBuf) -> io::Result<Self> {
        Ok(Self { handle: tree.follow(&path)?, path })
    }

    /// The directory with the config and the objects. It is another one for a linked worktree.
    pub fn repository(&self, tree: &Tree) -> io::Result<Self> {
        match if_present(self.handle.find("commondir"))? {
            Some(file) => Self::at(tree, self.path.join(path_in(&file, "")?)),
            None => Ok(Self { path: self.path.clone(), handle: self.handle.try_clone()? }),
        }
    }

    /// `None` if nothing has ever been added.
    pub fn index(&self) -> io::Result<Option<Handle>> {
        if_present(self.handle.find("index"))
    }

    /// Calls `visit` with each path in `index` and its entry. See [`index::read`].
    pub fn read_index(
        &self,
        tree: &Tree,
        index: &Handle,
        visit: impl FnMut(&[u8], &Entry),
    ) -> io::Result<()> {
        let open_beside = |name: &str| open_regular(&self.handle.find(name)?);
        index::read(open_regular(index)?, self.algorithm(tree)?, open_beside, visit)
    }

    fn algorithm(&self, tree: &Tree) -> io::Result<Algorithm> {
        let file = self.repository(tree)?.handle.find("config");
        let text = file.and_then(|file| file.read(MAX_CONFIG_BYTES)).unwrap_or_default();
        // With the wrong length of ID, the index fails to parse.
        Ok(match config::select(&text, "extensions", "objectformat").pop().as_deref() {
            Some("sha256") => Algorithm::Sha256,
            _ => Algorithm::Sha1,
        })
    }
}

/// Opens a file for reading. It fails for a FIFO, a device or a link, and waits for no lease.
pub(super) fn open_regular(file: &Handle) -> io::Result<File> {
    match file.metadata.is_file() {
        true => file.open(OFlag::O_RDONLY | OFlag::O_NONBLOCK),
        false => Err(ErrorKind::InvalidData.into()),
    }
}

fn if_present(found: io::Result<Handle>) -> io::Result<Option<Handle>> {
    match found {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        found => found.map(Some),
    }
}

fn path_in(file: &Handle, prefix: &str) -> io::Result<PathBuf> {
    let bytes = file.read(MAX_POINTER_BYTES)?;
    let path = bytes.strip_prefix(prefix.as_bytes()).ok_or(ErrorKind::InvalidData)?;
    Ok(OsStr::from_bytes(path.trim_ascii()).into())
}
