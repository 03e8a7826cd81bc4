//! The command-line flags that add to a policy. `compile/flags.rs` applies them.

use std::ffi::OsString;
use std::path::PathBuf;

/// The parts of a command line that add to the policy files. Paths are as the user typed them.
#[derive(Clone, Default)]
pub struct Flags {
    /// `--policy`: a file to use in place of the workspace's `sandbox.toml`.
    pub file: Option<PathBuf>,
    /// `--policy-sha256`: the hashes that the named file and the files it extends must have.
    pub sha256: Vec<String>,
    /// `--allow`: network rules.
    pub allow: Vec<String>,
    /// `--secret`: `NAME@HOST`, or the name of a stored secret.
    pub secret: Vec<String>,
    /// `--preset`: names of presets.
    pub preset: Vec<String>,
    /// `--read`: paths to show read-only.
    pub read: Vec<PathBuf>,
    /// `--write`: paths to show writable.
    pub write: Vec<PathBuf>,
    /// `--socket`: Unix sockets that the command may connect to.
    pub socket: Vec<PathBuf>,
    /// `--device`: devices that the command may use.
    pub device: Vec<PathBuf>,
    /// `--no-preset`: do not select a preset by the command's name.
    pub no_preset: bool,
    /// `--no-personal-policy`: leave the personal policy out.
    pub no_personal_policy: bool,
    /// `--learn`: let calls to unlisted public hosts through.
    pub learn: bool,
    /// `--no-checkpoints`: make no checkpoints.
    pub no_checkpoints: bool,
    /// `--copy`: the private copy that takes the workspace's place.
    pub copy: Option<String>,
    /// For `sandbox login`: the MCP server. The run gets no other server, and no secret.
    pub login: Option<String>,
    /// The command to run. Its name selects a preset, and its arguments can point an agent at
    /// another server.
    pub command: Vec<OsString>,
}

impl Flags {
    /// No flags but `--policy`, if `file` is given.
    pub fn with_file(file: Option<PathBuf>) -> Self {
        Self { file, ..Self::default() }
    }

    /// A pinned run gets exactly what its hashes cover, and so no personal policy.
    pub(crate) fn use_personal_policy(&self) -> bool {
        !self.no_personal_policy && self.sha256.is_empty()
    }
}
