//! Signs the chunks of a streamed S3 upload again.
//!
//! Each chunk's signature covers the signature before it, back to the request's own. Signatures
//! have a fixed length, so the body's length does not change.

use bytes::{Bytes, BytesMut};
use ring::hmac::Key;

use super::canonical::{ALGORITHM, hmac_hex, sha256_hex};
use super::refusal::SigningRefusal::{self, ChunkTooLarge, MalformedChunks};
use super::request::SignedRequest;

const SIGNATURE_LEN: usize = 64;
/// A chunk's signature comes before its data, so each chunk is held in memory whole.
const MAX_CHUNK_BYTES: usize = 1 << 20;
const MAX_HEADER_LINE_LEN: usize = 128;
const MAX_TRAILER_BYTES: usize = 8 << 10;
const TRAILER_SIGNATURE: &str = "x-amz-trailer-signature:";
const CRLF: &[u8] = b"\r\n";

/// True if this `x-amz-content-sha256` announces a body in signed chunks.
pub(crate) fn is_signed_in_chunks(payload: &str) -> bool {
    matches!(
        payload,
        "STREAMING-AWS4-HMAC-SHA256-PAYLOAD" | "STREAMING-AWS4-HMAC-SHA256-PAYLOAD-TRAILER"
    )
}

#[derive(Clone)]
pub(crate) struct ChunkSigner {
    key: Key,
    /// The request's time and scope, on two lines.
    time_and_scope: String,
    previous_signature: String,
    input: BytesMut,
    past_last_chunk: bool,
    input_ended: bool,
}

impl ChunkSigner {
    /// `request` already has the real signature.
    pub(super) fn new(key: Key, request: &SignedRequest) -> Self {
        Self {
            key,
            time_and_scope: format!("{}\n{}", request.time, request.scope),
            previous_signature: request.signature.clone(),
            input: BytesMut::new(),
            past_last_chunk: false,
            input_ended: false,
        }
    }

    /// Takes the body's next bytes. `None` is the end of the body.
    pub fn push(&mut self, bytes: Option<Bytes>) {
        self.input_ended = bytes.is_none();
        self.input.extend_from_slice(&bytes.unwrap_or_default());
    }

    /// Returns the next chunk or the trailer, signed again, or `None` if more input is needed.
    pub fn pop(&mut self) -> Result<Option<Bytes>, SigningRefusal> {
        if !self.past_last_chunk {
            return match self.sign_chunk()? {
                None if self.input_ended => Err(MalformedChunks),
                chunk => Ok(chunk),
            };
        }
        if self.input.len() > MAX_TRAILER_BYTES {
            Err(MalformedChunks)
        } else if self.input_ended && !self.input.is_empty() {
            self.sign_trailer().map(Some)
        } else {
            Ok(None)
        }
    }

    /// A chunk is the line `SIZE;chunk-signature=SIGNATURE`, followed by the data and a line
    /// ending. The last chunk has the size 0, and is only that first line.
    fn sign_chunk(&mut self) -> Result<Option<Bytes>, SigningRefusal> {
        let start = &self.input[..self.input.len().min(MAX_HEADER_LINE_LEN)];
        let Some(line_len) = start.windows(CRLF.len()).position(|pair| pair == CRLF) else {
            return if start.len() < MAX_HEADER_LINE_LEN { Ok(None) } else { Err(MalformedChunks) };
        };
        let size = chunk_size(&start[..line_len]).ok_or(MalformedChunks)?;
        if size > MAX_CHUNK_BYTES {
            return Err(ChunkTooLarge);
        }
        let data_start = line_len + CRLF.len();
        let chunk_len = if size > 0 { data_start + size + CRLF.len() } else { data_start };
        if self.input.len() < chunk_len {
            return Ok(None);
        }
        let mut chunk = self.input.split_to(chunk_len);
        let hashes = format!("{}\n{}", sha256_hex(b""), sha256_hex(&chunk[data_start..][..size]));
        chunk[line_len - SIGNATURE_LEN..line_len].copy_from_slice(self.sign("PAYLOAD", &hashes));
        self.past_last_chunk = size == 0;
        Ok(Some(chunk.freeze()))
    }

    /// The trailer follows the last chunk. It is an empty line, perhaps after checksums and their
    /// signature.
    fn sign_trailer(&mut self) -> Result<Bytes, SigningRefusal> {
        let mut trailer = self.input.split();
        let text = str::from_utf8(&trailer).or(Err(MalformedChunks))?;
        if let Some((fields, _)) = text.split_once(TRAILER_SIGNATURE) {
            let lines = fields.lines().filter(|line| !line.is_empty());
            let hash =
                sha256_hex(lines.flat_map(|line| [line, "\n"]).collect::<String>().as_bytes());
            let at = fields.len() + TRAILER_SIGNATURE.len();
            let signature = trailer.get_mut(at..at + SIGNATURE_LEN).ok_or(MalformedChunks)?;
            signature.copy_from_slice(self.sign("TRAILER", &hash));
        }
        Ok(trailer.freeze())
    }

    /// Computes the next signature in the chain.
    fn sign(&mut self, kind: &str, hashes: &str) -> &[u8] {
        let Self { key, time_and_scope, previous_signature, .. } = self;
        let text = format!("{ALGORITHM}-{kind}\n{time_and_scope}\n{previous_signature}\n{hashes}");
        *previous_signature = hmac_hex(key, &text);
        previous_signature.as_bytes()
    }
}

fn chunk_size(header_line: &[u8]) -> Option<usize> {
    let (size, signature) = str::from_utf8(header_line).ok()?.split_once(";chunk-signature=")?;
    usize::from_str_radix(size, 16).ok().filter(|_| signature.len() == SIGNATURE_LEN)
}
