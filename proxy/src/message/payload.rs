//! The body type that the proxy gives to hyper, for requests and for responses.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Body, Frame, SizeHint};

use super::meter::Meter;
use crate::error::BoxError;
use crate::limits::{MAX_SHORT_BODY_BYTES, Reservation};

/// Makes the frames of a streamed body. It is dropped after the last frame, or after an error.
pub(crate) trait Producer: Send + 'static {
    /// The next frame, or `None` at the end.
    fn next(&mut self) -> impl Future<Output = Result<Option<Frame<Bytes>>, BoxError>> + Send;
}

/// A body that is held whole, or that a [`Producer`] makes as it is sent. The default is empty.
#[derive(Default)]
pub(crate) struct Payload {
    ready: VecDeque<Frame<Bytes>>,
    rest: Rest,
    /// The memory of the frames in `ready`.
    reservation: Option<Reservation>,
    meter: Option<Meter>,
}

type NextFrame = dyn Future<Output = (Option<Frame<Bytes>>, Rest)> + Send;

/// What follows the frames that are ready.
#[derive(Default)]
enum Rest {
    #[default]
    Nothing,
    Coming(Pin<Box<NextFrame>>),
    /// On an error, hyper drops what it has not flushed. So the error is held back for one poll.
    ErrorAfterFlush(BoxError),
    Error(BoxError),
}

impl Payload {
    pub fn whole(bytes: impl Into<Bytes>, reservation: Option<Reservation>) -> Self {
        let frame = Some(bytes.into()).filter(|bytes| !bytes.is_empty()).map(Frame::data);
        Self { ready: frame.into_iter().collect(), reservation, ..Self::default() }
    }

    pub fn produced_by(producer: impl Producer) -> Self {
        Self { rest: Rest::of(Box::new(producer)), ..Self::default() }
    }

    pub fn set_meter(&mut self, meter: Meter) {
        self.meter = Some(meter);
    }

    /// Reads ahead, up to twice the size of a short body. If that reaches the end, the body has an
    /// exact [`Body::size_hint`] afterwards.
    pub async fn buffer(&mut self, reservation: Reservation) {
        self.reservation = Some(reservation);
        let max_len = 2 * u64::from(MAX_SHORT_BODY_BYTES);
        while matches!(self.rest, Rest::Coming(_)) && self.ready_len() <= max_len {
            std::future::poll_fn(|cx| self.poll_rest(cx)).await;
        }
    }

    fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        if self.ready.is_empty() {
            ready!(self.poll_rest(cx));
        }
        if let Some(frame) = self.ready.pop_front() {
            return Poll::Ready(Some(Ok(frame)));
        }
        match std::mem::take(&mut self.rest) {
            Rest::ErrorAfterFlush(error) => {
                self.rest = Rest::Error(error);
                cx.waker().wake_by_ref();
                Poll::Pending
            }
            Rest::Error(error) => Poll::Ready(Some(Err(error))),
            _ => Poll::Ready(None),
        }
    }

    fn poll_rest(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if let Rest::Coming(coming) = &mut self.rest {
            let frame;
            (frame, self.rest) = ready!(coming.as_mut().poll(cx));
            self.ready.extend(frame);
        }
        Poll::Ready(())
    }

    fn ready_len(&self) -> u64 {
        self.ready.iter().filter_map(Frame::data_ref).map(|data| data.len() as u64).sum()
    }
}

impl Rest {
    fn of(mut producer: Box<impl Producer>) -> Self {
        Self::Coming(Box::pin(async move {
            match producer.next().await {
                Ok(Some(frame)) => (Some(frame), Self::of(producer)),
                Ok(None) => (None, Self::Nothing),
                Err(error) => (None, Self::ErrorAfterFlush(error)),
            }
        }))
    }
}

impl Body for Payload {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let polled = self.poll_next(cx);
        match &mut self.meter {
            Some(meter) => meter.count(polled),
            None => polled,
        }
    }

    fn is_end_stream(&self) -> bool {
        self.ready.is_empty() && matches!(self.rest, Rest::Nothing)
    }

    /// A streamed body has no hint. If it keeps its length, its `Content-Length` header says so.
    fn size_hint(&self) -> SizeHint {
        match self.rest {
            Rest::Nothing => SizeHint::with_exact(self.ready_len()),
            _ => SizeHint::default(),
        }
    }
}
