//! Carries the trust in a policy to the other worktrees of its repository.
//!
//! The same bytes are not enough. They must grant the same there, and no sandbox may gain a wider
//! policy by copying them into its own workspace.

use std::path::{Path, PathBuf};

use common::{POLICY_FILE, paths};

use super::record::Record;
use crate::model::{Files, NamedPath, Policy};
use crate::project::Project;
use crate::worktree;

/// Two checkouts of one repository.
struct Checkouts<'a> {
    project: &'a Project,
    /// The workspace, whose policy is not trusted.
    here: &'a Path,
    /// The checkout whose trust may carry.
    there: &'a Path,
}

/// The worktree whose trusted policy is the same as `policy`, which is the workspace's. `own` is the
/// workspace's record.
pub fn source(project: &Project, policy: &Policy, own: &Record) -> Option<PathBuf> {
    let (state, here) = (&project.state, project.workspace.as_deref()?);
    let file = policy.file.as_deref()?;
    // Only a sandbox in the other checkout may have had this one's policy in reach, as it does when this
    // worktree lies inside that checkout. It gains nothing by copying the policy that it had.
    let policy_file = here.join(POLICY_FILE);
    let may_take_from = |there: &Path| {
        let mut written =
            policy_file.ancestors().filter_map(|above| state.writable_ancestor(above));
        // A policy that the user has trusted in this very worktree is never replaced by another's.
        own.carried_from.as_deref().map_or(own.files.is_empty(), |followed| followed == there)
            && written.all(|written| written == there)
    };
    worktree::siblings(project, here).into_iter().find(|there| {
        let checkouts = Checkouts { project, here, there };
        file.starts_with(here)
            && may_take_from(there)
            && Record::read(state, &there.join(POLICY_FILE))
                .is_ok_and(|record| record.files == checkouts.moved_files(&policy.files))
            && checkouts.mean_the_same(policy)
    })
}

impl Checkouts<'_> {
    /// The counterpart of a real path in the other checkout. A path outside stays as it is.
    fn moved(&self, path: &Path) -> PathBuf {
        path.strip_prefix(self.here).map_or(path.into(), |rest| self.there.join(rest))
    }

    fn moved_files(&self, files: &Files) -> Files {
        files.iter().map(|(path, bytes)| (self.moved(path), bytes.clone())).collect()
    }

    /// Whether each path of the policy leads to the same file from both checkouts, or to the same part
    /// of each.
    fn mean_the_same(&self, policy: &Policy) -> bool {
        let mut protects_its_own = !policy.hide.is_empty();
        for NamedPath { base, text } in &policy.named_paths {
            let from = |base: &Path| {
                paths::resolve(&self.project.absolute(text, base)).ok().map(|path| path.real)
            };
            let (Some(from_here), Some(from_there)) = (from(base), from(&self.moved(base))) else {
                return false;
            };
            let expected = match from_there.strip_prefix(self.there) {
                Ok(rest) => self.here.join(rest),
                Err(_) => from_there.clone(),
            };
            if from_here != expected {
                return false;
            }
            protects_its_own |= from_here != from_there;
        }
        // From here, a grant would show the other checkout with none of its files hidden or read-only.
        let of_servers = policy.mcp.values().flat_map(|server| &server.read);
        let mut grants = policy.read.iter().chain(&policy.write).chain(of_servers);
        !protects_its_own
            || !grants.any(|grant| {
                paths::resolve(&grant.value).is_ok_and(|grant| self.there.starts_with(grant.real))
            })
    }
}
