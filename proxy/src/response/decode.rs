//! Undoes content codings in small steps, so that a body of any size takes little memory.

use std::io;

use bytes::{Buf, Bytes, BytesMut};
use compression_codecs::core::util::{PartialBuffer, WriteBuffer};
use compression_codecs::zstd::params::DParameter;
use compression_codecs::{
    BrotliDecoder, DecodeV2, DeflateDecoder, GzipDecoder, ZlibDecoder, ZstdDecoder,
};
use tokio::sync::{Semaphore, SemaphorePermit};

const MOST_CODINGS: usize = 3;
const STEP: usize = 32 << 10;
/// 8 MB, the most that RFC 9659 lets a response ask for.
const ZSTD_WINDOW_BITS: u32 = 23;
const MOST_MEMORY: usize = 512 << 20;

/// For all codecs of the process, one permit a byte. A few bytes from an origin fill a window, and
/// it stays for as long as the response does.
static MEMORY: Semaphore = Semaphore::const_new(MOST_MEMORY);

/// The outermost coding is first.
pub(crate) struct Decoder {
    stages: Vec<Stage>,
    scratch: Vec<u8>,
}

struct Stage {
    coding: Coding,
    /// `None` before a compressed stream and after it.
    codec: Option<Box<dyn DecodeV2 + Send>>,
    /// What the codec takes now, and the most that it can come to.
    memory: Option<(SemaphorePermit<'static>, usize)>,
    input: BytesMut,
    /// Whether the codec may have more to give for the input that it has had.
    draining: bool,
    ended_once: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Coding {
    Gzip,
    Deflate,
    Brotli,
    Zstd,
}

impl Decoder {
    /// `codings` are in the order of the header. `None` if there is nothing that we can undo.
    pub fn new(codings: impl Iterator<Item = String>) -> Result<Option<Self>, String> {
        let stage = |name: String| {
            Some(Stage {
                coding: Coding::named(&name)?,
                codec: None,
                memory: None,
                input: BytesMut::new(),
                draining: false,
                ended_once: false,
            })
        };
        // A stored object can have any word here, such as `utf-8` or `aws-chunked`.
        let mut stages = Vec::from_iter(codings.filter_map(stage));
        stages.reverse();
        match stages.len() {
            0 => Ok(None),
            1..=MOST_CODINGS => Ok(Some(Self { stages, scratch: vec![0; STEP] })),
            _ => Err(format!("more than {MOST_CODINGS} content encodings")),
        }
    }

    /// Whether a body that starts with this byte can be in the coding that its header names.
    pub fn fits(&self, first: u8) -> bool {
        match self.stages[0].coding {
            Coding::Gzip => first == 0x1f,
            // A frame, or one that is to be skipped.
            Coding::Zstd => first == 0x28 || first >> 4 == 5,
            Coding::Deflate | Coding::Brotli => true,
        }
    }

    /// Whether it gives out nothing of a block before it has all of that block, as zstd does.
    pub fn works_in_blocks(&self) -> bool {
        self.stages.iter().any(|stage| stage.coding == Coding::Zstd)
    }

    /// Whether it has come to the end of a compressed stream, and no other has begun.
    pub fn is_between_streams(&self) -> bool {
        self.stages.iter().all(|stage| stage.codec.is_none() && stage.input.is_empty())
    }

    pub fn is_stacked(&self) -> bool {
        self.stages.len() > 1
    }

    /// Takes the next chunk, once [`Decoder::step`] has asked for it.
    pub fn feed(&mut self, chunk: &[u8]) {
        self.stages[0].input.extend_from_slice(chunk);
    }

    /// Does a bounded amount of work, and returns what came of it. `None` asks for the next chunk.
    pub fn step(&mut self) -> io::Result<Option<Bytes>> {
        for at in (0..self.stages.len()).rev() {
            let Some(length) = self.stages[at].step(&mut self.scratch)? else { continue };
            let output = &self.scratch[..length];
            let Some(next) = self.stages.get_mut(at + 1) else {
                return Ok(Some(Bytes::copy_from_slice(output)));
            };
            next.input.extend_from_slice(output);
            return Ok(Some(Bytes::new()));
        }
        Ok(None)
    }

    /// Fails if the body has ended in the middle of a compressed stream.
    pub fn finish(&self) -> io::Result<()> {
        let is_open =
            |stage: &Stage| stage.codec.is_some() || !stage.ended_once && !stage.input.is_empty();
        match self.stages.iter().any(is_open) {
            true => Err(io::Error::other("it ends too early")),
            false => Ok(()),
        }
    }
}

impl Stage {
    /// How much it has written to `output`. `None` asks for input.
    fn step(&mut self, output: &mut [u8]) -> io::Result<Option<usize>> {
        if self.codec.is_none() {
            self.codec = self.start();
            if self.codec.is_some() {
                let (least, most) = self.coding.memory(self.input[0]);
                self.memory = Some((reserve(least)?, most));
            }
        }
        let Some(codec) = self.codec.as_mut().filter(|_| self.draining || !self.input.is_empty())
        else {
            return Ok(None);
        };
        let mut input = PartialBuffer::new(&self.input[..]);
        let mut output = WriteBuffer::new_initialized(output);
        let ended = match codec.decode(&mut input, &mut output) {
            // To flate2, having nothing to do is an error. A real one comes again with more input.
            Err(_) if self.input.is_empty() => false,
            other => other?,
        };
        let (read, written) = (input.written().len(), output.written_len());
        self.input.advance(read);
        self.draining = written > 0;
        if ended {
            (self.codec, self.memory, self.ended_once) = (None, None, true);
        } else if let Some((taken, most)) = &mut self.memory {
            taken.merge(reserve(written.min(*most - taken.num_permits()))?);
        }
        Ok(Some(written))
    }

    /// The codec for the stream that starts in the input. gzip and zstd allow several in a row.
    fn start(&mut self) -> Option<Box<dyn DecodeV2 + Send>> {
        let &first = self.input.first()?;
        Some(match (self.coding, self.ended_once) {
            (Coding::Gzip, again) if !again || first == 0x1f => Box::new(GzipDecoder::new()),
            (Coding::Zstd, _) => {
                Box::new(ZstdDecoder::new_with_params(&[DParameter::window_log_max(
                    ZSTD_WINDOW_BITS,
                )]))
            }
            (Coding::Brotli, false) => Box::new(BrotliDecoder::new()),
            // The name means zlib's format, but many servers leave out its header.
            (Coding::Deflate, false) => match u16::from_be_bytes(*self.input.first_chunk()?) {
                header if first & 0x0f == 8 && header % 31 == 0 => Box::new(ZlibDecoder::new()),
                _ => Box::new(DeflateDecoder::new()),
            },
            // Clients pass over what follows the end, too.
            _ => {
                self.input.clear();
                return None;
            }
        })
    }
}

/// Whether a response in this coding can be searched.
pub(crate) fn is_known(name: &str) -> bool {
    name == "identity" || Coding::named(name).is_some()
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

    /// About the bytes that a codec takes at its start, and at most once its output has filled its
    /// window. `first` is the stream's first byte.
    fn memory(self, first: u8) -> (usize, usize) {
        const BASE: usize = 128 << 10;
        match self {
            Self::Gzip | Self::Deflate => (BASE, BASE),
            Self::Zstd => (4 * BASE, 4 * BASE + (1 << ZSTD_WINDOW_BITS)),
            // It may fill the whole window before it gives any of it. RFC 7932, 9.1, has the size.
            Self::Brotli => {
                let bits = if first & 1 == 0 { 16 } else { 17 + (first >> 1 & 7) };
                (BASE + (1 << bits), BASE + (1 << bits))
            }
        }
    }
}

fn reserve(bytes: usize) -> io::Result<SemaphorePermit<'static>> {
    let full = |_| format!("others take the {} MB that decompression may have", MOST_MEMORY >> 20);
    MEMORY.try_acquire_many(bytes as u32).map_err(full).map_err(io::Error::other)
}
