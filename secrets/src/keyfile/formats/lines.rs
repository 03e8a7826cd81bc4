//! Small steps through a text, which several readers share.

use std::ops::Range;

use common::text::place_in;

/// The position of the end of the line that `at` is in. A line ends in LF, CR or both.
pub(super) fn line_end(text: &str, at: usize) -> usize {
    memchr::memchr2(b'\n', b'\r', &text.as_bytes()[at..]).map_or(text.len(), |len| at + len)
}

/// The position of the first character from `at` on that is no white space, if there is one.
pub(super) fn skip_space(text: &str, at: usize) -> Option<usize> {
    text[at..].find(|c: char| !c.is_whitespace()).map(|len| at + len)
}

/// The lines that are not blank, without the white space around them.
pub(super) fn filled_lines(text: &str) -> impl Iterator<Item = &str> {
    text.split(['\n', '\r']).map(str::trim).filter(|line| !line.is_empty())
}

/// The position of the quote that closes the one at `open`. A backslash escapes the next character.
pub(super) fn closing_quote(text: &str, open: usize) -> Option<usize> {
    let (bytes, mut at) = (text.as_bytes(), open + 1);
    while *bytes.get(at)? != bytes[open] {
        at += if bytes[at] == b'\\' { 2 } else { 1 };
    }
    Some(at)
}

/// For a here-document whose lines follow `at`, returns their place and where its last line ends.
pub(super) fn here_document(
    text: &str,
    at: usize,
    last_line: &str,
) -> Option<(Range<usize>, usize)> {
    let last = place_in(text, filled_lines(&text[at..]).find(|line| *line == last_line)?);
    Some((place_in(text, text[at..last.start].trim()), last.end))
}
