//! Searches a compressed stream for secrets, and works out how much of it is safe to pass on.
//!
//! A compressed byte is released only when all that it can decode to has been decompressed and
//! found clean. "Content" here means the decompressed bytes.

use std::collections::VecDeque;

use bytes::{Bytes, BytesMut};
use secrets::{Call, Scrubber};

use crate::compression::{DecodeError, Decoder};

/// The end of each chunk is decoded separately. If the chunk's content ends in what could be the
/// start of a value, only this many compressed bytes then have to wait.
const TAIL_LEN: usize = 256;
/// Compressed bytes often end in the first few characters of a value by chance. A match up to this
/// length is passed on when the response pauses, and is not held back.
const MAX_CHANCE_MATCH_LEN: usize = 3;

/// How much of the compressed stream the body has.
#[derive(PartialEq)]
pub(super) enum Extent {
    Whole,
    /// A range from the stream's start, which may end in the middle of the stream.
    Range,
}

pub(super) struct CompressedSearch {
    /// `None` for a body that is not compressed, whatever its header says.
    decoder: Option<Decoder>,
    extent: Extent,
    content_scrubber: Scrubber,
    /// Searches the compressed bytes themselves. A file's name in gzip's header, and whatever
    /// follows the stream, are part of no content.
    raw_scrubber: Scrubber,
    /// True if no byte has come since the last pause.
    has_paused: bool,
    unreleased: BytesMut,
    /// How many compressed bytes have been released, and how many have been given to the decoder.
    released_len: u64,
    compressed_len: u64,
    content_len: u64,
    checkpoints: VecDeque<Checkpoint>,
    /// How many compressed bytes, from the start, are known to have clean content.
    clean_len: u64,
}

/// The first `compressed_len` bytes decode to no more than the first `content_len` bytes of
/// content.
struct Checkpoint {
    compressed_len: u64,
    content_len: u64,
}

impl CompressedSearch {
    /// `None` if the call's host has no secret.
    pub fn new(decoder: Decoder, extent: Extent, call: &Call) -> Option<Self> {
        Some(Self {
            decoder: Some(decoder),
            extent,
            content_scrubber: call.scrubber()?,
            raw_scrubber: call.scrubber()?,
            has_paused: false,
            unreleased: BytesMut::new(),
            released_len: 0,
            compressed_len: 0,
            content_len: 0,
            checkpoints: VecDeque::new(),
            clean_len: 0,
        })
    }

    pub fn has_found_value(&self) -> bool {
        self.content_scrubber.count() + self.raw_scrubber.count() > 0
    }

    pub fn is_compressed(&self) -> bool {
        self.decoder.is_some()
    }

    pub fn has_content(&self) -> bool {
        self.content_len > 0
    }

    pub fn unreleased_len(&self) -> usize {
        self.unreleased.len()
    }

    /// Searches the body's next chunk.
    pub async fn push(&mut self, chunk: Bytes) -> Result<(), DecodeError> {
        let Some(&first) = chunk.first() else { return Ok(()) };
        self.decoder.take_if(|decoder| self.compressed_len == 0 && !decoder.can_start_with(first));
        self.has_paused = false;
        self.unreleased.extend_from_slice(&chunk);
        self.raw_scrubber.push(chunk.clone());
        let in_blocks = self.decoder.as_ref().is_some_and(Decoder::works_in_blocks);
        let tail_len = if in_blocks { 1 } else { TAIL_LEN };
        let (front, tail) = chunk.split_at(chunk.len().saturating_sub(tail_len));
        for piece in [front, tail].into_iter().filter(|piece| !piece.is_empty()) {
            let (compressed_before, content_before) = (self.compressed_len, self.content_len);
            self.decode(piece).await?;
            if !in_blocks || self.decoder.as_ref().is_some_and(Decoder::is_between_streams) {
                self.add_checkpoint(self.compressed_len);
            } else if self.content_len > content_before {
                // New content shows that a block has ended somewhere in this piece, so only the
                // piece's first byte is sure to be decoded. That is why the tail is one byte: a
                // chunk that ends with a block is then released whole.
                self.add_checkpoint(compressed_before + 1);
            }
        }
        Ok(())
    }

    /// Notes that the stream has paused, so that the scrubbers release what they can.
    pub fn note_pause(&mut self) {
        self.content_scrubber.flush_after_pause();
        self.raw_scrubber.flush_after_pause();
        self.has_paused = true;
    }

    /// Notes the end of the body.
    pub fn finish(&mut self) -> Result<(), DecodeError> {
        if let Some(decoder) = &self.decoder
            && self.extent == Extent::Whole
        {
            decoder.finish()?;
        }
        self.content_scrubber.finish();
        self.raw_scrubber.finish();
        self.add_checkpoint(self.compressed_len);
        Ok(())
    }

    /// Takes the compressed bytes that are known to be clean.
    pub fn release_clean(&mut self) -> Bytes {
        let searched_len = self.content_len - self.content_scrubber.held_len() as u64;
        while let Some(checkpoint) =
            self.checkpoints.pop_front_if(|checkpoint| checkpoint.content_len <= searched_len)
        {
            self.clean_len = checkpoint.compressed_len;
        }
        // After a pause, a chance match is released. Without the last byte of a block, the client
        // could not read the block, and would not get the event in it.
        let raw_held = match self.raw_scrubber.held_len() {
            held if self.has_paused && held <= MAX_CHANCE_MATCH_LEN => 0,
            held => held,
        };
        // This counts from the start, because after an error the decoder has not had the last bytes.
        let clean = (self.clean_len - self.released_len) as usize;
        let length = clean.min(self.unreleased.len().saturating_sub(raw_held));
        self.released_len += length as u64;
        self.unreleased.split_to(length).freeze()
    }

    fn add_checkpoint(&mut self, compressed_len: u64) {
        self.checkpoints.pop_back_if(|checkpoint| checkpoint.content_len == self.content_len);
        self.checkpoints.push_back(Checkpoint { compressed_len, content_len: self.content_len });
    }

    /// Decodes and searches `piece`, and stops early at a value.
    async fn decode(&mut self, piece: &[u8]) -> Result<(), DecodeError> {
        self.compressed_len += piece.len() as u64;
        let Some(decoder) = &mut self.decoder else { return Ok(()) };
        decoder.feed(piece);
        while self.content_scrubber.count() == 0
            && let Some(content) = decoder.step()?
        {
            self.content_len += content.len() as u64;
            self.content_scrubber.push(content);
            // A few bytes can decompress to gigabytes, which must not hold up other calls.
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }
}
