//! Turns a file's bytes into text, and the masked text back into bytes of the same encoding.

use std::borrow::Cow;

const UTF8_MARK: &[u8] = "\u{feff}".as_bytes();

/// The encoding of a text file.
#[derive(Clone, Copy)]
pub(super) enum Charset {
    Utf8,
    Utf8WithMark,
    /// Stands for every encoding with one byte for a character, since the bytes come back unchanged.
    Latin1,
    Utf16LittleEndian,
    Utf16BigEndian,
}

impl Charset {
    /// Returns the text without its byte order mark, or `None` for a binary file.
    pub fn decode(bytes: &[u8]) -> Option<(Self, Cow<'_, str>)> {
        let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
            let (pairs, []) = bytes.as_chunks() else { return None };
            char::decode_utf16(pairs.iter().copied().map(unit)).map(Result::ok).collect()
        };
        let (charset, text): (_, Cow<'_, str>) = match bytes {
            [0xff, 0xfe, rest @ ..] => (Self::Utf16LittleEndian, utf16(rest, u16::from_le_bytes)?),
            [0xfe, 0xff, rest @ ..] => (Self::Utf16BigEndian, utf16(rest, u16::from_be_bytes)?),
            [0xef, 0xbb, 0xbf, rest @ ..] => {
                (Self::Utf8WithMark, str::from_utf8(rest).ok()?.into())
            }
            _ => match str::from_utf8(bytes) {
                Ok(text) => (Self::Utf8, text.into()),
                Err(_) => (Self::Latin1, bytes.iter().copied().map(char::from).collect()),
            },
        };
        (!text.contains('\0')).then_some((charset, text))
    }

    /// An empty text gives an empty file, with no byte order mark.
    pub fn encode(self, text: &str) -> Vec<u8> {
        let units = || [0xfeff].into_iter().chain(text.encode_utf16());
        match self {
            _ if text.is_empty() => Vec::new(),
            Self::Utf8 => text.into(),
            Self::Utf8WithMark => [UTF8_MARK, text.as_bytes()].concat(),
            Self::Latin1 => text.chars().map(|c| u8::try_from(c).unwrap_or(b'?')).collect(),
            Self::Utf16LittleEndian => units().flat_map(u16::to_le_bytes).collect(),
            Self::Utf16BigEndian => units().flat_map(u16::to_be_bytes).collect(),
        }
    }
}
