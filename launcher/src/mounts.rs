//! Opens and creates mount points without following symbolic links.
//!
//! An earlier sandbox may have planted a link anywhere that it could write. Following such a link
//! would put a mount, or take one from, somewhere that the plan does not name.

use std::ffi::CStr;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat2};
use nix::sys::stat::{Mode, SFlag, fstat, mkdirat, mknodat};

use crate::error::{Error, StepContext};
use crate::step::Step;
use crate::sys::{self, NO_DEVICES, NO_SUID};

/// What a mount point must be. A directory mounts only on a directory, and anything else on a file.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum NodeKind {
    Directory,
    File,
}

impl NodeKind {
    pub fn of(fd: impl AsFd) -> nix::Result<Self> {
        let is_directory = fstat(fd)?.st_mode & libc::S_IFMT == libc::S_IFDIR;
        Ok(if is_directory { Self::Directory } else { Self::File })
    }
}

/// Opens a path with `O_PATH`. If its last component is a link, the link itself is opened. A link
/// anywhere else is an error.
pub(crate) fn open_path(path: impl AsRef<Path>) -> nix::Result<OwnedFd> {
    open_with(AT_FDCWD, path.as_ref(), OFlag::O_NOFOLLOW)
}

/// Opens a path with `O_PATH`. A link anywhere in the path, even at its end, is an error.
pub(crate) fn open_at(parent: impl AsFd, path: &Path) -> nix::Result<OwnedFd> {
    open_with(parent, path, OFlag::empty())
}

/// Opens the entry that a mount will sit on, and creates it first if it is missing.
pub(crate) fn mount_point(parent: impl AsFd, name: &Path, kind: NodeKind) -> nix::Result<OwnedFd> {
    match open_at(&parent, name) {
        Err(Errno::ENOENT) => {}
        opened => return opened,
    }
    let created = match kind {
        NodeKind::Directory => mkdirat(&parent, name, Mode::from_bits_truncate(0o755)),
        NodeKind::File => {
            mknodat(&parent, name, SFlag::S_IFREG, Mode::from_bits_truncate(0o644), 0)
        }
    };
    match created {
        // Another run of the same project may have created it meanwhile.
        Ok(()) | Err(Errno::EEXIST) => open_at(parent, name),
        Err(errno) => Err(errno),
    }
}

/// Makes an empty tmpfs that is not attached anywhere yet. `mode` is in octal.
pub(crate) fn tmpfs(mode: &CStr) -> Result<OwnedFd, Error> {
    sys::new_mount(c"tmpfs", &[(c"mode", mode)], NO_SUID | NO_DEVICES).step(Step::MakeTmpfs)
}

fn open_with(parent: impl AsFd, path: &Path, flags: OFlag) -> nix::Result<OwnedFd> {
    let how = OpenHow::new().flags(flags | OFlag::O_PATH | OFlag::O_CLOEXEC);
    openat2(parent, path, how.resolve(ResolveFlag::RESOLVE_NO_SYMLINKS))
}

#[cfg(test)]
mod tests {
    use std::fs::{self, File};
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_mount_point_is_created_but_never_through_a_link() {
        let home = tempfile::tempdir().unwrap();
        let parent = File::open(home.path()).unwrap();
        let create = |name| mount_point(&parent, Path::new(name), NodeKind::Directory).map(drop);

        assert_eq!(create("real"), Ok(()));
        symlink("real", home.path().join("link")).unwrap();
        assert_eq!(create("link"), Err(Errno::ELOOP));
        assert_eq!(create("link/inner"), Err(Errno::ELOOP));
        assert_eq!(fs::read_dir(home.path().join("real")).unwrap().count(), 0);
    }
}
