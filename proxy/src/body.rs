//! Bodies as they stream through: counted, and scrubbed where a secret could be in them.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use lens::Outcome;
use secrets::Scrubber;
use tokio::time::{Sleep, sleep};

use crate::failure::describe;
use crate::journal::Permit;

const LINGER: Duration = Duration::from_secs(5);
/// How long the scrubber may keep the end of a chunk while it waits for the next.
const SILENCE: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(crate) struct Payload {
    ready: VecDeque<Result<Frame<Bytes>, hyper::Error>>,
    source: Option<Source>,
}

/// A request's body. If nobody wants it, it is read and thrown away for a while: a client that is
/// cut off while it sends may never look at the response that says why.
pub(crate) struct Upload(Option<Incoming>);

struct Source {
    body: Pin<Box<dyn Body<Data = Bytes, Error = hyper::Error> + Send + Sync>>,
    permit: Arc<Permit>,
    counter: fn(&mut Outcome) -> &mut u64,
    scrubber: Option<Scrubber>,
    /// Runs from the moment that the next chunk is first found missing.
    silence: Option<Pin<Box<Sleep>>>,
}

impl Payload {
    pub fn text(text: String) -> Self {
        let frame = (!text.is_empty()).then(|| Ok(Frame::data(text.into())));
        Self { ready: frame.into_iter().collect(), source: None }
    }

    pub fn request(body: Upload, permit: Arc<Permit>) -> Self {
        Self::of(Source {
            body: Box::pin(body),
            permit,
            counter: |outcome| &mut outcome.bytes_sent,
            scrubber: None,
            silence: None,
        })
    }

    pub fn response(body: Incoming, permit: Arc<Permit>, scrubber: Option<Scrubber>) -> Self {
        Self::of(Source {
            body: Box::pin(body),
            permit,
            counter: |outcome| &mut outcome.bytes_received,
            scrubber,
            silence: None,
        })
    }

    fn of(source: Source) -> Self {
        Self { ready: VecDeque::new(), source: (!source.body.is_end_stream()).then_some(source) }
    }
}

impl Body for Payload {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, hyper::Error>>> {
        let Self { ready, source: slot } = &mut *self;
        while ready.is_empty()
            && let Some(source) = slot
        {
            let mut pass =
                |data: Bytes| ready.extend((!data.is_empty()).then(|| Ok(Frame::data(data))));
            let Poll::Ready(next) = source.body.as_mut().poll_frame(cx) else {
                return source.poll_silence(cx).map(|data| Some(Ok(Frame::data(data))));
            };
            source.silence = None;
            match next.map(|frame| frame.map(Frame::into_data)) {
                Some(Ok(Ok(data))) => {
                    *(source.counter)(&mut source.permit.outcome()) += data.len() as u64;
                    pass(match &mut source.scrubber {
                        Some(scrubber) => scrubber.push(data),
                        None => data,
                    });
                }
                Some(Err(error)) => {
                    source.permit.fail(describe(&error));
                    ready.push_back(Err(error));
                    *slot = None;
                    // hyper drops what it has not flushed when it meets an error. Let it flush.
                    cx.waker().wake_by_ref();
                    return Poll::Pending;
                }
                last => {
                    let mut trailers = last.and_then(|last| last.ok()?.err()?.into_trailers().ok());
                    if let Some(scrubber) = &mut source.scrubber {
                        pass(scrubber.finish());
                        trailers.iter_mut().for_each(|trailers| scrubber.headers(trailers));
                    }
                    ready.extend(trailers.map(|trailers| Ok(Frame::trailers(trailers))));
                    *slot = None;
                }
            }
        }
        Poll::Ready(ready.pop_front())
    }

    fn is_end_stream(&self) -> bool {
        self.ready.is_empty() && self.source.is_none()
    }

    /// A forwarded body's length is for its own Content-Length header to tell, if it kept one.
    fn size_hint(&self) -> SizeHint {
        let lengths =
            self.ready.iter().flatten().filter_map(Frame::data_ref).map(|data| data.len() as u64);
        if self.source.is_some() {
            SizeHint::default()
        } else {
            SizeHint::with_exact(lengths.sum())
        }
    }
}

impl Source {
    /// Ready with what the scrubber lets go of, once the origin has paused.
    fn poll_silence(&mut self, cx: &mut Context<'_>) -> Poll<Bytes> {
        let Some(scrubber) = self.scrubber.as_mut().filter(|scrubber| scrubber.is_holding()) else {
            return Poll::Pending;
        };
        ready!(self.silence.get_or_insert_with(|| Box::pin(sleep(SILENCE))).as_mut().poll(cx));
        Some(scrubber.after_silence())
            .filter(|data| !data.is_empty())
            .map_or(Poll::Pending, Poll::Ready)
    }
}

impl Drop for Source {
    fn drop(&mut self) {
        if let Some(count @ 1..) = self.scrubber.as_ref().map(Scrubber::count) {
            self.permit.outcome().scrubbed = Some(count);
        }
    }
}

impl Upload {
    pub fn new(body: Incoming) -> Self {
        Self(Some(body))
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, hyper::Error>>> {
        self.0.as_mut().map_or(Poll::Ready(None), |body| Pin::new(body).poll_frame(cx))
    }

    fn is_end_stream(&self) -> bool {
        self.0.as_ref().is_none_or(Incoming::is_end_stream)
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        if let Some(mut body) = self.0.take().filter(|body| !body.is_end_stream())
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let discard = async move { while let Some(Ok(_)) = body.frame().await {} };
            runtime.spawn(async { tokio::time::timeout(LINGER, discard).await });
        }
    }
}
