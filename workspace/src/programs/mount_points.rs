//! Clears the way for the tools' mounts in the private home.
//!
//! A mount leaves an empty file or directory behind, and a link stays as it is. If the host's entry has
//! since become one of another type, that leftover would keep the run from starting.

use std::path::Path;

use launcher::MountKind;
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, OFlag, OpenHow, ResolveFlag, openat2, renameat};
use nix::libc::{S_IFDIR, S_IFLNK, S_IFMT, S_IFREG};
use nix::sys::stat::fstatat;
use nix::unistd::{UnlinkatFlags, unlinkat};

use crate::view::{MountReason, View};

/// Removes only links, and files and directories that are empty. What a command has made there gets
/// the ending `.moved`.
pub fn clear_mount_points(view: &View) {
    let of_tools = view.mounts.iter().filter(|(_, (kind, reason))| {
        // A grant's alias may lie where an earlier run had a tool's link.
        *reason == MountReason::Toolchain || matches!(kind, MountKind::Alias(..))
    });
    for (path, (kind, _)) in of_tools {
        let above = path.parent().and_then(|parent| view.in_private_home(parent));
        let (Some(above), Some(name)) = (above, path.file_name()) else { continue };
        let wanted = match kind {
            MountKind::Link(_) => S_IFLNK,
            _ if view.host_path(path).is_some_and(|source| source.is_dir()) => S_IFDIR,
            _ => S_IFREG,
        };
        if clear(&above.join(name), wanted).is_err() {
            let directories =
                above.ancestors().take_while(|directory| *directory != view.private_home);
            for directory in directories {
                let _ = clear(directory, S_IFDIR);
            }
        }
    }
}

/// Fails if the directory above `path` cannot be reached without following a link.
fn clear(path: &Path, wanted_type: u32) -> nix::Result<()> {
    let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else { return Ok(()) };
    let flags = OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC;
    let parent = openat2(
        AT_FDCWD,
        parent,
        OpenHow::new().flags(flags).resolve(ResolveFlag::RESOLVE_NO_SYMLINKS),
    )?;
    let Ok(entry) = fstatat(&parent, name, AtFlags::AT_SYMLINK_NOFOLLOW) else { return Ok(()) };
    let removed = match entry.st_mode & S_IFMT {
        found if found == wanted_type => return Ok(()),
        S_IFDIR => unlinkat(&parent, name, UnlinkatFlags::RemoveDir),
        S_IFREG if entry.st_size > 0 => Err(Errno::EEXIST),
        _ => unlinkat(&parent, name, UnlinkatFlags::NoRemoveDir),
    };
    let ending = format!("{}.moved", jiff::Timestamp::now().as_millisecond());
    removed.or_else(|_| {
        renameat(&parent, name, &parent, &Path::new(name).with_added_extension(ending))
    })
}
