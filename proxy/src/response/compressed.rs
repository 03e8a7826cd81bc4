//! A compressed body that passes on byte for byte, while a decompressed copy is searched.
//!
//! A compressed byte is let go only when all that it can say has been decompressed and found clean.

use std::collections::VecDeque;

use bytes::{Bytes, BytesMut};
use http::HeaderMap;
use hyper::body::Frame;
use secrets::Scrubber;
use tokio::time::Instant;

use super::decode::Decoder;
use super::source::{Part, Source};
use super::{PAUSE, undecodable};
use crate::SHORT_BODY;
use crate::body::{Fault, Producer};
use crate::failure::describe;

/// If a chunk's content ends in what could begin a value, only this much of the chunk has to wait.
const LAST_PIECE: usize = 256;
/// Compressed bytes often end in so few characters of a value by chance.
const BY_CHANCE: usize = 3;

/// Searches a compressed stream, and says how much of it is clean.
pub(super) struct Search {
    /// `None` for a body that is not compressed, whatever its header says.
    decoder: Option<Decoder>,
    /// Whether the body is a range, which may end in the middle of the stream.
    is_part: bool,
    in_content: Scrubber,
    /// A file's name in gzip's header, and whatever follows the stream, are in no content.
    in_bytes: Scrubber,
    /// Whether no byte has come since the last pause.
    has_paused: bool,
    unsent: BytesMut,
    received: u64,
    decoded: u64,
    /// Pairs of lengths: so many bytes of the body say no more than so many bytes of content.
    marks: VecDeque<(u64, u64)>,
    /// The length of the body's start that is known to be clean in its content.
    clean: u64,
}

pub(super) struct Compressed {
    source: Source,
    search: Search,
    /// For the trailers.
    scrubber: Scrubber,
    /// Called if a value turns up when it is too late to take it out.
    on_value: Option<Box<dyn FnOnce() + Send>>,
    /// The trailers, once the body has ended.
    end: Option<Option<HeaderMap>>,
    deadline: Option<Instant>,
}

impl Search {
    pub fn new(decoder: Decoder, is_part: bool, [in_content, in_bytes]: [Scrubber; 2]) -> Self {
        let (unsent, received, decoded, marks, clean) = Default::default();
        Self {
            decoder: Some(decoder),
            is_part,
            in_content,
            in_bytes,
            has_paused: false,
            unsent,
            received,
            decoded,
            marks,
            clean,
        }
    }

    pub fn has_found_value(&self) -> bool {
        self.in_content.count() + self.in_bytes.count() > 0
    }

    pub fn is_compressed(&self) -> bool {
        self.decoder.is_some()
    }

    pub fn has_content(&self) -> bool {
        self.decoded > 0
    }

    pub async fn push(&mut self, chunk: Bytes) -> Result<(), Fault> {
        let Some(&first) = chunk.first() else { return Ok(()) };
        self.decoder.take_if(|decoder| self.received == 0 && !decoder.fits(first));
        self.has_paused = false;
        self.unsent.extend_from_slice(&chunk);
        self.in_bytes.push(chunk.clone());
        let in_blocks = self.decoder.as_ref().is_some_and(Decoder::works_in_blocks);
        // New content shows that a block has ended in a piece. If the piece is one byte, the block
        // has ended with it.
        let last_length = if in_blocks { 1 } else { LAST_PIECE };
        let (most, last) = chunk.split_at(chunk.len().saturating_sub(last_length));
        for piece in [most, last].into_iter().filter(|piece| !piece.is_empty()) {
            let (received, decoded) = (self.received, self.decoded);
            self.decode(piece).await?;
            if !in_blocks || self.decoder.as_ref().is_some_and(Decoder::is_between_streams) {
                self.mark(self.received);
            } else if self.decoded > decoded {
                self.mark(received + 1);
            }
        }
        Ok(())
    }

    /// For a stream that has paused.
    pub fn after_wait(&mut self) {
        self.in_content.after_wait();
        self.in_bytes.after_wait();
        self.has_paused = true;
    }

    pub fn finish(&mut self) -> Result<(), Fault> {
        self.decoder
            .iter()
            .filter(|_| !self.is_part)
            .try_for_each(Decoder::finish)
            .map_err(undecodable)?;
        self.in_content.finish();
        self.in_bytes.finish();
        self.mark(self.received);
        Ok(())
    }

    /// Takes the bytes that are known to be clean.
    fn take_clean(&mut self) -> Bytes {
        let searched = self.decoded - self.in_content.held() as u64;
        while let Some((length, _)) = self.marks.pop_front_if(|(_, content)| *content <= searched) {
            self.clean = length;
        }
        // Without its last byte, a client could not read a block, and so the event in it.
        let held = Some(self.in_bytes.held()).filter(|&held| !self.has_paused || held > BY_CHANCE);
        let doubtful = held.unwrap_or(0).max((self.received - self.clean) as usize);
        self.unsent.split_to(self.unsent.len().saturating_sub(doubtful)).freeze()
    }

    fn mark(&mut self, length: u64) {
        self.marks.pop_back_if(|(_, content)| *content == self.decoded);
        self.marks.push_back((length, self.decoded));
    }

    async fn decode(&mut self, piece: &[u8]) -> Result<(), Fault> {
        self.received += piece.len() as u64;
        let Some(decoder) = &mut self.decoder else { return Ok(()) };
        decoder.feed(piece);
        while self.in_content.count() == 0
            && let Some(content) = decoder.step().map_err(undecodable)?
        {
            self.decoded += content.len() as u64;
            self.in_content.push(content);
            // A few bytes can stand for gigabytes, which must not hold up other calls.
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }
}

impl Compressed {
    /// `search` has had the data that `source` has read ahead.
    pub fn new(
        mut source: Source,
        search: Search,
        scrubber: Scrubber,
        on_value: impl FnOnce() + Send + 'static,
    ) -> Self {
        source.skip_data();
        let deadline = Some(Instant::now() + PAUSE);
        Self { source, search, scrubber, on_value: Some(Box::new(on_value)), end: None, deadline }
    }

    async fn next_frame(&mut self) -> Result<Option<Frame<Bytes>>, Fault> {
        loop {
            if self.search.has_found_value() {
                self.on_value.take().into_iter().for_each(|on_value| on_value());
                return Err("a secret's value turned up in a compressed response that had begun; \
                            the next try gets it decompressed and scrubbed"
                    .into());
            }
            let clean = self.search.take_clean();
            if !clean.is_empty() {
                return Ok(Some(Frame::data(clean)));
            } else if let Some(trailers) = &mut self.end {
                return Ok(trailers.take().map(Frame::trailers));
            } else if self.search.unsent.len() > 2 * SHORT_BODY as usize {
                return Err(
                    "the compressed response has 2 MB in a row that cannot be searched".into()
                );
            }
            match self.source.next(self.deadline.take()).await {
                None => self.search.after_wait(),
                Some(Part::Fault(fault)) => return Err(fault),
                Some(Part::Data(data)) => {
                    self.search.push(data).await?;
                    self.deadline = Some(Instant::now() + PAUSE);
                }
                Some(Part::End(mut trailers)) => {
                    self.search.finish()?;
                    trailers.iter_mut().for_each(|trailers| self.scrubber.headers(trailers));
                    self.source.permit.count_scrubs(self.scrubber.count());
                    self.end = Some(trailers);
                }
            }
        }
    }
}

impl Producer for Compressed {
    async fn next(&mut self) -> Result<Option<Frame<Bytes>>, Fault> {
        self.next_frame()
            .await
            .inspect_err(|fault| self.source.permit.break_off(describe(&**fault)))
    }
}
