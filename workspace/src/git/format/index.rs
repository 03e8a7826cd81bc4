//! Reads an index of version 2, 3 or 4, one entry at a time.

use std::fs::{File, Metadata};
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::os::unix::fs::MetadataExt;

use super::bitmap::Bits;
use super::id::{Algorithm, ObjectId};
use super::number::{self, array, be_u32, ensure, invalid};

/// Enough for about five million entries.
const MAX_FILE_BYTES: u64 = 512 << 20;
const MAX_PATH_BYTES: u64 = 64 << 10;
/// For all paths together. In version 4, a short entry can stand for a long path.
const MAX_TOTAL_PATH_BYTES: usize = 1 << 30;
const MAX_EXTENSIONS: usize = 64;
/// The two bitmaps of a split index, with one bit for each entry.
const MAX_LINK_BYTES: u32 = 4 << 20;
const BUFFER_BYTES: usize = 64 << 10;

const FLAG_EXTENDED: u16 = 0x4000;
const FLAG_STAGE: u16 = 0x3000;
const EXTENDED_FLAG_INTENT_TO_ADD: u16 = 0x2000;

/// An entry, without its path.
#[derive(Clone, Copy)]
pub struct Entry {
    pub id: ObjectId,
    /// The file's type and permissions, as in `st_mode`.
    pub mode: u32,
    pub status: Status,
    /// Whether this is one side of a merge conflict.
    pub is_conflict: bool,
    /// Whether `git add -N` has made the entry. Its ID says nothing about the file.
    pub is_intent_to_add: bool,
    /// All flags, the extended ones included.
    pub flags: [u16; 2],
}

/// What `stat` said when git last compared the file. Each number is cut to 32 bits.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Status {
    /// Seconds and nanoseconds.
    changed: (u32, u32),
    modified: (u32, u32),
    inode: u32,
    pub len: u32,
}

/// Reads one file: an index, or the shared part of a split index.
struct Reader {
    input: BufReader<File>,
    algorithm: Algorithm,
    version: u32,
    entries_left: u32,
    /// Where the extensions end and the checksum begins.
    end: u64,
    /// The path of the entry that was read last.
    path: Vec<u8>,
    total_path_bytes: usize,
}

/// Calls `visit` with each path and its entry, in no particular order. In a sparse index, a path that
/// ends in `/` stands for a whole directory.
///
/// `open_beside` opens a file in the index's directory. After an error, the visits mean nothing.
pub fn read(
    index: File,
    algorithm: Algorithm,
    open_beside: impl FnOnce(&str) -> io::Result<File>,
    mut visit: impl FnMut(&[u8], &Entry),
) -> io::Result<()> {
    let mut own = Reader::new(index, algorithm)?;
    while let Some(entry) = own.next_entry()? {
        if !own.path.is_empty() {
            visit(&own.path, &entry);
        }
    }
    let Some(link) = own.link_extension()? else { return Ok(()) };
    let mut link = &link[..];
    let shared_id = ObjectId::read(&mut link, algorithm)?;
    if shared_id.is_null() {
        return Ok(());
    }
    let (mut deleted, mut replaced) = match link.is_empty() {
        true => Default::default(),
        false => (Bits::take_from(&mut link)?, Bits::take_from(&mut link)?),
    };
    let shared = open_beside(&format!("sharedindex.{}", shared_id.to_hex()))?;
    let mut shared = Reader::new(shared, algorithm)?;
    // The replacements for shared entries come first in the index itself, and have no paths.
    let mut replacements = Reader::new(own.input.into_inner(), algorithm)?;
    while let Some(mut entry) = shared.next_entry()? {
        if replaced.next_bit() {
            entry = replacements.next_entry()?.ok_or_else(invalid)?;
            ensure(replacements.path.is_empty())?;
        }
        if !deleted.next_bit() {
            visit(&shared.path, &entry);
        }
    }
    Ok(())
}

impl Status {
    pub fn of(file: &Metadata) -> Self {
        Self {
            changed: (file.ctime() as u32, file.ctime_nsec() as u32),
            modified: (file.mtime() as u32, file.mtime_nsec() as u32),
            inode: file.ino() as u32,
            len: file.len() as u32,
        }
    }
}

impl Reader {
    fn new(mut file: File, algorithm: Algorithm) -> io::Result<Self> {
        let len = file.metadata()?.len();
        ensure(len <= MAX_FILE_BYTES)?;
        file.rewind()?;
        let mut input = BufReader::with_capacity(BUFFER_BYTES, file);
        ensure(array(&mut input)? == *b"DIRC")?;
        let (version, entries_left) = (be_u32(&mut input)?, be_u32(&mut input)?);
        // No entry is shorter than 64 bytes, so this bounds the work even if the file grows.
        ensure((2..=4).contains(&version) && u64::from(entries_left) <= len / 64)?;
        let end = len.saturating_sub(algorithm.id_len() as u64);
        let path = Vec::new();
        Ok(Self { input, algorithm, version, entries_left, end, path, total_path_bytes: 0 })
    }

    fn next_entry(&mut self) -> io::Result<Option<Entry>> {
        let Some(entries_left) = self.entries_left.checked_sub(1) else { return Ok(None) };
        self.entries_left = entries_left;
        let stat = array::<40>(&mut self.input)?;
        let field = |number: usize| u32::from_be_bytes(stat.as_chunks().0[number]);
        let id = ObjectId::read(&mut self.input, self.algorithm)?;
        let flags = u16::from_be_bytes(array(&mut self.input)?);
        let (extended_flags, flags_len) = match flags & FLAG_EXTENDED {
            0 => (0, 2),
            _ => (u16::from_be_bytes(array(&mut self.input)?), 4),
        };
        self.read_path(stat.len() + self.algorithm.id_len() + flags_len)?;
        // The fields that are left out are the device, the owner and the group.
        let (changed, modified) = ((field(0), field(1)), (field(2), field(3)));
        Ok(Some(Entry {
            id,
            mode: field(6),
            status: Status { changed, modified, inode: field(5), len: field(9) },
            is_conflict: flags & FLAG_STAGE != 0,
            is_intent_to_add: extended_flags & EXTENDED_FLAG_INTENT_TO_ADD != 0,
            flags: [flags, extended_flags],
        }))
    }

    /// `head_len` bytes of the entry have been read.
    fn read_path(&mut self, head_len: usize) -> io::Result<()> {
        // Version 4 says how many bytes to take off the previous path, and then gives the new end.
        let kept = match self.version {
            4 => (self.path.len() as u64).checked_sub(number::offset(&mut self.input)?),
            _ => Some(0),
        };
        let kept = kept.ok_or_else(invalid)?;
        self.path.truncate(kept as usize);
        let added = (&mut self.input).take(MAX_PATH_BYTES - kept).read_until(0, &mut self.path)?;
        ensure(added > 0 && self.path.pop() == Some(0))?;
        self.total_path_bytes += self.path.len();
        ensure(self.total_path_bytes <= MAX_TOTAL_PATH_BYTES)?;
        // The other versions pad an entry to a multiple of 8 bytes.
        let len = head_len + added;
        let padding = if self.version == 4 { 0 } else { len.next_multiple_of(8) - len };
        self.input.read_exact(&mut [0; 8][..padding])
    }

    /// Reads what follows the entries. Returns the extension that makes this a split index.
    fn link_extension(&mut self) -> io::Result<Option<Vec<u8>>> {
        let mut link = None;
        for _ in 0..MAX_EXTENSIONS {
            let position = self.input.stream_position()?;
            if position >= self.end {
                return ensure(position == self.end).map(|()| link);
            }
            let (name, len) = (array::<4>(&mut self.input)?, be_u32(&mut self.input)?);
            match &name {
                b"link" if len <= MAX_LINK_BYTES => {
                    self.input.read_exact(link.insert(vec![0; len as usize]))?;
                }
                // An extension whose name starts with a capital letter is optional.
                b"sdir" | [b'A'..=b'Z', ..] => self.input.seek_relative(len.into())?,
                _ => break,
            }
        }
        Err(invalid())
    }
}
