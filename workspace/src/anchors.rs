//! Notices when the host takes away a directory that the sandbox's mounts rest on.
//!
//! The workspace, like any grant in the home, is mounted on a directory in the private home. If that directory is removed or
//! renamed outside, the kernel detaches the mount. The command can go on using it, but no path
//! leads there any more, so nothing in it can be hidden or made read-only again.

use std::collections::BTreeSet;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use common::text::shown;
use launcher::MountKind;
use nix::fcntl::{OFlag, open};
use nix::sys::inotify::{AddWatchFlags, Inotify};
use nix::sys::stat::{Mode, fstat, lstat};

use super::View;

/// The private home, and the directories in it that lead to a mounted directory.
#[derive(Default)]
pub(crate) struct Anchors {
    home: PathBuf,
    /// Each is kept open, so that no new directory gets its inode.
    directories: Vec<(PathBuf, OwnedFd)>,
}

impl Anchors {
    /// For when the mounts are in place. A change to any of them then wakes `inotify`.
    pub fn hold(view: &View, inotify: &Inotify) -> Result<Self> {
        let home = view.private_home.clone();
        let on_host = |path: &Path| {
            let (top, MountKind::Private(_), _) = view.mount_of(path.parent()?)? else {
                return None;
            };
            Some(home.join(path.strip_prefix(top).ok()?))
        };
        // A file that is mounted on its own holds nothing to protect.
        let mounts = view.mounts.iter().filter_map(|(place, (kind, _))| match kind {
            MountKind::Host(_) => place.starts_with(&view.home).then_some((place, place)),
            MountKind::Alias(source, _) => Some((place, source)),
            _ => None,
        });
        let mounts = mounts.filter(|(_, source)| source.is_dir()).map(|(place, _)| place.as_path());
        let inner = BTreeSet::from_iter(mounts.flat_map(Path::ancestors).filter_map(on_host));
        let hold = |path: PathBuf| -> Result<_> {
            let fd =
                open(&path, OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC, Mode::empty());
            let fd = fd.with_context(|| lost(&home, &path))?;
            // Without the watch, the supervisor's next tick finds the change.
            let events = AddWatchFlags::IN_DELETE
                | AddWatchFlags::IN_MOVED_FROM
                | AddWatchFlags::IN_DONT_FOLLOW;
            let add = AddWatchFlags::from_bits_retain(nix::libc::IN_MASK_ADD);
            path.parent().inspect(|parent| _ = inotify.add_watch(*parent, events | add));
            Ok((path, fd))
        };
        let directories =
            [home.clone()].into_iter().chain(inner).map(hold).collect::<Result<_>>()?;
        Ok(Self { home, directories })
    }

    pub fn check(&self) -> Result<()> {
        for (path, fd) in &self.directories {
            let [now, then] = [lstat(path), fstat(fd.as_fd())]
                .map(|file| file.ok().map(|file| (file.st_dev, file.st_ino)));
            ensure!(now == then, lost(&self.home, path));
        }
        Ok(())
    }
}

fn lost(home: &Path, directory: &Path) -> String {
    let what = match directory.strip_prefix(home).ok().filter(|_| directory != home) {
        Some(inner) => {
            format!("{} in the private home {}, which holds a mount,", shown(inner), shown(home))
        }
        None => format!("the private home {}", shown(home)),
    };
    format!(
        "{what} was removed or moved, outside or by another run of this project\nstart the run again"
    )
}
