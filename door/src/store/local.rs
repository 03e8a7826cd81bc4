//! Reads a root that is a folder on this machine.
//!
//! An agent may be able to write there, and could link an allowed name to a denied file. So no
//! symbolic link is followed, and no file with a second hard link is read.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::path::Path;

use bytes::Bytes;
use jiff::Timestamp;
use nix::dir::Dir;
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, OFlag, OpenHow, ResolveFlag, openat2};
use nix::libc::{S_IFDIR, S_IFMT, S_IFREG};
use nix::sys::stat::{FileStat, fstat, fstatat};

use super::listing::{Metadata, Page};
use crate::fault::{Fault, Result};
use crate::rules::{AllowedPath, Rules};

/// Why a local file may not be read, although the rules allow its path.
#[derive(Debug, thiserror::Error)]
enum FileRefusal {
    #[error("{0} is a hard link, and its other name may be denied: copy the file")]
    HardLink(AllowedPath),
    #[error("{0} is no regular file")]
    NotRegular(AllowedPath),
    #[error("{0} leads through a symbolic link, and none is followed")]
    Symlink(AllowedPath),
    #[error(
        "the way to the root {} has a symbolic link: the rules must name the real folder",
        .0.root()
    )]
    SymlinkAboveRoot(AllowedPath),
}

#[derive(Debug, thiserror::Error)]
enum OpenError {
    #[error("it is a folder")]
    IsFolder,
    #[error("the root's folder cannot be opened: {}", .0.desc())]
    Root(Errno),
    #[error("{}", .0.desc())]
    File(Errno),
}

/// Opens a root's own folder, as a handle that cannot be read from.
pub fn open_root(root: &Path) -> nix::Result<OwnedFd> {
    open_without_symlinks(root, OFlag::O_PATH | OFlag::O_DIRECTORY)
}

/// `None` if the path is a folder or does not exist.
pub(super) fn metadata(root: &Path, path: &AllowedPath) -> Result<Option<Metadata>> {
    match open_without_symlinks(&root.join(path.relative()), OFlag::O_PATH).and_then(fstat) {
        Ok(stat) => Ok(to_metadata(&stat, path)?),
        Err(Errno::ENOENT | Errno::ENOTDIR) => Ok(None),
        Err(errno) => Err(explain(errno, root, path)),
    }
}

pub(super) fn list(root: &Path, rules: &Rules, page: &mut Page) -> Result<()> {
    let path = page.folder.clone();
    let explain = |errno| explain(errno, root, &path);
    let flags = OFlag::O_RDONLY | OFlag::O_DIRECTORY;
    let folder = match open_without_symlinks(&root.join(path.relative()), flags) {
        // As in a bucket, a folder that does not exist is empty.
        Err(Errno::ENOENT | Errno::ENOTDIR) if !path.is_root() => return Ok(()),
        folder => folder.map_err(explain)?,
    };
    for entry in Dir::from_fd(folder.try_clone()?).map_err(explain)? {
        let entry = entry.map_err(explain)?;
        let name = entry.file_name();
        let stat = fstatat(&folder, name, AtFlags::AT_SYMLINK_NOFOLLOW);
        match (name.to_str(), stat.map(|stat| to_metadata(&stat, &path))) {
            (Ok("." | ".."), _) | (_, Err(Errno::ENOENT)) => {}
            (Ok(name), Ok(Ok(metadata))) => page.add_if_allowed(rules, name, metadata),
            // A link, a special file, an entry that cannot be examined, or a name that is not
            // UTF-8.
            _ => page.has_omissions = true,
        }
    }
    Ok(())
}

pub(super) fn open_file(root: &Path, path: &AllowedPath) -> Result<File> {
    // Without O_NONBLOCK, opening a FIFO that has taken the file's place would hang.
    let flags = OFlag::O_RDONLY | OFlag::O_NONBLOCK | OFlag::O_NOCTTY;
    let opened = open_without_symlinks(&root.join(path.relative()), flags);
    let file = File::from(opened.map_err(|errno| explain(errno, root, path))?);
    // The open file is checked, and not its name, so nothing can be swapped in after the check.
    file_metadata(&file, path)?;
    Ok(file)
}

/// Returns the bytes, and the file's metadata as it is after the read.
pub(super) fn read_range(
    root: &Path,
    path: &AllowedPath,
    range: Range<u64>,
) -> Result<(Bytes, Metadata)> {
    let file = open_file(root, path)?;
    let mut bytes = vec![0; (range.end - range.start) as usize];
    file.read_exact_at(&mut bytes, range.start)?;
    Ok((bytes.into(), file_metadata(&file, path)?))
}

fn open_without_symlinks(path: &Path, flags: OFlag) -> nix::Result<OwnedFd> {
    let how = OpenHow::new().flags(flags | OFlag::O_CLOEXEC);
    openat2(AT_FDCWD, path, how.resolve(ResolveFlag::RESOLVE_NO_SYMLINKS))
}

fn file_metadata(file: &File, path: &AllowedPath) -> Result<Metadata> {
    let stat = fstat(file).map_err(io::Error::from)?;
    to_metadata(&stat, path)?.ok_or_else(|| Fault::failed(OpenError::IsFolder))
}

/// Gives `None` for a folder, and refuses all else but a regular file that has one name.
fn to_metadata(stat: &FileStat, path: &AllowedPath) -> Result<Option<Metadata>, FileRefusal> {
    let FileStat { st_ino, st_ctime, st_ctime_nsec, .. } = stat;
    match stat.st_mode & S_IFMT {
        S_IFDIR => Ok(None),
        S_IFREG if stat.st_nlink > 1 => Err(FileRefusal::HardLink(path.clone())),
        S_IFREG => Ok(Some(Metadata {
            size: stat.st_size.unsigned_abs(),
            modified: Timestamp::from_second(stat.st_mtime).ok(),
            version: format!("{st_ino} {st_ctime} {st_ctime_nsec}"),
        })),
        _ => Err(FileRefusal::NotRegular(path.clone())),
    }
}

/// Explains why `path` cannot be opened. The root is tried first, since the trouble may lie there.
fn explain(errno: Errno, root: &Path, path: &AllowedPath) -> Fault {
    match open_root(root) {
        Err(Errno::ELOOP) => FileRefusal::SymlinkAboveRoot(path.clone()).into(),
        Err(root_errno) => Fault::failed(OpenError::Root(root_errno)),
        Ok(_) if errno == Errno::ELOOP => FileRefusal::Symlink(path.clone()).into(),
        Ok(_) => Fault::failed(OpenError::File(errno)),
    }
}

impl From<FileRefusal> for Fault {
    fn from(refusal: FileRefusal) -> Self {
        Self::blocked(refusal)
    }
}
