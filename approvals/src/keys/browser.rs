//! Opens a page in the user's browser, where there is a desktop.

use std::path::PathBuf;
use std::process::Stdio;

use policy::{Project, host_command};

/// Every user can read the link in the list of processes, so it must be of no use to another.
pub fn open_browser(project: &Project, writable: &[PathBuf], link: &str) -> Option<()> {
    let is_set = |name: &&str| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    ["WAYLAND_DISPLAY", "DISPLAY"].into_iter().find(is_set)?;
    let mut command = host_command::command(project, writable, "xdg-open".as_ref(), &[]).ok()?;
    launcher::detach(&mut command);
    command.arg(link).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    std::thread::Builder::new().spawn(move || command.status()).ok().map(drop)
}
