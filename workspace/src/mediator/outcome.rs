//! The end of a run: saves what later runs need, and says what the user should know.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use launcher::Unprivileged;
use nix::fcntl::OFlag;
use nix::unistd::{UnlinkatFlags, unlinkat};
use secrets::keyfile::Kind;

use super::files::{Files, Role, Source, StandIn};
use super::notice::FileNotice;
use crate::git::merge;
use crate::key_files::{Classifier, MAX_BYTES, known};
use crate::tree::Identity;

/// What the mediator has done in a run.
#[derive(Default)]
pub struct Outcome {
    /// The files whose keys were masked, as far as the run has come across them.
    pub masked: Vec<PathBuf>,
    /// What the command has changed in its private view only.
    pub changes: Vec<PrivateChange>,
    /// What else was different from outside.
    pub notices: Vec<FileNotice>,
    /// The `.git` and `commondir` files that would lead git on the host to a config of the command's.
    pub unsafe_pointers: Vec<PathBuf>,
    /// The files and directories in which git on the host finds nothing of the command's.
    protected: BTreeSet<PathBuf>,
}

/// A change that has not reached the host's file.
pub struct PrivateChange {
    /// The real path of the host's file.
    pub path: PathBuf,
    /// What the command has done.
    pub kind: ChangeKind,
}

/// What the command has done to a file in its private view.
pub enum ChangeKind {
    /// It has written the file.
    Written,
    /// It has staged, committed or checked out another version, so the host's file is behind git's.
    ChangedInGit,
    /// It has removed the file.
    Removed,
    /// It has changed these settings of a git config.
    Settings(Vec<String>),
}

impl Outcome {
    /// Whether git on the host can safely use the file at `path`, whatever the command has written there.
    pub fn has_protected(&self, path: &Path) -> bool {
        path.ancestors().any(|path| self.protected.contains(path))
    }
}

impl StandIn {
    fn notice(&self, classifier: &Classifier) -> Option<FileNotice> {
        let is_dotenv = self.role.kind().is_some_and(Kind::is_dotenv);
        let is_empty = || {
            let is_masked_whole = |kind| classifier.is_masked_whole(&self.path, kind, &self.real);
            self.copy.is_unchanged() && self.role.kind().is_some_and(is_masked_whole)
        };
        let is_editors_copy = || {
            self.path.extension().is_some_and(|ending| ending.as_encoded_bytes().starts_with(b"sw"))
        };
        match self.source {
            Source::Committed => Some(FileNotice::EditsHidden(self.path.clone())),
            Source::Masked if is_dotenv && is_empty() && !is_editors_copy() => {
                Some(FileNotice::Emptied(self.path.clone()))
            }
            Source::Masked if !is_dotenv && self.was_read && is_empty() => {
                Some(FileNotice::KeyWasRead(self.path.clone()))
            }
            _ => None,
        }
    }
}

impl Files {
    pub(super) fn finish(&mut self) -> Outcome {
        let _unprivileged = Unprivileged::enter();
        self.finish_writes(true);
        self.is_finished = true;
        if let Some(inotify) = self.watches.inotify.take() {
            crate::inotify::close_without_waiting(inotify);
        }
        let mut changes = BTreeMap::new();
        for id in Vec::from_iter(self.stand_ins.keys().copied()) {
            let Some(path) = self.stand_ins[&id].real.current_path() else { continue };
            if self.removed.contains_key(&id) {
                changes.insert(path, ChangeKind::Removed);
            } else if self.stand_ins[&id].copy.is_unchanged() {
                self.note_path(id, &path);
                self.save(id);
                if self.stand_ins[&id].object != self.stand_ins[&id].hosts_object {
                    changes.insert(path, ChangeKind::ChangedInGit);
                }
            } else if self.refresh(id, &path).is_ok() {
                self.carry_if_unlocked(id, &path);
                self.save(id);
                changes.extend(self.describe_changes(id, &path));
            }
        }
        self.save_known();
        let mut notices = BTreeSet::from_iter(std::mem::take(&mut self.notices));
        notices.extend(
            self.stand_in_paths
                .values()
                .filter_map(|id| self.stand_ins.get(id)?.notice(&self.classifier)),
        );
        let overridden = self.stand_ins.values().filter(|stand_in| stand_in.copy.has_lost_changes);
        notices.extend(overridden.map(|stand_in| FileNotice::Overridden(stand_in.path.clone())));
        notices.extend(self.worktrees_only_inside().map(FileNotice::WorktreeOnlyInside));
        let (unsafe_pointers, safe_pointers) = self.check_pointers();
        let of_git = self.stand_ins.values().filter(|stand_in| stand_in.role.is_git());
        let of_git = of_git.filter_map(|stand_in| stand_in.real.current_path());
        let safe_pointers = safe_pointers.into_iter().filter(|path| !path.is_dir());
        Outcome {
            masked: self.masked_files(),
            changes: changes.into_iter().map(|(path, kind)| PrivateChange { path, kind }).collect(),
            notices: notices.into_iter().collect(),
            unsafe_pointers,
            protected: of_git.chain(safe_pointers).collect(),
        }
    }

    fn masked_files(&self) -> Vec<PathBuf> {
        let is_masked =
            |id| self.stand_ins.get(id).is_some_and(|stand_in| stand_in.source != Source::Real);
        self.stand_in_paths
            .iter()
            .filter(|(_, id)| is_masked(*id))
            .map(|(path, _)| path.clone())
            .collect()
    }

    pub(super) fn load_known(&mut self) {
        let mut known = known::read(&self.view.private_files);
        known.retain(|path, judged_as| {
            self.scope.root_of(path).is_some() && (path != judged_as || self.tree.may_have(path))
        });
        known.iter().for_each(|(path, judged_as)| self.remember(path, judged_as));
    }

    /// A failure is ignored: the next run then masks the files when it comes across them.
    pub(super) fn save_known(&self) {
        let before = known::read(&self.view.private_files);
        // An undo can put a key file back at a path that it had for a while.
        let may_return =
            |path: &PathBuf, judged_as: &PathBuf| path != judged_as && !common::paths::exists(path);
        let mut known = before.clone();
        // Another run of the project may have other grants, and an apply may have added paths meanwhile.
        known.retain(|path, judged_as| match self.scope.root_of(path) {
            Some(_) => path != judged_as && !self.known.contains_key(path),
            None => common::paths::exists(path),
        });
        // The file of a directory that is being renamed is at neither path for certain.
        let is_kept = |path, judged_as| {
            !self.is_finished
                || self.stand_in_paths.contains_key(path)
                || may_return(path, judged_as)
        };
        let of_this_run = self.known.iter().filter(|(path, as_)| {
            is_kept(*path, *as_) && path.to_str().and(as_.to_str()).is_some()
        });
        known.extend(of_this_run.map(|(path, judged_as)| (path.clone(), judged_as.clone())));
        if known != before {
            let _ = known::write(&self.view.private_files, &known);
        }
    }

    /// For a config that the command has written without git, and so without the lock.
    fn carry_if_unlocked(&mut self, id: Identity, path: &Path) {
        let lock = path.with_added_extension("lock");
        if self.stand_ins[&id].role == Role::Config
            && let Ok((directory, name)) = self.tree.parent(&lock)
            && directory.create(name, OFlag::O_RDONLY).is_ok()
        {
            let _ = self.carry_to_host(id);
            let _ = unlinkat(directory, name, UnlinkatFlags::NoRemoveDir);
        }
    }

    /// Changes that an earlier run has made and reported are not reported again.
    fn describe_changes(&self, id: Identity, path: &Path) -> Vec<(PathBuf, ChangeKind)> {
        let Some(copy) =
            self.stand_ins.get(&id).filter(|_| self.changed.contains(path)).map(|s| &s.copy)
        else {
            return Vec::new();
        };
        let ours = copy.handle.read(MAX_BYTES).unwrap_or_default();
        if let Some(names) = copy.base_config().and_then(|base| merge::changed_names(base, &ours)) {
            return Vec::from_iter(
                (!names.is_empty()).then(|| (path.into(), ChangeKind::Settings(names))),
            );
        }
        let describe = |inner: PathBuf| match inner.as_os_str().is_empty() {
            true => Some((path.into(), ChangeKind::Written)),
            false => match copy.handle.find(&inner) {
                Ok(entry) => {
                    (!entry.metadata.is_dir()).then(|| (path.join(inner), ChangeKind::Written))
                }
                Err(_) => Some((path.join(inner), ChangeKind::Removed)),
            },
        };
        copy.changed_paths()
            .unwrap_or(vec![PathBuf::new()])
            .into_iter()
            .filter_map(describe)
            .collect()
    }
}
