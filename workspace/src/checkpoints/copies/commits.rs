//! Brings a copy's commits to a repository that the user has too, by writing git's files. git is not run.
//!
//! Only objects, references, their logs and the index are carried, so no hook is, and no setting that runs anything. A branch
//! moves if the user has not moved it meanwhile. Otherwise its commits go to a branch of another name.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::trees::{Side, Trees};
use crate::checkpoints::disk;
use crate::checkpoints::entry::{Entry, is_same};
use crate::checkpoints::error::Result;
use crate::checkpoints::git_paths::{is_equivalent, is_object_file};
use crate::checkpoints::merge::{lines, text_of};
use crate::checkpoints::references::{self, References, is_object_id, target_of};
use crate::checkpoints::review::Net;
use crate::checkpoints::rewrite::{Conflict, Planner};
use crate::git::carry::{self, Carried};

const CARRIED_REFERENCES: [&str; 4] = ["refs/heads", "refs/tags", "refs/remotes", "refs/notes"];
/// With one of these, git is in the middle of something. They are not carried, as they can name commands.
const UNFINISHED: [&str; 7] = [
    "MERGE_HEAD",
    "CHERRY_PICK_HEAD",
    "REVERT_HEAD",
    "BISECT_LOG",
    "rebase-merge",
    "rebase-apply",
    "sequencer",
];

/// A changed path, with the directory of git's that it lies in.
pub(super) type InRepository<'a> = (PathBuf, &'a Path, &'a Net);

/// Carries the commits of one repository.
struct Carrier<'a, 'p> {
    planner: &'a mut Planner<'p>,
    trees: &'a mut Trees<'p>,
    repository: &'a Path,
    copy_name: &'a str,
    base: References,
    copy: References,
    users_packed: References,
    /// The references that the copy has changed, each with whether the user's may follow.
    changed: BTreeMap<PathBuf, bool>,
    side_branches: &'a mut Vec<(String, String)>,
}

/// Returns each branch of the copy whose commits go to another, with the name of that other.
pub(super) fn carry<'p>(
    planner: &mut Planner<'p>,
    trees: &mut Trees<'p>,
    copy_name: &str,
    changes: &[InRepository<'_>],
) -> Result<Vec<(String, String)>> {
    let (mut repositories, mut side_branches) = (BTreeSet::new(), Vec::new());
    for directory in BTreeSet::from_iter(changes.iter().map(|(directory, ..)| directory)) {
        // A linked worktree's directory is REPOSITORY/worktrees/NAME.
        let is_linked = trees.find(Side::Base, &directory.join("commondir"))?.is_some();
        repositories.extend(directory.ancestors().nth(if is_linked { 2 } else { 0 }));
    }
    let has_conflicts = !planner.conflicts.is_empty();
    for repository in repositories {
        let (base, copy) =
            (trees.references(Side::Base, repository)?, trees.references(Side::Copy, repository)?);
        let users_packed = references::packed(
            planner.store,
            planner.observe(&repository.join("packed-refs"), None)?.as_ref(),
        )?;
        let (changed, side_branches) = (BTreeMap::new(), &mut side_branches);
        Carrier {
            planner,
            trees,
            repository,
            copy_name,
            base,
            copy,
            users_packed,
            changed,
            side_branches,
        }
        .carry(changes, has_conflicts)?;
    }
    Ok(side_branches)
}

impl Carrier<'_, '_> {
    fn carry(mut self, changes: &[InRepository<'_>], has_conflicts: bool) -> Result<()> {
        self.follow_moved_checkout()?;
        let actions_before = self.planner.actions.len();
        for (name, text) in self
            .copy
            .iter()
            .filter(|(name, text)| self.base.get(*name) != Some(text) && is_carried(name))
        {
            let users = self.users_reference(name)?;
            let can_follow = users.as_ref() == self.base.get(name) && !self.clashes(name)?;
            self.changed.extend((users.as_ref() != Some(text)).then(|| (name.clone(), can_follow)));
        }
        for checkout in self.users_checkouts() {
            let own = changes.iter().filter(|(directory, path, _)| {
                *directory == checkout && is_of_checkout(&checkout, path)
            });
            self.carry_checkout(&checkout, &Vec::from_iter(own), has_conflicts)?;
        }
        for (name, can_follow) in std::mem::take(&mut self.changed) {
            let text = self.copy[&name].clone();
            match can_follow {
                true => self.move_reference(&name, &text)?,
                false if name.starts_with("refs/remotes") => {}
                false => self.put_aside(&name, &text)?,
            }
        }
        self.carry_stashes()?;
        if self.planner.actions.len() > actions_before { self.carry_objects() } else { Ok(()) }
    }

    /// Carries all that the user lacks. That can be more than the copy has added, if the user has pruned.
    fn carry_objects(&mut self) -> Result<()> {
        for store in ["objects", "lfs/objects"] {
            for (path, file) in self.trees.files(Side::Copy, &self.repository.join(store))? {
                if is_object_file(&path) && !self.planner.exists(&path) {
                    self.planner.wish(&path, None, Some(&file))?;
                }
            }
        }
        // These are the commits whose parents a shallow fetch has left out.
        self.append_new_lines(Path::new("shallow"), |line| line).map(drop)
    }

    /// The repository's own directory, and that of each linked worktree which the user has now.
    fn users_checkouts(&self) -> Vec<PathBuf> {
        let worktrees = self.repository.join("worktrees");
        let names = self.names_in(&worktrees);
        let linked = names.iter().map(|name| worktrees.join(OsStr::from_bytes(name)));
        [self.repository.to_owned()].into_iter().chain(linked).collect()
    }

    /// The entries of a directory of the user's. Anything else has none.
    fn names_in(&self, path: &Path) -> Vec<Vec<u8>> {
        let directory = self.planner.root.directory(path, disk::READ);
        directory.and_then(|directory| directory.names()).unwrap_or_default()
    }

    /// A submodule's config says where its files are. If they have moved, git fails without that one setting.
    fn follow_moved_checkout(&mut self) -> Result<()> {
        let (path, store) = (self.repository.join("config"), self.planner.store);
        let users_file = self.planner.observe(&path, None)?;
        let files = [
            self.trees.find(Side::Base, &path)?,
            self.trees.find(Side::Copy, &path)?,
            users_file.clone(),
        ];
        let [base, copy, users] =
            files.map(|file| text_of(store, file.as_ref()).ok().flatten().unwrap_or_default());
        let places = &self.planner.root.places;
        let is_checkout = |worktree: &Path| {
            let named =
                common::paths::resolve_partly(&places.real(self.repository).join(worktree)).0.real;
            named.strip_prefix(&places.files).is_ok_and(|inner| {
                self.planner.will_exist(&inner.join(".git")) && inner.file_name().is_some()
            })
        };
        match carry::carry(&base, &copy, &users, Carried::MovedCheckout(&is_checkout))
            .zip(users_file)
        {
            Some((text, file)) => self.planner.set(&path, &store.put_file(text, file.mode)?),
            None => Ok(()),
        }
    }

    /// Carries `HEAD` and the index, or else keeps the user's branch from moving under their files.
    fn carry_checkout(
        &mut self,
        checkout: &Path,
        own: &[&InRepository<'_>],
        has_conflicts: bool,
    ) -> Result<()> {
        let head = checkout.join("HEAD");
        let files = [
            self.trees.find(Side::Base, &head)?,
            self.trees.find(Side::Copy, &head)?,
            self.planner.observe(&head, None)?,
        ];
        let [old, new, users] =
            files.map(|file| references::loose(self.planner.store, file.as_ref()).ok().flatten());
        let [new_branch, users_branch] =
            [&new, &users].map(|text| text.as_deref().and_then(target_of));

        let mut follows =
            !has_conflicts && old.is_some() && new.is_some() && (users == old || users == new);
        if let Some(name) = new_branch {
            follows &= self.changed.get(name) == Some(&true)
                || self.users_reference(name)?.as_ref() == self.copy.get(name);
        }
        if let Some(name) = users_branch {
            let text = self.users_reference(name)?;
            follows &= text.as_ref() == self.base.get(name) || text.as_ref() == self.copy.get(name);
        }
        for path in UNFINISHED.map(|name| checkout.join(name)) {
            follows &= !self.planner.exists(&path) && self.trees.find(Side::Copy, &path)?.is_none();
        }
        for path in [checkout.join("index"), checkout.join("reftable/tables.list")] {
            let (sides, users) = (
                [self.trees.find(Side::Base, &path)?, self.trees.find(Side::Copy, &path)?],
                self.planner.observe(&path, None)?,
            );
            let is_like = |side: &Option<Entry>| {
                is_equivalent(self.planner.store, &path, side.as_ref(), users.as_ref())
                    .unwrap_or(false)
            };
            follows &= sides.iter().any(is_like)
                && !self.planner.exists(&path.with_added_extension("lock"));
        }

        if follows {
            let files = own.iter().filter_map(|(_, path, net)| {
                Some((path, net.new.as_ref().filter(|new| new.is_file())?))
            });
            files.into_iter().try_for_each(|(path, new)| self.planner.set(path, new))?;
        } else if own.iter().any(|(_, path, _)| path.starts_with(checkout.join("reftable"))) {
            self.planner.conflicts.insert(self.repository.into(), Conflict::RepositoryUsed);
        } else {
            users_branch
                .and_then(|name| self.changed.get_mut(name))
                .into_iter()
                .for_each(|can_follow| *can_follow = false);
            if let Some(id) =
                new.as_ref().filter(|text| is_object_id(text) && new != old && new != users)
            {
                self.put_aside(Path::new("refs/heads/HEAD-of-copy"), id)?;
            }
        }
        Ok(())
    }

    /// The stashes are the lines of a log. The copy's new ones go on top of the user's, which all stay.
    fn carry_stashes(&mut self) -> Result<()> {
        let top = self.append_new_lines(Path::new("logs/refs/stash"), stash_of)?;
        top.map_or(Ok(()), |line| {
            self.write_reference(Path::new("refs/stash"), &String::from_utf8_lossy(stash_of(&line)))
        })
    }

    /// Appends to the user's file the copy's lines whose `id` neither the base nor the user has. Returns the last.
    fn append_new_lines(&mut self, name: &Path, id: fn(&[u8]) -> &[u8]) -> Result<Option<Vec<u8>>> {
        let (path, store) = (self.repository.join(name), self.planner.store);
        let users_file = self.planner.observe(&path, None)?;
        let files = [
            self.trees.find(Side::Base, &path)?,
            self.trees.find(Side::Copy, &path)?,
            users_file.clone(),
        ];
        let [base, copy, users] =
            files.map(|file| text_of(store, file.as_ref()).ok().flatten().unwrap_or_default());
        let known = BTreeSet::from_iter(lines(&base).into_iter().chain(lines(&users)).map(id));
        let is_new = |line: &&[u8]| {
            line.ends_with(b"\n")
                && !known.contains(id(line))
                && str::from_utf8(id(line)).is_ok_and(|id| is_object_id(id.trim()))
        };
        let new = Vec::from_iter(lines(&copy).into_iter().filter(is_new));
        if !new.is_empty() {
            let mode = users_file.map_or(0o644, |file| file.mode);
            self.planner
                .set(&path, &store.put_file([users.clone(), new.concat()].concat(), mode)?)?;
        }
        Ok(new.last().map(|line| line.to_vec()))
    }

    fn move_reference(&mut self, name: &Path, text: &str) -> Result<()> {
        self.write_reference(name, text)?;
        let log = self.repository.join("logs").join(name);
        let (old, new) = (self.trees.find(Side::Base, &log)?, self.trees.find(Side::Copy, &log)?);
        match new.filter(Entry::is_file) {
            Some(new) if is_same(self.planner.observe(&log, None)?.as_ref(), old.as_ref()) => {
                self.planner.set(&log, &new)
            }
            _ => Ok(()),
        }
    }

    /// Gives the copy's value of the reference `name` a branch of its own, such as `sandbox/COPY/main`.
    fn put_aside(&mut self, name: &Path, text: &str) -> Result<()> {
        let short = name
            .strip_prefix("refs/heads")
            .or(name.strip_prefix("refs"))
            .unwrap_or(name)
            .to_string_lossy();
        // A branch can only name a commit, and a tag may name a tag.
        let space =
            Path::new(if name.starts_with("refs/tags") { "refs/tags" } else { "refs/heads" });
        let nested = format!("sandbox/{}/{short}", self.copy_name);
        let flat = common::text::truncate_chars(nested.replace('/', "-"), 50).replace('.', "-");
        for side in [nested].into_iter().chain((2..).map(|number| format!("{flat}-{number}"))) {
            let full = space.join(&side);
            if !self.clashes(&full)?
                && self
                    .users_reference(&full)?
                    .is_none_or(|users| users == text || Some(&users) == self.base.get(name))
                && !self.planner.actions.contains_key(&self.repository.join(&full))
            {
                self.write_reference(&full, text)?;
                self.side_branches.push((short.into(), side));
                break;
            }
        }
        Ok(())
    }

    /// git cannot have both `feature` and `feature/x`.
    fn clashes(&self, name: &Path) -> Result<bool> {
        let is_below = |other: &PathBuf| other != name && other.starts_with(name);
        let mut clashes = self.users_packed.keys().any(is_below)
            || !self.names_in(&self.repository.join(name)).is_empty();
        for above in name.ancestors().skip(1) {
            clashes |= self.users_reference(above)?.is_some();
        }
        Ok(clashes)
    }

    fn write_reference(&mut self, name: &Path, text: &str) -> Result<()> {
        let path = self.repository.join(name);
        let mode = self
            .planner
            .observe(&path, None)?
            .filter(Entry::is_file)
            .map_or(0o644, |file| file.mode);
        self.planner.set(&path, &self.planner.store.put_file(format!("{text}\n").into(), mode)?)
    }

    fn users_reference(&self, name: &Path) -> Result<Option<String>> {
        let file = self.planner.observe(&self.repository.join(name), None)?;
        Ok(references::loose(self.planner.store, file.as_ref())?
            .or_else(|| self.users_packed.get(name).cloned()))
    }
}

/// Whether `path` is one of the files in `checkout` that say what is checked out and staged.
fn is_of_checkout(checkout: &Path, path: &Path) -> bool {
    let inner = path.strip_prefix(checkout).unwrap_or(path);
    ["HEAD", "index", "logs/HEAD"].iter().any(|name| inner == Path::new(name))
        || inner.parent() == Some(Path::new("reftable"))
        || inner
            .to_str()
            .and_then(|name| name.strip_prefix("sharedindex."))
            .is_some_and(is_object_id)
}

/// A line of a reference's log starts with the old ID and the new one.
fn stash_of(line: &[u8]) -> &[u8] {
    line.split(|byte| *byte == b' ').nth(1).unwrap_or_default()
}

fn is_carried(name: &Path) -> bool {
    CARRIED_REFERENCES.iter().any(|prefix| name.starts_with(prefix) && name != Path::new(prefix))
        && references::is_valid_name(name)
}
