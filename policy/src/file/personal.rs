//! The ways in which the personal policy differs from a file that the project's policy extends.

use std::collections::BTreeMap;
use std::mem;
use std::path::PathBuf;

use crate::mcp::Connection;
use crate::model::{PersonalFiles, Policy};
use crate::origin::Located;
use crate::project::Project;

/// Call this when `policy` has the personal policy `file`, and nothing else yet.
pub fn complete(policy: &mut Policy, project: &Project, file: PathBuf) {
    policy.personal = Some(PersonalFiles { file, files: mem::take(&mut policy.files) });
    policy.personal_unhide_count = policy.unhide.len();
    // The same file serves on each of the user's machines, and not all have every path.
    let is_missing = |grant: &mut Located<PathBuf>| grant.value.try_exists().is_ok_and(|is| !is);
    for grants in [&mut policy.read, &mut policy.write, &mut policy.sockets, &mut policy.devices] {
        policy.missing_grants.extend(grants.extract_if(.., is_missing));
    }
    // A project that all others may read is still writable for its own runs.
    if let Some(workspace) = &project.workspace {
        policy.read.retain(|grant| grant.value.canonicalize().ok().as_ref() != Some(workspace));
    }
}

/// Adds the personal policy's MCP servers to the project's.
///
/// A project's server replaces one of the same name whole, since a merged table would send the user's
/// secret to the project's URL. The secrets of a replaced server go too, or the command would get them.
pub fn add_servers(policy: &mut Policy, personal: BTreeMap<String, Connection>) {
    let (replaced, kept): (Vec<_>, Vec<_>) =
        personal.into_iter().partition(|(name, _)| policy.mcp.contains_key(name));
    policy.mcp.extend(kept);
    for Located { value: name, .. } in replaced.iter().flat_map(|(_, server)| &server.secrets) {
        let is_personal =
            policy.secrets.get(name).is_some_and(|secret| secret.source.origin.is_personal());
        if is_personal && !policy.withholds(name) {
            policy.secrets.remove(name);
        }
    }
}

/// Drops each `write` of the personal policy for a path that the project or a flag makes read-only, and each
/// of its `localhost:PORT` rules for a port that the run publishes.
pub fn yield_to_project(policy: &mut Policy) {
    let published = policy.network.publish.clone();
    policy.remove_allow_rules(|rule, origin| {
        origin.is_personal()
            && rule.pattern().localhost_port().is_some_and(|port| published.contains(&port))
    });
    let Policy { read, write, .. } = policy;
    let real = |grant: &Located<PathBuf>| grant.value.canonicalize().ok();
    write.retain(|grant| {
        let mut of_project = read.iter().filter(|other| !other.origin.is_personal());
        !grant.origin.is_personal() || !of_project.any(|other| real(other) == real(grant))
    });
}
