//! The headers of zstd's frames and blocks (RFC 8878, section 3.1).

use std::ops::RangeInclusive;

use ruzstd::decoding::errors::FrameDecoderError;

pub(super) const MAGIC: u32 = 0xfd2f_b528;
pub(super) const SKIPPABLE_MAGIC: RangeInclusive<u32> = 0x184d_2a50..=0x184d_2a5f;
pub(super) const MAX_BLOCK_BYTES: usize = 128 << 10;
/// The most that RFC 9659 lets an HTTP response ask for.
pub(super) const MAX_WINDOW_BYTES: usize = 8 << 20;

/// What is wrong with a zstd stream.
#[derive(Debug, thiserror::Error)]
pub(super) enum ZstdError {
    #[error("it is not zstd")]
    NotZstd,
    #[error("a zstd header uses a reserved value")]
    Reserved,
    #[error("it needs a zstd dictionary")]
    NeedsDictionary,
    #[error("it needs a zstd window of more than {} MB", MAX_WINDOW_BYTES >> 20)]
    WindowTooLarge,
    #[error("a zstd block has more than {} kB", MAX_BLOCK_BYTES >> 10)]
    BlockTooLarge,
    #[error("a zstd block is corrupt: {cause}")]
    CorruptBlock { cause: FrameDecoderError },
    #[error("a zstd frame does not have the size that its header gives")]
    WrongSize,
    #[error("a zstd frame does not match its checksum")]
    WrongChecksum,
    #[error("the zstd decoder has not shown all of its output")]
    OutputUnavailable,
}

/// The first byte of a frame's header, which says what the other fields are.
#[derive(Clone, Copy)]
pub(super) struct Descriptor(pub u8);

#[derive(Default)]
pub(super) struct FrameHeader {
    /// How far back in the content a block may refer.
    pub window_bytes: usize,
    pub content_bytes: Option<u64>,
    pub has_checksum: bool,
}

#[derive(Clone, Copy)]
pub(super) struct BlockHeader {
    pub kind: BlockKind,
    /// The length of the block's body, or for [`BlockKind::Repeat`] of its content.
    pub size: usize,
    pub is_last: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum BlockKind {
    Raw = 0,
    /// One byte that is repeated. The RFC calls this an RLE block.
    Repeat = 1,
    Compressed = 2,
}

impl Descriptor {
    /// The length of the rest of the frame's header.
    pub fn fields_len(self) -> usize {
        self.window_len() + self.dictionary_id_len() + self.content_size_len()
    }

    /// Parses the rest of the frame's header, which has [`Descriptor::fields_len`] bytes.
    pub fn parse_fields(self, fields: &[u8]) -> Result<FrameHeader, ZstdError> {
        let (window, fields) = fields.split_at(self.window_len());
        let (dictionary_id, content_size) = fields.split_at(self.dictionary_id_len());
        if self.0 & 0b1000 != 0 {
            return Err(ZstdError::Reserved);
        }
        if little_endian(dictionary_id) != 0 {
            return Err(ZstdError::NeedsDictionary);
        }
        let content_bytes = match content_size.len() {
            0 => None,
            2 => Some(little_endian(content_size) + 256),
            _ => Some(little_endian(content_size)),
        };
        let window_bytes = match window.first() {
            Some(window) => {
                let base = 1u64 << (10 + (window >> 3));
                base + base / 8 * u64::from(window & 7)
            }
            None => content_bytes.unwrap_or(0),
        };
        if window_bytes > MAX_WINDOW_BYTES as u64 {
            return Err(ZstdError::WindowTooLarge);
        }
        let has_checksum = self.0 & 0b100 != 0;
        Ok(FrameHeader { window_bytes: window_bytes as usize, content_bytes, has_checksum })
    }

    /// In a single-segment frame, the window is the whole content.
    fn is_single_segment(self) -> bool {
        self.0 & 0b10_0000 != 0
    }

    fn window_len(self) -> usize {
        usize::from(!self.is_single_segment())
    }

    fn dictionary_id_len(self) -> usize {
        [0, 1, 2, 4][usize::from(self.0 & 0b11)]
    }

    fn content_size_len(self) -> usize {
        [usize::from(self.is_single_segment()), 2, 4, 8][usize::from(self.0 >> 6)]
    }
}

impl BlockHeader {
    pub const LEN: usize = 3;

    pub fn parse(bytes: &[u8]) -> Result<Self, ZstdError> {
        let bits = little_endian(bytes) as usize;
        let kind = match bits >> 1 & 0b11 {
            0 => BlockKind::Raw,
            1 => BlockKind::Repeat,
            2 => BlockKind::Compressed,
            _ => return Err(ZstdError::Reserved),
        };
        if bits >> 3 > MAX_BLOCK_BYTES {
            return Err(ZstdError::BlockTooLarge);
        }
        Ok(Self { kind, size: bits >> 3, is_last: bits & 1 != 0 })
    }

    pub fn to_bytes(self) -> [u8; Self::LEN] {
        let bits = (self.size as u32) << 3 | (self.kind as u32) << 1 | u32::from(self.is_last);
        let [low, middle, high, _] = bits.to_le_bytes();
        [low, middle, high]
    }

    /// How many bytes follow the header.
    pub fn body_len(self) -> usize {
        if self.kind == BlockKind::Repeat { 1 } else { self.size }
    }
}

pub(super) fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte))
}
