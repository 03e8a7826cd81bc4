//! Takes connections from a listener, or refuses them when a limit is reached.

use std::io;
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

use lens::Network;
use netpolicy::Refusal;
use nix::libc::{EMFILE, ENFILE, linger};
use nix::sys::socket::{setsockopt, sockopt};
use tokio::sync::OwnedSemaphorePermit;

use crate::{Account, Proxy, descriptors};

pub(crate) const MOST_CONNECTIONS: u32 = 16_384;

/// One of the connections that a run may have open at a time.
pub(crate) struct Slot {
    pub account: Account,
    _place: OwnedSemaphorePermit,
}

impl Proxy {
    pub(crate) fn slot(&self) -> Result<Slot, Refusal> {
        let full = |_| Refusal::new(format!("{MOST_CONNECTIONS} connections are open already"));
        let place = self.slots.clone().try_acquire_owned().map_err(full)?;
        Ok(Slot { account: self.budget.open(), _place: place })
    }

    /// `describe` starts the event of a connection that is refused.
    pub(crate) async fn accept<F>(
        self: Arc<Self>,
        listener: TcpListener,
        describe: fn(&Self, &TcpStream) -> io::Result<Network>,
        serve: impl Fn(Arc<Self>, tokio::net::TcpStream, Slot) -> F,
    ) -> io::Result<()>
    where
        F: Future<Output = ()> + Send + 'static,
    {
        listener.set_nonblocking(true)?;
        // With no task of its own, so that a burst of refusals takes one descriptor.
        let refuse = |stream: TcpStream, refusal| {
            self.journal.block(describe(&self, &stream)?, &refusal);
            Ok(setsockopt(&stream, sockopt::Linger, &linger { l_onoff: 1, l_linger: 0 })?)
        };
        let shortage = || {
            self.pool.clear();
            Refusal::new(descriptors::SHORTAGE)
        };
        let mut spare = descriptors::spare();
        let step = || match listener.accept() {
            Ok((stream, _)) => {
                let room = descriptors::check_optional(&stream).map_err(|_| shortage());
                let slot = match room.and_then(|()| self.slot()) {
                    Ok(slot) => slot,
                    Err(refusal) => return refuse(stream, refusal),
                };
                stream.set_nonblocking(true)?;
                tokio::spawn(serve(self.clone(), tokio::net::TcpStream::from_std(stream)?, slot));
                Ok(())
            }
            // Something else has taken the reserve. Even a refusal needs a descriptor.
            Err(error) if matches!(error.raw_os_error(), Some(EMFILE | ENFILE)) => {
                spare.take();
                let refused = listener.accept().and_then(|(stream, _)| refuse(stream, shortage()));
                spare = descriptors::spare();
                refused
            }
            Err(error) => Err(error),
        };
        self.pump(&listener, step).await
    }
}
