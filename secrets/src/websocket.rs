//! Takes a stream of WebSocket frames apart, and puts it together again (RFC 6455, section 5.2).
//!
//! Swapping and scrubbing change the length of a payload. So each piece of a message is sent on as
//! a fragment of its own, and no data frame is ever buffered whole.

use std::io;

use bytes::{Buf, Bytes, BytesMut};

// The first byte of a frame has the FIN bit and the opcode.
const FINAL: u8 = 0x80;
/// The opcode of every control frame has this bit.
const CONTROL: u8 = 0x08;
const CONTINUATION: u8 = 0x00;
pub(crate) const TEXT: u8 = 0x01;
pub(crate) const BINARY: u8 = 0x02;
const CLOSE: u8 = 0x08;
const PING: u8 = 0x09;
const PONG: u8 = 0x0a;

// The second byte has the MASK bit, and either a length or the size of the length that follows.
const MASKED: u8 = 0x80;
const LENGTH_16_FOLLOWS: u8 = 126;
const LENGTH_64_FOLLOWS: u8 = 127;

pub(crate) const MAX_CONTROL_PAYLOAD_LEN: usize = 125;

type Mask = Option<[u8; 4]>;

/// Why a WebSocket cannot go on.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum FrameError {
    #[error("a WebSocket frame is compressed, wrongly masked or malformed")]
    Malformed,
    #[error("no random bytes")]
    NoRandomMask,
}

/// Who sends the frames. A client must mask its frames, and a server must not.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Sender {
    Client,
    Server,
}

/// Reads one direction of a WebSocket as [`Piece`]s, and writes the pieces back as frames.
pub(crate) struct FrameCodec {
    sender: Sender,
    input: BytesMut,
    /// Describes what is still to come of the data frame that is being read.
    rest_of_frame: Option<Header>,
    /// True if a message has begun, and its last frame has not.
    in_message: bool,
    /// The opcode of a message whose first fragment has not been written yet, or else 0.
    unwritten_opcode: u8,
}

#[derive(Clone, Copy)]
struct Header {
    first_byte: u8,
    length: u64,
    mask: Mask,
}

/// A control frame, or as much of a data frame as has arrived.
pub(crate) struct Piece {
    /// The first byte of a frame that would hold just this piece.
    first_byte: u8,
    /// Unmasked.
    pub payload: Bytes,
    pub mask: Mask,
}

impl Piece {
    pub fn opcode(&self) -> u8 {
        self.first_byte & !FINAL
    }

    pub fn is_control(&self) -> bool {
        self.first_byte & CONTROL != 0
    }

    /// True if the piece ends its message.
    pub fn is_final(&self) -> bool {
        self.first_byte & FINAL != 0
    }
}

impl FrameCodec {
    pub fn new(sender: Sender) -> Self {
        let input = BytesMut::new();
        Self { sender, input, rest_of_frame: None, in_message: false, unwritten_opcode: 0 }
    }

    pub fn feed(&mut self, bytes: &[u8]) {
        self.input.extend_from_slice(bytes);
    }

    /// Returns the next piece, or `None` if more input is needed.
    pub fn read(&mut self) -> Result<Option<Piece>, FrameError> {
        let header = match self.rest_of_frame {
            Some(rest) => Some(rest).filter(|_| !self.input.is_empty()),
            None => self.start_frame()?,
        };
        let Some(Header { mut first_byte, length, mask }) = header else { return Ok(None) };
        let mut payload = self.input.split_to(length.min(self.input.len() as u64) as usize);
        apply_mask(mask, &mut payload);
        let missing = length - payload.len() as u64;
        self.rest_of_frame = None;
        if missing > 0 {
            // The rest becomes a continuation. It takes over the FIN bit, and the mask's rotation.
            let mut mask = mask;
            if let Some(key) = &mut mask {
                key.rotate_left(payload.len() % 4);
            }
            self.rest_of_frame =
                Some(Header { first_byte: first_byte & FINAL, length: missing, mask });
            first_byte &= !FINAL;
        }
        Ok(Some(Piece { first_byte, payload: payload.freeze(), mask }))
    }

    /// Consumes the next frame's header. A control frame must first have arrived whole, because it
    /// cannot be sent on in fragments.
    fn start_frame(&mut self) -> Result<Option<Header>, FrameError> {
        let Some((header, header_len)) = self.peek_header()? else { return Ok(None) };
        if header.first_byte & CONTROL == 0 {
            self.in_message = header.first_byte & FINAL == 0;
        } else if (self.input.len() as u64) < header_len as u64 + header.length {
            return Ok(None);
        }
        self.input.advance(header_len);
        Ok(Some(header))
    }

    /// Returns the next frame's header and the header's length, if all of the header has arrived.
    fn peek_header(&self) -> Result<Option<(Header, usize)>, FrameError> {
        let Some((&[first_byte, second_byte], rest)) = self.input.split_first_chunk() else {
            return Ok(None);
        };
        let short_length = second_byte & !MASKED;
        let is_masked = second_byte & MASKED != 0;
        let is_expected = match first_byte & !FINAL {
            CONTINUATION => self.in_message,
            TEXT | BINARY => !self.in_message,
            CLOSE | PING | PONG => {
                usize::from(short_length) <= MAX_CONTROL_PAYLOAD_LEN && first_byte & FINAL != 0
            }
            // A reserved opcode or a reserved bit. Compression sets such a bit.
            _ => false,
        };
        let is_too_long = short_length == LENGTH_64_FOLLOWS && matches!(rest, [0x80..=0xff, ..]);
        if !is_expected || is_too_long || is_masked != (self.sender == Sender::Client) {
            return Err(FrameError::Malformed);
        }
        let Some((length, rest)) = split_length(short_length, rest) else { return Ok(None) };
        let (mask, rest) = match rest.split_first_chunk() {
            _ if !is_masked => (None, rest),
            Some((&key, rest)) => (Some(key), rest),
            None => return Ok(None),
        };
        Ok(Some((Header { first_byte, length, mask }, self.input.len() - rest.len())))
    }

    /// Returns the frame for `piece`. An empty piece that does not end its message needs no frame.
    pub fn write(&mut self, piece: Piece) -> Vec<u8> {
        let mut first_byte = piece.first_byte;
        if !piece.is_control() {
            self.unwritten_opcode |= piece.opcode();
            if piece.payload.is_empty() && !piece.is_final() {
                return Vec::new();
            }
            first_byte |= std::mem::take(&mut self.unwritten_opcode);
        }
        encode_frame(first_byte, &piece.payload, piece.mask)
    }
}

/// Returns the payload's length and the bytes after it, or `None` if the length has not all
/// arrived.
fn split_length(short_length: u8, rest: &[u8]) -> Option<(u64, &[u8])> {
    match short_length {
        LENGTH_16_FOLLOWS => {
            rest.split_first_chunk().map(|(&bytes, rest)| (u16::from_be_bytes(bytes).into(), rest))
        }
        LENGTH_64_FOLLOWS => {
            rest.split_first_chunk().map(|(&bytes, rest)| (u64::from_be_bytes(bytes), rest))
        }
        _ => Some((short_length.into(), rest)),
    }
}

fn encode_frame(first_byte: u8, payload: &[u8], mask: Mask) -> Vec<u8> {
    let mut frame = vec![first_byte];
    match u16::try_from(payload.len()) {
        Ok(length @ 0..126) => frame.push(length as u8),
        Ok(length) => {
            frame.push(LENGTH_16_FOLLOWS);
            frame.extend(length.to_be_bytes());
        }
        Err(_) => {
            frame.push(LENGTH_64_FOLLOWS);
            frame.extend((payload.len() as u64).to_be_bytes());
        }
    }
    if let Some(key) = mask {
        frame[1] |= MASKED;
        frame.extend(key);
    }
    let payload_start = frame.len();
    frame.extend(payload);
    apply_mask(mask, &mut frame[payload_start..]);
    frame
}

/// Masks or unmasks `payload`.
fn apply_mask(mask: Mask, payload: &mut [u8]) {
    if let Some(key) = mask {
        payload.iter_mut().zip(key.iter().cycle()).for_each(|(byte, key)| *byte ^= key);
    }
}

impl From<FrameError> for io::Error {
    fn from(error: FrameError) -> Self {
        Self::other(error)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::{PLACEHOLDER, call, scrubber};
    use crate::{FrameScrubber, Next};

    /// Whole messages and control frames, each with its opcode.
    fn messages(stream: &[u8], sender: Sender) -> Vec<(u8, String)> {
        let mut frames = FrameCodec::new(sender);
        frames.feed(stream);
        let (mut messages, mut open) = (Vec::new(), (0, String::new()));
        while let Some(Piece { first_byte: first, payload, .. }) = frames.read().unwrap() {
            let payload = str::from_utf8(&payload).unwrap();
            if first & CONTROL != 0 {
                messages.push((first & !FINAL, payload.to_owned()));
                continue;
            }
            open = (open.0 + (first & !FINAL), open.1 + payload);
            if first & FINAL != 0 {
                messages.push(std::mem::take(&mut open));
            }
        }
        messages
    }

    fn stream(frames: &[(u8, &str)], mask: Mask) -> Vec<u8> {
        frames
            .iter()
            .flat_map(|(first, text)| encode_frame(*first, text.as_bytes(), mask))
            .collect()
    }

    #[test]
    fn a_value_is_found_across_fragments_however_the_bytes_arrive() {
        let long = "x".repeat(70_000);
        let frames = [(1, "hid"), (0x89, "hidden"), (0x80, "den!"), (0x82, ""), (0x81, &long)];
        let stream = stream(&frames, None);
        for size in [1, 2, 7, 300, stream.len()] {
            let mut frames = FrameScrubber::new(scrubber(&["hidden"]));
            let output: Vec<_> =
                stream.chunks(size).flat_map(|chunk| frames.push(chunk).unwrap()).collect();
            let expected = [(9, PLACEHOLDER), (1, &format!("{PLACEHOLDER}!")), (2, ""), (1, &long)];
            assert_eq!(
                messages(&output, Sender::Server),
                expected.map(|(opcode, text)| (opcode, text.to_owned()))
            );
        }
    }

    #[test]
    fn a_placeholder_is_swapped_in_text_messages_only_and_each_is_one_use() {
        let ((front, back), json) =
            (PLACEHOLDER.split_at(9), format!(r#"["{PLACEHOLDER}", "{PLACEHOLDER}"]"#));
        let frames =
            [(1, front), (0x89, PLACEHOLDER), (0x80, back), (0x82, PLACEHOLDER), (0x81, &json)];
        let stream = stream(&frames, Some([1, 2, 3, 4]));
        for size in [1, 2, 7, stream.len()] {
            let mut call = call(&["a\"key"]);
            let (mut filter, mut chunks) = (call.frame_filter().unwrap(), stream.chunks(size));
            let (mut output, mut uses) = (Vec::new(), 0);
            loop {
                match filter.next(&mut call).unwrap() {
                    Next::Send(bytes) => output.extend(bytes),
                    Next::AcquireSecrets => uses += call.acquire_secrets().map_or(0, |()| 1),
                    Next::Feed if chunks.len() == 0 => break,
                    Next::Feed => filter.feed(chunks.next().map(Bytes::copy_from_slice)),
                }
            }
            let expected =
                [(9, PLACEHOLDER), (1, "a\"key"), (2, PLACEHOLDER), (1, r#"["a\"key", "a\"key"]"#)];
            assert_eq!(
                (messages(&output, Sender::Client), uses),
                (expected.map(|(opcode, text)| (opcode, text.to_owned())).into(), 2)
            );
        }
    }

    #[test]
    fn each_frame_that_is_sent_on_has_a_fresh_mask() {
        let mut call = call(&["a key"]);
        let (mut filter, mut masks) = (call.frame_filter().unwrap(), vec![vec![0; 4]]);
        filter.feed(Some(stream(&[(1, "a"), (0x89, "b"), (0x80, "c")], Some([0; 4])).into()));
        while let Next::Send(frame) = filter.next(&mut call).unwrap() {
            assert!(!masks.contains(&frame[2..6].to_vec()));
            masks.push(frame[2..6].to_vec());
        }
        assert_eq!(masks.len(), 4);
    }

    #[test]
    fn a_reason_that_grows_too_long_is_cut_between_characters() {
        for padding in ["", "x", "xx"] {
            let reason = format!("\x03\x00hidden{padding}{}", "€".repeat(38));
            let close = encode_frame(0x88, reason.as_bytes(), None);
            let output = FrameScrubber::new(scrubber(&["hidden"])).push(&close).unwrap();
            let (_, text) = messages(&output, Sender::Server).remove(0);
            assert!(text.contains(PLACEHOLDER) && (123..=125).contains(&text.len()));
        }
    }

    #[test]
    fn a_frame_that_cannot_be_read_ends_the_stream() {
        let streams: [&[u8]; 8] = [
            &[0xc1, 0],
            &[0x81, 0x80],
            &[0x89, 126],
            &[0x83, 0],
            &[0x8b, 0],
            &[0x80, 0],
            &[0x01, 0, 0x81, 0],
            &[0x82, 127, 0x80, 0, 0, 0, 0, 0, 0, 0],
        ];
        for stream in streams {
            assert!(FrameScrubber::new(scrubber(&["hidden"])).push(stream).is_err(), "{stream:x?}");
        }
    }
}
