//! Writes files in a private home. Another run of the project may be changing it meanwhile, so this walks
//! by descriptor and follows no symbolic link.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::SystemTime;

use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag, open, openat, renameat};
use nix::sys::stat::{FchmodatFlags, Mode, SFlag, fchmodat, fstatat, mkdirat};
use nix::unistd::{UnlinkatFlags, unlinkat};

const NO_FOLLOW: OFlag = OFlag::O_CLOEXEC.union(OFlag::O_NOFOLLOW);

/// Replaces `file` in one step. It gets the time `modified`, if there is one.
pub fn write(
    private_home: &Path,
    file: &Path,
    text: &str,
    modified: Option<SystemTime>,
) -> io::Result<()> {
    let (directory, name) = enter_parent(private_home, file)?;
    let draft = format!(".sandbox-{}", jiff::Timestamp::now().as_nanosecond());
    let flags = NO_FOLLOW | OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL;
    let mut opened =
        File::from(openat(&directory, draft.as_str(), flags, Mode::S_IRUSR | Mode::S_IWUSR)?);
    opened.write_all(text.as_bytes())?;
    modified.map_or(Ok(()), |time| opened.set_modified(time))?;
    Ok(renameat(&directory, draft.as_str(), &directory, name)?)
}

pub fn remove(private_home: &Path, file: &Path) -> io::Result<()> {
    let (directory, name) = enter_parent(private_home, file)?;
    Ok(unlinkat(&directory, name, UnlinkatFlags::NoRemoveDir)?)
}

/// Clears the way for a new `file`. The old one, and any parent that is no directory, gets the ending `.broken`.
pub fn set_aside(private_home: &Path, file: &Path) -> io::Result<()> {
    let rename = |directory: &OwnedFd, name: &OsStr| {
        let ending = format!("{}.broken", jiff::Timestamp::now().as_millisecond());
        match renameat(directory, name, directory, &Path::new(name).with_added_extension(ending)) {
            Err(Errno::ENOENT) => Ok(()),
            renamed => renamed,
        }
    };
    let (mut directory, mut names) = (open(private_home, NO_FOLLOW, Mode::empty())?, file.iter());
    let last = names.next_back().unwrap_or_default();
    for name in names {
        if fstatat(&directory, name, AtFlags::AT_SYMLINK_NOFOLLOW)
            .is_ok_and(|found| found.st_mode & SFlag::S_IFMT.bits() != SFlag::S_IFDIR.bits())
        {
            rename(&directory, name)?;
        }
        directory = make_and_enter(directory, name)?;
    }
    Ok(rename(&directory, last)?)
}

/// The directory of `file`, made if need be, and the file's name.
fn enter_parent<'a>(private_home: &Path, file: &'a Path) -> nix::Result<(OwnedFd, &'a OsStr)> {
    let mut names = file.iter();
    let name = names.next_back().unwrap_or_default();
    Ok((names.try_fold(open(private_home, NO_FOLLOW, Mode::empty())?, make_and_enter)?, name))
}

fn make_and_enter(parent: OwnedFd, name: &OsStr) -> nix::Result<OwnedFd> {
    match mkdirat(&parent, name, Mode::S_IRWXU) {
        Ok(()) | Err(Errno::EEXIST) => {
            // A command could keep the user's settings out of its next run by making the directory read-only.
            let mode = Mode::from_bits_truncate(
                fstatat(&parent, name, AtFlags::AT_SYMLINK_NOFOLLOW)?.st_mode,
            );
            if !mode.contains(Mode::S_IRWXU) {
                fchmodat(&parent, name, mode | Mode::S_IRWXU, FchmodatFlags::NoFollowSymlink)?;
            }
            openat(&parent, name, NO_FOLLOW | OFlag::O_DIRECTORY, Mode::empty())
        }
        Err(errno) => Err(errno),
    }
}
