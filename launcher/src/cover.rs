//! Hides, freezes and pins paths inside the new root, at the start and while the command runs.

use std::fs::{self, DirBuilder};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{self, Stdio};

use nix::errno::Errno;
use nix::sched::{CloneFlags, setns};
use nix::sys::stat::fstat;
use nix::sys::statvfs::{FsFlags, fstatvfs};

use crate::channel::Channel;
use crate::error::Step;
use crate::root::{is_directory, mount_point, open_path, tmpfs};
use crate::sys::{self, READ_ONLY};
use crate::{Error, GENERATED_DIR, MaskKind, MaskMount};

pub(crate) const HELPER_NAME: &str = "sandbox-cover";

/// Mode 000 on a read-only mount: only a process with capabilities gets past it.
const LOCKED: &str = "/.sandbox/locked";
const EMPTY_FILE: &str = "/.sandbox/locked/file";
const EMPTY_DIRECTORY: &str = "/.sandbox/locked/directory";
const PINS: &str = "/.sandbox/locked/pins";

/// Makes what covers are built from, while the root is still writable.
pub(crate) fn prepare() -> Result<(), Error> {
    let pins = tmpfs(c"0700")?;
    let make = || -> io::Result<()> {
        DirBuilder::new().mode(0o000).create(LOCKED)?;
        DirBuilder::new().mode(0o555).create(EMPTY_DIRECTORY)?;
        mount_point(nix::fcntl::AT_FDCWD, Path::new(EMPTY_FILE), false)?;
        fs::create_dir(PINS)?;
        Ok(sys::attach(pins, open_path(PINS)?)?)
    };
    make().step("prepare to hide paths")
}

/// Returns the covers that were not in place yet.
pub(crate) fn apply(covers: &[MaskMount]) -> Result<Vec<MaskMount>, Error> {
    let mut added = Vec::new();
    for cover in covers {
        match apply_one(cover) {
            Ok(true) => added.push(cover.clone()),
            // What is gone needs no cover, and the supervisor hears of whatever takes its place.
            Ok(false) | Err(Errno::ENOENT) => {}
            Err(errno) => return Err(errno).step(format_args!("protect {}", cover.path.display())),
        }
    }
    Ok(added)
}

fn apply_one(cover: &MaskMount) -> nix::Result<bool> {
    let target = open_path(&cover.path)?;
    let source = match &cover.kind {
        MaskKind::Pin => return pin(&target),
        MaskKind::ReadOnly if fstatvfs(&target)?.flags().contains(FsFlags::ST_RDONLY) => {
            return Ok(false);
        }
        MaskKind::ReadOnly => {
            return sys::attach(sys::copy_tree(&target, READ_ONLY)?, &target).map(|()| true);
        }
        MaskKind::Replace(name) => open_path(Path::new(GENERATED_DIR).join(name))?,
        MaskKind::Show(text) if !is_directory(&target)? => file_with(text)?,
        MaskKind::Show(_) | MaskKind::Hide => empty_like(&target)?,
    };
    if identity(&source)? == identity(&target)? {
        return Ok(false);
    }
    sys::attach(sys::copy_tree(source, READ_ONLY)?, target).map(|()| true)
}

/// The kernel will not rename or remove an entry that is a mount point anywhere in the caller's
/// namespace. So the mount goes on a second view of it, out of reach. The visible tree gets no new
/// mount boundary, which would make `rename` and `link` fail with EXDEV.
fn pin(target: &OwnedFd) -> nix::Result<bool> {
    let (device, inode) = identity(target)?;
    let place = Path::new(PINS).join(format!("{device}-{inode}"));
    if open_path(&place).is_ok() {
        return Ok(false);
    }
    let view = sys::copy_tree(target, READ_ONLY)?;
    sys::attach(&view, mount_point(nix::fcntl::AT_FDCWD, &place, is_directory(target)?)?)?;
    sys::attach(sys::copy_tree(empty_like(target)?, READ_ONLY)?, view).map(|()| true)
}

/// The same text gives the same file, so that a cover that is in place is recognised.
fn file_with(text: &str) -> nix::Result<OwnedFd> {
    let name = BuildHasherDefault::<DefaultHasher>::new().hash_one(text);
    let place = Path::new(PINS).join(format!("text-{name:x}"));
    if open_path(&place).is_err() {
        fs::write(&place, text).map_err(|error| Errno::try_from(error).unwrap_or(Errno::EIO))?;
    }
    open_path(place)
}

fn empty_like(target: &OwnedFd) -> nix::Result<OwnedFd> {
    open_path(if is_directory(target)? { EMPTY_DIRECTORY } else { EMPTY_FILE })
}

fn identity(fd: &OwnedFd) -> nix::Result<(u64, u64)> {
    fstat(fd).map(|stat| (stat.st_dev, stat.st_ino))
}

/// Nothing inside can mount any more, and a process with threads cannot join a user namespace. So
/// a short-lived helper joins it. It stays out of the pid namespace, where nothing can name it.
pub(crate) fn from_outside(
    pidfd: BorrowedFd<'_>,
    covers: &[MaskMount],
) -> Result<Vec<MaskMount>, Error> {
    let ask = || -> io::Result<Result<Vec<MaskMount>, Error>> {
        let (ours, theirs) = UnixStream::pair()?;
        let mut helper = process::Command::new("/proc/self/exe")
            .arg0(HELPER_NAME)
            .env_clear()
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .process_group(0)
            .spawn()?;
        let channel = Channel(ours);
        let answer = channel.send(&covers, &[pidfd]).and_then(|()| channel.receive());
        drop(channel);
        helper.wait()?;
        Ok(answer?.0)
    };
    ask().step("run the helper that covers paths again")?
}

pub(crate) fn helper_main() -> ! {
    let serve = || -> io::Result<()> {
        let channel = Channel(io::stdin().as_fd().try_clone_to_owned()?.into());
        let (covers, fds) = channel.receive::<Vec<MaskMount>>()?;
        let pidfd = fds.first().ok_or(Errno::EBADF)?;
        let joined = setns(pidfd, CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS);
        let answer = match joined {
            // The sandbox has just ended.
            Err(Errno::ESRCH) => Ok(Vec::new()),
            joined => joined.step("join the sandbox's mounts").and_then(|()| apply(&covers)),
        };
        channel.send(&answer, &[])
    };
    process::exit(if serve().is_ok() { 0 } else { 125 })
}
