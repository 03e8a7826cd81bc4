//! A client's socket, whose first bytes can be looked at without consuming them.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout_at};

use super::detect::{DetectedProtocol, Detection, Detector};

/// A client's connection. Reading from it yields the peeked bytes first.
pub(crate) struct Client {
    pub stream: TcpStream,
    /// The bytes that have been read from `stream` and not yet passed on.
    pub peeked: BytesMut,
}

impl Client {
    pub fn new(stream: TcpStream) -> Self {
        Self { stream, peeked: BytesMut::new() }
    }

    /// Waits until the client has sent something or has closed its side. Safe to cancel.
    pub async fn first_bytes(&mut self) {
        if self.peeked.is_empty() {
            self.peek_more().await;
        }
    }

    /// Reads more into `peeked`. Returns false at the end of the stream, or after an error.
    pub async fn peek_more(&mut self) -> bool {
        self.peeked.reserve(4096);
        matches!(self.stream.read_buf(&mut self.peeked).await, Ok(1..))
    }

    /// Peeks until it is clear what the client speaks. It does not wait for a first byte.
    pub async fn detect_protocol(&mut self, port: u16) -> DetectedProtocol {
        let (started, mut detector) = (Instant::now(), Detector::new(port));
        loop {
            match detector.detect(&self.peeked) {
                Detection::Certain(protocol) => return protocol,
                Detection::NeedsMore { within, otherwise } => {
                    if timeout_at(started + within, self.peek_more()).await != Ok(true) {
                        return otherwise;
                    }
                }
            }
        }
    }

    /// Makes the socket close with a reset, so that the client sees an error and not an empty
    /// answer.
    pub fn reset_on_close(&self) {
        let _ = self.stream.set_zero_linger();
    }
}

impl AsyncRead for Client {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.peeked.is_empty() {
            return Pin::new(&mut self.stream).poll_read(cx, buffer);
        }
        let length = self.peeked.len().min(buffer.remaining());
        buffer.put_slice(&self.peeked[..length]);
        self.peeked.advance(length);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Client {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
