//! What a sandbox is made of, as plain data that is worked out before anything is mounted.

use std::ffi::OsString;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process;
use std::time::Duration;

use common::any_path;
use serde::{Deserialize, Serialize};

use crate::observe::ObserveOptions;

/// The read-only directory in the sandbox that holds every [`GeneratedFile`].
pub const GENERATED_DIR: &str = "/.sandbox";

/// The files, limits and options of a sandbox. Its [`Network`] is sent separately, and earlier.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Plan {
    /// What the command sees, with parents before their children. `/proc` and `/dev` are always
    /// there, and are not listed.
    pub mounts: Vec<Mount>,
    /// The newest Landlock ABI to use. Tests set it to make a new kernel behave like an older one.
    pub max_landlock_abi: Option<i32>,
    /// Lets the command make namespaces and mounts of its own. That rules out Landlock's rules for
    /// files.
    pub nested: bool,
    /// The limits that pid 1 enforces.
    pub limits: Limits,
    /// What the supervisor is told of the command's system calls. With `None`, no call is held.
    pub observe: Option<ObserveOptions>,
}

/// Limits on a run. Pid 1 enforces those in a [`Plan`] without a cgroup.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Limits {
    /// How long the command may run.
    pub time: Option<Duration>,
    /// How much memory may be used, in bytes. Without a cgroup, it holds for each process by
    /// itself.
    pub memory: Option<u64>,
    /// How many processes and threads there may be, not counting pid 1.
    pub processes: Option<u64>,
}

/// A file that the supervisor makes for one run, such as the CA bundle.
pub struct GeneratedFile {
    /// The file's name in [`GENERATED_DIR`].
    pub name: String,
    /// The file's contents.
    pub bytes: Vec<u8>,
}

/// One entry of the sandbox's root directory.
///
/// Every path is absolute. A path that passes through a symbolic link is refused.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mount {
    /// Where the entry appears in the sandbox.
    #[serde(with = "any_path")]
    pub path: PathBuf,
    /// What appears there.
    pub kind: MountKind,
}

/// What a [`Mount`] puts at its path.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MountKind {
    /// The host's file or directory at the same path.
    Host(Access),
    /// The host's file or directory at another path.
    Alias(#[serde(with = "any_path")] PathBuf, Access),
    /// This Unix socket of the host's, which the command may connect to.
    Socket(#[serde(with = "any_path")] PathBuf),
    /// The host's device at the same path.
    Device,
    /// A writable directory of the host that sandbox itself keeps, such as the private home.
    Private(#[serde(with = "any_path")] PathBuf),
    /// An empty, writable directory that is discarded when the run ends.
    Scratch,
    /// A writable directory that is discarded when the run ends, and starts with a copy of the
    /// [`GeneratedFile`] of this name.
    Seeded(String),
    /// A symbolic link with this target.
    Link(#[serde(with = "any_path")] PathBuf),
}

/// What the command may do with a mount.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Access {
    /// Read and execute.
    Read,
    /// Read, execute and change.
    Write,
}

/// A mount that takes access away from a path inside a [`Mount`]. It is skipped if the path does
/// not exist.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct MaskMount {
    /// What is taken away.
    pub kind: MaskKind,
    /// The protected path, as the sandbox sees it.
    #[serde(with = "any_path")]
    pub path: PathBuf,
}

/// How a path is protected.
///
/// The variants sort in the order that masks must be mounted: once a directory is hidden, a path
/// under it can no longer be pinned.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum MaskKind {
    /// The path cannot be renamed or removed.
    Pin,
    /// Nothing at or under the path can be changed.
    ReadOnly,
    /// The [`GeneratedFile`] of this name appears at the path.
    Replace(String),
    /// A file appears to hold this text, and is read-only. A directory is hidden.
    Show(String),
    /// An empty, read-only file or directory appears at the path.
    Hide,
}

/// The sandbox's network, whose only interface is a loopback.
#[derive(Debug, Serialize, Deserialize)]
pub struct Network {
    /// The ruleset that captures traffic, as nftables JSON. Without a ruleset, only the sandbox's
    /// own addresses have a route.
    pub ruleset: Option<String>,
    /// The sandbox's own IPv4 address, which is the source of captured traffic.
    pub address_v4: Ipv4Addr,
    /// The sandbox's own IPv6 address.
    pub address_v6: Ipv6Addr,
    /// The address on which the proxy's DNS stub listens.
    pub dns: Ipv4Addr,
    /// The loopback ports on which the proxy listens.
    pub capture_ports: Vec<u16>,
    /// Loopback ports that are captured or published. The kernel will not pick them as a client's
    /// source port.
    pub reserved_ports: Vec<u16>,
}

/// The command to run in a sandbox.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Command {
    /// The file to execute.
    pub program: OsString,
    /// The command's `argv[0]`.
    pub name: OsString,
    /// The arguments after `argv[0]`.
    pub arguments: Vec<OsString>,
    /// The whole environment. Nothing is inherited.
    pub environment: Vec<(OsString, OsString)>,
    /// The working directory.
    #[serde(with = "any_path")]
    pub directory: PathBuf,
    /// Whether the command gets a process group of its own, in the terminal's foreground.
    pub takes_terminal: bool,
}

impl Command {
    /// The program with its arguments and its environment.
    pub(crate) fn to_process(&self) -> process::Command {
        let mut process = process::Command::new(&self.program);
        process
            .arg0(&self.name)
            .args(&self.arguments)
            .env_clear()
            .envs(self.environment.iter().cloned());
        process
    }
}

#[cfg(test)]
mod tests {
    use std::ffi::OsStr;
    use std::os::unix::ffi::OsStrExt;

    use super::*;

    #[test]
    fn every_path_reaches_pid_1_byte_for_byte() {
        for bytes in [&b"/plain"[..], b"/caf\xe9", b"/nul\x002f657463"] {
            let path = PathBuf::from(OsStr::from_bytes(bytes));
            let mount = Mount { path: path.clone(), kind: MountKind::Alias(path, Access::Read) };
            let encoded = postcard::to_stdvec(&mount).unwrap();
            assert_eq!(postcard::from_bytes::<Mount>(&encoded).unwrap(), mount);
        }
    }

    #[test]
    fn masks_sort_so_that_pins_come_before_anything_is_hidden() {
        let hide = MaskMount { kind: MaskKind::Hide, path: "/a".into() };
        let pin = MaskMount { kind: MaskKind::Pin, path: "/a/b".into() };
        assert!(pin < hide);
    }
}
