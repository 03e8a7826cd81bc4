//! Takes values out of a stream of bytes, wherever its chunks happen to end.
//!
//! The end of each chunk is held back, in case a value goes on in the next. The client can see
//! where the cut falls. If that depended on the value, a host that echoes guesses would give the
//! value away byte by byte. So the cut depends only on the longest value's length, unless the
//! stream has fallen silent.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use aho_corasick::{AhoCorasick, AhoCorasickKind, BuildError, Input, MatchKind};
use bytes::Bytes;
use http::{HeaderMap, HeaderValue};
use zeroize::Zeroizing;

/// A text to find, and the text to put in its place.
pub(crate) type Replacement = (Zeroizing<String>, String);

/// A stream that falls silent after this much of a value is not doing so by chance.
const TELLING: usize = 4;

pub struct Scrubber {
    finder: AhoCorasick,
    replacements: Vec<Replacement>,
    held: Vec<u8>,
    /// Whether any stream of this run has fallen silent on a telling part of a value.
    probed: Arc<AtomicBool>,
    count: u64,
}

impl Scrubber {
    pub(crate) fn new(
        replacements: Vec<Replacement>,
        probed: Arc<AtomicBool>,
    ) -> Result<Self, BuildError> {
        let finder = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            .kind(Some(AhoCorasickKind::NoncontiguousNFA))
            .build(replacements.iter().map(|(value, _)| value.as_bytes()))?;
        Ok(Self { finder, replacements, held: Vec::new(), probed, count: 0 })
    }

    /// Takes the stream's next chunk, and returns all that is safe to pass on by now.
    pub fn push(&mut self, chunk: Bytes) -> Bytes {
        let text = match self.held.is_empty() {
            true => chunk,
            false => [&self.held[..], &chunk].concat().into(),
        };
        self.pass(text, Self::start_of_tail)
    }

    pub fn is_holding(&self) -> bool {
        !self.held.is_empty()
    }

    /// For a stream that has paused, perhaps to wait for the client: returns what is held, unless
    /// a value could start with it. That answers a guess, so it ends with the run's first good one.
    pub fn after_silence(&mut self) -> Bytes {
        if self.probed.load(Ordering::Relaxed) {
            return Bytes::new();
        }
        let held = std::mem::take(&mut self.held);
        let safe = self.pass(held.into(), Self::start_of_prefix);
        self.probed.fetch_or(self.held.len() >= TELLING, Ordering::Relaxed);
        safe
    }

    /// Ends the stream. After an abort, do not call this: what is held may be most of a value.
    pub fn finish(&mut self) -> Bytes {
        let held = std::mem::take(&mut self.held);
        self.whole(&held).into()
    }

    /// Scrubs something that is complete, apart from the stream.
    pub fn whole(&mut self, text: &[u8]) -> Vec<u8> {
        let mut output = Vec::with_capacity(text.len());
        self.finder.replace_all_with_bytes(text, &mut output, |found, _, output| {
            output.extend(self.replacements[found.pattern()].1.as_bytes());
            self.count += 1;
            true
        });
        output
    }

    /// A header whose name holds a value is dropped, as a placeholder is no valid name.
    pub fn headers(&mut self, headers: &mut HeaderMap) {
        let lowered: Vec<_> =
            self.replacements.iter().map(|(value, _)| value.to_lowercase()).collect();
        let names =
            headers.keys().filter(|name| lowered.iter().any(|value| name.as_str().contains(value)));
        for name in names.cloned().collect::<Vec<_>>() {
            headers.remove(name);
            self.count += 1;
        }
        for value in headers.values_mut() {
            if self.finder.is_match(value.as_bytes()) {
                let scrubbed = HeaderValue::from_bytes(&self.whole(value.as_bytes()));
                *value = scrubbed.unwrap_or(HeaderValue::from_static(""));
            }
        }
    }

    /// How often a value has been taken out.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// Scrubs and returns the text up to where `cut` says that it may be unfinished.
    fn pass(&mut self, text: Bytes, cut: fn(&Self, &[u8], usize) -> usize) -> Bytes {
        let (mut output, mut done) = (Vec::new(), 0);
        let mut doubt = cut(self, &text, 0);
        while let Some(found) = self.finder.find(Input::new(&text).range(done..))
            && found.start() < doubt
        {
            output.extend(&text[done..found.start()]);
            output.extend(self.replacements[found.pattern()].1.as_bytes());
            self.count += 1;
            done = found.end();
            if done > doubt {
                doubt = cut(self, &text, done);
            }
        }
        self.held = text[doubt..].to_vec();
        if done == 0 {
            return text.slice(..doubt);
        }
        output.extend(&text[done..doubt]);
        output.into()
    }

    /// The first place from which the rest of `text` could be an unfinished value, whatever the
    /// values are. None has a control character, so an event that ends in a newline is not held.
    fn start_of_tail(&self, text: &[u8], from: usize) -> usize {
        let earliest = (text.len() + 1).saturating_sub(self.finder.max_pattern_len()).max(from);
        let control = text[earliest..].iter().rposition(u8::is_ascii_control);
        earliest + control.map_or(0, |at| at + 1)
    }

    /// The first place from which the rest of `text` is an unfinished value.
    fn start_of_prefix(&self, text: &[u8], from: usize) -> usize {
        let starts = self.replacements.iter().filter_map(|(value, _)| {
            let earliest = (text.len() + 1).saturating_sub(value.len()).max(from);
            (earliest..text.len()).find(|&at| value.as_bytes().starts_with(&text[at..]))
        });
        starts.min().unwrap_or(text.len())
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    pub fn scrubber<S: ToString>(values: &[S]) -> Scrubber {
        let pair = |value: &S| (Zeroizing::new(value.to_string()), "<gone>".to_owned());
        Scrubber::new(values.iter().map(pair).collect(), Arc::default()).unwrap()
    }

    #[test]
    fn a_line_passes_at_once_and_an_unfinished_one_after_a_silence() {
        let mut scrubber = scrubber(&["secret"]);
        assert_eq!(scrubber.push("data: 1\n\n".into()), "data: 1\n\n");
        assert_eq!(scrubber.push("a sec".into()), "");
        assert_eq!(scrubber.after_silence(), "a ");
        assert_eq!(scrubber.push("ret sec".into()), "<gone>");
        assert_eq!(scrubber.finish(), " sec");
        assert_eq!(scrubber.count(), 1);
    }

    #[test]
    fn after_one_good_guess_no_silence_tells_anything() {
        let mut first = scrubber(&["secret"]);
        let mut second = Scrubber::new(first.replacements.clone(), first.probed.clone()).unwrap();
        let guess = |scrubber: &mut Scrubber, text: &'static str| {
            (scrubber.push(text.into()), scrubber.after_silence().len(), scrubber.finish()).1
        };
        assert_eq!([guess(&mut first, "secx"), guess(&mut first, "secr")], [4, 0]);
        assert_eq!([guess(&mut second, "secrx"), guess(&mut second, "secre")], [0, 0]);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn where_the_cuts_fall_says_nothing_of_the_value(chunks in vec("[ab\n]{0,9}", 0..8)) {
            let pieces = |value| {
                let mut scrubber = scrubber(&[value]);
                chunks.iter().map(|chunk| scrubber.push(chunk.clone().into())).collect::<Vec<_>>()
            };
            prop_assert_eq!(pieces("abab!"), pieces("xyzw!"));
        }

        #[test]
        fn chunk_boundaries_and_silences_make_no_difference(
            values in vec("[ab]{1,5}", 1..4),
            chunks in vec("[abc\n]{0,6}", 0..12),
            silences in vec(any::<bool>(), 12),
        ) {
            let (mut streamed, mut output) = (scrubber(&values), Vec::new());
            for (chunk, silence) in chunks.iter().zip(silences) {
                output.extend(streamed.push(chunk.clone().into()));
                if silence {
                    output.extend(streamed.after_silence());
                }
            }
            output.extend(streamed.finish());
            prop_assert_eq!(&output, &scrubber(&values).whole(chunks.concat().as_bytes()));
            let output = String::from_utf8(output).unwrap();
            prop_assert!(values.iter().all(|value| !output.contains(value)));
        }
    }
}
