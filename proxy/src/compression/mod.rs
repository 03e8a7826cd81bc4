//! Decompresses a response, so that it can be searched for secrets.

mod codec;
mod decoder;
mod zstd;

pub(crate) use decoder::{DecodeError, Decoder, can_decode};
