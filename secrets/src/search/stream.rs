//! Finds needles in a stream of bytes, wherever its chunks happen to end.

use bytes::Bytes;

use super::finder::{Finder, Match};

/// The state of a search between two chunks.
#[derive(Default)]
pub(crate) struct StreamSearch {
    /// The end of the last chunk, in case a match goes on in the next.
    held: Vec<u8>,
    /// How many bytes at the start of `held` were already returned as part of a match. They are
    /// kept because another match may start among them.
    returned_len: usize,
}

/// How much of a chunk's end is held back.
#[derive(Clone, Copy)]
pub(crate) enum HoldBack {
    /// As much as any match could need. The amount reveals nothing of the needles but their length.
    Tail,
    /// Only text that really is the start of a match.
    PartialMatch,
    /// Nothing, because the stream ends here.
    Nothing,
}

/// A stretch of the stream that has been searched completely.
pub(crate) struct Scanned {
    pub text: Bytes,
    /// In order and without overlaps: a match that overlaps the one before is cut down to the rest.
    pub matches: Vec<Match>,
}

/// A part of a [`Scanned`] stretch: a match, or the text between two matches.
pub(crate) struct Part<'a> {
    pub text: &'a [u8],
    /// The needle's tag, if this part is a match.
    pub tag: Option<usize>,
}

impl StreamSearch {
    /// Takes the next chunk, and returns the text that need not be held back.
    pub fn push(&mut self, finder: &Finder, chunk: Bytes, hold_back: HoldBack) -> Scanned {
        let text =
            if self.held.is_empty() { chunk } else { [&self.held[..], &chunk].concat().into() };
        let hold_from = match hold_back {
            HoldBack::Tail => finder.start_of_tail(&text),
            HoldBack::PartialMatch => {
                finder.partial_match(&text).map_or(text.len(), |partial| partial.start)
            }
            HoldBack::Nothing => text.len(),
        };
        let start = self.returned_len;
        let mut matches = Vec::new();
        let mut matched_to = start;
        let mut search_from = if finder.finds_overlaps { 0 } else { start };
        while let Some(Match { range, tag }) = finder.find_within(&text, search_from..hold_from) {
            search_from = if finder.finds_overlaps { range.start + 1 } else { range.end };
            if range.end > matched_to {
                let new_part = range.start.max(matched_to) - start..range.end - start;
                matches.push(Match { range: new_part, tag });
                matched_to = range.end;
            }
        }
        self.held = text[hold_from..].to_vec();
        self.returned_len = matched_to.saturating_sub(hold_from);
        Scanned { text: text.slice(start..matched_to.max(hold_from)), matches }
    }

    /// The text that has come in and has not been returned yet.
    pub fn pending(&self) -> &[u8] {
        self.held.get(self.returned_len..).unwrap_or_default()
    }

    /// All text that will be searched again with the next chunk.
    pub fn held(&self) -> &[u8] {
        &self.held
    }
}

impl Scanned {
    /// Searches a text that is complete.
    pub fn whole(finder: &Finder, text: &[u8]) -> Self {
        StreamSearch::default().push(finder, Bytes::copy_from_slice(text), HoldBack::Nothing)
    }

    /// The matches and what lies around them, in order.
    pub fn parts(&self) -> impl Iterator<Item = Part<'_>> {
        let end = self.matches.last().map_or(0, |found| found.range.end);
        let mut previous_end = 0;
        let parts = self.matches.iter().flat_map(move |Match { range, tag }| {
            let before = &self.text[std::mem::replace(&mut previous_end, range.end)..range.start];
            [
                Part { text: before, tag: None },
                Part { text: &self.text[range.clone()], tag: Some(*tag) },
            ]
        });
        parts.chain([Part { text: &self.text[end..], tag: None }])
    }

    /// Returns the text with each match replaced by what `with` gives for its tag.
    pub fn replace<'a>(&self, with: impl Fn(usize) -> &'a str) -> Bytes {
        if self.matches.is_empty() {
            return self.text.clone();
        }
        let parts = self.parts().map(|part| part.tag.map_or(part.text, |tag| with(tag).as_bytes()));
        parts.collect::<Vec<_>>().concat().into()
    }
}
