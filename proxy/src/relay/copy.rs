//! Moves bytes from one socket to another, with no memory held while the sockets are idle.
//!
//! Small transfers go through one buffer that all tunnels share. Bulk transfers use `splice`.

use std::cell::RefCell;
use std::io;
use std::os::fd::AsRawFd;
use std::time::Duration;

use nix::fcntl::{FcntlArg, OFlag, SpliceFFlags, fcntl, splice};
use nix::sys::socket::{MsgFlags, recv};
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::limits::descriptors;

const BUFFER_BYTES: usize = 16 << 10;
const PIPE_BYTES: usize = 256 << 10;
/// The silence after which a tunnel gives its pipe back.
const PIPE_IDLE_TIMEOUT: Duration = Duration::from_secs(1);

/// Caps the pipes at a quarter of a user's default quota of pipe memory. Other tunnels copy.
static PIPES: Semaphore = Semaphore::const_new(64);

thread_local! {
    static BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; BUFFER_BYTES]);
}

/// What is known of the bytes that a tunnel carries.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Traffic {
    Tls,
    Unknown,
}

/// Reads and drops whatever comes, so that the sender is never held up. It never returns.
pub(super) async fn discard(from: &TcpStream) {
    let read =
        || BUFFER.with_borrow_mut(|buffer| Ok(recv(from.as_raw_fd(), buffer, MsgFlags::empty())?));
    while from.async_io(Interest::READABLE, read).await.is_ok_and(|length| length > 0) {}
    std::future::pending().await
}

/// Copies one direction until it ends, and then half-closes `to`. `count` is told of the bytes.
pub(crate) async fn copy(
    from: &TcpStream,
    to: &TcpStream,
    traffic: Traffic,
    count: impl Fn(usize),
) -> io::Result<()> {
    loop {
        from.readable().await?;
        let (length, unsent) = match copy_once(from, to, traffic) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => continue,
            passed => passed?,
        };
        write_all(to, &unsent).await?;
        count(length);
        // A pipe costs two descriptors, which only a bulk transfer repays.
        if length == 0 || length == BUFFER_BYTES && splice_while_busy(from, to, &count).await? {
            half_close(to);
            return Ok(());
        }
        tokio::task::coop::consume_budget().await;
    }
}

/// Reads once and writes once, without waiting. Returns how many bytes it has read, and those of
/// them that are left to write.
pub(super) fn copy_once(
    from: &TcpStream,
    to: &TcpStream,
    traffic: Traffic,
) -> io::Result<(usize, Vec<u8>)> {
    BUFFER.with_borrow_mut(|buffer| {
        let mut length = 0;
        let read = from.try_io(Interest::READABLE, || {
            length = recv(from.as_raw_fd(), buffer, MsgFlags::empty())?;
            // A short read has emptied the socket. Reporting `WouldBlock` makes tokio wait next,
            // and spares a read that would find nothing. A read also stops short at TCP urgent
            // data, so this is done only for TLS, which never has any.
            if traffic == Traffic::Tls && (1..BUFFER_BYTES).contains(&length) {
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

/// Splices until the stream ends or pauses. Returns true if it has ended, and false if the caller
/// should go on copying.
async fn splice_while_busy(
    from: &TcpStream,
    to: &TcpStream,
    count: impl Fn(usize),
) -> io::Result<bool> {
    let Ok(_slot) = PIPES.try_acquire() else { return Ok(false) };
    let pipe = nix::unistd::pipe2(OFlag::O_CLOEXEC | OFlag::O_NONBLOCK).ok();
    let Some((reader, writer)) =
        pipe.filter(|(_, writer)| descriptors::check_optional(writer).is_ok())
    else {
        return Ok(false);
    };
    // This fails past the user's quota for pipes, and the default size works too.
    let _ = fcntl(&writer, FcntlArg::F_SETPIPE_SZ(PIPE_BYTES as i32));
    let flags = SpliceFFlags::SPLICE_F_MOVE | SpliceFFlags::SPLICE_F_NONBLOCK;
    loop {
        let fill = || Ok(splice(from, None, &writer, None, PIPE_BYTES, flags)?);
        let Ok(filled) = timeout(PIPE_IDLE_TIMEOUT, from.async_io(Interest::READABLE, fill)).await
        else {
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

/// Like `AsyncWriteExt::write_all`, through a shared reference.
pub(super) async fn write_all(to: &TcpStream, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        let written =
            to.async_io(Interest::WRITABLE, || Ok(nix::unistd::write(to, bytes)?)).await?;
        bytes = &bytes[written..];
    }
    Ok(())
}

pub(super) fn half_close(stream: &TcpStream) {
    // This fails only if the peer is gone, which the other direction finds out.
    let _ = nix::sys::socket::shutdown(stream.as_raw_fd(), nix::sys::socket::Shutdown::Write);
}
