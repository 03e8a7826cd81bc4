//! A request's body, as it comes from the client.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming, SizeHint};

use super::read_ahead::{ReadAhead, UnreadBody};
use crate::limits::{MemoryAccount, MemoryShare};

/// How long an unwanted body is read and thrown away.
const DISCARD_TIMEOUT: Duration = Duration::from_secs(5);
/// About the memory that a stream takes while its body is thrown away.
const STREAM_BYTES: usize = 2 << 10;

/// A request's body. If it is dropped unread, the rest is read and thrown away for a while, because
/// a client that is cut off while it sends may never look at the response that says why.
pub(crate) struct Upload {
    /// `None` only while this is dropped.
    body: Option<Incoming>,
    read_ahead: ReadAhead,
    unread: Option<UnreadBody>,
    /// The memory of the stream, which stays open for as long as the body is read.
    share: Option<MemoryShare>,
}

impl Upload {
    pub fn new(body: Incoming, read_ahead: &ReadAhead, account: &MemoryAccount) -> Self {
        read_ahead.note_head();
        let open =
            (!body.is_end_stream()).then(|| (read_ahead.unread_body(), account.hold(STREAM_BYTES)));
        let (unread, share) = open.unzip();
        Self { body: Some(body), read_ahead: read_ahead.clone(), unread, share }
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, hyper::Error>>> {
        let Self { body, read_ahead, unread, .. } = &mut *self;
        let polled = body.as_mut().map_or(Poll::Ready(None), |body| Pin::new(body).poll_frame(cx));
        let may_have_more = matches!(polled, Poll::Ready(Some(Ok(_))))
            && body.as_ref().is_some_and(|body| !body.is_end_stream());
        *unread = may_have_more.then(|| unread.take().unwrap_or_else(|| read_ahead.unread_body()));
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
            runtime.spawn(async { tokio::time::timeout(DISCARD_TIMEOUT, discard).await });
        }
    }
}
