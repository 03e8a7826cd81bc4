//! Notices when the host takes away a directory that the sandbox's mounts rest on.
//!
//! The workspace, like any grant in the home, is mounted on a directory in the private home. If that
//! directory is removed or renamed outside, the kernel detaches the mount. The command can go on
//! using it, but no path leads there any more, so nothing in it can be masked again.

use std::collections::BTreeSet;
use std::fmt;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use common::text::escape_path;
use launcher::MountKind;
use nix::errno::Errno;
use nix::fcntl::{OFlag, open};
use nix::sys::inotify::{AddWatchFlags, Inotify};
use nix::sys::stat::{FileStat, Mode, fstat, lstat};

use crate::view::View;

/// The private home, and the directories in it that lead to a mounted directory.
#[derive(Default)]
pub struct Anchors {
    private_home: PathBuf,
    /// Each is kept open, so that no new directory can get its inode number.
    directories: Vec<(PathBuf, OwnedFd)>,
}

/// The private home, or a directory in it that holds a mount, was removed or moved.
#[derive(Debug, thiserror::Error)]
pub struct AnchorLost {
    private_home: PathBuf,
    directory: PathBuf,
    cause: Option<Errno>,
}

impl Anchors {
    /// Opens the directories. Call it once the mounts are in place. From then on, removing or moving
    /// one of them wakes `inotify`.
    pub fn hold(view: &View, inotify: &Inotify) -> Result<Self, AnchorLost> {
        let mut anchors = Self { private_home: view.private_home.clone(), directories: Vec::new() };
        // IN_MASK_ADD keeps the events that the watcher has asked for on the same directory.
        let events = AddWatchFlags::IN_DELETE
            | AddWatchFlags::IN_MOVED_FROM
            | AddWatchFlags::IN_DONT_FOLLOW
            | AddWatchFlags::from_bits_retain(nix::libc::IN_MASK_ADD);
        for path in [view.private_home.clone()].into_iter().chain(mount_point_ancestors(view)) {
            let flags = OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
            let fd = open(&path, flags, Mode::empty())
                .map_err(|errno| anchors.lost(&path, Some(errno)))?;
            if let Some(parent) = path.parent() {
                // If this fails, the supervisor's next tick finds the change.
                let _ = inotify.add_watch(parent, events);
            }
            anchors.directories.push((path, fd));
        }
        Ok(anchors)
    }

    /// Fails if a path no longer leads to the directory that was opened there.
    pub fn check(&self) -> Result<(), AnchorLost> {
        let identity = |file: FileStat| (file.st_dev, file.st_ino);
        for (path, fd) in &self.directories {
            if lstat(path).map(identity).ok() != fstat(fd).map(identity).ok() {
                return Err(self.lost(path, None));
            }
        }
        Ok(())
    }

    fn lost(&self, directory: &Path, cause: Option<Errno>) -> AnchorLost {
        AnchorLost { private_home: self.private_home.clone(), directory: directory.into(), cause }
    }
}

/// The host's paths of the private home's directories that are at or above a mounted directory. A
/// file that is mounted by itself holds nothing to protect.
fn mount_point_ancestors(view: &View) -> BTreeSet<PathBuf> {
    let on_host = |path: &Path| {
        let (home, MountKind::Private(_), _) = view.mount_of(path.parent()?)? else { return None };
        Some(view.private_home.join(path.strip_prefix(home).ok()?))
    };
    let mounted_directories = view.mounts.iter().filter(|(path, (kind, _))| match kind {
        MountKind::Host(_) => path.starts_with(&view.home) && path.is_dir(),
        MountKind::Alias(source, _) => source.is_dir(),
        _ => false,
    });
    mounted_directories.flat_map(|(path, _)| path.ancestors()).filter_map(on_host).collect()
}

impl fmt::Display for AnchorLost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let home = escape_path(&self.private_home);
        match self.directory.strip_prefix(&self.private_home) {
            Ok(inner) if self.directory != self.private_home => {
                write!(
                    f,
                    "{} in the private home {home}, which holds a mount,",
                    escape_path(inner)
                )?;
            }
            _ => write!(f, "the private home {home}")?,
        }
        f.write_str(
            " was removed or moved, outside or by another run of this project\nstart the run again",
        )?;
        self.cause.map_or(Ok(()), |cause| write!(f, ": {cause}"))
    }
}
