//! Chooses how a response's body is passed on, and makes the head agree with that.
//!
//! The head goes first, and it gives the body's length and encoding. Scrubbing can change both. So
//! a response from a secret's host is read ahead for a moment: if a value turns up by then, the
//! head can still be changed.

use std::sync::Arc;
use std::time::Duration;

use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE, LAST_MODIFIED};
use http::response::Parts;
use http::{HeaderName, StatusCode};
use hyper::body::{Body, Incoming};
use secrets::{Call, Scrubber};
use tokio::time::{Instant, timeout};

use super::compressed::CompressedDownload;
use super::download::{Download, strip_digests};
use super::search::{CompressedSearch, Extent};
use super::source::{Piece, Source};
use super::tokens::TokenWatch;
use crate::compression::Decoder;
use crate::context::Context;
use crate::decision::Permit;
use crate::error::{Failure, Unsearchable};
use crate::limits::MAX_SHORT_BODY_BYTES;
use crate::message::{Payload, headers};
use crate::protocol::http::session::Session;

/// How long a head waits while its body is read ahead.
const READ_AHEAD_TIMEOUT: Duration = Duration::from_secs(1);
/// A body of unknown length that pauses for this long may be a stream, whose client is waiting.
const STREAM_PAUSE: Duration = Duration::from_millis(200);

/// A response from a secret's host, while its head can still be changed.
struct HeldResponse<'a> {
    context: &'a Context,
    call: &'a Call,
    head: &'a mut Parts,
    source: Source,
    scrubber: Scrubber,
    /// The body's `Content-Length`.
    length: Option<u64>,
}

/// The body of a response from a host that has no secret.
pub(super) fn unsearched(body: Incoming, permit: Arc<Permit>) -> Payload {
    if body.is_end_stream() {
        return Payload::default();
    }
    Payload::produced_by(Download::new(Source::new(body, permit), None, None))
}

/// The body of a response from a secret's host. `head` is changed to agree with that body.
pub(super) async fn searched(
    session: &Session,
    call: &Call,
    head: &mut Parts,
    body: Incoming,
    permit: Arc<Permit>,
    mut scrubber: Scrubber,
) -> Result<Payload, Failure> {
    if headers::has_other_token(&head.headers, "grpc-encoding", "identity") {
        return Err(Unsearchable::CompressedGrpc.into());
    }
    let context = &session.destination.context;
    let mut length = body.size_hint().exact().filter(|_| head.headers.contains_key(CONTENT_LENGTH));
    let mut source = Source::new(body, permit);
    if let Some(watch) = TokenWatch::new(context, call, head, session.account())
        && let Some(new_length) =
            source.watch_for_tokens(watch, Instant::now() + READ_AHEAD_TIMEOUT).await?
    {
        length = Some(new_length as u64);
        strip_digests(&mut head.headers);
        head.headers.remove(CONTENT_ENCODING);
        head.headers.insert(CONTENT_LENGTH, new_length.into());
        // Only now does the vault know the tokens, which a header may repeat.
        scrubber = call.scrubber().unwrap_or(scrubber);
        scrubber.scrub_headers(&mut head.headers);
    }
    if head.status.is_success() {
        scrubber.set_download(call.request().clone());
    }
    let search = compressed_search(call, head)?;
    let response = HeldResponse { context, call, head, source, scrubber, length };
    match search {
        Some(search) => response.compressed_body(search).await,
        None => Ok(response.uncompressed_body().await),
    }
}

impl HeldResponse<'_> {
    /// A short body is read whole, and gets its new length. Any other body streams, and keeps its
    /// length if the client has been told one or depends on it.
    async fn uncompressed_body(mut self) -> Payload {
        // These bodies have lengths inside them, or in other headers, that must stay true.
        let content_type = header_text(self.head, CONTENT_TYPE);
        let is_framed = content_type.contains("grpc") || content_type.contains("proto");
        let may_resize = !(is_framed || self.call.is_signed() || is_range(self.head));
        if may_resize && self.length.is_some_and(|length| length <= MAX_SHORT_BODY_BYTES.into()) {
            self.reserve_read_ahead();
        }
        if self.read_to_end().await {
            return self.resized_body(None).await;
        }
        if !may_resize || self.length.is_some() {
            self.scrubber.keep_length();
        }
        Payload::produced_by(Download::new(self.source, None, Some(self.scrubber)))
    }

    /// A compressed body passes byte for byte if no value is expected in it. Otherwise the client
    /// gets it decompressed and scrubbed.
    async fn compressed_body(mut self, mut search: CompressedSearch) -> Result<Payload, Failure> {
        self.reserve_read_ahead();
        let is_whole = self.search_ahead(&mut search).await;
        let decoder = decoder(self.head)?.filter(|_| search.is_compressed());
        // Within a stack of codings, it cannot be told which byte ends a block of zstd.
        let can_search_stream = !decoder
            .as_ref()
            .is_some_and(|decoder| decoder.is_stacked() && decoder.works_in_blocks());
        let paths_with_late_match = &self.context.paths_with_late_match;
        let path = (self.call.request().target.clone(), self.call.request().path.clone());
        let may_pass_unchanged = !search.has_found_value()
            && (is_whole || can_search_stream && !paths_with_late_match.contains(&path));
        if may_pass_unchanged {
            if !is_whole && is_compressed_on_the_fly(self.head) {
                // The compressed length would reveal whether text that the client chose matches a
                // secret later in the body, as in the BREACH attack.
                self.head.headers.remove(CONTENT_LENGTH);
            }
            let paths_with_late_match = paths_with_late_match.clone();
            let on_late_value = move || paths_with_late_match.insert(path);
            let download =
                CompressedDownload::new(self.source, search, self.scrubber, on_late_value);
            return Ok(Payload::produced_by(download));
        }
        if is_range(self.head) {
            return Err(Unsearchable::CompressedRange.into());
        }
        drop(search);
        strip_digests(&mut self.head.headers);
        self.head.headers.remove(CONTENT_ENCODING);
        if self.call.is_signed() {
            self.scrubber.keep_length();
        }
        Ok(self.resized_body(decoder).await)
    }

    /// A body whose length may change. A short one gets its new length, and a long one gets none.
    async fn resized_body(mut self, decoder: Option<Decoder>) -> Payload {
        let had_length = self.head.headers.remove(CONTENT_LENGTH).is_some();
        let reservation = self.source.reservation.take().filter(|_| had_length);
        let mut payload =
            Payload::produced_by(Download::new(self.source, decoder, Some(self.scrubber)));
        if let Some(reservation) = reservation {
            let _ = timeout(READ_AHEAD_TIMEOUT, payload.buffer(reservation)).await;
            if let Some(length) = payload.size_hint().exact() {
                self.head.headers.insert(CONTENT_LENGTH, length.into());
            }
        }
        payload
    }

    /// Reserves the memory to read ahead, if it is free. Without it, nothing is read ahead.
    fn reserve_read_ahead(&mut self) {
        let bytes = self.length.unwrap_or(u64::MAX).min(MAX_SHORT_BODY_BYTES.into());
        self.source.reservation = self.context.body_memory.try_reserve(bytes as u32);
    }

    /// Reads ahead, and returns true if the whole body has come in time.
    async fn read_to_end(&mut self) -> bool {
        let deadline = Instant::now() + READ_AHEAD_TIMEOUT;
        while self.source.reservation.is_some() {
            match self.source.peek(deadline).await {
                Some(Piece::Data(_)) => {}
                last => return matches!(last, Some(Piece::End(_))),
            }
        }
        false
    }

    /// Searches the start of a compressed body, and returns true if that was all of the body.
    async fn search_ahead(&mut self, search: &mut CompressedSearch) -> bool {
        let Some(reservation) = &self.source.reservation else { return false };
        let (max_len, max_pause) = (reservation.num_permits(), self.max_pause());
        let (end, mut read_len) = (Instant::now() + READ_AHEAD_TIMEOUT, 0);
        while read_len <= max_len && !search.has_found_value() {
            let deadline = match search.has_content() {
                true if max_pause.is_zero() => break,
                true => end.min(Instant::now() + max_pause),
                false => end,
            };
            let searched = match self.source.peek(deadline).await {
                Some(Piece::Data(data)) => {
                    let data = data.clone();
                    read_len += data.len();
                    search.push(data).await
                }
                Some(Piece::End(_)) => match search.finish() {
                    Ok(()) => return true,
                    failed => failed,
                },
                Some(Piece::Error(_)) => break,
                None => {
                    search.note_pause();
                    break;
                }
            };
            if let Err(error) = searched {
                self.source.fail(error.into());
                break;
            }
        }
        false
    }

    /// How long to wait for more of the body, once there is content that the client could use.
    fn max_pause(&self) -> Duration {
        if header_text(self.head, CONTENT_TYPE).starts_with("text/event-stream") {
            Duration::ZERO
        } else if self.length.is_none() {
            STREAM_PAUSE
        } else {
            READ_AHEAD_TIMEOUT
        }
    }
}

/// `None` for a body that is searched as it is: it is not compressed, or it is a range that lacks
/// the start of the compressed stream.
fn compressed_search(call: &Call, head: &Parts) -> Result<Option<CompressedSearch>, Unsearchable> {
    let range = header_text(head, CONTENT_RANGE);
    let has_start = !is_range(head) || range.is_empty() || range.starts_with("bytes 0-");
    let extent = if is_range(head) { Extent::Range } else { Extent::Whole };
    let decoder = decoder(head)?.filter(|_| has_start);
    Ok(decoder.and_then(|decoder| CompressedSearch::new(decoder, extent, call)))
}

fn decoder(head: &Parts) -> Result<Option<Decoder>, Unsearchable> {
    Decoder::new(headers::tokens(&head.headers, "content-encoding"))
}

/// True if the origin seems to have compressed the body for this request, and not to serve a file.
fn is_compressed_on_the_fly(head: &Parts) -> bool {
    headers::has_token(&head.headers, "vary", "accept-encoding")
        && !head.headers.contains_key(LAST_MODIFIED)
}

fn is_range(head: &Parts) -> bool {
    head.status == StatusCode::PARTIAL_CONTENT
}

fn header_text(head: &Parts, name: HeaderName) -> &str {
    head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}
