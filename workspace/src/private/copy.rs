//! A copy of a file or a directory that follows the host's changes, and keeps the command's.
//!
//! As in a merge, there are three versions. The *base* is what the host had when the copy last
//! followed it. An entry that differs from the base in the copy is a change of the command's.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use nix::fcntl::OFlag;
use nix::sys::stat::{Mode, mkdirat};

use super::lines;
use super::nodes::{self, Node, Nodes};
use super::saved::{Change, Record};
use crate::git::merge;
use crate::tree::Handle;

/// A file or a directory in the sandbox's memory, which is mounted over the host's.
pub(crate) struct PrivateCopy {
    pub handle: Handle,
    /// Its name in the directory of copies.
    pub name: String,
    record: Record,
    /// The digest of each entry of the base.
    base: BTreeMap<PathBuf, String>,
    /// For a file, the text of the base.
    base_text: Vec<u8>,
    /// A git config is merged setting by setting, and any other file line by line.
    is_git_config: bool,
    /// Whether a change of the host's has replaced one of the command's.
    pub has_lost_changes: bool,
    /// The digests of the changes that are in the record.
    saved: BTreeMap<PathBuf, Option<String>>,
    /// For a file with changes, the copy as it was at that time.
    saved_file: Option<Node>,
}

/// Whose version an entry gets if both sides have changed it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Conflicts {
    HostWins,
    CommandWins,
}

impl PrivateCopy {
    /// Makes a copy of `host` in the directory `copies`, with the changes that `record` has kept.
    pub fn new(
        copies: &Handle,
        name: String,
        host: &Nodes,
        is_git_config: bool,
        record: Record,
    ) -> io::Result<Self> {
        match nodes::file_bytes(host) {
            Some(_) => drop(copies.create(&name, OFlag::O_RDONLY)?),
            None => mkdirat(copies, &*name, Mode::from_bits_truncate(0o755))?,
        }
        let (handle, saved) = (copies.find(&name)?, record.load());
        host.iter().try_for_each(|(path, node)| nodes::write(&handle, path, Some(node)))?;

        // Start from the versions at the time of saving, and follow the host from there.
        let mut base = digests(host);
        for (path, change) in &saved.changes {
            let _ = nodes::write(&handle, path, change.node.as_ref());
            match &change.base {
                Some(digest) => base.insert(path.clone(), digest.clone()),
                None => base.remove(path),
            };
        }
        let mut copy = Self {
            handle,
            name,
            record,
            base,
            base_text: saved.base_text,
            is_git_config,
            has_lost_changes: false,
            saved: BTreeMap::new(),
            saved_file: None,
        };
        copy.follow(host, Conflicts::HostWins)?;
        if !saved.changes.is_empty() {
            let mut changes = copy.changes().unwrap_or_default();
            copy.saved = change_digests(&changes);
            copy.saved_file = changes.remove(Path::new("")).and_then(|change| change.node);
            // A change that the host's has replaced must not come back later.
            if copy.saved != change_digests(&saved.changes) {
                let _ = copy.record.save(copy.changes()?, copy.base_text.clone());
            }
        }
        Ok(copy)
    }

    /// Takes over what the host has changed since the base, and makes `host` the new base. Returns
    /// whether there was anything to take over.
    pub fn follow(&mut self, host: &Nodes, conflicts: Conflicts) -> io::Result<bool> {
        let new_base = digests(host);
        let paths = BTreeSet::from_iter(self.base.keys().chain(new_base.keys()).cloned());
        let changed =
            Vec::from_iter(paths.into_iter().filter(|p| self.base.get(p) != new_base.get(p)));
        let ours = if changed.is_empty() { None } else { nodes::read(&self.handle).ok() };
        for path in &changed {
            let our_node = ours.as_ref().and_then(|ours| ours.get(path));
            let is_conflict =
                ours.is_some() && our_node.map(Node::digest).as_ref() != self.base.get(path);
            if is_conflict && conflicts == Conflicts::CommandWins {
                // The old base stays, so that this goes on counting as the command's change.
                return Ok(false);
            }
            let is_same = our_node == host.get(path);
            let merged = (is_conflict && !is_same)
                .then(|| self.merge(path, our_node, host.get(path)))
                .flatten();
            let written = nodes::write(&self.handle, path, merged.as_ref().or(host.get(path)));
            // Within a directory, the command may have removed the entry's parent.
            if path == Path::new("") {
                written?;
            }
        }
        self.rebase(host);
        Ok(!changed.is_empty())
    }

    /// Makes `host` the base, and leaves the copy as it is.
    pub fn rebase(&mut self, host: &Nodes) {
        self.base = digests(host);
        self.base_text = nodes::file_bytes(host).unwrap_or_default().into();
    }

    /// For a git config, the text of the base.
    pub fn base_config(&self) -> Option<&[u8]> {
        self.is_git_config.then_some(&self.base_text)
    }

    /// The relative paths that the command has added, changed or removed.
    pub fn changed_paths(&self) -> io::Result<Vec<PathBuf>> {
        Ok(self.changes()?.into_keys().collect())
    }

    /// Whether the copy is known to have no change of the command's.
    pub fn is_unchanged(&self) -> bool {
        self.changes().is_ok_and(|changes| changes.is_empty())
    }

    /// Keeps the command's changes for later runs. Returns whether there were new ones.
    pub fn save(&mut self) -> io::Result<bool> {
        let changes = self.changes()?;
        let digests = change_digests(&changes);
        if digests == self.saved {
            return Ok(false);
        }
        let _lock = self.record.lock()?;
        let new_file = changes.get(Path::new("")).and_then(|change| change.node.clone());
        self.record.save(self.with_other_runs(changes), self.base_text.clone())?;
        self.saved_file = new_file;
        self.saved = digests;
        Ok(true)
    }

    /// Deletes the changes that earlier runs have kept.
    pub fn forget(&self) -> io::Result<()> {
        self.record.delete()
    }

    /// Adds what other runs have saved since this copy last read or wrote the record.
    fn with_other_runs(&self, mut ours: BTreeMap<PathBuf, Change>) -> BTreeMap<PathBuf, Change> {
        let (recorded, our_digests) = (self.record.load().changes, change_digests(&ours));
        for (path, theirs) in recorded {
            let before = self.saved.get(&path);
            if before == Some(&theirs.node.as_ref().map(Node::digest)) {
                continue;
            } else if before == our_digests.get(&path) {
                ours.insert(path, theirs);
            } else if let Some(Node::File { bytes: their_text, mode }) = &theirs.node
                && path == Path::new("")
            {
                let base =
                    self.saved_file.as_ref().and_then(Node::bytes).unwrap_or(&self.base_text);
                let our_text = ours.get(&path).and_then(|ours| ours.node.as_ref()?.bytes());
                if let Some((bytes, _)) =
                    self.merge_texts(base, their_text, our_text.unwrap_or(&self.base_text))
                {
                    let (base, node) =
                        (self.base.get(&path).cloned(), Some(Node::File { bytes, mode: *mode }));
                    ours.insert(path, Change { base, node });
                }
            }
        }
        ours
    }

    fn changes(&self) -> io::Result<BTreeMap<PathBuf, Change>> {
        let mut ours = nodes::read(&self.handle)?;
        let paths = BTreeSet::from_iter(self.base.keys().chain(ours.keys()).cloned());
        let change = |path: PathBuf| {
            let (base, node) = (self.base.get(&path).cloned(), ours.remove(&path));
            (node.as_ref().map(Node::digest) != base).then_some((path, Change { base, node }))
        };
        Ok(paths.into_iter().filter_map(change).collect())
    }

    /// For an entry that both sides have changed. `None` means that the host's version is taken.
    fn merge(&mut self, path: &Path, ours: Option<&Node>, host: Option<&Node>) -> Option<Node> {
        let merged = match (ours.and_then(Node::bytes), host) {
            (Some(ours), Some(Node::File { bytes, mode })) if path == Path::new("") => {
                self.merge_texts(&self.base_text, ours, bytes).map(|merged| (merged, *mode))
            }
            _ => None,
        };
        self.has_lost_changes |= !matches!(merged, Some(((_, true), _)));
        merged.map(|((bytes, _), mode)| Node::File { bytes, mode })
    }

    /// Also says whether all the changes in `weaker` were kept.
    fn merge_texts(&self, base: &[u8], weaker: &[u8], stronger: &[u8]) -> Option<(Vec<u8>, bool)> {
        match self.is_git_config {
            true => merge::merge(base, weaker, stronger),
            // An empty base stands for a file that is nothing but a key, whose lines cannot be mixed.
            false if base.is_empty() || [weaker, stronger].iter().any(|text| text.contains(&0)) => {
                None
            }
            false => Some(lines::merge(base, weaker, stronger)),
        }
    }
}

fn digests(nodes: &Nodes) -> BTreeMap<PathBuf, String> {
    nodes.iter().map(|(path, node)| (path.clone(), node.digest())).collect()
}

fn change_digests(changes: &BTreeMap<PathBuf, Change>) -> BTreeMap<PathBuf, Option<String>> {
    let digest = |change: &Change| change.node.as_ref().map(Node::digest);
    changes.iter().map(|(path, change)| (path.clone(), digest(change))).collect()
}
