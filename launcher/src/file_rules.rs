//! Landlock: the plan's grants once more, so that a fault in the mounts opens nothing.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use landlock::{
    ABI, Access as _, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset,
    RulesetAttr, RulesetCreated, RulesetCreatedAttr, RulesetStatus, Scope,
};
use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::stat::fstat;
use nix::sys::statfs::{FsType, fstatfs};
use nix::unistd::isatty;

use crate::error::Step;
use crate::root::{is_directory, open_path};
use crate::{Access, Error, GENERATED_DIR, MountKind, Plan, sys};

/// From this ABI on, signals and abstract sockets can be kept within the sandbox.
pub(crate) const SCOPES_ABI: i32 = 6;
/// Below this, no file could be moved from one directory to another.
const OLDEST_ABI: i32 = 2;
/// Later ones add no right to files, and no scope.
pub(crate) const NEWEST_ABI: i32 = 9;
/// The file system of pipes that have no name. Landlock takes no rule for them, and asks for none.
const PIPES: FsType = FsType(0x5049_5045);

pub(crate) fn usable_abi(cap: Option<i32>) -> Result<i32, Error> {
    let remedy = "sandbox needs Linux 5.19 or later, with landlock among the security modules in \
                  /sys/kernel/security/lsm (the kernel's lsm= boot parameter sets them)";
    let abi = sys::landlock_abi().step("use Landlock").map_err(|error| error.remedy(remedy))?;
    match abi.min(cap.unwrap_or(abi)).min(NEWEST_ABI) {
        abi if abi >= OLDEST_ABI => Ok(abi),
        abi => Err(Error::new("use Landlock", format!("ABI {abi} is too old")).remedy(remedy)),
    }
}

pub(crate) fn enforce(plan: &Plan, abi: i32) -> Result<(), Error> {
    if plan.nested { scope(abi) } else { restrict(plan, abi) }.step("apply the Landlock rules")
}

/// Any rule for files forbids mounting. Scopes do not.
fn scope(abi: i32) -> io::Result<()> {
    if abi < SCOPES_ABI {
        return Ok(());
    }
    let ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    let ruleset = ruleset.scope(Scope::from_all(ABI::from(abi))).and_then(Ruleset::create);
    commit(ruleset.map_err(io::Error::other)?)
}

fn restrict(plan: &Plan, abi_number: i32) -> io::Result<()> {
    let abi = ABI::from(abi_number);
    let handled = AccessFs::from_all(abi);
    let read = AccessFs::from_read(abi);
    // Without ResolveUnix, only sockets that were bound inside the sandbox can be reached by path.
    let write = handled & !(AccessFs::ResolveUnix | AccessFs::MakeChar | AccessFs::MakeBlock);

    let mut grants = vec![
        (Path::new("/"), AccessFs::ReadDir.into()),
        (Path::new(GENERATED_DIR), read),
        (Path::new("/proc"), write),
        (Path::new("/dev"), write),
    ];
    grants.extend(plan.mounts.iter().filter_map(|mount| match mount.kind {
        MountKind::Host(Access::Read) | MountKind::Alias(_, Access::Read) => {
            Some((mount.path.as_path(), read))
        }
        MountKind::Socket => {
            Some((mount.path.as_path(), AccessFs::ResolveUnix | AccessFs::ReadFile))
        }
        MountKind::Link(_) => None,
        _ => Some((mount.path.as_path(), write)),
    }));

    let ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    let mut ruleset = ruleset.handle_access(handled).map_err(io::Error::other)?;
    if abi_number >= SCOPES_ABI {
        ruleset = ruleset.scope(Scope::from_all(abi)).map_err(io::Error::other)?;
    }
    let mut ruleset = ruleset.create().map_err(io::Error::other)?;
    let mut grant = |fd: BorrowedFd<'_>, rights: BitFlags<AccessFs>| -> io::Result<()> {
        let fitting = if is_directory(fd)? { handled } else { AccessFs::from_file(abi) };
        let rule = PathBeneath::new(fd, rights & fitting);
        (&mut ruleset).add_rule(rule).map(drop).map_err(io::Error::other)
    };
    for (path, rights) in grants {
        match open_path(path) {
            // It lies under a hidden directory.
            Err(nix::Error::ENOENT) => {}
            fd => grant(fd?.as_fd(), rights)?,
        }
    }
    for fd in [io::stdin().as_fd(), io::stdout().as_fd(), io::stderr().as_fd()] {
        match stream_rights(fd)?.map(|rights| grant(fd, rights)) {
            // A memfd is on no mount: Landlock takes no rule for it, and asks for none.
            Some(Err(_)) if fstat(fd)?.st_nlink == 0 => {}
            other => other.unwrap_or(Ok(()))?,
        }
    }
    commit(ruleset)
}

fn commit(ruleset: RulesetCreated) -> io::Result<()> {
    match ruleset.restrict_self().map_err(io::Error::other)?.ruleset {
        RulesetStatus::FullyEnforced => Ok(()),
        _ => Err(io::Error::other("the kernel enforces only part of them")),
    }
}

/// `/dev/stdout` opens the host's file anew. It gets the access that the descriptor has, no more.
fn stream_rights(fd: BorrowedFd<'_>) -> io::Result<Option<BitFlags<AccessFs>>> {
    match fstat(fd)?.st_mode & libc::S_IFMT {
        libc::S_IFREG | libc::S_IFCHR => {}
        libc::S_IFIFO if fstatfs(fd)?.filesystem_type() != PIPES => {}
        _ => return Ok(None),
    }
    let (read, write) = (AccessFs::ReadFile.into(), AccessFs::WriteFile | AccessFs::Truncate);
    let flags = fcntl(fd, FcntlArg::F_GETFL)?;
    Ok(match flags & libc::O_ACCMODE {
        _ if flags & libc::O_PATH != 0 => None,
        _ if isatty(fd) == Ok(true) => Some(write | read | AccessFs::IoctlDev),
        libc::O_RDONLY => Some(read),
        libc::O_WRONLY => Some(write),
        _ => Some(write | read),
    })
}
