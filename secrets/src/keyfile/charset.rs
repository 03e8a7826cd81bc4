//! Turns a file's bytes into text, and the masked text back into bytes of the same encoding.

use std::borrow::Cow;

const MARK: &str = "\u{feff}";

/// The encoding of a text file.
#[derive(Clone, Copy)]
pub(super) struct Charset {
    units: Units,
    /// Whether the file starts with a byte order mark.
    has_mark: bool,
}

#[derive(Clone, Copy)]
enum Units {
    Utf8,
    /// Stands for every encoding with one byte for a character, since the bytes come back unchanged.
    Latin1,
    Utf16LittleEndian,
    Utf16BigEndian,
}

impl Charset {
    /// Returns the text without its byte order mark, or `None` for a binary file.
    pub fn decode(bytes: &[u8]) -> Option<(Self, Cow<'_, str>)> {
        // Without a mark, UTF-16 is known by the zero in every other byte.
        let has_zeros_from = |first: usize| {
            bytes.len() >= 4 && bytes.iter().skip(first).step_by(2).all(|byte| *byte == 0)
        };
        let (units, rest) = match bytes {
            [0xff, 0xfe, rest @ ..] => (Units::Utf16LittleEndian, rest),
            [0xfe, 0xff, rest @ ..] => (Units::Utf16BigEndian, rest),
            _ if has_zeros_from(1) => (Units::Utf16LittleEndian, bytes),
            _ if has_zeros_from(0) => (Units::Utf16BigEndian, bytes),
            _ => (Units::Utf8, bytes.strip_prefix(MARK.as_bytes()).unwrap_or(bytes)),
        };
        // A file that is still being written may end in the middle of a character.
        let utf16 = |unit: fn([u8; 2]) -> u16| {
            let characters = char::decode_utf16(rest.as_chunks().0.iter().copied().map(unit));
            characters.map(|character| character.unwrap_or(char::REPLACEMENT_CHARACTER)).collect()
        };
        let (units, text): (_, Cow<'_, str>) = match (units, str::from_utf8(rest)) {
            (Units::Utf16LittleEndian, _) => (units, utf16(u16::from_le_bytes)),
            (Units::Utf16BigEndian, _) => (units, utf16(u16::from_be_bytes)),
            (_, Ok(text)) => (Units::Utf8, text.into()),
            (_, Err(_)) => (Units::Latin1, rest.iter().copied().map(char::from).collect()),
        };
        let has_mark = rest.len() < bytes.len();
        (!text.contains('\0')).then_some((Self { units, has_mark }, text))
    }

    /// Whether the file's bytes spell ASCII text as it is, from the first byte on.
    pub fn is_like_ascii(self) -> bool {
        !self.has_mark && matches!(self.units, Units::Utf8 | Units::Latin1)
    }

    /// An empty text gives an empty file, with no byte order mark.
    pub fn encode(self, text: &str) -> Vec<u8> {
        let mark = if self.has_mark && !text.is_empty() { MARK } else { "" };
        let utf16 = || mark.encode_utf16().chain(text.encode_utf16());
        let latin1 = || text.chars().map(|c| u8::try_from(c).unwrap_or(b'?'));
        match self.units {
            Units::Utf8 => [mark, text].concat().into(),
            Units::Latin1 => mark.bytes().chain(latin1()).collect(),
            Units::Utf16LittleEndian => utf16().flat_map(u16::to_le_bytes).collect(),
            Units::Utf16BigEndian => utf16().flat_map(u16::to_be_bytes).collect(),
        }
    }
}
