//! Undoes changes to branches, tags and stashes by what they mean, if git's files cannot simply go back.
//!
//! A reference is a file of its own or a line in `packed-refs`, and git moves it between the two at will.
//! So a file can have changed although the reference has not, and `packed-refs` holds everybody's work.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::plan::{Conflict, OnConflict};
use super::planner::Planner;
use crate::checkpoints::checkouts::{Checkout, Checkouts};
use crate::checkpoints::entry::Entry;
use crate::checkpoints::error::Result;
use crate::checkpoints::git_paths::split_reference;
use crate::checkpoints::merge::text_of;
use crate::checkpoints::references::{self, PACKED, References, target_of};
use crate::checkpoints::review::{Net, NetChanges};
use crate::checkpoints::stash;

/// Undoes the changes to one repository's references.
struct Reverser<'a, 'p> {
    planner: &'a mut Planner<'p>,
    changes: &'a NetChanges,
    repository: &'a Path,
    checkouts: &'a [Checkout],
    /// When the changes began, in nanoseconds since 1970.
    start: i64,
    packed_now: References,
}

/// What a reference's value was before the changes, and after them.
struct Move {
    /// `None` if that cannot be told any more.
    before: Option<Option<String>>,
    after: Option<String>,
}

impl Planner<'_> {
    /// Call this after the wishes to take back `changes`, which began at `start`.
    pub fn settle_branches(
        &mut self,
        changes: &NetChanges,
        checkouts: &mut Checkouts,
        start: i64,
    ) -> Result<()> {
        let mut files = BTreeMap::<&Path, Vec<&PathBuf>>::new();
        for (path, Net { old, new, .. }) in changes {
            let repository = match split_reference(path) {
                Some((repository, name)) => references::is_valid_name(name).then_some(repository),
                None if path.ends_with(stash::LOG) => path.ancestors().nth(3),
                None => path.parent().filter(|_| path.ends_with(PACKED)),
            };
            let is_file = [old, new].into_iter().flatten().any(Entry::is_file);
            repository
                .filter(|_| is_file)
                .into_iter()
                .for_each(|key| files.entry(key).or_default().push(path));
        }
        for (repository, files) in files {
            if self.exists(&repository.join("HEAD")) && self.exists(&repository.join("objects")) {
                let packed = self.observe(&repository.join(PACKED), None)?;
                let (packed_now, checkouts) =
                    (references::packed(self.store, packed.as_ref())?, checkouts.of(repository));
                Reverser { planner: self, changes, repository, checkouts, start, packed_now }
                    .settle(&files, packed.as_ref())?;
            }
        }
        self.keep_heads_apart(checkouts, start)
    }

    /// No checkout goes back to a branch that another has switched to since.
    fn keep_heads_apart(&mut self, checkouts: &mut Checkouts, start: i64) -> Result<()> {
        for (path, action) in self.actions.iter().filter(|(path, _)| path.ends_with("HEAD")) {
            let text = references::loose(self.store, action.to.as_ref())?;
            let (Some(branch), Some(directory)) =
                (text.as_deref().and_then(target_of), path.parent())
            else {
                continue;
            };
            let worktrees = directory.parent().filter(|above| above.ends_with("worktrees"));
            let repository = worktrees.and_then(Path::parent).unwrap_or(directory);
            if checkouts.of(repository).iter().any(|other| self.has_taken(other, branch, start)) {
                self.conflicts.insert(repository.join(branch), Conflict::CheckedOut);
            }
        }
        Ok(())
    }

    /// Whether a checkout has switched to `branch` since `start`, and stays on it.
    fn has_taken(&self, checkout: &Checkout, branch: &Path, start: i64) -> bool {
        let head = checkout.directory.join("HEAD");
        checkout.branches.iter().any(|name| name == branch)
            && checkout.switched > start
            && !self.settled.contains(&head)
    }
}

impl Reverser<'_, '_> {
    /// `files` are the changed files that hold references, and `packed` is what `packed-refs` is now.
    fn settle(mut self, files: &[&PathBuf], packed: Option<&Entry>) -> Result<()> {
        let packed_path = self.repository.join(PACKED);
        let goes_back = |path: &PathBuf| {
            self.planner.settled.contains(path) && !self.planner.overwritten.contains(path)
        };
        let is_repacked =
            packed.is_some_and(|file| file.status.changed > self.start) && !goes_back(&packed_path);
        let files_go_back = !is_repacked && files.iter().all(|path| goes_back(path));
        let moves = self.moves(files, is_repacked)?;
        if !files_go_back {
            files.iter().for_each(|path| self.planner.forget(path));
        }

        let mut removed = BTreeSet::new();
        for (name, change) in moves.iter().filter(|(name, _)| *name != Path::new(stash::REFERENCE))
        {
            let (path, now) = (self.repository.join(name), self.value_now(name)?);
            if change
                .before
                .as_ref()
                .is_some_and(|before| *before == now || *before == change.after)
            {
                continue;
            }
            match (self.conflict(name, change, now.as_ref()), &change.before) {
                (Some(conflict), _) => _ = self.planner.conflicts.insert(path, conflict),
                (None, Some(before)) if !files_go_back => {
                    self.planner.set_reference(&path, before.as_deref())?;
                    self.planner.overwritten.extend((now != change.after).then_some(path));
                    removed.extend(before.is_none().then_some(&**name));
                }
                _ => {}
            }
        }
        if !files_go_back && !self.revert_stashes()? {
            removed.insert(stash::REFERENCE.as_ref());
        }
        removed.retain(|name| self.packed_now.contains_key(*name));
        match packed.filter(|_| !removed.is_empty()) {
            Some(file) => {
                let text = references::packed_without(self.planner.store, file, &removed)?;
                self.planner.set(&packed_path, &self.planner.store.put_file(text, file.mode)?)
            }
            None => Ok(()),
        }
    }

    /// Each reference that the changes may have moved.
    fn moves(&self, files: &[&PathBuf], is_repacked: bool) -> Result<BTreeMap<PathBuf, Move>> {
        let store = self.planner.store;
        // What `packed-refs` held before and after, if that is known.
        let packed = match self.changes.get(&self.repository.join(PACKED)) {
            Some(Net { old, new, .. }) => Some([
                references::packed(store, old.as_ref())?,
                references::packed(store, new.as_ref())?,
            ]),
            None => (!is_repacked).then(|| [self.packed_now.clone(), self.packed_now.clone()]),
        };
        let loose = files.iter().filter_map(|path| Some(split_reference(path)?.1));
        let in_packed = packed.iter().flat_map(|[old, new]| {
            old.keys().chain(new.keys()).filter(|name| old.get(*name) != new.get(*name))
        });
        let names = BTreeSet::from_iter(loose.chain(in_packed.map(|name| &**name)));
        let mut moves = BTreeMap::new();
        for name in names.into_iter().filter(|name| references::is_valid_name(name)) {
            let (file, log) = (
                self.changes.get(&self.repository.join(name)),
                self.changes.get(&self.repository.join("logs").join(name)),
            );
            let value = |file: Option<&Entry>, side: usize| -> Result<_> {
                Ok(references::loose(store, file)?
                    .or_else(|| packed.as_ref()?[side].get(name).cloned()))
            };
            let before = value(file.and_then(|file| file.old.as_ref()), 0)?;
            let after = value(file.and_then(|file| file.new.as_ref()), 1)?;
            let before = match before {
                None if packed.is_none() => self.unrecorded_value(name, log, after.as_ref())?,
                before => Some(before),
            };
            // git has only packed this one, just as somebody outside moved it.
            let is_only_packed = file.is_none()
                && log.is_none()
                && after.is_some()
                && self.value_now(name)? != after;
            moves.extend((!is_only_packed).then(|| (name.to_owned(), Move { before, after })));
        }
        Ok(moves)
    }

    /// What a reference was when it had no file of its own, and `packed-refs` has been rewritten since.
    fn unrecorded_value(
        &self,
        name: &Path,
        log: Option<&Net>,
        after: Option<&String>,
    ) -> Result<Option<Option<String>>> {
        let text = |file: &Option<Entry>| text_of(self.planner.store, file.as_ref());
        let logged = match log {
            Some(Net { old, new, .. }) => {
                let (old, new) = (text(old)?.unwrap_or_default(), text(new)?.unwrap_or_default());
                new.strip_prefix(&old[..]).and_then(references::first_value_in_log)
            }
            None => None,
        };
        // As long as the file is there, git has not packed it over the earlier value.
        let is_unpacked = self.planner.exists(&self.repository.join(name))
            && self.value_now(name)?.as_ref() == after;
        Ok(logged.or_else(|| is_unpacked.then(|| self.packed_now.get(name).cloned())))
    }

    /// Why a reference that is at `now` cannot go back.
    fn conflict(
        &self,
        name: &Path,
        Move { before, after }: &Move,
        now: Option<&String>,
    ) -> Option<Conflict> {
        let Some(before) = before else { return Some(Conflict::Repacked) };
        let has_moved_since = now != after.as_ref();
        let is_harmed = |checkout: &Checkout| match checkout.is_here {
            true => before.is_none() && self.planner.has_taken(checkout, name, self.start),
            false => {
                self.planner.has_taken(checkout, name, if has_moved_since { 0 } else { self.start })
            }
        };
        let is_partial = [name, PACKED.as_ref()].iter().any(|file| {
            self.changes.get(&self.repository.join(file)).is_some_and(|net| net.is_partial)
        });
        let may_overwrite =
            self.planner.is_exact || self.planner.on_conflict == OnConflict::Overwrite;
        match self.checkouts.iter().any(is_harmed) {
            true => Some(Conflict::CheckedOut),
            false => {
                ((has_moved_since || is_partial) && !may_overwrite).then_some(Conflict::Edited)
            }
        }
    }

    /// Takes away the stashes that were made, and brings back those that were dropped. All others stay.
    /// Returns false if that leaves none.
    fn revert_stashes(&mut self) -> Result<bool> {
        let Some(Net { old, new, .. }) = self.changes.get(&self.repository.join(stash::LOG)) else {
            return Ok(true);
        };
        self.planner.merge_stashes(self.repository, [new.as_ref(), old.as_ref()], stash::revert)
    }

    fn value_now(&self, name: &Path) -> Result<Option<String>> {
        let file = self.planner.observe(&self.repository.join(name), None)?;
        Ok(references::loose(self.planner.store, file.as_ref())?
            .or_else(|| self.packed_now.get(name).cloned()))
    }
}

impl Planner<'_> {
    /// Asks that the file of a reference hold `value`, or be removed.
    pub fn set_reference(&mut self, path: &Path, value: Option<&str>) -> Result<()> {
        self.set_text(path, value.map(|value| format!("{value}\n").into()))
    }

    /// Lets `merge` make the list of stashes from two recorded lists and the present one. Returns false if
    /// it has removed the last stash.
    pub fn merge_stashes(
        &mut self,
        repository: &Path,
        [from, to]: [Option<&Entry>; 2],
        merge: fn([&[u8]; 3]) -> Vec<u8>,
    ) -> Result<bool> {
        let path = repository.join(stash::LOG);
        let file = self.observe(&path, None)?;
        let [from, to, now] = [from, to, file.as_ref()].map(|file| text_of(self.store, file));
        let [from, to, now] = [from?, to?, now?].map(Option::unwrap_or_default);
        let merged = merge([&from, &to, &now]);
        if stash::ids(&merged) == stash::ids(&now) {
            return Ok(true);
        }
        let top = stash::ids(&merged).pop();
        self.set_reference(&repository.join(stash::REFERENCE), top)?;
        self.set_text(&path, top.map(|_| merged.clone())).map(|()| top.is_some())
    }

    fn set_text(&mut self, path: &Path, text: Option<Vec<u8>>) -> Result<()> {
        let now = self.observe(path, None)?;
        let mode = now.as_ref().filter(|now| now.is_file()).map_or(0o644, |file| file.mode);
        let to = text.map(|text| self.store.put_file(text, mode)).transpose()?;
        self.wish(path, now.as_ref(), to.as_ref())
    }
}
