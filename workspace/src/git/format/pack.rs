//! Finds an object in a pack's index, and reads it from the pack.

use std::cmp::Ordering;
use std::fs::File;
use std::io::{self, BufReader, Seek, SeekFrom};

use super::delta;
use super::id::{Algorithm, ObjectId};
use super::number::{self, MORE, array, be_u32, ensure, invalid};
use super::object::{Budget, inflate};

/// The start of an index of version 2, which git has written since 2008.
const INDEX_HEADER: [u8; 8] = *b"\xfftOc\0\0\0\x02";
/// Before the IDs lie 256 counts, of the IDs up to each first byte. The last count is the total.
const IDS_START: u64 = INDEX_HEADER.len() as u64 + 256 * 4;
/// In an offset: the rest is a position in the table of 64-bit offsets.
const LARGE_OFFSET: u32 = 1 << 31;
/// git makes no longer chain of deltas.
const MAX_DELTAS: usize = 4095;
/// Enough for an object's kind, its length and the ID of its base.
const MAX_HEADER_BYTES: usize = 64;

/// An open `.idx` file.
pub struct PackIndex {
    file: File,
    count: u64,
}

/// The header of an object in a pack.
struct Packed {
    /// The offset of the object that this one is a delta against.
    base: Option<u64>,
    /// The offset of the compressed bytes.
    start: u64,
    /// Their length once they are decompressed.
    len: usize,
}

impl PackIndex {
    pub fn new(file: File) -> io::Result<Self> {
        ensure(array(&mut at(&file, 0)?)? == INDEX_HEADER)?;
        let count = be_u32(&mut at(&file, IDS_START - 4)?)?.into();
        Ok(Self { file, count })
    }

    /// Where the object starts in the pack.
    pub fn offset_of(&self, id: &ObjectId) -> io::Result<Option<u64>> {
        let id_len = id.algorithm.id_len() as u64;
        let (mut low, mut high) = (0, self.count);
        while low < high {
            let middle = low.midpoint(high);
            let mut input = at(&self.file, IDS_START + middle * id_len)?;
            match ObjectId::read(&mut input, id.algorithm)?.as_bytes().cmp(id.as_bytes()) {
                Ordering::Less => low = middle + 1,
                Ordering::Greater => high = middle,
                Ordering::Equal => return self.offset_at(middle, id_len).map(Some),
            }
        }
        Ok(None)
    }

    /// Returns the content of the object at `offset` in `pack`, whatever its kind.
    pub fn read(
        &self,
        pack: &File,
        offset: u64,
        algorithm: Algorithm,
        budget: &mut Budget,
    ) -> io::Result<Vec<u8>> {
        // Only the headers are kept on the way down, so that one delta at a time is in memory.
        let (mut deltas, mut object) = (Vec::new(), self.header(pack, offset, algorithm, budget)?);
        while let Some(base) = object.base {
            ensure(deltas.len() < MAX_DELTAS)?;
            deltas.push(object);
            object = self.header(pack, base, algorithm, budget)?;
        }
        let content_of = |packed: &Packed| inflate(at(pack, packed.start)?, packed.len);
        let whole = content_of(&object)?;
        deltas.iter().try_rfold(whole, |base, next| delta::apply(&base, &content_of(next)?, budget))
    }

    fn offset_at(&self, position: u64, id_len: u64) -> io::Result<u64> {
        // After the IDs come a checksum for each object, an offset for each, and the large offsets.
        let offsets = IDS_START + self.count * (id_len + 4);
        let offset = be_u32(&mut at(&self.file, offsets + position * 4)?)?;
        if offset & LARGE_OFFSET == 0 {
            return Ok(offset.into());
        }
        let large = offsets + self.count * 4 + u64::from(offset & !LARGE_OFFSET) * 8;
        array(&mut at(&self.file, large)?).map(u64::from_be_bytes)
    }

    fn header(
        &self,
        pack: &File,
        offset: u64,
        algorithm: Algorithm,
        budget: &mut Budget,
    ) -> io::Result<Packed> {
        let mut input = BufReader::with_capacity(MAX_HEADER_BYTES, at(pack, offset)?);
        // The first byte holds three bits for the kind, and the lowest four of the length.
        let first = number::byte(&mut input)?;
        let upper = if first & MORE == 0 { 0 } else { number::size(&mut input)? };
        let len = budget.spend(upper << 4 | u64::from(first & 0x0f))?;
        let base = match first >> 4 & 0x07 {
            // A commit, a tree, a blob or a tag.
            1..=4 => None,
            // A delta against the object that lies so many bytes earlier.
            6 => Some(offset.checked_sub(number::offset(&mut input)?).ok_or_else(invalid)?),
            // A delta against the object with this ID. On disk, git keeps both in one pack.
            7 => {
                Some(self.offset_of(&ObjectId::read(&mut input, algorithm)?)?.ok_or_else(invalid)?)
            }
            _ => return Err(invalid()),
        };
        Ok(Packed { base, start: input.stream_position()?, len })
    }
}

fn at(mut file: &File, offset: u64) -> io::Result<&File> {
    file.seek(SeekFrom::Start(offset)).map(|_| file)
}
