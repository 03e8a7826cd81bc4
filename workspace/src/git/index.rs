//! Finds out which files git tracks, from its index alone.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use common::paths;
use common::text::{listed, shown};
use launcher::MaskKind;
use policy::Project;

use super::{config, worktree};
use crate::masks::Masks;

const MOST_SHOWN: usize = 5;

pub fn notice(project: &Project, covers: &Masks) -> Option<String> {
    let workspace = project.workspace.as_ref()?;
    let hidden = covers.keys().filter(|cover| cover.kind == MaskKind::Hide);
    let hidden: Vec<_> =
        hidden.filter_map(|cover| cover.path.strip_prefix(workspace).ok()).collect();
    let directory = hidden.first().and_then(|_| worktree::git_directory(workspace))?;
    let mut tracked = BTreeSet::new();
    each_path(&paths::read(&directory.join("index"), 64).ok()?, hash_length(&directory), |path| {
        let holds = |own: &&&Path| {
            matches!(path.strip_prefix(own.as_os_str().as_bytes()), Some([] | [b'/', ..]))
        };
        tracked.extend(hidden.iter().find(holds));
    });
    let names: Vec<_> =
        tracked.into_iter().take(MOST_SHOWN).map(|path: &&Path| shown(path)).collect();
    (!names.is_empty()).then(|| {
        format!(
            "git tracks {}, which is hidden: inside it looks changed, and `git commit -a` would commit that\n\
             list it in unhide under [filesystem], or stop tracking it",
            listed(&names)
        )
    })
}

/// Whether a repository above a real path tracks it. An index that cannot be read counts as a yes.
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
            let bytes = paths::read(&index, 64).unwrap_or_default();
            each_path(&bytes, hash_length(&directory), note).is_none() || is_listed
        })
    })
}

/// A linked worktree's config is that of its repository.
fn hash_length(directory: &Path) -> usize {
    let mut places = directory.ancestors().step_by(2).take(2);
    let is_long = places.any(|place| {
        config::values(&place.join("config"), "extensions", "objectformat") == ["sha256"]
    });
    if is_long { 32 } else { 20 }
}

/// The format is in gitformat-index(5). It stops at the first fault.
fn each_path(mut index: &[u8], hash_length: usize, mut visit: impl FnMut(&[u8])) -> Option<()> {
    let &[b'D', b'I', b'R', b'C', 0, 0, 0, version, a, b, c, d] = index.split_off(..12)? else {
        return None;
    };
    let mut path = Vec::new();
    for _ in 0..u32::from_be_bytes([a, b, c, d]) {
        let flags = 40 + hash_length;
        let head = flags + if index.get(flags)? & 0x40 == 0 { 2 } else { 4 };
        index.split_off(..head)?;
        let mut dropped = path.len();
        // Version 4 says how much to take off the end of the last path.
        if version == 4 {
            let digits =
                index.split_off(..=index.iter().take(3).position(|byte| byte & 0x80 == 0)?)?;
            dropped =
                digits.iter().fold(0, |sum, byte| (sum << 7) + usize::from(byte & 0x7f) + 1) - 1;
        }
        let name = index.split_off(..index.iter().take(4096).position(|&byte| byte == 0)?)?;
        path.truncate(path.len().checked_sub(dropped)?);
        path.extend_from_slice(name);
        index.split_off(..if version == 4 { 1 } else { 8 - (head + name.len()) % 8 })?;
        visit(&path);
    }
    Some(())
}
