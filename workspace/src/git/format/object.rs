//! Decompresses objects within limits, and reads loose objects and trees.

use std::io::{self, BufRead, BufReader, Read};

use flate2::bufread::ZlibDecoder;

use super::id::{Algorithm, ObjectId};
use super::number::{ensure, invalid};

/// For any one object or delta. The base of a small object can be larger than that object.
const MAX_OBJECT_BYTES: u64 = 4 << 20;
/// For all the objects and deltas on the way to one object.
const MAX_TOTAL_BYTES: u64 = 256 << 20;
/// Each object and delta counts as at least this many bytes, for the work of finding it.
const MIN_COST: u64 = 16 << 10;
/// The kind, a space, the length and a NUL.
const MAX_HEADER_BYTES: u64 = 32;

/// How many more bytes may be produced. This bounds both memory and time.
pub struct Budget(u64);

impl Default for Budget {
    fn default() -> Self {
        Self(MAX_TOTAL_BYTES)
    }
}

impl Budget {
    /// Accounts for one object or delta of `len` bytes, and returns that length.
    pub fn spend(&mut self, len: u64) -> io::Result<usize> {
        let left = self.0.checked_sub(len.max(MIN_COST)).filter(|_| len <= MAX_OBJECT_BYTES);
        self.0 = left.ok_or(io::ErrorKind::FileTooLarge)?;
        Ok(len as usize)
    }
}

/// Decompresses a zlib stream that holds `len` bytes.
pub fn inflate(input: impl Read, len: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; len];
    decoder(input, len as u64).read_exact(&mut bytes).map(|()| bytes)
}

/// Returns the content of a loose object, whatever its kind.
pub fn read_loose(file: impl Read, budget: &mut Budget) -> io::Result<Vec<u8>> {
    let (mut input, mut header) = (BufReader::new(decoder(file, 0)), Vec::new());
    (&mut input).take(MAX_HEADER_BYTES).read_until(0, &mut header)?;
    let len = str::from_utf8(&header)
        .ok()
        .and_then(|header| header.strip_suffix('\0')?.split_once(' ')?.1.parse().ok());
    let mut bytes = vec![0; budget.spend(len.ok_or_else(invalid)?)?];
    input.get_mut().get_mut().get_mut().set_limit(max_compressed_len(bytes.len() as u64));
    input.read_exact(&mut bytes).map(|()| bytes)
}

/// The mode and the ID that the content of a tree object has for `name`.
pub fn find_in_tree(
    mut tree: &[u8],
    name: &[u8],
    algorithm: Algorithm,
) -> io::Result<Option<(u32, ObjectId)>> {
    while !tree.is_empty() {
        let (mode, listed) = (take_until(&mut tree, b' ')?, take_until(&mut tree, 0)?);
        let id = ObjectId::read(&mut tree, algorithm)?;
        if listed == name {
            let mode = str::from_utf8(mode).ok().and_then(|mode| u32::from_str_radix(mode, 8).ok());
            return Ok(Some((mode.ok_or_else(invalid)?, id)));
        }
    }
    Ok(None)
}

fn take_until<'a>(input: &mut &'a [u8], end: u8) -> io::Result<&'a [u8]> {
    let len = input.iter().position(|&byte| byte == end).ok_or_else(invalid)?;
    let part = &input[..len];
    *input = &input[len + 1..];
    ensure(len > 0).map(|()| part)
}

/// A stream of empty blocks could go on for ever and yield nothing, so the input has a limit too.
fn decoder<R: Read>(input: R, len: u64) -> ZlibDecoder<BufReader<io::Take<R>>> {
    ZlibDecoder::new(BufReader::new(input.take(max_compressed_len(len))))
}

fn max_compressed_len(len: u64) -> u64 {
    2 * len + MIN_COST
}
