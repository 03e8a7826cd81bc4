//! Rules out most names by their first and last three bytes. The compiler builds its sets.

use super::table::{Row, TABLE};

const SET_BITS: usize = 1 << 13;

/// A set of hashes of three bytes.
struct Set([u64; SET_BITS / 64]);

/// How the table's patterns end, and how those start that end in a wildcard.
static SETS: (Set, Set) = {
    let (mut ends, mut starts) = (Set([0; SET_BITS / 64]), Set([0; SET_BITS / 64]));
    let mut rows = TABLE;
    while let [Row(kind, patterns), later_rows @ ..] = rows {
        let mut patterns = if kind.is_some() { *patterns } else { &[] };
        while let [pattern, later_patterns @ ..] = patterns {
            match (pattern.as_bytes().first_chunk(), pattern.as_bytes().last_chunk()) {
                (_, Some(end)) if is_literal(end) => ends.insert(end),
                (Some(start), _) if is_literal(start) => starts.insert(start),
                _ => panic!("a pattern must start or end with three literal characters"),
            }
            patterns = later_patterns;
        }
        rows = later_rows;
    }
    (ends, starts)
};

/// False if no key file's pattern matches `name`.
pub(super) fn may_match(name: &[u8]) -> bool {
    let (ends, starts) = &SETS;
    name.last_chunk().is_some_and(|end| ends.contains(end))
        || name.first_chunk().is_some_and(|start| starts.contains(start))
}

const fn is_literal(bytes: &[u8; 3]) -> bool {
    !matches!(
        bytes,
        [b'*' | b'?' | b'/', _, _] | [_, b'*' | b'?' | b'/', _] | [_, _, b'*' | b'?' | b'/']
    )
}

impl Set {
    const fn insert(&mut self, bytes: &[u8; 3]) {
        self.0[hash(bytes) / 64] |= 1 << (hash(bytes) % 64);
    }

    fn contains(&self, bytes: &[u8; 3]) -> bool {
        self.0[hash(bytes) / 64] >> (hash(bytes) % 64) & 1 == 1
    }
}

/// Ignores case, by setting the bit in which a letter's two cases differ.
const fn hash(&[first, second, third]: &[u8; 3]) -> usize {
    let bytes = u32::from_le_bytes([first, second, third, 0]) | 0x20_2020;
    (bytes.wrapping_mul(0x9e37_79b1) >> (u32::BITS - SET_BITS.ilog2())) as usize
}
