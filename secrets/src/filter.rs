//! What a request's body or a client's WebSocket frames pass through as they stream.

use bytes::Bytes;
use netpolicy::Refusal;

use crate::stream::{Hold, Settled, Stream};
use crate::syntax::{Context, Syntax};
use crate::{Call, Place};

pub trait Filter: Send {
    /// Takes the next chunk, once [`Filter::next`] has asked for it. `None` is the end.
    fn feed(&mut self, chunk: Option<Bytes>);

    fn next(&mut self, call: &mut Call) -> Result<Next, Refusal>;
}

pub enum Next {
    Send(Bytes),
    /// It goes on after [`Call::draw`].
    Draw,
    Feed,
}

pub(crate) struct BodySwapper {
    /// Whether the head, which has been sent, gives the body's length.
    pub keeps_length: bool,
    place: Place,
    context: Context,
    stream: Stream,
    fed: Option<(Bytes, Hold)>,
    /// Text that waits for a value.
    settled: Option<Settled>,
}

impl BodySwapper {
    pub fn new(place: Place, syntax: Syntax) -> Self {
        let (stream, fed, settled) = Default::default();
        Self { keeps_length: false, place, context: Context::new(syntax), stream, fed, settled }
    }

    /// Takes the last chunk and the end in one.
    pub fn feed_last(&mut self, chunk: Bytes) {
        self.fed = Some((chunk, Hold::Nothing));
    }
}

impl Filter for BodySwapper {
    fn feed(&mut self, chunk: Option<Bytes>) {
        // A placeholder is no secret, so nothing is given away by holding only its start.
        self.fed = Some(chunk.map_or((Bytes::new(), Hold::Nothing), |chunk| (chunk, Hold::Prefix)));
    }

    fn next(&mut self, call: &mut Call) -> Result<Next, Refusal> {
        if let Some((chunk, hold)) = self.fed.take() {
            let settled = self.stream.push(&call.placeholders, chunk, hold);
            call.note(&settled, &self.place);
            self.settled = Some(settled);
        }
        if call.wants() {
            return Ok(Next::Draw);
        }
        let Some(settled) = self.settled.take() else { return Ok(Next::Feed) };
        match call.fill(&settled, &self.place, &mut self.context)? {
            Some(swapped) if self.keeps_length && swapped.len() != settled.text.len() => {
                Err(Refusal::new(
                    "swapping a placeholder would change the Content-Length of a body of over 32 MB: send it without that header",
                ))
            }
            swapped => Ok(Next::Send(swapped.unwrap_or(settled.text))),
        }
    }
}
