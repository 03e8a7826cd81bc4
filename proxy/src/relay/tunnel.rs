//! A tunnel: the two directions of a relayed connection, and how they end.

use std::io;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use nix::sys::socket::{MsgFlags, recv};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::copy::{Traffic, copy, copy_once, discard, half_close, write_all};
use crate::client::Client;
use crate::decision::Permit;
use crate::delivery::{
    Deliveries, DeliveryStage, POLL_INTERVAL, Progress, STALL_TIMEOUT, SendQueue,
};
use crate::error::Refusal;
use crate::shutdown::{Shutdown, with_own_waker};

/// The most bytes that a client of TLS and HTTP/2 sends only to say that it is leaving.
/// curl 8.14 sends 133.
const MAX_TLS_GOODBYE_BYTES: usize = 144;

/// A permitted connection to a server, ready to be joined to a client.
pub(crate) struct Tunnel {
    permit: Permit,
    server: TcpStream,
}

/// What happened while the client was silent.
pub(crate) enum Greeting {
    /// The server spoke first.
    Received,
    /// The server sent nothing before the client spoke or closed its side.
    Absent,
    /// The tunnel broke or was closed by a refusal. The permit has logged why.
    Aborted,
}

/// A tunnel while it carries both directions.
struct Relay<'a> {
    permit: &'a Permit,
    server: &'a TcpStream,
    client: &'a Client,
    deliveries: &'a Arc<Deliveries>,
    queue: SendQueue,
    traffic: Traffic,
    /// True once the client has closed its side, and all that it sent is written to the server.
    has_client_finished: AtomicBool,
}

/// Makes a socket close with a reset, unless it is disarmed. A stream that is cut short must not
/// look like one that has ended.
struct ResetGuard<'a>(Option<&'a TcpStream>);

impl Tunnel {
    pub fn new(server: TcpStream, permit: Permit) -> Self {
        Self { permit, server }
    }

    /// Carries only the server's bytes, until the client sends its first. Those are peeked at and
    /// not passed on. `withdrawn` ends the tunnel when it resolves.
    pub async fn relay_greeting(
        &self,
        client: &mut Client,
        withdrawn: impl Future<Output = Refusal>,
    ) -> Greeting {
        tokio::select! {
            biased;
            refusal = withdrawn => {
                self.permit.stop(&refusal);
                let _ = self.server.set_zero_linger();
                Greeting::Aborted
            }
            copied = self.copy_until_client_speaks(client) => match copied {
                Ok(()) if self.permit.outcome().bytes_received > 0 => Greeting::Received,
                Ok(()) => Greeting::Absent,
                Err(error) => {
                    self.permit.fail(error);
                    Greeting::Aborted
                }
            },
        }
    }

    /// Carries both directions to their ends, or until `withdrawn` resolves.
    pub async fn relay(
        &self,
        client: &Client,
        deliveries: &Arc<Deliveries>,
        shutdown: &Shutdown,
        withdrawn: impl Future<Output = Refusal>,
    ) {
        let is_tls = client.peeked.starts_with(&[22, 3]);
        let relay = Relay {
            permit: &self.permit,
            server: &self.server,
            client,
            deliveries,
            queue: deliveries.track(&self.server, self.permit.target()),
            traffic: if is_tls { Traffic::Tls } else { Traffic::Unknown },
            has_client_finished: AtomicBool::new(false),
        };
        let relayed = tokio::select! {
            biased;
            refusal = with_own_waker(withdrawn) => Err(self.permit.stop(&refusal)),
            relayed = relay.both_ways(shutdown) => relayed,
        };
        if let Err(error) = relayed {
            relay.abort(error);
        }
    }

    async fn copy_until_client_speaks(&self, client: &mut Client) -> io::Result<()> {
        loop {
            tokio::select! {
                () = client.first_bytes() => return Ok(()),
                _ = self.server.readable() => {}
            }
            match copy_once(&self.server, &client.stream, Traffic::Unknown) {
                Ok((0, _)) => {
                    half_close(&client.stream);
                    client.first_bytes().await;
                    return Ok(());
                }
                Ok((length, unwritten)) => {
                    self.permit.outcome().bytes_received += length as u64;
                    write_all(&client.stream, &unwritten).await?;
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Err(error) => return Err(error),
            }
        }
    }
}

impl Relay<'_> {
    async fn both_ways(&self, shutdown: &Shutdown) -> io::Result<()> {
        let (upload, download) = (self.upload(), self.download(shutdown));
        tokio::pin!(upload, download);
        let result = tokio::select! {
            result = &mut upload => match result {
                Ok(()) => download.await,
                // A server that has stopped reading may have said why, so its bytes are passed on.
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                    download.await.and(Err(error))
                }
                failed => failed,
            },
            result = &mut download => match result {
                Ok(()) => tokio::select! {
                    result = upload => result,
                    () = discard(self.server) => Ok(()),
                },
                failed => failed,
            },
        };
        if self.has_client_finished.load(Ordering::Relaxed) && !self.queue.is_empty() {
            // The box keeps this rare step out of the memory of each idle tunnel.
            Box::pin(self.flush()).await?;
        }
        result
    }

    async fn upload(&self) -> io::Result<()> {
        let count = |length| {
            self.permit.outcome().bytes_sent += length as u64;
            self.queue.add(length);
        };
        let _delivery = self.deliveries.begin(self.permit.target(), DeliveryStage::Writing);
        let mut guard = ResetGuard(Some(self.server));
        write_all(self.server, &self.client.peeked).await?;
        count(self.client.peeked.len());
        copy(&self.client.stream, self.server, self.traffic, count).await?;
        guard.disarm();
        self.has_client_finished.store(true, Ordering::Relaxed);
        Ok(())
    }

    /// Stops when the sandbox ends. Nobody is then left to read what the server still sends, and a
    /// write to the closed client would make the kernel drop the rest of what the command wrote.
    async fn download(&self, shutdown: &Shutdown) -> io::Result<()> {
        let count = |length| self.permit.outcome().bytes_received += length as u64;
        tokio::select! {
            biased;
            () = with_own_waker(shutdown.begun()) => Ok(()),
            result = copy(self.server, &self.client.stream, self.traffic, count) => result,
        }
    }

    /// Waits until the kernel has sent all that the server's socket was given. If the socket were
    /// closed earlier, any byte from the server would make the kernel drop the rest.
    async fn flush(&self) -> io::Result<()> {
        let _delivery = self.deliveries.begin(self.permit.target(), DeliveryStage::Writing);
        let (mut progress, mut guard) = (Progress::new(), ResetGuard(Some(self.server)));
        while !self.queue.is_empty() {
            // This fails once the server has reset the connection.
            self.server.peer_addr()?;
            // While the command runs, the server may take as long as it likes.
            if !self.deliveries.has_ended() {
                progress = Progress::new();
            } else if progress.has_stalled(self.queue.sent(), STALL_TIMEOUT) {
                return Err(io::ErrorKind::TimedOut.into());
            }
            let _ = timeout(POLL_INTERVAL, discard(self.server)).await;
        }
        guard.disarm();
        Ok(())
    }

    /// Logs the error and resets both sides, so that an abort on one side does not look like a
    /// clean end on the other.
    fn abort(&self, error: io::Error) {
        // Many clients close without reading the last TLS record. That is a reset, but no failure.
        let is_client_connected = self.client.stream.peer_addr().is_ok();
        let client_misses_error = !is_client_connected
            || self.deliveries.has_ended()
            || self.has_client_finished.load(Ordering::Relaxed);
        if client_misses_error && (!self.queue.is_empty() || self.has_unread_client_data()) {
            self.permit.count_undelivered();
            self.permit.fail("reset before the host had taken all that the command wrote");
        } else if is_client_connected {
            self.permit.fail(error);
        }
        let _ = self.server.set_zero_linger();
        self.client.reset_on_close();
    }

    fn has_unread_client_data(&self) -> bool {
        let mut buffer = [0; 2 * MAX_TLS_GOODBYE_BYTES];
        let unread = recv(self.client.stream.as_raw_fd(), &mut buffer, MsgFlags::MSG_PEEK);
        unread.unwrap_or(0) > if self.traffic == Traffic::Tls { MAX_TLS_GOODBYE_BYTES } else { 0 }
    }
}

impl ResetGuard<'_> {
    fn disarm(&mut self) {
        self.0 = None;
    }
}

impl Drop for ResetGuard<'_> {
    fn drop(&mut self) {
        if let Some(stream) = self.0 {
            let _ = stream.set_zero_linger();
        }
    }
}
