//! A compressed body that passes on byte for byte, while a decompressed copy is searched.

use bytes::Bytes;
use http::HeaderMap;
use hyper::body::Frame;
use secrets::Scrubber;
use tokio::time::Instant;

use super::download::HOLD_TIMEOUT;
use super::search::CompressedSearch;
use super::source::{Piece, Source};
use crate::error::{BoxError, with_causes};
use crate::limits::MAX_SHORT_BODY_BYTES;
use crate::message::Producer;

const MAX_UNRELEASED_BYTES: usize = 2 * MAX_SHORT_BODY_BYTES as usize;

/// A value cannot be taken out of compressed bytes. If one turns up, the response is cut off before
/// the client gets any of the value.
pub(super) struct CompressedDownload {
    source: Source,
    search: CompressedSearch,
    trailer_scrubber: Scrubber,
    on_late_value: Option<Box<dyn FnOnce() + Send>>,
    /// When the body counts as paused, if no more of it has come by then.
    pause_at: Option<Instant>,
    has_ended: bool,
    trailers: Option<HeaderMap>,
}

/// Why a compressed response is cut off.
#[derive(Debug, thiserror::Error)]
enum CutOff {
    #[error(
        "a secret's value turned up in a compressed response that had begun; \
         the next try gets it decompressed and scrubbed"
    )]
    LateValue,
    #[error(
        "the compressed response has {} MB in a row that cannot be searched",
        MAX_UNRELEASED_BYTES >> 20
    )]
    Unsearchable,
}

impl CompressedDownload {
    /// `search` must have had the data that `source` has read ahead. `on_late_value` is called if
    /// the response is cut off for a value.
    pub fn new(
        mut source: Source,
        search: CompressedSearch,
        trailer_scrubber: Scrubber,
        on_late_value: impl FnOnce() + Send + 'static,
    ) -> Self {
        source.skip_data();
        Self {
            source,
            search,
            trailer_scrubber,
            on_late_value: Some(Box::new(on_late_value)),
            pause_at: Some(Instant::now() + HOLD_TIMEOUT),
            has_ended: false,
            trailers: None,
        }
    }

    async fn next_frame(&mut self) -> Result<Option<Frame<Bytes>>, BoxError> {
        loop {
            if self.search.has_found_value() {
                if let Some(on_late_value) = self.on_late_value.take() {
                    on_late_value();
                }
                return Err(CutOff::LateValue.into());
            }
            let clean = self.search.release_clean();
            if !clean.is_empty() {
                return Ok(Some(Frame::data(clean)));
            }
            if self.has_ended {
                return Ok(self.trailers.take().map(Frame::trailers));
            }
            if self.search.unreleased_len() > MAX_UNRELEASED_BYTES {
                return Err(CutOff::Unsearchable.into());
            }
            self.search_next_piece().await?;
        }
    }

    async fn search_next_piece(&mut self) -> Result<(), BoxError> {
        match self.source.next(self.pause_at.take()).await {
            None => self.search.note_pause(),
            Some(Piece::Data(data)) => {
                self.search.push(data).await?;
                self.pause_at = Some(Instant::now() + HOLD_TIMEOUT);
            }
            Some(Piece::End(mut trailers)) => {
                self.search.finish()?;
                if let Some(trailers) = &mut trailers {
                    self.trailer_scrubber.scrub_headers(trailers);
                }
                self.source.permit.set_scrub_count(self.trailer_scrubber.count());
                (self.has_ended, self.trailers) = (true, trailers);
            }
            Some(Piece::Error(error)) => return Err(error),
        }
        Ok(())
    }
}

impl Producer for CompressedDownload {
    async fn next(&mut self) -> Result<Option<Frame<Bytes>>, BoxError> {
        let frame = self.next_frame().await;
        frame.inspect_err(|error| self.source.permit.fail_response(with_causes(&**error)))
    }
}
