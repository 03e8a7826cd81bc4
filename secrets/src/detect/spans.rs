//! The input and the output of a detector: a window on a stream, and the ranges that hold keys.
//!
//! A *position* counts bytes from the start of the stream.

use std::ops::Range;

/// The most text that is held back for a match under way. If a match completes later than this, its
/// start has already been passed on.
pub(crate) const MAX_MATCH_BYTES: usize = 64 << 10;

/// The part of a stream that is in memory.
#[derive(Clone, Copy)]
pub(crate) struct Window<'a> {
    pub text: &'a [u8],
    /// The position of the first byte of `text`.
    pub base: usize,
    /// The offset in `text` of the first byte that has not been searched.
    pub new_from: usize,
    /// If true, patterns see the new bytes as the start of a text, whatever came before them.
    pub starts_afresh: bool,
}

/// The positions of matches, in any order. They may overlap.
#[derive(Default)]
pub(crate) struct Spans(Vec<Range<usize>>);

impl Spans {
    /// Adds a match, of which at most the last [`MAX_MATCH_BYTES`] count. A match that grows byte
    /// by byte stays one span.
    pub(super) fn add(&mut self, Range { start, end }: Range<usize>) {
        let start = start.max(end.saturating_sub(MAX_MATCH_BYTES));
        match self.0.last_mut() {
            _ if start >= end => {}
            Some(last) if last.contains(&start) => last.end = last.end.max(end),
            _ => self.0.push(start..end),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns the spans in order, with overlapping ones joined.
    pub fn merged(mut self) -> Vec<Range<usize>> {
        self.0.sort_unstable_by_key(|span| span.start);
        self.0.dedup_by(|next, last| {
            let overlaps = next.start < last.end;
            if overlaps {
                last.end = last.end.max(next.end);
            }
            overlaps
        });
        self.0
    }
}

impl Extend<Range<usize>> for Spans {
    fn extend<I: IntoIterator<Item = Range<usize>>>(&mut self, spans: I) {
        self.0.extend(spans);
    }
}
