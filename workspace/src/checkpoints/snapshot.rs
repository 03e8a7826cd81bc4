//! Makes a complete checkpoint of a tree, or says quickly why it does not fit.

use std::cmp::Reverse;
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use common::lock;

use super::disk::Root;
use super::entry::{Checkpoint, LeftOut};
use super::error::{CheckpointError, Result};
use super::exclusions::Exclusions;
use super::progress::Progress;
use super::scan::{Found, Overlay, Saving, Scanner};
use super::store::Store;

/// If more than this is new since the previous checkpoint, the tree is measured before it is copied.
const MAX_UNMEASURED_BYTES: u64 = 64 << 20;
const MAX_LARGEST_SHOWN: usize = 3;

/// A tree on the disk, with all that reading it into a store takes.
#[derive(Clone, Copy)]
pub(super) struct Source<'a> {
    pub store: &'a Store,
    pub root: &'a Root,
    pub exclusions: &'a Exclusions,
    pub progress: &'a Progress,
}

pub(super) struct Snapshot {
    pub checkpoint: Checkpoint,
    /// The size of all that it covers.
    pub bytes: u64,
    pub left_out: Vec<(PathBuf, LeftOut)>,
}

impl<'a> Source<'a> {
    pub fn scanner(self, overlay: &'a Overlay, saving: Saving, room: &'a AtomicU64) -> Scanner<'a> {
        let Self { store, exclusions, progress, .. } = self;
        Scanner {
            store,
            exclusions,
            progress,
            overlay,
            saving,
            room,
            is_first: false,
            found: Found::default(),
        }
    }

    /// Saves every covered file. It fails if they have more than `max_bytes` together.
    pub fn snapshot(self, previous: Option<&Checkpoint>, max_bytes: u64) -> Result<Snapshot> {
        if previous.is_some() {
            match self.scan(previous, Saving::All, MAX_UNMEASURED_BYTES.min(max_bytes), max_bytes) {
                Err(CheckpointError::NoRoom(_)) => {}
                done => return done.map(|(snapshot, _)| snapshot),
            }
        }
        let (_, new_bytes) = self.scan(previous, Saving::Nothing, u64::MAX, max_bytes)?;
        self.progress.restart(Some(new_bytes));
        let saved = self.scan(previous, Saving::All, max_bytes, max_bytes);
        self.progress.restart(None);
        saved.map(|(snapshot, _)| snapshot)
    }

    /// Fails if the covered files have more than `max_bytes` together. It reads none of them.
    pub fn check_size(self, previous: Option<&Checkpoint>, max_bytes: u64) -> Result<()> {
        self.scan(previous, Saving::Nothing, u64::MAX, max_bytes).map(drop)
    }

    /// Also returns how much of `room` was taken.
    fn scan(
        self,
        previous: Option<&Checkpoint>,
        saving: Saving,
        room: u64,
        max_bytes: u64,
    ) -> Result<(Snapshot, u64)> {
        let (overlay, left) = (Overlay::new(), AtomicU64::new(room));
        let scanner =
            Scanner { is_first: previous.is_none(), ..self.scanner(&overlay, saving, &left) };
        let (checkpoint, found) = (scanner.root(self.root, previous)?, scanner.found);
        let bytes = found.total_bytes();
        if bytes > max_bytes {
            let mut largest = Vec::from_iter(std::mem::take(&mut *lock(&found.bytes)));
            largest.sort_by_key(|(_, bytes)| Reverse(*bytes));
            largest.truncate(MAX_LARGEST_SHOWN);
            return Err(CheckpointError::TooLarge { bytes, max_bytes, largest });
        }
        let mut left_out = std::mem::take(&mut *lock(&found.left_out));
        left_out.sort_by(|a, b| a.0.cmp(&b.0));
        Ok((Snapshot { checkpoint, bytes, left_out }, room - left.load(Relaxed)))
    }
}
