//! Counts a body on its way through against its connection's account.

use std::sync::Arc;
use std::task::Poll;

use bytes::Bytes;
use hyper::body::Frame;
use tokio::sync::OwnedSemaphorePermit;

use crate::Share;
use crate::body::Fault;
use crate::delivery::Unwritten;
use crate::pool::Source;

/// What a frame takes besides its bytes.
const FRAME: usize = 256;

pub(crate) struct Meter {
    share: Share,
    /// What the request takes, however its body moves.
    base: usize,
    /// The buffer that the body is read into grows to its largest frame.
    largest: usize,
    source: Source,
    _place: Option<OwnedSemaphorePermit>,
    /// Of a request's body. Each frame holds it too.
    pub unwritten: Option<Arc<Unwritten>>,
}

/// A frame's bytes, for as long as hyper has not written them.
struct Queued {
    bytes: Bytes,
    _share: Share,
    _unwritten: Option<Arc<Unwritten>>,
}

impl Meter {
    /// It keeps the share, the source and the request's place until the body is dropped.
    pub fn new(mut share: Share, source: Source, place: Option<OwnedSemaphorePermit>) -> Self {
        let base = share.bytes();
        share.set(base + source.backlog);
        Self { share, base, largest: 0, source, _place: place, unwritten: None }
    }

    pub fn count(
        &mut self,
        polled: Poll<Option<Result<Frame<Bytes>, Fault>>>,
    ) -> Poll<Option<Result<Frame<Bytes>, Fault>>> {
        let Poll::Ready(Some(Ok(frame))) = polled else {
            self.share.set(self.base + self.largest.min(self.source.backlog));
            return polled;
        };
        // Until the next frame is asked for, the origin may fill all that it is let.
        self.share.set(self.base + self.source.backlog);
        Poll::Ready(Some(Ok(frame.map_data(|bytes| {
            self.largest = self.largest.max(bytes.len());
            let share = self.share.account().hold(bytes.len() + FRAME);
            Bytes::from_owner(Queued { bytes, _share: share, _unwritten: self.unwritten.clone() })
        }))))
    }
}

impl AsRef<[u8]> for Queued {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
