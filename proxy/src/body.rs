//! Bodies in the form that hyper takes them.

use std::collections::VecDeque;
use std::error::Error;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio::sync::OwnedSemaphorePermit;

use crate::meter::Meter;
use crate::wire::{Intake, Unread};
use crate::{Account, Share};

const LINGER: Duration = Duration::from_secs(5);
/// About the bytes that a stream takes while its body is thrown away.
const STREAM: usize = 2 << 10;

pub(crate) type Fault = Box<dyn Error + Send + Sync>;
/// A share of the memory that whole bodies may take.
pub(crate) type Room = OwnedSemaphorePermit;

/// Makes a body's frames. It is dropped after the last, or after a fault.
pub(crate) trait Producer: Send + 'static {
    fn next(&mut self) -> impl Future<Output = Result<Option<Frame<Bytes>>, Fault>> + Send;
}

#[derive(Default)]
pub(crate) struct Payload {
    ready: VecDeque<Frame<Bytes>>,
    rest: Rest,
    room: Option<Room>,
    meter: Option<Meter>,
}

type NextFrame = dyn Future<Output = (Option<Frame<Bytes>>, Rest)> + Send;

#[derive(Default)]
enum Rest {
    #[default]
    Nothing,
    Coming(Pin<Box<NextFrame>>),
    Fault(Fault),
    /// A fault that hyper has had a turn to flush before. It drops what it has not flushed.
    Flushed(Fault),
}

/// A request's body. If nobody wants it, it is read and thrown away for a while: a client that is
/// cut off while it sends may never look at the response that says why.
pub(crate) struct Upload {
    body: Option<Incoming>,
    intake: Intake,
    unread: Option<Unread>,
    /// For the stream, which stays open for as long as this.
    share: Option<Share>,
}

impl Payload {
    pub fn whole(bytes: impl Into<Bytes>, room: Option<Room>) -> Self {
        let frame = Some(bytes.into()).filter(|bytes| !bytes.is_empty()).map(Frame::data);
        Self { ready: frame.into_iter().collect(), room, ..Self::default() }
    }

    pub fn produced_by(producer: impl Producer) -> Self {
        Self { rest: Rest::of(Box::new(producer)), ..Self::default() }
    }

    pub fn set_meter(&mut self, meter: Meter) {
        self.meter = Some(meter);
    }

    /// Reads ahead, up to twice a short body. If that is to the end, the body gets a length.
    pub async fn gather(&mut self, room: Room) {
        self.room = Some(room);
        let most = 2 * u64::from(crate::SHORT_BODY);
        while matches!(self.rest, Rest::Coming(_)) && self.length_at_hand() <= most {
            std::future::poll_fn(|cx| self.poll_rest(cx)).await;
        }
    }

    fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Fault>>> {
        if self.ready.is_empty() {
            ready!(self.poll_rest(cx));
        }
        if let Some(frame) = self.ready.pop_front() {
            return Poll::Ready(Some(Ok(frame)));
        }
        match std::mem::take(&mut self.rest) {
            Rest::Fault(fault) => {
                self.rest = Rest::Flushed(fault);
                cx.waker().wake_by_ref();
                Poll::Pending
            }
            Rest::Flushed(fault) => Poll::Ready(Some(Err(fault))),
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

    fn length_at_hand(&self) -> u64 {
        self.ready.iter().filter_map(Frame::data_ref).map(|data| data.len() as u64).sum()
    }
}

impl Rest {
    fn of(mut producer: Box<impl Producer>) -> Self {
        Self::Coming(Box::pin(async move {
            match producer.next().await {
                Ok(Some(frame)) => (Some(frame), Self::of(producer)),
                Ok(None) => (None, Self::Nothing),
                Err(fault) => (None, Self::Fault(fault)),
            }
        }))
    }
}

impl Body for Payload {
    type Data = Bytes;
    type Error = Fault;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Fault>>> {
        let polled = self.poll_next(cx);
        match &mut self.meter {
            Some(meter) => meter.count(polled),
            None => polled,
        }
    }

    fn is_end_stream(&self) -> bool {
        self.ready.is_empty() && matches!(self.rest, Rest::Nothing)
    }

    /// A streamed body's length is for its own Content-Length header to tell, if it kept one.
    fn size_hint(&self) -> SizeHint {
        match self.rest {
            Rest::Nothing => SizeHint::with_exact(self.length_at_hand()),
            _ => SizeHint::default(),
        }
    }
}

impl Upload {
    pub fn new(body: Incoming, intake: &Intake, account: &Account) -> Self {
        intake.claim();
        let open = (!body.is_end_stream()).then(|| (intake.unread(), account.hold(STREAM)));
        let (unread, share) = open.unzip();
        Self { body: Some(body), intake: intake.clone(), unread, share }
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, hyper::Error>>> {
        let Self { body, intake, unread, .. } = &mut *self;
        let polled = body.as_mut().map_or(Poll::Ready(None), |body| Pin::new(body).poll_frame(cx));
        let may_have_more = matches!(polled, Poll::Ready(Some(Ok(_))))
            && body.as_ref().is_some_and(|body| !body.is_end_stream());
        *unread = may_have_more.then(|| unread.take().unwrap_or_else(|| intake.unread()));
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.body.as_ref().is_none_or(Incoming::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.body.as_ref().map_or(SizeHint::with_exact(0), Incoming::size_hint)
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        if let Some(mut body) = self.body.take().filter(|body| !body.is_end_stream())
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let share = self.share.take();
            let discard = async move {
                let _share = share;
                while let Some(Ok(_)) = body.frame().await {}
            };
            runtime.spawn(async { tokio::time::timeout(LINGER, discard).await });
        }
    }
}
