//! Takes keys out of text that is stored or shown: a run's values, well-known shapes, and the
//! policy's patterns. All are sought in the text as it came, so that none can break up another.

mod acp;
mod pattern;
mod pem;
mod shapes;
mod stream;
mod values;

use std::ops::Range;
use std::sync::Arc;

use common::lock;

use crate::Vault;
use pattern::Attempts;
use pem::Block;

pub use acp::{AcpRedactor, LineTooLong};
pub use pattern::Pattern;
pub use stream::Redactor;

/// The most that is held back for a match. Of one that shows itself later still, the start passes.
const LONGEST_MATCH: usize = 64 << 10;

/// What a policy adds to the built-in shapes.
#[derive(Clone)]
pub struct Rules {
    pub patterns: Vec<Pattern>,
    pub replacement: String,
}

/// The places of matches. They may overlap.
#[derive(Default)]
struct Spans(Vec<Range<usize>>);

/// The part of a stream that is at hand. Places count from the stream's start.
#[derive(Clone, Copy)]
struct Window<'a> {
    text: &'a [u8],
    /// The place of `text`.
    base: usize,
    /// Where in `text` the bytes begin that have not been searched.
    new: usize,
}

impl Default for Rules {
    fn default() -> Self {
        Self { patterns: Vec::new(), replacement: "[REDACTED]".into() }
    }
}

impl Vault {
    pub fn with_rules(mut self, rules: Rules) -> Self {
        self.rules = rules;
        self
    }

    /// Has a [`Redactor`] seek the values of another vault too.
    pub fn with_withheld(mut self, withheld: Arc<Self>) -> Self {
        self.withheld = Some(withheld);
        self
    }

    /// For text that is stored: a value gives way to its placeholder, and any other key to the
    /// replacement.
    pub fn redact_all(&self, text: &mut String) {
        let keys = self.rules.find(text.as_bytes()).merged();
        if keys.is_empty() {
            return self.redact(text);
        }
        let (bytes, mut redacted, mut done) = (text.as_bytes(), Vec::new(), 0);
        let values = lock(&self.distinctive).all(bytes).map(Some).collect::<Vec<_>>();
        let mut keys = keys.into_iter().peekable();
        for value in values.into_iter().chain([None]) {
            let next = value.as_ref().map_or(bytes.len(), |value| value.range.start);
            while done < next {
                while keys.next_if(|key| key.end <= done).is_some() {}
                let key =
                    keys.peek().filter(|key| key.start < next).unwrap_or(&(next..next)).clone();
                redacted.extend(&bytes[done..key.start.max(done)]);
                redacted.extend(self.rules.replacement.bytes().filter(|_| !key.is_empty()));
                done = key.end.min(next);
            }
            if let Some(value) = value.filter(|value| value.range.end > done) {
                redacted.extend(self.secrets[value.tag].placeholder.bytes());
                done = value.range.end;
            }
        }
        *text = String::from_utf8_lossy(&redacted).into();
    }

    fn and_withheld(&self) -> impl Iterator<Item = &Self> {
        [self].into_iter().chain(self.withheld.as_deref())
    }

    /// A complete text as a [`Redactor`] would pass it on, if that is any different.
    fn redacted(&self, text: &[u8]) -> Option<Vec<u8>> {
        let mut spans = self.rules.find(text);
        for vault in self.and_withheld() {
            spans.0.extend(lock(&vault.distinctive).all(text).map(|found| found.range));
        }
        let (mut redacted, mut done) = (Vec::new(), None);
        for span in spans.merged() {
            redacted.extend(&text[done.replace(span.end).unwrap_or(0)..span.start]);
            redacted.extend(self.rules.replacement.bytes());
        }
        redacted.extend(&text[done?..]);
        Some(redacted)
    }
}

impl lens::Redact for Vault {
    fn redact_for_log(&self, text: &mut String) {
        self.withheld.iter().for_each(|vault| vault.redact(text));
        self.redact_all(text);
    }
}

impl Rules {
    fn find(&self, text: &[u8]) -> Spans {
        let (window, mut spans) = (Window { text, base: 0, new: 0 }, Spans::default());
        let shapes = if shapes::may_be_in(text) { shapes::all() } else { &[] };
        for pattern in shapes.iter().chain(&self.patterns) {
            let mut attempts = Attempts::default();
            attempts.advance(pattern, window, false, &mut spans);
            attempts.conclude(pattern, text.len(), &mut spans);
        }
        if !spans.0.is_empty() {
            Block::advance(&mut None, window, &mut spans);
        }
        spans
    }
}

impl Spans {
    fn add(&mut self, start: usize, end: usize) {
        let start = start.max(end.saturating_sub(LONGEST_MATCH));
        match self.0.last_mut() {
            _ if start >= end => {}
            Some(last) if last.contains(&start) => last.end = last.end.max(end),
            _ => self.0.push(start..end),
        }
    }

    /// In order, with those that overlap as one.
    fn merged(mut self) -> Vec<Range<usize>> {
        self.0.sort_unstable_by_key(|span| span.start);
        self.0.dedup_by(|next, last| {
            let overlaps = next.start < last.end;
            last.end = if overlaps { last.end.max(next.end) } else { last.end };
            overlaps
        });
        self.0
    }
}

#[cfg(test)]
mod tests;
