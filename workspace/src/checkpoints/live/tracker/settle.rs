//! Decides when the command has finished with a path, and then saves that path.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::Instant;

use rustix::fs::FileType;

use super::{QUIET_SPELL, RECHECK_INTERVAL, SETTLE_TIME, Touch, Tracker};
use crate::checkpoints::disk::file_type;
use crate::checkpoints::entry::{Author, Change, Status};
use crate::checkpoints::error::Result;
use crate::checkpoints::exclusions;
use crate::checkpoints::live::intent::Reach;
use crate::checkpoints::live::processes::{self, Activity};
use crate::checkpoints::live::touches::Touches;
use crate::checkpoints::paths::parent_of;
use crate::checkpoints::scan::Saving;

/// A larger file is saved only when it is closed, and at most twice in a step: at first, and at the end.
const MAX_OPEN_FILE_BYTES: u64 = 1 << 20;
/// A larger file that was opened for reading and writing is read again only if its times have changed.
const MAX_REREAD_BYTES: u64 = 64 << 20;

impl Tracker {
    /// Saves the paths that the command has finished with. At a step's end, that is all but large open files.
    pub(super) fn save_settled(&mut self, ends_step: bool) -> Result<()> {
        self.give_up_edited(None);
        let mut activities = HashMap::new();
        let mut is_over = |touch: &Touch| {
            let age = touch.at.elapsed();
            let activity =
                |thread| *activities.entry(thread).or_insert_with(|| processes::activity(thread));
            match touch.is_open {
                true => ends_step || age >= RECHECK_INTERVAL,
                false if age < SETTLE_TIME => false,
                false => match touch.thread.map_or(Activity::Resting, activity) {
                    Activity::Resting => true,
                    Activity::Running => age >= QUIET_SPELL,
                    Activity::OnDisk => age >= 10 * QUIET_SPELL,
                },
            }
        };
        let over = self.touches.paths.iter().filter(|(_, (_, touch))| is_over(touch));
        let mut due = Vec::from_iter(over.map(|(path, _)| path.clone()));
        let (start, is_blind_due) =
            (Instant::now(), self.touches.is_blind && self.next_full_read <= Instant::now());
        let reads_everything =
            is_blind_due || !due.is_empty() && !self.touches.linked_inodes.is_empty();
        self.spell.is_closed |= ends_step;
        if due.is_empty() && !reads_everything {
            return Ok(());
        }

        let with_maps = self.touches.paths.values().any(|(_, touch)| touch.is_mappable);
        let open = processes::files_open_for_writing(self.site.file_system.root(), with_maps);
        let mut still_open = Vec::new();
        due.retain(|path| {
            let Some(file) = self.site.root.stat(path).ok().flatten() else { return true };
            let is_large = file.st_size as u64 > MAX_OPEN_FILE_BYTES
                && file_type(&file) == FileType::RegularFile;
            let is_open = open.contains(&file.st_ino);
            let waits = !is_open
                && is_large
                && !self.spell.is_closed
                && !self.spell.saved_large.insert(path.clone());
            let stays = is_open || waits;
            still_open.extend(stays.then(|| (path.clone(), waits.then(|| Status::of(&file)))));
            !stays || ends_step && !is_large
        });
        if !due.is_empty() || is_blind_due {
            still_open.extend(
                self.save(&due, reads_everything, &open)?.into_iter().map(|path| (path, None)),
            );
        }
        if is_blind_due {
            // Reading may take a twentieth of the time.
            (self.touches.is_blind, self.next_full_read) =
                (self.is_unobserved, Instant::now() + QUIET_SPELL.max(20 * start.elapsed()));
        }
        for (path, left_as) in still_open {
            self.touch(path.clone(), Reach::Entry, None, with_maps)?;
            self.touches
                .paths
                .entry(path)
                .and_modify(|(_, touch)| (touch.is_open, touch.left_as) = (true, left_as));
        }
        Ok(())
    }

    /// Saves the paths `due`, and forgets their touches. Returns the changed files that are `open`.
    fn save(
        &mut self,
        due: &[PathBuf],
        reads_everything: bool,
        open: &HashSet<u64>,
    ) -> Result<Vec<PathBuf>> {
        let _shared = self.site.store.share()?;
        self.distrust_mappable(due)?;
        // A new marker can turn its directory into one that is left out.
        let marked = due.iter().filter(|path| path.file_name().is_some_and(exclusions::is_marker));
        let marked = marked.filter_map(|path| {
            Some((parent_of(path).filter(|above| parent_of(above).is_some())?, true))
        });
        let is_tree = |path: &PathBuf| {
            self.touches.paths.get(path).is_some_and(|(reach, _)| *reach == Reach::Tree)
        };
        let paths = Vec::from_iter(marked.chain(due.iter().map(|path| (&**path, is_tree(path)))));
        self.refresh(Saving::IfRoom, |refresh| match reads_everything {
            true => refresh.everything().map(drop),
            false => paths.into_iter().try_for_each(|(path, is_deep)| refresh.path(path, is_deep)),
        })?;
        let is_open = |change: &&Change| {
            change.author == Author::Command
                && change
                    .new
                    .as_ref()
                    .is_some_and(|new| new.is_file() && open.contains(&new.status.inode))
        };
        let still_open =
            self.unwritten.iter().filter(is_open).map(|change| change.path.clone()).collect();
        self.write_changes()?;
        due.iter().for_each(|path| _ = self.touches.paths.remove(path));
        let Touches { paths, linked_inodes, .. } = &mut self.touches;
        let touched = HashSet::<u64>::from_iter(
            paths
                .keys()
                .filter(|_| !linked_inodes.is_empty())
                .filter_map(|path| Some(self.site.root.stat(path).ok()??.st_ino)),
        );
        linked_inodes.retain(|inode| open.contains(inode) || touched.contains(inode));
        Ok(still_open)
    }

    /// A large file that waits to be saved is no longer the command's if somebody has edited it. This looks
    /// at all such files, or `only` at one.
    pub(super) fn give_up_edited(&mut self, only: Option<&Path>) {
        let is_edited = |path: &Path, (_, touch): &(Reach, Touch)| {
            let now = || self.site.root.stat(path).ok().flatten().map(|file| Status::of(&file));
            touch.left_as.is_some_and(|left| now().is_some_and(|now| !left.is_of_same_file(&now)))
        };
        match only {
            Some(path)
                if self.touches.paths.get(path).is_some_and(|touch| is_edited(path, touch)) =>
            {
                _ = self.touches.paths.remove(path)
            }
            Some(_) => {}
            None => self.touches.paths.retain(|path, touch| !is_edited(path, touch)),
        }
    }

    pub(super) fn distrust_mappable(&mut self, paths: &[PathBuf]) -> Result<()> {
        for path in paths {
            if self.touches.paths.get(path).is_some_and(|(_, touch)| touch.is_mappable) {
                self.baseline.distrust(&self.site.store, path, MAX_REREAD_BYTES)?;
            }
        }
        Ok(())
    }
}
