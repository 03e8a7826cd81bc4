//! Brings a copy's commits to a repository that the user has too, by writing git's files. git is not run.
//!
//! Only objects, references, their logs and the index are carried, so no config and no hook is. A branch
//! moves if the user has not moved it meanwhile. Otherwise its commits go to a branch of another name.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};

use crate::checkpoints::compare::{Checkpoint, differences};
use crate::checkpoints::entry::{Entry, is_directory, is_same};
use crate::checkpoints::error::Result;
use crate::checkpoints::git_paths::{
    is_equivalent, is_incidental, is_object, reference_name, repository_above,
};
use crate::checkpoints::review::Net;
use crate::checkpoints::rewrite::{Conflict, Planner};
use crate::checkpoints::store::Store;

const CARRIED_REFERENCES: [&str; 5] =
    ["refs/heads", "refs/tags", "refs/remotes", "refs/notes", "refs/stash"];
const MAX_PACKED_REFERENCES_BYTES: u64 = 256 << 20;
const MAX_REFERENCE_BYTES: u64 = 4096;

/// Each reference's name with its text, which is an object's ID or `ref: NAME`.
type References = BTreeMap<PathBuf, String>;

/// The copy's files and its repository, as they were made and as they are now.
pub(super) struct Trees<'a> {
    pub store: &'a Store,
    pub base: Vec<Checkpoint>,
    pub copy: Vec<Checkpoint>,
    pub repository: Option<PathBuf>,
}

#[derive(Clone, Copy)]
enum Side {
    Base,
    Copy,
}

pub(super) struct Carrier<'a, 'p> {
    planner: &'a mut Planner<'p>,
    trees: Trees<'a>,
    copy_name: &'a str,
    side_branches: Vec<(String, String)>,
}

impl Trees<'_> {
    /// The nearest directory of git's above `path` that both the base and the copy have, unless `path` lies
    /// in a newer one, such as that of a submodule which was added in the copy.
    pub fn shared_repository_above(&mut self, path: &Path) -> Result<Option<PathBuf>> {
        let Some(outermost) = repository_above(path) else { return Ok(None) };
        let outermost = self.repository.clone().filter(|_| path.is_absolute()).unwrap_or(outermost);
        for directory in path.ancestors().take_while(|above| above.starts_with(&outermost)) {
            let head = directory.join("HEAD");
            if directory == outermost || reference_name(&head).is_none() && !is_incidental(&head) {
                let was_repository = self.find(Side::Base, &head)?.is_some();
                let is_new = !was_repository && self.find(Side::Copy, &head)?.is_some();
                let is_kept = is_directory(self.find(Side::Copy, directory)?.as_ref());
                if was_repository || is_new {
                    return Ok((was_repository && is_kept).then(|| directory.into()));
                }
            }
        }
        Ok(None)
    }

    fn find(&mut self, side: Side, path: &Path) -> Result<Option<Entry>> {
        let roots = if matches!(side, Side::Base) { &mut self.base } else { &mut self.copy };
        match self.repository.as_ref().and_then(|top| path.strip_prefix(top).ok()) {
            Some(inner) => roots[1].find(self.store, inner),
            None => roots[0].find(self.store, path),
        }
    }

    fn references(&mut self, side: Side, repository: &Path) -> Result<References> {
        let mut references = packed_references(
            self.store,
            self.find(side, &repository.join("packed-refs"))?.as_ref(),
        )?;
        let loose = self.find(side, &repository.join("refs"))?;
        for (name, _, file) in differences(self.store, Path::new("refs"), None, loose.as_ref())? {
            references.extend(reference_text(self.store, file.as_ref())?.map(|text| (name, text)));
        }
        Ok(references)
    }
}

impl<'a, 'p> Carrier<'a, 'p> {
    pub fn new(planner: &'a mut Planner<'p>, trees: Trees<'a>, copy_name: &'a str) -> Self {
        Self { planner, trees, copy_name, side_branches: Vec::new() }
    }

    /// `changes` has each changed path with its directory of git's. Returns the branches that got other names.
    pub fn carry(mut self, changes: &[(PathBuf, &Path, &Net)]) -> Result<Vec<(String, String)>> {
        let has_conflicts = !self.planner.conflicts.is_empty();
        let mut repositories = BTreeSet::new();
        for (directory, path, Net { new, .. }) in changes {
            repositories.insert(self.common_directory(directory)?);
            let is_info = path
                .parent()
                .is_some_and(|above| above.ends_with("info") || above.ends_with("commit-graphs"));
            let is_index_of_packs = path
                .file_name()
                .is_some_and(|name| name.as_encoded_bytes().starts_with(b"multi-pack-index"));
            let is_carried = is_object(path)
                && !is_info
                && !is_index_of_packs
                && new.as_ref().is_some_and(Entry::is_file);
            if is_carried && self.planner.observe(path, None)?.is_none() {
                self.planner.wish(path, None, new.as_ref())?;
            }
        }
        for repository in repositories {
            self.carry_repository(&repository, changes, has_conflicts)?;
        }
        Ok(self.side_branches)
    }

    /// The repository that a linked worktree's directory belongs to, or else `directory` itself.
    fn common_directory(&mut self, directory: &Path) -> Result<PathBuf> {
        let is_linked = self.trees.find(Side::Base, &directory.join("commondir"))?.is_some();
        Ok(directory.ancestors().nth(if is_linked { 2 } else { 0 }).unwrap_or(directory).into())
    }

    fn carry_repository(
        &mut self,
        repository: &Path,
        changes: &[(PathBuf, &Path, &Net)],
        has_conflicts: bool,
    ) -> Result<()> {
        let (base, copy) = (
            self.trees.references(Side::Base, repository)?,
            self.trees.references(Side::Copy, repository)?,
        );
        let packed = packed_references(
            self.trees.store,
            self.planner.observe(&repository.join("packed-refs"), None)?.as_ref(),
        )?;
        let mut changed = BTreeMap::new();
        for (name, text) in
            copy.iter().filter(|(name, text)| base.get(*name) != Some(text) && is_carried(name))
        {
            let users = self.users_reference(repository, name, &packed)?;
            changed.extend(
                (users.as_ref() != Some(text))
                    .then(|| (name.clone(), users.as_ref() == base.get(name))),
            );
        }

        let worktrees = self.trees.find(Side::Base, &repository.join("worktrees"))?;
        let linked =
            differences(self.trees.store, &repository.join("worktrees"), None, worktrees.as_ref())?;
        let linked = linked
            .iter()
            .filter(|(path, ..)| path.ends_with("commondir"))
            .filter_map(|(path, ..)| path.parent());
        for checkout in [repository].into_iter().chain(linked) {
            let head = checkout.join("HEAD");
            let (old, new) =
                (self.trees.find(Side::Base, &head)?, self.trees.find(Side::Copy, &head)?);
            let texts = [old, new, self.planner.observe(&head, None)?]
                .map(|file| reference_text(self.trees.store, file.as_ref()));
            let [old, new, users] = texts.map(|text| text.ok().flatten());
            let branch =
                |text: &Option<String>| text.as_ref()?.strip_prefix("ref: ").map(PathBuf::from);
            let own = Vec::from_iter(changes.iter().filter(|(directory, path, _)| {
                directory == checkout && is_of_checkout(checkout, path)
            }));

            // The user's files must be those that the copy's index and `HEAD` go with.
            let mut is_untouched =
                !has_conflicts && new.is_some() && (users == old || users == new);
            if let Some(name) = branch(&users).filter(|name| is_carried(name)) {
                let text = self.users_reference(repository, &name, &packed)?;
                is_untouched &=
                    text.as_ref() == base.get(&name) || text.as_ref() == copy.get(&name);
            }
            is_untouched &= branch(&new).is_none_or(|name| changed.get(&name) != Some(&false));
            for path in [checkout.join("index"), checkout.join("reftable/tables.list")] {
                let sides =
                    [self.trees.find(Side::Base, &path)?, self.trees.find(Side::Copy, &path)?];
                let users = self.planner.observe(&path, None)?;
                let mut is_like = sides.iter().map(|side| {
                    is_equivalent(self.trees.store, &path, side.as_ref(), users.as_ref())
                });
                is_untouched &= is_like.any(|is_like| is_like.unwrap_or(false));
            }

            if is_untouched {
                for (_, path, Net { new, .. }) in own {
                    new.iter()
                        .filter(|new| new.is_file())
                        .try_for_each(|new| self.planner.set(path, new))?;
                }
            } else if own.iter().any(|(_, path, _)| path.starts_with(checkout.join("reftable"))) {
                self.planner.conflicts.insert(repository.into(), Conflict::RepositoryUsed);
            } else {
                branch(&users)
                    .and_then(|name| changed.get_mut(&name))
                    .into_iter()
                    .for_each(|can_move| *can_move = false);
                if let Some(id) =
                    new.as_ref().filter(|text| is_object_id(text) && new != old && new != users)
                {
                    self.put_aside(repository, Path::new("refs/heads/detached"), id, &packed)?;
                }
            }
        }
        for (name, can_move) in changed {
            match can_move {
                true => self.move_reference(repository, &name, &copy[&name])?,
                false if name.starts_with("refs/remotes") => {}
                false => self.put_aside(repository, &name, &copy[&name], &packed)?,
            }
        }
        Ok(())
    }

    fn move_reference(&mut self, repository: &Path, name: &Path, text: &str) -> Result<()> {
        self.write_reference(repository, name, text)?;
        let log = repository.join("logs").join(name);
        let (old, new) = (self.trees.find(Side::Base, &log)?, self.trees.find(Side::Copy, &log)?);
        match new.filter(Entry::is_file) {
            Some(new) if is_same(self.planner.observe(&log, None)?.as_ref(), old.as_ref()) => {
                self.planner.set(&log, &new)
            }
            _ => Ok(()),
        }
    }

    /// Gives the copy's value of the reference `name` a branch of its own, such as `sandbox/COPY/main`.
    fn put_aside(
        &mut self,
        repository: &Path,
        name: &Path,
        text: &str,
        packed: &References,
    ) -> Result<()> {
        let short = name
            .strip_prefix("refs/heads")
            .or(name.strip_prefix("refs"))
            .unwrap_or(name)
            .to_string_lossy();
        // A branch can only name a commit, and a tag may name a tag.
        let space =
            Path::new(if name.starts_with("refs/tags") { "refs/tags" } else { "refs/heads" });
        for suffix in [String::new()].into_iter().chain((2..).map(|number| format!("-{number}"))) {
            let side = format!("sandbox/{}/{short}{suffix}", self.copy_name);
            if self
                .users_reference(repository, &space.join(&side), packed)?
                .is_none_or(|users| users == text)
            {
                self.write_reference(repository, &space.join(&side), text)?;
                self.side_branches.push((short.into(), side));
                break;
            }
        }
        Ok(())
    }

    fn write_reference(&mut self, repository: &Path, name: &Path, text: &str) -> Result<()> {
        let path = repository.join(name);
        let mode = self
            .planner
            .observe(&path, None)?
            .filter(Entry::is_file)
            .map_or(0o644, |file| file.mode);
        self.planner.set(&path, &self.trees.store.put_file(format!("{text}\n").into(), mode)?)
    }

    fn users_reference(
        &self,
        repository: &Path,
        name: &Path,
        packed: &References,
    ) -> Result<Option<String>> {
        let loose = reference_text(
            self.trees.store,
            self.planner.observe(&repository.join(name), None)?.as_ref(),
        )?;
        Ok(loose.or_else(|| packed.get(name).cloned()))
    }
}

/// Whether `path` is one of the files in `checkout` that say what is checked out and staged.
fn is_of_checkout(checkout: &Path, path: &Path) -> bool {
    let inner = path.strip_prefix(checkout).unwrap_or(path);
    ["HEAD", "index", "logs/HEAD", "shallow"].iter().any(|name| inner == Path::new(name))
        || inner.starts_with("reftable")
        || inner.as_os_str().as_encoded_bytes().starts_with(b"sharedindex.")
}

/// The command chooses the names in `packed-refs`, so none may lead out of `refs`.
fn is_carried(name: &Path) -> bool {
    CARRIED_REFERENCES.iter().any(|prefix| name.starts_with(prefix))
        && name.as_os_str().len() < 1000
        && name.extension().is_none_or(|ending| ending != "lock")
        && name.components().all(|part| matches!(part, Component::Normal(part) if part.len() < 220 && !part.as_encoded_bytes().contains(&0)))
}

fn is_object_id(text: &str) -> bool {
    [40, 64].contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn reference_text(store: &Store, file: Option<&Entry>) -> Result<Option<String>> {
    let text =
        store.read_file(file, MAX_REFERENCE_BYTES)?.and_then(|bytes| String::from_utf8(bytes).ok());
    Ok(text
        .map(|text| text.trim().to_owned())
        .filter(|text| is_object_id(text) || text.starts_with("ref: refs/")))
}

/// Each line of `packed-refs` is a comment, a tag's target after `^`, or an ID and a name.
fn packed_references(store: &Store, file: Option<&Entry>) -> Result<References> {
    let bytes = store.read_file(file, MAX_PACKED_REFERENCES_BYTES)?.unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    let pairs =
        text.lines().filter_map(|line| line.split_once(' ')).filter(|(id, _)| is_object_id(id));
    Ok(pairs.map(|(id, name)| (name.into(), id.into())).collect())
}
