//! Which process made a call. Its socket has a mark, which the kernel carries to ours.

use std::io::{self, IoSliceMut};
use std::net::UdpSocket;
use std::os::fd::{AsFd, AsRawFd};

use lens::Actor;
use nix::sys::socket::{ControlMessageOwned, MsgFlags, SockaddrIn, getsockopt, recvmsg, sockopt};

/// What they do not know stays empty in the actor.
pub trait CallerLookup: Send + Sync {
    fn of_mark(&self, mark: u32) -> Actor;

    /// The server inside.
    fn at_port(&self, port: u16) -> Actor;
}

impl dyn CallerLookup {
    pub(crate) fn of_stream(&self, accepted: &impl AsFd) -> Actor {
        self.of_mark(getsockopt(accepted, sockopt::Mark).unwrap_or(0))
    }
}

/// Returns a datagram's length, sender and mark.
pub(crate) fn receive(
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
