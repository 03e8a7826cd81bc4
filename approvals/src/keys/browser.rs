//! Opens a page in the user's browser, if there is a desktop.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use policy::{Project, host_command};
use tokio::sync::oneshot;

/// Starts `$BROWSER`, or else `xdg-open`, on `link` in the background. Returns `None` if there is no
/// browser, or none that is safe to run: one in the `writable` paths could be the agent's work. The receiver
/// gets a message if the program fails.
///
/// Every user of the machine can read the link in the process list, so pass only a link that is
/// useless to others, such as a form's `launch_link`.
pub fn open_browser(
    project: &Project,
    writable: &[PathBuf],
    link: &str,
) -> Option<oneshot::Receiver<()>> {
    if !policy::system::has_browser() {
        return None;
    }
    // The variable may list several programs, and `%s` in it stands for the link.
    let named = std::env::var("BROWSER").unwrap_or_default();
    let first = named.split(':').next().unwrap_or_default();
    let mut words = Vec::from_iter(
        first.split_whitespace().filter(|word| !word.contains("%s")).map(String::from),
    );
    if Path::new(first).is_file() {
        words = vec![first.into()];
    }
    let (program, arguments) =
        words.split_first().map_or(("xdg-open", &[][..]), |(program, rest)| (program, rest));
    let mut command = host_command::command(project, writable, program.as_ref(), arguments).ok()?;
    launcher::detach(&mut command);
    command.arg(link).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    let (on_failure, failure) = oneshot::channel();
    let wait = move || {
        if !command.status().is_ok_and(|status| status.success()) {
            let _ = on_failure.send(());
        }
    };
    std::thread::Builder::new().spawn(wait).ok().map(|_| failure)
}
