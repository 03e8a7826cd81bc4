//! Scrubs the WebSocket frames that a server sends (RFC 6455, section 5.2).
//!
//! Scrubbing changes lengths, so each piece of a message is sent on as a fragment of its own. No
//! frame is ever buffered whole.

use std::io;

use bytes::{Buf, BytesMut};

use crate::Scrubber;

const FINAL: u8 = 0x80;
const RESERVED: u8 = 0x70;
const CONTROL: u8 = 0x08;
const LONGEST_CONTROL: usize = 125;

pub struct FrameScrubber {
    scrubber: Scrubber,
    input: BytesMut,
    /// The first byte of the data frame being read, and how much of its payload is still to come.
    frame: Option<(u8, u64)>,
    /// The opcode of a message whose first fragment has not been sent yet, else 0.
    opcode: u8,
}

impl FrameScrubber {
    pub fn new(scrubber: Scrubber) -> Self {
        Self { scrubber, input: BytesMut::new(), frame: None, opcode: 0 }
    }

    pub fn push(&mut self, bytes: &[u8]) -> io::Result<Vec<u8>> {
        self.input.extend_from_slice(bytes);
        let mut output = Vec::new();
        loop {
            let (first, left) = match self.frame.take() {
                Some(frame) => frame,
                None => {
                    let Some((first, size, length)) = header(&self.input)? else { break };
                    if first & CONTROL != 0 {
                        let Some(payload) = self.input.get(size..size + length as usize) else {
                            break;
                        };
                        let scrubbed = self.scrubber.whole(payload);
                        write_frame(
                            &mut output,
                            first,
                            &scrubbed[..scrubbed.len().min(LONGEST_CONTROL)],
                        );
                        self.input.advance(size + length as usize);
                        continue;
                    }
                    self.input.advance(size);
                    self.opcode |= first & !FINAL;
                    (first, length)
                }
            };
            let piece = self.input.split_to(left.min(self.input.len() as u64) as usize);
            let left = left - piece.len() as u64;
            let safe = self.scrubber.push(piece.freeze());
            if left == 0 && first & FINAL != 0 {
                let rest = [safe, self.scrubber.finish()].concat();
                write_frame(&mut output, FINAL | std::mem::take(&mut self.opcode), &rest);
            } else if !safe.is_empty() {
                write_frame(&mut output, std::mem::take(&mut self.opcode), &safe);
            }
            if left > 0 {
                self.frame = Some((first, left));
                break;
            }
        }
        Ok(output)
    }

    pub fn count(&self) -> u64 {
        self.scrubber.count()
    }
}

/// A frame's first byte, the size of its header and the length of its payload.
fn header(input: &[u8]) -> io::Result<Option<(u8, usize, u64)>> {
    let Some((&[first, short], rest)) = input.split_first_chunk() else { return Ok(None) };
    let oversized = first & CONTROL != 0 && usize::from(short) > LONGEST_CONTROL;
    if first & RESERVED != 0 || short > 127 || oversized {
        return Err(io::Error::other("a WebSocket frame is masked, compressed or malformed"));
    }
    Ok(match short {
        126 => rest.first_chunk().map(|&bytes| (first, 4, u16::from_be_bytes(bytes).into())),
        127 => rest.first_chunk().map(|&bytes| (first, 10, u64::from_be_bytes(bytes))),
        _ => Some((first, 2, short.into())),
    })
}

fn write_frame(output: &mut Vec<u8>, first: u8, payload: &[u8]) {
    output.push(first);
    match u16::try_from(payload.len()) {
        Ok(length @ 0..126) => output.push(length as u8),
        Ok(length) => output.extend([126].into_iter().chain(length.to_be_bytes())),
        Err(_) => output.extend([127].into_iter().chain((payload.len() as u64).to_be_bytes())),
    }
    output.extend(payload);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scrub::tests::scrubber;

    /// Whole messages and control frames, each with its opcode.
    fn messages(mut stream: &[u8]) -> Vec<(u8, String)> {
        let (mut messages, mut open) = (Vec::new(), (0, String::new()));
        while let Some((first, size, length)) = header(stream).unwrap() {
            let payload;
            (payload, stream) = stream[size..].split_at(length as usize);
            let payload = str::from_utf8(payload).unwrap();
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

    #[test]
    fn a_value_is_found_across_fragments_however_the_bytes_arrive() {
        let long = "x".repeat(70_000);
        let mut stream = Vec::new();
        let frames = [(1, "sec"), (0x89, "secret"), (0x80, "ret!"), (0x82, ""), (0x81, &long)];
        frames.iter().for_each(|(first, text)| write_frame(&mut stream, *first, text.as_bytes()));
        for size in [1, 2, 7, 300, stream.len()] {
            let mut frames = FrameScrubber::new(scrubber(&["secret"]));
            let output: Vec<_> =
                stream.chunks(size).flat_map(|chunk| frames.push(chunk).unwrap()).collect();
            let expected = [(9, "<gone>"), (1, "<gone>!"), (2, ""), (1, &long)];
            assert_eq!(messages(&output), expected.map(|(opcode, text)| (opcode, text.to_owned())));
        }
    }

    #[test]
    fn a_frame_that_cannot_be_read_ends_the_stream() {
        for frame in [[0xc1, 0], [0x81, 0x80], [0x89, 126]] {
            assert!(FrameScrubber::new(scrubber(&["secret"])).push(&frame).is_err());
        }
    }
}
