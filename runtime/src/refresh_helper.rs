//! Starts the process that spends a refresh token for the proxy, and outlives a supervisor that is killed.

use std::os::unix::process::CommandExt;
use std::process::Command;

pub use proxy::serve_as_refresh_helper as serve;

/// Started under this name, the sandbox program must call [`serve`].
pub const NAME: &str = "sandbox-refresh";

pub(crate) fn command() -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0(NAME).env_clear().current_dir("/");
    launcher::detach(&mut command);
    command
}
