//! Measures and removes trees that a command has written, whatever their modes and their depth.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{AtFlags, FileType, renameat, unlinkat};

use super::disk::{self, Directory, Root, file_type, if_present};

/// Each level takes a descriptor and some stack.
const MAX_DEPTH: usize = 200;

/// Removes whatever is at the real `path`. No link is followed.
pub(super) fn remove_tree(path: &Path) -> io::Result<()> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    let Some(parent) = if_present(Root::open(parent))? else { return Ok(()) };
    let parent = parent.directory(Path::new(""), disk::WRITE)?;
    let Some(top) = if_present(parent.child(name, disk::WRITE))? else {
        return Ok(if_present(unlinkat(&parent, name, AtFlags::empty())).map(drop)?);
    };
    while !empty(&top, &top, MAX_DEPTH)? {}
    Ok(unlinkat(&parent, name, AtFlags::REMOVEDIR)?)
}

/// How much of the disk is taken by what is at the real `path`.
pub(super) fn disk_usage(path: &Path) -> u64 {
    let top = Root::open(path).and_then(|root| root.directory(Path::new(""), disk::READ));
    top.map_or(0, |top| usage_in(&top, &mut HashSet::new(), MAX_DEPTH))
}

/// Returns false if a directory was too deep, and has been moved to `top` for the next round.
fn empty(directory: &Directory, top: &Directory, depth: usize) -> io::Result<bool> {
    let mut is_complete = true;
    for name in directory.names()? {
        let name = OsStr::from_bytes(&name);
        match if_present(directory.child(name, disk::WRITE))? {
            Some(_writable) if depth == 0 => {
                renameat(directory, name, top, format!("deep-{}", common::new_id()?))?;
                is_complete = false;
            }
            Some(child) => {
                is_complete &= empty(&child, top, depth - 1)?;
                unlinkat(directory, name, AtFlags::REMOVEDIR)?;
            }
            None => drop(if_present(unlinkat(directory, name, AtFlags::empty()))?),
        }
    }
    Ok(is_complete)
}

fn usage_in(directory: &Directory, linked: &mut HashSet<u64>, depth: usize) -> u64 {
    let usage = |name: &Vec<u8>| {
        let name = OsStr::from_bytes(name);
        let stat = directory.stat_of(name).ok()??;
        let is_directory = file_type(&stat) == FileType::Directory;
        let child = directory.child(name, disk::READ).ok().filter(|_| depth > 0);
        let is_counted = is_directory || stat.st_nlink == 1 || linked.insert(stat.st_ino);
        let inner = child.map_or(0, |child| usage_in(&child, linked, depth - 1));
        is_counted.then_some(stat.st_blocks as u64 * 512 + inner)
    };
    directory.names().unwrap_or_default().iter().filter_map(usage).sum()
}
