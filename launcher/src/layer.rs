//! The layers of confinement that can be in force, as a run's first event lists them.

use std::fmt;

use serde::{Deserialize, Serialize};

/// One layer of confinement. Its text is an entry of `layers` in the log, and must not change.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Layer {
    /// The command has no capability over anything of the host's.
    UserNamespace,
    /// The command sees only the plan's mounts.
    MountNamespace,
    /// The command sees only the sandbox's processes.
    PidNamespace,
    /// The only network interface is a loopback.
    NetworkNamespace,
    /// System V IPC and POSIX message queues are the sandbox's own.
    IpcNamespace,
    /// The host name is the sandbox's own.
    UtsNamespace,
    /// The host's cgroup paths are hidden.
    CgroupNamespace,
    /// Every capability has been dropped for good.
    NoCapabilities,
    /// The system call filter is loaded.
    Seccomp,
    /// A ruleset redirects TCP to the proxy, and drops other packets.
    Nftables,
    /// The ruleset records each packet that it drops.
    Nflog,
    /// Landlock restricts access to files.
    Landlock {
        /// The version of Landlock that is in use.
        abi: i32,
    },
    /// Landlock restricts only signals and abstract sockets, because the plan allows nesting.
    LandlockScopesOnly,
    /// Pid 1 ends the command after a time.
    TimeLimit,
    /// `RLIMIT_DATA` limits the memory of each process.
    MemoryRlimit,
    /// `RLIMIT_NPROC` limits the number of processes.
    ProcessRlimit,
    /// The supervisor is notified of the command's system calls.
    Observer,
}

impl Layer {
    /// The layers that every sandbox has.
    pub(crate) const ALWAYS: [Self; 9] = [
        Self::UserNamespace,
        Self::MountNamespace,
        Self::PidNamespace,
        Self::NetworkNamespace,
        Self::IpcNamespace,
        Self::UtsNamespace,
        Self::CgroupNamespace,
        Self::NoCapabilities,
        Self::Seccomp,
    ];
}

impl fmt::Display for Layer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::UserNamespace => "user namespace",
            Self::MountNamespace => "mount namespace",
            Self::PidNamespace => "pid namespace",
            Self::NetworkNamespace => "net namespace",
            Self::IpcNamespace => "ipc namespace",
            Self::UtsNamespace => "uts namespace",
            Self::CgroupNamespace => "cgroup namespace",
            Self::NoCapabilities => "no capabilities",
            Self::Seccomp => "seccomp",
            Self::Nftables => "nftables",
            Self::Nflog => "nflog",
            Self::Landlock { abi } => return write!(f, "landlock ABI {abi}"),
            Self::LandlockScopesOnly => "landlock scopes only",
            Self::TimeLimit => "time limit",
            Self::MemoryRlimit => "memory limit by rlimit",
            Self::ProcessRlimit => "process limit by rlimit",
            Self::Observer => "observer",
        })
    }
}
