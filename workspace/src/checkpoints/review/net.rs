//! Adds a series of changes up to one change for each path.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::checkpoints::entry::{Author, Change, Entry, Node};
use crate::checkpoints::error::Result;
use crate::checkpoints::git_paths::{is_equivalent, repository_above};
use crate::checkpoints::merge::{Merged, merge};
use crate::checkpoints::paths::is_linked;
use crate::checkpoints::store::Store;

pub type NetChanges = BTreeMap<PathBuf, Net>;

#[derive(Clone)]
pub struct Net {
    /// What the entry would be without the changes that count.
    pub old: Option<Entry>,
    pub new: Option<Entry>,
    /// Whether `old` still has an earlier change of the command's, because an edit from outside builds on it.
    pub is_partial: bool,
}

impl Net {
    pub fn new(old: Option<Entry>, new: Option<Entry>) -> Self {
        Self { old, new, is_partial: false }
    }
}

/// Adds up the command's changes. Those from outside count too at each path for which `counts_outside` holds.
pub fn net<'a>(
    store: &Store,
    changes: impl Iterator<Item = &'a Change>,
    mut counts_outside: impl FnMut(&Path) -> bool,
) -> Result<NetChanges> {
    // A new chain begins wherever a change that does not count has come between two that do.
    let mut chains = BTreeMap::<&PathBuf, Vec<Net>>::new();
    for Change { path, old, new, author } in changes {
        let counts_outside = counts_outside(path);
        let counts = *author == Author::Command || *author == Author::Outside && counts_outside;
        let is_new_form = *author == Author::Nobody && new.as_ref().is_some_and(Entry::is_file);
        let last = chains
            .get_mut(path)
            .and_then(|chains| chains.last_mut())
            .filter(|_| counts || is_new_form);
        match last {
            Some(last)
                if counts && counts_outside
                    || is_equivalent(store, path, last.new.as_ref(), old.as_ref())? =>
            {
                last.new = new.clone();
            }
            _ if counts => chains.entry(path).or_default().push(Net::new(old.clone(), new.clone())),
            _ => {}
        }
    }
    let mut all = NetChanges::new();
    for (path, mut chains) in chains {
        let Some(mut net) = chains.pop() else { continue };
        for earlier in chains.into_iter().rev() {
            match merge(store, path, [&earlier.new, &earlier.old, &net.old].map(Option::as_ref))? {
                Merged::Unneeded => {}
                Merged::Direct => net.old = earlier.old,
                Merged::Combined(entry) => net.old = Some(entry),
                Merged::Marked(_) | Merged::Conflict => {
                    net.is_partial = true;
                    break;
                }
            }
        }
        if net.is_partial || !is_equivalent(store, path, net.old.as_ref(), net.new.as_ref())? {
            all.insert(path.clone(), net);
        }
    }
    Ok(all)
}

/// The files that were changed from outside. A repository's own directory counts as one. A linked
/// worktree's is left out, since other checkouts change it all the time.
pub fn changed_outside<'a>(changes: impl Iterator<Item = &'a Change>) -> Vec<PathBuf> {
    let is_file = |entry: &Entry| matches!(entry.node, Node::File { .. } | Node::Link(_));
    let outside = changes.filter(|change| {
        change.author == Author::Outside
            && !is_linked(&change.path)
            && [&change.old, &change.new].into_iter().flatten().any(is_file)
    });
    let mut paths = Vec::from_iter(
        outside.map(|change| repository_above(&change.path).unwrap_or(change.path.clone())),
    );
    paths.sort();
    paths.dedup();
    paths
}
