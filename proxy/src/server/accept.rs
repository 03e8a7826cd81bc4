//! The accept loop: takes connections from a listener, or refuses them when a limit is reached.

use std::io;
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use lens::Network;
use nix::libc::{EMFILE, ENFILE, linger};
use nix::sys::socket::{setsockopt, sockopt};
use tokio::net::unix::pipe;

use crate::context::Context;
use crate::limits::{ConnectionSlot, LimitExceeded, descriptors};
use crate::shutdown::Shutdown;

/// How long a loop pauses after an error.
const RETRY_DELAY: Duration = Duration::from_millis(50);

/// What serves the connections of one listener.
pub(super) trait Handler: Send + Sync {
    /// The event for a connection that is refused before it is served.
    fn event(&self, context: &Context, stream: &TcpStream) -> io::Result<Network>;

    /// Serves one connection. The future runs as a task of its own.
    fn serve(
        &self,
        context: Arc<Context>,
        stream: tokio::net::TcpStream,
        slot: ConnectionSlot,
    ) -> impl Future<Output = ()> + Send + 'static;
}

/// Accepts connections until the sandbox has ended and none is left in the listener's queue.
pub(super) async fn accept_loop(
    context: Arc<Context>,
    listener: TcpListener,
    handler: impl Handler,
) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    // A refusal gets no task of its own, so a burst of refusals takes only one descriptor at a
    // time.
    let refuse = |stream: TcpStream, limit| {
        if let LimitExceeded::Descriptors = limit {
            context.pool.clear();
        }
        context.journal.block(handler.event(&context, &stream)?, &limit);
        Ok(setsockopt(&stream, sockopt::Linger, &linger { l_onoff: 1, l_linger: 0 })?)
    };
    let mut spare = descriptors::spare();
    let accept_one = || match listener.accept() {
        Ok((stream, _)) => match admit(&context, &stream) {
            Ok(slot) => {
                stream.set_nonblocking(true)?;
                let stream = tokio::net::TcpStream::from_std(stream)?;
                tokio::spawn(handler.serve(context.clone(), stream, slot));
                Ok(())
            }
            Err(limit) => refuse(stream, limit),
        },
        // Something else has taken the reserved descriptors. Even a refusal needs one, so the spare
        // is closed for a moment.
        Err(error) if matches!(error.raw_os_error(), Some(EMFILE | ENFILE)) => {
            spare.take();
            let refused = listener
                .accept()
                .and_then(|(stream, _)| refuse(stream, LimitExceeded::Descriptors));
            spare = descriptors::spare();
            refused
        }
        Err(error) => Err(error),
    };
    repeat_while_readable(&listener, &context.shutdown, accept_one).await
}

fn admit(context: &Context, stream: &TcpStream) -> Result<ConnectionSlot, LimitExceeded> {
    descriptors::check_optional(stream).map_err(|_| LimitExceeded::Descriptors)?;
    context.slots.connection()
}

/// Calls the non-blocking `step` whenever `socket` is readable. After the shutdown it goes on until
/// `step` fails or would block, so that all that the command sent before it ended is handled.
pub(super) async fn repeat_while_readable(
    socket: &impl AsFd,
    shutdown: &Shutdown,
    mut step: impl FnMut() -> io::Result<()>,
) -> io::Result<()> {
    // tokio's own sockets do not try a system call before they have seen readiness, so they could
    // miss the last arrivals. Its pipe type is its safe way to wait on any descriptor.
    let readiness = pipe::Receiver::from_owned_fd_unchecked(socket.as_fd().try_clone_to_owned()?)?;
    loop {
        let has_ended = shutdown.has_begun();
        match step() {
            Ok(()) => tokio::task::coop::consume_budget().await,
            Err(_) if has_ended => return Ok(()),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => tokio::select! {
                // Giving `WouldBlock` to `try_io` clears the readiness, so the next wait is a real
                // one.
                ready = readiness.readable() => {
                    let _ = readiness.try_io(|| ready.and(Err::<(), _>(error)));
                }
                () = shutdown.begun() => {}
            },
            // The process is out of descriptors or memory, which passes as connections close.
            Err(_) => tokio::time::sleep(RETRY_DELAY).await,
        }
    }
}
