//! Scrubs a server's WebSocket frames, and swaps in a client's (RFC 6455, section 5.2).
//!
//! Both change lengths, so each piece of a message is sent on as a fragment of its own. No frame is
//! ever buffered whole.

use std::io;

use bytes::{Buf, Bytes, BytesMut};
use netpolicy::Refusal;
use ring::rand::{SystemRandom, generate};

use crate::filter::BodySwapper;
use crate::syntax::Syntax;
use crate::{Call, Filter, Next, Place, Scrubber};

const FINAL: u8 = 0x80;
const CONTROL: u8 = 0x08;
const CONTINUATION: u8 = 0x00;
const TEXT: u8 = 0x01;
const BINARY: u8 = 0x02;
const CLOSE: u8 = 0x08;
const PING: u8 = 0x09;
const PONG: u8 = 0x0a;
const MASKED: u8 = 0x80;
const LONGEST_CONTROL: usize = 125;

type Mask = Option<[u8; 4]>;

pub struct FrameScrubber {
    scrubber: Scrubber,
    frames: Frames,
}

struct FrameSwapper {
    frames: Frames,
    /// For the text message that is under way.
    swapper: Option<BodySwapper>,
    /// The piece that the swapper has, without its payload.
    swapping: Option<Piece>,
}

/// Takes frames apart, and puts pieces together again.
#[derive(Default)]
struct Frames {
    /// A client's frames are masked, and a server's are not.
    masked: bool,
    input: BytesMut,
    /// The data frame being read, as far as it is still to come.
    frame: Option<Header>,
    /// Whether a message has begun, and its last frame has not.
    in_message: bool,
    /// The opcode of a message whose first fragment has not been sent yet, else 0.
    unsent_opcode: u8,
}

#[derive(Clone, Copy)]
struct Header {
    first: u8,
    length: u64,
    mask: Mask,
}

/// A control frame, or as much of a data frame as has come.
struct Piece {
    /// As in a frame that held just this piece.
    first: u8,
    payload: Bytes,
    mask: Mask,
}

impl FrameScrubber {
    pub fn new(scrubber: Scrubber) -> Self {
        Self { scrubber, frames: Frames::default() }
    }

    pub fn push(&mut self, bytes: &[u8]) -> io::Result<Vec<u8>> {
        self.frames.input.extend_from_slice(bytes);
        let mut output = Vec::new();
        while let Some(mut piece) = self.frames.read()? {
            if piece.first & CONTROL != 0 {
                piece.payload = self.scrubber.whole(&piece.payload);
                // The reason for a close must stay UTF-8.
                let splits = |end| matches!(piece.payload.get(end), Some(0x80..0xc0));
                let end = (LONGEST_CONTROL - 3..=LONGEST_CONTROL).rfind(|&end| !splits(end));
                piece.payload.truncate(end.unwrap_or(LONGEST_CONTROL));
            } else if piece.first & FINAL != 0 {
                piece.payload =
                    [self.scrubber.push(piece.payload), self.scrubber.finish()].concat().into();
            } else {
                piece.payload = self.scrubber.push(piece.payload);
            }
            output.extend(self.frames.write(piece));
        }
        Ok(output)
    }

    pub fn count(&self) -> u64 {
        self.scrubber.count()
    }
}

impl Call {
    /// What the client's frames must pass through, if placeholders are to be swapped in them.
    pub fn frame_filter(&self) -> Option<Box<dyn Filter>> {
        let frames = Frames { masked: true, ..Frames::default() };
        let swapper = FrameSwapper { frames, swapper: None, swapping: None };
        self.swaps_in(&Place::WebSocket).then(|| Box::new(swapper) as _)
    }
}

impl Filter for FrameSwapper {
    fn feed(&mut self, chunk: Option<Bytes>) {
        self.frames.input.extend_from_slice(&chunk.unwrap_or_default());
    }

    fn next(&mut self, call: &mut Call) -> Result<Next, Refusal> {
        loop {
            if let Some((swapper, piece)) = self.swapper.as_mut().zip(self.swapping.as_ref()) {
                let Next::Send(payload) = swapper.next(call)? else { return Ok(Next::Draw) };
                let piece = Piece { payload, ..*piece };
                self.swapping = None;
                self.swapper.take_if(|_| piece.first & FINAL != 0);
                return Ok(Next::Send(self.frames.write(piece).into()));
            }
            let read = self.frames.read().map_err(|error| Refusal::new(error.to_string()))?;
            let Some(mut piece) = read else { return Ok(Next::Feed) };
            // Each frame needs a key of its own, which the client must not know (section 5.3).
            let mask = generate(&SystemRandom::new()).or(Err(Refusal::new("no random bytes")))?;
            piece.mask = Some(mask.expose());
            if let opcode @ 1..CONTROL = piece.first & !FINAL {
                // Each message is a use of its own.
                call.drawn.clear();
                self.swapper =
                    (opcode == TEXT).then(|| BodySwapper::new(Place::WebSocket, Syntax::Message));
            }
            let Some(swapper) = self.swapper.as_mut().filter(|_| piece.first & CONTROL == 0) else {
                return Ok(Next::Send(self.frames.write(piece).into()));
            };
            match (piece.first & FINAL, std::mem::take(&mut piece.payload)) {
                (0, payload) => swapper.feed(Some(payload)),
                (_, payload) => swapper.feed_last(payload),
            }
            self.swapping = Some(piece);
        }
    }
}

impl Frames {
    fn read(&mut self) -> io::Result<Option<Piece>> {
        let Header { first, length, mask } = match self.frame {
            Some(_) if self.input.is_empty() => return Ok(None),
            Some(rest) => rest,
            None => match self.header()? {
                Some((header, size))
                    if header.first & CONTROL == 0
                        || self.input.len() as u64 >= size as u64 + header.length =>
                {
                    self.input.advance(size);
                    if header.first & CONTROL == 0 {
                        self.in_message = header.first & FINAL == 0;
                    }
                    header
                }
                _ => return Ok(None),
            },
        };
        let mut payload = self.input.split_to(length.min(self.input.len() as u64) as usize);
        apply(mask, &mut payload);
        let left = length - payload.len() as u64;
        let mut next_mask = mask;
        next_mask.iter_mut().for_each(|mask| mask.rotate_left(payload.len() % 4));
        self.frame =
            (left > 0).then_some(Header { first: first & FINAL, length: left, mask: next_mask });
        let first = if left > 0 { first & !FINAL } else { first };
        Ok(Some(Piece { first, payload: payload.freeze(), mask }))
    }

    /// The next frame's header, and its size.
    fn header(&self) -> io::Result<Option<(Header, usize)>> {
        let Some((&[first, second], rest)) = self.input.split_first_chunk() else {
            return Ok(None);
        };
        let short = second & !MASKED;
        let is_sound = match first & !FINAL {
            CONTINUATION => self.in_message,
            TEXT | BINARY => !self.in_message,
            CLOSE | PING | PONG => usize::from(short) <= LONGEST_CONTROL && first & FINAL != 0,
            // A reserved opcode or bit.
            _ => false,
        };
        let is_too_long = short == 127 && matches!(rest, [0x80..=0xff, ..]);
        if !is_sound || is_too_long || (second & MASKED != 0) != self.masked {
            return Err(io::Error::other(
                "a WebSocket frame is compressed, wrongly masked or malformed",
            ));
        }
        let length = match short {
            126 => rest
                .split_first_chunk()
                .map(|(&bytes, rest)| (u16::from_be_bytes(bytes).into(), rest)),
            127 => rest.split_first_chunk().map(|(&bytes, rest)| (u64::from_be_bytes(bytes), rest)),
            _ => Some((short.into(), rest)),
        };
        Ok(length.and_then(|(length, rest)| {
            let (mask, rest) = match self.masked {
                true => rest.split_first_chunk().map(|(&mask, rest)| (Some(mask), rest))?,
                false => (None, rest),
            };
            Some((Header { first, length, mask }, self.input.len() - rest.len()))
        }))
    }

    /// An empty piece that does not end its message needs no frame.
    fn write(&mut self, Piece { mut first, payload, mask }: Piece) -> Vec<u8> {
        if first & CONTROL == 0 {
            self.unsent_opcode |= first & !FINAL;
            if payload.is_empty() && first & FINAL == 0 {
                return Vec::new();
            }
            first |= std::mem::take(&mut self.unsent_opcode);
        }
        frame(first, &payload, mask)
    }
}

fn frame(first: u8, payload: &[u8], mask: Mask) -> Vec<u8> {
    let mut output = vec![first];
    match u16::try_from(payload.len()) {
        Ok(length @ 0..126) => output.push(length as u8),
        Ok(length) => output.extend([126].into_iter().chain(length.to_be_bytes())),
        Err(_) => output.extend([127].into_iter().chain((payload.len() as u64).to_be_bytes())),
    }
    output[1] |= mask.map_or(0, |_| MASKED);
    output.extend(mask.into_iter().flatten());
    let start = output.len();
    output.extend(payload);
    apply(mask, &mut output[start..]);
    output
}

fn apply(mask: Mask, payload: &mut [u8]) {
    if let Some(mask) = mask {
        payload.iter_mut().zip(mask.iter().cycle()).for_each(|(byte, mask)| *byte ^= mask);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scrub::tests::{PLACEHOLDER, call, scrubber};

    /// Whole messages and control frames, each with its opcode.
    fn messages(stream: &[u8], masked: bool) -> Vec<(u8, String)> {
        let mut frames = Frames { masked, input: stream.into(), ..Frames::default() };
        let (mut messages, mut open) = (Vec::new(), (0, String::new()));
        while let Some(Piece { first, payload, .. }) = frames.read().unwrap() {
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
        frames.iter().flat_map(|(first, text)| frame(*first, text.as_bytes(), mask)).collect()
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
                messages(&output, false),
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
                    Next::Draw => uses += call.draw().map_or(0, |()| 1),
                    Next::Feed if chunks.len() == 0 => break,
                    Next::Feed => filter.feed(chunks.next().map(Bytes::copy_from_slice)),
                }
            }
            let expected =
                [(9, PLACEHOLDER), (1, "a\"key"), (2, PLACEHOLDER), (1, r#"["a\"key", "a\"key"]"#)];
            assert_eq!(
                (messages(&output, true), uses),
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
            let close = frame(0x88, reason.as_bytes(), None);
            let output = FrameScrubber::new(scrubber(&["hidden"])).push(&close).unwrap();
            let (_, text) = messages(&output, false).remove(0);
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
