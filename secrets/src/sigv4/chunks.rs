//! Signs the chunks of a streamed S3 upload again. Each signature covers the one before it, back to
//! the request's own. No length changes.

use bytes::{Bytes, BytesMut};
use netpolicy::Refusal;
use ring::hmac::Key;

use super::request::{ALGORITHM, hash, signature};
use crate::{Call, Filter, Next};

const SIGNATURE: usize = 64;
/// A chunk's signature comes before its data, so the chunk is held whole.
const LARGEST_CHUNK: usize = 1 << 20;
const LONGEST_LINE: usize = 128;
const LONGEST_TRAILER: usize = 8 << 10;
const TRAILER_SIGNATURE: &str = "x-amz-trailer-signature:";

#[derive(Clone)]
pub(super) struct ChunkSigner {
    key: Key,
    /// The request's time and scope, on two lines.
    context: String,
    previous: String,
    input: BytesMut,
    past_last_chunk: bool,
    ended: bool,
}

impl ChunkSigner {
    pub fn new(key: Key, context: String, seed: String) -> Self {
        Self {
            key,
            context,
            previous: seed,
            input: BytesMut::new(),
            past_last_chunk: false,
            ended: false,
        }
    }

    /// `SIZE;chunk-signature=SIGNATURE`, and unless the size is 0, a line of data.
    fn chunk(&mut self) -> Result<Option<Bytes>, Refusal> {
        let start = &self.input[..self.input.len().min(LONGEST_LINE)];
        let Some(line) = start.windows(2).position(|pair| pair == b"\r\n") else {
            return if start.len() < LONGEST_LINE { Ok(None) } else { Err(malformed()) };
        };
        let fields = str::from_utf8(&start[..line])
            .ok()
            .and_then(|line| line.split_once(";chunk-signature="));
        let size = fields.filter(|(_, signature)| signature.len() == SIGNATURE);
        let size = size
            .and_then(|(size, _)| usize::from_str_radix(size, 16).ok())
            .ok_or_else(malformed)?;
        if size > LARGEST_CHUNK {
            return Err(Refusal::new(
                "a signed chunk is larger than 1 MB: upload in smaller chunks",
            ));
        }
        let length = line + 2 + if size > 0 { size + 2 } else { 0 };
        if self.input.len() < length {
            return Ok(None);
        }
        let mut chunk = self.input.split_to(length);
        let hashes = format!("{}\n{}", hash(b""), hash(&chunk[line + 2..][..size]));
        chunk[line - SIGNATURE..line].copy_from_slice(self.sign("PAYLOAD", &hashes));
        self.past_last_chunk = size == 0;
        Ok(Some(chunk.freeze()))
    }

    /// What follows the last chunk: an empty line, perhaps after checksums and their signature.
    fn trailer(&mut self) -> Result<Bytes, Refusal> {
        let mut trailer = self.input.split();
        let text = str::from_utf8(&trailer).map_err(|_| malformed())?;
        if let Some((fields, _)) = text.split_once(TRAILER_SIGNATURE) {
            let lines = fields.lines().filter(|line| !line.is_empty());
            let hashed = hash(lines.flat_map(|line| [line, "\n"]).collect::<String>().as_bytes());
            let at = fields.len() + TRAILER_SIGNATURE.len();
            let place = trailer.get_mut(at..at + SIGNATURE).ok_or_else(malformed)?;
            place.copy_from_slice(self.sign("TRAILER", &hashed));
        }
        Ok(trailer.freeze())
    }

    fn sign(&mut self, kind: &str, hashes: &str) -> &[u8] {
        let text = format!("{ALGORITHM}-{kind}\n{}\n{}\n{hashes}", self.context, self.previous);
        self.previous = signature(&self.key, &text);
        self.previous.as_bytes()
    }
}

impl Filter for ChunkSigner {
    fn feed(&mut self, chunk: Option<Bytes>) {
        self.ended = chunk.is_none();
        self.input.extend_from_slice(&chunk.unwrap_or_default());
    }

    fn next(&mut self, _: &mut Call) -> Result<Next, Refusal> {
        match (self.past_last_chunk, self.ended) {
            (false, ended) => match self.chunk()? {
                Some(chunk) => Ok(Next::Send(chunk)),
                None if ended => Err(malformed()),
                None => Ok(Next::Feed),
            },
            _ if self.input.len() > LONGEST_TRAILER => Err(malformed()),
            (true, true) if !self.input.is_empty() => self.trailer().map(Next::Send),
            (true, _) => Ok(Next::Feed),
        }
    }
}

fn malformed() -> Refusal {
    Refusal::new("the body is not in signed chunks, as its x-amz-content-sha256 says")
}
