//! The socket of a client that is read as HTTP. It counts its traffic in the session's memory
//! account.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::BytesMut;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::session::Session;
use crate::client::Client;

pub(super) struct MeteredStream {
    client: Client,
    /// An upgraded connection outlasts its requests. This keeps its slot until the socket closes.
    session: Arc<Session>,
    /// The count of eviction rounds at the last read.
    eviction_rounds: u64,
}

impl MeteredStream {
    pub fn new(client: Client, session: Arc<Session>) -> Self {
        Self { client, eviction_rounds: session.account().eviction_rounds(), session }
    }
}

impl AsyncRead for MeteredStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        // After an eviction, yield once. The evicted connections then free their memory before
        // this one takes in more.
        let rounds = self.session.account().eviction_rounds();
        if std::mem::replace(&mut self.eviction_rounds, rounds) != rounds {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.client).poll_read(cx, buffer))?;
        if self.client.peeked.is_empty() {
            // Frees the buffer, which is not needed again.
            self.client.peeked = BytesMut::new();
        }
        self.session.read_ahead.note_read(buffer.filled().len() - before);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for MeteredStream {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = ready!(Pin::new(&mut self.client.stream).poll_write_vectored(cx, parts));
        self.session.read_ahead.note_write();
        Poll::Ready(written)
    }

    /// Without this, hyper copies each frame into a buffer that no memory account counts.
    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.client).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.client).poll_shutdown(cx)
    }
}

/// An evicted connection closes with a reset, so that the client does not take it for the end of a
/// body.
impl Drop for MeteredStream {
    fn drop(&mut self) {
        if self.session.account().eviction().is_some() {
            self.client.reset_on_close();
        }
    }
}
