//! What a sandbox is made of, as plain data that is worked out before anything is mounted.

use std::ffi::OsString;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The read-only directory inside that holds each [`GeneratedFile`].
pub const GENERATED_DIR: &str = "/.sandbox";

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Plan {
    /// Parents first. `/proc` and `/dev` are always there, and are not listed.
    pub mounts: Vec<Mount>,
    /// Makes a new kernel behave like an older one.
    pub max_landlock_abi: Option<i32>,
    /// Lets the command make namespaces and mounts, which rules out Landlock's file rules.
    pub nested: bool,
    pub limits: Limits,
    pub watch: crate::observe::ObserveOptions,
}

/// What pid 1 enforces by itself.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Limits {
    pub time: Option<Duration>,
    /// In bytes.
    pub memory: Option<u64>,
    /// With their threads, and without pid 1.
    pub processes: Option<u64>,
}

pub struct GeneratedFile {
    pub name: String,
    pub bytes: Vec<u8>,
}

/// Paths in a plan are absolute and pass through no symbolic link. One that does is refused.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mount {
    #[serde(with = "any_path")]
    pub path: PathBuf,
    pub kind: MountKind,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MountKind {
    /// The host's file or directory of the same path.
    Host(Access),
    /// Another file or directory of the host.
    Alias(#[serde(with = "any_path")] PathBuf, Access),
    /// The host's Unix socket of the same path, to connect to.
    Socket,
    /// The host's device of the same path.
    Device,
    /// Another directory of the host, writable.
    Private(#[serde(with = "any_path")] PathBuf),
    /// An empty, writable directory that ends with the run.
    Scratch,
    /// The same, with a copy of the [`GeneratedFile`] of this name in it.
    Seeded(String),
    /// A symbolic link with this target.
    Link(#[serde(with = "any_path")] PathBuf),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Access {
    Read,
    Write,
}

/// Takes something away from a path inside a mount. A path that does not exist needs no cover.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct MaskMount {
    pub kind: MaskKind,
    #[serde(with = "any_path")]
    pub path: PathBuf,
}

/// Ordered as they are applied: once a path is hidden, what lies under it cannot be pinned.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum MaskKind {
    /// It cannot be renamed or removed.
    Pin,
    ReadOnly,
    /// The [`GeneratedFile`] of this name stands in its place.
    Replace(String),
    /// As `Hide`, but a file that stands in its place has this text.
    Show(String),
    /// An empty, read-only file or directory stands in its place.
    Hide,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Network {
    /// nftables JSON. With none, no address but the sandbox's own has a route.
    pub ruleset: Option<String>,
    pub own_v4: Ipv4Addr,
    pub own_v6: Ipv6Addr,
    pub dns: Ipv4Addr,
    /// The loopback ports that lead to the proxy.
    pub capture_ports: Vec<u16>,
    /// Loopback ports that are captured or published, which no client may get as its own.
    pub reserved_ports: Vec<u16>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Command {
    pub program: OsString,
    /// Its `argv[0]`.
    pub name: OsString,
    pub arguments: Vec<OsString>,
    pub environment: Vec<(OsString, OsString)>,
    #[serde(with = "any_path")]
    pub directory: PathBuf,
    /// Whether it gets a process group of its own, in the foreground of its standard input.
    pub takes_terminal: bool,
}

/// serde's own way with a path refuses one that is not UTF-8.
mod any_path {
    use std::ffi::OsString;
    use std::path::{Path, PathBuf};

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
        path.as_os_str().serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
        OsString::deserialize(deserializer).map(PathBuf::from)
    }
}
