//! Finds texts in a stream of bytes, wherever its chunks happen to end.

use bytes::Bytes;

use crate::find::{Finder, Found};

/// The end of the last chunk, in case a match goes on in the next.
#[derive(Default)]
pub(crate) struct Stream {
    held: Vec<u8>,
    /// How much of `held` has been settled as part of a match. Another may still start in there.
    covered: usize,
}

/// How much of a chunk's end is held.
#[derive(Clone, Copy)]
pub(crate) enum Hold {
    /// An amount that says nothing of the needles but their length.
    Tail,
    /// Only the start of a match.
    Prefix,
    Nothing,
}

/// A stretch of the stream. Of a match that overlaps the one before, it lists the rest.
pub(crate) struct Settled {
    pub text: Bytes,
    pub found: Vec<Found>,
}

/// A part of a [`Settled`] stretch.
pub(crate) struct Part<'a> {
    pub text: &'a [u8],
    /// The tag of the needle that this part is a match for.
    pub tag: Option<usize>,
}

impl Stream {
    pub fn push(&mut self, finder: &Finder, chunk: Bytes, hold: Hold) -> Settled {
        let text = match self.held.is_empty() {
            true => chunk,
            false => [&self.held[..], &chunk].concat().into(),
        };
        let doubt = match hold {
            Hold::Tail => finder.start_of_tail(&text),
            Hold::Prefix => finder.unfinished(&text).map_or(text.len(), |(at, _)| at),
            Hold::Nothing => text.len(),
        };
        let (start, mut found) = (self.covered, Vec::new());
        let (mut done, mut from) = (start, if finder.overlaps { 0 } else { start });
        while let Some(Found { range, tag }) = finder.find(&text, from..doubt) {
            from = if finder.overlaps { range.start + 1 } else { range.end };
            if range.end > done {
                found.push(Found { range: range.start.max(done) - start..range.end - start, tag });
                done = range.end;
            }
        }
        (self.held, self.covered) = (text[doubt..].to_vec(), done.saturating_sub(doubt));
        Settled { text: text.slice(start..done.max(doubt)), found }
    }

    /// What has come after the text that is settled.
    pub fn unsettled(&self) -> &[u8] {
        self.held.get(self.covered..).unwrap_or_default()
    }

    pub fn held(&self) -> &[u8] {
        &self.held
    }
}

impl Settled {
    pub fn whole(finder: &Finder, text: &[u8]) -> Self {
        Stream::default().push(finder, Bytes::copy_from_slice(text), Hold::Nothing)
    }

    /// The matches and what lies around them, in order.
    pub fn parts(&self) -> impl Iterator<Item = Part<'_>> {
        let end = self.found.last().map_or(0, |found| found.range.end);
        let mut done = 0;
        let parts = self.found.iter().flat_map(move |Found { range, tag }| {
            let before = &self.text[std::mem::replace(&mut done, range.end)..range.start];
            [
                Part { text: before, tag: None },
                Part { text: &self.text[range.clone()], tag: Some(*tag) },
            ]
        });
        parts.chain([Part { text: &self.text[end..], tag: None }])
    }

    /// The text with each match replaced.
    pub fn replace<'a>(&self, with: impl Fn(usize) -> &'a str) -> Bytes {
        if self.found.is_empty() {
            return self.text.clone();
        }
        let parts = self.parts().map(|part| part.tag.map_or(part.text, |tag| with(tag).as_bytes()));
        parts.collect::<Vec<_>>().concat().into()
    }
}
