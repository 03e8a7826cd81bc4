//! Undoes a body's content codings in small steps, so that a body of any size takes little memory.

use std::io;

use bytes::{Buf, Bytes, BytesMut};
use compression_codecs::{BrotliDecoder, DecodeV2, DeflateDecoder, GzipDecoder, ZlibDecoder};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::codec::{Codec, LibraryCodec};
use super::zstd::ZstdFrame;
use crate::error::Unsearchable;

const MAX_CODINGS: usize = 3;
/// The most output of one step.
const STEP_BYTES: usize = 32 << 10;
const MAX_MEMORY_BYTES: usize = 512 << 20;
/// About the memory of a gzip or deflate decompressor, and of Brotli's without its window.
const BASE_CODEC_BYTES: usize = 128 << 10;
const GZIP_FIRST_BYTE: u8 = 0x1f;

/// The memory of all codecs of the process, with one permit for each byte. A few bytes from an
/// origin can fill a codec's window, which then stays in memory for as long as the response lasts.
static MEMORY: Semaphore = Semaphore::const_new(MAX_MEMORY_BYTES);

/// Why a compressed body cannot be decompressed.
#[derive(Debug, thiserror::Error)]
pub(crate) enum DecodeError {
    #[error("the compressed response cannot be read: {cause}")]
    Corrupt { cause: io::Error },
    #[error("the compressed response cannot be read: it ends too early")]
    Truncated,
    #[error(
        "the compressed response cannot be read: others take the {} MB that decompression may have",
        MAX_MEMORY_BYTES >> 20
    )]
    OutOfMemory,
}

/// Decompresses one body. Give it a chunk with [`Decoder::feed`], and then call [`Decoder::step`]
/// until that asks for the next.
pub(crate) struct Decoder {
    /// The outermost coding is first. Each layer's output is the next layer's input.
    layers: Vec<Layer>,
    buffer: Vec<u8>,
}

/// One content coding.
struct Layer {
    coding: Coding,
    input: BytesMut,
    /// `None` before a compressed stream and after it.
    stream: Option<Stream>,
    has_ended_once: bool,
}

struct Stream {
    codec: Box<dyn Codec>,
    memory: SemaphorePermit<'static>,
    /// True if the codec may have more output for the input that it has had.
    is_draining: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Coding {
    Gzip,
    Deflate,
    Brotli,
    Zstd,
}

/// True if a body in the coding with this lower-case name can be decompressed.
pub(crate) fn can_decode(name: &str) -> bool {
    Coding::named(name).is_some()
}

impl Decoder {
    /// `codings` are the names in `Content-Encoding`, in order. Returns `None` if none is known.
    pub fn new(codings: impl Iterator<Item = String>) -> Result<Option<Self>, Unsearchable> {
        // Other names are skipped. A stored object can have any, such as `utf-8` or `aws-chunked`.
        let mut layers =
            Vec::from_iter(codings.filter_map(|name| Coding::named(&name)).map(Layer::new));
        layers.reverse();
        match layers.len() {
            0 => Ok(None),
            1..=MAX_CODINGS => Ok(Some(Self { layers, buffer: vec![0; STEP_BYTES] })),
            _ => Err(Unsearchable::TooManyCodings { max: MAX_CODINGS }),
        }
    }

    /// False if a body that starts with this byte cannot be in the coding that its header names.
    pub fn can_start_with(&self, first: u8) -> bool {
        match self.layers[0].coding {
            Coding::Gzip => first == GZIP_FIRST_BYTE,
            // The magic number of a frame, or of a skippable frame.
            Coding::Zstd => first == 0x28 || first >> 4 == 5,
            Coding::Deflate | Coding::Brotli => true,
        }
    }

    /// True if a coding gives no output for a block before it has the whole block, as zstd does.
    pub fn works_in_blocks(&self) -> bool {
        self.layers.iter().any(|layer| layer.coding == Coding::Zstd)
    }

    /// True if a compressed stream has ended, and no other has begun.
    pub fn is_between_streams(&self) -> bool {
        self.layers.iter().all(|layer| layer.stream.is_none() && layer.input.is_empty())
    }

    /// True if the body has more than one coding.
    pub fn is_stacked(&self) -> bool {
        self.layers.len() > 1
    }

    /// Takes the next chunk, once [`Decoder::step`] has asked for it.
    pub fn feed(&mut self, chunk: &[u8]) {
        self.layers[0].input.extend_from_slice(chunk);
    }

    /// Does a bounded amount of work, and returns its output, which may be empty. `None` asks for
    /// the next chunk.
    pub fn step(&mut self) -> Result<Option<Bytes>, DecodeError> {
        // The innermost layer goes first, so that no layer's input piles up.
        for index in (0..self.layers.len()).rev() {
            let Some(length) = self.layers[index].step(&mut self.buffer)? else { continue };
            let output = &self.buffer[..length];
            let Some(next) = self.layers.get_mut(index + 1) else {
                return Ok(Some(Bytes::copy_from_slice(output)));
            };
            next.input.extend_from_slice(output);
            return Ok(Some(Bytes::new()));
        }
        Ok(None)
    }

    /// Fails if the body has ended in the middle of a compressed stream.
    pub fn finish(&self) -> Result<(), DecodeError> {
        let is_open = |layer: &Layer| {
            layer.stream.is_some() || !layer.has_ended_once && !layer.input.is_empty()
        };
        if self.layers.iter().any(is_open) { Err(DecodeError::Truncated) } else { Ok(()) }
    }
}

impl Layer {
    fn new(coding: Coding) -> Self {
        Self { coding, input: BytesMut::new(), stream: None, has_ended_once: false }
    }

    /// Returns how many bytes it has written to `output`. `None` asks for input.
    fn step(&mut self, output: &mut [u8]) -> Result<Option<usize>, DecodeError> {
        if self.stream.is_none()
            && let Some(codec) = self.next_codec()
        {
            let memory = reserve(codec.memory().at_start)?;
            self.stream = Some(Stream { codec, memory, is_draining: false });
        }
        let Some(stream) = &mut self.stream else { return Ok(None) };
        if self.input.is_empty() && !stream.is_draining {
            return Ok(None);
        }
        let progress = stream.codec.decode(&self.input, output);
        let progress = progress.map_err(|cause| DecodeError::Corrupt { cause })?;
        self.input.advance(progress.read);
        if progress.has_ended {
            (self.stream, self.has_ended_once) = (None, true);
        } else {
            stream.is_draining = progress.written > 0;
            let room_to_grow = stream.codec.memory().max - stream.memory.num_permits();
            stream.memory.merge(reserve(progress.written.min(room_to_grow))?);
        }
        Ok(Some(progress.written))
    }

    /// The codec for the stream that starts in the input. gzip and zstd allow several in a row.
    fn next_codec(&mut self) -> Option<Box<dyn Codec>> {
        let &first = self.input.first()?;
        Some(match self.coding {
            Coding::Zstd => Box::new(ZstdFrame::new()),
            Coding::Gzip if !self.has_ended_once || first == GZIP_FIRST_BYTE => {
                library_codec(GzipDecoder::new(), 0)
            }
            Coding::Brotli if !self.has_ended_once => {
                library_codec(BrotliDecoder::new(), brotli_window_bytes(first))
            }
            // "deflate" means zlib's format, but many servers leave out zlib's header.
            Coding::Deflate if !self.has_ended_once => {
                let header = u16::from_be_bytes(*self.input.first_chunk()?);
                if first & 0x0f == 8 && header % 31 == 0 {
                    library_codec(ZlibDecoder::new(), 0)
                } else {
                    library_codec(DeflateDecoder::new(), 0)
                }
            }
            // Clients also ignore whatever follows the end of the stream.
            _ => {
                self.input.clear();
                return None;
            }
        })
    }
}

impl Coding {
    fn named(name: &str) -> Option<Self> {
        match name {
            "gzip" | "x-gzip" => Some(Self::Gzip),
            "deflate" => Some(Self::Deflate),
            "br" => Some(Self::Brotli),
            "zstd" => Some(Self::Zstd),
            _ => None,
        }
    }
}

fn library_codec(decoder: impl DecodeV2 + Send + 'static, window_bytes: usize) -> Box<dyn Codec> {
    Box::new(LibraryCodec { decoder, memory_bytes: BASE_CODEC_BYTES + window_bytes })
}

/// The window that a Brotli stream's first byte asks for, at most (RFC 7932, section 9.1). All of
/// it counts from the start, as Brotli may fill its window before it gives any output.
fn brotli_window_bytes(first: u8) -> usize {
    1 << if first & 1 == 0 { 16 } else { 17 + (first >> 1 & 7) }
}

fn reserve(bytes: usize) -> Result<SemaphorePermit<'static>, DecodeError> {
    MEMORY.try_acquire_many(bytes as u32).map_err(|_| DecodeError::OutOfMemory)
}
