//! Copies a whole tree, with its modes, times and hard links. Builds in the copy then stay up to date.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{
    AtFlags, CWD, FileType, Mode, Stat, Timespec, Timestamps, mknodat, readlinkat, utimensat,
};

use crate::checkpoints::disk::{self, Directory, Root, file_type, is_out_of_reach};
use crate::checkpoints::entry::LeftOut;
use crate::checkpoints::error::{CheckpointError, Result, unreadable};
use crate::checkpoints::exclusions::Exclusions;
use crate::checkpoints::paths::{LINKED_REPOSITORY, Places, shown};
use crate::checkpoints::progress::Progress;

/// Progress is reported after each such part of a file.
const CHUNK_BYTES: u64 = 64 << 20;

struct Duplicator<'a> {
    target: &'a Places,
    exclusions: &'a Exclusions,
    progress: &'a Progress,
    /// The copy of each file that has several names, by its device and inode.
    linked: HashMap<(u64, u64), PathBuf>,
    unreadable: Vec<PathBuf>,
}

/// Copies `source` to the new directories of `target`. Returns the paths that the user cannot read.
pub(super) fn duplicate(
    source: &Root,
    target: &Places,
    exclusions: &Exclusions,
    progress: &Progress,
) -> Result<Vec<PathBuf>> {
    let (linked, unreadable_paths) = Default::default();
    let mut duplicator =
        Duplicator { target, exclusions, progress, linked, unreadable: unreadable_paths };
    let repository = source.has_repository().then_some(LINKED_REPOSITORY);
    for top in [""].into_iter().chain(repository).map(Path::new) {
        let directory = source.directory(top, disk::READ).map_err(unreadable(top))?;
        duplicator.directory(&directory, top)?;
        finish(&target.real(top), &directory.stat)?;
    }
    Ok(duplicator.unreadable)
}

impl Duplicator<'_> {
    fn directory(&mut self, directory: &Directory, path: &Path) -> Result<()> {
        let names = directory.names().map_err(io::Error::from)?;
        fs::create_dir(self.target.real(path))?;
        for name in names {
            let path = path.join(OsStr::from_bytes(&name));
            match self.entry(directory, &path) {
                Err(CheckpointError::Store(cause)) => {
                    let path = shown(&path).to_owned();
                    match rustix::io::Errno::from_io_error(&cause) {
                        Some(errno) if is_out_of_reach(errno) => self.unreadable.push(path),
                        // It was removed meanwhile.
                        _ if cause.kind() == ErrorKind::NotFound => {}
                        _ => return Err(CheckpointError::CannotCopy { path, cause }),
                    }
                }
                done => done?,
            }
        }
        Ok(())
    }

    fn entry(&mut self, parent: &Directory, path: &Path) -> Result<()> {
        let (name, target) = (path.file_name().unwrap_or_default(), self.target.real(path));
        let Some(stat) = parent.stat_of(name).map_err(io::Error::from)? else { return Ok(()) };
        match file_type(&stat) {
            _ if self.exclusions.by_path(path, true) == Some(LeftOut::State) => return Ok(()),
            FileType::Directory => {
                self.directory(&parent.child(name, disk::READ).map_err(io::Error::from)?, path)?
            }
            FileType::RegularFile => match self.linked.get(&(stat.st_dev, stat.st_ino)) {
                Some(first) if fs::hard_link(first, &target).is_ok() => {}
                _ => {
                    self.file(&parent.open_file(name).map_err(io::Error::from)?, &stat, &target)?
                }
            },
            FileType::Symlink => symlink(
                OsStr::from_bytes(
                    readlinkat(parent, name, Vec::new()).map_err(io::Error::from)?.as_bytes(),
                ),
                &target,
            )?,
            FileType::Fifo => {
                mknodat(CWD, &target, FileType::Fifo, Mode::RUSR, 0).map_err(io::Error::from)?
            }
            _ => return Ok(()),
        }
        finish(&target, &stat)?;
        self.progress.advance(1, 0)
    }

    /// The kernel makes a reflink if the file system has them.
    fn file(&mut self, source: &File, stat: &Stat, target: &Path) -> Result<()> {
        let (mut copy, mut left) = (File::create_new(target)?, stat.st_size as u64);
        while let copied @ 1.. = io::copy(&mut source.take(left.min(CHUNK_BYTES)), &mut copy)? {
            left -= copied;
            self.progress.advance(0, copied)?;
        }
        self.linked
            .extend((stat.st_nlink > 1).then(|| ((stat.st_dev, stat.st_ino), target.to_owned())));
        Ok(())
    }
}

/// Gives a copy the mode and the times of its original.
fn finish(copy: &Path, original: &Stat) -> io::Result<()> {
    if file_type(original) != FileType::Symlink {
        fs::set_permissions(copy, Permissions::from_mode(original.st_mode & 0o7777))?;
    }
    let last_access = Timespec { tv_sec: original.st_atime, tv_nsec: original.st_atime_nsec as _ };
    let last_modification =
        Timespec { tv_sec: original.st_mtime, tv_nsec: original.st_mtime_nsec as _ };
    Ok(utimensat(
        CWD,
        copy,
        &Timestamps { last_access, last_modification },
        AtFlags::SYMLINK_NOFOLLOW,
    )?)
}
