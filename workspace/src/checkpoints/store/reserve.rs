//! A file that only takes room. If a command fills the disk, removing this file lets its run be recorded and undone.

use std::fs::{self, File};
use std::path::PathBuf;

use common::state::State;
use rustix::fs::{FallocateFlags, fallocate, statvfs};

const RESERVE_BYTES: u64 = 1 << 20;

/// Makes the file, unless the disk is nearly full already. A failure only means that there is no reserve.
pub fn keep_reserve(state: &State) {
    if free_bytes(state) > 16 * RESERVE_BYTES
        && let Ok(file) = File::create_new(path(state))
    {
        let _ = fallocate(file, FallocateFlags::empty(), 0, RESERVE_BYTES);
    }
}

/// Removes the file if the disk is full. Call it only when no command is writing.
pub fn use_reserve_if_full(state: &State) {
    if free_bytes(state) < RESERVE_BYTES {
        let _ = fs::remove_file(path(state));
    }
}

fn free_bytes(state: &State) -> u64 {
    statvfs(&state.directory.real).map_or(0, |disk| disk.f_bavail * disk.f_frsize)
}

fn path(state: &State) -> PathBuf {
    state.directory.real.join("reserve")
}
