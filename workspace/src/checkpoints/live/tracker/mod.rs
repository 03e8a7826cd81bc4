//! Follows the paths that the command changes, and writes their changes to the store.
//!
//! The whole tree is read only at a run's start and end. In between, a path is read when the command
//! has finished with it. Before the command first changes a path, that path is compared with the disk, so
//! that an edit of the user's is saved before the command can destroy it.

mod settle;

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use launcher::FileSystem;
use nix::unistd::Pid;

use super::baseline::{Baseline, Refresh};
use super::intent::{self, Reach, Target};
use super::journal::{Journal, Note};
use super::touches::Touches;
use crate::checkpoints::disk::Root;
use crate::checkpoints::entry::{self, Author, Change, Checkpoint, LeftOut, Status};
use crate::checkpoints::error::Result;
use crate::checkpoints::exclusions::Exclusions;
use crate::checkpoints::progress::Progress;
use crate::checkpoints::scan::Saving;
use crate::checkpoints::snapshot::Source;
use crate::checkpoints::store::{Record, Segment, Store};

/// A write after this long without one begins a new step.
const QUIET_SPELL: Duration = Duration::from_secs(1);
/// A path is read when no call has named it for this long, and the caller is at rest.
pub(super) const SETTLE_TIME: Duration = Duration::from_millis(100);
/// After a call whose paths are not known, every change counts as the command's for this long.
const BLIND_SPELL: Duration = Duration::from_millis(300);
/// How often a file that stays open is looked at, and how often a path's note in the journal is renewed.
const RECHECK_INTERVAL: Duration = Duration::from_millis(500);
const MAX_CHANGED_EXCLUDED: usize = 100;
const MAX_JOURNAL_BYTES: u64 = 1 << 20;
const MAX_COMMANDS_PER_STEP: usize = 100;

/// The tree that a run changes, with the store for it.
pub(super) struct Site {
    pub store: Arc<Store>,
    pub root: Root,
    pub exclusions: Exclusions,
    pub progress: Arc<Progress>,
    pub file_system: Arc<FileSystem>,
    /// The inodes of the files that the run's output and its log go to.
    pub outputs: Vec<u64>,
}

pub(super) struct Tracker {
    pub site: Site,
    pub record: Record,
    pub journal: Journal,
    /// The first paths that the policy excludes, and in which the command has changed something that was there.
    pub changed_excluded: BTreeSet<PathBuf>,
    baseline: Baseline,
    touches: Touches<Touch>,
    spell: Spell,
    /// How many more bytes of the command's work may be saved.
    room: AtomicU64,
    /// As much again, which is kept for the files as the command leaves them.
    final_room: u64,
    /// The same for the user's edits, which the command must not crowd out.
    users_room: AtomicU64,
    /// Changes that are in the baseline, and not in the store yet.
    unwritten: Vec<Change>,
    /// Whether no call is observed, so that every change counts as the command's.
    is_unobserved: bool,
    /// While any path may be changing: when the whole tree is read next.
    next_full_read: Instant,
    has_segments: bool,
}

/// The command's latest call on a path.
#[derive(Clone, Copy)]
struct Touch {
    thread: Option<Pid>,
    at: Instant,
    /// When the journal was last told of the path.
    noted_at: Instant,
    is_mappable: bool,
    /// Whether the file was open for writing when it was last looked at.
    is_open: bool,
    /// For a large file that is closed, and waits for the step's end: its status as the command has left it.
    left_as: Option<Status>,
}

/// A time in which the command writes with no long pause.
#[derive(Default)]
struct Spell {
    number: u64,
    time: i64,
    last_call: Option<Instant>,
    /// Whether all its changes have been read.
    is_closed: bool,
    /// The large files that have been saved once.
    saved_large: HashSet<PathBuf>,
    commands: HashSet<String>,
    /// Those of `commands` that no segment has yet.
    new_commands: Vec<String>,
}

impl Site {
    pub fn source(&self) -> Source<'_> {
        Source {
            store: &self.store,
            root: &self.root,
            exclusions: &self.exclusions,
            progress: &self.progress,
        }
    }
}

impl Tracker {
    /// `first` is the first checkpoint. `room` is what it has left of `max_bytes`.
    pub fn new(
        site: Site,
        record: Record,
        journal: Journal,
        first: Checkpoint,
        room: u64,
        max_bytes: u64,
    ) -> Self {
        Self {
            site,
            record,
            journal,
            changed_excluded: BTreeSet::new(),
            baseline: Baseline::new(first),
            touches: Touches::new(),
            spell: Spell { time: entry::now(), ..Spell::default() },
            room: (room / 2).into(),
            final_room: room / 2,
            users_room: max_bytes.into(),
            unwritten: Vec::new(),
            is_unobserved: false,
            next_full_read: Instant::now() + QUIET_SPELL,
            has_segments: false,
        }
    }

    /// From now on every change counts as the command's.
    pub fn go_unobserved(&mut self) -> Result<()> {
        (self.is_unobserved, self.touches.is_blind) = (true, true);
        self.journal.add(&Note::Blind { time: entry::now() })
    }

    /// Call this before a call goes on whose paths are not known. Until such calls pause, every change
    /// counts as the command's. So the user's edits so far are saved first.
    pub fn before_unknown_change(&mut self) -> Result<()> {
        self.note_call()?;
        if !self.touches.is_blind {
            let _shared = self.site.store.share()?;
            self.refresh(Saving::AllButKnown, |refresh| refresh.everything())?;
            self.write_changes()?;
            self.journal.add(&Note::Blind { time: entry::now() })?;
        }
        (self.touches.is_blind, self.next_full_read) = (true, Instant::now() + BLIND_SPELL);
        self.spell.last_call = Some(Instant::now());
        Ok(())
    }

    /// Call this if the latest call was held for long after [`Tracker::before_change`]. It goes on only now.
    pub fn after_long_hold(&mut self) {
        let now = Instant::now();
        self.touches.paths.values_mut().for_each(|(_, touch)| touch.at = now);
        self.spell.last_call =
            self.spell.last_call.map(|last| if self.spell.is_closed { last } else { now });
        self.next_full_read = self.next_full_read.max(now + BLIND_SPELL);
    }

    /// Call this before a call goes on. Returns whether it changes anything that is covered.
    pub fn before_change(&mut self, targets: Vec<Target>, thread: Pid) -> Result<bool> {
        let mut covered = Vec::new();
        for target in targets {
            self.note_if_excluded(&target)?;
            if self.touches.paths.contains_key(&target.path) || self.is_covered(&target.path)? {
                covered.push(target);
            }
        }
        if covered.is_empty() {
            return Ok(false);
        }
        self.note_call()?;
        for target in &covered {
            intent::behind_lock(target)
                .iter()
                .chain([target])
                .try_for_each(|target| self.save_users_edits(target))?;
        }
        for Target { path, reach, is_in_place, is_mappable, .. } in covered {
            let stat = is_in_place.then(|| self.site.root.stat(&path).ok().flatten()).flatten();
            if let Some(file) = stat.filter(|file| file.st_nlink > 1)
                && self.touches.linked_inodes.insert(file.st_ino)
            {
                self.journal.add(&Note::LinkedInode(file.st_ino))?;
            }
            self.touch(path, reach, Some(thread), is_mappable)?;
        }
        Ok(true)
    }

    /// Whether another command line would still be listed for this step.
    pub fn takes_commands(&self) -> bool {
        self.spell.commands.len() < MAX_COMMANDS_PER_STEP
    }

    /// Changes with each new step.
    pub fn spell_number(&self) -> u64 {
        self.spell.number
    }

    pub fn note_command(&mut self, line: String) -> Result<()> {
        if self.spell.commands.insert(line.clone()) {
            self.journal.add(&Note::Command(line.clone()))?;
            self.spell.new_commands.push(line);
        }
        Ok(())
    }

    /// Saves the paths that the command has finished with. Returns whether any are left.
    pub fn tick(&mut self) -> Result<bool> {
        if self.touches.is_blind {
            self.journal.add(&Note::Blind { time: entry::now() })?;
        }
        let is_quiet = self.spell.last_call.is_some_and(|last| last.elapsed() >= QUIET_SPELL);
        self.save_settled(is_quiet && !self.spell.is_closed)?;
        Ok(!self.touches.paths.is_empty() || self.touches.is_blind)
    }

    /// Reads the whole tree, and ends the record. `also_changed` is what the supervisor has changed for
    /// the command. Returns whether anything has changed in the run.
    pub fn finish(&mut self, also_changed: Vec<PathBuf>) -> Result<bool> {
        let _shared = self.site.store.share()?;
        self.give_up_edited(None);
        also_changed.into_iter().try_for_each(|path| self.touch(path, Reach::Tree, None, false))?;
        self.distrust_mappable(&Vec::from_iter(self.touches.paths.keys().cloned()))?;
        *self.room.get_mut() += self.final_room;
        self.baseline.distrust_unsaved();
        // Whatever has a later change time than the end is not in the last checkpoint.
        let end = Timestamp::now();
        let last = self.refresh(Saving::IfRoom, |refresh| refresh.everything())?;
        self.write_changes()?;
        let store = &self.site.store;
        (self.record.end, self.record.base) = (Some(end), None);
        match self.has_segments {
            true => store.save_record(&self.record, None)?,
            false => store.remove_records(&[&self.record.id])?,
        }
        self.journal.remove();
        store.set_head(self.record.copy.as_deref(), &last)?;
        Ok(self.has_segments)
    }

    fn note_if_excluded(&mut self, Target { path, exists, .. }: &Target) -> Result<()> {
        if *exists
            && !self.record.exclude.is_empty()
            && self.changed_excluded.len() < MAX_CHANGED_EXCLUDED
        {
            let (top, entry) = match self.baseline.first_gap_above(&self.site.store, path)? {
                Some(gap) => gap,
                None => (&**path, self.baseline.known(&self.site.store, path)?),
            };
            let is_excluded =
                entry.and_then(|entry| entry.left_out_as()) == Some(LeftOut::Excluded);
            self.changed_excluded.extend(is_excluded.then(|| top.to_owned()));
        }
        Ok(())
    }

    /// Whether a change to `path` could change a checkpoint.
    fn is_covered(&mut self, path: &Path) -> Result<bool> {
        let Some((gap, entry)) = self.baseline.first_gap_above(&self.site.store, path)? else {
            return Ok(true);
        };
        let is_left_out = |above: &Path| self.site.exclusions.by_path(above, true).is_some();
        let mut unknown = path.ancestors().skip(1).take_while(|above| above.starts_with(gap));
        // The command may have just put another directory in the place of one that was left out.
        let was_left_out =
            entry.is_some_and(|entry| entry.left_out_as().is_some()) && !self.touches.covers(gap);
        Ok(!was_left_out && !unknown.any(is_left_out))
    }

    fn note_call(&mut self) -> Result<()> {
        if self.spell.last_call.is_none_or(|last| last.elapsed() >= QUIET_SPELL) {
            if !self.spell.is_closed {
                self.save_settled(true)?;
            }
            let (number, time) = (self.spell.number + 1, entry::now());
            self.spell = Spell { number, time, ..Spell::default() };
            if self.touches.paths.is_empty() || self.journal.len() > MAX_JOURNAL_BYTES {
                self.journal.clear()?;
                let still_touched = self.touches.paths.iter().map(|(path, (reach, _))| {
                    Note::Touch { path: path.clone(), reach: *reach, time }
                });
                still_touched.into_iter().try_for_each(|note| self.journal.add(&note))?;
            }
            self.journal.add(&Note::Spell { number, time })?;
        }
        self.spell.last_call = Some(Instant::now());
        Ok(())
    }

    /// Saves what is at a path, if somebody outside has changed that since it was last read.
    fn save_users_edits(&mut self, Target { path, reach, exists, .. }: &Target) -> Result<()> {
        self.give_up_edited(Some(path));
        let is_tree = *reach == Reach::Tree;
        let is_own = match self.touches.paths.get(path) {
            Some((Reach::Reference, _)) => false,
            Some((known, _)) => !is_tree || *known == Reach::Tree,
            None => self.touches.covers(path),
        };
        let is_saved = is_own
            || match exists {
                true => !is_tree && self.baseline.is_current(self.site.source(), path)?,
                false => self.baseline.known(&self.site.store, path)?.is_none(),
            };
        if is_saved {
            return Ok(());
        }
        let _shared = self.site.store.share()?;
        // The command's own files that had no room must not stop the run now.
        self.refresh(Saving::AllButKnown, |refresh| refresh.path(path, is_tree))?;
        // The wait for this must not look like a pause of the command's.
        self.spell.last_call = Some(Instant::now());
        self.write_changes()
    }

    fn touch(
        &mut self,
        path: PathBuf,
        reach: Reach,
        thread: Option<Pid>,
        is_mappable: bool,
    ) -> Result<()> {
        let (at, known) = (Instant::now(), self.touches.paths.get(&path).copied());
        let mut touch =
            Touch { thread, at, noted_at: at, is_mappable, is_open: false, left_as: None };
        let reach = known.map_or(reach, |(known, _)| known.max(reach));
        touch.is_mappable |= known.is_some_and(|(_, known)| known.is_mappable);
        match known {
            Some((known, Touch { noted_at, .. }))
                if known == reach && at - noted_at < RECHECK_INTERVAL =>
            {
                touch.noted_at = noted_at;
            }
            _ => {
                self.journal.add(&Note::Touch { path: path.clone(), reach, time: entry::now() })?
            }
        }
        self.touches.paths.insert(path, (reach, touch));
        Ok(())
    }

    /// Lets `read` read from the disk, and keeps the changes that it finds, even if it then fails.
    fn refresh<T>(
        &mut self,
        saving: Saving,
        read: impl FnOnce(&mut Refresh<'_>) -> Result<T>,
    ) -> Result<T> {
        let room = if saving == Saving::IfRoom { &self.room } else { &self.users_room };
        let mut refresh = Refresh::new(&mut self.baseline, self.site.source(), saving, room);
        self.site.progress.restart(None);
        let result = read(&mut refresh);
        self.touches.attribute(&mut refresh.changes, |_, _| true);
        for change in refresh.changes.iter_mut().filter(|change| change.author == Author::Outside) {
            if change
                .new
                .as_ref()
                .is_some_and(|new| new.is_file() && self.site.outputs.contains(&new.status.inode))
            {
                change.author = Author::Nobody;
            }
        }
        self.unwritten.append(&mut refresh.changes);
        result
    }

    fn write_changes(&mut self) -> Result<()> {
        if self.unwritten.is_empty() {
            // The baseline may name contents that are only pending.
            return self.site.store.flush();
        }
        let (changes, commands) =
            (std::mem::take(&mut self.unwritten), std::mem::take(&mut self.spell.new_commands));
        let segment =
            Segment { spell: self.spell.number, time: self.spell.time, commands, changes };
        let written = self.site.store.add_segment(&self.record.id, &segment);
        match written {
            Ok(()) => self.has_segments = true,
            Err(_) => {
                (self.unwritten, self.spell.new_commands) = (segment.changes, segment.commands)
            }
        }
        written
    }
}
