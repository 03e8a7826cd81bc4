//! Builds the new root from a plan's mounts.

use std::ffi::CStr;
use std::fs::{self, File};
use std::io::{Write, stderr, stdin, stdout};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat, openat2, readlinkat};
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sys::stat::{Mode, SFlag, fstat, mkdirat, mknodat};
use nix::unistd::{self, Uid, UnlinkatFlags};

use crate::error::Step;
use crate::sys::{self, NO_DEVICES, NO_EXEC, NO_SUID, READ_ONLY};
use crate::{
    Access, Error, GENERATED_DIR, GeneratedFile, MaskKind, MaskMount, Mount, MountKind, cover,
};

const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];
const DEVICE_LINKS: [(&str, &str); 5] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/ptmx", "pts/ptmx"),
];

/// Something ready to be put at a path of the new root.
enum Piece {
    Mount(OwnedFd),
    Link(PathBuf),
}

/// An empty root, but for the directory of the sandbox's own files.
pub(crate) fn new() -> Result<OwnedFd, Error> {
    let root = tmpfs(c"0755")?;
    let name = Path::new(GENERATED_DIR.trim_start_matches('/'));
    mount_point(&root, name, true).step(format_args!("make {GENERATED_DIR}"))?;
    Ok(root)
}

/// Where the supervisor is to write: a view of the own files' directory that stays writable when the
/// root is sealed, and each seeded directory, with the name of its file.
pub(crate) fn places_to_fill(mounts: &[Mount]) -> Result<(Vec<&str>, Vec<OwnedFd>), Error> {
    let open = || -> nix::Result<_> {
        let (mut seeds, mut places) =
            (Vec::new(), vec![sys::copy_tree(open_path(GENERATED_DIR)?, 0)?]);
        for Mount { path, kind } in mounts {
            if let MountKind::Seeded(name) = kind {
                seeds.push(name.as_str());
                places.push(open_path(path)?);
            }
        }
        Ok((seeds, places))
    };
    open().step("open the places of the sandbox's own files")
}

pub(crate) fn fill(
    seeds: &[String],
    places: &[OwnedFd],
    files: &[GeneratedFile],
) -> Result<(), Error> {
    let write = |GeneratedFile { name, bytes }: &GeneratedFile| {
        let seeded = seeds.iter().zip(places.iter().skip(1)).filter(|(seed, _)| *seed == name);
        // Pid 1 may have made it among the own files. Anywhere else, a sandbox has planted it.
        let own = places.first().map(|place| (place, OFlag::O_NOFOLLOW));
        let mut places = own.into_iter().chain(seeded.map(|(_, place)| (place, OFlag::O_EXCL)));
        places.try_for_each(|(place, care)| {
            let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_CLOEXEC | care;
            let mut file = File::from(openat(place, name.as_str(), flags, Mode::S_IRUSR)?);
            file.set_permissions(PermissionsExt::from_mode(0o644))?;
            file.write_all(bytes)
        })
    };
    files.iter().try_for_each(write).step(format_args!("fill {GENERATED_DIR}"))
}

/// Makes `root` this namespace's root, with these mounts and nothing else of the host's.
pub(crate) fn enter(root: &OwnedFd, mounts: &[Mount]) -> Result<(), Error> {
    // What the host mounts later must not appear inside, where nothing would restrict it.
    mount::<str, _, str, str>(None, "/", None, MsFlags::MS_REC | MsFlags::MS_PRIVATE, None)
        .step("detach from the host's mounts")
        .map_err(Error::blame_namespace_limits)?;
    let mut pieces = kernel_pieces()?;
    for entry in mounts {
        let piece = match &entry.kind {
            MountKind::Host(Access::Read) | MountKind::Socket => {
                from_host(&entry.path, READ_ONLY | NO_DEVICES)?
            }
            MountKind::Alias(source, Access::Read) => from_host(source, READ_ONLY | NO_DEVICES)?,
            MountKind::Device => from_host(&entry.path, READ_ONLY)?,
            MountKind::Host(Access::Write) => from_host(&entry.path, NO_DEVICES)?,
            MountKind::Private(source) | MountKind::Alias(source, Access::Write) => {
                from_host(source, NO_DEVICES)?
            }
            MountKind::Seeded(_) => Piece::Mount(tmpfs(c"0700")?),
            MountKind::Scratch => Piece::Mount(tmpfs(c"1777")?),
            MountKind::Link(target) => Piece::Link(target.clone()),
        };
        pieces.push((entry.path.clone(), piece));
    }

    // The host's tree goes before anything is placed, so no later path can lead into it.
    open_path("/")
        .and_then(|old| sys::attach(root, old))
        .and_then(|()| unistd::fchdir(root))
        .and_then(|()| unistd::pivot_root(".", "."))
        .and_then(|()| umount2(".", MntFlags::MNT_DETACH))
        .and_then(|()| unistd::chdir("/"))
        .step("change to the new root")?;

    for (path, piece) in &pieces {
        place(root, path, piece).step(format_args!("mount {}", path.display())).map_err(|error| {
            let remedy = "a link or a file is in the way, probably left in the private home by an \
                          earlier run: remove it there (`sandbox policy show` gives the place)";
            error.remedy_for(&[libc::ELOOP, libc::ENOTDIR, libc::EISDIR, libc::EINVAL, libc::EEXIST], remedy)
        })?;
    }
    cover::prepare()?;
    if Uid::effective().is_root() {
        cover::apply(&owner_only_proc_files().step("list /proc")?)?;
    }
    Ok(())
}

pub(crate) fn seal(root: OwnedFd, covers: &[MaskMount]) -> Result<(), Error> {
    for cover in covers {
        // The supervisor may not have got to it yet.
        if let MaskKind::Replace(name) = &cover.kind {
            open_path(GENERATED_DIR)
                .and_then(|directory| mount_point(directory, Path::new(name), false))
                .step(format_args!("make {GENERATED_DIR}/{name}"))?;
        }
    }
    sys::seal(root).step("make the root read-only")?;
    cover::apply(covers).map(drop)
}

/// Opens a path without following any link. A link as its last part is opened itself.
pub(crate) fn open_path(path: impl AsRef<Path>) -> nix::Result<OwnedFd> {
    open_at(AT_FDCWD, path.as_ref(), OFlag::O_NOFOLLOW)
}

pub(crate) fn is_directory(fd: impl AsFd) -> nix::Result<bool> {
    Ok(fstat(fd)?.st_mode & libc::S_IFMT == libc::S_IFDIR)
}

pub(crate) fn tmpfs(mode: &CStr) -> Result<OwnedFd, Error> {
    sys::new_mount(c"tmpfs", &[(c"mode", mode)], NO_SUID | NO_DEVICES).step("make a tmpfs")
}

/// Opens the entry that a mount will sit on, and makes it first if need be.
pub(crate) fn mount_point(parent: impl AsFd, name: &Path, directory: bool) -> nix::Result<OwnedFd> {
    match open_at(&parent, name, OFlag::empty()) {
        Err(Errno::ENOENT) => {}
        other => return other,
    }
    let made = match directory {
        true => mkdirat(&parent, name, Mode::from_bits_truncate(0o755)),
        false => mknodat(&parent, name, SFlag::S_IFREG, Mode::from_bits_truncate(0o644), 0),
    };
    match made {
        // Another run of the same project may have made it meanwhile.
        Ok(()) | Err(Errno::EEXIST) => open_at(parent, name, OFlag::empty()),
        Err(errno) => Err(errno),
    }
}

fn open_at(parent: impl AsFd, path: &Path, flags: OFlag) -> nix::Result<OwnedFd> {
    let how = OpenHow::new().flags(flags | OFlag::O_PATH | OFlag::O_CLOEXEC);
    openat2(parent, path, how.resolve(ResolveFlag::RESOLVE_NO_SYMLINKS))
}

fn from_host(path: &Path, attributes: u64) -> Result<Piece, Error> {
    open_at(AT_FDCWD, path, OFlag::empty())
        .and_then(|source| sys::copy_tree(source, attributes | NO_SUID))
        .map(Piece::Mount)
        .step(format_args!("take {} into the sandbox", path.display()))
}

/// `/proc` and `/dev`.
fn kernel_pieces() -> Result<Vec<(PathBuf, Piece)>, Error> {
    // Much of /proc asks only for uid 0, not for a capability.
    let for_root = if Uid::effective().is_root() { READ_ONLY } else { 0 };
    let proc = sys::new_mount(c"proc", &[], for_root | NO_SUID | NO_DEVICES | NO_EXEC)
        .step("mount a new /proc")
        .map_err(|error| {
            let remedy = "parts of the present /proc are masked, as containers do. For Docker, add \
                          --security-opt systempaths=unconfined; for Podman, --security-opt unmask=ALL";
            error.remedy_for(&[libc::EPERM], remedy)
        })?;
    let options = [(c"ptmxmode", c"0666"), (c"mode", c"0620")];
    let terminals =
        sys::new_mount(c"devpts", &options, NO_SUID | NO_EXEC).step("mount /dev/pts")?;
    let mut pieces = vec![
        ("/proc".into(), Piece::Mount(proc)),
        ("/dev/pts".into(), Piece::Mount(terminals)),
        ("/dev/shm".into(), Piece::Mount(tmpfs(c"1777")?)),
    ];
    // Read-only stops chmod on the host's node, and not writing to the device.
    for path in DEVICES.map(|name| Path::new("/dev").join(name)) {
        pieces.push((path.clone(), from_host(&path, READ_ONLY)?));
    }
    // The terminal needs some name inside, for ttyname(3).
    let terminal =
        unistd::ttyname(stdin()).or(unistd::ttyname(stdout())).or(unistd::ttyname(stderr()));
    if let Ok(path) = terminal {
        pieces.push(("/dev/console".into(), from_host(&path, READ_ONLY)?));
    }
    pieces.extend(DEVICE_LINKS.map(|(link, target)| (link.into(), Piece::Link(target.into()))));
    Ok(pieces)
}

/// Walks by descriptor, as part of the way may lie in the private home, which a sandbox can write.
fn place(root: &OwnedFd, path: &Path, piece: &Piece) -> nix::Result<()> {
    let mut names = path.strip_prefix("/").or(Err(Errno::EINVAL))?.iter().map(Path::new);
    let name = names.next_back().ok_or(Errno::EINVAL)?;
    let start = open_at(root, Path::new("."), OFlag::empty())?;
    let parent = names.try_fold(start, |parent, name| mount_point(parent, name, true))?;
    match piece {
        Piece::Mount(mount) => sys::attach(mount, mount_point(parent, name, is_directory(mount)?)?),
        Piece::Link(target) => {
            match readlinkat(&parent, name) {
                Ok(old) if old == target.as_os_str() => return Ok(()),
                Ok(_) => unistd::unlinkat(&parent, name, UnlinkatFlags::NoRemoveDir)?,
                Err(_) => {}
            }
            unistd::symlinkat(target, &parent, name)
        }
    }
}

fn owner_only_proc_files() -> std::io::Result<Vec<MaskMount>> {
    let mut covers = Vec::new();
    for entry in fs::read_dir("/proc")? {
        let entry = entry?;
        if entry.metadata()?.mode() & libc::S_IROTH == 0 {
            covers.push(MaskMount { kind: MaskKind::Hide, path: entry.path() });
        }
    }
    Ok(covers)
}
