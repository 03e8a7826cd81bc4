//! Finds the directories that hold a `.env` file.
//!
//! To list 100,000 files takes longer than all the rest of a start. So what a large directory held
//! is noted among the state, and counts for as long as the directory's change time stays. No program
//! can set that time, and the kernel moves it with every name that comes or goes.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::fs;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use common::state::{self, State};
use nix::dir::{Dir, Type};
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, OFlag, openat};
use nix::sys::stat::{FileStat, Mode, fstat, fstatat};
use nix::sys::statfs::{self, FsType};
use policy::Part;

/// How far down the files are sought: to `apps/web/.env`.
const DEPTH: usize = 2;
/// A search that lists fewer entries is not worth noting.
const MANY: usize = 1000;
/// In seconds. A clock's tick can hold two changes, so a directory that is this fresh is not noted.
const SETTLED: i64 = 2;
/// Those that are known to keep a directory's change time, which network and FUSE ones may not.
const RELIABLE: [FsType; 6] = [
    statfs::EXT4_SUPER_MAGIC,
    statfs::BTRFS_SUPER_MAGIC,
    statfs::F2FS_SUPER_MAGIC,
    statfs::TMPFS_MAGIC,
    statfs::XFS_SUPER_MAGIC,
    // ZFS
    FsType(0x2fc1_2fc1),
];
const DIRECTORY: OFlag = OFlag::O_DIRECTORY.union(OFlag::O_NOFOLLOW).union(OFlag::O_CLOEXEC);
const FORMAT: &[u8] = b"1\0";

/// A directory's inode, and the seconds and nanoseconds of its last change.
type Version = [u8; 24];
/// The subdirectories of directories that hold no such file, with a slash after each.
type Notes = HashMap<Version, Vec<u8>>;

struct Listing {
    version: Option<Version>,
    /// Whether it holds no such file.
    is_clear: bool,
    below: Vec<u8>,
}

struct Search<'a> {
    places: &'a mut BTreeSet<PathBuf>,
    /// The top's, if notes can be relied on there.
    device: Option<u64>,
    old: Notes,
    new: Notes,
    began: i64,
    listed: usize,
}

pub fn search(state: &State, top: &Path, places: &mut BTreeSet<PathBuf>) {
    let is_reliable =
        statfs::statfs(top).is_ok_and(|own| RELIABLE.contains(&own.filesystem_type()));
    let device = nix::sys::stat::stat(top).ok().filter(|_| is_reliable).map(|own| own.st_dev);
    let record = state.listing_record(top);
    let old = fs::read(&record).ok().and_then(|bytes| decode(&bytes)).unwrap_or_default();
    let began = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs() as i64);
    let mut search = Search { places, device, old, new: Notes::new(), began, listed: 0 };
    search.visit(AT_FDCWD, Path::new(""), top, DEPTH);
    if search.listed >= MANY && !search.new.is_empty() {
        // Without it, the next start is only slower.
        let _ = save(&record, &search.new);
    }
}

impl Search<'_> {
    fn visit(&mut self, parent: BorrowedFd<'_>, above: &Path, name: &Path, depth: usize) {
        let status = fstatat(parent, name, AtFlags::AT_SYMLINK_NOFOLLOW).ok();
        let version = status.and_then(|status| self.version(&status, depth));
        let listing = match version.and_then(|version| self.old.remove(&version)) {
            Some(below) => Ok(Listing { version, is_clear: true, below }),
            None => self.list(parent, name, depth),
        };
        let searched = listing.and_then(|Listing { version, is_clear, below }| {
            if !below.is_empty() {
                let own = openat(parent, name, OFlag::O_PATH | DIRECTORY, Mode::empty())?;
                let path = above.join(name);
                for name in below.split(|&byte| byte == b'/').filter(|name| !name.is_empty()) {
                    let name = Path::new(OsStr::from_bytes(name));
                    self.visit(own.as_fd(), &path, name, depth.saturating_sub(1));
                }
            }
            self.new.extend(version.filter(|_| is_clear).map(|version| (version, below)));
            Ok(is_clear)
        });
        // Where it is not known, the watcher decides whether that is a reason to stop.
        if !matches!(searched, Ok(true) | Err(Errno::ENOTDIR)) {
            self.places.insert(above.join(name));
        }
    }

    /// By one descriptor, so that a rename cannot give one directory's version another's entries.
    fn list(&mut self, parent: BorrowedFd<'_>, name: &Path, depth: usize) -> nix::Result<Listing> {
        let mut directory = Dir::openat(parent, name, DIRECTORY, Mode::empty())?;
        let version = self.version(&fstat(&directory)?, depth);
        let (mut is_clear, mut below) = (true, Vec::new());
        for entry in directory.iter() {
            let entry = entry?;
            let name = entry.file_name().to_bytes();
            self.listed += 1;
            if Part::EnvFile.matches(OsStr::from_bytes(name)) {
                is_clear = false;
            } else if depth > 0
                && !matches!(name, b"." | b".." | b".git" | b"node_modules")
                && entry.file_type().is_none_or(|kind| kind == Type::Directory)
            {
                below.extend(name.iter().chain(b"/"));
            }
        }
        Ok(Listing { version, is_clear, below })
    }

    /// It has the depth too: the deepest have no subdirectories noted, and can move up.
    fn version(&self, status: &FileStat, depth: usize) -> Option<Version> {
        let within = status.st_ctime_nsec as u64 | (depth as u64) << 32;
        let parts = [status.st_ino, status.st_ctime as u64, within].map(u64::to_le_bytes);
        let counts = Some(status.st_dev) == self.device && status.st_ctime + SETTLED <= self.began;
        parts.as_flattened().try_into().ok().filter(|_| counts)
    }
}

/// Each note ends in a null byte, so one that a crash has cut short is not taken for whole.
fn decode(bytes: &[u8]) -> Option<Notes> {
    let (mut rest, mut notes) =
        (bytes.strip_prefix(FORMAT)?, Notes::with_capacity(bytes.len() / 25));
    while let Some((version, after)) = rest.split_first_chunk() {
        let end = after.iter().position(|&byte| byte == 0)?;
        notes.insert(*version, after[..end].to_vec());
        rest = &after[end + 1..];
    }
    Some(notes)
}

fn save(record: &Path, notes: &Notes) -> anyhow::Result<()> {
    let mut bytes = FORMAT.to_vec();
    notes.iter().for_each(|(version, below)| bytes.extend(version.iter().chain(below).chain(&[0])));
    state::create_private(record.parent().unwrap_or(record))?;
    Ok(common::paths::replace(record, &bytes, 0o600)?)
}
