//! Opens a page in the user's browser, if there is a desktop.

use std::path::PathBuf;
use std::process::Stdio;

use policy::{Project, host_command};

/// Starts `xdg-open` on `link` in the background. Returns `None` if there is no desktop, or no
/// `xdg-open` that is safe to run: one in the `writable` paths could be the agent's work.
///
/// Every user of the machine can read the link in the process list, so pass only a link that is
/// useless to others, such as a form's `launch_link`.
pub fn open_browser(project: &Project, writable: &[PathBuf], link: &str) -> Option<()> {
    let is_set = |name: &&str| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    ["WAYLAND_DISPLAY", "DISPLAY"].into_iter().find(is_set)?;
    let mut command = host_command::command(project, writable, "xdg-open".as_ref(), &[]).ok()?;
    launcher::detach(&mut command);
    command.arg(link).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    std::thread::Builder::new().spawn(move || command.status()).ok().map(drop)
}
