//! Ports of the host's loopback that no sandbox may reach, whatever its policy says.
//!
//! A claim is an abstract Unix socket that is named after the port. Like the loopback it belongs to
//! the network namespace, so it holds for every user and state directory, and it ends with its
//! process.

use std::io::{self, ErrorKind};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

/// Keeps sandboxes from a port until it is dropped.
pub struct Claim {
    _socket: UnixDatagram,
}

/// Keeps every sandbox on this machine from connecting to `port`.
pub fn claim(port: u16) -> io::Result<Claim> {
    Ok(Claim { _socket: UnixDatagram::bind_addr(&name(port)?)? })
}

pub fn is_claimed(port: u16) -> io::Result<bool> {
    match UnixDatagram::unbound()?.connect_addr(&name(port)?) {
        Err(error) if error.kind() == ErrorKind::ConnectionRefused => Ok(false),
        answer => answer.map(|()| true),
    }
}

fn name(port: u16) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("sandbox/reserved-port/{port}"))
}
