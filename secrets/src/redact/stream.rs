//! Redacts a stream of any bytes. The result is the same wherever the stream's chunks end.
//!
//! A *position* counts bytes from the start of the stream.

use std::sync::Arc;

use super::last_word::Alphabet;
use crate::Vault;
use crate::detect::{KeyDetector, LOOK_BEHIND_LEN, MAX_MATCH_BYTES, Spans, Window};

/// Replaces values and keys in a stream, such as a command's output, with the rules' replacement.
pub struct Redactor {
    vault: Arc<Vault>,
    /// The text that is held back, preceded by as much passed text as a match may reach back into.
    buffer: Vec<u8>,
    /// The position of the first byte of `buffer`.
    base: usize,
    /// Everything before this position has been passed on or replaced.
    done: usize,
    /// The position at which the last replaced match ends.
    replaced_to: usize,
    /// Matches that wait because an earlier match may still complete.
    spans: Spans,
    detector: KeyDetector,
    /// True if [`Redactor::release`] was called since the last chunk.
    was_released: bool,
}

impl Redactor {
    /// Starts a stream that is redacted with the values and the rules of `vault`.
    pub fn new(vault: Arc<Vault>) -> Self {
        Self {
            detector: KeyDetector::new(&vault.redaction),
            vault,
            buffer: Vec::new(),
            base: 0,
            done: 0,
            replaced_to: 0,
            spans: Spans::default(),
            was_released: false,
        }
    }

    /// Takes the stream's next chunk, and returns all that is safe to pass on by now.
    pub fn push(&mut self, chunk: &[u8]) -> Vec<u8> {
        if chunk.is_empty() {
            return Vec::new();
        }
        let new_from = self.buffer.len();
        self.buffer.extend(chunk);
        let starts_afresh = std::mem::take(&mut self.was_released);
        let window = Window { text: &self.buffer, base: self.base, new_from, starts_afresh };
        self.detector.advance(&self.vault.redaction, window, &mut self.spans);
        let max_value_len = self.find_values(new_from);

        let hold_from = self.hold_from(max_value_len);
        let passed = self.pass_up_to(hold_from);
        let unneeded = hold_from.saturating_sub(self.base + max_value_len.max(LOOK_BEHIND_LEN));
        self.buffer.drain(..unneeded);
        self.base += unneeded;
        passed
    }

    /// Returns what is held back. Call it at the stream's end, or for a reader that cannot wait. If
    /// the released text turns out to be the start of a key, the rest of the key is still replaced.
    pub fn release(&mut self) -> Vec<u8> {
        let end = self.end();
        self.detector.conclude(&self.vault.redaction, end, &mut self.spans);
        self.was_released = true;
        self.pass_up_to(end)
    }

    /// True if [`Redactor::release`] has text to return.
    pub fn is_holding(&self) -> bool {
        !self.held().is_empty()
    }

    pub(super) fn held(&self) -> &[u8] {
        &self.buffer[self.done - self.base..]
    }

    /// Returns the position of the earliest key that may be under way. Values play no part in this.
    pub(super) fn start_of_open_key(&self) -> Option<usize> {
        let start = self.detector.earliest_start().filter(|&start| start < self.end())?;
        Some(start.max(self.end().saturating_sub(MAX_MATCH_BYTES)).max(self.base))
    }

    fn end(&self) -> usize {
        self.base + self.buffer.len()
    }

    /// Adds a span for each value that ends after the offset `new_from` in the buffer. Returns the
    /// most bytes that any spelling of a value can have.
    fn find_values(&mut self, new_from: usize) -> usize {
        let mut max_value_len = 0;
        for vault in self.vault.and_withheld() {
            let finder = vault.value_finder();
            max_value_len = finder.max_match_len().max(max_value_len);
            let from = new_from.saturating_sub(max_value_len);
            let ranges = finder.find_all(&self.buffer[from..]).map(|value| value.range);
            let new_ranges = ranges.filter(|range| from + range.end > new_from);
            let origin = self.base + from;
            self.spans.extend(new_ranges.map(|range| origin + range.start..origin + range.end));
        }
        max_value_len
    }

    /// Returns the position from which text is held back: the last word, or a key that is under
    /// way.
    fn hold_from(&self, max_value_len: usize) -> usize {
        let alphabet = Alphabet::of(&self.vault);
        let last_word = self.base + alphabet.start_of_last_word(&self.buffer, max_value_len);
        let mut position = self.start_of_open_key().map_or(last_word, |key| key.min(last_word));
        // Do not cut inside a UTF-8 character, which has up to three continuation bytes.
        let earliest = position.saturating_sub(3).max(self.base);
        while position > earliest
            && matches!(self.buffer.get(position - self.base), Some(0x80..0xc0))
        {
            position -= 1;
        }
        position
    }

    /// Returns the redacted text up to the position `end`, or to the end of a match that starts
    /// before it.
    fn pass_up_to(&mut self, end: usize) -> Vec<u8> {
        let mut passed = Vec::new();
        let mut spans = std::mem::take(&mut self.spans).merged().into_iter().peekable();
        while let Some(span) = spans.next_if(|span| span.start < end.max(self.done)) {
            if span.end <= self.done {
                continue;
            }
            // A span that only extends the last replaced match gets no second replacement.
            if span.start >= self.replaced_to {
                passed.extend(&self.held()[..span.start.saturating_sub(self.done)]);
                passed.extend(self.vault.redaction.replacement.bytes());
            }
            self.done = span.end;
            self.replaced_to = span.end;
        }
        self.spans.extend(spans);
        passed.extend(&self.held()[..end.saturating_sub(self.done)]);
        self.done = self.done.max(end);
        passed
    }
}
