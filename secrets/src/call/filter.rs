//! Swaps or signs a request's body, or a client's WebSocket frames, while they stream.

use bytes::Bytes;
use common::random_bytes;
use http::header::CONTENT_LENGTH;
use http::request::Parts;

use super::refusal::Refusal;
use super::state::Call;
use super::swap::SwapRefusal;
use crate::Place;
use crate::search::{HoldBack, Scanned, StreamSearch};
use crate::sigv4::ChunkSigner;
use crate::syntax::{Syntax, SyntaxTracker};
use crate::websocket::{BINARY, FrameCodec, FrameError, Piece, Sender, TEXT};

/// Rewrites a stream from the client. It does no I/O: call [`Filter::next`] in a loop, and do what
/// each [`Next`] says.
pub trait Filter: Send {
    /// Takes the stream's next chunk, after [`Next::Feed`] has asked for it. `None` is the end.
    fn feed(&mut self, chunk: Option<Bytes>);

    /// Says what to do next. After a refusal, cut the stream off.
    fn next(&mut self, call: &mut Call) -> Result<Next, Refusal>;
}

/// What the caller of a [`Filter`] must do next.
pub enum Next {
    /// Send these bytes to the host. They may be empty.
    Send(Bytes),
    /// Call [`Call::acquire_secrets`], because the stream has reached a placeholder.
    AcquireSecrets,
    /// Call [`Filter::feed`]. If the end has been fed already, the filter is done.
    Feed,
}

impl Call {
    /// Returns the filter for a body that was not read whole, or `None` if the body can pass as it
    /// is. If the head has a `Content-Length`, the filter keeps to it.
    pub fn body_filter(&self, head: &Parts) -> Option<Box<dyn Filter>> {
        if let Some(syntax) = self.body_syntax(head) {
            let keeps_length = head.headers.contains_key(CONTENT_LENGTH);
            return Some(Box::new(TextSwapper {
                keeps_length,
                ..TextSwapper::new(Place::Body, syntax)
            }));
        }
        Some(Box::new(self.signer.as_ref()?.chunk_signer.clone()?))
    }

    /// Returns the filter for the client's side of a WebSocket, or `None` if nothing is swapped
    /// there.
    pub fn frame_filter(&self) -> Option<Box<dyn Filter>> {
        if !self.swaps_in(&Place::WebSocket) {
            return None;
        }
        let frames = FrameCodec::new(Sender::Client);
        Some(Box::new(FrameSwapper { frames, message: None, piece_in_swapper: None }))
    }
}

/// Swaps in one body or one WebSocket message.
struct TextSwapper {
    /// True if the head, which has been sent already, gives the body's length.
    keeps_length: bool,
    place: Place,
    tracker: SyntaxTracker,
    search: StreamSearch,
    /// A chunk that has been fed, and not searched yet.
    fed: Option<(Bytes, HoldBack)>,
    /// Text that has been searched, and may be waiting for a secret.
    scanned: Option<Scanned>,
}

impl TextSwapper {
    fn new(place: Place, syntax: Syntax) -> Self {
        Self {
            keeps_length: false,
            place,
            tracker: SyntaxTracker::new(syntax),
            search: StreamSearch::default(),
            fed: None,
            scanned: None,
        }
    }

    /// Takes the last chunk together with the end of the stream.
    fn feed_last(&mut self, chunk: Bytes) {
        self.fed = Some((chunk, HoldBack::Nothing));
    }
}

impl Filter for TextSwapper {
    fn feed(&mut self, chunk: Option<Bytes>) {
        match chunk {
            // A placeholder is not secret, so holding back only its start gives nothing away.
            Some(chunk) => self.fed = Some((chunk, HoldBack::PartialMatch)),
            None => self.feed_last(Bytes::new()),
        }
    }

    fn next(&mut self, call: &mut Call) -> Result<Next, Refusal> {
        if let Some((chunk, hold_back)) = self.fed.take() {
            let scanned = self.search.push(&call.placeholders, chunk, hold_back);
            call.note_placeholders(&scanned, &self.place);
            self.scanned = Some(scanned);
        }
        if call.wants_secrets() {
            return Ok(Next::AcquireSecrets);
        }
        let Some(scanned) = self.scanned.take() else { return Ok(Next::Feed) };
        match call.swap_scanned(&scanned, &self.place, &mut self.tracker)? {
            Some(swapped) if self.keeps_length && swapped.len() != scanned.text.len() => {
                Err(SwapRefusal::LengthWouldChange.into())
            }
            swapped => Ok(Next::Send(swapped.unwrap_or(scanned.text))),
        }
    }
}

/// Swaps in a client's text messages, and passes its other frames on.
struct FrameSwapper {
    frames: FrameCodec,
    /// The swapper for the text message that is under way.
    message: Option<TextSwapper>,
    /// The piece whose payload has been fed to `message`, and has not come out yet.
    piece_in_swapper: Option<Piece>,
}

impl Filter for FrameSwapper {
    fn feed(&mut self, chunk: Option<Bytes>) {
        self.frames.feed(&chunk.unwrap_or_default());
    }

    fn next(&mut self, call: &mut Call) -> Result<Next, Refusal> {
        let mut piece = match self.piece_in_swapper.take() {
            Some(piece) => piece,
            None => match self.start_piece(call)? {
                Some(piece) => piece,
                None => return Ok(Next::Feed),
            },
        };
        if let Some(message) = self.message.as_mut().filter(|_| !piece.is_control()) {
            let Next::Send(payload) = message.next(call)? else {
                self.piece_in_swapper = Some(piece);
                return Ok(Next::AcquireSecrets);
            };
            piece.payload = payload;
            if piece.is_final() {
                self.message = None;
            }
        }
        Ok(Next::Send(self.frames.write(piece).into()))
    }
}

impl FrameSwapper {
    /// Reads the next piece. If it is part of a text message, its payload moves into
    /// `self.message`.
    fn start_piece(&mut self, call: &mut Call) -> Result<Option<Piece>, FrameError> {
        let Some(mut piece) = self.frames.read()? else { return Ok(None) };
        // Each frame needs a fresh mask that the client does not know (RFC 6455, section 5.3).
        piece.mask = Some(random_bytes().or(Err(FrameError::NoRandomMask))?);
        if let opcode @ (TEXT | BINARY) = piece.opcode() {
            // Each message must acquire its secrets again, and so counts as a use.
            call.acquired.clear();
            self.message =
                (opcode == TEXT).then(|| TextSwapper::new(Place::WebSocket, Syntax::Message));
        }
        if let Some(message) = self.message.as_mut().filter(|_| !piece.is_control()) {
            let payload = std::mem::take(&mut piece.payload);
            if piece.is_final() {
                message.feed_last(payload);
            } else {
                message.feed(Some(payload));
            }
        }
        Ok(Some(piece))
    }
}

impl Filter for ChunkSigner {
    fn feed(&mut self, chunk: Option<Bytes>) {
        self.push(chunk);
    }

    fn next(&mut self, _: &mut Call) -> Result<Next, Refusal> {
        Ok(self.pop()?.map_or(Next::Feed, Next::Send))
    }
}
