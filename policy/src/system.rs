//! The host's paths and variables that have a fixed meaning in every sandbox.

use std::ffi::OsString;
use std::path::PathBuf;

use common::paths;

/// The system's directories. Every sandbox sees them read-only, if they exist.
pub const SYSTEM: [&str; 19] = [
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
    "/var/lib/dpkg",
    "/var/lib/pacman/local",
    "/var/lib/rpm",
    "/sys/devices/system/cpu",
    "/sys/devices/system/node",
];

/// Each sandbox gets an empty, writable directory at these paths.
pub const SCRATCH: [&str; 3] = ["/tmp", "/var/tmp", "/run"];

/// Where keys usually lie, relative to the home.
pub const KEY_PATHS: [&str; 20] = [
    ".aws",
    ".azure",
    ".cargo/credentials.toml",
    ".claude",
    ".claude.json",
    ".codex",
    ".config/gcloud",
    ".config/gh",
    ".docker",
    ".gemini",
    ".git-credentials",
    ".gnupg",
    ".kube",
    ".local/share/keyrings",
    ".netrc",
    ".npmrc",
    ".password-store",
    ".pgpass",
    ".pypirc",
    ".ssh",
];

/// The socket of the user's SSH agent, if `$SSH_AUTH_SOCK` names one that exists.
pub fn ssh_agent() -> Option<PathBuf> {
    paths::from_variable("SSH_AUTH_SOCK").filter(|path| path.exists())
}

/// The value of one of the host's variables. An empty variable counts as not set.
pub(crate) fn nonempty_variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

/// Whether a page can be opened for the user: `$BROWSER` names a program, or there is a desktop.
pub fn has_browser() -> bool {
    ["BROWSER", "DISPLAY", "WAYLAND_DISPLAY"]
        .into_iter()
        .any(|name| nonempty_variable(name).is_some())
}
