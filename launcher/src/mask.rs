//! Mounts masks: it hides paths inside the new root, makes them read-only, or pins them in place.
//!
//! Landlock cannot subtract from a grant, so a protected path inside a granted directory needs a
//! mount on top of it. Pid 1 runs this code at the start, and `file_system.rs` runs it later.

use std::fs::{self, DirBuilder};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::AT_FDCWD;
use nix::sys::stat::fstat;
use nix::sys::statvfs::{FsFlags, fstatvfs};

use crate::error::{Error, StepContext};
use crate::mounts::{NodeKind, mount_point, open_path, tmpfs};
use crate::plan::{GENERATED_DIR, MaskKind, MaskMount};
use crate::step::Step;
use crate::sys::{self, READ_ONLY};

/// Holds what masks are made from. It has mode 000 on a read-only mount, so only a process with
/// capabilities can enter it.
const LOCKED_DIR: &str = "/.sandbox/locked";
const EMPTY_FILE: &str = "/.sandbox/locked/file";
const EMPTY_DIR: &str = "/.sandbox/locked/directory";
/// A tmpfs that stays writable when the root is sealed. It holds the pins, the files of
/// [`MaskKind::Show`], and [the supervisor's copies](crate::FileSystem::copies).
pub(crate) const COPIES_DIR: &str = "/.sandbox/locked/copies";

enum Outcome {
    Mounted,
    AlreadyInPlace,
}

/// Creates what masks are made from. Call it while the root is still writable.
pub(crate) fn prepare() -> Result<(), Error> {
    let copies = tmpfs(c"0700")?;
    let create = || -> io::Result<()> {
        DirBuilder::new().mode(0o000).create(LOCKED_DIR)?;
        DirBuilder::new().mode(0o555).create(EMPTY_DIR)?;
        mount_point(AT_FDCWD, Path::new(EMPTY_FILE), NodeKind::File)?;
        fs::create_dir(COPIES_DIR)?;
        Ok(sys::attach(copies, open_path(COPIES_DIR)?)?)
    };
    create().step(Step::PrepareMasks)
}

/// Mounts the masks in order, and returns those that were not in place already.
pub(crate) fn apply(masks: &[MaskMount]) -> Result<Vec<MaskMount>, Error> {
    let mut added = Vec::new();
    for mask in masks {
        match mount_mask(mask) {
            Ok(Outcome::Mounted) => added.push(mask.clone()),
            // A missing path needs no mask. If it appears later, the supervisor notices.
            Ok(Outcome::AlreadyInPlace) | Err(Errno::ENOENT) => {}
            Err(errno) => return Err(Error::new(Step::Mask(mask.path.clone()), errno.into())),
        }
    }
    Ok(added)
}

fn mount_mask(mask: &MaskMount) -> nix::Result<Outcome> {
    let target = open_path(&mask.path)?;
    let source = match &mask.kind {
        MaskKind::Pin => return pin(&target),
        MaskKind::ReadOnly if fstatvfs(&target)?.flags().contains(FsFlags::ST_RDONLY) => {
            return Ok(Outcome::AlreadyInPlace);
        }
        MaskKind::ReadOnly => return bind_read_only(&target, &target),
        MaskKind::Replace(name) => open_path(Path::new(GENERATED_DIR).join(name))?,
        MaskKind::Show(text) if NodeKind::of(&target)? == NodeKind::File => file_with(text)?,
        MaskKind::Show(_) | MaskKind::Hide => empty_like(&target)?,
    };
    if device_and_inode(&source)? == device_and_inode(&target)? {
        return Ok(Outcome::AlreadyInPlace);
    }
    bind_read_only(&source, &target)
}

/// Keeps `target` from being renamed or removed.
///
/// The kernel refuses both for an entry that is a mount point anywhere in the caller's namespace.
/// So the mount goes on a second view of the entry, which the command cannot reach. A mount in the
/// visible tree would make `rename` and `link` across it fail with EXDEV.
fn pin(target: &OwnedFd) -> nix::Result<Outcome> {
    let (device, inode) = device_and_inode(target)?;
    let path = Path::new(COPIES_DIR).join(format!("pin-{device}-{inode}"));
    if open_path(&path).is_ok() {
        return Ok(Outcome::AlreadyInPlace);
    }
    let second_view = sys::copy_tree(target, READ_ONLY)?;
    sys::attach(&second_view, mount_point(AT_FDCWD, &path, NodeKind::of(target)?)?)?;
    bind_read_only(&empty_like(target)?, &second_view)
}

fn bind_read_only(source: &OwnedFd, target: &OwnedFd) -> nix::Result<Outcome> {
    sys::attach(sys::copy_tree(source, READ_ONLY)?, target)?;
    Ok(Outcome::Mounted)
}

/// Opens a file that holds `text`. The same text always gives the same file, so that a mask which
/// is in place already can be recognised by its inode.
fn file_with(text: &str) -> nix::Result<OwnedFd> {
    let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(text);
    let path = Path::new(COPIES_DIR).join(format!("text-{hash:x}"));
    if open_path(&path).is_err() {
        fs::write(&path, text).map_err(|error| Errno::try_from(error).unwrap_or(Errno::EIO))?;
    }
    open_path(path)
}

fn empty_like(target: &OwnedFd) -> nix::Result<OwnedFd> {
    open_path(match NodeKind::of(target)? {
        NodeKind::Directory => EMPTY_DIR,
        NodeKind::File => EMPTY_FILE,
    })
}

fn device_and_inode(fd: &OwnedFd) -> nix::Result<(u64, u64)> {
    fstat(fd).map(|stat| (stat.st_dev, stat.st_ino))
}
