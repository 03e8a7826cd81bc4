//! Reads the compressed (EWAH) bitmaps of a split index.

use std::io;

use super::number::{be_u32, invalid};

/// Yields a bitmap's bits in order. Runs are never expanded in memory.
#[derive(Default)]
pub struct Bits<'a> {
    words: &'a [[u8; 8]],
    /// How many more words are copies of `repeated`.
    repeats: u64,
    repeated: u64,
    /// How many words are stored as they are after that run.
    literals: u64,
    /// The rest of the current word, with the next bit lowest.
    word: u64,
    bits_in_word: u32,
}

impl<'a> Bits<'a> {
    /// Takes one bitmap off the start of `input`.
    pub fn take_from(input: &mut &'a [u8]) -> io::Result<Self> {
        let _bit_count = be_u32(input)?;
        let len = be_u32(input)? as usize * 8;
        let (words, _) = input.split_off(..len).ok_or_else(invalid)?.as_chunks();
        let _last_marker = be_u32(input)?;
        Ok(Self { words, ..Self::default() })
    }

    /// After the bitmap's end, every bit is clear.
    pub fn next_bit(&mut self) -> bool {
        if self.bits_in_word == 0 {
            (self.word, self.bits_in_word) = (self.next_word().unwrap_or(0), u64::BITS);
        }
        let is_set = self.word & 1 == 1;
        self.word >>= 1;
        self.bits_in_word -= 1;
        is_set
    }

    fn next_word(&mut self) -> Option<u64> {
        while self.repeats == 0 {
            let word = u64::from_be_bytes(*self.words.split_off_first()?);
            if self.literals > 0 {
                self.literals -= 1;
                return Some(word);
            }
            // A marker: the bit to repeat, 32 bits of `repeats`, and 31 bits of `literals`.
            self.repeated = if word & 1 == 1 { u64::MAX } else { 0 };
            (self.repeats, self.literals) = (word >> 1 & 0xffff_ffff, word >> 33);
        }
        self.repeats -= 1;
        Some(self.repeated)
    }
}
