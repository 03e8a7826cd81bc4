//! Finds the programs that will be missing from a directory of `PATH` that a sandbox could have written.
//!
//! Its links are followed only through what the sandbox sees. Looking further would tell the command
//! about the host's files.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use common::paths;
use launcher::MountKind;
use policy::{Policy, Project};

use super::findings::{Cause, Missing};
use super::layout::prefix_of;
use super::script;
use crate::view::{MountReason, View};
use crate::warning::Warning;

const MAX_LINKS: usize = 40;
const MAX_ENTRIES: usize = 2000;

/// Where a path leads inside.
enum Destination {
    /// To this path of the host's.
    Host(PathBuf),
    /// To this path, which the sandbox does not have.
    Outside(PathBuf),
    /// To the sandbox's own files, or nowhere, as on the host.
    Elsewhere,
}

pub fn missing_programs(view: &mut View, project: &Project, written: &Path) -> Vec<Missing> {
    let entries =
        |real: &Path| fs::read_dir(real).into_iter().flatten().flatten().take(MAX_ENTRIES);
    match follow(view, written) {
        Destination::Elsewhere => Vec::new(),
        Destination::Host(real) => {
            let links = entries(&real)
                .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()));
            // The links in `node_modules/.bin` are many, and lead to the packages beside it.
            let links = links.filter(|entry| {
                !real.ends_with("node_modules/.bin")
                    || !fs::read_link(entry.path()).is_ok_and(|text| leads_next_door(&text))
            });
            let missing = |name: OsString| {
                let Destination::Outside(target) = follow(view, &written.join(&name)) else {
                    return None;
                };
                let path = target.parent().and_then(prefix_of).unwrap_or(&target).into();
                Some(Missing { name, cause: Cause::LinkLeadsOut, path })
            };
            links.map(|entry| entry.file_name()).filter_map(missing).collect()
        }
        Destination::Outside(_) => {
            let Ok(resolved) = paths::resolve(written) else { return Vec::new() };
            // A planted link could lead to any directory, whose names are not the command's business.
            if project.resolve(written, &view.writable).is_err() {
                view.warnings.push(Warning::LinkMayBePlanted {
                    path: written.into(),
                    target: resolved.real,
                });
                return Vec::new();
            }
            let programs = entries(&resolved.real)
                .filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_dir()));
            let missing = |name| Missing { name, cause: Cause::Writable, path: written.into() };
            programs.map(|entry| missing(entry.file_name())).collect()
        }
    }
}

/// Whether the policy, or the workspace, shows what a scan has refused.
pub fn is_granted(view: &View, policy: &Policy, Missing { cause, path, .. }: &Missing) -> bool {
    let is_named = || {
        matches!(view.mount_of(path), Some((_, MountKind::Host(_), reason)) if *reason != MountReason::Toolchain)
            || policy.unhide.iter().any(|pattern| pattern.covers(path))
    };
    match cause {
        Cause::Snap => false,
        Cause::MayHoldToken => is_named(),
        _ => matches!(follow(view, path), Destination::Host(_)),
    }
}

fn leads_next_door(text: &Path) -> bool {
    text.strip_prefix("..").is_ok_and(|rest| !rest.iter().any(|name| name == ".."))
}

fn follow(view: &View, path: &Path) -> Destination {
    let last_name_first = |path: &Path| Vec::from_iter(path.iter().rev().map(OsString::from));
    let (mut names, mut current, mut links) = (last_name_first(path), PathBuf::from("/"), 0);
    while let Some(name) = names.pop() {
        if name == ".." {
            current.pop();
            continue;
        }
        let next = current.join(name);
        let text = match (view.mounts.get(&next), view.host_path(&next)) {
            (Some((MountKind::Link(text), _)), _) => Some(text.clone()),
            (_, Some(on_host)) if !paths::exists(&on_host) => return Destination::Elsewhere,
            (_, Some(on_host)) => fs::read_link(on_host).ok(),
            _ if view.mounts_under(&next).next().is_some() => None,
            _ => {
                let whole = next
                    .iter()
                    .chain(names.iter().rev().map(OsString::as_os_str))
                    .collect::<PathBuf>();
                return if is_in_private_home(view, &whole) {
                    Destination::Elsewhere
                } else {
                    Destination::Outside(whole)
                };
            }
        };
        match text {
            Some(_) if links == MAX_LINKS => return Destination::Elsewhere,
            Some(text) => {
                links += 1;
                names.extend(last_name_first(&text));
            }
            None => current = next,
        }
    }
    view.host_path(&current).map_or(Destination::Outside(current), Destination::Host)
}

/// Whether an earlier run has installed a program of its own at this path inside.
fn is_in_private_home(view: &View, path: &Path) -> bool {
    view.in_private_home(path).is_some_and(|on_host| script::is_program(&on_host))
}
