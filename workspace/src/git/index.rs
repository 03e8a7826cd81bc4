//! Finds out which files git tracks, from its index alone.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use common::paths;
use launcher::MaskKind;
use policy::Project;

use super::{config, worktree};
use crate::masks::Masks;
use crate::warning::Warning;

const MAX_PATHS_IN_WARNING: usize = 5;
const MAX_INDEX_MEGABYTES: u64 = 64;
/// The times, the device, the inode, the mode, the owners and the size at the start of an entry.
const STAT_LEN: usize = 40;
/// In the first byte of an entry's flags: two more bytes of flags follow.
const EXTENDED_FLAG: u8 = 0x40;
const MAX_PATH_LEN: usize = 4096;

/// Warns of hidden files that git tracks. Inside they are empty, so git takes them as changed.
pub fn hidden_but_tracked(project: &Project, masks: &Masks) -> Option<Warning> {
    let workspace = project.workspace.as_ref()?;
    let hidden = masks.keys().filter(|mask| mask.kind == MaskKind::Hide);
    let hidden = Vec::from_iter(hidden.filter_map(|mask| mask.path.strip_prefix(workspace).ok()));
    if hidden.is_empty() {
        return None;
    }
    let directory = worktree::git_directory(workspace)?;
    let index = paths::read(&directory.join("index"), MAX_INDEX_MEGABYTES).ok()?;
    let mut tracked = BTreeSet::new();
    each_path(&index, hash_length(&directory), |path| {
        let covers_path = |hidden: &&Path| {
            matches!(path.strip_prefix(hidden.as_os_str().as_bytes()), Some([] | [b'/', ..]))
        };
        tracked.extend(hidden.iter().copied().find(covers_path));
    });
    let tracked = Vec::from_iter(tracked.into_iter().take(MAX_PATHS_IN_WARNING).map(PathBuf::from));
    (!tracked.is_empty()).then_some(Warning::HiddenButTracked(tracked))
}

/// Whether any repository above the real path `file` tracks it. An index that cannot be read counts
/// as a yes.
pub fn may_track(file: &Path) -> bool {
    file.ancestors().skip(1).any(|checkout| {
        let Some(directory) = worktree::git_directory(checkout) else { return false };
        let wanted = file.strip_prefix(checkout).unwrap_or(file).as_os_str().as_bytes();
        let is_index = |path: &PathBuf| {
            let name = path.file_name().unwrap_or_default().as_bytes();
            name == b"index" || name.starts_with(b"sharedindex.")
        };
        paths::entries(&directory).filter(is_index).any(|index| {
            let mut is_listed = false;
            // A sparse index has one entry for a whole directory.
            let note = |path: &[u8]| {
                is_listed |= path == wanted || path.ends_with(b"/") && wanted.starts_with(path)
            };
            let bytes = paths::read(&index, MAX_INDEX_MEGABYTES).unwrap_or_default();
            each_path(&bytes, hash_length(&directory), note).is_none() || is_listed
        })
    })
}

/// The length of an object's id, in bytes. A linked worktree has its config two directories up, in
/// its repository.
fn hash_length(directory: &Path) -> usize {
    let is_sha256 = directory.ancestors().step_by(2).take(2).any(|repository| {
        config::values(&repository.join("config"), "extensions", "objectformat") == ["sha256"]
    });
    if is_sha256 { 32 } else { 20 }
}

/// Calls `visit` with each path of an index, whose format is in gitformat-index(5). Returns `None`
/// at the first fault.
fn each_path(mut index: &[u8], hash_length: usize, mut visit: impl FnMut(&[u8])) -> Option<()> {
    let &[b'D', b'I', b'R', b'C', 0, 0, 0, version, a, b, c, d] = index.split_off(..12)? else {
        return None;
    };
    let mut path = Vec::new();
    for _ in 0..u32::from_be_bytes([a, b, c, d]) {
        let flags = STAT_LEN + hash_length;
        let head = flags + if index.get(flags)? & EXTENDED_FLAG == 0 { 2 } else { 4 };
        index.split_off(..head)?;
        let mut dropped = path.len();
        // Version 4 gives only what differs from the previous path: how many bytes to take off that
        // path's end, as a variable-length integer, and then the new end.
        if version == 4 {
            let digits =
                index.split_off(..=index.iter().take(3).position(|byte| byte & 0x80 == 0)?)?;
            dropped =
                digits.iter().fold(0, |sum, byte| (sum << 7) + usize::from(byte & 0x7f) + 1) - 1;
        }
        let name =
            index.split_off(..index.iter().take(MAX_PATH_LEN).position(|&byte| byte == 0)?)?;
        path.truncate(path.len().checked_sub(dropped)?);
        path.extend_from_slice(name);
        // The other versions pad an entry with NULs to a multiple of 8 bytes.
        index.split_off(..if version == 4 { 1 } else { 8 - (head + name.len()) % 8 })?;
        visit(&path);
    }
    Some(())
}
