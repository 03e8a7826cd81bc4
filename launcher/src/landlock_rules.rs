//! Repeats the plan's grants as Landlock rules, so that a fault in the mounts exposes nothing.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use landlock::{
    ABI, Access as _, AccessFs, BitFlags, CompatLevel, Compatible, CreateRulesetError, PathBeneath,
    Ruleset, RulesetAttr, RulesetCreated, RulesetCreatedAttr, RulesetError, RulesetStatus, Scope,
};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::stat::fstat;
use nix::sys::statfs::{FsType, fstatfs};
use nix::unistd::isatty;

use crate::error::{Cause, Error, StepContext};
use crate::layer::Layer;
use crate::mounts::{NodeKind, open_path};
use crate::plan::{Access, GENERATED_DIR, MountKind, Plan};
use crate::remedy::Remedy;
use crate::step::Step;
use crate::sys;

/// The oldest usable ABI. Under ABI 1, no file could be moved from one directory to another.
const MIN_ABI: i32 = 2;
/// The first ABI with *scopes*, which keep signals and abstract sockets within the sandbox.
pub(crate) const SCOPES_ABI: i32 = 6;
/// The newest ABI that is used. Later ones add no file right and no scope.
pub(crate) const MAX_ABI: i32 = 9;
/// The file system of anonymous pipes. Landlock accepts no rule for them, and does not restrict them.
const PIPEFS: FsType = FsType(0x5049_5045);

type Rights = BitFlags<AccessFs>;

/// Returns the Landlock ABI to use: the kernel's, but no newer than `cap`.
pub(crate) fn usable_abi(cap: Option<i32>) -> Result<i32, Error> {
    sys::landlock_abi()
        .map_err(Cause::from)
        .and_then(|kernel_abi| choose_abi(kernel_abi, cap, is_rejected))
        .step(Step::CheckLandlock)
        .map_err(|error| error.with_remedy(Remedy::EnableLandlock))
}

/// A kernel with backports may report an ABI that it has only in part. RHEL 9.7 reports 6, and lacks the
/// scope for signals.
fn choose_abi(
    kernel_abi: i32,
    cap: Option<i32>,
    is_rejected: impl Fn(i32) -> bool,
) -> Result<i32, Cause> {
    let mut abi = kernel_abi.min(cap.unwrap_or(MAX_ABI)).min(MAX_ABI);
    while abi >= MIN_ABI && is_rejected(abi) {
        abi -= 1;
    }
    if abi < MIN_ABI { Err(Cause::LandlockTooOld(abi)) } else { Ok(abi) }
}

/// Whether the kernel does not know some right or scope of `abi`. Any other failure must not lower the
/// ABI, and stops the run when the real ruleset is made.
fn is_rejected(abi: i32) -> bool {
    let Ok(ruleset) = new_ruleset(abi) else { return false };
    match ruleset.handle_access(AccessFs::from_all(ABI::from(abi))).and_then(Ruleset::create) {
        Err(RulesetError::CreateRuleset(CreateRulesetError::CreateRulesetCall {
            source, ..
        })) => {
            matches!(source.raw_os_error(), Some(libc::EINVAL | libc::E2BIG))
        }
        _ => false,
    }
}

/// Restricts this process and its future children. Returns the layer that is then in force.
///
/// Any rule for files forbids mounting, which a nested sandbox must do. So a plan that allows
/// nesting gets only scopes, and on a kernel without scopes nothing.
pub(crate) fn enforce(plan: &Plan, abi: i32) -> Result<Option<Layer>, Error> {
    if !plan.nested {
        restrict_files(plan, abi).step(Step::ApplyLandlock)?;
        Ok(Some(Layer::Landlock { abi }))
    } else if abi >= SCOPES_ABI {
        restrict_scopes_only(abi).step(Step::ApplyLandlock)?;
        Ok(Some(Layer::LandlockScopesOnly))
    } else {
        Ok(None)
    }
}

fn restrict_scopes_only(abi: i32) -> Result<(), Cause> {
    restrict_self(new_ruleset(abi)?.create()?)
}

fn restrict_files(plan: &Plan, abi_number: i32) -> Result<(), Cause> {
    let abi = ABI::from(abi_number);
    let mut ruleset = new_ruleset(abi_number)?.handle_access(AccessFs::from_all(abi))?.create()?;
    for (path, rights) in path_rules(plan, abi) {
        match open_path(path) {
            // The path lies under a hidden directory.
            Err(Errno::ENOENT) => {}
            opened => add_rule(&mut ruleset, opened?.as_fd(), rights, abi)?,
        }
    }
    for fd in [io::stdin().as_fd(), io::stdout().as_fd(), io::stderr().as_fd()] {
        let Some(rights) = stream_rights(fd)? else { continue };
        match add_rule(&mut ruleset, fd, rights, abi) {
            // A memfd is on no mount. Landlock accepts no rule for it, and does not restrict it.
            Err(_) if fstat(fd)?.st_nlink == 0 => {}
            added => added?,
        }
    }
    restrict_self(ruleset)
}

/// Starts a ruleset with every scope of the ABI. It fails where the kernel lacks a feature, and does
/// not silently go without.
fn new_ruleset(abi: i32) -> Result<Ruleset, Cause> {
    let ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    Ok(if abi >= SCOPES_ABI { ruleset.scope(Scope::from_all(ABI::from(abi)))? } else { ruleset })
}

/// The rights that the command gets beneath each path.
fn path_rules(plan: &Plan, abi: ABI) -> Vec<(&Path, Rights)> {
    let read = AccessFs::from_read(abi);
    // Without ResolveUnix, only sockets that were bound inside the sandbox can be reached by path.
    let withheld = AccessFs::ResolveUnix | AccessFs::MakeChar | AccessFs::MakeBlock;
    let write = AccessFs::from_all(abi) & !withheld;

    let mut rules = vec![
        (Path::new("/"), AccessFs::ReadDir.into()),
        (Path::new(GENERATED_DIR), read),
        (Path::new("/proc"), write),
        (Path::new("/dev"), write),
    ];
    for mount in &plan.mounts {
        let rights = match mount.kind {
            MountKind::Host(Access::Read) | MountKind::Alias(_, Access::Read) => read,
            MountKind::Host(Access::Write)
            | MountKind::Alias(_, Access::Write)
            | MountKind::Device
            | MountKind::Private(_)
            | MountKind::Scratch
            | MountKind::Seeded(_) => write,
            MountKind::Socket(_) => AccessFs::ResolveUnix | AccessFs::ReadFile,
            MountKind::Link(_) => continue,
        };
        rules.push((&mount.path, rights));
    }
    rules
}

/// Grants those of `rights` that the ABI knows, and that apply to the type of file that `fd` is.
fn add_rule(
    ruleset: &mut RulesetCreated,
    fd: BorrowedFd<'_>,
    rights: Rights,
    abi: ABI,
) -> Result<(), Cause> {
    let applicable = match NodeKind::of(fd)? {
        NodeKind::Directory => AccessFs::from_all(abi),
        NodeKind::File => AccessFs::from_file(abi),
    };
    ruleset.add_rule(PathBeneath::new(fd, rights & applicable))?;
    Ok(())
}

fn restrict_self(ruleset: RulesetCreated) -> Result<(), Cause> {
    match ruleset.restrict_self()?.ruleset {
        RulesetStatus::FullyEnforced => Ok(()),
        _ => Err(Cause::LandlockPartlyEnforced),
    }
}

/// The rights that a standard stream needs, if it needs a rule.
///
/// Opening `/dev/stdout` opens the host's file anew, which Landlock checks. The file gets the access
/// that the descriptor has already, and no more.
fn stream_rights(fd: BorrowedFd<'_>) -> nix::Result<Option<Rights>> {
    match fstat(fd)?.st_mode & libc::S_IFMT {
        libc::S_IFREG | libc::S_IFCHR => {}
        libc::S_IFIFO if fstatfs(fd)?.filesystem_type() != PIPEFS => {}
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

#[cfg(test)]
mod tests {
    use std::fs::File;

    use AccessFs::*;

    use super::*;
    use crate::plan::Mount;

    /// The rights that a plan with this one mount gives beneath it.
    fn rights_of(kind: MountKind, abi: i32) -> Option<Rights> {
        let plan = Plan { mounts: vec![Mount { path: "/mount".into(), kind }], ..Plan::default() };
        let mut rules = path_rules(&plan, abi.into()).into_iter();
        rules.find(|(path, _)| *path == Path::new("/mount")).map(|(_, rights)| rights)
    }

    #[test]
    fn the_abi_is_the_lowest_of_the_kernels_the_cap_and_the_newest_known() {
        let choose_abi = |kernel_abi, cap| choose_abi(kernel_abi, cap, |_| false);
        assert_eq!(choose_abi(5, None), Ok(5));
        assert_eq!(choose_abi(5, Some(3)), Ok(3));
        assert_eq!(choose_abi(99, Some(50)), Ok(MAX_ABI));
        assert_eq!(choose_abi(1, None), Err(Cause::LandlockTooOld(1)));
        assert_eq!(choose_abi(5, Some(0)), Err(Cause::LandlockTooOld(0)));
    }

    #[test]
    fn a_kernel_that_reports_more_than_it_has_gets_the_newest_abi_that_it_accepts() {
        assert_eq!(choose_abi(6, None, |abi| abi > 5), Ok(5));
        assert_eq!(choose_abi(6, None, |abi| abi > 4), Ok(4));
        assert_eq!(choose_abi(6, None, |_| true), Err(Cause::LandlockTooOld(1)));
    }

    #[test]
    fn a_read_only_mount_gets_no_right_to_change_anything_under_any_abi() {
        for abi in MIN_ABI..=MAX_ABI {
            let read = Some(Execute | ReadFile | ReadDir);
            assert_eq!(rights_of(MountKind::Host(Access::Read), abi), read);
            assert_eq!(rights_of(MountKind::Alias("/other".into(), Access::Read), abi), read);
        }
    }

    #[test]
    fn a_writable_mount_gets_the_abis_rights_but_no_devices_and_no_host_sockets() {
        let writable = |abi| rights_of(MountKind::Host(Access::Write), abi).unwrap();
        assert!(writable(2).contains(WriteFile | RemoveFile | MakeSock | Refer));
        assert!(!writable(2).contains(Truncate));
        assert!(writable(3).contains(Truncate));
        assert!(!writable(MAX_ABI).intersects(MakeChar | MakeBlock | ResolveUnix));
    }

    #[test]
    fn a_granted_socket_can_be_connected_to_and_a_link_grants_nothing() {
        assert_eq!(
            rights_of(MountKind::Socket("/a".into()), MAX_ABI),
            Some(ResolveUnix | ReadFile)
        );
        assert_eq!(rights_of(MountKind::Link("/etc".into()), MAX_ABI), None);
    }

    #[test]
    fn the_root_can_only_be_listed() {
        let plan = Plan::default();
        assert_eq!(path_rules(&plan, MAX_ABI.into())[0], (Path::new("/"), ReadDir.into()));
    }

    #[test]
    fn a_stream_gets_only_the_access_that_it_was_opened_with() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let (reader, writer) = (File::open(&file).unwrap(), File::create(&file).unwrap());
        assert_eq!(stream_rights(reader.as_fd()), Ok(Some(ReadFile.into())));
        assert_eq!(stream_rights(writer.as_fd()), Ok(Some(WriteFile | Truncate)));
        assert_eq!(stream_rights(io::pipe().unwrap().0.as_fd()), Ok(None));
    }
}
