//! The socket of a client that is read as HTTP. It counts what TLS and HTTP have read and still hold.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};

use bytes::BytesMut;
use common::lock;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::opening::Client;
use crate::session::{LONGEST_HEAD, Session, UPLOAD_WINDOW};
use crate::{Account, Share};

/// HTTP/2's window, a head, and a message of TLS. No more is ever read and not passed on.
const MOST_UNCLAIMED: usize = UPLOAD_WINDOW as usize + LONGEST_HEAD + (64 << 10);

pub(crate) struct MeteredStream {
    client: Client,
    /// An upgraded connection outlasts its requests, and keeps its slot by this.
    session: Arc<Session>,
    /// The budget's, when this last read.
    rounds: u64,
}

/// The most that a connection has read ahead of its requests. HTTP/1.1's buffer keeps that size.
#[derive(Clone)]
pub(crate) struct Intake(Arc<Mutex<Level>>);

struct Level {
    unclaimed: usize,
    most: usize,
    share: Share,
    unread_bodies: usize,
    is_upgraded: bool,
    is_http2: bool,
}

/// Stands for a request's body of which some may have come and not been taken.
pub(crate) struct Unread(Intake);

impl MeteredStream {
    pub fn new(client: Client, session: Arc<Session>) -> Self {
        Self { client, rounds: session.proxy.budget.rounds(), session }
    }
}

impl Intake {
    pub fn new(account: &Account) -> Self {
        let share = account.hold(0);
        let (unclaimed, most, unread_bodies, is_upgraded, is_http2) = Default::default();
        let level = Level { unclaimed, most, share, unread_bodies, is_upgraded, is_http2 };
        Self(Arc::new(Mutex::new(level)))
    }

    pub fn set_http2(&self, is_http2: bool) {
        lock(&self.0).is_http2 = is_http2;
    }

    /// Says that a head has been passed on.
    pub fn claim(&self) {
        lock(&self.0).claim();
    }

    pub fn unread(&self) -> Unread {
        lock(&self.0).unread_bodies += 1;
        Unread(self.clone())
    }

    /// From now on, what is read is passed on at once, through buffers of this size.
    pub fn upgrade(&self, buffers: usize) {
        let level = &mut *lock(&self.0);
        level.is_upgraded = true;
        level.share.set(level.most + buffers);
    }

    fn add(&self, bytes: usize) {
        let level = &mut *lock(&self.0);
        if !level.is_upgraded {
            level.unclaimed = MOST_UNCLAIMED.min(level.unclaimed + bytes);
            level.most = level.most.max(level.unclaimed);
            level.share.set(level.most);
        } else {
            level.share.touch();
        }
    }

    /// No request shows that an upgraded connection is moving.
    fn wrote(&self) {
        let level = lock(&self.0);
        if level.is_upgraded {
            level.share.touch();
        }
    }
}

impl Level {
    fn claim(&mut self) {
        if self.unread_bodies == 0 {
            self.unclaimed = 0;
            if self.is_http2 {
                self.most = 0;
                self.share.set(0);
            }
        }
    }
}

impl Drop for Unread {
    fn drop(&mut self) {
        let level = &mut *lock(&self.0.0);
        level.unread_bodies -= 1;
        level.claim();
    }
}

impl AsyncRead for MeteredStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        // Connections that were cut get their turn to let go, before more is taken in.
        let rounds = self.session.proxy.budget.rounds();
        if std::mem::replace(&mut self.rounds, rounds) != rounds {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.client).poll_read(cx, buffer))?;
        if self.client.seen.is_empty() {
            self.client.seen = BytesMut::new();
        }
        self.session.intake.add(buffer.filled().len() - before);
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
        self.session.intake.wrote();
        Poll::Ready(written)
    }

    /// Otherwise hyper copies each frame into a buffer of its own, which no account would know of.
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

/// A cut must not look like the end of a body.
impl Drop for MeteredStream {
    fn drop(&mut self) {
        if self.session.account().was_cut().is_some() {
            let _ = self.client.stream.set_zero_linger();
        }
    }
}
