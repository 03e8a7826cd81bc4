//! Undoes changes to branches, tags and stashes by what they mean, if git's files cannot simply go back.
//!
//! A reference is a file of its own or a line in `packed-refs`, and git moves it between the two at will.
//! So a file can have changed although the reference has not, and `packed-refs` holds everybody's work.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::plan::{Conflict, OnConflict};
use super::planner::Planner;
use crate::checkpoints::checkouts::{Checkout, Checkouts};
use crate::checkpoints::entry::{Change, Entry};
use crate::checkpoints::error::Result;
use crate::checkpoints::git_paths::{repository_of_checkout, split_reference};
use crate::checkpoints::merge::text_of;
use crate::checkpoints::moves::Move;
use crate::checkpoints::references::{self, PACKED, References, target_of};
use crate::checkpoints::review::{Net, NetChanges};
use crate::checkpoints::{reflog, stash};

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
    /// A repository with such a file among `others` is listed too.
    pub fn files_of_references<'c>(
        &self,
        changes: &'c NetChanges,
        others: impl Iterator<Item = &'c PathBuf>,
    ) -> BTreeMap<&'c Path, Vec<&'c PathBuf>> {
        let repository_of = |path: &'c PathBuf| match split_reference(path) {
            Some((repository, name)) => references::is_valid_name(name).then_some(repository),
            None if path.ends_with(stash::LOG) => path.ancestors().nth(3),
            None => path.parent().filter(|_| path.ends_with(PACKED)),
        };
        let mut files = BTreeMap::from_iter(
            others.filter_map(repository_of).map(|repository| (repository, Vec::new())),
        );
        for (path, Net { old, new, .. }) in changes {
            // If the undo of a step has removed a file again, both sides are empty.
            let is_of_file = [old, new].into_iter().flatten().any(Entry::is_file)
                || old.is_none() && new.is_none();
            if let Some(repository) = repository_of(path).filter(|_| is_of_file) {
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

    /// No checkout goes back to a branch that another has switched to since, or that no longer fits its files.
    pub fn check_heads(
        &mut self,
        checkouts: &mut Checkouts,
        changes: &NetChanges,
        start: i64,
    ) -> Result<()> {
        for (path, action) in self.actions.iter().filter(|(path, _)| path.ends_with("HEAD")) {
            let text = references::loose(self.store, action.to.as_ref())?;
            let (Some(branch), Some(directory)) =
                (text.as_deref().and_then(target_of), path.parent())
            else {
                continue;
            };
            let repository = repository_of_checkout(directory);
            if checkouts.of(repository).iter().any(|other| self.has_taken(other, branch, start)) {
                self.conflicts.insert(repository.join(branch), Conflict::CheckedOut);
            } else if let Some(log) = changes.get(&directory.join("logs/HEAD"))
                && !self.may_overwrite()
                && !self.will_fit(repository, branch, log)?
            {
                self.conflicts.entry(repository.join(branch)).or_insert(Conflict::Edited);
            }
        }
        Ok(())
    }

    /// Whether `branch` will be where it was when a checkout, whose `HEAD` has this `log`, left it.
    fn will_fit(&self, repository: &Path, branch: &Path, log: &Net) -> Result<bool> {
        let [old, new] =
            [text_of(self.store, log.old.as_ref())?, text_of(self.store, log.new.as_ref())?]
                .map(|text| String::from_utf8_lossy(&text.unwrap_or_default()).into_owned());
        let commits = reflog::commits_of(branch, [&old, &new]);
        let packed =
            references::packed(self.store, self.planned(&repository.join(PACKED))?.as_ref())?;
        let value = self.planned_value(repository, branch, &packed)?;
        // A branch with no commit yet is logged as zeros.
        let fits = |commit: &&str| match &value {
            Some(value) => value == commit,
            None => commit.bytes().all(|digit| digit == b'0'),
        };
        Ok(commits.is_empty() || commits.iter().any(fits))
    }

    /// `packed` is what `packed-refs` will be.
    fn planned_value(
        &self,
        repository: &Path,
        name: &Path,
        packed: &References,
    ) -> Result<Option<String>> {
        let file = self.planned(&repository.join(name))?;
        references::value(self.store, name, file.as_ref(), packed)
    }

    fn may_overwrite(&self) -> bool {
        self.is_exact || self.on_conflict == OnConflict::Overwrite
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
        let Reversal { repository, moves, stashes, .. } = self.reversal;
        let (mut by_name, mut due) = (!self.can_files_go_back(files)?, Vec::new());
        for (name, change) in moves.iter().filter(|(name, _)| *name != Path::new(stash::REFERENCE))
        {
            let now = self.value_now(name)?;
            let (has_moved_since, is_remote) =
                (now != change.after, name.starts_with("refs/remotes"));
            // What a later fetch has learnt of a server is true, whatever is undone here.
            if now == change.before || has_moved_since && is_remote {
                continue;
            }
            match self.conflict(name, change, has_moved_since)? {
                Some(Conflict::NameTaken) if is_remote => by_name = true,
                conflict => due.push((name, change, has_moved_since, conflict)),
            }
        }
        if by_name {
            files.iter().for_each(|path| self.planner.forget(path));
        }
        let mut removed = BTreeSet::new();
        for (name, change, has_moved_since, conflict) in due {
            let path = repository.join(name);
            match conflict {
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
            if planner.planned_value(repository, &name, &packed)?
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
    fn conflict(
        &self,
        name: &Path,
        change: &Move,
        has_moved_since: bool,
    ) -> Result<Option<Conflict>> {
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
        let stays = |other: &PathBuf| moves.get(other).is_none_or(|other| other.before.is_some());
        Ok(if checkouts.iter().any(is_harmed) {
            Some(Conflict::CheckedOut)
        } else if change.before.is_some() && self.above_and_below(name)?.iter().any(stays) {
            Some(Conflict::NameTaken)
        } else {
            let is_remote = name.starts_with("refs/remotes");
            ((has_moved_since || change.is_shared && !is_remote) && !planner.may_overwrite())
                .then_some(Conflict::Edited)
        })
    }

    /// The present references whose names, as paths, lie above or below `name`.
    fn above_and_below(&self, name: &Path) -> Result<Vec<PathBuf>> {
        let packed = self.packed_now.range(name.to_owned()..).map(|(other, _)| other.clone());
        let mut names = Vec::from_iter(packed.take_while(|other| other.starts_with(name)));
        let mut directories = vec![name.to_owned()];
        while let Some(directory) = directories.pop() {
            let entries = self.planner.root.names_in(&self.reversal.repository.join(&directory));
            let below = entries.iter().map(|entry| directory.join(OsStr::from_bytes(entry)));
            directories.extend(below.filter(|below| references::is_valid_name(below)));
            names.push(directory);
        }
        names.extend(
            name.ancestors().filter(|above| references::is_valid_name(above)).map(Path::to_owned),
        );
        let mut present = Vec::new();
        for other in names.into_iter().filter(|other| other != name) {
            present.extend(self.value_now(&other)?.map(|_| other));
        }
        Ok(present)
    }

    fn value_now(&self, name: &Path) -> Result<Option<String>> {
        let file = self.planner.observe(&self.reversal.repository.join(name), None)?;
        references::value(self.planner.store, name, file.as_ref(), &self.packed_now)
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
