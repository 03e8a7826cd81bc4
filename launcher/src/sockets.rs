//! Hands the supervisor sockets of the sandbox's network namespace, which it cannot make itself.

use std::io;
use std::net::{IpAddr, TcpStream};
use std::os::fd::AsFd;
use std::sync::{Mutex, PoisonError};

use nix::sys::socket::{AddressFamily, SockFlag, SockType, socket};

use crate::channel::Channel;

/// The supervisor's end. It has a channel to itself, so that the proxy's thread can use it.
pub struct Sockets(pub(crate) Mutex<Channel>);

impl Sockets {
    /// A TCP socket for the family of `address`: not connected, and not blocking.
    pub fn tcp(&self, address: IpAddr) -> io::Result<TcpStream> {
        let channel = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        channel.send(&address.is_ipv4(), &[])?;
        let (made, mut fds) = channel.receive::<Result<(), i32>>()?;
        made.map_err(io::Error::from_raw_os_error)?;
        fds.pop().map(Into::into).ok_or_else(|| io::Error::other("too many files are open"))
    }
}

/// Pid 1's end: answers one request.
pub(crate) fn serve(channel: &Channel) -> io::Result<()> {
    let family =
        if channel.receive::<bool>()?.0 { AddressFamily::Inet } else { AddressFamily::Inet6 };
    match socket(family, SockType::Stream, SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK, None) {
        Ok(socket) => channel.send(&Ok::<_, i32>(()), &[socket.as_fd()]),
        Err(errno) => channel.send(&Err::<(), _>(errno as i32), &[]),
    }
}
