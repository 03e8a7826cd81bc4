//! Renames the forbidden files that have appeared in a repository, so that git does not read them.
//!
//! This walks by descriptor and follows no symbolic link, because another run may be changing the
//! directories meanwhile.

use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag, open, openat, renameat};
use nix::sys::stat::{Mode, fstat, fstatat};

use super::error::GitError;
use super::repositories::Repositories;
use crate::view::View;

const DIRECTORY: OFlag =
    OFlag::O_PATH.union(OFlag::O_DIRECTORY).union(OFlag::O_NOFOLLOW).union(OFlag::O_CLOEXEC);

impl Repositories {
    /// Renames each forbidden file that exists now and each of `others`, and returns the new paths.
    /// Call it once the sandbox has ended. The new names hold the id `run`.
    pub fn set_aside(
        &self,
        others: &[PathBuf],
        view: &View,
        run: &str,
    ) -> Result<Vec<PathBuf>, GitError> {
        let moved = self.forbidden.iter().chain(others).map(|path| {
            set_aside(view, path, run)
                .map_err(|cause| GitError::SetAside { path: path.clone(), cause })
        });
        // Every file is tried before the first error is returned.
        moved.collect::<Vec<_>>().into_iter().filter_map(Result::transpose).collect()
    }
}

/// Returns the new path, or `None` if there is nothing at `path`.
fn set_aside(view: &View, path: &Path, run: &str) -> io::Result<Option<PathBuf>> {
    let (mut directory, mut reached) = (open("/", DIRECTORY, Mode::empty())?, PathBuf::from("/"));
    for name in path.parent().into_iter().flatten().skip(1) {
        directory = match openat(&directory, name, DIRECTORY, Mode::empty()) {
            Err(Errno::ENOENT | Errno::ENOTDIR | Errno::ELOOP) => return Ok(None),
            other => other?,
        };
        reached.push(name);
        if view.is_writable(&reached) {
            restore_permission(&directory, Mode::S_IXUSR)?;
        }
    }
    let is_taken = |name: &Path| fstatat(&directory, name, AtFlags::AT_SYMLINK_NOFOLLOW).is_ok();
    let name = Path::new(path.file_name().unwrap_or_default());
    if !is_taken(name) {
        return Ok(None);
    }
    restore_permission(&directory, Mode::S_IWUSR)?;
    // The command may have taken any name that it could foresee.
    let mut names =
        (0..u64::MAX).map(|number| name.with_added_extension(format!("from-{run}-{number}")));
    let free = names.find(|name| !is_taken(name)).unwrap_or_default();
    renameat(&directory, name, &directory, &free)?;
    Ok(Some(reached.join(free)))
}

/// The command could take a permission off a directory, so that the file in it stays until the user
/// gives the permission back and runs git.
fn restore_permission(directory: &OwnedFd, permission: Mode) -> io::Result<()> {
    match fstat(directory)?.st_mode {
        mode if mode & permission.bits() != 0 => Ok(()),
        mode => fs::set_permissions(
            format!("/proc/self/fd/{}", directory.as_raw_fd()),
            PermissionsExt::from_mode(mode | 0o700),
        ),
    }
}
