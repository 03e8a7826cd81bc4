//! Replaces values in the headers and the body of one response.
//!
//! The end of each chunk is held back, in case a value goes on in the next. The client can see
//! where that cut falls. If the cut depended on the value's content, a host that echoes guesses
//! would give the value away byte by byte. So the cut depends only on the length of the longest
//! value. The one exception is [`Scrubber::flush_after_pause`].

use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use common::lock;
use http::{HeaderMap, HeaderValue};

use super::label::{self, CONTEXT_LEN};
use crate::search::{HoldBack, Match, Scanned, StreamSearch};
use crate::vault::{Derived, HostSecrets, ScrubTargets};
use crate::{RequestInfo, Vault};

/// A stream that pauses after this many characters of a value is not doing so by chance.
const MIN_SUSPICIOUS_CHARS: usize = 4;

/// Replaces each value in one response with its placeholder.
/// [`Call::scrubber`](crate::Call::scrubber) makes one.
pub struct Scrubber {
    vault: Arc<Vault>,
    host: Arc<HostSecrets>,
    targets: Arc<ScrubTargets>,
    search: StreamSearch,
    /// The end of the text that has passed, which may hold the label of a common value. It is kept
    /// only if the host has such a value.
    passed_tail: Vec<u8>,
    keeps_length: bool,
    /// The request, if the response is data that its client could write back.
    download: Option<Arc<RequestInfo>>,
    count: u64,
}

impl Scrubber {
    pub(crate) fn new(vault: Arc<Vault>, host: Arc<HostSecrets>, derived: &[Derived]) -> Self {
        Self {
            targets: vault.scrub_targets(&host, derived),
            vault,
            host,
            search: StreamSearch::default(),
            passed_tail: Vec::new(),
            keeps_length: false,
            download: None,
            count: 0,
        }
    }

    /// From now on, replaces a value with as many asterisks as it has bytes, and not with its
    /// placeholder.
    pub fn keep_length(&mut self) {
        self.keeps_length = true;
    }

    /// Marks the stream as the body of a successful response to `request`. If a value is scrubbed
    /// from it, later requests are kept from storing the replacement on the host.
    pub fn set_download(&mut self, request: Arc<RequestInfo>) {
        self.download = Some(request);
    }

    /// Takes the stream's next chunk, and returns all that is safe to pass on by now.
    pub fn push(&mut self, chunk: Bytes) -> Bytes {
        self.scrub_chunk(chunk, HoldBack::Tail)
    }

    /// How many bytes of the stream are held back.
    pub fn held_len(&self) -> usize {
        self.search.held().len()
    }

    /// Returns the held text, except for any part that really is the start of a value. Call it when
    /// the stream has paused, since the server may be waiting for the client to answer that text.
    ///
    /// The result tells the client whether an echoed guess was right. So after the first good guess
    /// in a run, this returns nothing for any response.
    pub fn flush_after_pause(&mut self) -> Bytes {
        if self.vault.guessing_suspected.load(Ordering::Relaxed) {
            return Bytes::new();
        }
        let safe = self.scrub_chunk(Bytes::new(), HoldBack::PartialMatch);
        let partial = self.targets.finder.partial_match(self.search.held());
        if partial.is_some_and(|partial| partial.matched_chars >= MIN_SUSPICIOUS_CHARS) {
            self.vault.guessing_suspected.store(true, Ordering::Relaxed);
        }
        safe
    }

    /// Ends the stream, and returns the held text. Do not call this after an abort, when the held
    /// text may be most of a value.
    pub fn finish(&mut self) -> Bytes {
        self.scrub_chunk(Bytes::new(), HoldBack::Nothing)
    }

    /// Scrubs a complete text that is not part of the stream.
    pub fn scrub_whole(&mut self, text: &[u8]) -> Bytes {
        self.update_targets();
        self.replace(self.scan_whole(text))
    }

    /// Scrubs headers or trailers. A header whose name holds a value is dropped, because a
    /// placeholder is not a valid name.
    pub fn scrub_headers(&mut self, headers: &mut HeaderMap) {
        self.update_targets();
        let names: Vec<_> =
            headers.keys().filter(|name| self.name_holds_value(name.as_str())).cloned().collect();
        for name in names {
            headers.remove(name);
            self.count += 1;
        }
        for value in headers.values_mut() {
            if let Some(scrubbed) = self.scrub_header_value(value.as_bytes()) {
                *value = HeaderValue::from_maybe_shared(scrubbed)
                    .unwrap_or(HeaderValue::from_static(""));
            }
        }
    }

    /// How many times a value has been taken out.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// A header's name arrives in lower case, so the values are compared in lower case too.
    fn name_holds_value(&self, name: &str) -> bool {
        let ScrubTargets { lower_case, finder, .. } = &*self.targets;
        let mut short_enough = lower_case.iter().take_while(|value| value.len() <= name.len());
        // `find` is the cheap test: `scan_whole` copies the name.
        short_enough.any(|value| name.contains(value.as_str()))
            || finder.find(name.as_bytes()).is_some()
                && !self.scan_whole(name.as_bytes()).matches.is_empty()
    }

    /// Returns `None` if the header's value needs no change.
    fn scrub_header_value(&mut self, text: &[u8]) -> Option<Bytes> {
        // A common value that is a header's whole value needs no label.
        if let Some(common) =
            self.targets.common.iter().find(|common| common.text.as_bytes() == text)
        {
            let matches = vec![Match { range: 0..text.len(), tag: common.secret }];
            return Some(self.replace(Scanned { text: Bytes::copy_from_slice(text), matches }));
        }
        self.targets.finder.find(text)?;
        Some(self.scrub_whole(text))
    }

    fn scrub_chunk(&mut self, chunk: Bytes, hold_back: HoldBack) -> Bytes {
        self.update_targets();
        let mut scanned = self.search.push(&self.targets.finder, chunk, hold_back);
        if !self.targets.common.is_empty() {
            self.drop_unlabelled(&mut scanned, &self.passed_tail, self.search.pending());
            self.passed_tail = context_before(&self.passed_tail, &scanned.text);
        }
        if let Some(request) = self.download.take_if(|_| !scanned.matches.is_empty()) {
            lock(&self.vault.scrub_history).add(&request);
        }
        self.replace(scanned)
    }

    fn scan_whole(&self, text: &[u8]) -> Scanned {
        let mut scanned = Scanned::whole(&self.targets.finder, text);
        self.drop_unlabelled(&mut scanned, b"", b"");
        scanned
    }

    /// Drops each match of a common value that is not presented as a credential, and gives the
    /// others their secret's tag. `before` and `after` are the texts around `scanned`.
    fn drop_unlabelled(&self, scanned: &mut Scanned, before: &[u8], after: &[u8]) {
        let Scanned { text, matches } = scanned;
        let others = matches.iter().filter(|found| self.targets.common_for(found.tag).is_none());
        let starts_of_others = Vec::from_iter(others.map(|found| found.range.start));
        matches.retain_mut(|Match { range, tag }| {
            let Some(common) = self.targets.common_for(*tag) else { return true };
            *tag = common.secret;
            // If another match follows directly, it may have overlapped this one and been cut down.
            // Dropping this match would then let the start of that other value pass.
            if starts_of_others.binary_search(&range.end).is_ok() {
                return true;
            }
            let before = context_before(before, &text[..range.start]);
            let after = text[range.end..].iter().chain(after).take(CONTEXT_LEN);
            let after = Vec::from_iter(after.copied());
            let name = &self.vault.secrets[common.secret].spec.name;
            label::is_credential(&before, &common.text, &after, name.as_str())
        });
    }

    /// Picks up new values. A long response can repeat a value that was first sent after it began.
    fn update_targets(&mut self) {
        if self.targets.generation != self.vault.generation() {
            self.targets = self.vault.scrub_targets(&self.host, &self.targets.derived);
        }
    }

    fn replace(&mut self, scanned: Scanned) -> Bytes {
        self.count += scanned.matches.len() as u64;
        if self.keeps_length && !scanned.matches.is_empty() {
            let mut text = scanned.text.to_vec();
            for found in scanned.matches {
                text[found.range].fill(b'*');
            }
            return text.into();
        }
        scanned.replace(|tag| match self.targets.derived_for(tag) {
            Some(derived) => &derived.original,
            None => &self.vault.secrets[tag].placeholder,
        })
    }
}

/// Returns the last [`CONTEXT_LEN`] bytes of `first` followed by `second`.
fn context_before(first: &[u8], second: &[u8]) -> Vec<u8> {
    let second = &second[second.len().saturating_sub(CONTEXT_LEN)..];
    [&first[first.len().saturating_sub(CONTEXT_LEN - second.len())..], second].concat()
}
