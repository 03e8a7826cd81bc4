//! The interface to the decompressor of one compressed stream.

use std::io;

use compression_codecs::DecodeV2;
use compression_codecs::core::util::{PartialBuffer, WriteBuffer};

/// Decompresses one stream, such as a gzip member or a zstd frame.
pub(super) trait Codec: Send {
    /// Does a bounded amount of work. Unless `input` is empty, it reads or writes at least one
    /// byte, or ends. While it writes, the caller calls it again, even without input.
    fn decode(&mut self, input: &[u8], output: &mut [u8]) -> io::Result<Progress>;

    /// About the memory that the codec takes. It grows by the bytes that the codec writes, from
    /// `at_start` up to `max`.
    fn memory(&self) -> MemoryUse;
}

pub(super) struct Progress {
    pub read: usize,
    pub written: usize,
    /// True once the stream is over, and all its output has been written.
    pub has_ended: bool,
}

#[derive(Clone, Copy)]
pub(super) struct MemoryUse {
    pub at_start: usize,
    pub max: usize,
}

/// A decompressor from `compression-codecs`, and the fixed amount of memory that it takes.
pub(super) struct LibraryCodec<D> {
    pub decoder: D,
    pub memory_bytes: usize,
}

impl<D: DecodeV2 + Send> Codec for LibraryCodec<D> {
    fn decode(&mut self, input: &[u8], output: &mut [u8]) -> io::Result<Progress> {
        let (mut reader, mut writer) =
            (PartialBuffer::new(input), WriteBuffer::new_initialized(output));
        let has_ended = match self.decoder.decode(&mut reader, &mut writer) {
            // To flate2, having nothing to do is an error. A real error comes again with more
            // input.
            Err(_) if input.is_empty() => false,
            result => result?,
        };
        Ok(Progress { read: reader.written().len(), written: writer.written_len(), has_ended })
    }

    fn memory(&self) -> MemoryUse {
        MemoryUse { at_start: self.memory_bytes, max: self.memory_bytes }
    }
}
