//! Finds texts in bytes, however each of their characters is escaped.
//!
//! Encoders disagree on which characters to escape, so a list of spellings would have no end. Each
//! character is matched on its own instead: as itself, or as `%2F`, `\u002f`, `\/` or `&#47;`.

use std::cmp::Reverse;
use std::ops::Range;

use zeroize::Zeroizing;

use crate::sieve::Prefilter;

/// The bytes that start an escape.
const ESCAPES: [u8; 3] = *b"%\\&";
/// The most bytes that an escape spends on one.
const WIDEST: usize = 6;
/// The most bytes that are read of a numeric entity before it is given up.
const LONGEST_ENTITY: usize = 10;
/// How much is sifted first. It doubles, so that a search costs little past its match.
const FIRST_STRETCH: usize = 128;
const LONGEST_STRETCH: usize = 16 << 10;

pub(crate) struct Finder {
    needles: Vec<Needle>,
    /// Indices into `needles`, in the order of their folded bytes.
    sorted: Vec<usize>,
    sieve: Prefilter,
    shortest: usize,
    longest: usize,
    breaks: Breaks,
    /// Whether a match is also sought within another. If a value's start could be used up by the
    /// match before it, the rest of that value would pass.
    pub overlaps: bool,
}

pub(crate) struct Needle {
    text: Zeroizing<String>,
    form: Form,
    tag: usize,
    /// One bit for each of the `ESCAPES` that the text holds.
    escapes: u8,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Form {
    Text,
    /// In the standard alphabet. The one for URLs matches too.
    Base64,
    /// In lower case. Upper case matches too.
    Hex,
}

pub(crate) struct Found {
    pub range: Range<usize>,
    pub tag: usize,
}

/// The most that a match can hold of line breaks.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Breaks {
    None,
    Lines,
    BlankLines,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Miss {
    Different,
    /// The text ended first.
    Short,
}

impl Needle {
    /// `text` has at least two bytes.
    pub fn new(text: Zeroizing<String>, form: Form, tag: usize) -> Self {
        let held = (0..ESCAPES.len()).filter(|&at| text.as_bytes().contains(&ESCAPES[at]));
        Self { escapes: held.map(|at| 1 << at).sum(), text, form, tag }
    }

    /// What the start of `text` is under each reading: a match of some length, or a miss after
    /// some characters.
    ///
    /// Where the needle has a `%`, the text `%25` is either that or the start of `%`, `2`, `5`. An
    /// encoder escapes its own escape byte always or never, so one reading for each choice is enough.
    fn readings(&self, text: &[u8]) -> impl Iterator<Item = Result<usize, (Miss, usize)>> {
        (0..=self.escapes).filter(|choice| choice & !self.escapes == 0).map(move |choice| {
            self.text.chars().enumerate().try_fold(0, |at, (count, wanted)| {
                let rest = &text[at..];
                let escape = ESCAPES.iter().position(|&byte| char::from(byte) == wanted);
                let length = match (escape, self.twin(wanted)) {
                    (Some(bit), _) if choice & (1 << bit) != 0 => escaped(rest, wanted),
                    (_, None) => spelled(rest, wanted),
                    (_, Some(twin)) => spelled(rest, wanted)
                        .or_else(|miss| spelled(rest, twin).map_err(|other| miss.max(other))),
                };
                length.map(|length| at + length).map_err(|miss| (miss, count))
            })
        })
    }

    fn twin(&self, character: char) -> Option<char> {
        match (self.form, character) {
            (Form::Base64, '+') => Some('-'),
            (Form::Base64, '/') => Some('_'),
            (Form::Hex, 'a'..='f') => Some(character.to_ascii_uppercase()),
            _ => None,
        }
    }

    /// Each byte, with the other that may stand for it.
    fn bytes(&self) -> impl ExactSizeIterator<Item = [u8; 2]> {
        self.text.bytes().map(|byte| match byte {
            b' ' => [byte, b'+'],
            _ => [byte, self.twin(byte.into()).map_or(byte, |twin| twin as u8)],
        })
    }
}

impl Finder {
    pub fn new(needles: Vec<Needle>) -> Self {
        let sieve = Prefilter::new(needles.iter().map(Needle::bytes));
        let longest = needles.iter().map(|needle| WIDEST * needle.text.len() + LONGEST_ENTITY);
        let breaks = needles.iter().map(|needle| match &needle.text {
            text if text.contains("\n\n") => Breaks::BlankLines,
            text if text.contains(char::is_control) => Breaks::Lines,
            _ => Breaks::None,
        });
        let (longest, breaks) = (longest.max().unwrap_or(0), breaks.max().unwrap_or(Breaks::None));
        let shortest = needles.iter().map(|needle| needle.text.len()).min().unwrap_or(0);
        let mut sorted = Vec::from_iter(0..needles.len());
        let folded = |&index: &usize| needles[index].text.bytes().map(fold);
        sorted.sort_unstable_by(|one, other| folded(one).cmp(folded(other)));
        Self { needles, sorted, sieve, shortest, longest, breaks, overlaps: true }
    }

    pub fn without_overlaps(self) -> Self {
        Self { overlaps: false, ..self }
    }

    /// The first match that starts within `starts`, and the longest of those that start there.
    pub fn find(&self, text: &[u8], mut starts: Range<usize>) -> Option<Found> {
        starts.end = starts.end.min((text.len() + 1).saturating_sub(self.shortest));
        let (mut stretch, mut places) = (FIRST_STRETCH, Vec::new());
        while !starts.is_empty() && !self.needles.is_empty() {
            let end = starts.end.min(starts.start + stretch);
            self.sieve.sift(text, starts.start..end, |place| places.push(place));
            places.sort_unstable();
            places.dedup();
            if let Some(found) = places.drain(..).find_map(|start| self.at(text, start)) {
                return Some(found);
            }
            (starts.start, stretch) = (end, LONGEST_STRETCH.min(2 * stretch));
        }
        None
    }

    fn at(&self, text: &[u8], start: usize) -> Option<Found> {
        let (text, mut best) = (&text[start..], None);
        self.narrow(text, |index| {
            let length = self.needles[index].readings(text).flatten().max();
            // Of equally long matches this takes the first needle's.
            best = best.max(length.map(|length| (length, Reverse(index))));
        });
        let (length, Reverse(index)) = best?;
        Some(Found { range: start..start + length, tag: self.needles[index].tag })
    }

    /// Calls `visit` with the index of each needle that `text` starts with or is the start of, and
    /// a few more. Up to its first escape, a text has each byte of such a needle, or its twin.
    fn narrow(&self, text: &[u8], mut visit: impl FnMut(usize)) {
        let mut left = &self.sorted[..];
        for (at, &byte) in text.iter().enumerate().take_while(|own| !ESCAPES.contains(own.1)) {
            let [first, .., last] = left else { break };
            let own =
                |&index: &usize| self.needles[index].text.as_bytes().get(at).map(|&own| fold(own));
            let wanted = Some(fold(byte));
            if own(first) != wanted || own(last) != wanted {
                left.iter()
                    .take_while(|index| own(index).is_none())
                    .for_each(|&index| visit(index));
                left = &left[left.partition_point(|index| own(index) < wanted)..];
                left = &left[..left.partition_point(|index| own(index) == wanted)];
            }
        }
        left.iter().for_each(|&index| visit(index));
    }

    /// Every match, by its start.
    pub fn all(&self, text: &[u8]) -> impl Iterator<Item = Found> {
        let first = self.find(text, 0..text.len());
        std::iter::successors(first, |last| self.find(text, last.range.start + 1..text.len()))
    }

    /// The most bytes that a match can have.
    pub fn longest(&self) -> usize {
        self.longest
    }

    /// The first place from which the rest of `text` is the start of a match, and how many
    /// characters of the needle it has.
    pub fn unfinished(&self, text: &[u8]) -> Option<(usize, usize)> {
        (self.start_of_tail(text)..text.len()).find_map(|at| {
            let mut most = None;
            self.narrow(&text[at..], |index| {
                let misses = self.needles[index].readings(&text[at..]).filter_map(Result::err);
                let counts = misses.filter(|(miss, _)| *miss == Miss::Short).map(|own| own.1);
                most = most.max(counts.max());
            });
            Some((at, most?))
        })
    }

    /// The first place from which the rest of `text` could be the start of a match, for all that
    /// the needles' lengths tell. No match reaches past the end of a server-sent event.
    pub fn start_of_tail(&self, text: &[u8]) -> usize {
        let earliest = text.len().saturating_sub(self.longest);
        // With no early exit, this is vectorised.
        let has_control =
            |part: &[u8]| part.iter().fold(false, |any, own| any | own.is_ascii_control());
        if !has_control(&text[earliest..]) {
            return earliest;
        }
        let is_boundary = |&end: &usize| match self.breaks {
            Breaks::None => text[end - 1].is_ascii_control(),
            Breaks::Lines => text[..end].ends_with(b"\n\n") || text[..end].ends_with(b"\n\r\n"),
            Breaks::BlankLines => false,
        };
        (earliest + 1..=text.len()).rfind(is_boundary).unwrap_or(earliest)
    }
}

/// A short text with each escape of a space, a line break or punctuation undone.
pub(crate) fn unescaped(mut text: &[u8]) -> String {
    let mut plain = String::new();
    while let Some(&byte) = text.first() {
        let characters = ('\t'..='~').filter(|own| !own.is_ascii_alphanumeric());
        let mut characters = characters.take_while(|_| ESCAPES.contains(&byte) || byte == b'+');
        let escape = characters.find_map(|own| Some((own, escaped(text, own).ok()?)));
        let (character, length) = escape.unwrap_or((byte.into(), 1));
        plain.push(character);
        text = &text[length..];
    }
    plain
}

/// Is the same for a byte and for any that may stand for it.
fn fold(byte: u8) -> u8 {
    match byte {
        b' ' | b'-' => b'+',
        b'_' => b'/',
        _ => byte.to_ascii_lowercase(),
    }
}

/// The length of `wanted` at the start of `text`, as itself or escaped.
fn spelled(text: &[u8], wanted: char) -> Result<usize, Miss> {
    match text.first() {
        Some(&byte) if byte.is_ascii() && char::from(byte) == wanted => Ok(1),
        Some(byte) if byte.is_ascii() => escaped(text, wanted),
        _ => literal(text, 0, wanted.encode_utf8(&mut [0; 4]).as_bytes()),
    }
}

fn escaped(text: &[u8], wanted: char) -> Result<usize, Miss> {
    match text {
        [] | [b'\\' | b'&'] => Err(Miss::Short),
        [b'+', ..] if wanted == ' ' => Ok(1),
        [b'%', ..] => (wanted.encode_utf8(&mut [0; 4]).bytes())
            .try_fold(0, |at, byte| digits(text, literal(text, at, b"%")?, byte.into(), 2)),
        [b'\\', b'u', ..] => (wanted.encode_utf16(&mut [0; 2]).iter())
            .try_fold(0, |at, &unit| digits(text, literal(text, at, b"\\u")?, unit, 4)),
        [b'\\', ..] => match wanted {
            '\n' => literal(text, 1, b"n"),
            '\t' => literal(text, 1, b"t"),
            _ if wanted.is_ascii_punctuation() => literal(text, 1, &[wanted as u8]),
            _ => Err(Miss::Different),
        },
        [b'&', b'#', ..] => numeric_entity(text, wanted),
        [b'&', ..] => literal(text, 0, entity(wanted).ok_or(Miss::Different)?.as_bytes()),
        _ => Err(Miss::Different),
    }
}

/// The name that XML has for a character.
pub(crate) fn entity(character: char) -> Option<&'static str> {
    match character {
        '&' => Some("&amp;"),
        '<' => Some("&lt;"),
        '>' => Some("&gt;"),
        '"' => Some("&quot;"),
        '\'' => Some("&apos;"),
        _ => None,
    }
}

fn numeric_entity(text: &[u8], wanted: char) -> Result<usize, Miss> {
    let (radix, start) = if matches!(text.get(2), Some(b'x' | b'X')) { (16, 3) } else { (10, 2) };
    let mut number = 0;
    for at in start..LONGEST_ENTITY.min(WIDEST * wanted.len_utf8()) {
        match *text.get(at).ok_or(Miss::Short)? {
            b';' if number == u32::from(wanted) => return Ok(at + 1),
            byte => {
                number =
                    number * radix + char::from(byte).to_digit(radix).ok_or(Miss::Different)?;
            }
        }
    }
    Err(Miss::Different)
}

/// Where `expected` ends, if it stands in `text` at `at`.
fn literal(text: &[u8], at: usize, expected: &[u8]) -> Result<usize, Miss> {
    match &text[at..] {
        rest if rest.starts_with(expected) => Ok(at + expected.len()),
        rest if expected.starts_with(rest) => Err(Miss::Short),
        _ => Err(Miss::Different),
    }
}

/// The same for a number of `count` hexadecimal digits.
fn digits(text: &[u8], at: usize, number: u16, count: usize) -> Result<usize, Miss> {
    (0..count).rev().try_fold(at, |at, place| {
        let digit = char::from(*text.get(at).ok_or(Miss::Short)?).to_digit(16);
        let agrees = digit == Some(u32::from(number >> (4 * place) & 15));
        agrees.then_some(at + 1).ok_or(Miss::Different)
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;

    use super::*;

    const CHARACTERS: [char; 20] = [
        'a', 'b', 'F', 'n', 'u', '2', '5', '%', '\\', '&', '#', '+', '/', '-', ' ', '\n', '"', '<',
        'é', '🔑',
    ];

    fn spell(character: char, way: usize, needle: &Needle) -> String {
        let code = u32::from(character);
        match way {
            0 => character.to_string().bytes().map(|byte| format!("%{byte:02X}")).collect(),
            1 => character
                .encode_utf16(&mut [0; 2])
                .iter()
                .map(|own| format!("\\u{own:04x}"))
                .collect(),
            2 => format!("&#{code};"),
            3 => format!("&#x{code:x};"),
            4 if character == '\n' => "\\n".into(),
            4 if character.is_ascii_punctuation() => format!("\\{character}"),
            5 => entity(character).map_or(character.into(), Into::into),
            6..=12 if character == ' ' => "+".into(),
            6..=12 => needle.twin(character).unwrap_or(character).into(),
            _ => character.into(),
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 1500, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default()
        })]

        #[test]
        fn neither_the_sieve_nor_the_order_loses_a_match(
            common in prop::collection::vec(select(&CHARACTERS[..]), 0..6),
            texts in prop::collection::vec(
                (prop::collection::vec(select(&CHARACTERS[..]), 2..45), 0..3usize), 1..7),
            parts in prop::collection::vec(
                (0..6usize, prop::collection::vec(0..90usize, 50), 0..90usize, 0..150usize), 1..5),
        ) {
            let needle = |(tag, (text, form)): (usize, &(Vec<char>, usize))| {
                let form = [Form::Text, Form::Base64, Form::Hex][*form];
                // Some start alike, and some are the start of another.
                let text = if tag == 3 { &texts[0].0[..texts[0].0.len() / 2 + 1] } else { text };
                Needle::new(String::from_iter(common.iter().chain(text)).into(), form, tag)
            };
            let finder = Finder::new(texts.iter().enumerate().map(needle).collect());
            let mut text = String::new();
            for (which, ways, length, gap) in parts {
                let needle = &finder.needles[which % texts.len()];
                text += &".".repeat(gap.saturating_sub(30));
                let characters = needle.text.chars().take(length).zip(ways);
                text.extend(characters.map(|(own, way)| spell(own, way, needle)));
            }
            let text = text.as_bytes();
            let readings = |start: usize| {
                let all = finder.needles.iter();
                all.flat_map(move |own| own.readings(&text[start..]).map(|read| (read, own.tag)))
            };
            let longest = |start| {
                let matches = readings(start).filter_map(|(read, tag)| Some((read.ok()?, Reverse(tag))));
                matches.max().map(|(length, Reverse(tag))| (start..start + length, tag))
            };
            let expected: Vec<_> = (0..text.len()).filter_map(longest).collect();
            let found: Vec<_> = finder.all(text).map(|found| (found.range, found.tag)).collect();
            prop_assert_eq!(found, expected);
            let expected = (finder.start_of_tail(text)..text.len()).find_map(|start| {
                let misses = readings(start).filter_map(|(read, _)| read.err());
                Some((start, misses.filter(|own| own.0 == Miss::Short).max()?.1))
            });
            prop_assert_eq!(finder.unfinished(text), expected);
        }
    }
}
