//! Redacts a stream of any bytes, with one result wherever its chunks end.

use std::sync::Arc;

use common::lock;

use super::pattern::Attempts;
use super::pem::{Block, LONGEST_LABEL};
use super::values::Alphabet;
use super::{LONGEST_MATCH, Spans, Window, shapes};
use crate::Vault;

pub struct Redactor {
    vault: Arc<Vault>,
    /// What is held back, after as much of what has passed as a match may reach back into.
    text: Vec<u8>,
    /// The place of `text` in the stream.
    base: usize,
    /// All before this place has been passed on or replaced.
    done: usize,
    /// Where the last match that was replaced ends.
    replaced: usize,
    /// Matches that wait behind one which may yet come.
    spans: Spans,
    /// For each shape and pattern.
    attempts: Vec<Attempts>,
    block: Option<Block>,
    was_released: bool,
}

impl Redactor {
    pub fn new(vault: Arc<Vault>) -> Self {
        let patterns = shapes::all().iter().chain(&vault.rules.patterns);
        let attempts = patterns.map(|_| Attempts::default()).collect();
        let (text, base, done, replaced, spans, block, was_released) = Default::default();
        Self { vault, text, base, done, replaced, spans, attempts, block, was_released }
    }

    /// Takes the stream's next chunk, and returns all that is safe to pass on by now.
    pub fn push(&mut self, chunk: &[u8]) -> Vec<u8> {
        if chunk.is_empty() {
            return Vec::new();
        }
        let (base, new) = (self.base, self.text.len());
        self.text.extend(chunk);
        let window = Window { text: &self.text, base, new };
        let afresh = std::mem::take(&mut self.was_released);
        let patterns = shapes::all().iter().chain(&self.vault.rules.patterns);
        for (pattern, attempts) in patterns.zip(&mut self.attempts) {
            attempts.advance(pattern, window, afresh, &mut self.spans);
        }
        Block::advance(&mut self.block, window, &mut self.spans);

        let mut longest = 0;
        for vault in self.vault.and_withheld() {
            let finder = lock(&vault.distinctive);
            longest = finder.longest().max(longest);
            let from = new.saturating_sub(longest);
            let found = finder.all(&self.text[from..]).map(|found| found.range);
            let found = found.filter(|range| from + range.end > new);
            self.spans
                .0
                .extend(found.map(|range| base + from + range.start..base + from + range.end));
        }

        let word = base + Alphabet::of(&self.vault).last_word(&self.text, longest);
        let mut doubt = self.start_of_key().map_or(word, |start| start.min(word));
        // A character stays whole.
        let is_within =
            |place: usize| self.text.get(place - base).is_some_and(|byte| byte >> 6 == 2);
        doubt -= (0..3).take_while(|back| doubt > base + back && is_within(doubt - back)).count();
        let passed = self.settle(doubt);
        let spare =
            doubt.saturating_sub(base + longest.max(LONGEST_LABEL).max(shapes::LOOK_BEHIND));
        self.text.drain(..spare);
        self.base += spare;
        passed
    }

    /// Returns what is held back: at the stream's end, or for a reader that cannot wait. If that
    /// turns out to be the start of a key, the rest is still replaced.
    pub fn release(&mut self) -> Vec<u8> {
        let end = self.base + self.text.len();
        let patterns = shapes::all().iter().chain(&self.vault.rules.patterns);
        for (pattern, attempts) in patterns.zip(&self.attempts) {
            attempts.conclude(pattern, end, &mut self.spans);
        }
        self.was_released = true;
        self.settle(end)
    }

    pub fn is_holding(&self) -> bool {
        !self.held().is_empty()
    }

    pub(super) fn held(&self) -> &[u8] {
        &self.text[self.done - self.base..]
    }

    /// Where the earliest match of a shape or a pattern starts that may be under way.
    pub(super) fn start_of_key(&self) -> Option<usize> {
        let starts = self.attempts.iter().filter_map(Attempts::earliest);
        let start = starts.chain(self.block.as_ref().map(|block| block.last)).min()?;
        let end = self.base + self.text.len();
        (start < end).then(|| start.max(end.saturating_sub(LONGEST_MATCH)).max(self.base))
    }

    /// Decides on all before `doubt`.
    fn settle(&mut self, doubt: usize) -> Vec<u8> {
        let mut passed = Vec::new();
        let mut spans = std::mem::take(&mut self.spans).merged().into_iter().peekable();
        while let Some(span) = spans.next_if(|span| span.start < doubt.max(self.done)) {
            if span.start >= self.replaced && span.end > self.done {
                passed.extend(&self.held()[..span.start.saturating_sub(self.done)]);
                passed.extend(self.vault.rules.replacement.bytes());
            }
            if span.end > self.done {
                (self.done, self.replaced) = (span.end, span.end);
            }
        }
        self.spans.0.extend(spans);
        passed.extend(&self.held()[..doubt.saturating_sub(self.done)]);
        self.done = self.done.max(doubt);
        passed
    }
}
