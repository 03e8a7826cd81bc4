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
    /// `user:password` in base64, of which the user stays.
    BasicLogin,
}

impl Key {
    pub fn literal(range: Range<usize>) -> Self {
        Self { range, encoding: Encoding::Literal }
    }
}
