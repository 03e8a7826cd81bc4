//! Searches one text for many needles at once.

use std::cmp::Reverse;
use std::ops::Range;

use super::escapes::{ESCAPE_BYTES, MAX_ENTITY_LEN, MAX_ESCAPED_BYTE_LEN, Mismatch};
use super::needle::{Needle, fold};
use super::prefilter::Prefilter;

/// The prefilter runs over one window of the text at a time. The window starts small and doubles,
/// so that a search does little work beyond its first match.
const FIRST_WINDOW_LEN: usize = 128;
const MAX_WINDOW_LEN: usize = 16 << 10;

/// A set of needles, prepared for searching.
pub(crate) struct Finder {
    needles: Vec<Needle>,
    /// Indices into `needles`, sorted by the needles' folded bytes.
    sorted: Vec<usize>,
    prefilter: Prefilter,
    min_match_len: usize,
    max_match_len: usize,
    line_breaks: LineBreaks,
    /// If true, a stream is also searched for matches that start inside another match. Values need
    /// this: if the match before a value could use up its start, the rest of the value would pass.
    pub(super) finds_overlaps: bool,
}

/// Where a needle was found.
pub(crate) struct Match {
    pub range: Range<usize>,
    /// The needle's tag.
    pub tag: usize,
}

/// The end of a text, which more text could complete to a match.
pub(crate) struct PartialMatch {
    pub start: usize,
    /// How many characters of the needle the text has.
    pub matched_chars: usize,
}

/// The line breaks that a match can span.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum LineBreaks {
    None,
    Single,
    BlankLines,
}

impl Finder {
    pub fn new(needles: Vec<Needle>) -> Self {
        let lengths = || needles.iter().map(|needle| needle.text.len());
        let max_escaped_len = |length| MAX_ESCAPED_BYTE_LEN * length + MAX_ENTITY_LEN;
        let line_breaks = needles.iter().map(|needle| match &needle.text {
            text if text.contains("\n\n") => LineBreaks::BlankLines,
            text if text.contains(char::is_control) => LineBreaks::Single,
            _ => LineBreaks::None,
        });
        let mut sorted = Vec::from_iter(0..needles.len());
        let folded = |&index: &usize| needles[index].text.bytes().map(fold);
        sorted.sort_unstable_by(|left, right| folded(left).cmp(folded(right)));
        Self {
            sorted,
            prefilter: Prefilter::new(needles.iter().map(Needle::byte_pairs)),
            min_match_len: lengths().min().unwrap_or(0),
            max_match_len: lengths().max().map_or(0, max_escaped_len),
            line_breaks: line_breaks.max().unwrap_or(LineBreaks::None),
            finds_overlaps: true,
            needles,
        }
    }

    /// Makes the search of a stream resume after each match, and not inside it.
    pub fn without_overlaps(self) -> Self {
        Self { finds_overlaps: false, ..self }
    }

    /// Returns the first match in `text`.
    pub fn find(&self, text: &[u8]) -> Option<Match> {
        self.find_within(text, 0..text.len())
    }

    /// Returns the match that `text` starts with.
    pub fn find_at_start(&self, text: &[u8]) -> Option<Match> {
        self.find_within(text, 0..1)
    }

    /// Returns the longest match at each offset where one starts, in order. They may overlap.
    pub fn find_all(&self, text: &[u8]) -> impl Iterator<Item = Match> {
        let next = |last: &Match| self.find_within(text, last.range.start + 1..text.len());
        std::iter::successors(self.find(text), next)
    }

    /// Returns the first match that starts within `starts`. Of several at one offset, the longest
    /// wins.
    pub(super) fn find_within(&self, text: &[u8], mut starts: Range<usize>) -> Option<Match> {
        starts.end = starts.end.min((text.len() + 1).saturating_sub(self.min_match_len));
        let mut window_len = FIRST_WINDOW_LEN;
        let mut candidates = Vec::new();
        while !starts.is_empty() && !self.needles.is_empty() {
            let end = starts.end.min(starts.start + window_len);
            self.prefilter.candidates(text, starts.start..end, |start| candidates.push(start));
            candidates.sort_unstable();
            candidates.dedup();
            if let Some(found) = candidates.drain(..).find_map(|start| self.match_at(text, start)) {
                return Some(found);
            }
            starts.start = end;
            window_len = MAX_WINDOW_LEN.min(2 * window_len);
        }
        None
    }

    fn match_at(&self, text: &[u8], start: usize) -> Option<Match> {
        let text = &text[start..];
        let mut best = None;
        self.possible_needles(text, |index| {
            let length = self.needles[index].readings(text).flatten().max();
            // Among matches of equal length, the needle that was given first wins.
            best = best.max(length.map(|length| (length, Reverse(index))));
        });
        let (length, Reverse(index)) = best?;
        Some(Match { range: start..start + length, tag: self.needles[index].tag })
    }

    /// Calls `visit` with the index of each needle that `text` starts with or is the start of, and
    /// perhaps with a few others.
    ///
    /// Up to its first escape, `text` has the same folded bytes as such a needle. So each of those
    /// bytes narrows the range of sorted needles, as a step in a trie would.
    fn possible_needles(&self, text: &[u8], mut visit: impl FnMut(usize)) {
        let mut remaining = &self.sorted[..];
        for (at, &byte) in text.iter().take_while(|byte| !ESCAPE_BYTES.contains(byte)).enumerate() {
            let [first, .., last] = remaining else { break };
            let byte_of =
                |&index: &usize| self.needles[index].text.as_bytes().get(at).copied().map(fold);
            let wanted = Some(fold(byte));
            if byte_of(first) == wanted && byte_of(last) == wanted {
                continue;
            }
            // The needles that end here sort first. All their bytes have agreed.
            for &index in remaining.iter().take_while(|index| byte_of(index).is_none()) {
                visit(index);
            }
            remaining = &remaining[remaining.partition_point(|index| byte_of(index) < wanted)..];
            remaining = &remaining[..remaining.partition_point(|index| byte_of(index) == wanted)];
        }
        remaining.iter().for_each(|&index| visit(index));
    }

    /// The most bytes that a match can have, with every character escaped.
    pub fn max_match_len(&self) -> usize {
        self.max_match_len
    }

    /// Returns the earliest match that the end of `text` may have cut off.
    pub fn partial_match(&self, text: &[u8]) -> Option<PartialMatch> {
        (self.start_of_tail(text)..text.len()).find_map(|start| {
            let rest = &text[start..];
            let mut matched_chars = None;
            self.possible_needles(rest, |index| {
                let misses = self.needles[index].readings(rest).filter_map(Result::err);
                let truncated = misses.filter(|miss| miss.cause == Mismatch::Truncated);
                matched_chars = matched_chars.max(truncated.map(|miss| miss.matched_chars).max());
            });
            Some(PartialMatch { start, matched_chars: matched_chars? })
        })
    }

    /// Returns the earliest offset at which a match could start and still go on after `text`.
    ///
    /// The result depends only on the needles' length and on the line breaks that they have, and
    /// not on their content. Unless a needle has a blank line, the tail is empty after a complete
    /// server-sent event.
    pub(super) fn start_of_tail(&self, text: &[u8]) -> usize {
        let earliest = text.len().saturating_sub(self.max_match_len);
        // `fold` has no early exit, unlike `any`, so the compiler vectorises it.
        let has_control =
            text[earliest..].iter().fold(false, |any, byte| any | byte.is_ascii_control());
        if !has_control {
            return earliest;
        }
        let is_boundary = |&end: &usize| match self.line_breaks {
            LineBreaks::None => text[end - 1].is_ascii_control(),
            LineBreaks::Single => {
                text[..end].ends_with(b"\n\n") || text[..end].ends_with(b"\n\r\n")
            }
            LineBreaks::BlankLines => false,
        };
        (earliest + 1..=text.len()).rfind(is_boundary).unwrap_or(earliest)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::search::{Encoding, xml_entity};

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
                .map(|unit| format!("\\u{unit:04x}"))
                .collect(),
            2 => format!("&#{code};"),
            3 => format!("&#x{code:x};"),
            4 if character == '\n' => "\\n".into(),
            4 if character.is_ascii_punctuation() => format!("\\{character}"),
            5 => xml_entity(character).map_or(character.into(), Into::into),
            6..=12 if character == ' ' => "+".into(),
            6..=12 => needle.alternative(character).unwrap_or(character).into(),
            _ => character.into(),
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 1500, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default()
        })]

        #[test]
        fn neither_the_prefilter_nor_the_order_loses_a_match(
            common in prop::collection::vec(select(&CHARACTERS[..]), 0..6),
            texts in prop::collection::vec(
                (prop::collection::vec(select(&CHARACTERS[..]), 2..45), 0..3usize), 1..7),
            parts in prop::collection::vec(
                (0..6usize, prop::collection::vec(0..90usize, 50), 0..90usize, 0..150usize), 1..5),
        ) {
            let needle = |(tag, (text, encoding)): (usize, &(Vec<char>, usize))| {
                let encoding = [Encoding::Text, Encoding::Base64, Encoding::Hex][*encoding];
                // The needles share a prefix, and the fourth is a prefix of the first.
                let text = if tag == 3 { &texts[0].0[..texts[0].0.len() / 2 + 1] } else { text };
                Needle::new(String::from_iter(common.iter().chain(text)).into(), encoding, tag)
            };
            let finder = Finder::new(texts.iter().enumerate().map(needle).collect());
            let mut text = String::new();
            for (which, ways, length, gap) in parts {
                let needle = &finder.needles[which % texts.len()];
                text += &".".repeat(gap.saturating_sub(30));
                let characters = needle.text.chars().take(length).zip(ways);
                text.extend(characters.map(|(character, way)| spell(character, way, needle)));
            }
            let text = text.as_bytes();
            let readings = |start: usize| {
                let all = finder.needles.iter();
                all.flat_map(move |needle| needle.readings(&text[start..]).map(|read| (read, needle.tag)))
            };
            let longest = |start| {
                let matches = readings(start).filter_map(|(read, tag)| Some((read.ok()?, Reverse(tag))));
                matches.max().map(|(length, Reverse(tag))| (start..start + length, tag))
            };
            let expected: Vec<_> = (0..text.len()).filter_map(longest).collect();
            let found: Vec<_> = finder.find_all(text).map(|found| (found.range, found.tag)).collect();
            prop_assert_eq!(found, expected);
            let expected = (finder.start_of_tail(text)..text.len()).find_map(|start| {
                let misses = readings(start).filter_map(|(read, _)| read.err());
                let misses = misses.filter(|miss| miss.cause == Mismatch::Truncated);
                Some((start, misses.map(|miss| miss.matched_chars).max()?))
            });
            prop_assert_eq!(finder.partial_match(text).map(|partial| (partial.start, partial.matched_chars)), expected);
        }
    }
}
