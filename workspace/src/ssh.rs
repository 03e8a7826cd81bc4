//! What ssh needs inside: an agent, the known hosts, and a system config that it accepts.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use common::paths::{self, Resolved};
use launcher::{Access, MountKind};
use nix::unistd::Uid;
use policy::{Policy, Project};

use crate::view::{MountReason, View};
use crate::warning::Warning;

const SYSTEM_CONFIG: &str = "/etc/ssh/ssh_config";
/// Where the agent of `[ssh]` is inside.
const FILTERING_AGENT: &str = "/.sandbox/ssh-agent";

/// The real path of the user's own SSH agent, if the sandbox is granted its socket.
fn granted_agent(view: &View) -> Option<PathBuf> {
    let real = paths::resolve(&policy::system::ssh_agent()?).ok()?.real;
    matches!(view.mount_of(&real), Some((_, MountKind::Socket(_), _))).then_some(real)
}

/// The path inside of the agent that ssh is to use, if there is one.
pub fn agent_inside(view: &View) -> Option<PathBuf> {
    view.ssh_agent.as_ref().map(|_| FILTERING_AGENT.into()).or_else(|| granted_agent(view))
}

pub(crate) fn add(view: &mut View, project: &Project, policy: &Policy) -> io::Result<()> {
    if policy.ssh.is_some() && policy::system::ssh_agent().is_none() {
        view.warnings.push(Warning::NoSshAgent);
    } else if policy.ssh.is_some() {
        let socket = project.state.live_runs().join(format!(".ssh-{}", common::new_id()?));
        view.add(
            Resolved::direct(FILTERING_AGENT),
            MountKind::Socket(socket.clone()),
            MountReason::Ssh,
        );
        view.ssh_agent = Some(socket);
    }
    let allows_ssh = policy.network.allow.iter().any(|rule| rule.pattern().has_port(22));
    if allows_ssh || agent_inside(view).is_some() {
        let known_hosts = project.state.home.join(".ssh/known_hosts");
        view.grant_implicitly(project, &known_hosts, MountReason::Ssh);
    }
    // With `IdentitiesOnly`, ssh offers an agent's key only if it finds that key's public file.
    if view.ssh_agent.is_some() {
        let files = paths::entries(project.state.home.join(".ssh"));
        for path in files.filter(|path| is_public_key(path)) {
            view.grant_implicitly(project, &path, MountReason::Ssh);
        }
    }
    if !Uid::effective().is_root() {
        copy_included_configs(view, policy);
    }
    Ok(())
}

/// Inside, root's files appear to belong to nobody, and ssh refuses to include a config that a
/// stranger owns. So each included file is replaced with a generated copy.
fn copy_included_configs(view: &mut View, policy: &Policy) {
    let mut included = BTreeMap::new();
    find_included(&fs::read_to_string(SYSTEM_CONFIG).unwrap_or_default(), &mut included);
    for (index, (real, text)) in included.into_iter().enumerate() {
        let is_hidden = policy.hide.iter().any(|rule| rule.hides(&real));
        if view.access(&real) == Some(Access::Read) && !is_hidden {
            let name = format!("ssh-{index}");
            view.generated_files.insert(name.clone(), text);
            view.replaced.push((real, name));
        }
    }
}

/// Collects the text of each world-readable file that `config` includes, directly or not.
fn find_included(config: &str, found: &mut BTreeMap<PathBuf, String>) {
    let lines = config.lines().filter_map(|line| line.trim().split_once([' ', '\t', '=']));
    let lists = lines.filter(|(key, _)| key.eq_ignore_ascii_case("include"));
    for path in lists.flat_map(|(_, list)| list.split_whitespace()).flat_map(expand) {
        if let Ok(real) = path.canonicalize()
            && !found.contains_key(&real)
            && real.metadata().is_ok_and(|file| file.is_file() && file.mode() & 0o004 != 0)
            && let Ok(text) = fs::read_to_string(&real)
        {
            found.insert(real, text.clone());
            find_included(&text, found);
        }
    }
}

/// The files that an argument of `Include` names. Its last name may have one `*`.
fn expand(argument: &str) -> Vec<PathBuf> {
    let pattern = Path::new(SYSTEM_CONFIG).with_file_name(argument.trim_matches('"'));
    let wanted = pattern.file_name().unwrap_or_default().to_string_lossy();
    let matches = |name: &str| match wanted.split_once('*') {
        Some((start, end)) => name.starts_with(start) && name.ends_with(end),
        None => name == wanted,
    };
    let entries = pattern.parent().into_iter().flat_map(paths::entries);
    entries
        .filter(|path| path.file_name().and_then(|name| name.to_str()).is_some_and(matches))
        .collect()
}

fn is_public_key(path: &Path) -> bool {
    let starts = [&b"ssh-"[..], b"ecdsa-", b"sk-"];
    path.extension().is_some_and(|extension| extension == "pub")
        && paths::read(path, 1).is_ok_and(|text| starts.iter().any(|start| text.starts_with(start)))
}
