//! Picks the few places in a text where a needle may start, for [`crate::find`] to look at.
//!
//! A needle's *head* is its first bytes, and all heads have one length. Where a text has a head
//! unescaped, any sample from within it is a piece of that head, so one sample for each stride
//! finds them all. Any other match has an escape within its head, and leads up to that unescaped.

use std::ops::Range;

use zeroize::Zeroizing;

const LONGEST_HEAD: usize = 32;
/// A sample is compared with this bit set in each byte, which takes the case off letters.
const CASE: u64 = u64::from_le_bytes([0x20; 8]);
/// Stands for each byte that is not ASCII.
const WIDE: u8 = 0x80;
/// Those that XML has a name for.
const ENTITIES: &[u8] = b"&<>\"'";
const BLOCK: usize = 128;

pub(crate) struct Prefilter {
    head: usize,
    /// How many bytes a sample has.
    width: usize,
    /// Each piece of a head, with its offset there. Sorted.
    pieces: Zeroizing<Vec<(u64, u8)>>,
    /// A Bloom filter of the pieces. Its length is a power of two.
    filter: Vec<u64>,
    /// For each byte, one bit for each offset at which some head has it.
    offsets: Zeroizing<[u32; WIDE as usize + 1]>,
    common: Common,
}

/// Whether some head has what the most common escapes stand for.
#[derive(Clone, Copy)]
struct Common {
    line_break: bool,
    quote: bool,
    entity: bool,
}

impl Prefilter {
    /// Takes for each byte of each needle the byte itself, and the other that may stand for it.
    /// A needle has at least two.
    pub fn new<N: ExactSizeIterator<Item = [u8; 2]>>(
        needles: impl Iterator<Item = N> + Clone,
    ) -> Self {
        let head = needles.clone().map(|needle| needle.len()).fold(LONGEST_HEAD, usize::min);
        let width = head.div_ceil(2).clamp(2, 8);
        let mut pieces = Zeroizing::new(Vec::new());
        let mut offsets = Zeroizing::new([0; WIDE as usize + 1]);
        for needle in needles {
            let bytes = Zeroizing::new(needle.take(head).collect::<Vec<_>>());
            for (offset, pair) in bytes.iter().enumerate() {
                pair.iter().for_each(|&byte| offsets[usize::from(byte.min(WIDE))] |= 1 << offset);
            }
            for (piece, offset) in bytes.windows(width).zip(0..) {
                let first = pieces.len();
                pieces.push((0, offset));
                for (pair, shift) in piece.iter().zip((0..).step_by(8)) {
                    let [own, other] = pair.map(|byte| u64::from(byte | 0x20) << shift);
                    for at in first..pieces.len() {
                        let (start, _) = pieces[at];
                        pieces[at].0 = start | own;
                        pieces.extend((own != other).then_some((start | other, offset)));
                    }
                }
            }
        }
        pieces.sort_unstable();
        pieces.dedup();
        let mut filter = vec![0; (pieces.len() / 2).max(256).next_power_of_two()];
        for &(piece, _) in pieces.iter() {
            let (word, bits) = hash(piece, filter.len());
            filter[word] |= bits;
        }
        let has = |bytes: &[u8]| bytes.iter().any(|&byte| offsets[usize::from(byte)] != 0);
        let common = Common { line_break: has(b"\n"), quote: has(b"\""), entity: has(ENTITIES) };
        Self { head, width, pieces, filter, offsets, common }
    }

    /// Calls `visit`, in no order, with each place within `starts` where a match starts, and a
    /// few more.
    pub fn sift(&self, text: &[u8], starts: Range<usize>, mut visit: impl FnMut(usize)) {
        let Some(last) = text.len().checked_sub(self.head) else { return };
        let starts = starts.start..starts.end.min(last + 1);
        let mut visit =
            |start: Option<usize>| start.filter(|at| starts.contains(at)).map(&mut visit);
        let (stride, mask) = (self.head - self.width + 1, u64::MAX >> (64 - 8 * self.width));
        for at in starts.clone().step_by(stride).map(|first| first + stride - 1) {
            let sample = (eight_bytes(&text[at..]) | CASE) & mask;
            let (word, bits) = hash(sample, self.filter.len());
            if self.filter[word] & bits == bits {
                let from = self.pieces.partition_point(|&(piece, _)| piece < sample);
                for (_, offset) in self.pieces[from..].iter().take_while(|own| own.0 == sample) {
                    visit(at.checked_sub(usize::from(*offset)));
                }
            }
        }
        let reach = text.get(starts.start..starts.end + self.head - 1).unwrap_or_default();
        let blocks = (starts.start..).step_by(BLOCK).zip(reach.chunks(BLOCK));
        let escapes =
            blocks.filter(|(at, _)| self.may_escape(&text[*at..])).flat_map(|(at, block)| {
                memchr::memchr3_iter(b'%', b'\\', b'&', block).map(move |within| at + within)
            });
        for at in escapes {
            // Bit 0 says that the bytes so far are the start of some head.
            let (mut possible, mut start) = (self.offsets_of_escape(&text[at..]), at);
            while possible != 0 {
                visit(Some(start).filter(|_| possible & 1 == 1));
                let Some(before) = start.checked_sub(1) else { break };
                (possible, start) = (possible >> 1 & self.offsets_of(text[before]), before);
            }
        }
    }

    /// Whether the first block of `text` may have an escape for a byte of some head. JSON and source
    /// code are full of `\n`, `\"` and `&`, which few keys have. With no branch, this is vectorised.
    fn may_escape(&self, text: &[u8]) -> bool {
        let Some(block) = text.first_chunk::<{ BLOCK + 1 }>() else { return true };
        let Common { line_break, quote, entity } = self.common;
        let mut found = 0;
        for at in 0..BLOCK {
            let (byte, next) = (block[at], block[at + 1]);
            let is_needless = (next == b'n') & !line_break | (next == b'"') & !quote;
            found |= u8::from(
                (byte == b'%')
                    | (byte == b'\\') & !is_needless
                    | (byte == b'&') & ((next == b'#') | entity),
            );
        }
        found != 0
    }

    fn offsets_of(&self, byte: u8) -> u32 {
        self.offsets[usize::from(byte.min(WIDE))]
    }

    /// The same for whatever the start of `text` could be an escape for.
    fn offsets_of_escape(&self, text: &[u8]) -> u32 {
        let of_digits = |digits: &[u8]| {
            let add = |sum: u32, &digit| Some(sum << 4 | char::from(digit).to_digit(16)?);
            digits.iter().try_fold(0, add).map_or(0, |code| self.offsets_of(code.min(255) as u8))
        };
        match text {
            [b'\\', b'n', ..] => self.offsets_of(b'\n'),
            [b'\\', b't', ..] => self.offsets_of(b'\t'),
            [b'\\', b'u', digits @ ..] => digits.get(..4).map_or(0, of_digits),
            [b'\\', byte, ..] if byte.is_ascii_punctuation() => self.offsets_of(*byte),
            [b'%', digits @ ..] => digits.get(..2).map_or(0, of_digits),
            [b'&', b'#', rest @ ..] => {
                let (radix, digits) = match rest {
                    [b'x' | b'X', digits @ ..] => (16, digits),
                    digits => (10, digits),
                };
                let digits =
                    digits.iter().take(8).map_while(|&own| char::from(own).to_digit(radix));
                self.offsets_of(digits.fold(0, |sum, digit| (sum * radix + digit).min(255)) as u8)
            }
            [b'&', b'a' | b'g' | b'l' | b'q', ..] => {
                ENTITIES.iter().fold(0, |all, &byte| all | self.offsets_of(byte))
            }
            _ => 0,
        }
    }
}

/// A word of the filter, and three bits in it.
fn hash(piece: u64, words: usize) -> (usize, u64) {
    let mixed = piece.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let mixed = (mixed ^ mixed >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let bit = |shift: u32| 1 << (mixed >> shift & 63);
    ((mixed >> 24) as usize & (words - 1), bit(58) | bit(52) | bit(46))
}

fn eight_bytes(text: &[u8]) -> u64 {
    match text.first_chunk() {
        Some(bytes) => u64::from_le_bytes(*bytes),
        None => text.iter().rfold(0, |sum, &byte| sum << 8 | u64::from(byte)),
    }
}
