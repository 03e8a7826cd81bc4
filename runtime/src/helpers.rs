//! The proxy's helper processes, which are this program under other names.

use std::ffi::OsStr;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

/// It spends a refresh token, and outlives a supervisor that is killed.
const REFRESH: &str = "sandbox-refresh";
/// It looks up a name with the host's C library.
const RESOLVER: &str = "sandbox-resolver";

/// Does the work of the helper that is called `name`, if there is one.
pub fn serve(name: &OsStr) -> Option<io::Result<()>> {
    match name.to_str()? {
        REFRESH => Some(proxy::serve_as_refresh_helper()),
        RESOLVER => Some(proxy::serve_as_resolver_helper()),
        _ => None,
    }
}

pub(crate) fn refresh() -> Command {
    command(REFRESH)
}

pub(crate) fn resolver() -> Command {
    command(RESOLVER)
}

fn command(name: &str) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0(name).env_clear().current_dir("/");
    launcher::detach(&mut command);
    command
}
