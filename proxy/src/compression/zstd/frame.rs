//! Follows one zstd frame through input that may be cut at any byte.

use std::hash::Hasher;
use std::io;

use twox_hash::XxHash64;

use super::format::{
    BlockHeader, BlockKind, Descriptor, FrameHeader, MAGIC, MAX_BLOCK_BYTES, SKIPPABLE_MAGIC,
    ZstdError, little_endian,
};
use super::window::Window;
use crate::compression::codec::{Codec, MemoryUse, Progress};

/// About the memory of a frame without its window: one block as input, as literals, as sequences
/// and as content.
const BASE_BYTES: usize = 4 * MAX_BLOCK_BYTES;

/// Decompresses one frame, or passes over one skippable frame.
pub(in crate::compression) struct ZstdFrame {
    next: Next,
    /// The bytes that have come so far of the part that is next.
    part: Vec<u8>,
    header: FrameHeader,
    /// `None` until the frame's header has come, and in a skippable frame.
    window: Option<Window>,
    content_len: u64,
    content_hash: XxHash64,
}

/// The part of the frame that comes next.
#[derive(Clone, Copy)]
enum Next {
    Magic,
    SkippableLength,
    Skipped { left: usize },
    Descriptor,
    HeaderFields(Descriptor),
    BlockHeader,
    BlockBody(BlockHeader),
    Checksum,
    End,
}

impl ZstdFrame {
    pub fn new() -> Self {
        Self {
            next: Next::Magic,
            part: Vec::new(),
            header: FrameHeader::default(),
            window: None,
            content_len: 0,
            content_hash: XxHash64::with_seed(0),
        }
    }

    fn has_unread(&self) -> bool {
        self.window.as_ref().is_some_and(Window::has_unread)
    }

    /// Takes input until there is content to read, and then writes some of that content.
    fn step(&mut self, input: &mut &[u8], output: &mut [u8]) -> Result<usize, ZstdError> {
        while !self.has_unread() && self.take_part(input)? {}
        let Some(window) = &mut self.window else { return Ok(0) };
        let content = window.read(output)?;
        self.content_hash.write(content);
        self.content_len += content.len() as u64;
        let is_size_wrong =
            |size| self.content_len > size || self.has_ended() && self.content_len < size;
        if self.header.content_bytes.is_some_and(is_size_wrong) {
            return Err(ZstdError::WrongSize);
        }
        Ok(content.len())
    }

    fn has_ended(&self) -> bool {
        matches!(self.next, Next::End) && !self.has_unread()
    }

    /// Takes what `input` has of the next part. Returns false if it needs more, or the frame is
    /// over.
    fn take_part(&mut self, input: &mut &[u8]) -> Result<bool, ZstdError> {
        let part_len = match self.next {
            Next::End => return Ok(false),
            Next::Skipped { left } => {
                let left = left - take(input, left).len();
                self.next = if left == 0 { Next::End } else { Next::Skipped { left } };
                return Ok(false);
            }
            // A client can use the start of a raw block before the rest has come. So what has come
            // is decoded as a block of its own.
            Next::BlockBody(block) if block.kind == BlockKind::Raw && input.len() < block.size => {
                let body = take(input, block.size);
                self.next = Next::BlockBody(BlockHeader { size: block.size - body.len(), ..block });
                self.decode_block(BlockHeader { size: body.len(), ..block }, body)?;
                return Ok(false);
            }
            Next::Magic | Next::SkippableLength | Next::Checksum => 4,
            Next::Descriptor => 1,
            Next::HeaderFields(descriptor) => descriptor.fields_len(),
            Next::BlockHeader => BlockHeader::LEN,
            Next::BlockBody(block) => block.body_len(),
        };
        self.part.extend_from_slice(take(input, part_len - self.part.len()));
        if self.part.len() < part_len {
            return Ok(false);
        }
        let part = std::mem::take(&mut self.part);
        self.next = self.finish_part(&part)?;
        self.part = part;
        self.part.clear();
        Ok(true)
    }

    /// Handles a part that has come whole, and returns what follows it.
    fn finish_part(&mut self, part: &[u8]) -> Result<Next, ZstdError> {
        Ok(match self.next {
            Next::Magic => match little_endian(part) as u32 {
                MAGIC => Next::Descriptor,
                magic if SKIPPABLE_MAGIC.contains(&magic) => Next::SkippableLength,
                _ => return Err(ZstdError::NotZstd),
            },
            Next::SkippableLength => Next::Skipped { left: little_endian(part) as usize },
            Next::Descriptor => Next::HeaderFields(Descriptor(part[0])),
            Next::HeaderFields(descriptor) => {
                self.header = descriptor.parse_fields(part)?;
                self.window = Some(Window::new(self.header.window_bytes)?);
                Next::BlockHeader
            }
            Next::BlockHeader => Next::BlockBody(BlockHeader::parse(part)?),
            Next::BlockBody(block) => {
                self.decode_block(block, part)?;
                match (block.is_last, self.header.has_checksum) {
                    (false, _) => Next::BlockHeader,
                    (true, true) => Next::Checksum,
                    (true, false) => Next::End,
                }
            }
            // The checksum is the low half of the hash.
            Next::Checksum if little_endian(part) as u32 != self.content_hash.finish() as u32 => {
                return Err(ZstdError::WrongChecksum);
            }
            Next::Checksum | Next::Skipped { .. } | Next::End => Next::End,
        })
    }

    fn decode_block(&mut self, header: BlockHeader, body: &[u8]) -> Result<(), ZstdError> {
        let window = self.window.as_mut().expect("the frame's header comes before its blocks");
        window.decode_block(header, body)
    }
}

impl Codec for ZstdFrame {
    fn decode(&mut self, input: &[u8], output: &mut [u8]) -> io::Result<Progress> {
        let mut rest = input;
        let written = self.step(&mut rest, output).map_err(io::Error::other)?;
        Ok(Progress { read: input.len() - rest.len(), written, has_ended: self.has_ended() })
    }

    fn memory(&self) -> MemoryUse {
        MemoryUse {
            at_start: BASE_BYTES,
            max: BASE_BYTES + self.window.as_ref().map_or(0, Window::trim_len),
        }
    }
}

/// Splits up to `max_len` bytes off the front of `input`.
fn take<'a>(input: &mut &'a [u8], max_len: usize) -> &'a [u8] {
    let (front, rest) = input.split_at(max_len.min(input.len()));
    *input = rest;
    front
}
