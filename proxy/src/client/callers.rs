//! Finds out which process made a call.
//!
//! At `connect`, the observer sets a number as the socket's `SO_MARK`. The kernel carries that mark
//! to the proxy's accepted socket, and to each datagram.

use std::io::{self, IoSliceMut};
use std::net::UdpSocket;
use std::os::fd::{AsFd, AsRawFd};

use lens::Actor;
use nix::sys::socket::{ControlMessageOwned, MsgFlags, SockaddrIn, getsockopt, recvmsg, sockopt};

/// Identifies the processes of the sandbox. What is not known stays empty in the [`Actor`].
pub trait CallerLookup: Send + Sync {
    /// The process whose socket has this mark.
    fn of_mark(&self, mark: u32) -> Actor;

    /// The server in the sandbox that listens on this port.
    fn at_port(&self, port: u16) -> Actor;
}

impl dyn CallerLookup {
    /// The process at the other end of an accepted socket.
    pub(crate) fn of_stream(&self, accepted: &impl AsFd) -> Actor {
        self.of_mark(getsockopt(accepted, sockopt::Mark).unwrap_or(0))
    }
}

/// Receives a datagram, and returns its length, its sender and its mark.
pub(crate) fn receive_with_mark(
    socket: &UdpSocket,
    buffer: &mut [u8],
) -> io::Result<(usize, Option<SockaddrIn>, u32)> {
    let (mut parts, mut space) = ([IoSliceMut::new(buffer)], nix::cmsg_space!(u32));
    let datagram = recvmsg(socket.as_raw_fd(), &mut parts, Some(&mut space), MsgFlags::empty())?;
    let mark = datagram.cmsgs()?.find_map(|message| match message {
        ControlMessageOwned::SoMark(mark) => Some(mark),
        _ => None,
    });
    Ok((datagram.bytes, datagram.address, mark.unwrap_or(0)))
}
