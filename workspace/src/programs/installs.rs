//! Gives `go install`, `cargo install`, `pip install --user`, pipx and uv a place to install to.
//!
//! Their usual directories are the user's, and so are read-only inside. Each tool's own variable sends it
//! to one prefix in the private home instead, whose `bin` comes on `PATH` just before the usual one.
//! An overlay would keep the usual paths, but would not show what the user installs during the run.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::{env, fs};

use common::paths::{self, Resolved};
use common::text::shell_words;
use launcher::{Access, GENERATED_DIR, MountKind};
use policy::{Policy, Project};

use crate::view::{Installs, MountReason, View};
use crate::warning::Warning;

/// In the home.
const PREFIX: &str = ".installed";
const PATH_FILE: &str = "outside.pth";
/// Python runs this line as it starts, and so finds the user's packages after those under the prefix.
const PATH_FILE_TEXT: &str = "import os, site; \
    site.addsitedir(site.USER_SITE.replace(site.USER_BASE, os.path.expanduser('~/.local'), 1))\n";
const MAX_ENTRIES: usize = 1000;

/// Redirects each installer whose directory is read-only. `search_path` has each entry of `PATH` as it is
/// written, and its real path.
pub fn add(
    view: &mut View,
    project: &Project,
    policy: &Policy,
    search_path: &[(PathBuf, PathBuf)],
) {
    let (home, prefix) = (&project.state.home, project.home.real.join(PREFIX));
    let Some(on_host) = view.in_private_home(&prefix.join("bin")) else { return };
    let read_only = |path: PathBuf| {
        let real = paths::resolve(&path).ok()?.real;
        (view.access(&real) == Some(Access::Read)).then_some(real)
    };
    let in_home = |variable, default| paths::from_variable(variable).unwrap_or(home.join(default));
    let go_path = env::split_paths(&in_home("GOPATH", "go")).next().unwrap_or_default();
    let go = read_only(paths::from_variable("GOBIN").unwrap_or(go_path.join("bin")));
    let cargo = read_only(in_home("CARGO_HOME", ".cargo").join("bin"));
    let local = read_only(local_bin(project));
    let libraries = read_only(home.join(".local/lib"));
    let has_pipx = [".local/share/pipx/venvs", ".local/pipx/venvs"]
        .iter()
        .any(|path| read_only(home.join(path)).is_some());
    let moves_python = local.is_some() || libraries.is_some();
    let has_go_grant = view
        .key_file_roots
        .iter()
        .any(|root| root.starts_with(&go_path) && Some(root) != go.as_ref());
    let moves_go_path = go.is_some() && !has_go_grant;
    let variables = [
        // Build scripts run what they have installed as `$(go env GOPATH)/bin/NAME`, so `GOBIN` is second best.
        ("GOPATH", moves_go_path, prefix.clone()),
        ("GOMODCACHE", moves_go_path, home.join("go/pkg/mod")),
        ("GOBIN", go.is_some() && !moves_go_path, prefix.join("bin")),
        ("CARGO_INSTALL_ROOT", cargo.is_some(), prefix.clone()),
        ("PYTHONUSERBASE", moves_python, prefix.clone()),
        ("XDG_BIN_HOME", local.is_some(), prefix.join("bin")),
        ("PIPX_BIN_DIR", local.is_some(), prefix.join("bin")),
        ("PIPX_HOME", has_pipx, prefix.join("pipx")),
    ];
    let wanted = variables.into_iter().filter(|(_, is_wanted, _)| *is_wanted);
    view.tool_variables.extend(wanted.map(|(name, _, path)| (name.into(), path.into())));
    if moves_python {
        let private = view.in_private_home(&project.home.real.join(".local/lib"));
        link_python_packages(view, &prefix, libraries.clone().or(private));
        libraries.iter().for_each(|libraries| report_replaced_packages(view, &prefix, libraries));
    }

    let usual = [go, cargo, local];
    let is_usual = |real: &PathBuf| usual.iter().flatten().any(|usual| usual == real);
    let before =
        search_path.iter().find(|(_, real)| is_usual(real)).map(|(entry, _)| entry.clone());
    // `report_replacements` must see all the programs that are there inside.
    let can_be_listed = paths::resolve(&on_host).is_ok_and(|found| found.links.is_empty())
        && match fs::read_dir(&on_host) {
            Ok(entries) => entries.take(MAX_ENTRIES).count() < MAX_ENTRIES,
            Err(error) => error.kind() == ErrorKind::NotFound,
        };
    // An agent that the user lacks must not be found among what a run has installed.
    let lacks_agent = policy.agent.as_ref().is_some_and(|agent| project.program(agent).is_none());
    if usual.iter().all(Option::is_none) || lacks_agent {
        return;
    }
    if can_be_listed {
        view.installs = Some(Installs { directory: prefix.join("bin"), before });
    } else {
        view.warnings.push(Warning::InstallsNotListed { remove: removal_of(view, &prefix) });
    }
}

/// The user's own directory of programs, usually `~/.local/bin`.
pub fn local_bin(project: &Project) -> PathBuf {
    paths::from_variable("XDG_BIN_HOME").unwrap_or(project.state.home.join(".local/bin"))
}

/// Names the programs that earlier runs have left in the private home, and that run in place of the user's.
pub fn report_replacements(
    view: &mut View,
    project: &Project,
    policy: &Policy,
    search_path: &[PathBuf],
) {
    for (index, entry) in search_path.iter().enumerate() {
        let installs =
            view.installs.iter().filter(|installs| installs.before.as_ref() == Some(entry));
        let usual =
            entry.strip_prefix(&project.state.home).map(|rest| project.home.real.join(rest));
        for directory in
            Vec::from_iter(installs.map(|installs| installs.directory.clone()).chain(usual))
        {
            let Some(on_host) = view.in_private_home(&directory) else { continue };
            let is_replacement = |name: &OsString| {
                // A mount leaves an empty file behind.
                let is_there =
                    on_host.join(name).symlink_metadata().is_ok_and(|file| file.len() > 0);
                let first = || search_path.iter().position(|entry| entry.join(name).is_file());
                view.is_private(&directory.join(name))
                    && is_there
                    && first().is_some_and(|first| first >= index)
            };
            let mut replaced = Vec::from_iter(names_in(&on_host).filter(is_replacement));
            // The agent gets the user's login, and runs the user's hooks. An earlier run must not choose it.
            // A listing can be cut short, and a link leads elsewhere inside.
            let has_link = || !paths::resolve(&on_host).is_ok_and(|found| found.links.is_empty());
            let may_be_replaced = |agent: &&OsString| is_replacement(agent) || has_link();
            if let Some(agent) = policy.agent.as_ref().filter(may_be_replaced) {
                view.program = view.program.take().or_else(|| project.program(agent));
            }
            if !replaced.is_empty() {
                replaced.sort();
                let names = replaced.iter().map(|name| name.to_string_lossy().into()).collect();
                let remove = match directory.parent().filter(|above| above.ends_with(PREFIX)) {
                    Some(prefix) => removal_of(view, prefix),
                    None => {
                        let paths =
                            replaced.iter().map(|name| directory.join(name).display().to_string());
                        format!("sandbox run -- /bin/rm {}", shell_words(&Vec::from_iter(paths)))
                    }
                };
                view.warnings.push(Warning::ProgramsReplaced { names, remove });
            }
        }
    }
}

/// Names the modules under the prefix that Python loads in place of the user's in `libraries`.
fn report_replaced_packages(view: &mut View, prefix: &Path, libraries: &Path) {
    let Some(on_host) = view.in_private_home(&prefix.join("lib")) else { return };
    let mut names = Vec::new();
    for version in names_in(&on_host) {
        let [own, users] =
            [&on_host, libraries].map(|top| top.join(&version).join("site-packages"));
        let replaced =
            names_in(&own).filter(|name| name != "__pycache__" && users.join(name).exists());
        names.extend(replaced.map(|name| format!("Python module {}", name.display())));
    }
    if !names.is_empty() {
        names.sort();
        view.warnings.push(Warning::ProgramsReplaced { names, remove: removal_of(view, prefix) });
    }
}

/// The command that removes all that is installed under the prefix. A tool is more than its program.
fn removal_of(view: &View, prefix: &Path) -> String {
    shell_words(&["rm", "-rf", &view.in_private_home(prefix).unwrap_or_default().to_string_lossy()])
}

/// Keeps the packages in `libraries`, which is `~/.local/lib` inside, within each Python's reach.
fn link_python_packages(view: &mut View, prefix: &Path, libraries: Option<PathBuf>) {
    let is_python = |name: &OsString| name.as_encoded_bytes().starts_with(b"python3.");
    for version in libraries.iter().flat_map(|path| names_in(path)).filter(is_python) {
        let link = prefix.join("lib").join(version).join("site-packages").join(PATH_FILE);
        let kind = MountKind::Link(Path::new(GENERATED_DIR).join(PATH_FILE));
        view.add(Resolved::direct(link), kind, MountReason::Toolchain);
        view.generated_files.insert(PATH_FILE.into(), PATH_FILE_TEXT.into());
    }
}

fn names_in(directory: &Path) -> impl Iterator<Item = OsString> {
    paths::entries(directory).take(MAX_ENTRIES).filter_map(|path| Some(path.file_name()?.into()))
}
