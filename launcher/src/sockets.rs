//! Gets the supervisor new sockets in the sandbox's network namespace.
//!
//! The proxy needs one for each connection to a published port. A socket belongs to the namespace
//! of the process that creates it, so pid 1 creates them on request.

use std::io;
use std::net::{IpAddr, TcpStream};
use std::os::fd::AsFd;
use std::sync::Mutex;

use common::lock;
use nix::sys::socket::{AddressFamily, SockFlag, SockType, socket};

use crate::channel::{Channel, ChannelError};

/// Asks pid 1 for sockets. It has a channel to itself, so that the proxy's thread can use it.
pub struct Sockets(Mutex<Channel>);

impl Sockets {
    pub(crate) fn new(channel: Channel) -> Self {
        Self(Mutex::new(channel))
    }

    /// Returns a non-blocking TCP socket of the same family as `address`, not yet connected.
    pub fn tcp(&self, address: IpAddr) -> io::Result<TcpStream> {
        let channel = lock(&self.0);
        channel.send(&address.is_ipv4())?;
        let (outcome, mut fds) = channel.receive_with_fds::<Result<(), i32>>()?;
        outcome.map_err(io::Error::from_raw_os_error)?;
        fds.pop().map(Into::into).ok_or_else(|| io::Error::other("too many files are open"))
    }
}

/// Answers one request, in pid 1.
pub(crate) fn serve(channel: &Channel) -> Result<(), ChannelError> {
    let is_ipv4: bool = channel.receive()?;
    let family = if is_ipv4 { AddressFamily::Inet } else { AddressFamily::Inet6 };
    match socket(family, SockType::Stream, SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK, None) {
        Ok(socket) => channel.send_with_fds(&Ok::<_, i32>(()), &[socket.as_fd()]),
        Err(errno) => channel.send(&Err::<(), _>(errno as i32)),
    }
}
