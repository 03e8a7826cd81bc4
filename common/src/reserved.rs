//! Reserves ports of the host's loopback, so that no sandbox can reach them whatever its policy says.
//!
//! A claim is an abstract Unix socket that is named after the port. Like the loopback, such a socket
//! belongs to the network namespace. So a claim holds for every user and every state directory, and
//! ends with the process that has made it.

use std::io::{self, ErrorKind};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

/// The reservation of a port, which lasts until this value is dropped.
pub struct Claim {
    _socket: UnixDatagram,
}

/// Keeps every sandbox on this machine from connecting to `port`.
pub fn claim(port: u16) -> io::Result<Claim> {
    Ok(Claim { _socket: UnixDatagram::bind_addr(&socket_name(port)?)? })
}

/// Whether any process holds a [`Claim`] on `port`.
pub fn is_claimed(port: u16) -> io::Result<bool> {
    match UnixDatagram::unbound()?.connect_addr(&socket_name(port)?) {
        Err(error) if error.kind() == ErrorKind::ConnectionRefused => Ok(false),
        answer => answer.map(|()| true),
    }
}

fn socket_name(port: u16) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("sandbox/reserved-port/{port}"))
}
