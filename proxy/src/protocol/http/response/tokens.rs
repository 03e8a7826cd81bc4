//! Holds back a body that may issue tokens, and has them replaced by look-alikes.

use std::sync::Arc;

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, LAST_MODIFIED};
use http::response::Parts;
use secrets::{Call, KeepError, MAX_TOKEN_RESPONSE_BYTES, Sniffed, Sniffer};

use crate::compression::Decoder;
use crate::context::Context;
use crate::decision::Permit;
use crate::error::{Cause, UpstreamError};
use crate::limits::{MemoryAccount, MemoryShare};
use crate::message::headers;

/// Follows one response until it is clear whether it issues tokens.
pub(super) struct TokenWatch {
    context: Arc<Context>,
    call: Call,
    decoder: Option<Decoder>,
    /// The body as it has come. With a decoder, `decoded` has its content.
    held: Vec<u8>,
    decoded: Vec<u8>,
    sniffer: Sniffer,
    /// Set once the body must be read to its end: it has tokens, or the request has asked for them.
    awaits_end: bool,
    has_length: bool,
    /// Set once the response's head can no longer be changed.
    pub has_head_gone: bool,
    memory: MemoryShare,
}

/// What the client gets in place of the bytes that were held.
pub(super) enum Release {
    Unchanged(Bytes),
    /// The whole body, decompressed and with look-alikes.
    Rewritten(Bytes),
}

impl TokenWatch {
    /// Returns `None` if the head shows that the response issues no token.
    pub fn new(
        context: &Arc<Context>,
        call: &Call,
        head: &Parts,
        account: &MemoryAccount,
    ) -> Option<Box<Self>> {
        let text = |name| head.headers.get(name).and_then(|value| value.to_str().ok());
        let length = text(CONTENT_LENGTH).and_then(|length| length.parse::<usize>().ok());
        // A file that looks like a token response must arrive as it is. It has a date, or is fetched
        // with no credential.
        let is_file = call.request().methods[0] == "GET"
            && (head.headers.contains_key(LAST_MODIFIED) || call.secret_names().is_empty());
        let is_other = is_file
            || length.is_some_and(|length| length > MAX_TOKEN_RESPONSE_BYTES)
            || text(CONTENT_TYPE).is_some_and(|kind| kind.starts_with("text/event-stream"));
        let awaits_end = call.is_token_request();
        (call.keeps_tokens() && head.status.is_success() && (awaits_end || !is_other)).then(|| {
            Box::new(Self {
                context: context.clone(),
                call: call.clone(),
                decoder: Decoder::new(headers::tokens(&head.headers, "content-encoding"))
                    .ok()
                    .flatten(),
                held: Vec::new(),
                decoded: Vec::new(),
                sniffer: Sniffer::default(),
                awaits_end,
                has_length: length.is_some(),
                has_head_gone: false,
                memory: account.hold(0),
            })
        })
    }

    /// True if a rewritten body would need another head.
    pub fn needs_head(&self) -> bool {
        self.has_length || self.decoder.is_some() || self.awaits_end
    }

    pub fn awaits_end(&self) -> bool {
        self.awaits_end
    }

    /// True for the white space with which a host keeps a slow response alive. It need not be held.
    pub fn may_skip(&self, data: &[u8]) -> bool {
        self.held.is_empty() && !self.needs_head() && data.trim_ascii().is_empty()
    }

    /// Takes the next chunk. Returns all that was held, once that is known to have no token.
    pub fn push(&mut self, data: &Bytes) -> Result<Option<Bytes>, UpstreamError> {
        if let (true, Some(&first)) = (self.held.is_empty(), data.first()) {
            self.decoder.take_if(|decoder| !decoder.can_start_with(first));
            if self.decoder.is_none() && !self.awaits_end && !self.could_issue(data) {
                return Ok(Some(data.clone()));
            }
            self.sniffer = Sniffer::default();
        }
        self.held.extend(data);
        let is_readable = self.decode(data) && self.held.len() <= MAX_TOKEN_RESPONSE_BYTES;
        self.memory.set(self.held.capacity() + self.decoded.capacity());
        if self.awaits_end {
            return if is_readable { Ok(None) } else { Err(KeepError::Unreadable.into()) };
        }
        let content =
            std::mem::take(if self.decoder.is_some() { &mut self.decoded } else { &mut self.held });
        let could_issue = self.could_issue(&content);
        *(if self.decoder.is_some() { &mut self.decoded } else { &mut self.held }) = content;
        match (could_issue, is_readable) {
            (true, true) => Ok(None),
            (true, false) if self.awaits_end => Err(KeepError::Unreadable.into()),
            _ => Ok(Some(std::mem::take(&mut self.held).into())),
        }
    }

    /// What may still be passed on after the body has broken off.
    pub fn salvage(self) -> Bytes {
        if secrets::may_have_token(self.content()) { Bytes::new() } else { self.held.into() }
    }

    /// Call it at the end of the body.
    pub async fn finish(self, permit: &Permit) -> Result<Release, UpstreamError> {
        let keeper = secrets::may_have_token(self.content()).then(|| self.call.keeper()).flatten();
        let Some(keeper) = keeper else { return Ok(Release::Unchanged(self.held.into())) };
        let content = self.content().to_vec();
        let keeping = tokio::task::spawn_blocking(move || keeper.keep(&content)).await;
        let Some(kept) =
            keeping.map_err(|error| UpstreamError::TokenNotKept(Cause::new(error)))??
        else {
            return Ok(Release::Unchanged(self.held.into()));
        };
        self.context.note_issued(permit, &kept).await?;
        // The body may also have a token within another text, such as a URL.
        let mut body = match self.call.scrubber() {
            Some(mut scrubber) => scrubber.scrub_whole(&kept.body).to_vec(),
            None => kept.body,
        };
        if self.has_head_gone && self.needs_head() {
            if self.decoder.is_some() || self.has_length && body.len() > self.held.len() {
                return Err(UpstreamError::TokenTooLate);
            }
            let padding = if body.ends_with(b"}") || body.ends_with(b">") { b' ' } else { b'&' };
            body.resize(if self.has_length { self.held.len() } else { body.len() }, padding);
        }
        Ok(Release::Rewritten(body.into()))
    }

    fn could_issue(&mut self, content: &[u8]) -> bool {
        match self.sniffer.sniff(content) {
            Sniffed::Other => false,
            Sniffed::Incomplete => true,
            Sniffed::Complete => {
                self.awaits_end = secrets::may_have_token(content)
                    && self.call.keeper().is_some_and(|keeper| keeper.may_keep(content));
                self.awaits_end
            }
        }
    }

    /// Returns false if the content is too long, or cannot be decompressed.
    fn decode(&mut self, data: &[u8]) -> bool {
        let Some(decoder) = &mut self.decoder else { return true };
        decoder.feed(data);
        while self.decoded.len() <= MAX_TOKEN_RESPONSE_BYTES {
            match decoder.step() {
                Ok(Some(content)) => self.decoded.extend(content),
                Ok(None) => return true,
                Err(_) => break,
            }
        }
        false
    }

    fn content(&self) -> &[u8] {
        if self.decoder.is_some() { &self.decoded } else { &self.held }
    }
}
