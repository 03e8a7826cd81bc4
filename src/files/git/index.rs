//! Finds the hidden files that git tracks, from its index alone.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use launcher::CoverKind;

use super::{values, worktree};
use crate::files::Found;
use crate::message::{listed, shown};
use crate::paths;
use crate::project::Project;

const MOST_SHOWN: usize = 5;

pub fn notice(project: &Project, covers: &Found) -> Option<String> {
    let workspace = project.workspace.as_ref()?;
    let hidden = covers.keys().filter(|cover| cover.kind == CoverKind::Hide);
    let hidden: Vec<_> =
        hidden.filter_map(|cover| cover.path.strip_prefix(workspace).ok()).collect();
    let directory = hidden.first().and_then(|_| worktree::git_directory(workspace))?;
    let configs = [directory.join("config"), directory.ancestors().nth(2)?.join("config")];
    let is_long = configs.iter().any(|config| values(config, "objectformat") == ["sha256"]);
    let mut tracked = BTreeSet::new();
    each_path(
        &paths::read(&directory.join("index"), 64).ok()?,
        if is_long { 32 } else { 20 },
        |path| {
            let holds = |own: &&&Path| {
                matches!(path.strip_prefix(own.as_os_str().as_bytes()), Some([] | [b'/', ..]))
            };
            tracked.extend(hidden.iter().find(holds));
        },
    );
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
