//! Counts a body against its connection's memory account while the body passes through.

use std::sync::Arc;
use std::task::Poll;

use bytes::Bytes;
use hyper::body::Frame;

use crate::delivery::UnsentBodyGuard;
use crate::error::BoxError;
use crate::limits::{MemoryAccount, MemoryShare, RequestSlot};

/// About the memory that a frame takes besides its data.
const FRAME_OVERHEAD_BYTES: usize = 256;

type PolledFrame = Poll<Option<Result<Frame<Bytes>, BoxError>>>;

/// The accounting for one body. What it holds is released when the body is dropped.
pub(crate) struct Meter {
    share: MemoryShare,
    /// The memory that the request takes, however its body moves.
    base_bytes: usize,
    /// The buffer that the body is read into grows to the size of its largest frame.
    largest_frame_len: usize,
    backlog: Backlog,
    _slot: Option<RequestSlot>,
    /// Set for a request's body. Each of its frames holds a clone, until hyper has written the
    /// frame.
    unwritten: Option<Arc<UnsentBodyGuard>>,
}

/// What a response takes on its upstream connection. The pool puts this in the response's
/// extensions, and it must be kept for as long as the response's body.
#[derive(Clone, Default)]
pub(crate) struct Backlog {
    /// How many bytes the origin can send us while the client takes none.
    pub max_bytes: usize,
    /// Keeps the response counted among the open streams of an HTTP/2 connection.
    pub _stream: Option<Arc<dyn Send + Sync>>,
}

/// A frame's data, which hyper drops once it has written it.
struct QueuedFrame {
    data: Bytes,
    _share: MemoryShare,
    _unwritten: Option<Arc<UnsentBodyGuard>>,
}

impl Meter {
    /// For a response's body. `share` is the memory of the request.
    pub fn for_response(
        mut share: MemoryShare,
        backlog: Backlog,
        slot: Option<RequestSlot>,
    ) -> Self {
        let base_bytes = share.bytes();
        share.set(base_bytes + backlog.max_bytes);
        Self { share, base_bytes, largest_frame_len: 0, backlog, _slot: slot, unwritten: None }
    }

    /// For a request's body.
    pub fn for_request(account: &MemoryAccount, unwritten: Option<UnsentBodyGuard>) -> Self {
        let unwritten = unwritten.map(Arc::new);
        Self { unwritten, ..Self::for_response(account.hold(0), Backlog::default(), None) }
    }

    /// Passes on the result of polling the body, and updates the account.
    pub(super) fn count(&mut self, polled: PolledFrame) -> PolledFrame {
        let Poll::Ready(Some(Ok(frame))) = polled else {
            self.share.set(self.base_bytes + self.largest_frame_len.min(self.backlog.max_bytes));
            return polled;
        };
        // Until hyper asks for the next frame, the origin may fill the whole backlog.
        self.share.set(self.base_bytes + self.backlog.max_bytes);
        Poll::Ready(Some(Ok(frame.map_data(|data| {
            self.largest_frame_len = self.largest_frame_len.max(data.len());
            let share = self.share.account().hold(data.len() + FRAME_OVERHEAD_BYTES);
            Bytes::from_owner(QueuedFrame {
                data,
                _share: share,
                _unwritten: self.unwritten.clone(),
            })
        }))))
    }
}

impl AsRef<[u8]> for QueuedFrame {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}
