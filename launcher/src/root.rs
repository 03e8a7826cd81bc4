//! Builds the sandbox's root directory from a plan's mounts, and makes it the root of pid 1.

use std::fs;
use std::io::{self, stderr, stdin, stdout};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, readlinkat};
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::unistd::{self, Uid, UnlinkatFlags};

use crate::error::{Error, StepContext};
use crate::mask;
use crate::mounts::{NodeKind, mount_point, open_at, open_path, tmpfs};
use crate::plan::{Access, GENERATED_DIR, MaskKind, MaskMount, Mount, MountKind};
use crate::remedy::Remedy;
use crate::step::Step;
use crate::sys::{self, NO_DEVICES, NO_EXEC, NO_SUID, READ_ONLY};

/// The host's devices that every sandbox has in `/dev`.
const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];
/// The symbolic links in `/dev`, each with its target.
const DEVICE_LINKS: [(&str, &str); 5] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/ptmx", "pts/ptmx"),
];
/// The errors that mean a link or a file stands where a mount point should be.
const OBSTRUCTED: [i32; 5] = [libc::ELOOP, libc::ENOTDIR, libc::EISDIR, libc::EINVAL, libc::EEXIST];

/// Something that is ready to be put at a path of the new root.
enum Node {
    /// A mount that is not attached anywhere yet.
    Mount(OwnedFd),
    /// A symbolic link with this target.
    Link(PathBuf),
}

/// Makes a root that is not attached yet, and holds only an empty [`GENERATED_DIR`].
pub(crate) fn new() -> Result<OwnedFd, Error> {
    let root = tmpfs(c"0755")?;
    let name = Path::new(GENERATED_DIR.trim_start_matches('/'));
    mount_point(&root, name, NodeKind::Directory).step_with(|| Step::Make(GENERATED_DIR.into()))?;
    Ok(root)
}

/// Makes `root` this namespace's root, with `mounts` in it and nothing else of the host's.
pub(crate) fn enter(root: &OwnedFd, mounts: &[Mount]) -> Result<(), Error> {
    // What the host mounts later must not appear inside, where nothing would restrict it.
    mount::<str, _, str, str>(None, "/", None, MsFlags::MS_REC | MsFlags::MS_PRIVATE, None)
        .step(Step::DetachFromHostMounts)
        .map_err(Error::with_namespace_remedy)?;
    let mut nodes = proc_and_dev()?;
    for mount in mounts {
        nodes.push((mount.path.clone(), node_for(mount)?));
    }

    // The host's tree is gone before anything is attached, so no later path can lead into it.
    pivot_to(root).step(Step::PivotRoot)?;
    for (path, node) in &nodes {
        attach(root, path, node)
            .step_with(|| Step::Mount(path.clone()))
            .map_err(|error| error.with_remedy_for(&OBSTRUCTED, Remedy::ClearMountPoint))?;
    }

    mask::prepare()?;
    if Uid::effective().is_root() {
        mask::apply(&masks_for_root_only_proc_files().step(Step::ListProc)?)?;
    }
    Ok(())
}

/// Makes the root's own tmpfs read-only. The mounts on it keep their access.
pub(crate) fn seal(root: OwnedFd) -> Result<(), Error> {
    sys::make_read_only(root).step(Step::SealRoot)
}

fn node_for(mount: &Mount) -> Result<Node, Error> {
    match &mount.kind {
        MountKind::Host(Access::Read) => from_host(&mount.path, READ_ONLY | NO_DEVICES),
        MountKind::Alias(source, Access::Read) | MountKind::Socket(source) => {
            from_host(source, READ_ONLY | NO_DEVICES)
        }
        MountKind::Device => from_host(&mount.path, READ_ONLY),
        MountKind::Host(Access::Write) => from_host(&mount.path, NO_DEVICES),
        MountKind::Private(source) | MountKind::Alias(source, Access::Write) => {
            from_host(source, NO_DEVICES)
        }
        MountKind::Seeded(_) => tmpfs(c"0700").map(Node::Mount),
        MountKind::Scratch => tmpfs(c"1777").map(Node::Mount),
        MountKind::Link(target) => Ok(Node::Link(target.clone())),
    }
}

/// Makes a bind mount of the host's `path`, with these mount attributes and `nosuid`.
fn from_host(path: &Path, attributes: u64) -> Result<Node, Error> {
    open_at(AT_FDCWD, path)
        .and_then(|source| sys::copy_tree(source, attributes | NO_SUID))
        .map(Node::Mount)
        .step_with(|| Step::CopyHostMount(path.into()))
}

/// Returns `/proc` and the contents of `/dev`, each with its path.
fn proc_and_dev() -> Result<Vec<(PathBuf, Node)>, Error> {
    // Much of /proc can be written by uid 0 without any capability, so root gets it read-only.
    let for_root = if Uid::effective().is_root() { READ_ONLY } else { 0 };
    let proc = sys::new_mount(c"proc", &[], for_root | NO_SUID | NO_DEVICES | NO_EXEC)
        .step(Step::MountProc)
        .map_err(|error| error.with_remedy_for(&[libc::EPERM], Remedy::UnmaskProc))?;
    let options = [(c"ptmxmode", c"0666"), (c"mode", c"0620")];
    let devpts = sys::new_mount(c"devpts", &options, NO_SUID | NO_EXEC).step(Step::MountDevPts)?;
    let mut nodes = vec![
        ("/proc".into(), Node::Mount(proc)),
        ("/dev/pts".into(), Node::Mount(devpts)),
        ("/dev/shm".into(), Node::Mount(tmpfs(c"1777")?)),
    ];
    // A read-only mount prevents chmod of the host's device node. The device can still be written.
    for path in DEVICES.map(|name| Path::new("/dev").join(name)) {
        nodes.push((path.clone(), from_host(&path, READ_ONLY)?));
    }
    // The terminal needs some name inside, for ttyname(3).
    let terminal =
        unistd::ttyname(stdin()).or(unistd::ttyname(stdout())).or(unistd::ttyname(stderr()));
    if let Ok(path) = terminal {
        nodes.push(("/dev/console".into(), from_host(&path, READ_ONLY)?));
    }
    nodes.extend(DEVICE_LINKS.map(|(link, target)| (link.into(), Node::Link(target.into()))));
    Ok(nodes)
}

/// Changes to the new root, and unmounts the host's.
fn pivot_to(root: &OwnedFd) -> nix::Result<()> {
    sys::attach(root, open_path("/")?)?;
    unistd::fchdir(root)?;
    // This stacks the old root on top of the new, so the old needs no directory to move to.
    unistd::pivot_root(".", ".")?;
    umount2(".", MntFlags::MNT_DETACH)?;
    unistd::chdir("/")
}

/// Puts `node` at `path`, and creates the directories above it. It walks one descriptor at a time,
/// because part of the path may lie in the private home, which another sandbox can be changing.
fn attach(root: &OwnedFd, path: &Path, node: &Node) -> nix::Result<()> {
    let mut names = path.strip_prefix("/").or(Err(Errno::EINVAL))?.iter().map(Path::new);
    let name = names.next_back().ok_or(Errno::EINVAL)?;
    let mut parent = open_at(root, Path::new("."))?;
    for directory in names {
        parent = mount_point(parent, directory, NodeKind::Directory)?;
    }
    match node {
        Node::Mount(mount) => sys::attach(mount, mount_point(parent, name, NodeKind::of(mount)?)?),
        Node::Link(target) => {
            match readlinkat(&parent, name) {
                Ok(old_target) if old_target == target.as_os_str() => return Ok(()),
                Ok(_) => unistd::unlinkat(&parent, name, UnlinkatFlags::NoRemoveDir)?,
                Err(_) => {}
            }
            unistd::symlinkat(target, &parent, name)
        }
    }
}

/// Hides the entries of `/proc` that an ordinary user cannot read, but that uid 0 could.
fn masks_for_root_only_proc_files() -> io::Result<Vec<MaskMount>> {
    let mut masks = Vec::new();
    for entry in fs::read_dir("/proc")? {
        let entry = entry?;
        if entry.metadata()?.mode() & libc::S_IROTH == 0 {
            masks.push(MaskMount { kind: MaskKind::Hide, path: entry.path() });
        }
    }
    Ok(masks)
}
