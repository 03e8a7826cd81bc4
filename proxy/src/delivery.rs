//! Sees to it that what the command has written reaches its host, even after the command has ended.
//!
//! A write inside succeeds as soon as our buffers have it. So a run lasts for as long as its hosts
//! keep taking such data. A connection that is given up is reset, and the summary names its host.

use std::collections::HashMap;
use std::io::{self, IoSlice};
use std::os::fd::{AsFd, AsRawFd};
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use netpolicy::Target;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{MsgFlags, recv};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::sleep;

use crate::{DRAIN, lock};

/// How long no host may take a byte, before the rest is given up.
pub(crate) const STALL_TIMEOUT: Duration = Duration::from_secs(30);
/// The bytes with which a client of TLS and HTTP/2 only says that it is leaving.
const MAX_TLS_FAREWELL: usize = 128;
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// All that is on its way out.
#[derive(Default)]
pub(crate) struct Deliveries {
    open: Mutex<HashMap<u64, Entry>>,
    next_id: AtomicU64,
    /// Counts writes to hosts.
    progress: AtomicU64,
    has_ended: AtomicBool,
    has_given_up: AtomicBool,
}

struct Entry {
    target: Target,
    is_written: bool,
    /// Whether it was unwritten when the command ended. The run then waits for its end.
    is_awaited: bool,
}

/// One request, or one direction of a connection. It ends when it is dropped.
pub(crate) struct Delivery {
    all: Arc<Deliveries>,
    id: u64,
}

/// Lives for as long as some of a request's body has yet to be written.
pub(crate) struct Unwritten(pub Arc<Delivery>);

/// A connection to a host. It is reset if it is given up while the host has yet to take some of it.
pub(crate) struct Outbound {
    stream: TcpStream,
    all: Arc<Deliveries>,
}

impl Deliveries {
    pub fn begin(self: &Arc<Self>, target: &Target) -> Delivery {
        let (id, is_awaited) = (self.next_id.fetch_add(1, Relaxed), self.has_ended.load(Relaxed));
        lock(&self.open)
            .insert(id, Entry { target: target.clone(), is_written: false, is_awaited });
        Delivery { all: self.clone(), id }
    }

    pub fn note_progress(&self) {
        self.progress.fetch_add(1, Relaxed);
    }

    /// Says that the command has ended.
    pub fn await_unwritten(&self) {
        self.has_ended.store(true, Relaxed);
        lock(&self.open).values_mut().for_each(|entry| entry.is_awaited = !entry.is_written);
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended.load(Relaxed)
    }

    pub fn give_up(&self) {
        self.has_given_up.store(true, Relaxed);
    }

    /// Waits until the run has nothing left to wait for.
    pub async fn settled(&self) {
        while self.is_any_awaited() {
            sleep(POLL_INTERVAL).await;
        }
    }

    /// Waits while the hosts keep taking data. Returns those that have not got all of theirs.
    pub async fn finish(&self) -> Vec<Target> {
        let mut last = (self.progress.load(Relaxed), Instant::now());
        while self.is_any_awaited() && !self.has_given_up.load(Relaxed) {
            // With all written, only a host's answer is missing, and nobody is left to read that.
            let timeout = if self.unwritten().is_empty() { DRAIN } else { STALL_TIMEOUT };
            match self.progress.load(Relaxed) {
                progress if progress != last.0 => last = (progress, Instant::now()),
                _ if last.1.elapsed() > timeout => break,
                _ => {}
            }
            sleep(POLL_INTERVAL).await;
        }
        let unwritten = self.unwritten();
        self.has_given_up.store(!unwritten.is_empty(), Relaxed);
        unwritten
    }

    /// Each host once.
    pub fn unwritten(&self) -> Vec<Target> {
        let open = lock(&self.open);
        let targets =
            open.values().filter(|entry| !entry.is_written).map(|entry| entry.target.clone());
        targets.collect::<std::collections::HashSet<_>>().into_iter().collect()
    }

    fn is_any_awaited(&self) -> bool {
        lock(&self.open).values().any(|entry| entry.is_awaited)
    }
}

impl Delivery {
    pub fn is_written(&self) -> bool {
        lock(&self.all.open).get(&self.id).is_none_or(|entry| entry.is_written)
    }

    /// Whether the run waits for its end.
    pub fn is_awaited(&self) -> bool {
        lock(&self.all.open).get(&self.id).is_some_and(|entry| entry.is_awaited)
    }
}

impl Drop for Delivery {
    fn drop(&mut self) {
        lock(&self.all.open).remove(&self.id);
    }
}

impl Drop for Unwritten {
    fn drop(&mut self) {
        lock(&self.0.all.open).entry(self.0.id).and_modify(|entry| entry.is_written = true);
    }
}

/// Whether a reset would now lose data on their way from `client` to `server`.
pub(crate) fn has_backlog(client: &TcpStream, server: &TcpStream, is_tls: bool) -> bool {
    let unread =
        recv(client.as_raw_fd(), &mut [0; 2 * MAX_TLS_FAREWELL], MsgFlags::MSG_PEEK).unwrap_or(0);
    unread > if is_tls { MAX_TLS_FAREWELL } else { 0 } || has_unsent(server)
}

/// With this mark, a socket is writable only if all of its data have been sent.
fn has_unsent(socket: &TcpStream) -> bool {
    let mut state = [PollFd::new(socket.as_fd(), PollFlags::POLLOUT)];
    socket2::SockRef::from(socket).set_tcp_notsent_lowat(1).is_ok()
        && poll(&mut state, PollTimeout::ZERO) == Ok(0)
}

impl Outbound {
    pub fn new(stream: TcpStream, all: Arc<Deliveries>) -> Self {
        Self { stream, all }
    }
}

impl Drop for Outbound {
    fn drop(&mut self) {
        if self.all.has_ended() && self.all.has_given_up.load(Relaxed) && has_unsent(&self.stream) {
            let _ = self.stream.set_zero_linger();
        }
    }
}

impl AsyncRead for Outbound {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Outbound {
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
        let written = ready!(Pin::new(&mut self.stream).poll_write_vectored(cx, parts));
        self.all.note_progress();
        Poll::Ready(written)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
