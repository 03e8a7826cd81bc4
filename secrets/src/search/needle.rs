//! One text to search for, and how it is compared with the start of another text.

use zeroize::Zeroizing;

use super::escapes::{ESCAPE_BYTES, Mismatch, match_char, match_escaped};

/// A text to search for.
pub(crate) struct Needle {
    pub(super) text: Zeroizing<String>,
    /// The caller's number for this needle. Each match carries it.
    pub(super) tag: usize,
    encoding: Encoding,
    /// One bit for each of the [`ESCAPE_BYTES`] that `text` holds.
    escape_bits: u8,
}

/// How a needle's text is encoded. An encoding lets some characters match an alternative too.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Encoding {
    Text,
    /// The needle is in the standard alphabet. The URL-safe alphabet matches too.
    Base64,
    /// The needle is in lower case. Upper case matches too.
    Hex,
}

/// A comparison that ended before the needle did.
pub(super) struct Miss {
    pub cause: Mismatch,
    /// How many characters of the needle had matched by then.
    pub matched_chars: usize,
}

impl Needle {
    /// `text` must have at least two bytes.
    pub fn new(text: Zeroizing<String>, encoding: Encoding, tag: usize) -> Self {
        let is_in_text = |bit: &usize| text.as_bytes().contains(&ESCAPE_BYTES[*bit]);
        let escape_bits = (0..ESCAPE_BYTES.len()).filter(is_in_text).map(|bit| 1 << bit).sum();
        Self { text, tag, encoding, escape_bits }
    }

    /// Compares the needle with the start of `text`, once for each way to read `text`. Each result
    /// is the length of a match, or a miss.
    ///
    /// Only a needle that holds an escape byte has several readings. Where the needle has a `%`,
    /// the text `%25` is either an escaped `%`, or a literal `%` followed by `25`. An encoder
    /// escapes its escape byte always or never, so that choice is made once for each reading.
    pub(super) fn readings(&self, text: &[u8]) -> impl Iterator<Item = Result<usize, Miss>> {
        let choices = (0..=self.escape_bits).filter(|choice| choice & !self.escape_bits == 0);
        choices.map(move |escaped_bits| self.compare(text, escaped_bits))
    }

    /// One reading. The escape bytes in `escaped_bits` match only if they are escaped themselves.
    fn compare(&self, text: &[u8], escaped_bits: u8) -> Result<usize, Miss> {
        let mut end = 0;
        for (matched_chars, wanted) in self.text.chars().enumerate() {
            let rest = &text[end..];
            let escape_bit = ESCAPE_BYTES.iter().position(|&byte| char::from(byte) == wanted);
            let length = match (escape_bit, self.alternative(wanted)) {
                (Some(bit), _) if escaped_bits & (1 << bit) != 0 => match_escaped(rest, wanted),
                (_, None) => match_char(rest, wanted),
                (_, Some(alternative)) => match_char(rest, wanted).or_else(|first| {
                    match_char(rest, alternative).map_err(|second| first.max(second))
                }),
            };
            end += length.map_err(|cause| Miss { cause, matched_chars })?;
        }
        Ok(end)
    }

    /// The other character that may stand for `character` in the needle's encoding.
    pub(super) fn alternative(&self, character: char) -> Option<char> {
        match (self.encoding, character) {
            (Encoding::Base64, '+') => Some('-'),
            (Encoding::Base64, '/') => Some('_'),
            (Encoding::Hex, 'a'..='f') => Some(character.to_ascii_uppercase()),
            _ => None,
        }
    }

    /// Each byte, paired with the other byte that may stand for it, or else with itself.
    pub(super) fn byte_pairs(&self) -> impl ExactSizeIterator<Item = [u8; 2]> {
        self.text.bytes().map(|byte| match byte {
            b' ' => [byte, b'+'],
            _ => [byte, self.alternative(byte.into()).map_or(byte, |other| other as u8)],
        })
    }
}

/// Maps a byte and every byte that may stand for it to the same byte.
pub(super) fn fold(byte: u8) -> u8 {
    match byte {
        b' ' | b'-' => b'+',
        b'_' => b'/',
        _ => byte.to_ascii_lowercase(),
    }
}
