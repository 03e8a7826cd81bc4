//! What a search for keys is given, and what it finds.

use std::ops::Range;

use super::references::Dollar;
use crate::keyfile::kind::Strictness;

/// How to search one text.
#[derive(Clone, Copy)]
pub(in crate::keyfile) struct Search {
    pub strictness: Strictness,
    pub dollar: Dollar,
    /// Whether the text ends where its file does. An editor may still be writing that file, so the
    /// last word may be the start of a key.
    pub may_be_cut: bool,
}

/// A part of a text that must be replaced.
pub(in crate::keyfile) struct Key {
    pub range: Range<usize>,
    pub encoding: Encoding,
}

/// How a key is written. Its placeholder is written in the same way.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::keyfile) enum Encoding {
    Literal,
    /// In the login of a URL.
    Percent,
    Base64,
    /// A key for a cipher, which takes only one length.
    Base64OfSameLength,
    /// `user:password` in base64, of which the user stays.
    BasicLogin,
}

impl Key {
    pub fn literal(range: Range<usize>) -> Self {
        Self { range, encoding: Encoding::Literal }
    }

    /// Adds `more` to `keys`, which stay in order and without overlaps.
    pub fn merge(keys: &mut Vec<Self>, more: impl IntoIterator<Item = Self>) {
        keys.extend(more);
        keys.sort_by_key(|key| key.range.start);
        keys.dedup_by(|next, last| {
            let overlaps = next.range.start < last.range.end;
            if overlaps && next.range.end > last.range.end {
                *last = Self::literal(last.range.start..next.range.end);
            }
            overlaps
        });
    }
}
