//! Decodes zstd blocks with `ruzstd`, and gives out the content of each block at once.
//!
//! `ruzstd` keeps the content in one buffer, which is also the history that later blocks refer to.
//! It shows the newest content only when a frame is finished, and taking content removes it from
//! the history. Three steps get around that:
//!
//! 1. Each block is presented as the last of its frame. `ruzstd` then offers its whole buffer, and
//!    still accepts the next block.
//! 2. The content is read by a writer that copies the new bytes and accepts none, so the history
//!    stays.
//! 3. When the buffer is well beyond the window, it is emptied, and the window is put back as raw
//!    blocks. Raw blocks leave the entropy tables and the repeat offsets alone.
//!
//! The first two rest on how `ruzstd` behaves, and not on what it promises. If a later version
//! shows less than its whole buffer, the response fails with an error, and nothing passes
//! unsearched.

use std::io::{self, Read, Write};

use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};

use super::format::{BlockHeader, BlockKind, MAGIC, MAX_BLOCK_BYTES, MAX_WINDOW_BYTES, ZstdError};

/// The decoded content of one frame, as far back as a block may refer.
pub(super) struct Window {
    decoder: FrameDecoder,
    window_bytes: usize,
    /// How many bytes the decoder's buffer has, and how many at its end have not been read yet.
    buffered_len: usize,
    unread_len: usize,
}

/// A writer that copies a part of what it is offered, and accepts nothing.
struct Peek<'a> {
    /// The length of the whole buffer. An offer of any other length is ignored.
    expected_len: usize,
    start: usize,
    output: &'a mut [u8],
    has_copied: bool,
}

impl Window {
    pub fn new(window_bytes: usize) -> Result<Self, ZstdError> {
        // `ruzstd` gets a header of our own, with no checksum and the largest window, for which it
        // allocates nothing in advance. The real header is enforced here and in `frame`.
        let window_descriptor = (MAX_WINDOW_BYTES.ilog2() as u8 - 10) << 3;
        let mut decoder = FrameDecoder::new();
        let initialised = decoder.init(MAGIC.to_le_bytes().chain(&[0, window_descriptor][..]));
        initialised.map_err(|cause| ZstdError::CorruptBlock { cause })?;
        Ok(Self { decoder, window_bytes, buffered_len: 0, unread_len: 0 })
    }

    /// The length beyond which the buffer is trimmed to the window. Trimming copies the window, so
    /// a margin of half a window keeps that cost to a few copies for each byte of content.
    pub fn trim_len(&self) -> usize {
        self.window_bytes + (self.window_bytes / 2).max(MAX_BLOCK_BYTES)
    }

    pub fn has_unread(&self) -> bool {
        self.unread_len > 0
    }

    /// Decodes one block. All of the previous block must have been read.
    pub fn decode_block(&mut self, header: BlockHeader, body: &[u8]) -> Result<(), ZstdError> {
        if self.buffered_len > self.trim_len() {
            self.trim()?;
        }
        self.unread_len = self.append(header, body)?;
        if self.unread_len > MAX_BLOCK_BYTES {
            return Err(ZstdError::BlockTooLarge);
        }
        Ok(())
    }

    /// Copies unread content to `output`, and returns what it has copied.
    pub fn read<'a>(&mut self, output: &'a mut [u8]) -> Result<&'a [u8], ZstdError> {
        let length = self.unread_len.min(output.len());
        if length > 0 {
            let mut peek = Peek {
                expected_len: self.buffered_len,
                start: self.buffered_len - self.unread_len,
                output: &mut output[..length],
                has_copied: false,
            };
            if !matches!(self.decoder.collect_to_writer(&mut peek), Ok(0)) || !peek.has_copied {
                return Err(ZstdError::OutputUnavailable);
            }
            self.unread_len -= length;
        }
        Ok(&output[..length])
    }

    fn trim(&mut self) -> Result<(), ZstdError> {
        let content = self.decoder.collect().filter(|content| content.len() == self.buffered_len);
        let content = content.ok_or(ZstdError::OutputUnavailable)?;
        self.buffered_len = 0;
        for body in content[content.len() - self.window_bytes..].chunks(MAX_BLOCK_BYTES) {
            self.append(
                BlockHeader { kind: BlockKind::Raw, size: body.len(), is_last: true },
                body,
            )?;
        }
        Ok(())
    }

    /// Has `ruzstd` decode a block, and returns the length of the block's content.
    fn append(&mut self, header: BlockHeader, body: &[u8]) -> Result<usize, ZstdError> {
        let header = BlockHeader { is_last: true, ..header }.to_bytes();
        let decoded = self.decoder.decode_blocks(header.chain(body), BlockDecodingStrategy::All);
        decoded.map_err(|cause| ZstdError::CorruptBlock { cause })?;
        let old_len = std::mem::replace(&mut self.buffered_len, self.decoder.can_collect());
        let content_len = self.buffered_len.checked_sub(old_len);
        content_len.filter(|_| self.decoder.is_finished()).ok_or(ZstdError::OutputUnavailable)
    }
}

impl Write for Peek<'_> {
    fn write(&mut self, buffer: &[u8]) -> io::Result<usize> {
        if buffer.len() == self.expected_len {
            self.output.copy_from_slice(&buffer[self.start..self.start + self.output.len()]);
            self.has_copied = true;
        }
        Ok(0)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
