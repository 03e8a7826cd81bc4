//! Finds the directories that hold a `.env` file.
//!
//! Listing 100,000 files takes longer than all the rest of a start. So the result for a large tree is
//! cached in the state directory. A directory's entry in that cache counts for as long as its change
//! time stays the same. No program can set that time, and the kernel moves it whenever a name in
//! the directory comes or goes.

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

/// How many directories down the files are sought: as far as `apps/web/.env`.
const MAX_DEPTH: usize = 2;
/// A search that lists fewer entries is not worth caching.
const MIN_ENTRIES_TO_CACHE: usize = 1000;
/// Two changes nanoseconds_and_depth one tick of the clock get the same time. So a directory is cached only if its
/// last change is at least this old.
const MIN_AGE_SECONDS: i64 = 2;
/// The file systems that are known to keep a directory's change time. Network and FUSE ones may not.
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
/// The first bytes of a cache file, with the version of its format.
const CACHE_HEADER: &[u8] = b"1\0";

/// A directory's inode, the time of its last change, and its depth.
type Version = [u8; 24];
/// The directories that hold no `.env` file, each with the names of its subdirectories. A slash
/// follows each name.
type Cache = HashMap<Version, Vec<u8>>;

struct Listing {
    /// `None` if the directory must not be cached.
    version: Option<Version>,
    /// Whether the directory holds no `.env` file.
    is_clear: bool,
    /// The subdirectories to search, as in [`Cache`].
    below: Vec<u8>,
}

struct Search<'a> {
    found: &'a mut BTreeSet<PathBuf>,
    /// The device of the top directory, if its file system is reliable. Nothing else is cached.
    device: Option<u64>,
    old: Cache,
    new: Cache,
    /// When the search began, in seconds since the epoch.
    began: i64,
    /// How many entries have been listed.
    listed: usize,
}

/// Adds to `found` each directory at or under `top` that holds a `.env` file, or cannot be listed.
pub fn search(state: &State, top: &Path, found: &mut BTreeSet<PathBuf>) {
    let is_reliable =
        statfs::statfs(top).is_ok_and(|status| RELIABLE.contains(&status.filesystem_type()));
    let device = nix::sys::stat::stat(top).ok().filter(|_| is_reliable).map(|status| status.st_dev);
    let record = state.listing_record(top);
    let old = fs::read(&record).ok().and_then(|bytes| decode(&bytes)).unwrap_or_default();
    let began = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs() as i64);
    let mut search = Search { found, device, old, new: Cache::new(), began, listed: 0 };
    search.visit(AT_FDCWD, Path::new(""), top, MAX_DEPTH);
    if search.listed >= MIN_ENTRIES_TO_CACHE && !search.new.is_empty() {
        save(&record, &search.new);
    }
}

impl Search<'_> {
    /// Searches the directory `name` in `parent`, whose path is `above`, and `depth` levels under it.
    fn visit(&mut self, parent: BorrowedFd<'_>, above: &Path, name: &Path, depth: usize) {
        let status = fstatat(parent, name, AtFlags::AT_SYMLINK_NOFOLLOW).ok();
        let version = status.and_then(|status| self.version(&status, depth));
        let listing = match version.and_then(|version| self.old.remove(&version)) {
            Some(below) => Ok(Listing { version, is_clear: true, below }),
            None => self.list(parent, name, depth),
        };
        let searched = listing.and_then(|Listing { version, is_clear, below }| {
            if !below.is_empty() {
                let directory = openat(parent, name, OFlag::O_PATH | DIRECTORY, Mode::empty())?;
                let path = above.join(name);
                for name in below.split(|&byte| byte == b'/').filter(|name| !name.is_empty()) {
                    let name = Path::new(OsStr::from_bytes(name));
                    self.visit(directory.as_fd(), &path, name, depth.saturating_sub(1));
                }
            }
            self.new.extend(version.filter(|_| is_clear).map(|version| (version, below)));
            Ok(is_clear)
        });
        // A directory that cannot be listed counts as a find. The watcher then decides whether that
        // is a reason to stop the run.
        if !matches!(searched, Ok(true) | Err(Errno::ENOTDIR)) {
            self.found.insert(above.join(name));
        }
    }

    /// The version and the entries come from one descriptor, so that a rename cannot pair the version
    /// of one directory with the entries of another.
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

    /// The version includes the depth. A directory at the deepest level is cached without its
    /// subdirectories, so its entry must not count after it has been moved up.
    fn version(&self, status: &FileStat, depth: usize) -> Option<Version> {
        let nanoseconds_and_depth = status.st_ctime_nsec as u64 | (depth as u64) << 32;
        let parts =
            [status.st_ino, status.st_ctime as u64, nanoseconds_and_depth].map(u64::to_le_bytes);
        let may_be_cached =
            Some(status.st_dev) == self.device && status.st_ctime + MIN_AGE_SECONDS <= self.began;
        parts.as_flattened().try_into().ok().filter(|_| may_be_cached)
    }
}

/// Each entry ends in a NUL, so that an entry which a crash has cut short is not taken for a whole one.
fn decode(bytes: &[u8]) -> Option<Cache> {
    let (mut rest, mut cache) =
        (bytes.strip_prefix(CACHE_HEADER)?, Cache::with_capacity(bytes.len() / 25));
    while let Some((version, after)) = rest.split_first_chunk() {
        let end = after.iter().position(|&byte| byte == 0)?;
        cache.insert(*version, after[..end].to_vec());
        rest = &after[end + 1..];
    }
    Some(cache)
}

/// A failure is ignored: without the cache, the next start is only slower.
fn save(record: &Path, cache: &Cache) {
    let mut bytes = CACHE_HEADER.to_vec();
    for (version, below) in cache {
        bytes.extend(version.iter().chain(below).chain(&[0]));
    }
    if state::create_private(record.parent().unwrap_or(record)).is_ok() {
        let _ = common::paths::replace(record, &bytes, 0o600);
    }
}
