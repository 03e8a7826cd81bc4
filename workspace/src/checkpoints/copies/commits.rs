//! Brings a copy's commits to a repository that the user has too, by writing git's files. git is not run.
//!
//! Only objects, references, their logs and the index are carried, so no hook is, and no setting that runs anything. A branch
//! moves if the user has not moved it meanwhile. Otherwise its commits go to a branch of another name.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::trees::{Side, Trees};
use crate::checkpoints::checkouts::{Checkout, Checkouts};
use crate::checkpoints::entry::{Entry, is_same};
use crate::checkpoints::error::Result;
use crate::checkpoints::git_paths::{is_equivalent, is_object_file};
use crate::checkpoints::merge::{lines, text_of};
use crate::checkpoints::references::{self, PACKED, References, is_object_id, target_of};
use crate::checkpoints::review::{Net, reference_in_words};
use crate::checkpoints::rewrite::{Conflict, Planner};
use crate::checkpoints::stash;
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

/// What could not be carried as it is in the copy.
#[derive(Default)]
pub(super) struct Outcome {
    /// Each branch of the copy whose commits go to another, with the name of that other.
    pub side_branches: Vec<(String, String)>,
    /// Whether a checkout gets the copy's files, and not the commits that have them.
    pub is_uncommitted: bool,
    /// The files of the branches and the checkouts that have not followed the copy's.
    pub left: Vec<PathBuf>,
}

/// Carries the commits of one repository.
struct Carrier<'a, 'p> {
    planner: &'a mut Planner<'p>,
    trees: &'a mut Trees<'p>,
    repository: &'a Path,
    copy_name: &'a str,
    checkouts: &'a [Checkout],
    base: References,
    copy: References,
    users_packed: References,
    /// The references that the copy has changed, each with whether the user's may follow.
    changed: BTreeMap<PathBuf, bool>,
    outcome: &'a mut Outcome,
}

pub(super) fn carry<'p>(
    planner: &mut Planner<'p>,
    trees: &mut Trees<'p>,
    checkouts: &mut Checkouts,
    copy_name: &str,
    changes: &[InRepository<'_>],
) -> Result<Outcome> {
    let (mut repositories, mut outcome) = (BTreeSet::new(), Outcome::default());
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
            planner.observe(&repository.join(PACKED), None)?.as_ref(),
        )?;
        let (checkouts, changed, outcome) =
            (checkouts.of(repository), BTreeMap::new(), &mut outcome);
        Carrier {
            planner,
            trees,
            repository,
            copy_name,
            base,
            copy,
            users_packed,
            checkouts,
            changed,
            outcome,
        }
        .carry(changes, has_conflicts)?;
    }
    Ok(outcome)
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
        let (here, elsewhere): (Vec<_>, Vec<_>) =
            self.checkouts.iter().partition(|checkout| checkout.is_here);
        elsewhere.into_iter().for_each(|checkout| _ = self.hold_branches(checkout));
        for checkout in here {
            let own = changes.iter().filter(|(directory, path, _)| {
                *directory == checkout.directory && is_of_checkout(directory, path)
            });
            self.carry_checkout(checkout, &Vec::from_iter(own), has_conflicts)?;
        }
        for (name, can_follow) in std::mem::take(&mut self.changed) {
            let text = self.copy[&name].clone();
            match can_follow {
                true => self.move_reference(&name, &text)?,
                false if name.starts_with("refs/remotes") => {}
                false => {
                    self.outcome
                        .left
                        .extend(["", "logs"].map(|top| self.repository.join(top).join(&name)));
                    self.put_aside(&name, &text)?
                }
            }
        }
        self.carry_stashes()?;
        if self.planner.actions.len() > actions_before { self.carry_objects() } else { Ok(()) }
    }

    /// Carries all that the user lacks. That can be more than the copy has added, if the user has pruned.
    fn carry_objects(&mut self) -> Result<()> {
        for store in ["objects", "lfs/objects"] {
            for (path, file) in self.trees.files(&self.repository.join(store))? {
                if is_object_file(&path) && !self.planner.exists(&path) {
                    self.planner.wish(&path, None, Some(&file))?;
                }
            }
        }
        self.carry_shallow()
    }

    /// Keeps the branches of a checkout from moving under its files. Returns whether one would have.
    fn hold_branches(&mut self, checkout: &Checkout) -> bool {
        let held = self.changed.iter_mut().filter(|(name, _)| checkout.branches.contains(name));
        held.map(|(_, can_follow)| *can_follow = false).count() > 0
    }

    /// A submodule's config says where its files are. If they have moved, git fails until that setting is removed.
    fn follow_moved_checkout(&mut self) -> Result<()> {
        let (path, store) = (self.repository.join("config"), self.planner.store);
        let ([base, copy, users], users_file) = self.texts(&path)?;
        let places = &self.planner.root.places;
        let is_checkout = |worktree: &Path| {
            let named =
                common::paths::resolve_partly(&places.real(self.repository).join(worktree)).0.real;
            places
                .name_of(&named.join(".git"))
                .is_none_or(|marker| self.planner.will_exist(&marker))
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
        users_checkout: &Checkout,
        own: &[&InRepository<'_>],
        has_conflicts: bool,
    ) -> Result<()> {
        let checkout = &users_checkout.directory;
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
            let has_it = |other: &Checkout| other.branches.iter().any(|branch| branch == name);
            follows &= new == users || !self.checkouts.iter().any(has_it);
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
            self.outcome.is_uncommitted |= self.hold_branches(users_checkout) || new != old;
            self.outcome.left.extend(own.iter().map(|(_, path, _)| path.to_path_buf()));
            if let Some(id) =
                new.as_ref().filter(|text| is_object_id(text) && new != old && new != users)
            {
                self.put_aside(Path::new("refs/heads/HEAD-of-copy"), id)?;
            }
        }
        Ok(())
    }

    fn carry_stashes(&mut self) -> Result<()> {
        let path = self.repository.join(stash::LOG);
        let (base, copy) =
            (self.trees.find(Side::Base, &path)?, self.trees.find(Side::Copy, &path)?);
        self.planner
            .merge_stashes(self.repository, [[base.as_ref(), copy.as_ref()]], stash::add_new)
            .map(drop)
    }

    /// Adds to the list of the commits whose parents a shallow fetch has left out.
    fn carry_shallow(&mut self) -> Result<()> {
        let path = self.repository.join("shallow");
        let ([base, copy, users], users_file) = self.texts(&path)?;
        let known = BTreeSet::from_iter(lines(&base).into_iter().chain(lines(&users)));
        let is_new = |line: &&[u8]| {
            let id = line.strip_suffix(b"\n").and_then(|id| str::from_utf8(id).ok());
            id.is_some_and(is_object_id) && !known.contains(line)
        };
        let new = Vec::from_iter(lines(&copy).into_iter().filter(is_new)).concat();
        if new.is_empty() {
            return Ok(());
        }
        let mode = users_file.map_or(0o644, |file| file.mode);
        self.planner.set(&path, &self.planner.store.put_file([users, new].concat(), mode)?)
    }

    /// A file's text in the base, in the copy and for the user, with the user's entry.
    fn texts(&mut self, path: &Path) -> Result<([Vec<u8>; 3], Option<Entry>)> {
        let users = self.planner.observe(path, None)?;
        let files =
            [self.trees.find(Side::Base, path)?, self.trees.find(Side::Copy, path)?, users.clone()];
        let text = |file: Option<Entry>| text_of(self.planner.store, file.as_ref()).ok().flatten();
        Ok((files.map(|file| text(file).unwrap_or_default()), users))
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
        let earlier = self.trees.earlier_references(self.repository)?;
        let is_copys =
            |id: &String| id == text || earlier.iter().any(|then| then.get(name) == Some(id));
        for side in [nested].into_iter().chain((2..).map(|number| format!("{flat}-{number}"))) {
            let full = space.join(&side);
            if !self.clashes(&full)?
                && self.users_reference(&full)?.is_none_or(|users| is_copys(&users))
                && !self.planner.actions.contains_key(&self.repository.join(&full))
            {
                self.write_reference(&full, text)?;
                self.outcome.side_branches.push((reference_in_words(name), side));
                break;
            }
        }
        Ok(())
    }

    /// git cannot have both `feature` and `feature/x`.
    fn clashes(&self, name: &Path) -> Result<bool> {
        let is_below = |other: &PathBuf| other != name && other.starts_with(name);
        let mut clashes = self.users_packed.keys().any(is_below)
            || !self.planner.root.names_in(&self.repository.join(name)).is_empty();
        for above in name.ancestors().skip(1) {
            clashes |= self.users_reference(above)?.is_some();
        }
        Ok(clashes)
    }

    fn write_reference(&mut self, name: &Path, text: &str) -> Result<()> {
        self.planner.set_reference(&self.repository.join(name), Some(text))
    }

    fn users_reference(&self, name: &Path) -> Result<Option<String>> {
        let file = self.planner.observe(&self.repository.join(name), None)?;
        references::value(self.planner.store, name, file.as_ref(), &self.users_packed)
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

fn is_carried(name: &Path) -> bool {
    CARRIED_REFERENCES.iter().any(|prefix| name.starts_with(prefix) && name != Path::new(prefix))
        && references::is_valid_name(name)
}
