//! A response's body that streams to the client unchanged, or with secrets' values replaced.

use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;
use hyper::body::Frame;
use secrets::Scrubber;
use tokio::time::Instant;

use super::source::{Piece, Source};
use crate::compression::Decoder;
use crate::error::{BoxError, with_causes};
use crate::message::{Producer, headers};

/// How long the end of a chunk is held back, in case it is the start of a value that goes on in the
/// next chunk.
pub(super) const HOLD_TIMEOUT: Duration = Duration::from_millis(50);
/// Headers whose names start with one of these have a checksum of the compressed body.
const DIGEST_HEADERS: [&str; 6] =
    ["content-digest", "content-md5", "digest", "repr-digest", "x-amz-checksum-", "x-goog-hash"];

pub(super) struct Download {
    source: Source,
    decoder: Option<Decoder>,
    scrubber: Option<Scrubber>,
    /// When the scrubber must release what it can of the bytes that it holds back.
    release_at: Option<Instant>,
    has_ended: bool,
    trailers: Option<HeaderMap>,
}

impl Download {
    /// With a decoder, the client gets the body decompressed.
    pub fn new(source: Source, decoder: Option<Decoder>, scrubber: Option<Scrubber>) -> Self {
        Self { source, decoder, scrubber, release_at: None, has_ended: false, trailers: None }
    }

    /// The next bytes that are safe to pass on, which may be none yet.
    async fn step(&mut self) -> Result<Bytes, BoxError> {
        if let Some(decoder) = &mut self.decoder
            && let Some(data) = decoder.step()?
        {
            // A few bytes can decompress to gigabytes, which must not hold up other calls.
            tokio::task::coop::consume_budget().await;
            return Ok(self.scrub(data));
        }
        match self.source.next(self.release_at).await {
            None => {
                self.release_at = None;
                Ok(self.scrubber.as_mut().map(Scrubber::flush_after_pause).unwrap_or_default())
            }
            Some(Piece::Data(data)) => {
                let Some(decoder) = &mut self.decoder else { return Ok(self.scrub(data)) };
                decoder.feed(&data);
                Ok(Bytes::new())
            }
            Some(Piece::End(trailers)) => self.finish(trailers),
            Some(Piece::Error(error)) => Err(error),
        }
    }

    fn scrub(&mut self, data: Bytes) -> Bytes {
        let length = data.len();
        let Some(scrubber) = self.scrubber.as_mut().filter(|_| length > 0) else { return data };
        let safe = scrubber.push(data);
        // The time runs from the oldest byte that is held, so a steady trickle does not extend it.
        self.release_at = match (scrubber.held_len(), self.release_at) {
            (0, _) => None,
            (held, Some(deadline)) if held > length => Some(deadline),
            _ => Some(Instant::now() + HOLD_TIMEOUT),
        };
        safe
    }

    /// Keeps the scrubbed trailers, and returns the bytes that were still held back.
    fn finish(&mut self, mut trailers: Option<HeaderMap>) -> Result<Bytes, BoxError> {
        self.has_ended = true;
        if let Some(decoder) = &self.decoder {
            decoder.finish()?;
        }
        if let Some(trailers) = &mut trailers {
            if self.decoder.is_some() {
                strip_digests(trailers);
            }
            if let Some(scrubber) = &mut self.scrubber {
                scrubber.scrub_headers(trailers);
            }
        }
        self.trailers = trailers;
        Ok(self.scrubber.as_mut().map(Scrubber::finish).unwrap_or_default())
    }
}

impl Producer for Download {
    async fn next(&mut self) -> Result<Option<Frame<Bytes>>, BoxError> {
        while !self.has_ended {
            let data = self.step().await;
            let data =
                data.inspect_err(|error| self.source.permit.fail_response(with_causes(&**error)))?;
            if !data.is_empty() {
                return Ok(Some(Frame::data(data)));
            }
        }
        Ok(self.trailers.take().map(Frame::trailers))
    }
}

impl Drop for Download {
    fn drop(&mut self) {
        self.source.permit.set_scrub_count(self.scrubber.as_ref().map_or(0, Scrubber::count));
    }
}

/// Removes the checksums that would be wrong for a decompressed body.
pub(super) fn strip_digests(headers: &mut HeaderMap) {
    headers::remove_where(headers, |name| {
        DIGEST_HEADERS.iter().any(|start| name.starts_with(start))
    });
}
