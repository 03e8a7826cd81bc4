//! Paths of the host that have a fixed meaning in every sandbox.

use std::path::PathBuf;

use common::paths;

/// Those that exist are visible, read-only.
pub const SYSTEM: [&str; 16] = [
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/libx32",
    "/etc",
    "/opt",
    "/nix/store",
    "/nix/var/nix/profiles",
    "/gnu/store",
    "/run/current-system",
    "/var/lib/ca-certificates",
    "/sys/devices/system/cpu",
    "/sys/devices/system/node",
];

/// Each sandbox gets an empty, writable directory at these paths.
pub const SCRATCH: [&str; 3] = ["/tmp", "/var/tmp", "/run"];

/// The socket of the user's agent, if it is there.
pub fn ssh_agent() -> Option<PathBuf> {
    paths::from_variable("SSH_AUTH_SOCK").filter(|path| path.exists())
}
