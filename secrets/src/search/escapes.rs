//! Matches one character in any of its spellings: literal, percent-encoded, backslash-escaped, or
//! as an XML entity.

/// The bytes that start an escape.
pub(super) const ESCAPE_BYTES: [u8; 3] = *b"%\\&";
/// The most bytes that an escape takes for one byte of text, as in `\u002f`.
pub(super) const MAX_ESCAPED_BYTE_LEN: usize = 6;
/// The most bytes that are read of a numeric entity before it counts as a mismatch.
pub(super) const MAX_ENTITY_LEN: usize = 10;

/// Why a text does not start with what was wanted.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Mismatch {
    Different,
    /// The text agrees as far as it goes, so more text could still complete the match.
    Truncated,
}

/// Returns the length of `wanted` at the start of `text`, where it may be literal or escaped.
pub(super) fn match_char(text: &[u8], wanted: char) -> Result<usize, Mismatch> {
    match text.first() {
        Some(&byte) if byte.is_ascii() && char::from(byte) == wanted => Ok(1),
        Some(byte) if byte.is_ascii() => match_escaped(text, wanted),
        _ => match_literal(text, 0, wanted.encode_utf8(&mut [0; 4]).as_bytes()),
    }
}

/// Returns the length of an escape for `wanted` at the start of `text`.
pub(super) fn match_escaped(text: &[u8], wanted: char) -> Result<usize, Mismatch> {
    match text {
        [] | [b'\\' | b'&'] => Err(Mismatch::Truncated),
        [b'+', ..] if wanted == ' ' => Ok(1),
        [b'%', ..] => wanted.encode_utf8(&mut [0; 4]).bytes().try_fold(0, |at, byte| {
            match_hex(text, match_literal(text, at, b"%")?, byte.into(), 2)
        }),
        [b'\\', b'u', ..] => wanted
            .encode_utf16(&mut [0; 2])
            .iter()
            .try_fold(0, |at, &unit| match_hex(text, match_literal(text, at, b"\\u")?, unit, 4)),
        [b'\\', ..] => match wanted {
            '\n' => match_literal(text, 1, b"n"),
            '\t' => match_literal(text, 1, b"t"),
            _ if wanted.is_ascii_punctuation() => match_literal(text, 1, &[wanted as u8]),
            _ => Err(Mismatch::Different),
        },
        [b'&', b'#', ..] => match_numeric_entity(text, wanted),
        [b'&', ..] => {
            match_literal(text, 0, xml_entity(wanted).ok_or(Mismatch::Different)?.as_bytes())
        }
        _ => Err(Mismatch::Different),
    }
}

/// Undoes each escape of white space or punctuation in `text`. This is slow, so keep `text` short.
pub(crate) fn unescape(mut text: &[u8]) -> String {
    let mut plain = String::new();
    while let Some(&byte) = text.first() {
        let (character, length) = decode_escape(text).unwrap_or((byte.into(), 1));
        plain.push(character);
        text = &text[length..];
    }
    plain
}

/// Returns the white space or punctuation that is escaped at the start of `text`, and the escape's
/// length.
fn decode_escape(text: &[u8]) -> Option<(char, usize)> {
    text.first().filter(|&byte| ESCAPE_BYTES.contains(byte) || *byte == b'+')?;
    let mut candidates = ('\t'..='~').filter(|character| !character.is_ascii_alphanumeric());
    candidates.find_map(|character| Some((character, match_escaped(text, character).ok()?)))
}

/// Returns the named entity that XML has for `character`.
pub(crate) fn xml_entity(character: char) -> Option<&'static str> {
    match character {
        '&' => Some("&amp;"),
        '<' => Some("&lt;"),
        '>' => Some("&gt;"),
        '"' => Some("&quot;"),
        '\'' => Some("&apos;"),
        _ => None,
    }
}

fn match_numeric_entity(text: &[u8], wanted: char) -> Result<usize, Mismatch> {
    let (radix, start) = if matches!(text.get(2), Some(b'x' | b'X')) { (16, 3) } else { (10, 2) };
    let mut number = 0;
    for at in start..MAX_ENTITY_LEN.min(MAX_ESCAPED_BYTE_LEN * wanted.len_utf8()) {
        let byte = *text.get(at).ok_or(Mismatch::Truncated)?;
        if byte == b';' && number == u32::from(wanted) {
            return Ok(at + 1);
        }
        number = number * radix + char::from(byte).to_digit(radix).ok_or(Mismatch::Different)?;
    }
    Err(Mismatch::Different)
}

/// Matches `expected` at offset `at` of `text`, and returns the offset after it.
fn match_literal(text: &[u8], at: usize, expected: &[u8]) -> Result<usize, Mismatch> {
    match &text[at..] {
        rest if rest.starts_with(expected) => Ok(at + expected.len()),
        rest if expected.starts_with(rest) => Err(Mismatch::Truncated),
        _ => Err(Mismatch::Different),
    }
}

/// Matches `number` as `digits` hexadecimal digits at offset `at`, and returns the offset after
/// them.
fn match_hex(text: &[u8], at: usize, number: u16, digits: usize) -> Result<usize, Mismatch> {
    (0..digits).rev().try_fold(at, |at, nibble| {
        let digit = char::from(*text.get(at).ok_or(Mismatch::Truncated)?).to_digit(16);
        let agrees = digit == Some(u32::from(number >> (4 * nibble) & 15));
        agrees.then_some(at + 1).ok_or(Mismatch::Different)
    })
}
