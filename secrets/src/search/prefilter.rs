//! Quickly picks the few offsets in a text where a needle may start, so that the exact comparison
//! runs only there.
//!
//! A needle's *head* is its first bytes. All heads have the same length. There are two cases:
//!
//! - The text has a head with no escape in it. Then every few consecutive bytes from inside that
//!   head are a known *piece*. So it is enough to look up one sample of the text for each stride.
//! - The text has an escape within the head. Then the bytes before the first escape are literal. So
//!   it is enough to find each escape, and to walk back while the bytes fit some head.

use std::ops::Range;

use zeroize::Zeroizing;

/// Each offset in a head is one bit of a `u32`.
const MAX_HEAD_LEN: usize = 32;
/// Pieces and samples have this bit set in each byte, which makes letters compare without case.
const CASE_BIT: u8 = 0x20;
const CASE_BITS: u64 = u64::from_le_bytes([CASE_BIT; 8]);
/// All bytes that are not ASCII share this index in the table of offsets.
const NON_ASCII: u8 = 0x80;
/// The characters for which XML has a named entity.
const ENTITY_CHARS: &[u8] = b"&<>\"'";
/// The search for escapes skips the text in blocks of this size.
const BLOCK_LEN: usize = 128;

/// Up to eight consecutive bytes of a head, packed into a number, and their offset in the head.
type Piece = (u64, u8);

pub(super) struct Prefilter {
    head_len: usize,
    /// The length of a piece, and so of a sample.
    piece_len: usize,
    /// Every piece of every head, sorted.
    pieces: Zeroizing<Vec<Piece>>,
    /// A Bloom filter of the pieces. Its length is a power of two.
    bloom: Vec<u64>,
    /// For each byte, one bit for each offset at which some head has that byte.
    offsets: Zeroizing<[u32; NON_ASCII as usize + 1]>,
    heads_have: FrequentlyEscaped,
}

/// Which of the most frequently escaped characters occur in some head.
#[derive(Clone, Copy)]
struct FrequentlyEscaped {
    line_break: bool,
    quote: bool,
    entity: bool,
}

impl Prefilter {
    /// Each needle is given as its bytes, each paired with the other byte that may stand for it. A
    /// needle has at least two bytes.
    pub fn new<N: ExactSizeIterator<Item = [u8; 2]>>(
        needles: impl Iterator<Item = N> + Clone,
    ) -> Self {
        let head_len = needles.clone().map(|needle| needle.len()).fold(MAX_HEAD_LEN, usize::min);
        let piece_len = head_len.div_ceil(2).clamp(2, 8);
        let mut pieces = Zeroizing::new(Vec::new());
        let mut offsets = Zeroizing::new([0; NON_ASCII as usize + 1]);
        for needle in needles {
            let head = Zeroizing::new(needle.take(head_len).collect::<Vec<_>>());
            for (offset, pair) in head.iter().enumerate() {
                for &byte in pair {
                    offsets[usize::from(byte.min(NON_ASCII))] |= 1 << offset;
                }
            }
            for (pairs, offset) in head.windows(piece_len).zip(0..) {
                add_spellings(&mut pieces, pairs, offset);
            }
        }
        pieces.sort_unstable();
        pieces.dedup();
        let mut bloom = vec![0; (pieces.len() / 2).max(256).next_power_of_two()];
        for &(piece, _) in pieces.iter() {
            let (word, bits) = bloom_bits(piece, bloom.len());
            bloom[word] |= bits;
        }
        let has = |bytes: &[u8]| bytes.iter().any(|&byte| offsets[usize::from(byte)] != 0);
        let heads_have = FrequentlyEscaped {
            line_break: has(b"\n"),
            quote: has(b"\""),
            entity: has(ENTITY_CHARS),
        };
        Self { head_len, piece_len, pieces, bloom, offsets, heads_have }
    }

    /// Calls `visit`, in no particular order, with each offset within `starts` at which a match
    /// starts, and perhaps with a few others.
    pub fn candidates(&self, text: &[u8], starts: Range<usize>, mut visit: impl FnMut(usize)) {
        let Some(last_start) = text.len().checked_sub(self.head_len) else { return };
        let starts = starts.start..starts.end.min(last_start + 1);
        let mut visit_if_within = |start: usize| {
            if starts.contains(&start) {
                visit(start);
            }
        };
        self.literal_heads(text, starts.clone(), &mut visit_if_within);
        self.escaped_heads(text, starts.clone(), &mut visit_if_within);
    }

    /// Finds where a head with no escape in it may start.
    fn literal_heads(&self, text: &[u8], starts: Range<usize>, visit: &mut impl FnMut(usize)) {
        let stride = self.head_len - self.piece_len + 1;
        let piece_mask = u64::MAX >> (64 - 8 * self.piece_len);
        for at in starts.step_by(stride).map(|first| first + stride - 1) {
            let sample = (first_eight_bytes(&text[at..]) | CASE_BITS) & piece_mask;
            let (word, bits) = bloom_bits(sample, self.bloom.len());
            if self.bloom[word] & bits != bits {
                continue;
            }
            let first = self.pieces.partition_point(|&(piece, _)| piece < sample);
            for &(_, offset) in
                self.pieces[first..].iter().take_while(|(piece, _)| *piece == sample)
            {
                if let Some(start) = at.checked_sub(offset.into()) {
                    visit(start);
                }
            }
        }
    }

    /// Finds where a head with an escape in it may start.
    fn escaped_heads(&self, text: &[u8], starts: Range<usize>, visit: &mut impl FnMut(usize)) {
        let heads = text.get(starts.start..starts.end + self.head_len - 1).unwrap_or_default();
        let blocks = (starts.start..).step_by(BLOCK_LEN).zip(heads.chunks(BLOCK_LEN));
        for (block_start, block) in blocks.filter(|(at, _)| self.may_have_escape(&text[*at..])) {
            for escape in memchr::memchr3_iter(b'%', b'\\', b'&', block) {
                let mut start = block_start + escape;
                // The offsets in a head at which the byte at `start` could be. Bit 0 means that a
                // head could begin there.
                let mut possible = self.offsets_of_escape(&text[start..]);
                while possible != 0 {
                    if possible & 1 == 1 {
                        visit(start);
                    }
                    let Some(before) = start.checked_sub(1) else { break };
                    possible = (possible >> 1) & self.offsets_of(text[before]);
                    start = before;
                }
            }
        }
    }

    /// True if the first block of `text` may have an escape for a byte of some head.
    ///
    /// JSON and source code are full of `\n`, `\"` and `&`, which few keys have, so those are
    /// ignored where possible. The loop has no branch, so that the compiler vectorises it.
    fn may_have_escape(&self, text: &[u8]) -> bool {
        let Some(block) = text.first_chunk::<{ BLOCK_LEN + 1 }>() else { return true };
        let FrequentlyEscaped { line_break, quote, entity } = self.heads_have;
        let mut found = 0;
        for at in 0..BLOCK_LEN {
            let (byte, next) = (block[at], block[at + 1]);
            let is_irrelevant = (next == b'n') & !line_break | (next == b'"') & !quote;
            found |= u8::from(
                (byte == b'%')
                    | (byte == b'\\') & !is_irrelevant
                    | (byte == b'&') & ((next == b'#') | entity),
            );
        }
        found != 0
    }

    /// One bit for each offset at which some head has `byte`.
    fn offsets_of(&self, byte: u8) -> u32 {
        self.offsets[usize::from(byte.min(NON_ASCII))]
    }

    /// [`Self::offsets_of`] each byte that the escape at the start of `text` could stand for.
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
                    digits.iter().take(8).map_while(|&digit| char::from(digit).to_digit(radix));
                self.offsets_of(digits.fold(0, |sum, digit| (sum * radix + digit).min(255)) as u8)
            }
            [b'&', b'a' | b'g' | b'l' | b'q', ..] => {
                ENTITY_CHARS.iter().fold(0, |all, &byte| all | self.offsets_of(byte))
            }
            _ => 0,
        }
    }
}

/// Adds a piece for each way to spell `pairs`, by choosing one byte of each pair.
fn add_spellings(pieces: &mut Vec<Piece>, pairs: &[[u8; 2]], offset: u8) {
    let first = pieces.len();
    pieces.push((0, offset));
    for (pair, shift) in pairs.iter().zip((0..).step_by(8)) {
        let [byte, alternative] = pair.map(|byte| u64::from(byte | CASE_BIT) << shift);
        for index in first..pieces.len() {
            let (prefix, _) = pieces[index];
            pieces[index].0 = prefix | byte;
            if alternative != byte {
                pieces.push((prefix | alternative, offset));
            }
        }
    }
}

/// Hashes `piece` to the index of a word in a Bloom filter of `words` words, and three bits in it.
fn bloom_bits(piece: u64, words: usize) -> (usize, u64) {
    let mixed = piece.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let mixed = (mixed ^ mixed >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let bit = |shift: u32| 1 << (mixed >> shift & 63);
    ((mixed >> 24) as usize & (words - 1), bit(58) | bit(52) | bit(46))
}

/// Packs the start of `text` into a number. A shorter text is padded with zeros.
fn first_eight_bytes(text: &[u8]) -> u64 {
    match text.first_chunk() {
        Some(bytes) => u64::from_le_bytes(*bytes),
        None => text.iter().rfold(0, |sum, &byte| sum << 8 | u64::from(byte)),
    }
}
