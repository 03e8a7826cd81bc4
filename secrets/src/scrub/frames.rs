//! Scrubs the frames that a server sends over a WebSocket.

use super::scrubber::Scrubber;
use crate::websocket::{FrameCodec, FrameError, MAX_CONTROL_PAYLOAD_LEN, Sender};

/// Scrubs a server's side of a WebSocket. A value is found even if it spans a message's fragments.
pub struct FrameScrubber {
    scrubber: Scrubber,
    frames: FrameCodec,
}

impl FrameScrubber {
    /// Starts on the bytes that follow the handshake.
    pub fn new(scrubber: Scrubber) -> Self {
        Self { scrubber, frames: FrameCodec::new(Sender::Server) }
    }

    /// Takes the server's next bytes, and returns the frames to pass on. After an error, close the
    /// connection.
    pub fn push(&mut self, bytes: &[u8]) -> Result<Vec<u8>, FrameError> {
        self.frames.feed(bytes);
        let mut output = Vec::new();
        while let Some(mut piece) = self.frames.read()? {
            if piece.is_control() {
                piece.payload = self.scrubber.scrub_whole(&piece.payload);
                piece.payload.truncate(control_payload_limit(&piece.payload));
            } else if piece.is_final() {
                piece.payload =
                    [self.scrubber.push(piece.payload), self.scrubber.finish()].concat().into();
            } else {
                piece.payload = self.scrubber.push(piece.payload);
            }
            output.extend(self.frames.write(piece));
        }
        Ok(output)
    }

    /// How many times a value has been taken out.
    pub fn count(&self) -> u64 {
        self.scrubber.count()
    }
}

/// Returns where to cut a control frame's payload, which a placeholder can make too long. The cut
/// falls between characters, because the reason in a close frame must stay UTF-8.
fn control_payload_limit(payload: &[u8]) -> usize {
    let splits_character = |end: usize| matches!(payload.get(end), Some(0x80..0xc0));
    let mut ends = MAX_CONTROL_PAYLOAD_LEN - 3..=MAX_CONTROL_PAYLOAD_LEN;
    ends.rfind(|&end| !splits_character(end)).unwrap_or(MAX_CONTROL_PAYLOAD_LEN)
}
