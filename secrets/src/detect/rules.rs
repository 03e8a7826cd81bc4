//! Runs all the detectors together: the built-in patterns, the policy's patterns, and PEM blocks.

use super::pattern::{OpenMatches, Pattern};
use super::pem::{MAX_LABEL_LEN, PemDetector};
use super::position::MAX_CONTEXT_LEN;
use super::shapes;
use super::spans::{Spans, Window};

/// How much of the text before its new bytes a [`Window`] must keep for the detectors.
pub(crate) const LOOK_BEHIND_LEN: usize =
    if MAX_CONTEXT_LEN > MAX_LABEL_LEN { MAX_CONTEXT_LEN } else { MAX_LABEL_LEN };

/// A policy's settings for redaction.
#[derive(Clone)]
pub struct Rules {
    /// What to redact besides the run's values and the built-in key formats.
    pub patterns: Vec<Pattern>,
    /// The text that replaces each match.
    pub replacement: String,
}

/// Finds keys in a stream. Give each of its methods the same [`Rules`].
pub(crate) struct KeyDetector {
    /// One item for each pattern of [`Rules::all_patterns`].
    open_matches: Vec<OpenMatches>,
    pem: PemDetector,
}

impl Default for Rules {
    fn default() -> Self {
        Self { patterns: Vec::new(), replacement: "[REDACTED]".into() }
    }
}

impl Rules {
    /// Finds the keys in a complete text.
    pub(crate) fn find(&self, text: &[u8]) -> Spans {
        let window = Window { text, base: 0, new_from: 0, starts_afresh: false };
        let mut spans = Spans::default();
        let built_in = if shapes::may_be_in(text) { shapes::patterns() } else { &[] };
        for pattern in built_in.iter().chain(&self.patterns) {
            let mut open_matches = OpenMatches::default();
            open_matches.advance(pattern, window, &mut spans);
            open_matches.conclude(pattern, text.len(), &mut spans);
        }
        // A pattern matches the first line of a PEM block, so a text with no match has no block.
        if !spans.is_empty() {
            PemDetector::default().advance(window, &mut spans);
        }
        spans
    }

    fn all_patterns(&self) -> impl Iterator<Item = &Pattern> {
        shapes::patterns().iter().chain(&self.patterns)
    }
}

impl KeyDetector {
    pub fn new(rules: &Rules) -> Self {
        let open_matches = rules.all_patterns().map(|_| OpenMatches::default()).collect();
        Self { open_matches, pem: PemDetector::default() }
    }

    /// Searches the window's new bytes, and adds the keys that it finds to `spans`.
    pub fn advance(&mut self, rules: &Rules, window: Window<'_>, spans: &mut Spans) {
        for (pattern, open_matches) in rules.all_patterns().zip(&mut self.open_matches) {
            open_matches.advance(pattern, window, spans);
        }
        self.pem.advance(window, spans);
    }

    /// Adds each key to `spans` that is complete if the stream ends at the position `end`.
    pub fn conclude(&self, rules: &Rules, end: usize, spans: &mut Spans) {
        for (pattern, open_matches) in rules.all_patterns().zip(&self.open_matches) {
            open_matches.conclude(pattern, end, spans);
        }
    }

    /// Returns the position of the earliest key that may be under way.
    pub fn earliest_start(&self) -> Option<usize> {
        let starts = self.open_matches.iter().filter_map(OpenMatches::earliest_start);
        starts.chain(self.pem.undecided_from()).min()
    }
}
