//! Renames what is forbidden and has appeared all the same.
//!
//! It goes by descriptor and follows no link: another run may have changed the way meanwhile.

use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result};
use common::text::shown;
use launcher::Access;
use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag, open, openat, renameat};
use nix::sys::stat::{Mode, fstat, fstatat};

use super::Repositories;
use crate::view::View;

const DIRECTORY: OFlag =
    OFlag::O_PATH.union(OFlag::O_DIRECTORY).union(OFlag::O_NOFOLLOW).union(OFlag::O_CLOEXEC);

impl Repositories {
    /// Call it once the sandbox has ended. Returns the new names.
    pub fn set_aside(&self, view: &View, run: &str) -> Result<Vec<PathBuf>> {
        let moved = self.forbidden.iter().map(|path| {
            set_aside(view, path, run).with_context(|| {
                format!(
                    "cannot check {}: if it is there, remove it before you run git",
                    shown(path)
                )
            })
        });
        // One failure must not keep the others in place.
        moved.collect::<Vec<_>>().into_iter().filter_map(Result::transpose).collect()
    }
}

fn set_aside(view: &View, path: &Path, run: &str) -> io::Result<Option<PathBuf>> {
    let (mut directory, mut place) = (open("/", DIRECTORY, Mode::empty())?, PathBuf::from("/"));
    for name in path.parent().into_iter().flatten().skip(1) {
        directory = match openat(&directory, name, DIRECTORY, Mode::empty()) {
            Err(Errno::ENOENT | Errno::ENOTDIR | Errno::ELOOP) => return Ok(None),
            other => other?,
        };
        place.push(name);
        if view.access(&place) == Some(Access::Write) {
            restore(&directory, 0o100)?;
        }
    }
    let is_taken = |name: &Path| fstatat(&directory, name, AtFlags::AT_SYMLINK_NOFOLLOW).is_ok();
    let name = Path::new(path.file_name().unwrap_or_default());
    if !is_taken(name) {
        return Ok(None);
    }
    restore(&directory, 0o200)?;
    // The command may have taken any name that it could foresee.
    let mut names =
        (0..u64::MAX).map(|number| name.with_added_extension(format!("from-{run}-{number}")));
    let free = names.find(|name| !is_taken(name)).unwrap_or_default();
    renameat(&directory, name, &directory, &free)?;
    Ok(Some(place.join(free)))
}

/// By taking a permission away, the command could keep a file from us until the user gives it back.
fn restore(directory: &OwnedFd, permission: u32) -> io::Result<()> {
    match fstat(directory)?.st_mode {
        mode if mode & permission != 0 => Ok(()),
        mode => fs::set_permissions(
            format!("/proc/self/fd/{}", directory.as_raw_fd()),
            PermissionsExt::from_mode(mode | 0o700),
        ),
    }
}
