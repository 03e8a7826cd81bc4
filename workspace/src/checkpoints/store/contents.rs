//! Stores and reads contents and listings by their hash. No large content is ever held in memory.

use std::fs::{self, File};
use std::io::{ErrorKind, Read, Seek, Write};
use std::os::unix::fs::FileExt;

use common::lock;
use rusqlite::OptionalExtension;
use rustix::fs::{MemfdFlags, ioctl_ficlone, memfd_create};

use super::database::Store;
use crate::checkpoints::entry::{Entry, Hash, Listing, Node};
use crate::checkpoints::error::{CheckpointError, Result};
use crate::checkpoints::progress::Progress;

/// A content of this size or more is a file of its own.
pub const LARGE_BYTES: u64 = 128 << 10;
/// When this much is pending, it is written.
const MAX_PENDING_BYTES: usize = 2 << 20;
/// A content of this size or more is looked for in the stores of other workspaces.
const MIN_SHARED_BYTES: u64 = 1 << 20;
const CHUNK_BYTES: usize = 256 << 10;

impl Store {
    /// Stores a content that is in memory.
    pub fn put(&self, bytes: Vec<u8>) -> Result<Hash> {
        let hash = blake3::hash(&bytes).into();
        self.put_hashed(hash, bytes).map(|()| hash)
    }

    pub fn put_hashed(&self, hash: Hash, bytes: Vec<u8>) -> Result<()> {
        let bytes = self.cipher.seal(&hash, bytes)?;
        let mut pending = lock(&self.pending);
        pending.bytes += bytes.len() + size_of::<(Hash, Vec<u8>)>();
        pending.contents.insert(hash, bytes);
        let pending_bytes = pending.bytes;
        drop(pending);
        if pending_bytes >= MAX_PENDING_BYTES {
            // Each byte goes to the write-ahead log first, and then to the database.
            self.check_room(2 * pending_bytes as u64)?;
            self.flush()?;
        }
        Ok(())
    }

    /// An entry for a new file with these bytes.
    pub fn put_file(&self, bytes: Vec<u8>, mode: u32) -> Result<Entry> {
        let len = bytes.len() as u64;
        Ok(Entry::planned(Node::File { len, content: Some(self.put(bytes)?) }, mode))
    }

    /// Whether the database has a content.
    pub fn has_small(&self, hash: &Hash) -> Result<bool> {
        let connection = self.connection();
        Ok(connection.prepare_cached("SELECT 1 FROM contents WHERE hash = ?")?.exists([hash])?)
    }

    /// Whether a large content is there. A loss of power can have cut its file short.
    pub fn has_large(&self, hash: &Hash, len: u64) -> bool {
        let has = fs::metadata(self.object_path(hash)).is_ok_and(|file| file.len() == len);
        // The run that wrote it may have been killed before it could sync it.
        lock(&self.unsynced).extend(has.then_some(*hash));
        has
    }

    /// Whether the store may have a large content of this length. It can miss another run's latest.
    pub fn has_large_of_len(&self, len: u64) -> bool {
        let list = || {
            let files = common::paths::entries(self.directory.join("objects"));
            files.filter_map(|path| Some(path.metadata().ok()?.len())).collect()
        };
        lock(&self.large_lens).get_or_insert_with(list).contains(&len)
    }

    /// Stores the first `len` bytes of a file, and returns the hash and the length of what was stored.
    pub fn put_large(&self, file: &File, len: u64, progress: &Progress) -> Result<(Hash, u64)> {
        let copy = tempfile::NamedTempFile::new_in(self.directory.join("objects"))?;
        let (hash, len) = match ioctl_ficlone(&copy, file) {
            Ok(()) => copy_content(copy.as_file(), None, len, progress)?,
            Err(_) => {
                self.check_room(len)?;
                copy_content(file, Some(copy.as_file()), len, progress)?
            }
        };
        if !self.has_large(&hash, len) {
            if !self.link_from_other_store(&hash, len) {
                copy.as_file().set_len(len)?;
                copy.persist(self.object_path(&hash)).map_err(|error| error.error)?;
            }
            lock(&self.unsynced).push(hash);
        }
        lock(&self.large_lens).iter_mut().for_each(|lens| _ = lens.insert(len));
        Ok((hash, len))
    }

    /// Each worktree of a repository has a store of its own, and they all hold the same packs. No stored
    /// file is ever changed, so they can share one.
    fn link_from_other_store(&self, hash: &Hash, len: u64) -> bool {
        let (own, all) = (self.object_path(hash), self.directory.parent());
        let Some(inner) =
            own.strip_prefix(&self.directory).ok().filter(|_| len >= MIN_SHARED_BYTES)
        else {
            return false;
        };
        let mut others =
            all.into_iter().flat_map(common::paths::entries).map(|store| store.join(inner));
        others.any(|other| {
            fs::metadata(&other).is_ok_and(|file| file.len() == len)
                && fs::hard_link(other, &own).is_ok()
        })
    }

    /// Reads a whole content. The caller must know that it is not too large for that.
    pub fn read(&self, hash: &Hash) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        match self.small(hash)? {
            Some(small) => bytes = small,
            None => drop(self.large(hash)?.read_to_end(&mut bytes)?),
        }
        (blake3::hash(&bytes) == *hash).then_some(bytes).ok_or(CheckpointError::Damaged)
    }

    /// Reads the content of an entry, if that is a saved file of at most `max_bytes`.
    pub fn read_file(&self, entry: Option<&Entry>, max_bytes: u64) -> Result<Option<Vec<u8>>> {
        let content = entry.filter(|entry| entry.file_len() <= max_bytes).and_then(Entry::content);
        content.map(|hash| self.read(hash)).transpose()
    }

    /// Opens a content as a file, without checking it.
    pub fn open_content(&self, hash: &Hash) -> Result<File> {
        let Some(bytes) = self.small(hash)? else { return self.large(hash) };
        let memory = memfd_create("content", MemfdFlags::CLOEXEC).map_err(std::io::Error::from)?;
        let mut file = File::from(memory);
        file.write_all(&bytes)?;
        Ok(file.rewind().map(|()| file)?)
    }

    /// Writes a content to an empty file, and checks it. An error of the target's is a `Store` error.
    pub fn copy_to(&self, hash: &Hash, mut target: &File, progress: &Progress) -> Result<()> {
        let copied = match self.small(hash)? {
            Some(bytes) => {
                target.write_all(&bytes).map_err(CheckpointError::Store)?;
                progress.advance(0, bytes.len() as u64)?;
                blake3::hash(&bytes).into()
            }
            None => {
                let source = self.large(hash)?;
                let target = ioctl_ficlone(target, &source).is_err().then_some(target);
                match copy_content(&source, target, u64::MAX, progress) {
                    Err(CheckpointError::DiskFull) => {
                        Err(CheckpointError::Store(ErrorKind::StorageFull.into()))
                    }
                    copied => copied,
                }?
                .0
            }
        };
        if copied == *hash { Ok(()) } else { Err(CheckpointError::Damaged) }
    }

    /// The entries of a directory. Anything else has none.
    pub fn listing(&self, directory: Option<&Entry>) -> Result<Listing> {
        let Some(hash) = directory.and_then(Entry::listing) else { return Ok(Listing::new()) };
        Ok(postcard::from_bytes(&self.small(hash)?.ok_or(CheckpointError::Damaged)?)?)
    }

    fn small(&self, hash: &Hash) -> Result<Option<Vec<u8>>> {
        self.sealed(hash)?.map(|sealed| self.cipher.open(sealed)).transpose()
    }

    fn sealed(&self, hash: &Hash) -> Result<Option<Vec<u8>>> {
        // With this lock, no content is on its way from `pending` to the database.
        let connection = self.connection();
        if let Some(bytes) = lock(&self.pending).contents.get(hash) {
            return Ok(Some(bytes.clone()));
        }
        let mut select = connection.prepare_cached("SELECT bytes FROM contents WHERE hash = ?")?;
        Ok(select.query_row([hash], |row| row.get(0)).optional()?)
    }

    fn large(&self, hash: &Hash) -> Result<File> {
        File::open(self.object_path(hash)).map_err(|error| match error.kind() {
            ErrorKind::NotFound => CheckpointError::Damaged,
            _ => error.into(),
        })
    }
}

/// Hashes up to `max_len` bytes of `source`, and writes them to `target` if there is one. Zeros become
/// holes. Returns the hash and the length.
pub fn copy_content(
    source: &File,
    target: Option<&File>,
    max_len: u64,
    progress: &Progress,
) -> Result<(Hash, u64)> {
    let (mut hasher, mut chunk, mut done) = (blake3::Hasher::new(), vec![0; CHUNK_BYTES], 0);
    loop {
        let wanted = (max_len - done).min(CHUNK_BYTES as u64) as usize;
        let len = source.read_at(&mut chunk[..wanted], done)?;
        if len == 0 {
            target.map_or(Ok(()), |target| target.set_len(done))?;
            return Ok((hasher.finalize().into(), done));
        }
        hasher.update(&chunk[..len]);
        let is_hole = || chunk[0] == 0 && chunk[1..len] == chunk[..len - 1];
        if let Some(target) = target.filter(|_| !is_hole()) {
            target.write_all_at(&chunk[..len], done)?;
        }
        done += len as u64;
        progress.advance(0, len as u64)?;
    }
}
