//! Takes values out of what a host sends back.
//!
//! The end of each chunk is held back, in case a value goes on in the next. The client can see
//! where the cut falls. If that depended on the value, a host that echoes guesses would give the
//! value away byte by byte. So the cut depends only on the longest value's length, unless the
//! stream has kept us waiting.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use http::{HeaderMap, HeaderValue};
use zeroize::Zeroizing;

use crate::Vault;
use crate::find::{Finder, Form, Needle};
use crate::stream::{Hold, Settled, Stream};
use crate::syntax::Syntax;

/// Something that one request made from a value, and what its sender had in that place.
pub(crate) type Derived = (Zeroizing<String>, String);

/// A stream that pauses after this many characters of a value is not doing so by chance.
const TELLING: usize = 4;
/// A line of a longer value that has this much, and no space, is worth hiding on its own.
const TELLING_LINE: usize = 32;

pub struct Scrubber {
    vault: Arc<Vault>,
    /// Indices into the vault. They are the tags of their needles, and those of `derived` follow.
    secrets: Vec<usize>,
    derived: Vec<Derived>,
    finder: Finder,
    /// The vault's generation that `finder` is for.
    generation: u64,
    stream: Stream,
    keeps_length: bool,
    count: u64,
}

impl Scrubber {
    pub(crate) fn new(vault: Arc<Vault>, secrets: Vec<usize>, derived: Vec<Derived>) -> Self {
        let (generation, finder) = (vault.generation(), finder(&vault, &secrets, &derived));
        let stream = Stream::default();
        Self { vault, secrets, derived, finder, generation, stream, keeps_length: false, count: 0 }
    }

    /// From now on a value gives way to as many asterisks, and not to its placeholder.
    pub fn keep_length(&mut self) {
        self.keeps_length = true;
    }

    /// Takes the stream's next chunk, and returns all that is safe to pass on by now.
    pub fn push(&mut self, chunk: Bytes) -> Bytes {
        self.pass(chunk, Hold::Tail)
    }

    /// How many bytes it holds back.
    pub fn held(&self) -> usize {
        self.stream.held().len()
    }

    /// For a stream that is slow, or waits for the client: returns what is held, unless
    /// a value could start with it. That answers a guess, so it ends with the run's first good one.
    pub fn after_wait(&mut self) -> Bytes {
        if self.vault.probed.load(Ordering::Relaxed) {
            return Bytes::new();
        }
        let safe = self.pass(Bytes::new(), Hold::Prefix);
        let known = self.finder.unfinished(self.stream.held()).map_or(0, |(_, count)| count);
        self.vault.probed.fetch_or(known >= TELLING, Ordering::Relaxed);
        safe
    }

    /// Ends the stream. After an abort, do not call this: what is held may be most of a value.
    pub fn finish(&mut self) -> Bytes {
        self.pass(Bytes::new(), Hold::Nothing)
    }

    /// Scrubs something that is complete, apart from the stream.
    pub fn whole(&mut self, text: &[u8]) -> Bytes {
        self.follow_vault();
        self.render(&Settled::whole(&self.finder, text))
    }

    /// A header whose name holds a value is dropped, as a placeholder is no valid name.
    pub fn headers(&mut self, headers: &mut HeaderMap) {
        self.follow_vault();
        let values = self.secrets.iter().flat_map(|&index| self.vault.secrets[index].values());
        let lowered: Vec<_> =
            values.map(|value| Zeroizing::new(value.expose().to_lowercase())).collect();
        let holds_value = |name: &str| {
            lowered.iter().any(|value| name.contains(value.as_str()))
                || self.finder.find(name.as_bytes(), 0..name.len()).is_some()
        };
        let names: Vec<_> =
            headers.keys().filter(|name| holds_value(name.as_str())).cloned().collect();
        for name in names {
            headers.remove(name);
            self.count += 1;
        }
        for value in headers.values_mut() {
            if self.finder.find(value.as_bytes(), 0..value.len()).is_some() {
                let scrubbed = HeaderValue::from_maybe_shared(self.whole(value.as_bytes()));
                *value = scrubbed.unwrap_or(HeaderValue::from_static(""));
            }
        }
    }

    /// How often a value has been taken out.
    pub fn count(&self) -> u64 {
        self.count
    }

    fn pass(&mut self, chunk: Bytes, hold: Hold) -> Bytes {
        self.follow_vault();
        let settled = self.stream.push(&self.finder, chunk, hold);
        self.render(&settled)
    }

    /// A long response can repeat a value that was first sent after it began.
    fn follow_vault(&mut self) {
        let generation = self.vault.generation();
        if generation != std::mem::replace(&mut self.generation, generation) {
            self.finder = finder(&self.vault, &self.secrets, &self.derived);
        }
    }

    fn render(&mut self, settled: &Settled) -> Bytes {
        self.count += settled.found.len() as u64;
        if self.keeps_length && !settled.found.is_empty() {
            let mut text = settled.text.to_vec();
            settled.found.iter().for_each(|found| text[found.range.clone()].fill(b'*'));
            return text.into();
        }
        let secrets = &self.vault.secrets;
        settled.replace(|tag| match tag.checked_sub(secrets.capacity()) {
            None => &secrets[tag].placeholder,
            Some(index) => &self.derived[index].1,
        })
    }
}

fn finder(vault: &Vault, secrets: &[usize], derived: &[Derived]) -> Finder {
    // These come first, so that Basic credentials go back to the very text that was sent.
    let mut all: Vec<_> = (derived.iter().zip(vault.secrets.capacity()..))
        .flat_map(|((text, _), tag)| needles(text, tag))
        .collect();
    for &index in secrets {
        all.extend(
            vault.secrets[index].values().iter().flat_map(|own| needles(own.expose(), index)),
        );
    }
    Finder::new(all)
}

/// A host encodes what it was sent, which is the value as a swap has escaped it.
pub(crate) fn needles(value: &str, tag: usize) -> Vec<Needle> {
    let mut spellings = vec![Syntax::Text.escape(value)];
    for spelling in Syntax::ESCAPING.map(|syntax| syntax.escape(value)) {
        spellings.extend((!spellings.contains(&spelling)).then_some(spelling));
    }
    let mut needles = Vec::new();
    let mut add = |text: &str, form| needles.push(Needle::new(text.to_owned().into(), form, tag));
    for text in &spellings {
        add(text, Form::Text);
        // Base64 has three spellings, by the offset: the characters that depend on no byte around.
        for offset in 0..3 {
            let shifted = Zeroizing::new([&[0; 2][..offset], text.as_bytes()].concat());
            let encoded = Zeroizing::new(BASE64_STANDARD.encode(&*shifted));
            add(&encoded[(offset * 8).div_ceil(6)..shifted.len() * 8 / 6], Form::Base64);
        }
        // S3 repeats a request that it cannot verify in hex with spaces.
        let hex = Zeroizing::new(hex::encode(text.as_bytes()));
        let pairs: Vec<_> = (0..hex.len()).step_by(2).map(|at| &hex[at..at + 2]).collect();
        ["", " ", ":"].iter().for_each(|gap| add(&Zeroizing::new(pairs.join(gap)), Form::Hex));
    }
    let is_telling = |line: &&str| {
        (TELLING_LINE..value.len()).contains(&line.len()) && !line.contains(char::is_whitespace)
    };
    value.lines().filter(is_telling).for_each(|line| add(line, Form::Text));
    needles
}

#[cfg(test)]
pub(crate) mod tests;
