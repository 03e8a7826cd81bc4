//! Takes values out of a stream of bytes, wherever its chunks happen to end.

use aho_corasick::{AhoCorasick, AhoCorasickKind, BuildError, Input, MatchKind};
use bytes::Bytes;
use http::{HeaderMap, HeaderValue};
use zeroize::Zeroizing;

/// A text to find, and the text to put in its place.
pub(crate) type Replacement = (Zeroizing<String>, String);

pub struct Scrubber {
    finder: AhoCorasick,
    replacements: Vec<Replacement>,
    /// The end of the stream so far, if a value could start with it.
    held: Vec<u8>,
    count: u64,
}

impl Scrubber {
    pub(crate) fn new(replacements: Vec<Replacement>) -> Result<Self, BuildError> {
        let finder = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            .kind(Some(AhoCorasickKind::NoncontiguousNFA))
            .build(replacements.iter().map(|(value, _)| value.as_bytes()))?;
        Ok(Self { finder, replacements, held: Vec::new(), count: 0 })
    }

    /// Takes the stream's next chunk, and returns all that is safe to pass on by now.
    pub fn push(&mut self, chunk: Bytes) -> Bytes {
        let text = match self.held.is_empty() {
            true => chunk,
            false => [&self.held[..], &chunk].concat().into(),
        };
        let (mut output, mut done) = (Vec::new(), 0);
        let mut doubt = self.start_of_doubt(&text, 0);
        while let Some(found) = self.finder.find(Input::new(&text).range(done..))
            && found.start() < doubt
        {
            output.extend(&text[done..found.start()]);
            output.extend(self.replacements[found.pattern()].1.as_bytes());
            self.count += 1;
            done = found.end();
            if done > doubt {
                doubt = self.start_of_doubt(&text, done);
            }
        }
        self.held = text[doubt..].to_vec();
        if done == 0 {
            return text.slice(..doubt);
        }
        output.extend(&text[done..doubt]);
        output.into()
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

    /// The first place from which the rest of `text` is an unfinished value.
    fn start_of_doubt(&self, text: &[u8], from: usize) -> usize {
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
        Scrubber::new(values.iter().map(pair).collect()).unwrap()
    }

    #[test]
    fn only_what_could_start_a_value_is_held_back() {
        let mut scrubber = scrubber(&["secret"]);
        assert_eq!(scrubber.push("data: 1\n\n".into()), "data: 1\n\n");
        assert_eq!(scrubber.push("a sec".into()), "a ");
        assert_eq!(scrubber.push("ret sec".into()), "<gone> ");
        assert_eq!(scrubber.finish(), "sec");
        assert_eq!(scrubber.count(), 1);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn chunk_boundaries_make_no_difference(
            values in vec("[ab]{1,5}", 1..4), chunks in vec("[abc]{0,6}", 0..12),
        ) {
            let mut streamed = scrubber(&values);
            let mut output: Vec<u8> =
                chunks.iter().flat_map(|chunk| streamed.push(chunk.clone().into())).collect();
            output.extend(streamed.finish());
            prop_assert_eq!(&output, &scrubber(&values).whole(chunks.concat().as_bytes()));
            let output = String::from_utf8(output).unwrap();
            prop_assert!(values.iter().all(|value| !output.contains(value)));
        }
    }
}
