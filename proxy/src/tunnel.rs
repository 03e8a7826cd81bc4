//! Carries bytes both ways without reading them.

use std::cell::RefCell;
use std::io;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use lens::Actor;
use netpolicy::{Grant, Refusal};
use nix::fcntl::{FcntlArg, OFlag, SpliceFFlags, fcntl, splice};
use nix::sys::socket::{MsgFlags, recv};
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::delivery::{POLL_INTERVAL, Progress, SendQueue, Stage};
use crate::failure::Failure;
use crate::opening::Client;
use crate::permit::{Permit, call};
use crate::{Proxy, descriptors, seldom};

const CHUNK: usize = 16 << 10;
const PIPE_SIZE: usize = 256 << 10;
/// The silence after which a tunnel gives its pipe back.
const LULL: Duration = Duration::from_secs(1);

/// The bytes with which a client of TLS and HTTP/2 only says that it is leaving.
const MAX_TLS_FAREWELL: usize = 128;

/// Together they take a quarter of a user's usual quota. Other tunnels copy.
static PIPES: Semaphore = Semaphore::const_new(64);

thread_local! {
    static BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; CHUNK]);
}

pub(crate) struct Tunnel {
    permit: Permit,
    server: TcpStream,
}

/// A stream that is cut short must not look like one that has ended.
struct ResetOnDrop<'a>(Option<&'a TcpStream>);

impl Drop for ResetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.inspect(|stream| _ = stream.set_zero_linger());
    }
}

impl Tunnel {
    /// Logs the call and dials. A failure has been logged too.
    pub async fn open(
        proxy: &Proxy,
        protocol: &str,
        grant: Grant,
        caller: &Actor,
    ) -> Result<Self, Failure> {
        let permit = crate::permit::Permit::issue(
            &proxy.journal,
            call(protocol, grant.target(), caller),
            grant,
        )?;
        match proxy.dialler.dial(&proxy.rules.now(), &permit).await {
            Ok(server) => Ok(Self { permit, server }),
            Err(failure) => {
                if let Failure::Upstream(cause) = &failure {
                    permit.fail(cause);
                }
                Err(failure)
            }
        }
    }

    /// For a connection to the outside that is there already.
    pub fn to(server: TcpStream, permit: Permit) -> Self {
        Self { permit, server }
    }

    /// Carries only the server's bytes for now, and tells whether there were any.
    pub async fn until_client_speaks(
        &self,
        client: &mut Client,
        withdrawn: impl Future<Output = Refusal>,
    ) -> Result<bool, ()> {
        tokio::select! {
            biased;
            refusal = withdrawn => self.permit.stop(&refusal),
            greeted = self.carry_greeting(client) => return greeted,
        };
        let _ = self.server.set_zero_linger();
        Err(())
    }

    async fn carry_greeting(&self, client: &mut Client) -> Result<bool, ()> {
        loop {
            tokio::select! {
                () = client.spoke() => break,
                _ = self.server.readable() => {}
            }
            let passed = match pass_on(&self.server, &client.stream, false) {
                Ok((0, _)) => {
                    half_close(&client.stream);
                    break client.spoke().await;
                }
                Ok((length, unsent)) => {
                    self.permit.outcome().bytes_received += length as u64;
                    write_all(&client.stream, &unsent).await
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(()),
                Err(error) => Err(error),
            };
            passed.map_err(|error| self.permit.fail(error))?;
        }
        Ok(self.permit.outcome().bytes_received > 0)
    }

    pub async fn carry(
        self,
        proxy: &Proxy,
        withdrawn: impl Future<Output = Refusal>,
        client: Client,
    ) {
        let target = self.permit.grant().target();
        let queue = proxy.deliveries.queue_of(&self.server, target);
        let sent = |length| {
            self.permit.outcome().bytes_sent += length as u64;
            queue.add(length);
        };
        let received = |length| self.permit.outcome().bytes_received += length as u64;
        let (is_tls, has_client_finished) =
            (client.seen.starts_with(&[22, 3]), AtomicBool::new(false));
        let up = async {
            let _delivery = proxy.deliveries.begin(target, Stage::Writing);
            let mut unfinished = ResetOnDrop(Some(&self.server));
            write_all(&self.server, &client.seen).await?;
            sent(client.seen.len());
            copy(&client.stream, &self.server, is_tls, sent).await?;
            unfinished.0 = None;
            has_client_finished.store(true, Ordering::Relaxed);
            Ok::<_, io::Error>(())
        };
        let down = async {
            // Once the sandbox has ended, nobody is left to read what the server still sends. A write
            // would only have the kernel drop the rest of what the command wrote.
            tokio::select! {
                biased;
                () = seldom(proxy.ended()) => Ok(()),
                result = copy(&self.server, &client.stream, is_tls, received) => result,
            }
        };
        tokio::pin!(up, down);
        let both = async {
            let result = tokio::select! {
                result = &mut up => match result {
                    Ok(()) => down.await,
                    // A server that has stopped reading may have said why.
                    Err(error) if error.kind() == io::ErrorKind::BrokenPipe => down.await.and(Err(error)),
                    failed => failed,
                },
                result = &mut down => match result {
                    Ok(()) => tokio::select! { result = up => result, () = discard(&self.server) => Ok(()) },
                    failed => failed,
                },
            };
            if has_client_finished.load(Ordering::Relaxed) && !queue.is_empty() {
                let _delivery = proxy.deliveries.begin(target, Stage::Writing);
                Box::pin(flush(proxy, &self.server, &queue)).await?;
            }
            result
        };
        let carried = tokio::select! {
            biased;
            refusal = seldom(withdrawn) => Err(self.permit.stop(&refusal)),
            result = both => result,
        };
        // An abort on one side must not look like a clean end on the other.
        if let Err(error) = carried {
            // Many clients close without reading the last TLS record, which is a reset, and no fault.
            let is_client_there = client.stream.peer_addr().is_ok();
            let is_unheard = !is_client_there
                || proxy.deliveries.has_ended()
                || has_client_finished.load(Ordering::Relaxed);
            if is_unheard && (!queue.is_empty() || has_unread(&client.stream, is_tls)) {
                proxy.journal.count_undelivered(target);
                self.permit.fail("reset before the host had taken all that the command wrote");
            } else if is_client_there {
                self.permit.fail(error);
            }
            let _ = (self.server.set_zero_linger(), client.stream.set_zero_linger());
        }
    }
}

/// Waits until the kernel has sent all that the socket was given. Once it is closed, any byte from the
/// server would have the rest dropped.
async fn flush(proxy: &Proxy, server: &TcpStream, queue: &SendQueue) -> io::Result<()> {
    let (mut progress, mut unfinished) = (Progress::new(), ResetOnDrop(Some(server)));
    while !queue.is_empty() {
        server.peer_addr()?;
        if !proxy.deliveries.has_ended() {
            progress = Progress::new();
        } else if progress.has_stalled(queue.sent(), true) {
            return Err(io::ErrorKind::TimedOut.into());
        }
        let _ = timeout(POLL_INTERVAL, discard(server)).await;
    }
    unfinished.0 = None;
    Ok(())
}

/// Reads and drops what comes, so that the sender is never held up. It does not return.
async fn discard(from: &TcpStream) {
    let read =
        || BUFFER.with_borrow_mut(|buffer| Ok(recv(from.as_raw_fd(), buffer, MsgFlags::empty())?));
    while from.async_io(Interest::READABLE, read).await.is_ok_and(|length| length > 0) {}
    std::future::pending().await
}

fn has_unread(client: &TcpStream, is_tls: bool) -> bool {
    let unread =
        recv(client.as_raw_fd(), &mut [0; 2 * MAX_TLS_FAREWELL], MsgFlags::MSG_PEEK).unwrap_or(0);
    unread > if is_tls { MAX_TLS_FAREWELL } else { 0 }
}

/// Copies one direction to its end, and passes the end on. While it is idle it holds no buffer.
async fn copy(
    from: &TcpStream,
    to: &TcpStream,
    is_tls: bool,
    count: impl Fn(usize),
) -> io::Result<()> {
    loop {
        from.readable().await?;
        let (length, unsent) = match pass_on(from, to, is_tls) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => continue,
            passed => passed?,
        };
        write_all(to, &unsent).await?;
        count(length);
        // A pipe costs two descriptors, which only a bulk transfer repays.
        if length == 0 || length == CHUNK && splice_while_busy(from, to, &count).await? {
            half_close(to);
            return Ok(());
        }
        tokio::task::coop::consume_budget().await;
    }
}

/// Reads once and writes once. Returns how much it has read, and what is left to write.
fn pass_on(from: &TcpStream, to: &TcpStream, is_tls: bool) -> io::Result<(usize, Vec<u8>)> {
    BUFFER.with_borrow_mut(|buffer| {
        let mut length = 0;
        let read = from.try_io(Interest::READABLE, || {
            length = recv(from.as_raw_fd(), buffer, MsgFlags::empty())?;
            // A short read has taken all there is, so waiting comes next, and not a read in vain.
            // It also stops at urgent data, which TLS never has.
            if is_tls && (1..CHUNK).contains(&length) {
                Err(io::ErrorKind::WouldBlock.into())
            } else {
                Ok(())
            }
        });
        if length == 0 {
            return read.map(|()| (0, Vec::new()));
        }
        let written = match to.try_write(&buffer[..length]) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => 0,
            written => written?,
        };
        Ok((length, buffer[written..length].to_vec()))
    })
}

/// Tells whether it has come to the end.
async fn splice_while_busy(
    from: &TcpStream,
    to: &TcpStream,
    count: impl Fn(usize),
) -> io::Result<bool> {
    let Ok(_place) = PIPES.try_acquire() else { return Ok(false) };
    let pipe = nix::unistd::pipe2(OFlag::O_CLOEXEC | OFlag::O_NONBLOCK).ok();
    let Some((reader, writer)) = pipe.filter(|(_, own)| descriptors::check_optional(own).is_ok())
    else {
        return Ok(false);
    };
    // Past the user's quota for pipes, the default size does too.
    let _ = fcntl(&writer, FcntlArg::F_SETPIPE_SZ(PIPE_SIZE as i32));
    let flags = SpliceFFlags::SPLICE_F_MOVE | SpliceFFlags::SPLICE_F_NONBLOCK;
    loop {
        let fill = || Ok(splice(from, None, &writer, None, PIPE_SIZE, flags)?);
        let Ok(filled) = timeout(LULL, from.async_io(Interest::READABLE, fill)).await else {
            return Ok(false);
        };
        let mut left = filled?;
        if left == 0 {
            return Ok(true);
        }
        while left > 0 {
            let drain = || Ok(splice(&reader, None, to, None, left, flags)?);
            let moved = to.async_io(Interest::WRITABLE, drain).await?;
            count(moved);
            left -= moved;
        }
    }
}

async fn write_all(to: &TcpStream, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        let written =
            to.async_io(Interest::WRITABLE, || Ok(nix::unistd::write(to, bytes)?)).await?;
        bytes = &bytes[written..];
    }
    Ok(())
}

fn half_close(stream: &TcpStream) {
    // This fails only if the peer is gone, which the other direction finds out.
    let _ = nix::sys::socket::shutdown(stream.as_raw_fd(), nix::sys::socket::Shutdown::Write);
}
