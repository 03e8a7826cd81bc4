//! A root that is a folder of this machine. An agent may write there, so no link is followed.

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
use nix::fcntl::{openat2, AtFlags, OFlag, OpenHow, ResolveFlag, AT_FDCWD};
use nix::libc::{S_IFDIR, S_IFMT, S_IFREG};
use nix::sys::stat::{fstat, fstatat, FileStat};

use crate::fault::{Fault, Result};
use crate::rules::{Place, Rules};
use super::{Facts, Page};

/// For a root itself.
pub fn open_folder(top: &Path) -> nix::Result<OwnedFd> {
    open(top, OFlag::O_PATH | OFlag::O_DIRECTORY)
}

pub(super) fn facts(top: &Path, place: &Place) -> Result<Option<Facts>> {
    match open(&path_of(top, place), OFlag::O_PATH).and_then(fstat) {
        Ok(status) => facts_of(&status, place),
        Err(Errno::ENOENT | Errno::ENOTDIR) => Ok(None),
        Err(errno) => Err(explain(errno, top, place)),
    }
}

pub(super) fn list(top: &Path, rules: &Rules, page: &mut Page) -> Result<()> {
    let place = page.folder.clone();
    let blame = |errno| explain(errno, top, &place);
    let folder = match open(&path_of(top, &place), OFlag::O_RDONLY | OFlag::O_DIRECTORY) {
        Err(Errno::ENOENT | Errno::ENOTDIR) if !place.path().is_empty() => return Ok(()),
        folder => folder.map_err(blame)?,
    };
    for entry in Dir::from_fd(folder.try_clone()?).map_err(blame)? {
        let entry = entry.map_err(blame)?;
        let name = entry.file_name();
        let status = fstatat(&folder, name, AtFlags::AT_SYMLINK_NOFOLLOW);
        match (name.to_str(), status.map(|status| facts_of(&status, &place))) {
            (Ok("." | ".."), _) | (_, Err(Errno::ENOENT)) => {}
            (Ok(name), Ok(Ok(facts))) => page.offer(rules, name, facts),
            _ => page.has_left_out = true,
        }
    }
    Ok(())
}

pub(super) fn open_file(top: &Path, place: &Place) -> Result<File> {
    // Without O_NONBLOCK, a FIFO in the file's place would hang us.
    let flags = OFlag::O_RDONLY | OFlag::O_NONBLOCK | OFlag::O_NOCTTY;
    let file = open(&path_of(top, place), flags).map_err(|errno| explain(errno, top, place))?;
    let file = File::from(file);
    facts_of_file(&file, place).map(|_| file)
}

pub(super) fn range(top: &Path, place: &Place, range: Range<u64>) -> Result<(Bytes, Facts)> {
    let (file, mut bytes) = (open_file(top, place)?, vec![0; (range.end - range.start) as usize]);
    file.read_exact_at(&mut bytes, range.start)?;
    Ok((bytes.into(), facts_of_file(&file, place)?))
}

fn path_of(top: &Path, place: &Place) -> std::path::PathBuf {
    top.join(place.path())
}

fn open(path: &Path, flags: OFlag) -> nix::Result<OwnedFd> {
    let how = OpenHow::new().flags(flags | OFlag::O_CLOEXEC);
    openat2(AT_FDCWD, path, how.resolve(ResolveFlag::RESOLVE_NO_SYMLINKS))
}

fn facts_of_file(file: &File, place: &Place) -> Result<Facts> {
    facts_of(&fstat(file).map_err(io::Error::from)?, place)?.ok_or(Fault::failed("it is a folder"))
}

/// `None` for a folder.
fn facts_of(status: &FileStat, place: &Place) -> Result<Option<Facts>> {
    let FileStat { st_ino, st_ctime, st_ctime_nsec, .. } = status;
    match status.st_mode & S_IFMT {
        S_IFDIR => Ok(None),
        S_IFREG if status.st_nlink > 1 => Err(Fault::blocked(format!(
            "{place} is a hard link, and its other name may be denied: copy the file"
        ))),
        S_IFREG => Ok(Some(Facts {
            size: status.st_size.unsigned_abs(),
            modified: Timestamp::from_second(status.st_mtime).ok(),
            version: format!("{st_ino} {st_ctime} {st_ctime_nsec}"),
        })),
        _ => Err(Fault::blocked(format!("{place} is no regular file"))),
    }
}

fn explain(errno: Errno, top: &Path, place: &Place) -> Fault {
    match (errno, open_folder(top).err()) {
        (_, Some(Errno::ELOOP)) => Fault::blocked(format!(
            "the way to the root {} has a symbolic link: the rules must name the real folder",
            place.root()
        )),
        (_, Some(errno)) => {
            Fault::failed(format!("the root's folder cannot be opened: {}", errno.desc()))
        }
        (Errno::ELOOP, _) => {
            Fault::blocked(format!("{place} leads through a symbolic link, and none is followed"))
        }
        _ => Fault::failed(errno.desc()),
    }
}
