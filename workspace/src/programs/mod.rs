//! Makes each program on the user's `PATH` run inside as it does outside.
//!
//! Each directory of `PATH` is scanned for what its programs need. The result is cached, so a start
//! only checks that nothing has changed. A program that cannot be shown gets a *stub*, which says so,
//! lest the system's program of the same name run in its place.
//!
//! | File | Its job |
//! |---|---|
//! | `entries.rs` | Reads `PATH` |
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
mod entries;
mod findings;
mod inside;
mod installs;
mod layout;
mod mount_points;
mod scan;
mod script;
mod settings;
mod stubs;

use std::path::{Path, PathBuf};

use common::paths::{self, Resolved};
use launcher::Access;
use policy::{PathPattern, Policy, Project, Source, host_command};

use self::cache::Cache;
use self::findings::{Cause, Contents, Findings, Missing, Root};
use self::layout::Layout;
pub(crate) use self::mount_points::clear_mount_points;
pub use self::stubs::search_path;
use crate::grant::NEVER_GRANTED;
use crate::view::{MountReason, View};

/// The directories of the user's `PATH`, in order.
#[derive(Default)]
pub(crate) struct SearchPath {
    /// Each absolute entry once, whether it exists or not.
    entries: Vec<PathBuf>,
    directories: Vec<Directory>,
}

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
        let entries = entries::of_host(view, project);
        for written in entries.iter().cloned() {
            let Ok(resolved) = paths::resolve(&written) else { continue };
            let is_in_own =
                |(link, _): &(PathBuf, _)| NEVER_GRANTED.iter().any(|top| link.starts_with(top));
            if !resolved.real.is_dir() || resolved.links.iter().any(is_in_own) {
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
        // This one is shown even if it is not on `PATH`.
        let local = paths::resolve_partly(&installs::local_bin(project)).0.real;
        if is_toolchain(view, &local) && !directories.iter().any(|known| known.real == local) {
            let roots = cache.findings(&layout, &local).roots;
            roots.iter().for_each(|root| protect(view, root));
        }
        cache.save(&project.state);
        let all = Vec::from_iter(directories.iter().flat_map(|directory| &directory.findings));
        settings::add(view, project, &all);
        Self { entries, directories }
    }

    /// Adds the stubs and the variables. Call it once the view has all its mounts.
    pub fn complete(self, view: &mut View, project: &Project, policy: &Policy) {
        let written =
            Vec::from_iter(self.directories.iter().map(|directory| directory.written.clone()));
        if !policy.without_toolchains {
            let both =
                self.directories.iter().map(|entry| (entry.written.clone(), entry.real.clone()));
            installs::add(view, project, policy, &Vec::from_iter(both));
            installs::report_replacements(view, project, policy, &self.entries);
        }
        let (mut missing, mut notable) = (Vec::new(), Vec::new());
        for Directory { written, findings, .. } in self.directories {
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

/// Mounts what a scan has found. `directory` is the way from the entry of `PATH` to the directory.
fn mount(view: &mut View, project: &Project, findings: &Findings, directory: Resolved) {
    for root @ Root { path, .. } in &findings.roots {
        if view.access(path).is_none() {
            view.add_grant(Resolved::direct(path), Access::Read, MountReason::Toolchain);
        }
        protect(view, root);
    }
    view.without_prefix.extend(findings.without_prefix.iter().cloned());
    for (link, target) in directory.links.iter().chain(&findings.links) {
        add_link(view, project, &findings.roots, link, target);
    }
}

/// Hides a root's credentials. Among the user's own files, a key file that appears during the run is masked.
fn protect(view: &mut View, Root { path, contents, hidden, masked }: &Root) {
    for (path, text) in masked {
        if is_toolchain(view, path) && !view.replaced.iter().any(|(known, _)| known == path) {
            let name = format!("settings-{}", view.replaced.len());
            view.generated_files.insert(name.clone(), text.clone());
            view.replaced.push((path.clone(), name));
        }
    }
    for path in hidden {
        if is_toolchain(view, path) {
            view.token_patterns.push(PathPattern::literal(path));
        }
    }
    if *contents == Contents::Own && is_toolchain(view, path) && path.is_dir() {
        view.key_file_roots.insert(path.clone());
    }
}

/// False for what the policy grants by name, which stays as the user has granted it.
fn is_toolchain(view: &View, path: &Path) -> bool {
    view.mount_of(path).is_some_and(|(.., reason)| *reason == MountReason::Toolchain)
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
            let holds_it =
                |root: &Root| root.contents < Contents::Installed && real.starts_with(&root.path);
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
