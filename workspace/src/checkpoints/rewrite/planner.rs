//! Compares wishes with the disk, and turns each into an action or a conflict.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;

use super::plan::{Action, Afterwards, Conflict, OnConflict, Plan};
use crate::checkpoints::disk::{self, Root};
use crate::checkpoints::entry::{Entry, Hash, Node, is_directory, is_same};
use crate::checkpoints::error::{Result, unreadable};
use crate::checkpoints::exclusions::Exclusions;
use crate::checkpoints::git_paths::is_equivalent;
use crate::checkpoints::merge::{Merged, merge};
use crate::checkpoints::moves::{packed_beside, unchanged};
use crate::checkpoints::paths::{parent_of, parents_of, shown};
use crate::checkpoints::progress::Progress;
use crate::checkpoints::review::{KeyNames, Net, describe};
use crate::checkpoints::scan::{Overlay, Saving};
use crate::checkpoints::snapshot::Source;
use crate::checkpoints::store::{Record, Store};

/// How much a plan may save of the files that it finds changed.
const MAX_SAVED_BYTES: u64 = 4 << 30;

pub struct Planner<'a> {
    pub store: &'a Store,
    /// The only place that the plan may write in.
    pub root: Root,
    pub actions: BTreeMap<PathBuf, Action>,
    pub conflicts: BTreeMap<PathBuf, Conflict>,
    pub withheld: Vec<PathBuf>,
    /// The paths that will be exactly as wished, with or without an action.
    pub(super) settled: BTreeSet<PathBuf>,
    progress: &'a Progress,
    pub(super) on_conflict: OnConflict,
    /// Whether each path is to be as wished, with nothing merged.
    pub is_exact: bool,
    /// The paths that an interrupted attempt was changing.
    interrupted: BTreeSet<PathBuf>,
    room: AtomicU64,
    merged: Vec<PathBuf>,
    marked: Vec<PathBuf>,
    pub(super) overwritten: Vec<PathBuf>,
}

impl<'a> Planner<'a> {
    pub fn new(
        store: &'a Store,
        progress: &'a Progress,
        root: Root,
        on_conflict: OnConflict,
        interrupted: BTreeSet<PathBuf>,
    ) -> Self {
        let (actions, conflicts, withheld, settled, merged, marked, overwritten) =
            Default::default();
        let room = MAX_SAVED_BYTES.into();
        Self {
            store,
            root,
            actions,
            conflicts,
            withheld,
            settled,
            progress,
            on_conflict,
            is_exact: false,
            interrupted,
            room,
            merged,
            marked,
            overwritten,
        }
    }

    /// What is at `path` now. Its content is saved. `likely` spares reading a file that has that status.
    pub fn observe(&self, path: &Path, likely: Option<&Entry>) -> Result<Option<Entry>> {
        let (root, overlay) = (&self.root, Overlay::new());
        let source = Source {
            store: self.store,
            root,
            exclusions: &Exclusions::none(),
            progress: self.progress,
        };
        self.progress.advance(1, 0)?;
        source.scanner(&overlay, Saving::IfRoom, &self.room).shallow(root, path, likely)
    }

    /// What is at `path` once the plan has been carried out.
    pub fn planned(&self, path: &Path) -> Result<Option<Entry>> {
        self.actions
            .get(path)
            .map_or_else(|| self.observe(path, None), |action| Ok(action.to.clone()))
    }

    /// Whether something is at `path` now, or may be.
    pub fn exists(&self, path: &Path) -> bool {
        !matches!(self.root.stat(path), Ok(None))
    }

    /// Asks that `path` be changed as from `from` to `to`.
    pub fn wish(&mut self, path: &Path, from: Option<&Entry>, to: Option<&Entry>) -> Result<()> {
        self.wish_or_merge(path, [from, to], true)
    }

    /// The same, but no other edit of the file is overwritten, whatever the user has asked for.
    pub fn wish_gently(
        &mut self,
        path: &Path,
        from: Option<&Entry>,
        to: Option<&Entry>,
    ) -> Result<()> {
        self.wish_or_merge(path, [from, to], false)
    }

    fn wish_or_merge(
        &mut self,
        path: &Path,
        [from, to]: [Option<&Entry>; 2],
        may_overwrite: bool,
    ) -> Result<()> {
        let is_left_out = |entry: Option<&Entry>| entry.and_then(Entry::left_out_as).is_some();
        // What a checkpoint has not covered is never removed, and cannot be made.
        if is_left_out(from) && (to.is_none() || is_left_out(to))
            || is_left_out(to) && from.is_none_or(Entry::is_directory)
        {
            return Ok(());
        }
        let to = to.filter(|to| to.left_out_as().is_none() && to.node != Node::Socket);
        let now = self.observe(path, from)?;
        // An entry is removed before one of another type is made, and a directory gets its mode last.
        let is_between =
            now.is_none() && to.is_some() || is_directory(now.as_ref()) && is_directory(to);
        let is_resumed = self.interrupted.contains(path) && is_between;
        let from =
            if is_resumed || is_left_out(from) && now.is_none() { now.as_ref() } else { from };

        let is_forced = self.is_exact && may_overwrite;
        let (to, list) = match merge(self.store, path, [from, to, now.as_ref()])? {
            Merged::Direct => (to.cloned(), None),
            _ if is_equivalent(self.store, path, now.as_ref(), to)? => {
                self.settled.insert(path.into());
                return Ok(());
            }
            _ if is_forced => (to.cloned(), Some(&mut self.overwritten)),
            Merged::Unneeded => return Ok(()),
            Merged::Combined(entry) => (Some(entry), Some(&mut self.merged)),
            Merged::Marked(entry) if self.on_conflict == OnConflict::Mark => {
                (Some(entry), Some(&mut self.marked))
            }
            Merged::Marked(_) | Merged::Conflict
                if self.on_conflict == OnConflict::Overwrite && may_overwrite =>
            {
                (to.cloned(), Some(&mut self.overwritten))
            }
            Merged::Marked(_) | Merged::Conflict => {
                self.conflicts.insert(
                    path.into(),
                    if now.is_some() { Conflict::Edited } else { Conflict::Deleted },
                );
                return Ok(());
            }
        };
        // A file that the command has left may go unsaved. One that somebody has changed since may not.
        let would_lose = list.is_some() && now.as_ref().is_some_and(Entry::is_unsaved);
        if would_lose || to.as_ref().is_some_and(Entry::is_unsaved) {
            self.conflicts.insert(path.into(), Conflict::Unsaved);
        } else if is_left_out(now.as_ref()) {
            self.conflicts.insert(path.into(), Conflict::InTheWay);
        } else {
            self.settled.extend((list.is_none() || is_forced).then(|| path.to_owned()));
            list.into_iter().for_each(|list| list.push(path.into()));
            self.actions.insert(path.into(), Action { now, to, is_resumed });
        }
        Ok(())
    }

    /// Asks that `path` be `to`, whatever it is now.
    pub fn set(&mut self, path: &Path, to: &Entry) -> Result<()> {
        let now = self.observe(path, None)?;
        self.wish(path, now.as_ref(), Some(to))
    }

    /// Takes back the wish for `path`.
    pub(super) fn forget(&mut self, path: &Path) {
        self.actions.remove(path);
        self.conflicts.remove(path);
        self.settled.remove(path);
        [&mut self.merged, &mut self.overwritten]
            .into_iter()
            .for_each(|list| list.retain(|other| other != path));
    }

    /// If git's index at `path` will stage the same as `exact`, this makes it `exact` byte for byte.
    pub fn prefer_index(&mut self, path: &Path, exact: &Entry) -> Result<()> {
        let now = self.observe(path, None)?;
        let planned = self.actions.get(path).map_or(&now, |action| &action.to);
        if is_equivalent(self.store, path, planned.as_ref(), Some(exact))? {
            self.settled.insert(path.into());
            if !is_same(now.as_ref(), Some(exact)) {
                self.actions.insert(
                    path.into(),
                    Action { now, to: Some(exact.clone()), is_resumed: false },
                );
            }
        }
        Ok(())
    }

    /// Checks that the actions fit together, and with all else on the disk.
    pub fn finish(
        mut self,
        record: Record,
        afterwards: Afterwards,
        lists_git_files: bool,
    ) -> Result<Plan> {
        self.keep_directories_in_use()?;
        self.make_parents()?;
        let mut context = Vec::new();
        for packed in
            BTreeSet::from_iter(self.actions.keys().filter_map(|path| packed_beside(path)))
        {
            if !self.actions.contains_key(&packed) && self.exists(&packed.with_file_name("HEAD")) {
                context.push(unchanged(packed.clone(), self.observe(&packed, None)?));
            }
        }
        let nets = self
            .actions
            .iter()
            .map(|(path, action)| (path.clone(), Net::new(action.now.clone(), action.to.clone())));
        let changes = KeyNames::new(&self.root.places.files, Default::default()).mark(describe(
            self.store,
            &nets.collect(),
            lists_git_files,
        )?);
        let is_topmost =
            |path: &Path| !path.ancestors().skip(1).any(|above| self.conflicts.contains_key(above));
        let conflicts = self.conflicts.iter().filter(|(path, _)| is_topmost(path));
        let [merged, marked, overwritten] =
            [self.merged, self.marked, self.overwritten].map(|paths| {
                Vec::from_iter(
                    paths
                        .iter()
                        .filter(|path| self.actions.contains_key(*path))
                        .map(|path| shown(path).into()),
                )
            });
        Ok(Plan {
            changes,
            merged,
            marked,
            overwritten,
            conflicts: conflicts.map(|(path, conflict)| (shown(path).into(), *conflict)).collect(),
            withheld: self.withheld.iter().map(|path| shown(path).into()).collect(),
            outside: Vec::new(),
            side_branches: Vec::new(),
            is_uncommitted: false,
            actions: self.actions,
            context,
            root: self.root,
            record,
            afterwards,
        })
    }

    /// A directory is removed only if everything in it is.
    fn keep_directories_in_use(&mut self) -> Result<()> {
        let removes_directory = |action: &Action| {
            is_directory(action.now.as_ref()) && !is_directory(action.to.as_ref())
        };
        let directories = self.actions.iter().rev().filter(|(_, action)| removes_directory(action));
        for path in Vec::from_iter(directories.map(|(path, _)| path.clone())) {
            let names =
                self.root.directory(&path, disk::READ).and_then(|directory| directory.names());
            let is_removed = |name: &Vec<u8>| {
                self.actions
                    .get(&path.join(OsStr::from_bytes(name)))
                    .is_some_and(|action| action.to.is_none())
            };
            let is_emptied = match names {
                Err(errno) if disk::is_out_of_reach(errno) => false,
                names => names.map_err(unreadable(&path))?.iter().all(is_removed),
            };
            if !is_emptied && self.actions.remove(&path).is_some_and(|action| action.to.is_some()) {
                self.conflicts.insert(path, Conflict::InTheWay);
            }
        }
        Ok(())
    }

    /// Makes the directories that are missing above a new entry. Anything else there, such as a link that
    /// the command has planted, is a conflict.
    fn make_parents(&mut self) -> Result<()> {
        let mut is_usable = HashMap::<PathBuf, bool>::new();
        let new = self.actions.iter().filter(|(_, action)| action.now.is_none());
        for path in Vec::from_iter(new.map(|(path, _)| path.clone())) {
            let below_top = parents_of(&path).filter(|parent| parent_of(parent).is_some());
            for parent in Vec::from_iter(below_top).into_iter().rev() {
                if !is_usable.contains_key(parent) {
                    is_usable.insert(parent.into(), self.make_parent(parent)?);
                }
                if !is_usable[parent] {
                    self.conflicts.entry(parent.into()).or_insert(Conflict::InTheWay);
                    self.actions.remove(&path);
                    break;
                }
            }
        }
        Ok(())
    }

    fn make_parent(&mut self, path: &Path) -> Result<bool> {
        let found = match (self.actions.get(path), self.root.stat(path)) {
            (Some(action), _) => return Ok(is_directory(action.to.as_ref())),
            (_, Err(errno)) if disk::is_out_of_reach(errno) => return Ok(false),
            (_, found) => found.map_err(unreadable(path))?,
        };
        let directory = Entry::planned(Node::Directory(Hash::default()), 0o755);
        let action = Action { now: None, to: Some(directory), is_resumed: false };
        self.actions.extend(found.is_none().then(|| (path.to_owned(), action)));
        Ok(found.is_none_or(|stat| disk::file_type(&stat) == rustix::fs::FileType::Directory))
    }
}
