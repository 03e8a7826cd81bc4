//! Reads from `/proc` what the command is doing. The kernel reports no `write`, no `close` and no signal.

use std::collections::HashSet;
use std::fs;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use common::paths;
use nix::libc::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use nix::unistd::Pid;

/// What a thread of the command is doing.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Activity {
    /// It sleeps or has ended, so its last call on a file is over.
    Resting,
    /// It runs, or waits for a core.
    Running,
    /// It waits for a disk, perhaps within its last call.
    OnDisk,
}

pub(super) fn activity(thread: Pid) -> Activity {
    let stat = fs::read(format!("/proc/{thread}/stat")).unwrap_or_default();
    // The state follows the program's name, which is in parentheses and may hold any byte.
    match stat.iter().rposition(|byte| *byte == b')').and_then(|end| stat.get(end + 2)) {
        Some(b'R') => Activity::Running,
        Some(b'D') => Activity::OnDisk,
        _ => Activity::Resting,
    }
}

/// Whether a signal that asks a program to end is waiting for a thread to handle it.
pub(super) fn is_told_to_end(thread: Pid) -> bool {
    let status = fs::read(format!("/proc/{thread}/status")).unwrap_or_default();
    let status = String::from_utf8_lossy(&status);
    let signals = |field: &str| {
        let mask = status.lines().find_map(|line| line.strip_prefix(field));
        mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok()).unwrap_or(0)
    };
    let waiting = (signals("SigPnd:") | signals("ShdPnd:")) & !signals("SigBlk:");
    [SIGHUP, SIGINT, SIGQUIT, SIGTERM].iter().any(|signal| waiting & 1 << (signal - 1) != 0)
}

/// The inode numbers of the files that a process in the sandbox has open for writing. `root` is the
/// sandbox's root directory. With `with_maps`, the files that are only mapped for writing count too.
pub(super) fn files_open_for_writing(root: BorrowedFd<'_>, with_maps: bool) -> HashSet<u64> {
    let is_process = |path: &Path| {
        path.file_name().and_then(|name| name.to_str()?.parse::<u32>().ok()).is_some()
    };
    let mut inodes = HashSet::new();
    for process in paths::entries(format!("/proc/self/fd/{}/proc", root.as_raw_fd()))
        .filter(|path| is_process(path))
    {
        // The link for a descriptor has the permissions of its access mode.
        let is_writable =
            |link: &Path| link.symlink_metadata().is_ok_and(|link| link.mode() & 0o200 != 0);
        let files = paths::entries(process.join("fd")).filter(|link| is_writable(link));
        inodes.extend(
            files
                .filter_map(|link| link.metadata().ok())
                .filter(|file| file.is_file())
                .map(|file| file.ino()),
        );
        if with_maps {
            let maps = fs::read(process.join("maps")).unwrap_or_default();
            inodes.extend(String::from_utf8_lossy(&maps).lines().filter_map(inode_of_shared_map));
        }
    }
    inodes
}

/// A line has the addresses, the permissions, the offset, the device and the inode.
fn inode_of_shared_map(line: &str) -> Option<u64> {
    let mut fields = line.split_ascii_whitespace();
    fields.nth(1).filter(|permissions| permissions.contains('w') && permissions.ends_with('s'))?;
    fields.nth(2)?.parse().ok()
}
