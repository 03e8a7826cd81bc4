//! Carries a plan out. What it replaces is in the store, and on the disk, before anything is changed.
//!
//! Every directory is reached by descriptor with no link followed. A file is never changed in place,
//! since it may have another name outside the workspace. It is written beside its place and renamed.

use std::collections::{BTreeSet, HashMap};
use std::ffi::{OsStr, OsString};
use std::fs::{File, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use nix::unistd::Uid;
use rustix::fs::{self, AtFlags, FileType, Gid, Mode, OFlags, Stat};

use super::plan::{Action, Plan};
use crate::checkpoints::compare::differences;
use crate::checkpoints::disk::{self, Directory, Root, file_type};
use crate::checkpoints::entry::{self, Author, Change, Entry, Hash, Node, Status, is_directory};
use crate::checkpoints::error::{CheckpointError, Result};
use crate::checkpoints::paths::{parent_of, shown};
use crate::checkpoints::progress::Progress;
use crate::checkpoints::store::{Kind, Record, Segment, Store};
use crate::key_files::known;

/// A temporary name is cut to this, so that its ending fits.
const MAX_STEM_BYTES: usize = 230;

struct Writer<'a> {
    store: &'a Store,
    progress: &'a Progress,
    plan: &'a Plan,
    /// For each file that had several names, a path that has it now.
    twins: HashMap<(u64, Hash, u32), PathBuf>,
}

/// Returns the ID under which the change is recorded, if there was anything to write.
pub fn carry_out(store: &Store, progress: &Progress, mut plan: Plan) -> Result<Option<String>> {
    let _alone = store.lock_for_rewriting()?;
    for (path, action) in &plan.actions {
        if !plan.root.stat(path).is_ok_and(|stat| is_as_planned(action.now.as_ref(), stat.as_ref()))
        {
            return Err(CheckpointError::Stale(shown(path).into()));
        }
    }
    // One redo takes back both an interrupted undo and the rest of it.
    let interrupted = latest_interrupted(store)?.filter(|record| record.kind == plan.record.kind);
    let is_recorded = !plan.is_empty() || interrupted.is_some();
    plan.record = Record { part: plan.record.part.clone(), ..interrupted.unwrap_or(plan.record) };
    if is_recorded {
        let change = |(path, action): (&PathBuf, &Action)| Change {
            path: path.clone(),
            old: action.now.clone(),
            new: action.to.clone(),
            author: Author::Command,
        };
        let changes = plan.actions.iter().filter(|(_, action)| !action.is_resumed).map(change);
        let changes = changes.chain(plan.context.clone()).collect();
        store.save_record(
            &plan.record,
            Some(&Segment { spell: 1, time: entry::now(), commands: Vec::new(), changes }),
        )?;
        store.sync()?;
        plan.afterwards.masked_files.iter().try_for_each(|[from, to]| known::merge(from, to))?;
        Writer { store, progress, plan: &plan, twins: HashMap::new() }.write()?;
    }
    for (id, is_undone) in &plan.afterwards.undone {
        // A run under way writes its own record.
        if let Some(record) = store.record(id)?.filter(|record| record.base.is_none()) {
            store.save_record(&Record { is_undone: *is_undone, ..record }, None)?;
        }
    }
    if let Some((name, info)) = &plan.afterwards.copy {
        store.set_copy_info(name, info)?;
    }
    plan.record.end = Some(Timestamp::now());
    is_recorded.then(|| store.save_record(&plan.record, None).map(|()| plan.record.id)).transpose()
}

/// The paths that the latest undo, redo or apply was changing in `copy` or the workspace, if it was
/// interrupted. Its temporary files are removed.
pub fn interrupted_paths(
    store: &Store,
    root: &Root,
    copy: Option<&str>,
) -> Result<BTreeSet<PathBuf>> {
    let _alone = store.lock_for_rewriting()?;
    let Some(record) = latest_interrupted(store)?.filter(|record| record.copy.as_deref() == copy)
    else {
        return Ok(BTreeSet::new());
    };
    let changes = store.segments(&record.id)?.into_iter().flat_map(|segment| segment.changes);
    let paths = BTreeSet::from_iter(
        changes.filter(|change| change.author == Author::Command).map(|change| change.path),
    );
    for (parent, name) in paths.iter().filter_map(|path| open_parent(root, path).ok()) {
        let _ = fs::unlinkat(&parent, temporary_name(name, &record), AtFlags::empty());
    }
    Ok(paths)
}

fn latest_interrupted(store: &Store) -> Result<Option<Record>> {
    let latest = store.records()?.into_iter().rfind(|record| !matches!(record.kind, Kind::Run(_)));
    Ok(latest.filter(|record| record.end.is_none()))
}

impl Writer<'_> {
    fn write(mut self) -> Result<()> {
        let actions = &self.plan.actions;
        self.progress.restart(Some(
            actions.values().filter_map(|action| action.to.as_ref()).map(Entry::file_len).sum(),
        ));
        self.find_twins()?;
        let at = |path: &Path, done: Result<()>| match done {
            Err(CheckpointError::Store(cause)) => {
                Err(CheckpointError::Unwritable { path: shown(path).into(), cause })
            }
            done => done,
        };
        // A rename replaces anything but a directory, and with anything but a directory.
        let is_removal = |action: &Action| {
            action.to.is_none()
                || is_directory(action.now.as_ref()) != is_directory(action.to.as_ref())
        };
        for (path, action) in actions.iter().rev().filter(|(_, action)| is_removal(action)) {
            action.now.iter().try_for_each(|now| {
                at(path, self.remove(path, now).map_err(CheckpointError::Store))
            })?;
            self.progress.advance(u64::from(action.to.is_none()), 0)?;
        }
        for (path, action) in actions {
            let now = action.now.as_ref().filter(|_| !is_removal(action));
            action
                .to
                .iter()
                .filter(|_| !is_directory(now))
                .try_for_each(|to| at(path, self.make(path, now, to)))?;
        }
        for (path, to) in
            actions.iter().rev().filter_map(|(path, action)| Some((path, action.to.as_ref()?)))
        {
            if to.is_directory() {
                let directory = self.plan.root.directory(path, 0).map_err(io::Error::from);
                at(
                    path,
                    directory
                        .and_then(|directory| directory.set_mode(to.mode))
                        .map_err(CheckpointError::Store),
                )?;
            }
        }
        Ok(())
    }

    fn remove(&self, path: &Path, now: &Entry) -> io::Result<()> {
        let (parent, name) = open_parent(&self.plan.root, path)?;
        check(&parent, name, Some(now))?;
        Ok(fs::unlinkat(
            &parent,
            name,
            if now.is_directory() { AtFlags::REMOVEDIR } else { AtFlags::empty() },
        )?)
    }

    fn make(&mut self, path: &Path, now: Option<&Entry>, to: &Entry) -> Result<()> {
        let (parent, name) = open_parent(&self.plan.root, path).map_err(CheckpointError::Store)?;
        let temporary = temporary_name(name, &self.plan.record);
        let made = match to.is_directory() {
            true => fs::mkdirat(&parent, name, Mode::from(to.mode | 0o700))
                .map(|()| give_owner(&parent, name, to))
                .map_err(to_store_error),
            false => self.make_beside(&parent, &temporary, to).and_then(|()| {
                check(&parent, name, now).map_err(CheckpointError::Store)?;
                fs::renameat(&parent, &temporary, &parent, name).map_err(to_store_error)
            }),
        };
        made.inspect_err(|_| _ = fs::unlinkat(&parent, &temporary, AtFlags::empty()))?;
        self.twins.extend(twin_key(to).map(|key| (key, path.to_owned())));
        self.progress.advance(1, 0)
    }

    fn make_beside(&self, parent: &Directory, name: &OsStr, to: &Entry) -> Result<()> {
        let twin =
            twin_key(to).and_then(|key| open_parent(&self.plan.root, self.twins.get(&key)?).ok());
        if twin.is_some_and(|(other, other_name)| {
            fs::linkat(&other, other_name, parent, name, AtFlags::empty()).is_ok()
        }) {
            return Ok(());
        }
        let create = OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = match &to.node {
            Node::Link(text) => {
                return fs::symlinkat(OsStr::from_bytes(text), parent, name)
                    .map(|()| give_owner(parent, name, to))
                    .map_err(to_store_error);
            }
            Node::Pipe => fs::mknodat(parent, name, FileType::Fifo, Mode::RUSR, 0).and_then(|()| {
                fs::openat(
                    parent,
                    name,
                    OFlags::NONBLOCK | OFlags::NOFOLLOW | OFlags::CLOEXEC,
                    Mode::empty(),
                )
            }),
            _ => fs::openat(parent, name, create | OFlags::WRONLY, Mode::RUSR | Mode::WUSR),
        };
        let file = File::from(file.map_err(to_store_error)?);
        to.content()
            .into_iter()
            .try_for_each(|content| self.store.copy_to(content, &file, self.progress))?;
        give_owner(parent, name, to);
        file.set_permissions(Permissions::from_mode(to.mode)).map_err(CheckpointError::Store)
    }

    /// Finds the files that stay, and that had another name which comes back.
    fn find_twins(&mut self) -> Result<()> {
        let Plan { actions, root, record, .. } = self.plan;
        let wanted = BTreeSet::from_iter(
            actions.values().filter_map(|action| twin_key(action.to.as_ref()?)),
        );
        let Some(head) = self.store.head(record.copy.as_deref())?.filter(|_| !wanted.is_empty())
        else {
            return Ok(());
        };
        for (path, _, file) in differences(self.store, Path::new(""), None, Some(&head.files))? {
            let Some((file, content)) =
                file.as_ref().and_then(|file| Some((file, *file.content()?)))
            else {
                continue;
            };
            let key = (file.status.inode, content, file.mode);
            let is_unchanged = || {
                root.stat(&path)
                    .ok()
                    .flatten()
                    .is_some_and(|stat| file.status.is_of_same_file(&Status::of(&stat)))
            };
            if wanted.contains(&key) && !actions.contains_key(&path) && is_unchanged() {
                self.twins.insert(key, path);
            }
        }
        Ok(())
    }
}

fn twin_key(file: &Entry) -> Option<(u64, Hash, u32)> {
    Some((file.status.inode, *file.content().filter(|_| file.status.links > 1)?, file.mode))
}

fn open_parent<'a>(root: &Root, path: &'a Path) -> io::Result<(Directory, &'a OsStr)> {
    let (parent, name) =
        parent_of(path).zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    Ok((root.directory(parent, disk::WRITE)?, name))
}

/// A run that is under way takes `.env.123.tmp` for a copy of `.env`, and masks it.
fn temporary_name(name: &OsStr, record: &Record) -> OsString {
    let mut temporary =
        OsStr::from_bytes(&name.as_bytes()[..name.len().min(MAX_STEM_BYTES)]).to_owned();
    temporary.push(format!(".{}.tmp", record.time.as_microsecond()));
    temporary
}

/// Fails if somebody has changed an entry since the plan was made.
fn check(parent: &Directory, name: &OsStr, planned: Option<&Entry>) -> io::Result<()> {
    match is_as_planned(planned, parent.stat_of(name)?.as_ref()) {
        true => Ok(()),
        false => Err(io::Error::other("another program is changing it")),
    }
}

fn is_as_planned(planned: Option<&Entry>, stat: Option<&Stat>) -> bool {
    let (Some(planned), Some(stat)) = (planned, stat) else {
        return planned.is_none() && stat.is_none();
    };
    let (then, now) = (planned.status, Status::of(stat));
    // We change that time ourselves, by removing another of the file's names or by making it readable.
    let ignores_change_time = then.links > 1 || planned.mode & 0o400 == 0;
    match planned.is_directory() {
        true => file_type(stat) == FileType::Directory,
        false if ignores_change_time => then.is_of_same_file(&now),
        false => then.is_of_same_version(&now),
    }
}

/// Only root can give a file away, and others only to their own groups. So this may fail.
fn give_owner(parent: &Directory, name: &OsStr, Entry { owner: (user, group), .. }: &Entry) {
    if *user != u32::MAX
        && (*user, *group) != (Uid::effective().as_raw(), nix::unistd::Gid::effective().as_raw())
    {
        let user = Uid::effective().is_root().then(|| fs::Uid::from_raw(*user));
        let _ =
            fs::chownat(parent, name, user, Some(Gid::from_raw(*group)), AtFlags::SYMLINK_NOFOLLOW);
    }
}

fn to_store_error(errno: rustix::io::Errno) -> CheckpointError {
    CheckpointError::Store(errno.into())
}
