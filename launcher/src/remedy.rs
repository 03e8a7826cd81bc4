//! What a user can do about a failure of the launcher.

use std::fs;
use std::path::{Path, PathBuf};

use common::any_path;
use serde::{Deserialize, Serialize};

/// The advice that follows an error's first line.
#[derive(Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub(crate) enum Remedy {
    #[error(
        "a limit on namespaces is reached: see `sysctl user`, and raise it, as in \
         `sudo sysctl user.max_user_namespaces=15000`"
    )]
    RaiseNamespaceLimit,
    /// Holds the path of this binary.
    #[error(
        "AppArmor keeps capabilities from user namespaces here, as Ubuntu does since 23.10.\n\
         To exempt this binary alone, save this as /etc/apparmor.d/sandbox:\n\n{}\n\
         and load it: sudo apparmor_parser -r /etc/apparmor.d/sandbox",
        indented_apparmor_profile(.0)
    )]
    InstallAppArmorProfile(#[serde(with = "any_path")] PathBuf),
    #[error("turn user namespaces on: sudo sysctl kernel.unprivileged_userns_clone=1")]
    EnableUserNamespaces,
    #[error(
        "an AppArmor profile around this process forbids it. For Docker, add --security-opt apparmor=unconfined"
    )]
    LiftOuterAppArmor,
    #[error(
        "a seccomp filter around this process forbids it, as containers and other sandboxes have\n\
         for Docker, add --security-opt seccomp=unconfined"
    )]
    LiftOuterSeccomp,
    #[error(
        "something around this process forbids namespaces, such as a chroot or a security module"
    )]
    FindOuterRestriction,
    #[error("use a terminal, a pipe or a file")]
    UseOrdinaryStream,
    #[error("for Docker, add --security-opt systempaths=unconfined")]
    MakeProcSysWritable,
    #[error(
        "parts of the present /proc are masked, as containers do. For Docker, add \
         --security-opt systempaths=unconfined; for Podman, --security-opt unmask=ALL"
    )]
    UnmaskProc,
    #[error(
        "the kernel needs nftables with tproxy: sudo modprobe -a nf_tables nft_tproxy (older ones nft_objref too)\n\
         where it has none, set capture = \"proxy\" under [network] in sandbox.toml"
    )]
    LoadNftables,
    #[error(
        "a link or a file is in the way, probably left in the private home by an \
         earlier run: remove it there (`sandbox policy show` gives the place)"
    )]
    ClearMountPoint,
    #[error(
        "sandbox needs Linux 5.19 or later, with landlock among the security modules in \
         /sys/kernel/security/lsm (the kernel's lsm= boot parameter sets them)"
    )]
    EnableLandlock,
    #[error("run as an ordinary user, or remove processes from [limits]")]
    RunAsOrdinaryUser,
    #[error("the kernel needs CONFIG_SECCOMP_FILTER")]
    EnableSeccomp,
    #[error("a container or a sandbox around this one has the only seccomp listener")]
    FreeSeccompListener,
    #[error(
        "this machine lets no process read another's memory, as kernel.yama.ptrace_scope = 3 does"
    )]
    AllowPtrace,
}

/// The settings of the machine and of this process that can forbid a user namespace.
#[derive(Clone, Copy, Default)]
pub(crate) struct Restrictions {
    apparmor_restricts_user_namespaces: bool,
    user_namespaces_are_off: bool,
    has_apparmor_profile: bool,
    has_seccomp_filter: bool,
}

impl Restrictions {
    /// Reads the settings from `/proc`. A setting that cannot be read counts as no restriction.
    pub fn read() -> Self {
        let read = |path: &str| fs::read_to_string(path).unwrap_or_default();
        let sysctl = |name: &str| read(&format!("/proc/sys/kernel/{name}"));
        Self {
            apparmor_restricts_user_namespaces: sysctl("apparmor_restrict_unprivileged_userns")
                == "1\n",
            user_namespaces_are_off: sysctl("unprivileged_userns_clone") == "0\n",
            has_apparmor_profile: read("/proc/self/attr/current").contains("(enforce)"),
            has_seccomp_filter: read("/proc/self/status").contains("Seccomp:\t2"),
        }
    }

    /// The likeliest remedy for `errno`, from a step that needs a user namespace or its capabilities.
    pub fn remedy_for(self, errno: i32) -> Option<Remedy> {
        match errno {
            libc::ENOSPC | libc::EUSERS => Some(Remedy::RaiseNamespaceLimit),
            libc::EPERM | libc::EACCES => Some(self.remedy_for_denial(errno)),
            _ => None,
        }
    }

    fn remedy_for_denial(self, errno: i32) -> Remedy {
        if self.apparmor_restricts_user_namespaces {
            let binary = std::env::current_exe().unwrap_or_else(|_| "/path/to/sandbox".into());
            Remedy::InstallAppArmorProfile(binary)
        } else if self.user_namespaces_are_off {
            Remedy::EnableUserNamespaces
        } else if self.has_apparmor_profile && errno == libc::EACCES {
            Remedy::LiftOuterAppArmor
        } else if self.has_seccomp_filter {
            Remedy::LiftOuterSeccomp
        } else {
            Remedy::FindOuterRestriction
        }
    }
}

fn indented_apparmor_profile(binary: &Path) -> String {
    let profile =
        include_str!("../apparmor.profile").replace("/usr/bin/sandbox", &format!("{binary:?}"));
    profile.lines().map(|line| format!("    {line}\n")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_error_number_says_whether_a_limit_or_a_restriction_is_to_blame() {
        let none = Restrictions::default();
        assert_eq!(none.remedy_for(libc::ENOSPC), Some(Remedy::RaiseNamespaceLimit));
        assert_eq!(none.remedy_for(libc::EPERM), Some(Remedy::FindOuterRestriction));
        assert_eq!(none.remedy_for(libc::ENOMEM), None);
    }

    #[test]
    fn in_docker_eacces_blames_apparmor_and_eperm_blames_seccomp() {
        let docker = Restrictions {
            has_apparmor_profile: true,
            has_seccomp_filter: true,
            ..Restrictions::default()
        };
        assert_eq!(docker.remedy_for(libc::EACCES), Some(Remedy::LiftOuterAppArmor));
        assert_eq!(docker.remedy_for(libc::EPERM), Some(Remedy::LiftOuterSeccomp));

        let turned_off = Restrictions { user_namespaces_are_off: true, ..docker };
        assert_eq!(turned_off.remedy_for(libc::EPERM), Some(Remedy::EnableUserNamespaces));
    }

    #[test]
    fn on_ubuntu_the_remedy_is_a_profile_for_this_binary() {
        let ubuntu =
            Restrictions { apparmor_restricts_user_namespaces: true, ..Restrictions::default() };
        let binary = std::env::current_exe().unwrap();
        assert_eq!(ubuntu.remedy_for(libc::EPERM), Some(Remedy::InstallAppArmorProfile(binary)));

        let text = Remedy::InstallAppArmorProfile("/opt/my tools/sandbox".into()).to_string();
        assert!(text.contains(r#" "/opt/my tools/sandbox" "#), "{text}");
        assert!(!text.contains("/usr/bin/sandbox"), "{text}");
    }
}
