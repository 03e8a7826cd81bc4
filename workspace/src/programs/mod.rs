//! Makes each program on the user's `PATH` run inside as it does outside.
//!
//! Each directory of `PATH` is scanned for what its programs need. The result is cached, so a start
//! only checks that nothing has changed. A program that cannot be shown gets a *stub*, which says so,
//! lest the system's program of the same name run in its place.
//!
//! | File | Its job |
//! |---|---|
//! | `scan.rs` | Follows the programs of one directory to where they really live |
//! | `findings.rs`, `cache.rs` | What a scan has found, and where that is kept |
//! | `layout.rs` | Says how much around a program belongs to it |
//! | `script.rs` | Finds the interpreter of a script, and the program that it hands over to |
//! | `credentials.rs` | Finds what must be hidden within a directory that is shown |
//! | `inside.rs` | Follows the links that a sandbox could have made, as far as they lead inside |
//! | `stubs.rs` | The stubs, and the hints for programs that cannot work inside |
//! | `settings.rs` | The files and variables that choose a tool's version |
//! | `installs.rs` | Sends installers to the private home |
//! | `mount_points.rs` | Clears away what earlier runs' mounts have left in the private home |

mod cache;
mod credentials;
mod findings;
mod inside;
mod installs;
mod layout;
mod mount_points;
mod scan;
mod script;
mod settings;
mod stubs;

use std::collections::BTreeSet;
use std::env;
use std::path::{Path, PathBuf};

use common::paths::{self, Resolved};
use launcher::Access;
use policy::{PathPattern, Policy, Project, Source, host_command};

use self::cache::Cache;
use self::findings::{Cause, Findings, Missing, Root};
use self::layout::Layout;
pub(crate) use self::mount_points::clear_mount_points;
pub use self::stubs::search_path;
use crate::view::{MountReason, View};

/// The directories of the user's `PATH`, in order.
#[derive(Default)]
pub(crate) struct SearchPath(Vec<Directory>);

struct Directory {
    /// As `PATH` spells it.
    written: PathBuf,
    real: PathBuf,
    /// `None` if a sandbox could have written the directory, or a link on the way to it.
    findings: Option<Findings>,
}

impl SearchPath {
    /// Shows what the programs need. Call it after the policy's grants, and before the aliases are made.
    pub fn show(view: &mut View, project: &Project, policy: &Policy) -> Self {
        if policy.without_toolchains {
            return Self::default();
        }
        let (writable, mut cache) = (view.writable.clone(), Cache::load(&project.state));
        let layout = Layout::new(project, &writable);
        let mut directories = Vec::new();
        for written in host_directories() {
            let Ok(resolved) = paths::resolve(&written) else { continue };
            if !resolved.real.is_dir() {
                continue;
            }
            let real = resolved.real.clone();
            let findings = layout.first_writable(&resolved).is_none().then(|| {
                let mut findings = cache.findings(&layout, &resolved.real);
                findings.missing.extend(hide_secret_scripts(view, project, policy, &findings));
                mount(view, project, &findings, resolved);
                findings
            });
            directories.push(Directory { written, real, findings });
        }
        cache.save(&project.state);
        let all = Vec::from_iter(directories.iter().flat_map(|directory| &directory.findings));
        settings::add(view, project, &all);
        Self(directories)
    }

    /// Adds the stubs and the variables. Call it once the view has all its mounts.
    pub fn complete(self, view: &mut View, project: &Project, policy: &Policy) {
        let written = Vec::from_iter(self.0.iter().map(|directory| directory.written.clone()));
        if !policy.without_toolchains {
            let both = self.0.iter().map(|entry| (entry.written.clone(), entry.real.clone()));
            installs::add(view, project, policy, &Vec::from_iter(both));
        }
        let (mut missing, mut notable) = (Vec::new(), Vec::new());
        for Directory { written, findings, .. } in self.0 {
            let Some(mut findings) = findings else {
                missing.push(inside::missing_programs(view, project, &written));
                continue;
            };
            // A grant may show what the scan has left out.
            findings.missing.retain(|program| !inside::is_granted(view, policy, program));
            missing.push(findings.missing);
            notable.extend(findings.notable.iter().map(|name| written.join(name)));
        }
        stubs::add_for_missing(view, &written, missing);
        stubs::add_hints(view, policy, &notable);
        view.tool_variables.extend(settings::variables(view, &written));
    }
}

/// The absolute directories of `PATH`, each once. WSL appends those of Windows, which are slow to
/// read, and whose programs cannot run in a sandbox.
fn host_directories() -> Vec<PathBuf> {
    let is_wsl = env::var_os("WSL_DISTRO_NAME").is_some();
    let is_windows = |path: &Path| {
        let drive = path.strip_prefix("/mnt").ok().and_then(|rest| rest.iter().next());
        is_wsl && drive.is_some_and(|letter| letter.len() == 1)
    };
    let (search, mut seen) = (env::var_os("PATH").unwrap_or_default(), BTreeSet::new());
    let all = env::split_paths(&search);
    all.filter(|path| path.is_absolute() && !is_windows(path) && seen.insert(path.clone()))
        .collect()
}

/// Mounts what a scan has found. `directory` is the way from the entry of `PATH` to the directory.
fn mount(view: &mut View, project: &Project, findings: &Findings, directory: Resolved) {
    for Root { path, hidden, .. } in &findings.roots {
        if view.access(path).is_none() {
            view.add_grant(Resolved::direct(path), Access::Read, MountReason::Toolchain);
        }
        hidden.iter().for_each(|path| hide(view, path));
    }
    for (link, target) in directory.links.iter().chain(&findings.links) {
        add_link(view, project, &findings.roots, link, target);
    }
}

/// What the policy grants by name stays as the user has granted it.
fn hide(view: &mut View, path: &Path) {
    if view.mount_of(path).is_some_and(|(.., reason)| *reason == MountReason::Toolchain) {
        view.token_patterns.push(PathPattern::literal(path));
    }
}

/// Makes one of the host's links work inside.
///
/// A link in the home may lead to a directory of which only a part is shown, as `~/.cargo` may. That
/// part gets an alias instead, as a grant does, so that the rest stays writable.
fn add_link(view: &mut View, project: &Project, roots: &[Root], link: &Path, target: &Path) {
    if view.access(link).is_some() || view.pending_aliases.iter().any(|alias| alias.path == link) {
        return;
    }
    let resolved = view.is_private(link).then(|| paths::resolve(link).ok()).flatten();
    let mut has_alias = false;
    if let Some(Resolved { real, links }) = resolved.filter(|to| view.access(&to.real).is_none()) {
        for root in roots {
            let Ok(rest) = root.path.strip_prefix(&real) else { continue };
            let shown = Resolved { real: root.path.clone(), links: links.clone() };
            view.defer_home_links(
                project,
                &link.join(rest),
                shown,
                Access::Read,
                &MountReason::Toolchain,
            );
            has_alias = true;
        }
    }
    if !has_alias {
        view.add_links(vec![(link.into(), target.into())], &MountReason::Toolchain);
    }
}

/// Hides the scripts that print a secret, among those that only this scan shows. Such a script may do
/// no more than `echo` the key. Returns those that are programs.
fn hide_secret_scripts(
    view: &mut View,
    project: &Project,
    policy: &Policy,
    findings: &Findings,
) -> Vec<Missing> {
    let mut missing = Vec::new();
    for secret in policy.secrets.values().filter(|_| !findings.roots.is_empty()) {
        let Source::Command(command) = &secret.source.value else { continue };
        let named = host_command::paths_in(project, &command.arguments);
        for path in named.chain(project.program(command.path.as_os_str())) {
            let Ok(real) = path.canonicalize() else { continue };
            let holds_it = |root: &Root| !root.is_installation && real.starts_with(&root.path);
            if view.access(&real).is_none()
                && findings.roots.iter().any(holds_it)
                && !script::is_binary(&real)
            {
                view.token_patterns.push(PathPattern::literal(&real));
                let name = path.file_name().unwrap_or_default().into();
                missing.push(Missing { name, cause: Cause::MayHoldToken, path: real });
            }
        }
    }
    missing
}
