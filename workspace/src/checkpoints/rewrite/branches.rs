//! Undoes changes to branches, tags and stashes by what they mean, if git's files cannot simply go back.
//!
//! A reference is a file of its own or a line in `packed-refs`, and git moves it between the two at will.
//! So a file can have changed although the reference has not, and `packed-refs` holds everybody's work.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::plan::{Conflict, OnConflict};
use super::planner::Planner;
use crate::checkpoints::checkouts::{Checkout, Checkouts};
use crate::checkpoints::entry::{Change, Entry};
use crate::checkpoints::error::Result;
use crate::checkpoints::git_paths::split_reference;
use crate::checkpoints::merge::text_of;
use crate::checkpoints::moves::Move;
use crate::checkpoints::references::{self, PACKED, References, target_of};
use crate::checkpoints::review::{Net, NetChanges};
use crate::checkpoints::stash;

/// What is to be taken back in one repository.
pub struct Reversal<'a> {
    pub repository: &'a Path,
    pub checkouts: &'a [Checkout],
    pub moves: BTreeMap<PathBuf, Move>,
    /// The changes to the list of stashes, in order.
    pub stashes: Vec<&'a Change>,
    /// The changes to all files.
    pub changes: &'a NetChanges,
    /// When they began, in nanoseconds since 1970.
    pub start: i64,
}

struct Reverser<'a, 'p> {
    planner: &'a mut Planner<'p>,
    reversal: &'a Reversal<'a>,
    packed_now: References,
}

impl Planner<'_> {
    /// The changed files that hold references, by their repository. One that is gone comes back as files.
    pub fn files_of_references<'c>(
        &self,
        changes: &'c NetChanges,
    ) -> BTreeMap<&'c Path, Vec<&'c PathBuf>> {
        let mut files = BTreeMap::<&Path, Vec<&PathBuf>>::new();
        for (path, Net { old, new, .. }) in changes {
            let repository = match split_reference(path) {
                Some((repository, name)) => references::is_valid_name(name).then_some(repository),
                None if path.ends_with(stash::LOG) => path.ancestors().nth(3),
                None => path.parent().filter(|_| path.ends_with(PACKED)),
            };
            if let Some(repository) =
                repository.filter(|_| [old, new].into_iter().flatten().any(Entry::is_file))
            {
                files.entry(repository).or_default().push(path);
            }
        }
        files.retain(|repository, _| {
            ["HEAD", "objects"].iter().all(|name| self.exists(&repository.join(name)))
        });
        files
    }

    /// Call this after the wishes to take `files` back. It replaces those if they would give a wrong result.
    pub fn settle_branches(&mut self, reversal: &Reversal<'_>, files: &[&PathBuf]) -> Result<()> {
        let packed = self.observe(&reversal.repository.join(PACKED), None)?;
        let packed_now = references::packed(self.store, packed.as_ref())?;
        Reverser { planner: self, reversal, packed_now }.settle(files, packed.as_ref())
    }

    /// No checkout goes back to a branch that another has switched to since.
    pub fn keep_heads_apart(&mut self, checkouts: &mut Checkouts, start: i64) -> Result<()> {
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
    /// `packed` is what `packed-refs` is now.
    fn settle(self, files: &[&PathBuf], packed: Option<&Entry>) -> Result<()> {
        let (Reversal { repository, moves, stashes, .. }, by_name) =
            (self.reversal, !self.can_files_go_back(files)?);
        if by_name {
            files.iter().for_each(|path| self.planner.forget(path));
        }
        let mut removed = BTreeSet::new();
        for (name, change) in moves.iter().filter(|(name, _)| *name != Path::new(stash::REFERENCE))
        {
            let (path, now) = (repository.join(name), self.value_now(name)?);
            let has_moved_since = !change.after.contains(&now);
            // What a later fetch has learnt of a server is true, whatever is undone here.
            if now == change.before || has_moved_since && name.starts_with("refs/remotes") {
                continue;
            }
            match self.conflict(name, change, has_moved_since) {
                Some(Conflict::NameTaken) if name.starts_with("refs/remotes") => {
                    self.planner.forget(&path)
                }
                Some(conflict) => _ = self.planner.conflicts.insert(path, conflict),
                None if by_name => {
                    self.planner.set_reference(&path, change.before.as_deref())?;
                    self.planner.overwritten.extend(has_moved_since.then_some(path));
                    removed.extend(change.before.is_none().then_some(&**name));
                }
                None => {}
            }
        }
        let reversed =
            stashes.iter().rev().map(|change| [change.new.as_ref(), change.old.as_ref()]);
        if by_name && !self.planner.merge_stashes(repository, reversed, stash::revert)? {
            removed.insert(stash::REFERENCE.as_ref());
        }
        removed.retain(|name| self.packed_now.contains_key(*name));
        match packed.filter(|_| !removed.is_empty()) {
            Some(file) => {
                let text = references::packed_without(self.planner.store, file, &removed)?;
                self.planner.set_text(&repository.join(PACKED), Some(text))
            }
            None => Ok(()),
        }
    }

    /// Whether the files will be as they were, and that takes the moves back and changes no other reference.
    fn can_files_go_back(&self, files: &[&PathBuf]) -> Result<bool> {
        let (planner, Reversal { repository, moves, .. }) = (&*self.planner, self.reversal);
        let goes_back = |path: &&PathBuf| {
            planner.settled.contains(*path)
                && !planner.overwritten.contains(path)
                && !planner.conflicts.contains_key(*path)
        };
        if !files.iter().all(goes_back) {
            return Ok(false);
        }
        let packed =
            references::packed(planner.store, planner.planned(&repository.join(PACKED))?.as_ref())?;
        let mut names = references::differing(&self.packed_now, &packed);
        names.extend(
            moves
                .keys()
                .cloned()
                .chain(files.iter().filter_map(|path| Some(split_reference(path)?.1.into()))),
        );
        for name in names {
            let file = planner.planned(&repository.join(&name))?;
            let planned = references::loose(planner.store, file.as_ref())?
                .or_else(|| packed.get(&name).cloned());
            if planned
                != moves
                    .get(&name)
                    .map_or_else(|| self.value_now(&name), |change| Ok(change.before.clone()))?
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Why a reference cannot go back.
    fn conflict(&self, name: &Path, change: &Move, has_moved_since: bool) -> Option<Conflict> {
        let (planner, Reversal { checkouts, moves, changes, start, .. }) =
            (&*self.planner, self.reversal);
        // A checkout gets its log with its first commit. Before that, its branch did not exist either.
        let was_empty = |checkout: &Checkout| {
            changes.get(&checkout.directory.join("logs/HEAD")).is_some_and(|log| log.old.is_none())
        };
        let is_harmed = |checkout: &Checkout| match checkout.is_here {
            true => {
                change.before.is_none()
                    && !was_empty(checkout)
                    && planner.has_taken(checkout, name, *start)
            }
            false => planner.has_taken(checkout, name, if has_moved_since { 0 } else { *start }),
        };
        // git cannot have both `feature` and `feature/x`.
        let clashes = |other: &PathBuf| {
            other != name && moves.get(other).is_none_or(|other| other.before.is_some())
        };
        let below = self.packed_now.range(name.to_owned()..).map(|(other, _)| other);
        let above =
            name.ancestors().filter_map(|above| Some(self.packed_now.get_key_value(above)?.0));
        let mut related = below.take_while(|other| other.starts_with(name)).chain(above);
        if checkouts.iter().any(is_harmed) {
            Some(Conflict::CheckedOut)
        } else if change.before.is_some() && related.any(clashes) {
            Some(Conflict::NameTaken)
        } else {
            let may_overwrite = planner.is_exact || planner.on_conflict == OnConflict::Overwrite;
            let is_remote = name.starts_with("refs/remotes");
            ((has_moved_since || change.is_shared && !is_remote) && !may_overwrite)
                .then_some(Conflict::Edited)
        }
    }

    fn value_now(&self, name: &Path) -> Result<Option<String>> {
        let file = self.planner.observe(&self.reversal.repository.join(name), None)?;
        Ok(references::loose(self.planner.store, file.as_ref())?
            .or_else(|| self.packed_now.get(name).cloned()))
    }
}

impl Planner<'_> {
    /// Asks that the file of a reference hold `value`, or be removed.
    pub fn set_reference(&mut self, path: &Path, value: Option<&str>) -> Result<()> {
        self.set_text(path, value.map(|value| format!("{value}\n").into()))
    }

    /// Lets `merge` change the list of stashes, once for each pair of recorded lists. Returns false if that
    /// has removed the last stash.
    pub fn merge_stashes<'e>(
        &mut self,
        repository: &Path,
        pairs: impl IntoIterator<Item = [Option<&'e Entry>; 2]>,
        merge: fn([&[u8]; 3]) -> Vec<u8>,
    ) -> Result<bool> {
        let path = repository.join(stash::LOG);
        let text = |file: Option<&Entry>| text_of(self.store, file).map(Option::unwrap_or_default);
        let now = text(self.observe(&path, None)?.as_ref())?;
        let mut merged = now.clone();
        for [from, to] in pairs {
            merged = merge([&text(from)?, &text(to)?, &merged]);
        }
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
