//! Reads the user's `PATH`, and spells each entry so that it works inside.

use std::env;
use std::path::{Component, Path, PathBuf};

use policy::Project;

use crate::view::View;

/// The absolute directories of `PATH`, each once. An entry that needs another spelling is noted in `view`.
pub fn of_host(view: &mut View, project: &Project) -> Vec<PathBuf> {
    let mut entries = Vec::new();
    for entry in env::split_paths(&env::var_os("PATH").unwrap_or_default()) {
        let respelt = respell(view, project, &entry);
        view.respelt.extend(respelt.clone().map(|respelt| (entry.clone(), respelt)));
        let path = respelt.unwrap_or(entry);
        if path.is_absolute() && !is_of_windows(&path) && !entries.contains(&path) {
            entries.push(path);
        }
    }
    entries
}

/// bash expands a `~` in `PATH`. And a `..` needs the directory before it, which the sandbox may lack: uv's
/// installer writes `~/.local/share/../bin`.
fn respell(view: &View, project: &Project, entry: &Path) -> Option<PathBuf> {
    let absolute = project.absolute(entry, &project.directory);
    let names = Vec::from_iter(absolute.components());
    let respelt = match names.iter().rposition(|name| *name == Component::ParentDir) {
        Some(last) => {
            let (front, rest) = names.split_at(last + 1);
            let front = project.resolve(&PathBuf::from_iter(front), &view.writable).ok()?.real;
            front.components().chain(rest.iter().copied()).collect()
        }
        None => entry.starts_with("~").then(|| absolute.clone())?,
    };
    (absolute.is_dir() && !view.is_writable(&respelt)).then_some(respelt)
}

/// WSL appends the directories of Windows, which are slow to read, and whose programs cannot run in a sandbox.
fn is_of_windows(path: &Path) -> bool {
    let drive = path.strip_prefix("/mnt").ok().and_then(|rest| rest.iter().next());
    drive.is_some_and(|letter| letter.len() == 1) && env::var_os("WSL_DISTRO_NAME").is_some()
}
