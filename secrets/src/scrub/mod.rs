//! Takes values out of what a host sends back.
//!
//! The end of each chunk is held back, in case a value goes on in the next. The client can see
//! where the cut falls. If that depended on the value, a host that echoes guesses would give the
//! value away byte by byte. So the cut depends only on the longest value's length, unless the
//! stream has kept us waiting.

mod label;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use common::lock;
use http::{HeaderMap, HeaderValue};
use zeroize::Zeroizing;

use crate::find::{Finder, Form, Found, Needle};
use crate::share::Share;
use crate::stream::{Hold, Settled, Stream};
use crate::syntax::Syntax;
use crate::{Purpose, Vault};

/// Something that one request made from a value, and what its sender had in that place.
pub(crate) type Derived = (Zeroizing<String>, String);

/// A stream that pauses after this many characters of a value is not doing so by chance.
const TELLING: usize = 4;
/// A line of a longer value that has this much, and no space, is worth hiding on its own.
const TELLING_LINE: usize = 32;

pub struct Scrubber {
    vault: Arc<Vault>,
    share: Arc<Share>,
    sought: Arc<Sought>,
    stream: Stream,
    /// The end of what has passed, if a value is sought only after a label.
    passed: Vec<u8>,
    keeps_length: bool,
    /// The request, if the stream is data that its client could write back.
    download: Option<Arc<Purpose>>,
    count: u64,
}

/// What a response is searched for. Calls that have derived the same texts use the same one.
pub(crate) struct Sought {
    /// The tags of its needles are indices into the vault, and those of `derived` and `common` follow.
    finder: Finder,
    derived: Vec<Derived>,
    /// The values that are sought only after a label, each with its secret's index.
    common: Vec<(usize, Zeroizing<String>)>,
    /// The values in lower case, the shortest first.
    lowered: Vec<Zeroizing<String>>,
    /// The vault's.
    generation: u64,
}

impl Scrubber {
    pub(crate) fn new(vault: Arc<Vault>, share: Arc<Share>, derived: Vec<Derived>) -> Self {
        let sought = Sought::current(&vault, &share, &derived);
        Self {
            vault,
            share,
            sought,
            stream: Stream::default(),
            passed: Vec::new(),
            keeps_length: false,
            download: None,
            count: 0,
        }
    }

    /// From now on a value gives way to as many asterisks, and not to its placeholder.
    pub fn keep_length(&mut self) {
        self.keeps_length = true;
    }

    /// Says that the stream is the body of a successful response. If that loses a value, later
    /// requests are kept from storing what stands in its place.
    pub fn set_download(&mut self, request: Arc<Purpose>) {
        self.download = Some(request);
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
        let known = self.sought.finder.unfinished(self.stream.held()).map_or(0, |(_, count)| count);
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
        self.render(self.search(text))
    }

    /// A header whose name holds a value is dropped, as a placeholder is no valid name.
    pub fn headers(&mut self, headers: &mut HeaderMap) {
        self.follow_vault();
        let holds_value = |name: &str| {
            let mut fitting = self.sought.lowered.iter().take_while(|own| own.len() <= name.len());
            fitting.any(|value| name.contains(value.as_str()))
                || self.sought.finder.find(name.as_bytes(), 0..name.len()).is_some()
                    && !self.search(name.as_bytes()).found.is_empty()
        };
        let names: Vec<_> =
            headers.keys().filter(|name| holds_value(name.as_str())).cloned().collect();
        for name in names {
            headers.remove(name);
            self.count += 1;
        }
        for value in headers.values_mut() {
            let scrubbed = match self.sought.common.iter().find(|(_, text)| *value == **text) {
                Some(&(tag, _)) => {
                    let found = vec![Found { range: 0..value.len(), tag }];
                    self.render(Settled { text: Bytes::copy_from_slice(value.as_bytes()), found })
                }
                None if self.sought.finder.find(value.as_bytes(), 0..value.len()).is_none() => {
                    continue;
                }
                None => self.whole(value.as_bytes()),
            };
            *value =
                HeaderValue::from_maybe_shared(scrubbed).unwrap_or(HeaderValue::from_static(""));
        }
    }

    /// How often a value has been taken out.
    pub fn count(&self) -> u64 {
        self.count
    }

    fn pass(&mut self, chunk: Bytes, hold: Hold) -> Bytes {
        self.follow_vault();
        let settled = self.stream.push(&self.sought.finder, chunk, hold);
        let settled = self.only_labelled(&self.passed, settled, self.stream.unsettled());
        if !self.sought.common.is_empty() {
            self.passed = last_bytes(&self.passed, &settled.text);
        }
        if let Some(request) = self.download.take_if(|_| !settled.found.is_empty()) {
            lock(&self.vault.scrubbed).add(&request);
        }
        self.render(settled)
    }

    fn search(&self, text: &[u8]) -> Settled {
        self.only_labelled(b"", Settled::whole(&self.sought.finder, text), b"")
    }

    /// Drops each match of a common value that is not given as a credential. The text lies between
    /// `before` and `after`.
    fn only_labelled(&self, before: &[u8], settled: Settled, after: &[u8]) -> Settled {
        let Settled { text, mut found } = settled;
        let first_common = self.vault.secrets.capacity() + self.sought.derived.len();
        let others = found.iter().filter(|found| found.tag < first_common);
        let starts_of_others = Vec::from_iter(others.map(|found| found.range.start));
        found.retain_mut(|Found { range, tag }| {
            let Some((index, value)) =
                tag.checked_sub(first_common).map(|at| &self.sought.common[at])
            else {
                return true;
            };
            *tag = *index;
            let before = last_bytes(before, &text[..range.start]);
            let after = text[range.end..].iter().chain(after).take(label::CONTEXT);
            let after = Vec::from_iter(after.copied());
            // Its end may be the start of another value.
            starts_of_others.binary_search(&range.end).is_ok()
                || label::is_credential(
                    &before,
                    value,
                    &after,
                    self.vault.secrets[*index].spec.name.as_str(),
                )
        });
        Settled { text, found }
    }

    /// A long response can repeat a value that was first sent after it began.
    fn follow_vault(&mut self) {
        if self.sought.generation != self.vault.generation() {
            self.sought = Sought::current(&self.vault, &self.share, &self.sought.derived);
        }
    }

    fn render(&mut self, settled: Settled) -> Bytes {
        self.count += settled.found.len() as u64;
        if self.keeps_length && !settled.found.is_empty() {
            let mut text = settled.text.to_vec();
            settled.found.iter().for_each(|found| text[found.range.clone()].fill(b'*'));
            return text.into();
        }
        let secrets = &self.vault.secrets;
        settled.replace(|tag| match tag.checked_sub(secrets.capacity()) {
            None => &secrets[tag].placeholder,
            Some(index) => &self.sought.derived[index].1,
        })
    }
}

impl Sought {
    fn current(vault: &Vault, share: &Share, derived: &[Derived]) -> Arc<Self> {
        // Read before the values are, so that one which comes meanwhile makes this stale.
        let (generation, mut last) = (vault.generation(), lock(&share.sought));
        last.take_if(|own| own.generation != generation || own.derived != derived);
        let new = || {
            // These come first, so that Basic credentials go back to the very text that was sent.
            let mut all: Vec<_> = (derived.iter().zip(vault.secrets.capacity()..))
                .flat_map(|((text, _), tag)| needles(text, tag))
                .collect();
            let (mut lowered, mut common) = (Vec::new(), Vec::new());
            for &index in &share.secrets {
                for value in vault.secrets[index].values() {
                    if value.is_common() {
                        let tag = vault.secrets.capacity() + derived.len() + common.len();
                        all.push(Needle::new(value.expose().to_owned().into(), Form::Text, tag));
                        common.push((index, value.expose().to_owned().into()));
                    } else {
                        all.extend(needles(value.expose(), index));
                        lowered.push(Zeroizing::new(value.expose().to_lowercase()));
                    }
                }
            }
            lowered.sort_by_key(|value| value.len());
            Arc::new(Self {
                finder: Finder::new(all),
                derived: derived.into(),
                common,
                lowered,
                generation,
            })
        };
        last.get_or_insert_with(new).clone()
    }
}

/// As much of the two texts, one after the other, as a label can take.
fn last_bytes(first: &[u8], second: &[u8]) -> Vec<u8> {
    let second = &second[second.len().saturating_sub(label::CONTEXT)..];
    [&first[first.len().saturating_sub(label::CONTEXT - second.len())..], second].concat()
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
