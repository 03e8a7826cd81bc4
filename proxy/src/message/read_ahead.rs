//! Estimates how much of a client's data is in the buffers of rustls and hyper.
//!
//! Neither library tells. So the bytes read from the socket are counted, and the count starts again
//! whenever every request has taken all that had come for it.

use std::sync::{Arc, Mutex};

use common::lock;

use crate::limits::{MAX_HEAD_BYTES, MemoryAccount, MemoryShare, UPLOAD_WINDOW_BYTES};

/// The most that the libraries ever buffer: HTTP/2's window, a head, and a TLS message.
const MAX_BUFFERED_BYTES: usize = UPLOAD_WINDOW_BYTES as usize + MAX_HEAD_BYTES + (64 << 10);

/// The estimate for one connection, which counts against the connection's memory account.
#[derive(Clone)]
pub(crate) struct ReadAhead(Arc<Mutex<Estimate>>);

struct Estimate {
    buffered_bytes: usize,
    /// The most that was ever buffered. This is what counts, as the buffer of HTTP/1.1 never
    /// shrinks.
    peak_bytes: usize,
    share: MemoryShare,
    unread_bodies: usize,
    is_upgraded: bool,
    is_http2: bool,
}

/// Lives while a request's body may have data in the buffers that the request has not taken.
pub(super) struct UnreadBody(ReadAhead);

impl ReadAhead {
    pub fn new(account: &MemoryAccount) -> Self {
        Self(Arc::new(Mutex::new(Estimate {
            buffered_bytes: 0,
            peak_bytes: 0,
            share: account.hold(0),
            unread_bodies: 0,
            is_upgraded: false,
            is_http2: false,
        })))
    }

    pub fn note_http2(&self) {
        lock(&self.0).is_http2 = true;
    }

    /// Notes an upgrade. From now on, data pass at once through buffers of `buffer_bytes` in all.
    pub fn note_upgrade(&self, buffer_bytes: usize) {
        let estimate = &mut *lock(&self.0);
        estimate.is_upgraded = true;
        estimate.share.set(estimate.peak_bytes + buffer_bytes);
    }

    pub fn note_read(&self, bytes: usize) {
        let estimate = &mut *lock(&self.0);
        if estimate.is_upgraded {
            return estimate.share.touch();
        }
        estimate.buffered_bytes = MAX_BUFFERED_BYTES.min(estimate.buffered_bytes + bytes);
        estimate.peak_bytes = estimate.peak_bytes.max(estimate.buffered_bytes);
        estimate.share.set(estimate.peak_bytes);
    }

    /// An upgraded connection has no requests to show that it is not idle, so its writes do.
    pub fn note_write(&self) {
        let estimate = lock(&self.0);
        if estimate.is_upgraded {
            estimate.share.touch();
        }
    }

    /// Notes that hyper has passed on a request's head.
    pub(super) fn note_head(&self) {
        lock(&self.0).restart_if_drained();
    }

    pub(super) fn unread_body(&self) -> UnreadBody {
        lock(&self.0).unread_bodies += 1;
        UnreadBody(self.clone())
    }
}

impl Estimate {
    fn restart_if_drained(&mut self) {
        if self.unread_bodies == 0 {
            self.buffered_bytes = 0;
            if self.is_http2 {
                self.peak_bytes = 0;
                self.share.set(0);
            }
        }
    }
}

impl Drop for UnreadBody {
    fn drop(&mut self) {
        let estimate = &mut *lock(&self.0.0);
        estimate.unread_bodies -= 1;
        estimate.restart_if_drained();
    }
}
