//! Reads and writes a file, or a small tree of files, as plain values.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use nix::fcntl::OFlag;
use nix::sys::stat::{Mode, mkdirat};
use nix::unistd::symlinkat;
use ring::digest::{Context, SHA256};
use serde::{Deserialize, Serialize};

use crate::tree::Handle;

/// The limits on one tree.
pub(crate) const MAX_BYTES: u64 = 4 << 20;
const MAX_ENTRIES: usize = 1000;
/// No file has this mode, so a link or a directory never has a file's digest.
const NO_MODE: u32 = u32::MAX;

/// A file or a directory with all that is under it, by relative path. The top has the empty path.
pub(crate) type Nodes = BTreeMap<PathBuf, Node>;

/// One entry of a tree.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Node {
    File {
        #[serde(with = "hex")]
        bytes: Vec<u8>,
        mode: u32,
    },
    Link(PathBuf),
    Directory,
}

impl Node {
    /// The content, if the node is a file.
    pub fn bytes(&self) -> Option<&[u8]> {
        match self {
            Self::File { bytes, .. } => Some(bytes),
            _ => None,
        }
    }

    /// Stands in for the node wherever it is only compared.
    pub fn digest(&self) -> String {
        match self {
            Self::File { bytes, mode } => digest(*mode, bytes),
            Self::Link(text) => digest(NO_MODE, text.as_os_str().as_bytes()),
            Self::Directory => digest(NO_MODE, &[]),
        }
    }
}

/// The digest of a file with this mode and content.
pub(crate) fn digest(mode: u32, bytes: &[u8]) -> String {
    let mut digest = Context::new(&SHA256);
    digest.update(&mode.to_le_bytes());
    digest.update(bytes);
    hex::encode(&digest.finish().as_ref()[..16])
}

/// The tree that is a single file.
pub(crate) fn of_file(bytes: Vec<u8>, mode: u32) -> Nodes {
    Nodes::from([(PathBuf::new(), Node::File { bytes, mode })])
}

/// The content of a tree that is a single file.
pub(crate) fn file_bytes(nodes: &Nodes) -> Option<&[u8]> {
    nodes.get(Path::new(""))?.bytes()
}

/// Locates `top` and all that is under it. It fails if there are too many entries.
pub(crate) fn locate(top: &Handle) -> io::Result<Vec<(PathBuf, Handle)>> {
    let (mut found, mut next) = (vec![(PathBuf::new(), top.try_clone()?)], 0);
    while let Some((path, entry)) = found.get(next) {
        let mut children = Vec::new();
        if entry.metadata.is_dir() {
            let located = entry
                .entries()?
                .filter_map(|(name, _)| Some((path.join(&name), entry.find(&name).ok()?)));
            children.extend(located.take(MAX_ENTRIES));
        }
        found.extend(children);
        if found.len() > MAX_ENTRIES {
            return Err(ErrorKind::FileTooLarge.into());
        }
        next += 1;
    }
    Ok(found)
}

/// Reads a tree. Pipes, sockets and devices are left out.
pub(crate) fn read(top: &Handle) -> io::Result<Nodes> {
    let (mut nodes, mut room) = (Nodes::new(), MAX_BYTES);
    for (path, entry) in locate(top)? {
        let node = if entry.metadata.is_file() {
            let bytes = entry.read(room)?;
            room -= bytes.len() as u64;
            Node::File { bytes, mode: entry.mode() }
        } else if entry.metadata.is_symlink() {
            Node::Link(entry.link_text()?)
        } else if entry.metadata.is_dir() {
            Node::Directory
        } else {
            continue;
        };
        nodes.insert(path, node);
    }
    Ok(nodes)
}

/// Puts `node` at `path` under `top`, or with `None` removes what is there.
pub(crate) fn write(top: &Handle, path: &Path, node: Option<&Node>) -> io::Result<()> {
    let Some(name) = path.file_name() else {
        return match node {
            Some(Node::File { bytes, mode }) => overwrite(top, bytes, *mode),
            _ => Ok(()),
        };
    };
    let parent = top.find(Path::new(".").join(path.parent().unwrap_or(path)))?;
    if parent.has(name) {
        if node == Some(&Node::Directory) && parent.find(name)?.metadata.is_dir() {
            return Ok(());
        }
        remove(&parent, name.as_ref())?;
    }
    match node {
        Some(Node::File { bytes, mode }) => {
            overwrite(&Handle::new(parent.create(name, OFlag::O_RDONLY)?)?, bytes, *mode)
        }
        Some(Node::Link(text)) => Ok(symlinkat(text, &parent, name)?),
        Some(Node::Directory) => Ok(mkdirat(&parent, name, Mode::from_bits_truncate(0o755))?),
        None => Ok(()),
    }
}

/// Removes an entry of `directory` with all that is under it, and follows no symbolic link.
pub(crate) fn remove(directory: &Handle, name: &Path) -> io::Result<()> {
    let path = directory.proc_path().join(name);
    match fs::remove_file(&path) {
        Err(error) if error.kind() == ErrorKind::IsADirectory => fs::remove_dir_all(path),
        result => result,
    }
}

/// The file keeps its inode, so that a mount of it and a watch on it go on working.
fn overwrite(file: &Handle, bytes: &[u8], mode: u32) -> io::Result<()> {
    file.set_mode(0o600)?;
    let writer = file.open(OFlag::O_WRONLY | OFlag::O_NONBLOCK)?;
    writer.write_all_at(bytes, 0)?;
    writer.set_len(bytes.len() as u64)?;
    file.set_mode(mode)
}
