//! A streaming zstd decompressor (RFC 8878) on top of `ruzstd`.
//!
//! `ruzstd` decodes the blocks. Its own streaming interfaces do not fit: they block on a reader or
//! decode without a bound, and they hold back a whole window of output. A secret in that window
//! would reach the client unsearched. So `frame` splits the stream into blocks, and `window` gets
//! the output of each block at once.

mod format;
mod frame;
#[cfg(test)]
mod tests;
mod window;

pub(super) use frame::ZstdFrame;
